"""Replays to a moment, to read its variables exactly or to evaluate an expression there."""

from __future__ import annotations

import ast
import threading
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from replaytrace.engine import syntax
from replaytrace.engine.changes import When
from replaytrace.engine.describe import place, suggestion
from replaytrace.engine.detailed import holding, scratch_recording
from replaytrace.engine.plan import Limits
from replaytrace.engine.rerun import rerun
from replaytrace.engine.results import Evaluated, Page
from replaytrace.errors import ReplaytraceError, check_cancel
from replaytrace.log.model import Frame, Moment, State, Value
from replaytrace.log.moments import by_step
from replaytrace.log.trace import Trace

if TYPE_CHECKING:
    from replaytrace.wire.actions import Expression, Look

EXPRESSION_SECONDS = 30.0


def exact_state(trace: Trace, moment: When, *, cancel: threading.Event | None = None) -> State:
    """The variables of each frame of the running thread, as the program's own `repr` gives them."""
    trace = holding(trace, [moment], cancel)
    moment = trace.resolve(moment)
    return _state(trace, moment, _look(trace, [moment], {}, cancel)[0])


def brief_states(trace: Trace, moments: list[Moment], cancel: threading.Event | None) -> list[State]:
    """Replay once for the exact locals, as short text, at several moments. They must be in order, and none `after`."""
    answers = _look(trace, moments, {"brief": True, "limit": len(moments)}, cancel)
    return [_state(trace, moment, answer) for moment, answer in zip(moments, answers, strict=True)]


def _state(trace: Trace, moment: Moment, answer: dict[str, Any]) -> State:
    logged = trace.state(moment)
    spaces = [_values(space) for space in answer["spaces"]]
    stack = []
    for index, found in enumerate(answer["frames"]):
        names, space = _values(found["locals"]), spaces[found["space"]]
        frame = Frame(-1, found["file"], found["line"], found["function"], space | names if found["module"] else names)
        frame.globals = space
        # The log knows which call each frame is, and which line a step is about to run.
        position = index - len(answer["frames"])
        if -position <= len(logged.stack) and logged.stack[position].function == frame.function:
            frame.call_id, frame.line = logged.stack[position].call_id, logged.stack[position].line
            frame.file, frame.code = logged.stack[position].file, logged.stack[position].code
        stack.append(frame)
    return State(moment, logged.thread, stack, None, logged.threads, logged.exception)


def expand(
    trace: Trace,
    moment: When,
    expression: str,
    start: int = 0,
    count: int = 100,
    *,
    frame: int = -1,
    cancel: threading.Event | None = None,
) -> Page:
    """Some of the items or attributes of a value, however far past the recorded preview they lie."""
    trace = holding(trace, [moment], cancel)
    question: Look = _question(expression, None, frame, None) | {"pages": [count, 8], "start": start}
    answer = _look(trace, [trace.resolve(moment)], question, cancel)[0]
    if "error" in answer:
        raise ReplaytraceError(f"Cannot evaluate {expression}: {_error(answer)}")
    value = _value(answer["value"])
    return Page(
        value,
        start,
        0 if value.type in ("str", "bytes") else value.length or 0,
        value.children,
        answer.get("output", ""),
    )


def evaluate(
    trace: Trace,
    at: When | Sequence[Moment],
    expression: str,
    *,
    condition: str | None = None,
    frame: int = -1,
    limit: int = 1000,
    timeout: float | None = None,
    cancel: threading.Event | None = None,
) -> list[Evaluated]:
    """The value at each moment where the condition holds, up to `limit`. No evaluation affects a later one.

    `frame` indexes the stack, whose innermost frame is -1. `timeout` is the seconds that one evaluation may take.
    """
    question: Look = _question(expression, condition, frame, timeout) | {"limit": limit}
    if isinstance(at, str | int | Moment):
        trace = holding(trace, [at], cancel)
        every = trace.resolve_all(at) if isinstance(at, str) else iter([trace.resolve(at)])
        moments = list(every if condition else islice(every, limit))
    else:
        trace = holding(trace, list(at), cancel)
        moments = sorted(dict.fromkeys(at), key=lambda moment: moment.step)
    if not moments or limit < 1:
        return []
    results = []
    for answer in _look(trace, moments, question, cancel):
        moment = moments[answer["hit"] - 1]
        location = trace.location(moment)
        value = answer.get("value", {})
        results.append(
            Evaluated(
                step=moment.step,
                offset=moment.offset,
                file=location.file,
                line=location.line,
                value=value.get("text"),
                type=value.get("type"),
                error=_error(answer) if "error" in answer else None,
                cut=value.get("cut", False),
                hit=answer["hit"],
                output=answer.get("output", ""),
                moment=by_step(trace, moment),
            )
        )
    return results


def _question(expression: str, condition: str | None, frame: int, timeout: float | None) -> Look:
    def parsed(text: str, option: str) -> Expression:
        tree = syntax.expression(text, option)
        purity = syntax.purity(tree)
        return {"text": ast.unparse(tree), "reads": purity["reads"], "calls": purity["calls"]}

    return {
        "expression": parsed(expression, "eval"),
        "condition": parsed(condition, "--if") if condition else None,
        "frame": frame,
        "seconds": timeout or EXPRESSION_SECONDS,
        "pages": [],
        "start": 0,
    }


def _look(trace: Trace, moments: list[Moment], question: Look, cancel: threading.Event | None) -> list[dict[str, Any]]:
    after = len(moments) == 1 and moments[0].after
    offsets = [place(trace, moments[0])["offset"]] if len(moments) == 1 else [moment.offset for moment in moments]
    action: Look = {
        "module": "look",
        "steps": [moment.step for moment in moments],
        "offsets": offsets,
        "after": after,
        "limit": 1,
        **question,
    }
    seconds = Limits().seconds(trace) + question.get("seconds", 0) + len(moments) * 0.1
    with scratch_recording() as folder:
        run = rerun(
            trace,
            folder,
            actions=[action],
            keep_steps=False,
            timeout=seconds,
            cancel=cancel,
        )
        check_cancel(cancel)
        reports = [report for report in run.reports if isinstance(report, dict)]
        answers = [report for report in reports if "hit" in report]
        for answer in answers:
            if "ended" in answer:
                answer["error"] = _why_ended(Trace(folder, answer["ended"]), question["seconds"])
    if {"visited": True} in reports:
        return answers
    if after:  # The process died in that step, so its last line is as near as one can get.
        return _look(trace, [Moment(moments[0].step, moments[0].offset)], question, cancel)
    why = run.stop["message"] if run.stop else run.stderr.strip()[-500:] or "the run ended first"
    raise ReplaytraceError(
        f"The replay did not reach that moment: {why.rstrip('.')}. `replaytrace replay` shows where it goes astray."
    )


def _why_ended(copy: Trace, seconds: float) -> str:
    if stop := next(copy.annotations("stop"), None):
        return f"the evaluation was stopped: {stop.payload['message']}"
    return f"the evaluation ended the process, or took more than {seconds:g} s"


def _error(answer: dict[str, Any]) -> str:
    advice = suggestion(answer)
    return f"{answer['error']}.{advice}" if advice else str(answer["error"])


def _values(nodes: dict[str, Any]) -> dict[str, Value]:
    return {name: _value(node) for name, node in nodes.items()}


def _value(node: dict[str, Any]) -> Value:
    fields = {name: value for name, value in node.items() if name != "children"}
    return Value(**fields, parts=tuple((label, _value(child)) for label, child in node["children"]))
