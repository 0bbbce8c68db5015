"""Describes a change twice: as an action for the runtime, and as a sentence for the user."""

from __future__ import annotations

import ast
import builtins
import difflib
import inspect
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from replaytrace.engine import syntax
from replaytrace.engine.changes import AtMoment, EditInput, Flip, Raise, Return, Schedule, Set
from replaytrace.errors import ReplaytraceError
from replaytrace.log.model import BRANCHES, CONTINUES, GENERATOR, ITERATES, Input, Moment
from replaytrace.log.text import count, shorten
from replaytrace.wire import files
from replaytrace.wire.inputs import CLOCK

if TYPE_CHECKING:
    from replaytrace.log.trace import Trace
    from replaytrace.wire.actions import Change, Target


@dataclass(frozen=True)
class Described:
    """One change as the runtime's action, as a sentence, and as the option that asked for it."""

    action: Change
    text: str
    option: str
    """How the user asked for it, for messages."""


def place(trace: Trace, moment: Moment) -> Change:
    """Where an action stops for a moment."""
    block = trace.step(moment.step).block
    at_start = moment.offset == block.start and not block.flags & CONTINUES
    return {"step": moment.step, "offset": None if at_start else moment.offset}


def describe(trace: Trace, change: AtMoment | Schedule, moment: Moment) -> Described:
    """Check a change at a moment against the recorded source, and describe it."""
    moment = Moment(moment.step, moment.offset)
    location = trace.location(moment)
    where = f"{trace.short(location.file)}:{location.line}"
    action: Change = {"module": "change", **place(trace, moment)}
    match change:
        case Set():
            targets, unpacks, value = syntax.assignment(change.assignment)
            action.update(
                {"kind": "set", "expression": value, "unpack": unpacks, "targets": [_target(trace, t) for t in targets]}
            )
            names = ", ".join(map(ast.unparse, targets))
            return Described(action, f"Set {names} = {value} at {where}", f"--set {change.assignment}")
        case Flip():
            action.update({"kind": "flip", **_branch(trace, moment)})
            return Described(action, f"Flipped the branch at {trace.short(location.file)}:{action['line']}", "--flip")
        case Return() | Raise():
            return _call(trace, change, moment, action)
        case Schedule():
            action.update({"kind": "schedule", "seed": change.seed})
            return Described(action, f"Scheduled threads by seed {change.seed} from {where}", "--schedule")


def _target(trace: Trace, target: ast.expr) -> Target:
    must_exist = isinstance(target, ast.Attribute) and not any(
        re.search(rf"\b{re.escape(target.attr)}\b", "\n".join(trace.source(file))) for file in trace.sources
    )
    owner: str | None = "" if isinstance(target, ast.Name) else None
    if isinstance(target, ast.Attribute | ast.Subscript) and ast.Call not in map(type, ast.walk(target.value)):
        owner = ast.unparse(target.value)
    return {"text": ast.unparse(target), "must_exist": must_exist, "owner": owner}


def _branch(trace: Trace, moment: Moment) -> Change:
    block = trace.step(moment.step).block
    location = trace.location(moment)
    file, line = location.file, location.line
    if moment.offset is None and block.flags & (BRANCHES | ITERATES):
        return {"file": file, "line": block.last_line}
    found = syntax.condition_on(syntax.module(trace, file), line)
    if found is None:
        ran = {each.last_line for each in trace.blocks if each.code.file == file and each.flags & (BRANCHES | ITERATES)}
        near = [f"{trace.short(file)}:{n}" for n in sorted(sorted(ran, key=lambda n: abs(n - line))[:3])]
        advice = f"The nearest branches that ran are {', '.join(near)}." if near else "No branch ran in that file."
        raise ReplaytraceError(f"There is no branch to flip at {trace.short(file)}:{line}. {advice}")
    tested, loop = found
    span = syntax.span(tested)
    statements = syntax.enclosing(syntax.module(trace, file), line)
    first, last = syntax.header(statements[-1])
    lines = [first, last] if first <= line <= last else [min(line, span[0]), span[2]]
    start = block.start if moment.offset is None else moment.offset
    return {"file": file, "line": line, "span": span, "lines": lines, "loop": loop, "start": start}


