"""The requests that set breakpoints, and logpoints, which print at once for the whole run."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from replaytrace.dap.debugger import Debugger, Handlers, Position, Process
from replaytrace.dap.inspecting import find_variable
from replaytrace.dap.protocol import Json, Later, Request
from replaytrace.errors import ReplaytraceError
from replaytrace.query import moves
from replaytrace.query.breakpoints import Breakpoint, Place, Stop, check_expression, parse_hits
from replaytrace.query.watch import Watch

FILTERS = [
    {"filter": "raised", "label": "Raised exceptions"},
    {"filter": "uncaught", "label": "Failures: uncaught exceptions, failed tests and requests", "default": True},
]
_LOGGED = 1000


def place_of(debugger: Debugger, process: Process, source: Json, line: int) -> Place | None:
    """Return the recorded file and line that a line in the editor stands for, if the recording has it."""
    line += 1 - debugger.first_line
    if source.get("sourceReference"):
        return debugger.sources[source["sourceReference"]][1], line
    file = process.files.recorded(source.get("path", ""))
    number = file and process.files.recorded_line(file, line)
    return (file, number) if file and number else None


def adjacent(debugger: Debugger, request: Request, start: Position, backwards: bool) -> Stop | None:
    """Return the next or previous stop. Breakpoints are placed afresh, since a fork may have other sources."""
    process, trace, chosen = start.process, start.trace, debugger.breakpoints
    filters = {one["filter"] for one in debugger.requested.get("exceptions", ())}
    chosen.others, chosen.exceptions = list(_placed(debugger, process)), "raised" in filters
    watches = (debugger.watches[int(one["dataId"])] for one in debugger.requested.get("data", ()))
    chosen.watches = [watch for owner, watch in watches if owner is process]
    stops = [chosen.adjacent(debugger.session(start, request), start.moment, backwards)]
    for failure in trace.failures if "uncaught" in filters else ():
        if failure.step is not None and failure.step < trace.steps:
            stops.append(Stop(moves.end_of(trace, failure.step), f"{failure.type}: {failure.message}", "exception"))
    now, sign = moves.rank(trace, start.moment), -1 if backwards else 1
    ranked = [(moves.rank(trace, stop.moment), stop) for stop in stops if stop]
    beyond = [(rank, stop) for rank, stop in ranked if (rank < now if backwards else rank > now)]
    return min(beyond, key=lambda pair: (sign * pair[0][0], sign * pair[0][1]))[1] if beyond else None


def _placed(debugger: Debugger, process: Process) -> Iterator[Breakpoint]:
    for kind, requested in debugger.requested.items():
        for one in requested if kind not in ("exceptions", "data") else ():
            with suppress(ReplaytraceError):
                if not one.get("logMessage"):
                    yield _breakpoint(debugger, process, one)


def _breakpoint(debugger: Debugger, process: Process, one: Json) -> Breakpoint:
    """Return the breakpoint that the editor asked for, or raise an error that says why it can never be hit."""
    condition, hits = (one.get("condition") or "").strip(), (one.get("hitCondition") or "").strip()
    if problem := condition and check_expression(condition):
        raise ReplaytraceError(problem)
    place = one["name"].strip() if "name" in one else place_of(debugger, process, one["source"], one["line"])
    if place and (made := Breakpoint(place, condition, parse_hits(hits) if hits else None)).ran_in(process.trace):
        return made
    raise ReplaytraceError(f"This {'function' if 'name' in one else 'line'} never ran in the recorded process.")


def _answers(debugger: Debugger, requested: list[Json]) -> Json:
    answers: list[Json] = []
    for one in requested:
        try:
            _breakpoint(debugger, debugger.current, one)
            answers.append({"verified": True, **({"line": one["line"]} if "line" in one else {})})
        except ReplaytraceError as error:
            answers.append({"verified": False, "message": str(error), "reason": "failed"})
    return {"breakpoints": answers}


def _set_breakpoints(debugger: Debugger, request: Request) -> Json | Later:
    source = request.arguments["source"]
    requested = [one | {"source": source} for one in request.arguments.get("breakpoints", ())]
    debugger.requested["source", source.get("sourceReference") or source.get("path")] = requested
    answers, here, due = _answers(debugger, requested), debugger.here, []
    for one, answer in zip(requested, answers["breakpoints"], strict=True):
        if one.get("logMessage") and answer["verified"]:
            key = here.process, _breakpoint(debugger, here.process, one), one["logMessage"]
            due += [key[1:]] * (key not in debugger.logged)
            debugger.logged.add(key)
    if not due:
        return answers
    # The replays run beside later requests, once the editor has its answer.
    request.afterwards += [partial(_log, debugger, request, here, *logpoint) for logpoint in due]
    return lambda: answers


def _log(debugger: Debugger, request: Request, here: Position, point: Breakpoint, message: str) -> None:
    """Print a logpoint's message for each of its hits. The message is an f-string without the quotes."""
    assert not isinstance(point.place, str)
    hits = (range(1, _LOGGED + 2) if point.hits is None else point.hits)[: _LOGGED + 1]
    where = {"source": debugger.source(here.process, point.place[0]), "line": point.place[1] - 1 + debugger.first_line}
    try:
        session, template = debugger.session(here, request), f'f"""{message} """[:-1]'
        answers = session.eval(template, point.moments, condition=point.condition or None, limit=hits.stop - 1)
    except ReplaytraceError as error:
        debugger.say(f"The logpoint `{message}` printed nothing: {error}", "console", **where)
        return
    chosen = [answer for number, answer in enumerate(answers, 1) if number in hits]
    for answer in chosen[:_LOGGED]:
        text = answer.error or (answer.value if answer.cut else ast.literal_eval(answer.value or "''"))
        debugger.say(str(text), "console", **where)
    if len(chosen) > _LOGGED:
        debugger.say(f"The logpoint stops after {_LOGGED:,} lines. Give it a condition to see later ones.")


