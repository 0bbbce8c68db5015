"""Small searches through a log, such as where a call was made or when a line last ran."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from replaytrace.log.databases import summaries as summaries
from replaytrace.log.model import Block, Call, Change, Input
from replaytrace.log.named_values import named_values as named_values
from replaytrace.log.trace import Trace
from replaytrace.wire import files
from replaytrace.wire.inputs import CLOCK, ENTROPY

_CODE_PATH = re.compile(r"\.(?:pyc?|so|mo)$|__pycache__|pytest.cache")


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
    return item.kind in (CLOCK, ENTROPY, files.OUTPUT)


def is_import_check(trace: Trace, item: Input) -> bool:
    """Return whether an input is a look at a file or folder of code, as each import and each pytest run makes."""
    if item.kind != files.FILE or not isinstance(item.key, tuple) or not item.key:
        return False
    path = str(files.path_of(item.key))
    if _CODE_PATH.search(path):
        return True
    return item.name in files.CHECKS and path in _code_folders(trace)


@lru_cache(maxsize=4)
def _code_folders(trace: Trace) -> set[str]:
    on_path = [os.path.join(trace.start.get("cwd", ""), entry).rstrip("/") for entry in trace.start.get("path", ())]
    return {*on_path, *map(os.path.dirname, (*on_path, *trace.sources))}


def last_change(trace: Trace, name: str) -> Change | None:
    """Return the last change of a variable that the log holds."""
    return next(trace.history(name, backwards=True), None)
