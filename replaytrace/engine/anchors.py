"""Finding a moment of one run again in a changed run, where steps, offsets and lines have moved."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from replaytrace.engine.changes import When
from replaytrace.engine.lines import LineMap
from replaytrace.errors import ReplaytraceError
from replaytrace.log.model import CONTINUES, Block, Moment

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from replaytrace.log.trace import Trace


def resolve(trace: Trace, at: When) -> Moment:
    """A line keeps its offset even where it begins a step, because some changes treat a line and a step differently."""
    moment = trace.resolve(at)
    if moment.offset is None and isinstance(at, str) and re.search(r":\d+(@\w+)?$", at.strip()):
        return Moment(moment.step, trace.step(moment.step).block.start)
    return moment


def move(old: Trace, new: Trace, moment: Moment) -> Moment:
    """The same hit of the same line, the same call of the same function, or the same run of the same block."""
    step = old.step(moment.step)
    code = step.block.code
    lines = LineMap(old.source(code.file), new.source(code.file))
    text = old.describe(Moment(moment.step, moment.offset))
    if moment.offset is not None and (match := re.fullmatch(r".*:(\d+)(@\d+)?", text)):
        if line := lines.follow(int(match[1])):
            return resolve(new, f"{code.file}:{line}{match[2] or ''}")
        raise ReplaytraceError(f"The patch deletes the line of {text}.")
    entry = step.call_id == moment.step
    edited = old.sources.get(code.file) != new.sources.get(code.file)

    def alike(block: Block, line: int | None, exact: bool) -> bool:
        if (block.code.file, block.code.function) != (code.file, code.function):
            return False
        if entry:
            return True
        same_start = not exact or block.start == step.block.start
        return block.line == line and same_start and block.flags & CONTINUES == step.block.flags & CONTINUES

    before = [block.id for block in old.blocks if alike(block, step.block.line, not edited)]
    after = [block.id for block in new.blocks if alike(block, lines.follow(step.block.line), not edited)]
    skip = sum(len(found) for found in runs_of(old, before, entry, moment.step))
    for found in runs_of(new, after, entry, None):
        if skip < len(found):
            return Moment(int(found[skip]))
        skip -= len(found)
    raise ReplaytraceError(f"The changed run has no step like step {moment.step}.")


def runs_of(trace: Trace, blocks: list[int], entry: bool, stop: int | None) -> Iterator[NDArray[np.int64]]:
    """Yield the steps before `stop` that ran these blocks, by chunk. With `entry`, only those that begin a call."""
    import numpy as np

    log, wanted = trace.step_log, np.zeros(len(trace.blocks), bool)
    wanted[blocks] = True
    mask = wanted.tobytes()
    for index in log.readable(0, stop):
        if not log.summary(index).tally(mask, None):
            continue
        part = log.columns(index, 0, stop)
        steps = np.flatnonzero(wanted[part.block])
        yield (steps[part.call[steps] == steps + part.first] if entry else steps) + part.first
