"""Small searches through a log, such as where a call was made or when a line last ran."""

from collections.abc import Iterator

import numpy as np

from replaytrace.log.model import Block, Call, Change, Input
from replaytrace.log.trace import Trace
from replaytrace.wire.files import OUTPUT
from replaytrace.wire.inputs import CLOCK, ENTROPY


def own_steps(trace: Trace, call: Call) -> Iterator[int]:
    """Yield the steps of a call, without those of the calls that it made."""
    for steps in trace.scan(call.call_id, min(call.last_step + 1, trace.steps)):
        yield from (np.flatnonzero(steps.call == call.call_id) + steps.first).tolist()


def calling_block(trace: Trace, call: Call) -> Block | None:
    """Return the block that made a call, or None if no recorded code made it."""
    step = None if call.parent_id is None else trace.find_step(call.call_id, backwards=True, call_id=call.parent_id)
    return None if step is None else trace.step(step).block


def previous_run(trace: Trace, step: int, file: str, line: int) -> int | None:
    """Return the last step before `step` that ran a line."""
    return trace.find_step(step, backwards=True, blocks=trace.blocks_at(file, line))


def end_of_line(trace: Trace, step: int, file: str, line: int) -> int:
    """Return the last step that can belong to one run of a line. A line that calls recorded code assigns later."""
    call_id = trace.step(step).call_id
    again = trace.find_step(step, blocks=trace.blocks_at(file, line), call_id=call_id)
    return min(trace.call(call_id).last_step if again is None else again - 1, trace.steps - 1)


def is_routine(item: Input) -> bool:
    """Return whether an input is a clock reading, random bytes or output, which nearly every run has."""
    return item.kind in (CLOCK, ENTROPY, OUTPUT)


def last_change(trace: Trace, name: str) -> Change | None:
    """Return the last change of a variable that the log holds."""
    return next(trace.history(name, backwards=True), None)
