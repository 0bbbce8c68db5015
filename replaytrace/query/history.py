"""Lists the values that a variable took, replaying line by line where the log has merged several changes."""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
from collections.abc import Iterator

from replaytrace.errors import ReplaytraceError
from replaytrace.log.model import Change
from replaytrace.log.trace import Trace
from replaytrace.query.controls import LONG_REPLAY_MS, Controls

_SHORT_RUN_STEPS = 200_000


def history(
    trace: Trace,
    name: str,
    controls: Controls,
    *,
    function: str | None,
    call_id: int | None,
    first: int,
    end: int,
    replay: bool | None,
) -> Iterator[Change]:
    """Yield a variable's changes from step `first` up to `end`. A name that is only an attribute means `self.name`.

    The log has objects as they were at the ends of blocks. Where that may merge the changes of several lines, a short
    run is replayed line by line; with `replay`, so is a long one.
    """

    def read(source: Trace, first: int, end: int, call_id: int | None) -> Iterator[Change]:
        def named(name: str) -> Iterator[Change]:
            return source.history(
                name, function=function, call_id=call_id, start=first, stop=end, progress=controls.tick
            )

        found = False
        for change in named(name):
            found = True
            yield change
        if not found and name.isidentifier():
            with contextlib.suppress(ReplaytraceError):
                yield from named(f"self.{name}")
            controls.check()

    changes = read(trace, first, end, call_id)
    if replay is False or not (replay or is_short(trace)) or trace.meta.get("detail") == "lines":
        return changes
    logged = list(changes)
    if not any(_may_be_merged(trace, change) for change in logged):
        return iter(logged)
    with _by_line(trace, controls) as (fine, steps):
        if fine is None:
            controls.tell("the run could not be replayed line by line, so changes within one block show as one.")
            return iter(logged)
        low, high = bisect.bisect_left(steps, first), bisect.bisect_left(steps, end)
        found = read(fine, low, high, None if call_id is None else bisect.bisect_left(steps, call_id))
        return iter([_placed(trace, change, steps) for change in found])


def _placed(trace: Trace, change: Change, steps: list[int]) -> Change:
    """Give a change from the line-by-line replay the step, call and moment that it has in `trace`."""
    step = steps[change.step]
    moment = str(step) if change.kind == "argument" else trace.step(step).block.moment(step, change.line)
    return dataclasses.replace(change, step=step, call_id=steps[change.call_id], moment=moment)


def is_short(trace: Trace) -> bool:
    """Return whether a run is short enough to be replayed line by line without the user's asking."""
    return trace.steps <= _SHORT_RUN_STEPS and trace.millis(trace.steps) <= LONG_REPLAY_MS and trace.complete


def _may_be_merged(trace: Trace, change: Change) -> bool:
    if change.kind == "argument" or not 0 <= change.step < trace.steps:
        return False
    if change.number is not None and change.name.isidentifier():
        return False
    block = trace.step(change.step).block
    return block.line != block.last_line and (change.kind == "mutated" or bool(block.mutations))


@contextlib.contextmanager
def _by_line(trace: Trace, controls: Controls) -> Iterator[tuple[Trace | None, list[int]]]:
    """Replay with a step for each line. Yield the replay, and for each of its steps the enclosing step of `trace`."""
    from replaytrace.engine.detailed import scratch_recording
    from replaytrace.engine.rerun import rerun

    with scratch_recording() as folder:
        try:
            rerun(
                trace,
                folder,
                detail="lines",
                cancel=controls.cancel,
                timeout=None if trace.steps > _SHORT_RUN_STEPS else 60,
            )
            fine = Trace(folder)
            steps = _enclosing_steps(trace, fine)
        except ReplaytraceError:
            steps = []
        controls.check()
        yield fine if steps else None, steps


def _enclosing_steps(coarse: Trace, fine: Trace) -> list[int]:
    """Map each step of `fine` to the step of `coarse` that contains it. The list is empty if the two runs differ."""

    def ends(trace: Trace) -> Iterator[tuple[str, int, int]]:
        known = [(block.code.function, block.code.first_line, block.end) for block in trace.blocks]
        return (known[block] for columns in trace.scan() for block in columns.block.tolist())

    wanted = ends(coarse)
    steps, step, end = [], 0, next(wanted, None)
    for found in ends(fine):
        if end is None or found[:2] != end[:2]:
            return []
        steps.append(step)
        if found == end:
            step, end = step + 1, next(wanted, None)
    return steps if end is None else []