def _set_function_breakpoints(debugger: Debugger, request: Request) -> Json:
    requested = debugger.requested["functions"] = request.arguments.get("breakpoints", [])
    return _answers(debugger, requested)


def _set_exception_breakpoints(debugger: Debugger, request: Request) -> None:
    debugger.requested["exceptions"] = [{"filter": name} for name in request.arguments.get("filters", ())]


def _data_breakpoint_info(debugger: Debugger, request: Request) -> Json:
    try:
        position, expression, found = find_variable(debugger, request)
        watch = Watch.in_frame(position.trace.state(position.moment).stack[position.frame], expression, found)
        next(watch.changes(position.trace, 0, 0, False), None)  # Raises if the log cannot follow that expression.
    except ReplaytraceError as error:
        return {"dataId": None, "description": str(error)}
    number = debugger.watches.number((position.process, watch))
    return {"dataId": str(number), "description": expression, "accessTypes": ["write"], "canPersist": False}


def _set_data_breakpoints(debugger: Debugger, request: Request) -> Json:
    answers: list[Json] = []
    debugger.requested["data"] = []
    for one in request.arguments.get("breakpoints", ()):
        try:
            debugger.watches[int(one["dataId"]) if str(one["dataId"]).isdecimal() else None]
            if one.get("condition") or one.get("hitCondition"):
                raise ReplaytraceError("A data breakpoint takes no condition. Put that on a line's breakpoint.")
            debugger.requested["data"].append(one)
            answers.append({"verified": True})
        except ReplaytraceError as error:
            answers.append({"verified": False, "message": str(error)})
    return {"breakpoints": answers}


HANDLERS: Handlers = {
    "setBreakpoints": _set_breakpoints,
    "setFunctionBreakpoints": _set_function_breakpoints,
    "setExceptionBreakpoints": _set_exception_breakpoints,
    "dataBreakpointInfo": _data_breakpoint_info,
    "setDataBreakpoints": _set_data_breakpoints,
}
