"""Finds the exception behind each 5xx reply and each failed task.

No framework is asked about requests. A server catches what leaves the user's handler and answers with a 5xx, so the
exception is one that recorded code raised between the request's arrival and its reply.
"""

from __future__ import annotations

import ast
import bisect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from replaytrace.log.events import field, task_failure
from replaytrace.log.model import Annotation, Failure, Raised
from replaytrace.log.served import Served
from replaytrace.log.steps import RAISE, UNWIND, Effects, StepLog
from replaytrace.wire import events

if TYPE_CHECKING:

    class Log(Protocol):
        """What this module reads of a `ProcessLog`."""

        steps: int
        step_log: StepLog

        @property
        def lacks_steps(self) -> bool: ...
        @property
        def served(self) -> list[Served]: ...
        def annotations(self, *names: str) -> Iterator[Annotation]: ...
        def source(self, file: str) -> list[str]: ...
        def events(self) -> Iterator[tuple[Any, ...]]: ...
        def exceptions(self, start: int, stop: int) -> Iterator[Raised]: ...


_CONTROL_FLOW = {"StopIteration", "StopAsyncIteration", "GeneratorExit", "CancelledError"}
# Frameworks let a handler raise its reply. Such an exception is blamed only if no other one fits.
_REPLY = re.compile(
    r"^(HTTP|Http)(?!Error|StatusError)|^(NotFound|BadRequest|Forbidden|Unauthorized|PermissionDenied)$"
)
_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n(?:[ \t].*\n)+([\w.]+)(?:: (.*))?")
_NESTED = 50  # how many of a request's last exceptions are searched for the one that was being reported


@dataclass
class _Thrown:
    raised: Raised
    outermost_call: int
    """The last recorded call that the exception reached."""
    escaped: bool = False
    """Whether that call ended by the exception, so that a library caught it."""


def failed_requests(log: Log) -> list[Failure]:
    """Return a failure for each request that got a 5xx through an exception, in the order of arrival."""
    finder = _Finder(log)
    # Of two requests that fail at once, the one that is answered last has usually raised last.
    errors = sorted((each for each in log.served if each.kind == "request" and each.failed), key=lambda e: -e.reply_id)
    found = [failure for request in errors if (failure := finder.failure_of(request))]
    return sorted(found, key=lambda failure: failure.micros)


def failed_tasks(log: Log) -> list[Failure]:
    """Return a failure for each task that the runtime annotated as failed."""
    return [task_failure(each) for each in log.annotations("task") if field(each.payload, "outcome", "") == "failed"]


def _error_handler_lines(source: list[str]) -> set[int]:
    """The lines of the `except` blocks that name their exception or catch any. Others tend to supply a default."""
    try:
        tree = ast.parse("\n".join(source))
    except SyntaxError:
        return set()
    handlers = (node for node in ast.walk(tree) if isinstance(node, ast.ExceptHandler))
    return {
        line
        for each in handlers
        if each.name or not each.type or ast.unparse(each.type) in ("Exception", "BaseException")
        for line in range(each.lineno, (each.end_lineno or 0) + 1)
    }


