"""How `show` lays out a recording and a moment."""

from __future__ import annotations

import contextlib
import itertools
import keyword
import re
import shlex
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from replaytrace.cli.common import console, plain
from replaytrace.errors import ReplaytraceError
from replaytrace.query.text import count, printable, short_path, shorten, size_text

if TYPE_CHECKING:
    from replaytrace.query import Session
    from replaytrace.query.results import Code, Frame, State, Summary, Trace, Value
from replaytrace.query.kinds import OUTPUT

OUTCOME_STYLES = {"passed": "green", "failed": "red", "incomplete": "yellow", "running": "blue", "unreadable": "red"}

_DEFINITIONS = {"function", "module", "type", "builtin_function_or_method", "method"}
_NAMES = re.compile(r"""#.*|(?<![fF\w])(?:"[^"]*"|'[^']*')|(?<![\w.])([^\W\d]\w*(?:\.[^\W\d]\w*)*)""")
_STACK_LINES = 12
_OUTPUT_LINES = 6
_QUICK_EVENTS = 100_000
_QUICK_STEPS = 5_000_000


def print_summary(session: Session, name: str, context: int) -> None:
    """Print how a run ended, where it failed, and what the recording holds."""
    out, trace, facts = console(), session.trace, session.summary()
    process = "" if trace.process == "main" else f"  (process {trace.process})"
    _line(out, plain(session.command(), "bold"), plain(process))
    word, ending = facts["outcome"], facts["summary"]
    if facts["exception"] and word == "failed":
        ending = f"exit code {trace.run_exit_code}" if trace.run_exit_code is not None else ""
        ending = "shut down by SIGTERM" if trace.shut_down else ending
    details = [
        ending,
        count(trace.steps, "step") + (" kept" if trace.lacks_end else ""),
        f"the last {trace.steps - trace.first_step:,} kept" if trace.first_step else "",
        "" if facts["seconds"] is None else f"{facts['seconds']:.2f} s",
        size_text(facts["size"]),
        time.strftime("%Y-%m-%d %H:%M", time.localtime(facts["created"] or 0)),
    ]
    _line(out, plain(word, f"bold {OUTCOME_STYLES[word]}"), plain("".join(f" · {part}" for part in details if part)))
    _print_ending(out, session.for_moment("failure").trace, facts, context)
    out.print()
    for label, text in _facts(trace, facts):
        _line(out, plain(f"{label:<11}", "dim"), plain(text))
    _print_output(out, trace)
    recording = "" if name == "last" else " " + shlex.quote(name)
    verbs = ["why", "localize", "tui"] if word in ("failed", "incomplete") else ["tui", "replay"]
    out.print()
    if trace.start.get("partial"):
        verbs = [verb for verb in verbs if verb not in ("localize", "replay")]
        _line(out, plain("This recording covers only a part of a process, so it cannot be replayed or forked."))
    _line(out, plain("Next: " + ", ".join(f"replaytrace {verb}{recording}" for verb in verbs), "dim"))


def _print_ending(out: Console, trace: Trace, facts: Summary, context: int) -> None:
    failure = trace.failure
    if failure is None and facts["outcome"] not in ("incomplete", "failed"):
        return
    state = None
    with contextlib.suppress(ReplaytraceError):
        state = trace.state(trace.resolve("failure"))
    if failure is not None:
        out.print()
        if failure.unit:
            _line(out, plain(failure.unit, "bold"))
        message = printable(shorten(failure.message, 1500), keep="\n")
        _line(out, plain(failure.type, "bold red"), Text(f": {message}" if message else ""))
    if state is not None:
        out.print()
        if failure is None and state.exception is None:
            _line(out, plain("The last step:"))
        _print_state(out, trace, state, context, name_exception=failure is None)
    elif failure is not None:
        for place in failure.traceback[-_STACK_LINES:]:
            _line(out, plain(f"  {trace.label(place.file)}:{place.line} in {place.function}"))


