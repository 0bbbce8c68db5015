"""Actions inspect or change a rerun. `wire/actions.py` has their descriptions, and each has a module here."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from replaytrace.wire.actions import Action


def start(action: Action) -> None:
    """Load the action's module, and have it arrange to act at the right moments."""
    __import__(f"replaytrace.runtime.actions.{action['module']}", fromlist=["install"]).install(action)
