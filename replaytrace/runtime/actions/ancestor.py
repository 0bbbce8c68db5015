"""Makes a fork's changes in a process that is replayed only to reach its child, which inherits what they did."""

from __future__ import annotations

from replaytrace.runtime import actions
from replaytrace.runtime.actions import stops
from replaytrace.runtime.core import journal, session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from replaytrace.wire.actions import Ancestor


def install(action: Ancestor) -> None:
    """Make the changes in this process, and drop what is left of them when it becomes its child."""
    journal.diverge()
    for each in action["actions"]:
        actions.start(each)
    session.on_child.append(_replay_strictly)


def _replay_strictly() -> None:
    """The child's steps and inputs are numbered afresh, and whatever it does differently is to end it as a drift."""
    stops.forget()
    journal.forget_changes()
