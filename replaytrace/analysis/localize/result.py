"""What `localize` answers with."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

Kind = Literal["mutation", "flip", "value", "contrast", "slice"]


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


@dataclass(frozen=True)
class Suspect:
    """A line that may be at fault, with the evidence against it."""

    file: str
    line: int
    score: float
    """From 0 to 1. It orders the suspects and is not a probability."""
    function: str
    source: str
    step: int
    """A step of a failing outcome at which the line ran."""
    confirmed: bool
    """An experiment on this line removed every failure and broke nothing, in a run that checks its results."""
    evidence: list[Evidence]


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

    def to_json(self) -> dict[str, Any]:
        """Return what `localize --json` prints."""
        return asdict(self)
