"""Says up to which step a rerun is a plain replay, whatever its actions and edited sources go on to do."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from os.path import normpath
from typing import TYPE_CHECKING, Any, NamedTuple

from replaytrace.wire import files, inputs, network, processes

if TYPE_CHECKING:
    from replaytrace.log.model import Input
    from replaytrace.log.trace import Trace
    from replaytrace.wire.actions import Action

_OF_TRIALS = ("variations", "alone", "seconds", "copy_seconds")
_NOT_OF_FILES = (inputs.CLOCK, inputs.ENTROPY, inputs.kind_of(inputs.THREAD_START))


class Divided(NamedTuple):
    """A rerun's actions, divided at `step`: the last at whose start the `late` ones can still be installed."""

    watching: list[Action]
    """These must see the run from its start. They are the same for other changes, so a checkpoint can hold them."""
    late: list[Action]
    step: int


def divide(trace: Trace, actions: Sequence[Action], edited: Collection[str]) -> Divided | None:
    """Divide the actions of a rerun that also replaces the `edited` files. Return None if it differs from its start."""
    watching: list[Any] = []
    late: list[Any] = []
    steps = [_first_mention(trace, edited)] if edited else []
    for action in actions:
        if action["module"] == "failure_site" and action["step"] is None:
            # No code of an edited file has run by the checkpoint, and the other sites count their passes all along.
            for part, is_late in ((watching, False), (late, True)):
                sites = [site if site and (site["file"] in edited) == is_late else None for site in action["sites"]]
                part += [{**action, "sites": sites}] if any(sites) else []
        elif action["module"] == "chance" and "variations" in action and not edited:
            watching.append({name: value for name, value in action.items() if name not in _OF_TRIALS})
            watching[-1]["variations"] = []
            late.append(action)
            steps.append(action.get("first_use"))
        elif action["module"] == "chance" and "luck" not in action:
            watching.append(action)
        else:
            late.append(action)
            steps.append(_first_step(trace, action))
    step = min((-1 if step is None else step for step in steps), default=-1)
    return Divided(watching, late, step) if step >= 0 else None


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
    if action["module"] == "change" and action["kind"] == "input":
        return _first_use(trace, action["id"])
    if action["module"] == "trials" and action["at"] != "start":
        steps = [] if isinstance(action["at"], str) else [action["at"][0]]
        return min(steps + [test.first_step - 1 for test in trace.tests if action["tests"] is not None], default=None)
    return None


def _first_use(trace: Trace, input_id: int) -> int | None:
    """Return the step that first reads an input, or the stdin, file or HTTP message that is edited with it."""
    edited = next(trace.inputs(start=input_id, stop=input_id + 1))
    if edited.name == files.STDIN_READ:
        return next(trace.inputs(files.STDIN_READ)).step
    if edited.name in (files.OPEN, *files.READS):
        path = normpath(files.path_of(edited.key))
        return next((each.step for each in trace.inputs(files.OPEN) if normpath(files.path_of(each.key)) == path), None)
    if edited.kind in network.TRAFFIC_KINDS:
        from replaytrace.wire.exchanges import message_with
        from replaytrace.wire.traffic import Traffic

        if found := message_with(Traffic(trace.inputs(*network.TRAFFIC_KINDS)), input_id):
            return next(trace.inputs(start=found[2].segments[0].id)).step
    # A checkpoint's simulated files and children were built from the recorded results of the other kinds.
    return edited.step if edited.kind in (inputs.CLOCK, inputs.ENTROPY, *network.TRAFFIC_KINDS) else None


def _first_mention(trace: Trace, edited: Collection[str]) -> int | None:
    """Return the step at which the program could first tell that these files were edited."""
    paths = set(map(normpath, edited))
    loads = [(normpath(note.payload["file"]), note.step) for note in trace.annotations("source")]
    opened = (normpath(files.path_of(each.key)) for each in trace.inputs(files.OPEN) if each.ok)
    # A new file shows in listings that are no inputs, and the log of an `os.fork` child lacks what its parent read.
    if "forked_from" in trace.start or paths.difference((path for path, _ in loads), opened):
        return None
    # What native code, a child or a declared function reads is not among the inputs.
    unseen: list[Iterator[Any]] = [
        (note for note in trace.annotations("native") if inputs.kind_of(note.payload[1]) not in _NOT_OF_FILES),
        trace.inputs(*processes.STARTS, inputs.DECLARED),
    ]
    mentions = (each for each in trace.inputs(files.FILE) if _mentions(each, paths))
    firsts: list[int] = [first.step for found in (*unseen, mentions) if (first := next(found, None))]
    return min(firsts + [step for path, step in loads if path in paths])


def _mentions(entry: Input, paths: set[str]) -> bool:
    """Whether an input names one of these files, or finds that one of them is not there yet."""
    named = {normpath(part) for part in entry.key or () if isinstance(part, str)}
    if not named.isdisjoint(paths):
        return True
    above = [path[len(folder) + 1 :] for folder in named for path in paths if path.startswith(folder + "/")]
    if above and entry.ok and entry.name in files.LISTINGS:
        listed = {row if isinstance(row, str) else row[0] for row in entry.result}
        return any(rest.partition("/")[0] not in listed for rest in above)
    return bool(above) and entry.name in files.CHANGES
