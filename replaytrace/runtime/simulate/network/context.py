"""The clock, and all else that the simulated network needs from the process that it runs in."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn, Protocol

    from replaytrace.wire.traffic import Logged, Segment

    class Fork(Protocol):
        """The state of the running fork. The journal module provides it."""

        micros: int  # the virtual clock, on the scale of the recorded inputs
        position: int  # the id of the first recorded input that the fork did not replay
        live: bool  # whether a request that the recording cannot answer goes to the real server

        def inconclusive(self, message: str) -> NoReturn: ...


class Context:
    """Shared by every connection of one simulated network. `wait` lets virtual time pass, as the scheduler's does."""

    def __init__(self, fork: Fork, wait: Callable[[Callable[[], object], float | None, bool], bool]) -> None:
        self._fork, self.wait, self.inconclusive, self.live = fork, wait, fork.inconclusive, fork.live
        self.changes = 0

    def now(self) -> int:
        """Return the virtual time in microseconds."""
        return self._fork.micros

    def changed(self) -> None:
        """Make waiting threads look again, because data may now be due at another time."""
        self.changes += 1

    def replayed(self, entry: Logged | Segment | None) -> bool:
        """Whether the fork replayed this input before it began to simulate."""
        return entry is not None and entry.id < self._fork.position

    def unseen(self, segments: list[Segment]) -> list[Segment]:
        """Return the segments that the fork did not replay."""
        return [segment for segment in segments if not self.replayed(segment)]

    def seen(self, segments: list[Segment]) -> bytes:
        """Join the bytes of the segments that the fork replayed."""
        return b"".join(segment.data for segment in segments if self.replayed(segment))
