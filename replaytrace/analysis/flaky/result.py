"""What `flaky` answers with."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Place:
    """A line that has a part in the failure."""

    file: str
    line: int
    moment: str | None
    """For `--at`, in the recording that `Flaky.moments_in` names. None if the line did not run there."""
    what: str


@dataclass(frozen=True)
class Row:
    """A line of an interleaving. With no `file`, it stands for lines that are left out."""

    column: int
    """0 or 1: which of `Flaky.columns` ran it."""
    text: str
    file: str | None = None
    line: int | None = None
    moment: str | None = None
    """For `--at`, in `Flaky.recording`."""
    collides: bool = False


@dataclass(frozen=True)
class Flaky:
    """What chance a failure depends on, and where."""

    kind: str
    """`race`, `task-order`, `test-order`, `random`, `timing` or `none`."""
    summary: str
    places: list[Place] = field(default_factory=list)
    rate: float | None = None
    """The share of the trials that failed. None if there were none, or if they were not drawn at random."""
    failed: int = 0
    trials: int = 0
    polluter: str | None = None
    """The test after which the failing one fails."""
    object: str | None = None
    """What the colliding accesses touch."""
    switches: int | None = None
    """How many times the shrunk schedule interrupts a thread."""
    columns: list[str] = field(default_factory=list)
    interleaving: list[Row] = field(default_factory=list)
    failing_values: list[str] = field(default_factory=list)
    passing_values: list[str] = field(default_factory=list)
    recording: str | None = None
    """A run that fails: the one with the shrunk schedule, or one that the search found, or else the one asked about."""
    moments_in: str | None = None
    """The recording that was asked about, unless that passed and the search made `recording`."""
    complete: bool = True
    """False if the budget ran out first."""
    notices: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        """Return what `flaky --json` prints."""
        return asdict(self)