def _facts(trace: Trace, facts: Summary) -> Iterator[tuple[str, str]]:
    yield "Recording", short_path(trace.folder)
    if facts["parent"]:
        verdict = (trace.meta.get("fork") or {}).get("verdict")
        yield "Fork of", short_path(facts["parent"]) + (f" (verdict: {verdict})" if verdict else "")
    if facts["tags"]:
        yield "Tags", ", ".join(facts["tags"])
    if facts["tests"]:
        yield "Tests", ", ".join(f"{number:,} {outcome}" for outcome, number in facts["tests"].items())
        for number, id in enumerate(facts["failed_tests"][:10]):
            yield "" if number else "Failed", id
    if facts["requests"]:
        yield "Served", ", ".join(f"{status} ({number:,})" for status, number in facts["requests"].items())
        for number, text in enumerate(facts["failed_requests"][:10]):
            yield "" if number else "Failed", text
    if inputs := {kind: number for kind, number in facts["inputs"].items() if kind != OUTPUT}:
        yield "Inputs", ", ".join(f"{number:,} {kind}" for kind, number in inputs.items())
    if facts["threads"] > 1:
        yield "Threads", str(facts["threads"])
    if len(trace.processes) > 1:
        yield "Processes", shorten(", ".join(trace.processes), 100) + " (choose with --process)"


def _print_output(out: Console, trace: Trace) -> None:
    if trace.input_count + trace.print_count > _QUICK_EVENTS:
        return
    text = "".join(piece.text for piece in trace.output if piece.stream == "stdout")
    lines = text[-10_000:].splitlines()
    for number, line in enumerate(["…"] * (len(lines) > _OUTPUT_LINES) + lines[-_OUTPUT_LINES:]):
        line = re.sub(r"\x1b\[[0-9;]*m", "", line).expandtabs()
        _line(out, plain(f"{'' if number else 'Output':<11}", "dim"), plain(shorten(line, out.width - 11)))


def print_state(trace: Trace, state: State, context: int) -> None:
    """Print the source, variables and stack at a moment."""
    _print_state(console(), trace, state, context, name_exception=True)


def _print_state(out: Console, trace: Trace, state: State, context: int, name_exception: bool) -> None:
    top = state.stack[-1]
    where = f" · step {state.moment.step}"
    where += f" · thread {trace.threads.get(state.thread) or state.thread}" if state.thread else ""
    where += f" · process {trace.process}" if trace.process != "main" else ""
    _line(out, plain(f"{trace.label(top.file)}:{top.line}", "bold"), plain(f" in {top.function}"), plain(where, "dim"))
    _print_source(out, trace, top, context)
    if state.exception is not None and name_exception:
        out.print()
        _line(out, plain("Raised ", "bold"), plain(state.exception.text, "red"))
    _print_variables(out, top)
    if len(state.stack) > 1:
        out.print()
        _line(out, plain("Stack", "bold"), plain(" (innermost last)", "dim"))
        _print_stack(out, trace, state.stack)
    if state.approximate:
        out.print()
        out.print(plain(f"Approximate: {state.approximate.rstrip('.')}.", "yellow"))


