"""The clock, and all else that the simulated network needs from the process that it runs in."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn, Protocol

    from replaytrace.wire.traffic import Logged, Segment

    class Clock(Protocol):
        """Virtual time in microseconds, on the scale of the recorded inputs. In a fork this is the scheduler."""

        def micros(self) -> int: ...
        def wait(self, ready: Callable[[], object], timeout: float | None, real_time: bool = False) -> bool: ...


class Context:
    """Shared by every connection of one simulated network.

    `position` returns the id of the first recorded input that the fork did not replay. `inconclusive` ends the fork
    with a reason. With `live`, a request that the recording cannot answer goes to the real server.
    """

    def __init__(
        self, clock: Clock, position: Callable[[], int], inconclusive: Callable[[str], NoReturn], live: bool = False
    ) -> None:
        self.now, self.wait = clock.micros, clock.wait
        self.position, self.inconclusive, self.live = position, inconclusive, live
        self.changes = 0

    def changed(self) -> None:
        """Make waiting threads look again, because data may now be due at another time."""
        self.changes += 1

    def replayed(self, entry: Logged | Segment | None) -> bool:
        """Whether the fork replayed this input before it began to simulate."""
        return entry is not None and entry.id < self.position()

    def unseen(self, segments: list[Segment]) -> list[Segment]:
        """Return the segments that the fork did not replay."""
        return [segment for segment in segments if not self.replayed(segment)]

    def seen(self, segments: list[Segment]) -> bytes:
        """Join the bytes of the segments that the fork replayed."""
        return b"".join(segment.data for segment in segments if self.replayed(segment))
