"""When garbage is collected.

The interpreter collects wherever its count of young objects happens to run over, which no rerun could find again.
So its own threshold is raised to a safety valve, and we collect at the next safepoint past the program's threshold.
"""

from __future__ import annotations

import sys

from replaytrace.runtime import _native
from replaytrace.runtime.core import journal
from replaytrace.wire import events

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

VALVE = 30_000
_UNLIKELY = 0x5EED_1E55

_gc: Any = None
_threshold = 0
_blocks_after_full = 0


def _choose() -> int:
    """CPython's rule, with allocated blocks standing in for its private count of long-lived objects."""
    counts, thresholds = _gc.get_count(), _gc.get_threshold()
    is_full_due = thresholds[2] and counts[2] > thresholds[2] and counts[1] == 0
    if is_full_due and sys.getallocatedblocks() > _blocks_after_full * 1.25:
        return 2
    return int(counts[1] > thresholds[1])


def collect(generation: int) -> None:
    """Collect a generation and log that. -1 chooses the generation as CPython would."""
    global _blocks_after_full
    generation = _choose() if generation < 0 else generation
    _native.write_event(events.COLLECT, generation)
    _native.call_program(_gc.collect, generation)
    if generation == 2:
        _blocks_after_full = sys.getallocatedblocks()


def _apply() -> None:
    _gc.set_threshold(_threshold and max(_threshold, VALVE))
    _native.set_young_limit(0 if journal.is_replaying() else _threshold)


def _set_threshold(real: Callable[..., None], *thresholds: int) -> None:
    global _threshold
    real(*thresholds)
    _threshold = _gc.get_threshold()[0]
    _apply()


def install(gc: Any) -> None:
    """Take over the timing of collections, unless the count of young objects cannot be found."""
    global _gc, _threshold
    _gc, _threshold = gc, gc.get_threshold()[0]
    gc.set_threshold(_UNLIKELY)
    if not _native.watch_young_objects(_UNLIKELY):
        gc.set_threshold(_threshold)
        return
    _apply()
    _native.swap(gc, "set_threshold", _set_threshold)
    _native.swap(gc, "get_threshold", lambda real: (_threshold, *real()[1:]))
    journal.on_simulate.append(_apply)