def _print_source(out: Console, trace: Trace, frame: Frame, context: int) -> None:
    source = trace.source(frame.file)
    if not 0 < frame.line <= len(source):
        _line(out, plain("  The source of this code is not in the recording.", "dim"))
        return
    begins = next((c.first_line for c in _codes(trace, frame) if c.first_line <= frame.line), 1)
    first, last = max(frame.line - context, begins, 1), min(frame.line + max(context // 4, 1), len(source))
    while last > frame.line and not source[last - 1].strip():
        last -= 1
    numbers = range(first, last + 1)
    lines = [printable(source[number - 1].expandtabs(4)).rstrip() for number in numbers]
    # Looking for the globals of an idle module can mean reading the whole of a long run.
    outer = frame.globals if trace.steps < _QUICK_STEPS else {}
    beside = _values_beside(lines[: frame.line - first + 1], frame, outer)
    column = min(max((len(line) for line, values in zip(lines, beside, strict=False) if values), default=0), 60)
    for number, code, values in itertools.zip_longest(numbers, _highlighted(out, lines), beside):
        current = number == frame.line
        line = plain(f"{'→' if current else ' '} {number:>{len(str(last))}}  ", "bold red" if current else "dim")
        line = Text().append_text(line).append_text(code)
        if values:
            line.append(" " * max(column - code.cell_len, 0) + "   ")
            line.append_text(plain(shorten(", ".join(values), max(out.width - line.cell_len, 30)), "italic cyan"))
        _line(out, line)


def _codes(trace: Trace, frame: Frame) -> Iterator[Code]:
    if frame.code is not None:
        return iter([frame.code])
    return (code for code in reversed(trace.codes) if (code.file, code.function) == (frame.file, frame.function))


def _highlighted(out: Console, lines: list[str]) -> list[Text]:
    if not out.is_terminal or out.no_color:
        return [Text(line) for line in lines]
    from rich.syntax import Syntax

    # A line at a time, because the excerpt may begin inside a string.
    syntax = Syntax("", "python", theme="ansi_dark", background_color="default")
    return [syntax.highlight(line)[: len(line)] if line else Text() for line in lines]


def _values_beside(lines: list[str], frame: Frame, outer: Mapping[str, Value]) -> list[list[str]]:
    """For each line, the values of its names. They are the values now, so each goes by its latest mention alone."""
    seen, found = set(), []
    for line in reversed(lines):
        values = []
        for dotted in filter(None, _NAMES.findall(line)):
            name, *attributes = dotted.split(".")
            value = None if keyword.iskeyword(name) else frame.locals.get(name) or outer.get(name)
            for attribute in attributes if value else ():
                inner = dict(value.children).get(f".{attribute}") if value else None
                if inner is None:
                    break
                name, value = f"{name}.{attribute}", inner
            if value is not None and name not in seen and not _is_definition(value):
                seen.add(name)
                values.append(f"{name} = {shorten(value.text, 60)}")
        found.append(values)
    return found[::-1]


def _is_definition(value: Value) -> bool:
    return value.type in _DEFINITIONS or value.text.startswith(("<class ", "<enum "))


def _print_variables(out: Console, frame: Frame) -> None:
    variables = frame.locals
    if frame.function == "<module>":
        variables = {name: value for name, value in variables.items() if not _is_definition(value)}
    if not variables:
        return
    out.print()
    _line(out, plain("Variables", "bold"))
    width = min(max(map(len, variables)), 24)
    owners: dict[int, str] = {}
    for name, value in variables.items():
        owner = name if value.id is None else owners.setdefault(value.id, name)
        text = shorten(value.text, 4 * out.width - width - 30)
        alias = plain(f"  (the same object as {owner})" if owner != name else "", "dim")
        _line(out, plain(f"  {name:<{width}} = "), plain(text, "cyan"), alias)


def _print_stack(out: Console, trace: Trace, stack: list[Frame]) -> None:
    rows: list[tuple[str, str, str]] = []
    for (file, line, function), frames in itertools.groupby(stack, lambda f: (f.file, f.line, f.function)):
        times = len(list(frames))
        statement = "".join(trace.source(file)[max(line - 1, 0) : line]).strip()
        rows.append((f"{trace.label(file)}:{line}", function + (f" ({times:,} deep)" if times > 1 else ""), statement))
    if len(rows) > _STACK_LINES:
        rows[3 : 4 - _STACK_LINES] = [("…", f"{len(rows) - _STACK_LINES + 1:,} more", "")]
    places, functions = (max(len(row[column]) for row in rows) for column in (0, 1))
    for place, function, statement in rows:
        head = f"  {place:<{places}}  {function:<{functions}}  "
        _line(out, plain(head), plain(shorten(statement, max(out.width - len(head), 20)), "dim"))


def _line(out: Console, *parts: Text) -> None:
    line = Text().join(parts)
    line.rstrip()
    out.print(line, soft_wrap=True)