class _Finder:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._thrown: dict[int, dict[int, _Thrown]] = {}  # by chunk, then by the step that raised
        self._blamed: set[int] = set()
        self._handlers: dict[str, set[int]] = {}
        self._arrivals = [each.micros for each in log.served]

    def failure_of(self, request: Served) -> Failure | None:
        """Return the failure of a request that got a 5xx, or None if the program chose that reply without raising."""
        about: dict[str, Any] = {"request": request.title, "status": request.status, "micros": request.micros}
        thrown = self._blame(request)
        printed = None if thrown and thrown.escaped else self._printed_exception(request)
        if thrown and (not printed or printed[0] == thrown.raised.type or self._overlaps(request)):
            raised, thread = thrown.raised, self._log.step_log.step(thrown.raised.step).thread
            self._blamed.add(raised.step)
            first = max(thrown.outermost_call, request.first_step) if self._overlaps(request) else request.first_step
            return Failure(raised.type, raised.message, raised.step, thread, first_step=first, **about)
        if request.status != 500:
            return None
        ran = request.first_step < min(request.end_step, self._log.steps + 1) and not self._overlaps(request)
        ran &= request.first_step >= self._log.step_log.first
        if printed:
            # A library raised it, as when a handler returns what cannot be sent. The handler's last step stands in.
            last, began = (request.end_step - 1, request.first_step) if ran else (None, None)
            return Failure(*printed, last, first_step=began, **about)
        is_outside = request.end_step >= self._log.steps or request.first_step < self._log.step_log.first
        if self._log.lacks_steps and is_outside:
            return Failure("HTTP 500", "", None, **about)
        return None

    def _blame(self, request: Served) -> _Thrown | None:
        candidates = [
            each
            for each in self._between(request.first_step, request.end_step)
            if each.raised.step not in self._blamed
            and each.raised.type not in _CONTROL_FLOW
            # A handler may catch an exception and answer 500 itself. Any other 5xx of its own is deliberate.
            and (each.escaped or request.status == 500)
        ]
        threads = {each.raised.step: self._log.step_log.step(each.raised.step).thread for each in candidates}
        replying = self._thread_of(request.reply_id) if len(set(threads.values())) > 1 else None
        overlaps = self._overlaps(request)
        best = max(
            candidates,
            key=lambda each: (
                not (overlaps and _REPLY.search(each.raised.type)),
                each.escaped,
                threads[each.raised.step] == replying,
                each.raised.step,
            ),
            default=None,
        )
        for earlier in reversed(candidates[-_NESTED:]):
            if best and not best.escaped and self._arose_in_reporting(best, earlier):
                best = earlier
        return best

    def _arose_in_reporting(self, later: _Thrown, earlier: _Thrown) -> bool:
        """Whether `later` was raised and caught in a call that the error handler of `earlier` made, as to log it."""
        steps = self._log.step_log
        if later.outermost_call <= earlier.raised.step or earlier.outermost_call < steps.first:
            return False
        inner, outer = steps.step(later.outermost_call), steps.step(earlier.outermost_call)
        at = steps.find(inner.step, True, None, None, inner.thread, outer.depth) if inner.depth > outer.depth else None
        if at is None or at <= earlier.raised.step or (calling := steps.step(at)).call_id != outer.call_id:
            return False
        file = calling.block.code.file
        if file not in self._handlers:
            self._handlers[file] = _error_handler_lines(self._log.source(file))
        return calling.block.line in self._handlers[file]

    def _overlaps(self, request: Served) -> bool:
        """Whether steps of another request may lie among this one's."""
        return request.key in self._overlapping

    @cached_property
    def _overlapping(self) -> set[tuple[object, ...]]:
        found: set[tuple[object, ...]] = set()
        longest = None
        for each in self._log.served:
            if longest and each.first_step < longest.end_step:
                found |= {each.key, longest.key}
            if not longest or each.end_step > longest.end_step:
                longest = each
        return found

    def _between(self, first: int, end: int) -> Iterator[_Thrown]:
        steps = self._log.step_log
        for index in steps.readable(max(first, steps.first), end):
            if index not in self._thrown:
                self._thrown[index] = self._read_chunk(index) if steps.summaries[index].raises else {}
            yield from (each for step, each in self._thrown[index].items() if first <= step < end)

    def _read_chunk(self, index: int) -> dict[int, _Thrown]:
        steps = self._log.step_log
        raised = self._log.exceptions(steps.boundaries[index], steps.boundaries[index + 1])
        thrown = {each.step: _Thrown(each, each.call_id) for each in raised}
        latest: dict[int, _Thrown] = {}  # by call
        # An exception near the end of a chunk may leave its handler in the next one.
        for chunk in steps.readable(steps.boundaries[index], steps.boundaries[index + 1] + 1):
            effects = Effects(steps, chunk)
            rows = ((effects.op == RAISE) | (effects.op == UNWIND)).nonzero()[0]
            columns = (column[rows].tolist() for column in (effects.op, effects.call, effects.target))
            for op, call, origin in zip(*columns, strict=True):
                if op == UNWIND and call in latest:
                    latest.pop(call).escaped = True
                elif op == RAISE and origin in thrown:
                    latest[call] = thrown[origin]
                    latest[call].outermost_call, latest[call].escaped = call, False
        return thrown

    def _thread_of(self, input_id: int) -> int:
        ids, threads = self._switches
        return threads[bisect.bisect_right(ids, input_id) - 1]

    @cached_property
    def _switches(self) -> tuple[list[int], list[int]]:
        """The id of the first input after each switch of threads, and the thread that took over."""
        ids, threads, count = [0], [0], 0
        for event in self._log.events():
            count += event[0] == events.INPUT
            if event[0] == events.SWITCH:
                ids.append(count)
                threads.append(event[-1])
        return ids, threads

    def _printed_exception(self, request: Served) -> tuple[str, str] | None:
        """The type and message of a traceback that the server logged before the next request arrived."""
        following = bisect.bisect_right(self._arrivals, request.micros)
        until = self._arrivals[following] if following < len(self._arrivals) else float("inf")
        first, end = (bisect.bisect_left(self._prints, at, key=lambda e: e.micros) for at in (request.micros, until))
        found = _TRACEBACK.findall("".join(str(each.payload[1]) for each in self._prints[first:end]))
        return (found[-1][0].rpartition(".")[2], found[-1][1]) if found else None

    @cached_property
    def _prints(self) -> list[Annotation]:
        return list(self._log.annotations("print"))
