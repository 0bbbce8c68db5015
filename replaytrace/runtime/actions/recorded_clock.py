"""Gives a fork its parent's clock readings in order, however long the parent computed between them.

`check` expects the same behaviour, and so the same times. Other forks take only readings that lie just ahead.
"""

from __future__ import annotations

from replaytrace.runtime.capture import clock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from replaytrace.wire.actions import RecordedClock


def install(action: RecordedClock) -> None:
    """Lift the limit on how far ahead a recorded reading may lie."""
    clock.NEAR_MICROS = 1 << 62
