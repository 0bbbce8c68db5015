"""The requests that move through the run: stepping, continuing, `goto` and restarting a frame."""

from __future__ import annotations

from functools import partial
from itertools import islice

from replaytrace.dap import breakpoints
from replaytrace.dap.debugger import Debugger, Handlers, Position
from replaytrace.dap.protocol import Json, Request
from replaytrace.errors import ReplaytraceError
from replaytrace.query import moves
from replaytrace.query.results import Moment

_TARGETS = 25
_REASONS = {
    "line": "breakpoint",
    "function": "function breakpoint",
    "data": "data breakpoint",
    "exception": "exception",
}


def step(debugger: Debugger, request: Request, start: Position, how: moves.Stepping, backwards: bool) -> None:
    """Step from a position. At the edge of the run, stay there and say so."""
    try:
        moment, remark = debugger.session(start, request).move(how, start.moment, backwards), ""
    except moves.NoSuchMomentError as error:
        moment, remark = start.moment, str(error)
        debugger.say(remark)
    debugger.stop_after(request, Position(start.process, moment), "step", remark)


def _step(debugger: Debugger, request: Request, how: moves.Stepping, backwards: bool = False) -> None:
    step(debugger, request, debugger.position_of(request), how, backwards)


def _continue(debugger: Debugger, request: Request, backwards: bool = False) -> Json:
    """Answer at once, and then search. The editor shows the search as a running program, which `pause` stops."""
    thread = debugger.position_of(request)
    start = debugger.here if thread.process is debugger.current else thread

    def search() -> None:
        try:
            stop = breakpoints.adjacent(debugger, request, start, backwards)
        except ReplaytraceError as error:
            debugger.say(str(error))
            debugger.stop(start, "pause")
            return
        if stop is None:
            edge = Moment(0) if backwards else start.process.run.end()
            debugger.stop(Position(start.process, edge), "step", f"The {'start' if backwards else 'end'} of the run.")
            return
        if stop.kind == "data" or " raised " in stop.message:
            debugger.say(stop.message)
        debugger.stop(Position(start.process, stop.moment), _REASONS[stop.kind], stop.message)

    request.afterwards.append(search)
    return {"allThreadsContinued": True}


def _goto_targets(debugger: Debugger, request: Request) -> Json:
    """List the runs of a line that lie nearest to the current moment."""
    here = debugger.here
    trace, place = (
        here.trace,
        breakpoints.place_of(debugger, here.process, request.arguments["source"], request.arguments["line"]),
    )
    if place is None or not trace.blocks_at(*place):
        raise ReplaytraceError("That line never ran.")

    def hits(backwards: bool) -> list[Moment]:
        found = [here.moment]
        while len(found) <= _TARGETS and (hit := moves.find_hit(trace, found[-1], {place}, backwards)):
            found.append(hit)
        return found[1:]

    ends = [trace.resolve(f"{place[0]}:{place[1]}@{which}") for which in ("1", "last")]
    ranked = {moves.rank(trace, moment): moment for moment in (*ends, *hits(True), *hits(False))}
    total = trace.line_counts(place[0])[place[1]]
    targets = []
    for _, moment in sorted(ranked.items()):
        number = trace.line_counts(place[0], moment.step).get(place[1], 0) + 1
        values = islice(trace.state(moment).stack[-1].locals.items(), 200)
        numbers = [f"{name}={value.text}" for name, value in values if value.number is not None and not value.mutable]
        label = f"Run {number:,} of {total:,}  {', '.join(numbers[-4:])[:80]}".strip()
        id = debugger.targets.number(Position(here.process, moment))
        targets.append({"id": id, "label": label, "line": request.arguments["line"]})
    return {"targets": targets}


def _goto(debugger: Debugger, request: Request) -> None:
    debugger.stop_after(request, debugger.targets[request.arguments.get("targetId")], "goto")


def _restart_frame(debugger: Debugger, request: Request) -> None:
    position = debugger.position(request)
    call_id = position.trace.state(position.moment).stack[position.frame].call_id
    debugger.stop_after(request, Position(position.process, Moment(call_id)), "restart")


MOVES: Handlers = {
    "next": partial(_step, how="over"),
    "stepIn": partial(_step, how="into"),
    "stepOut": partial(_step, how="out"),
    "stepBack": partial(_step, how="over", backwards=True),
    "continue": _continue,
    "reverseContinue": partial(_continue, backwards=True),
    "goto": _goto,
    "restartFrame": _restart_frame,
}
HANDLERS: Handlers = {**MOVES, "gotoTargets": _goto_targets}
