"""Reports whether a change of a fork could be made."""

from __future__ import annotations

from replaytrace.runtime.core import journal, session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from replaytrace.wire.actions import Change


class Progress:
    """Tells the journal and the engine how a change is going."""

    def __init__(self, change: Change) -> None:
        # A change without a number was made when this recording was: its effects are in the log being replayed.
        self._number = change.get("number")

    def begin(self) -> None:
        """Mark the point from which the fork may differ from its parent."""
        if self._number is not None:
            journal.diverge()

    def done(self) -> None:
        """Report that the change was made."""
        if self._number is not None:
            session.report({"applied": self._number})

    def fail(self, problem: str, **details: Any) -> NoReturn:
        """Report why the change cannot be made, and end the run."""
        if self._number is None:
            session.stop("drift", f"an earlier change of this fork could not be made again: {problem}")
        session.report({"refused": self._number, "problem": problem, **details})
        session.stop("done", problem)
