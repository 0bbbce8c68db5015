"""Setting a variable, and testing the user's edits. Each forks the run, tells the verdict, and goes on in the fork."""

from __future__ import annotations

from replaytrace.dap.debugger import Debugger, Position
from replaytrace.dap.inspecting import find_variable
from replaytrace.dap.protocol import Json, Request
from replaytrace.errors import ReplaytraceError
from replaytrace.query import moves
from replaytrace.query.changes import Edited, ForkChange, Set
from replaytrace.query.pair import open_pair
from replaytrace.query.results import Forked, Moment
from replaytrace.query.watch import Watch


def set_variable(debugger: Debugger, request: Request) -> Json:
    """Handle `setVariable`."""
    position, expression, _ = find_variable(debugger, request)
    return _assign(debugger, request, position, expression)


def set_expression(debugger: Debugger, request: Request) -> Json:
    """Handle `setExpression`."""
    return _assign(debugger, request, debugger.position(request), request.arguments["expression"])


def fork_edits(debugger: Debugger, request: Request) -> None:
    """Run the checkout's sources on the recorded inputs, and open the fork at its failure or first divergence."""
    original = debugger.parents[0] if debugger.parents else debugger.here
    forked = _fork(debugger, request, original, Edited(root=original.process.files.root))
    origin = original.process.run.origin
    process = debugger.open(origin.open(forked.recording).for_moment("failure"))
    moment = process.run.failure or open_pair(*origin.open(forked.recording).pair()).b.moment
    _enter(debugger, request, forked, Position(process, moment))


def leave_fork(debugger: Debugger, request: Request) -> None:
    """Go back to where the user stood before the latest fork."""
    if not debugger.parents:
        raise ReplaytraceError("This run is not a fork that was made in this session.")
    debugger.stop_after(request, debugger.parents.pop(), "goto", "Back in the parent.")


def _assign(debugger: Debugger, request: Request, position: Position, target: str) -> Json:
    trace, moment = position.trace, Moment(position.moment.step, position.moment.offset)
    stack = trace.state(position.moment).stack
    frame = stack[position.frame]
    if position.moment.after:  # The line has failed or returned already, so it is run again.
        moment = moves.statement_start(trace, position.moment)
    is_shared = Watch.in_frame(frame, target).call_id is None and frame.namespace == stack[-1].namespace
    if position.frame != -1 and not (is_shared and Watch.in_frame(stack[-1], target).call_id is None):
        # Only the running frame can assign, so an outer frame does it at the start of the line that it waits on.
        moment = moves.in_caller(trace, moment, frame.call_id)
    forked = _fork(debugger, request, position, Set(moment, f"{target} = {request.arguments['value']}"))
    process = debugger.open(position.process.run.origin.open(forked.recording))
    there = Position(process, moment)
    _enter(debugger, request, forked, there)
    (answer,) = debugger.session(there, request).eval(target, moment)
    return {"value": answer.value or request.arguments["value"]}


def _fork(debugger: Debugger, request: Request, position: Position, change: ForkChange) -> Forked:
    return position.process.run.origin.using(cancel=request.cancel).fork([change], compare=False)


def _enter(debugger: Debugger, request: Request, forked: Forked, there: Position) -> None:
    verdict = forked.verdict + ", with doubts" * bool(forked.doubts)
    debugger.say(
        "\n".join([*forked.changes, *forked.notices, f"You are now in the fork {forked.recording}; :parent leaves it."])
    )
    debugger.say(f"{verdict}: {forked.explanation}", "important")
    debugger.parents.append(debugger.here)
    debugger.stop_after(request, there, "goto", f"Fork: {verdict}")
