"""What `localize` answers with."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

Kind = Literal["mutation", "flip", "value", "contrast", "slice", "predicate", "missing", "history"]


@dataclass(frozen=True)
class Evidence:
    """One experiment or observation that points at a line."""

    kind: Kind
    summary: str
    command: str
    """The command that repeats it: `replaytrace fork ...` for an experiment."""
    fixes: int = 0
    """Failing outcomes that the experiment made pass."""
    breaks: int = 0
    """Passing outcomes that it made fail."""
    patch: str | None = None
    """For a mutation, its unified diff."""

    @property
    def tried(self) -> bool:
        """Whether an experiment gave it. Other evidence was read from the recording."""
        return self.kind in ("mutation", "flip", "value")


@dataclass(frozen=True)
class Suspect:
    """A line that may be at fault, with the evidence against it."""

    file: str
    line: int
    score: float
    """Its share of all the suspicion, from 0 to 1."""
    function: str
    source: str
    step: int
    """A step of a failing outcome at which the line ran."""
    confirmed: bool
    """It clearly leads, and a fork with a mutation of it has the verdict `fixed`, without doubts."""
    evidence: list[Evidence]


@dataclass(frozen=True)
class SuspectFunction:
    """The suspects of one function, or of one file's top level."""

    file: str
    function: str
    score: float
    """The sum of its suspects' scores."""
    lines: list[int]
    """Most suspect first."""


@dataclass(frozen=True)
class Localization:
    """The ranked suspects for a failure, and how much work went into the ranking."""

    failure: str
    suspects: list[Suspect]
    """Most suspect first."""
    failing: int
    passing: int
    experiments: int
    planned: int
    seconds: float
    notices: list[str]

    @property
    def functions(self) -> list[SuspectFunction]:
        """The suspects by function, in the order of each function's first suspect."""
        groups: dict[tuple[str, str], list[Suspect]] = {}
        for suspect in self.suspects:
            groups.setdefault((suspect.file, suspect.function), []).append(suspect)
        return [
            SuspectFunction(file, function, round(sum(each.score for each in own), 3), [each.line for each in own])
            for (file, function), own in groups.items()
        ]

    def to_json(self) -> dict[str, Any]:
        """Return what `localize --json` prints."""
        return asdict(self) | {"functions": [asdict(each) for each in self.functions]}
