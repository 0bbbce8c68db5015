"""Collecting many differences at one place into one divergence."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from itertools import islice

from replaytrace.analysis.diff.result import Divergence

MAX_OCCURRENCES = 1000


@dataclass
class Group:
    first: Divergence | None
    """None if a closer look showed that this is no difference."""
    count: int = 0
    occurrences: list[tuple[int, int]] = field(default_factory=list)

    def add(self, count: int, steps: Iterable[tuple[int, int]]) -> None:
        self.count += count
        self.occurrences += islice(steps, MAX_OCCURRENCES - len(self.occurrences))


class Groups(dict[Hashable, Group]):
    def divergences(self) -> list[Divergence]:
        return [
            replace(group.first, count=group.count, occurrences=tuple(group.occurrences))
            for group in self.values()
            if group.first is not None
        ]
