"""What a diff gives back. Side `a` is the first run and side `b` the second."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from replaytrace.engine.results import DivergenceJson, SideJson
from replaytrace.log.text import excerpts


class DiffJson(TypedDict):
    """The fields of `diff --json`."""

    same: bool
    divergences: list[DivergenceJson]
    steps: dict[str, int]
    notices: list[str]


@dataclass(frozen=True)
class Side:
    """What one of the two runs did at a divergence."""

    step: int
    """The step that did it. A value that it assigned shows from the next step on."""
    file: str
    line: int
    value: str
    """The value, the lines run, the input or the outcome, as short text."""
    moment: str = ""
    """For `--at` in that run: just before that run of that line."""

    def to_json(self) -> SideJson:
        """Return `a` or `b` of a divergence in `diff --json`."""
        return SideJson(step=self.step, file=self.file, line=self.line, value=self.value, moment=self.moment)


@dataclass(frozen=True)
class Divergence:
    """All the differences of one kind at one line, shown by the first of them."""

    kind: str
    """`value`, `branch`, `input` or `outcome`."""
    file: str
    line: int
    function: str
    name: str
    """The variable, the input's name, or the part of the outcome, such as `stdout` or a test id. Empty for a branch."""
    a: Side
    b: Side
    count: int = 1
    occurrences: tuple[tuple[int, int], ...] = ()
    """The steps in both runs of the first thousand."""
    rejoins: tuple[int, int] | None = None
    """For a branch, the steps at which the runs are together again."""
    consequences: tuple[Divergence, ...] = ()
    """For a loop's extra rounds: the differences that come with them, such as the list looped over and a sum."""

    @property
    def moment(self) -> str:
        """The moment of `file` and `line`: in the first run, unless only the second has that line."""
        return (self.a if (self.a.file, self.a.line) == (self.file, self.line) else self.b).moment

    @property
    def summary(self) -> str:
        return f"{self.name or self.kind}: {' → '.join(excerpts(self.a.value, self.b.value, 120))}"

    def to_json(self) -> DivergenceJson:
        """Return one entry of `divergences` in `diff --json`."""
        return {
            "kind": self.kind,
            "file": self.file,
            "line": self.line,
            "function": self.function,
            "name": self.name,
            "moment": self.moment,
            "a": self.a.to_json(),
            "b": self.b.to_json(),
            "count": self.count,
            "rejoins": {"a": self.rejoins[0], "b": self.rejoins[1]} if self.rejoins else None,
            "consequences": [each.to_json() for each in self.consequences],
        }


@dataclass(frozen=True)
class Matching:
    """Runs of consecutive steps of one side that match consecutive steps of the other, in order of `starts`."""

    starts: Sequence[int] = ()
    others: Sequence[int] = ()
    lengths: Sequence[int] = ()

    def exact(self, step: int) -> int | None:
        """The matching step, or None if only this side ran it."""
        run = bisect_right(self.starts, step) - 1
        if run < 0 or step >= self.starts[run] + self.lengths[run]:
            return None
        return int(self.others[run] + step - self.starts[run])

    def nearest(self, step: int) -> int:
        """The matching step; or the last one that matched, where the other side waits until they rejoin."""
        if not len(self.starts):
            return 0
        run = max(bisect_right(self.starts, step) - 1, 0)
        return int(self.others[run] + max(0, min(step - self.starts[run], self.lengths[run] - 1)))


@dataclass(frozen=True)
class Diff:
    """The divergences between two runs, and which of their steps match."""

    divergences: list[Divergence]
    """In the order in which they first happen."""
    a_to_b: Matching = field(default_factory=Matching, repr=False)
    b_to_a: Matching = field(default_factory=Matching, repr=False)
    matched: int = 0
    """How many steps of each run have a match."""
    steps: tuple[int, int] = (0, 0)
    notices: tuple[str, ...] = ()
    cut: tuple[str, ...] = ()
    """The variables that were compared only as far as their previews go."""

    @property
    def sameness(self) -> str:
        """What can be said of two runs without a divergence."""
        return "No difference shows, but cut values were not compared whole." if self.cut else "The runs are the same."

    @property
    def same(self) -> bool:
        return not self.divergences

    @property
    def first(self) -> Divergence | None:
        return self.divergences[0] if self.divergences else None

    def to_json(self) -> DiffJson:
        """Return what `diff --json` prints."""
        return {
            "same": self.same,
            "divergences": [divergence.to_json() for divergence in self.divergences],
            "steps": {"a": self.steps[0], "b": self.steps[1], "matched": self.matched},
            "notices": list(self.notices),
        }