def _call(trace: Trace, change: Return | Raise, moment: Moment, action: Change) -> Described:
    raises = isinstance(change, Raise)
    flag, verb = ("--raise", "raise") if raises else ("--return", "return")
    value = ast.unparse(syntax.expression(change.expression, flag))
    action.update({"expression": value, "raises": raises})
    option = f"{flag} {change.expression}"
    location = trace.location(moment)
    where = f"{trace.short(location.file)}:{location.line}"
    step = trace.step(moment.step)
    calls, lines = syntax.calls_on(syntax.module(trace, location.file), location.line)
    at_line = moment.offset is not None and change.at not in ("failure", "end")
    if change.call is not None or (at_line and calls):
        call = _choose_call(calls, change.call, where)
        action.update({"kind": "call", "span": syntax.span(call), "lines": list(lines), "name": syntax.call_name(call)})
        return Described(action, f"Made {ast.unparse(call.func)}() {verb} {value} at {where}", option)
    code = step.block.code
    if not code.flags & inspect.CO_OPTIMIZED or step.call_id == 0:
        names = sorted({each.function for each in trace.codes if each.flags & inspect.CO_OPTIMIZED})[:8]
        raise ReplaytraceError(
            f"{flag} replaces a call, and there is none at {where}. "
            f"Name a line that makes one, or a function{': ' if names else ''}{', '.join(names)}."
        )
    if code.flags & GENERATOR and not raises:
        raise ReplaytraceError(
            f"{code.function} is a generator, so its call had returned before it began to run. "
            "Name the line that calls it: there --return gives something to iterate in its place."
        )
    action.update(
        {"kind": "entry", "step": step.call_id, "offset": None, "file": code.filename, "function": code.function}
    )
    return Described(action, f"Made {code.function}() {verb} {value} without running, at step {step.call_id}", option)


def _choose_call(calls: list[ast.Call], name: str | None, where: str) -> ast.Call:
    if name is None:
        # In `print(fetch(url))` nobody means `print`.
        chosen = [call for call in calls if getattr(call.func, "id", "") not in _BUILTINS] or calls
    else:
        name = name.removesuffix("()")
        chosen = [call for call in calls if name in (syntax.call_name(call), ast.unparse(call.func))][:1]
    if len(chosen) == 1:
        return chosen[0]
    names = " or ".join(f"--call {each}" for each in dict.fromkeys(map(syntax.call_name, calls)))
    if not calls:
        raise ReplaytraceError(f"{where} makes no call. Name a line that does, or leave out --call.")
    problem = "makes several calls" if name is None else f"does not call {name}"
    raise ReplaytraceError(f"{where} {problem}. Say which one to replace: {names}.")


_BUILTINS = frozenset(dir(builtins)) - {"input", "open"}


def describe_input(trace: Trace, change: EditInput) -> Described:
    """Check an edit of a recorded input, and describe it."""
    name, equals, text = change.assignment.partition("=")
    if not equals and change.content is None:
        raise ReplaytraceError(
            f"--input takes ID=EXPR, and {change.assignment!r} has no `=`. "
            "An example is --input '3=old + 60', where `old` is the recorded value."
        )
    value = ast.unparse(syntax.expression(text, "--input")) if equals else count(len(change.content or b""), "byte")
    found = find_input(trace, name.strip())
    if found.kind == files.OUTPUT:
        raise ReplaytraceError(f"Input {found.id} is the program's own output. {_input_choices(trace, found.id)}")
    action: Change = {"module": "change", "kind": "input", "id": found.id, "name": found.name, "expression": value}
    if change.content is not None:
        action["content"] = change.content
    whole_file = found.name in (files.OPEN, *files.READS)
    what = f"the content of {trace.short(files.path_of(found.key))}" if whole_file else shorten(found.summary, 80)
    text = f"Replaced input {found.id} ({what}) with {value}"
    if found.kind == CLOCK and found.result is not None:
        text += ", and moved that clock's later readings by as much"
    return Described(action, text, f"--input {change.assignment}")


def find_input(trace: Trace, name: str) -> Input:
    """Return an input by its id, or by the name of the file that it opened."""
    if name.isdecimal():
        found = next(trace.inputs(start=int(name), stop=int(name) + 1), None) if int(name) < trace.input_count else None
    else:
        opened = ((each, files.path_of(each.key)) for each in trace.inputs(files.OPEN) if each.ok)
        found = next((each for each, path in opened if path == name or path.endswith("/" + name)), None)
    if found is None:
        near = int(name) if name.isdecimal() else trace.input_count
        raise ReplaytraceError(f"The recording has no input {name}. {_input_choices(trace, near)}")
    return found


def _input_choices(trace: Trace, near: int) -> str:
    near = min(near, trace.input_count)
    inputs = [each for each in trace.inputs(start=max(0, near - 200), stop=near + 200) if each.kind != files.OUTPUT]
    nearest = sorted(sorted(inputs, key=lambda each: abs(each.id - near))[:4], key=lambda each: each.id)
    listed = "; ".join(f"{each.id} ({shorten(each.summary, 80)})" for each in nearest)
    return (f"The nearest inputs are {listed}. " if listed else "") + (
        "List them all with `replaytrace sql REC 'select id, kind, summary from inputs'`."
    )


def suggestion(report: dict[str, Any]) -> str:
    """Advice for an action's report of a name that does not exist."""
    missing, names = report.get("missing"), list(dict.fromkeys(report.get("names", ())))
    if not missing or not names:
        return ""
    if near := difflib.get_close_matches(missing, names, 3):
        return f" Did you mean {' or '.join(near)}?"
    return f" The names there are {', '.join(names[:15])}{', …' * (len(names) > 15)}."
