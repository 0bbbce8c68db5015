"""Makes new recordings. `replaytrace record` imports this module, so it loads nothing that reads a recording."""

from __future__ import annotations

from replaytrace.engine.record import NotRecordedError, Recorded, record
from replaytrace.log.places import new_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["NotRecordedError", "Recorded", "new_folder", "record", "until_failure"]


def until_failure(limit: int, command: list[str], **options: Any) -> int:
    """Record up to `limit` runs, and keep a failing and a passing one. Return the failing run's exit status, or 0."""
    from replaytrace.engine import flaky

    return flaky.until_failure(limit, command, **options)
