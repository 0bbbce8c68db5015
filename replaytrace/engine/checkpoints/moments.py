"""Says up to which step a rerun is a plain replay, whatever its actions go on to do."""

from __future__ import annotations

from collections.abc import Sequence
from os.path import normpath
from typing import TYPE_CHECKING

from replaytrace.wire import files

if TYPE_CHECKING:
    from replaytrace.log.trace import Trace
    from replaytrace.wire.actions import Action


def first_step(trace: Trace, actions: Sequence[Action]) -> int | None:
    """Return the last step at whose start these actions can still be installed; None if they need the whole run."""
    steps = [_first_step(trace, action) for action in actions]
    return None if None in steps else min((step for step in steps if step is not None), default=None)


def _first_step(trace: Trace, action: Action) -> int | None:
    if action["module"] == "look":
        return min(action["steps"], default=None)
    if action["module"] == "copies":
        return min((call for call, _ in action["calls"]), default=None)
    if action["module"] == "heap":
        return action["since"][0] if action["since"] else None
    if action["module"] == "failure_site":
        return action["step"]
    if action["module"] == "change" and action.get("step") is not None:
        return (action["step"] or 0) - (action["kind"] == "entry")
    if action["module"] == "change" and "content" in action:
        return _first_use(trace, action["id"])
    if action["module"] == "trials" and action["at"] != "start":
        steps = [] if isinstance(action["at"], str) else [action["at"][0]]
        return min(steps + [test.first_step - 1 for test in trace.tests if action["tests"] is not None], default=None)
    return None


def _first_use(trace: Trace, input_id: int) -> int | None:
    """Return the step that first reads stdin, or first opens the file, to which an input belongs."""
    edited = next(trace.inputs(start=input_id, stop=input_id + 1))
    if edited.name == files.STDIN_READ:
        return next(trace.inputs(files.STDIN_READ)).step
    if edited.name not in (files.OPEN, *files.READS):
        return None
    path = normpath(files.path_of(edited.key))
    return next((each.step for each in trace.inputs(files.OPEN) if normpath(files.path_of(each.key)) == path), None)
