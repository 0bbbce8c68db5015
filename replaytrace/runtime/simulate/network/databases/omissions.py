"""Doubts what a fork was told after a write that the recorded run had made, and that the fork never makes.

A digest cannot tell that for a notification, or among connections whose order is a matter of chance: the write may
still come. So the doubt is raised at once, and withdrawn when the fork makes the write.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from replaytrace.wire.commands import Command


class Omissions:
    """The recorded writes that the fork has yet to make, by topic. `doubt` with True withdraws a doubt."""

    def __init__(self, doubt: Callable[[Command, bool], None]) -> None:
        self._doubt = doubt
        self._owed: dict[object, dict[int, tuple[int, Command]]] = {}  # by topic, in the recorded order
        self._numbers: dict[object, list[int]] = {}  # of the owed ones that are alike
        self._told: dict[object, int] = {}  # by topic: the latest recorded input whose content the fork was given
        self._doubted: dict[object, Command] = {}
        self._count = 0

    def expect(self, topic: object, write: object, command: Command, input_id: int) -> None:
        """Note a recorded write, which took effect at this input."""
        self._count += 1
        self._owed.setdefault(topic, {})[self._count] = input_id, command
        self._numbers.setdefault((topic, write), []).append(self._count)

    def made(self, topic: object, write: object) -> bool:
        """Note a write of the fork. Return False if the recorded run did not make it, or made it less often."""
        if not (numbers := self._numbers.get((topic, write))):
            return False
        del self._owed[topic][numbers.pop(0)]
        self._review(topic)
        return True

    def before(self, topic: object, input_id: int) -> Command | None:
        """Return the first recorded write before an input that the fork has not made."""
        first = next(iter(self._owed.get(topic, {}).values()), None)
        return first[1] if first and first[0] < input_id else None

    def told(self, topics: Iterable[object], input_id: int) -> None:
        """Note that the fork is given what this recorded input held, which depends on the writes of these topics."""
        for topic in topics:
            if topic in self._owed:
                self._told[topic] = max(input_id, self._told.get(topic, 0))
                self._review(topic)

    def _review(self, topic: object) -> None:
        was, now = self._doubted.get(topic), self.before(topic, self._told.get(topic, 0))
        if was and was is not now:
            self._doubt(self._doubted.pop(topic), True)
        if now and now is not was:
            self._doubted[topic] = now
            self._doubt(now, False)
