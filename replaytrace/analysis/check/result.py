"""What checking one recording gives back."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from replaytrace.analysis.contracts.result import Tally
from replaytrace.engine.results import Doubt


@dataclass
class Mismatch:
    """The first observable difference. A side is None where that run gave out nothing more."""

    what: str
    recorded: str | None
    today: str | None
    process: str
    step: int
    """In today's run."""
    file: str | None
    line: int | None


@dataclass
class Checked:
    """The result of checking one recording against today's sources."""

    recording: str
    status: str = "held"
    """`held`, `changed`, `updated`, `violated`, `inconclusive` or `error`."""
    message: str = "It behaves as recorded."
    verdict: str | None = None
    """Of today's run as a fork of the recording."""
    first_divergence: Mismatch | None = None
    fork: str | None = None
    """Today's run, which is kept only if there is something to look at."""
    edited: list[str] = field(default_factory=list)
    contracts: list[Tally] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    seconds: float = 0.0
    doubts: list[Doubt] = field(default_factory=list)
    """What stands against the verdict."""

    @property
    def confirmed(self) -> bool:
        """Whether the recorded run failed, and today's sources fix it with no doubts."""
        return self.verdict == "fixed" and not self.doubts

    @property
    def held(self) -> bool:
        return self.status in ("held", "updated")

    def to_json(self) -> dict[str, Any]:
        """Return one entry of `results` in `check --json`."""
        violations = [asdict(violation) for tally in self.contracts for violation in tally.violations]
        fields = "contract", "function", "calls", "violated"
        counts = [{name: getattr(tally, name) for name in fields} for tally in self.contracts]
        return {**asdict(self), "held": self.held, "contracts": counts, "violations": violations}
