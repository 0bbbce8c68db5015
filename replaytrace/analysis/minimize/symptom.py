"""Says what makes two failures the same one."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from replaytrace.engine.syntax import parse_or_empty
from replaytrace.log.chunks import DamagedError
from replaytrace.log.model import Location, Moment, Raised
from replaytrace.log.text import ADDRESS
from replaytrace.log.trace import Trace
from replaytrace.store.catalog import failure_place


@dataclass(frozen=True)
class Symptom:
    """Failures with equal symptoms count as the same."""

    type: str
    where: tuple[object, ...]
    messages: tuple[str, ...]
    """Its own and its causes', without their numbers, which may be those of lines or rows."""


def symptom_of(trace: Trace) -> Symptom | None:
    """Return how a run failed, or None if it did not."""
    if failure := trace.failure:
        kind, message, step = failure.type, failure.message, failure.step
        where: list[object] = [failure_place(trace), failure.test, failure.request]
    elif trace.exit_code and (raised := _exit(trace)):
        kind, message, step = raised.type, raised.message, raised.step
        # One `sys.exit(main())` serves every error, and only what was printed tells them apart.
        where = [trace.exit_code, _plain(kind, _last_words(trace)) if message.isdigit() else ""]
    else:
        return None
    messages = [_plain(kind, message)]
    while step is not None and (stack := _stack(trace, step)):
        where.append(tuple(stack))
        # An error that only wraps another, as `raise Failed from error` does, is the same only if that one is.
        is_handling = any(one.line in _handler_lines("\n".join(trace.source(one.file))) for one in stack)
        if not is_handling or (cause := next(trace.exceptions(0, step, backwards=True), None)) is None:
            break
        step = cause.step
        where.append(cause.type)
        messages.append(_plain(cause.type, cause.message))
    return Symptom(kind, tuple(where), tuple(messages) if any(messages) else ())


def _exit(trace: Trace) -> Raised | None:
    latest = islice(trace.exceptions(backwards=True), 100)
    return next((one for one in latest if one.type == "SystemExit" and not one.handled), None)


def _plain(kind: str, message: str) -> str:
    # pytest writes the compared values into an assertion's message.
    return "" if kind == "AssertionError" else re.sub(r"\d+", "0", ADDRESS.sub("", message))


def _last_words(trace: Trace) -> str:
    printed = [one for one in trace.output if one.stream == "stderr"] or trace.output
    return "".join(one.text for one in printed[-20:]).strip().rpartition("\n")[2]


def _stack(trace: Trace, step: int) -> list[Location]:
    """The calls that led to a step, without recursion, which a smaller input may do less of."""
    stack: list[Location] = []
    with suppress(DamagedError):
        for frame in trace.state(Moment(step, after=True)).stack if step < trace.steps else ():
            functions = [(one.file, one.function) for one in stack]
            if (frame.file, frame.function) in functions:
                del stack[functions.index((frame.file, frame.function)) :]
            stack.append(Location(frame.file, frame.line, frame.function))
    return stack


@lru_cache(maxsize=64)
def _handler_lines(source: str) -> frozenset[int]:
    def lines() -> Iterator[int]:
        for node in ast.walk(parse_or_empty(source)):
            if isinstance(node, ast.ExceptHandler):
                yield from range(node.lineno, (node.end_lineno or 0) + 1)

    return frozenset(lines())
