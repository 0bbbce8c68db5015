"""The shape of `diagnose --json`. Each type is the masked form of a class in `findings`, which explains the fields."""

from typing import Any, TypedDict

from replaytrace.assistant.findings import Status


class EvidenceJson(TypedDict):
    """`findings.Evidence` as JSON."""

    kind: str
    summary: str
    command: str
    supports: bool | None


class HypothesisJson(TypedDict):
    """`findings.Hypothesis` as JSON."""

    statement: str
    status: Status
    reason: str
    mechanism: str
    prediction: str
    file: str
    line: int
    evidence: list[EvidenceJson]


class BlockVerdictJson(TypedDict):
    """`findings.BlockVerdict` as JSON."""

    step: int
    file: str
    line: int
    correct: bool
    explanation: str


class AttemptJson(TypedDict):
    """`findings.Attempt` as JSON."""

    patch: str
    problem: str


class RegressionJson(TypedDict):
    """`findings.Regression` as JSON."""

    source: str
    before: str


class FixJson(TypedDict):
    """`findings.Fix` as JSON."""

    root_cause: str
    evidence: list[EvidenceJson]
    callers: list[str]
    regression: RegressionJson | None
    patch_file: str
    regression_file: str | None
    outside_blamed_code: list[str]


class SuspectJson(TypedDict):
    """`findings.Suspect` as JSON."""

    file: str
    line: int
    source: str
    evidence: list[EvidenceJson]


class Report(TypedDict):
    """`findings.Diagnosis` as JSON."""

    recording: str
    failure: str
    question: str
    model: str | None
    hypotheses: list[HypothesisJson]
    chain: list[dict[str, Any]]
    """The fields of each `Link`, as `why --json` gives them."""
    suspects: list[SuspectJson]
    blocks: list[BlockVerdictJson]
    diagram: str
    patch: str | None
    fix: FixJson | None
    attempts: list[AttemptJson]
    dropped_citations: int
    requests: int
    tokens: int
    cost: float | None
    notices: list[str]
    written: list[str]
