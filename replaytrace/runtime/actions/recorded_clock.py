"""Gives a fork its parent's clock readings in order, however long the parent computed between them.

`check` expects the same behaviour, and so the same times. Other forks take only readings that lie just ahead.
"""

from __future__ import annotations

from replaytrace.runtime.capture import clock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install(probe: dict[str, Any]) -> None:
    clock.NEAR_MICROS = 1 << 62
