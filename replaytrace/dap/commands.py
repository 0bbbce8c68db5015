"""Evaluation in the past, and the commands that the protocol has no request for, such as `why`.

Each command can be typed in the debug console as `:why total`. The VS Code extension sends the same commands as the
request `replaytrace`, and shows their rows as a list to jump from.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import TypedDict

from replaytrace.dap import forking, moving
from replaytrace.dap.debugger import Debugger, Handlers, Position
from replaytrace.dap.inspecting import variable
from replaytrace.dap.protocol import Json, Later, Request
from replaytrace.errors import ReplaytraceError
from replaytrace.query import moves
from replaytrace.query.results import Moment, Trace
from replaytrace.query.text import printable, shorten
from replaytrace.query.watch import Watch

_CHANGES = 100
_PATH = re.compile(r"\w+(\.\w+|\[[^\[\]]*\])*")
_HELP = """\
:why [EXPR]      where a value came from; alone, the failure or this line
:history EXPR    the changes of a variable, attribute or item
:suspects        the lines that may be at fault, by experiment
:go MOMENT       jump to a moment, such as app.py:12@3, total@2 or failure
:back-in         step backwards into a call
:back-out        step backwards out to the caller
:edits           test the files that you have saved on this recording
:parent          leave the fork"""


class Row(TypedDict):
    """One answer of a command, and the moment that it leads to."""

    moment: str
    label: str
    detail: str


type Question = Callable[[Debugger, Request, Position, str], list[Row]]


def _why(debugger: Debugger, request: Request, position: Position, name: str) -> list[Row]:
    trace, moment = position.trace, _own_moment(position)
    at = None if not name and moment == position.process.run.failure else moment
    chain = debugger.session(position, request).why(name or None, at).chain
    return [
        _row(trace, moves.on_line(trace, link.step, link.line), link.effect(120) + " (uncertain)" * (not link.certain))
        for link in chain
    ]


def _history(debugger: Debugger, request: Request, position: Position, name: str) -> list[Row]:
    trace = position.trace
    watch = Watch.in_frame(trace.state(position.moment).stack[position.frame], name)
    history = debugger.session(position, request).changes_around(watch, position.moment.step)
    changes = history.page(True, _CHANGES) + history.page(False, _CHANGES)
    if history.unread:
        debugger.say(f"These are the {len(changes)} changes nearest to this moment. `replaytrace history` lists all.")
    texts = (f"{c.name} is deleted" if c.kind == "deleted" else f"{c.name} = {c.note or c.value}" for c in changes)
    return [_row(trace, moves.of_change(trace, change), text) for change, text in zip(changes, texts, strict=True)]


def _suspects(debugger: Debugger, request: Request, position: Position, argument: str) -> list[Row]:
    trace = position.trace
    return [
        _row(
            trace,
            moves.on_line(trace, one.step, one.line),
            " ".join(["Confirmed:" if one.confirmed else f"{one.score:.2f}", *(e.summary for e in one.evidence[:1])]),
        )
        for one in debugger.session(position, request).localize().suspects
    ]


def _row(trace: Trace, moment: Moment, label: str) -> Row:
    where = trace.location(moment)
    source = "".join(trace.source(where.file)[where.line - 1 : where.line]).strip()
    detail = f"{trace.short(where.file)}:{where.line}  {source}"
    return Row(
        moment=trace.describe(moment), label=shorten(printable(label), 200), detail=shorten(printable(detail), 200)
    )


def _own_moment(position: Position) -> Moment:
    call_id = position.trace.state(position.moment).stack[position.frame].call_id
    return moves.in_caller(position.trace, position.moment, call_id)


_QUESTIONS: dict[str, Question] = {"why": _why, "history": _history, "suspects": _suspects}


def _command(debugger: Debugger, request: Request, line: str) -> Callable[[], list[Row]] | None:
    """Carry a command out. For a question, return the work that answers it."""
    name, _, argument = line.strip().partition(" ")
    position = debugger.position(request)
    if name in _QUESTIONS:
        return partial(_QUESTIONS[name], debugger, request, position, argument.strip())
    if name == "go":
        session = position.process.run.origin.for_moment(argument.strip())
        process = debugger.open(session)
        debugger.stop_after(request, Position(process, process.trace.resolve(argument)), "goto")
    elif name in ("back-in", "back-out"):
        moving.step(debugger, request, debugger.here, "into" if name == "back-in" else "out", True)
    elif name == "edits":
        forking.fork_edits(debugger, request)
    elif name == "parent":
        forking.leave_fork(debugger, request)
    else:
        raise ReplaytraceError(f"There is no command :{name}. These are the commands:\n{_HELP}")
    return None


def _custom(debugger: Debugger, request: Request) -> Later | None:
    question = _command(debugger, request, request.arguments["line"])
    return question and (lambda: {"rows": question()})


def _evaluate(debugger: Debugger, request: Request) -> Json | Later:
    text, position = request.arguments["expression"].strip(), debugger.position(request)
    if text.startswith(":") and request.arguments.get("context", "repl") == "repl":
        question = None if text == ":help" else _command(debugger, request, text[1:])
        if question is None:
            return {"result": _HELP * (text == ":help"), "variablesReference": 0}
        return lambda: {"result": _as_text(question()), "variablesReference": 0}

    def evaluate() -> Json:
        page = debugger.session(position, request).expand(text, position.moment, frame=position.frame)
        if page.output and request.arguments.get("context") == "repl":
            debugger.say(page.output.removesuffix("\n"), "stdout")
        fields = variable(debugger, position, text if _PATH.fullmatch(text) else f"({text})", page.value)
        return {"result": fields.pop("value"), **fields}

    return evaluate


def _as_text(rows: list[Row]) -> str:
    return (
        "\n".join(f"{row['detail']}\n    {row['label']}    :go {row['moment']}" for row in rows) or "Nothing was found."
    )


HANDLERS: Handlers = {
    "evaluate": _evaluate,
    "replaytrace": _custom,
    "setVariable": forking.set_variable,
    "setExpression": forking.set_expression,
}
