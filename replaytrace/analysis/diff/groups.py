"""Collecting many differences at one place into one divergence."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from itertools import islice

from replaytrace.analysis.diff.result import Divergence

MAX_OCCURRENCES = 1000


@dataclass
class Group:
    """The differences of one kind at one line."""

    first: Divergence | None
    """None if a closer look showed that this is no difference."""
    count: int = 0
    occurrences: list[tuple[int, int]] = field(default_factory=list)

    def add(self, count: int, steps: Iterable[tuple[int, int]]) -> None:
        """Count more differences, and keep the steps of the first thousand."""
        self.count += count
        self.occurrences += islice(steps, MAX_OCCURRENCES - len(self.occurrences))


class Groups(dict[Hashable, Group]):
    """The groups of differences found so far, by kind and place."""

    def absorb(self, other: Groups) -> None:
        """Add the groups of another thread or window. Each is still shown by the earliest of its differences."""
        for key, group in other.items():
            known = self.setdefault(key, group)
            if known is not group:
                if known.first and group.first and group.first.a.step < known.first.a.step:
                    known.first = group.first
                known.count += group.count
                known.occurrences = sorted(known.occurrences + group.occurrences)[:MAX_OCCURRENCES]

    def divergences(self) -> list[Divergence]:
        """Return a divergence for each group that is a real difference."""
        return [
            replace(group.first, count=group.count, occurrences=tuple(group.occurrences))
            for group in self.values()
            if group.first is not None
        ]
