"""What a diagnosis finds. The field names are those of `diagnose --json`."""

from dataclasses import dataclass, field
from typing import Literal

from replaytrace.assistant.schema import Arguments
from replaytrace.query.results import Link

Status = Literal["confirmed", "refuted", "untested"]


@dataclass(frozen=True)
class Evidence:
    """One result that bears on a hypothesis or a fix, with the command that repeats it."""

    kind: str
    """`citation`, `probe` or `fork`; for the engine's own suspects, the kinds of `localize`."""
    summary: str
    command: str
    supports: bool | None = None
    """None where it speaks neither for nor against."""


@dataclass(frozen=True)
class Probe:
    """An expression to evaluate at a moment, and the value that a hypothesis predicts for it."""

    at: str
    expression: str
    expect: str | None = None


@dataclass(frozen=True)
class UntestedHypothesis:
    """A hypothesis that is not tested yet. Its false claims have been removed."""

    statement: str
    mechanism: str
    file: str
    line: int
    prediction: str
    citations: list[Evidence]
    probes: list[Probe]
    fork: Arguments
    """Arguments of the fork tool, or `replace`, the new text of the line. Empty if there is nothing to run."""
    output: str | None = None
    """For a run that did not fail, what the fork should print."""


@dataclass(frozen=True)
class Hypothesis:
    """A possible cause, with the results of its experiments."""

    statement: str
    status: Status
    reason: str
    mechanism: str
    prediction: str
    file: str
    line: int
    evidence: list[Evidence]
    strength: tuple[float, ...] = field(default=(), repr=False)
    """Orders hypotheses by what their experiments showed."""


@dataclass(frozen=True)
class BlockVerdict:
    """A model's opinion on whether one run of a basic block did the right thing."""

    step: int
    file: str
    line: int
    correct: bool
    explanation: str


@dataclass(frozen=True)
class Attempt:
    """A patch that was turned down, and the reason."""

    patch: str
    problem: str


@dataclass(frozen=True)
class Regression:
    """A regression test that a model wrote for its fix."""

    source: str
    before: str
    """How it fails on the recorded sources. It passes on the patched ones."""


@dataclass
class Fix:
    """What is known about a patch that passed every check."""

    root_cause: str
    evidence: list[Evidence]
    callers: list[str]
    regression: Regression | None = None
    patch_file: str = ""
    regression_file: str | None = None
    outside_blamed_code: list[str] = field(default_factory=list)
    """The places that the patch changes, and that no standing hypothesis blames."""


@dataclass(frozen=True)
class Suspect:
    """A line that `localize` ranked, with its evidence."""

    file: str
    line: int
    source: str
    evidence: list[Evidence]


@dataclass
class Diagnosis:
    """Everything that one diagnosis found."""

    recording: str
    failure: str
    question: str = ""
    model: str | None = None
    hypotheses: list[Hypothesis] = field(default_factory=list)
    """The best supported first."""
    chain: list[Link] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    blocks: list[BlockVerdict] = field(default_factory=list)
    diagram: str = ""
    patch: str | None = None
    fix: Fix | None = None
    attempts: list[Attempt] = field(default_factory=list)
    """The patches that were turned down."""
    dropped_citations: int = 0
    requests: int = 0
    tokens: int = 0
    cost: float | None = 0.0
    notices: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    """The files that accepting the patch wrote."""
