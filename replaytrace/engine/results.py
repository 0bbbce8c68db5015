"""What forks, sweeps and evaluations give back."""

from __future__ import annotations

import signal
from dataclasses import asdict, dataclass, field
from typing import TypedDict

from replaytrace.log.model import Value
from replaytrace.log.served import Served, severity


class SideJson(TypedDict):
    """What one run did at a divergence."""

    step: int
    file: str
    line: int
    value: str
    moment: str


class DivergenceJson(TypedDict):
    """A divergence as `diff --json` and `fork --json` print it."""

    kind: str
    file: str
    line: int
    function: str
    name: str
    moment: str
    a: SideJson
    b: SideJson
    count: int
    rejoins: dict[str, int] | None
    consequences: list[DivergenceJson]


class DoubtJson(TypedDict):
    """A `Doubt` as JSON."""

    kind: str
    text: str


class _JudgementJson(TypedDict):
    verdict: str
    reason: str
    doubts: list[DoubtJson]
    trials: dict[str, int] | None
    requests: list[dict[str, int | str | None]]


class _VerdictJson(_JudgementJson):
    exit_code: int | None
    stdout: str
    exception: str | None
    tests: dict[str, str]
    command: str


class ForkedJson(_VerdictJson):
    """The fields of `fork --json`."""

    recording: str
    parent: str
    stderr: str
    changes: list[str]
    first_divergence: DivergenceJson | None
    notices: list[str]
    processes: dict[str, str]


class TrialJson(_VerdictJson):
    """The fields of one fork in a sweep's JSON."""

    options: list[str]


@dataclass(frozen=True)
class Outcome:
    """How a run ended, and what could be seen of it from outside."""

    exit_code: int | None
    stdout: str
    stderr: str
    exception: str | None = None
    """`Type: message` of what failed the run, or its first failed test."""
    tests: dict[str, str] = field(default_factory=dict)
    """`passed`, `failed` or `skipped`, by test id."""
    stopped: str | None = None
    """Why the run did not end by itself: `budget`, `timeout`, `inconclusive`, `deadlock`, `drift` and so on."""
    served: tuple[Served, ...] = field(default=(), repr=False)
    """The requests of a server, or the tasks of a worker."""

    @property
    def crashed(self) -> bool:
        """Whether the process itself ended badly. SIGTERM and Ctrl-C are how a server ends well."""
        if self.served and (self.exit_code == -signal.SIGTERM or self.exception == "KeyboardInterrupt"):
            return False
        return bool(self.exit_code or self.exception or self.stopped)

    @property
    def failed(self) -> bool:
        errors = (each.outside and each.status in (500, "failed") for each in self.served)
        return self.crashed or "failed" in self.tests.values() or any(errors)


@dataclass(frozen=True)
class Reply:
    """A request that a fork answers differently, or a task that ends differently."""

    number: int
    """Its place among the recording's requests and tasks, from 1."""
    kind: str
    title: str
    before: int | str | None
    after: int | str | None
    """The HTTP status or the task's outcome, or None for no reply. If it equals `before`, the body differs."""

    @property
    def is_worse(self) -> bool:
        """Whether the fork breaks this request or task."""
        return severity(self.after) > severity(self.before)

    @property
    def text(self) -> str:
        """The change in a few words, such as `request 200: 500 → 200`."""
        change = "another body" if self.before == self.after else f"{self.before} → {self.after or 'no reply'}"
        return f"{self.kind} {self.number}: {change}"


@dataclass(frozen=True)
class Doubt:
    """Something that stands against a fork's verdict."""

    kind: str
    """A short name, such as `swallowed`. docs/verdicts.md lists them."""
    text: str
    """A whole sentence for the user."""


@dataclass(frozen=True)
class Trials:
    """How often the fork and its parent failed, when both were run over the same schedules and seeds."""

    total: int
    failed: int
    parent_failed: int


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """A fork's verdict, with the reason for it and whatever stands against it."""

    verdict: str
    """`fixed`, `broke`, `changed`, `same` or `inconclusive`."""
    reason: str
    """One sentence on why that is the verdict."""
    doubts: tuple[Doubt, ...] = ()
    trials: Trials | None = None
    """None unless the failure depended on chance, so that one run could not decide."""
    requests: tuple[Reply, ...] = ()
    """The requests and tasks whose reply changed."""
    unchanged: int = 0
    """How many others there were."""

    @property
    def confirmed(self) -> bool:
        """Whether the verdict is `fixed` and has no doubts. No other fork shows that a change is a fix."""
        return self.verdict == "fixed" and not self.doubts

    @property
    def explanation(self) -> str:
        """The reason, followed by each doubt."""
        return " ".join([self.reason, *(f"Doubt: {doubt.text}" for doubt in self.doubts)])

    def judgement_json(self) -> _JudgementJson:
        """Return the fields that a fork's JSON, a sweep's JSON and a fork's `meta.json` have in common."""
        return {
            "verdict": self.verdict,
            "reason": self.reason,
            "doubts": [{"kind": doubt.kind, "text": doubt.text} for doubt in self.doubts],
            "trials": asdict(self.trials) if self.trials else None,
            "requests": [asdict(reply) for reply in self.requests],
        }


@dataclass(frozen=True)
class Forked(Judgement):
    """A finished fork: its recording, its verdict, and how it and its parent ended."""

    recording: str
    """The new recording's folder."""
    parent: str
    outcome: Outcome
    before: Outcome
    """The parent's outcome."""
    changes: tuple[str, ...]
    """What was done, a sentence each."""
    command: str
    notices: tuple[str, ...] = ()
    processes: dict[str, str] = field(default_factory=dict)
    """The verdict on each process that was run again."""
    first_divergence: DivergenceJson | None = None
    """As in `diff --json`. The engine leaves it out; `analysis.diff.compare.with_first_divergence` fills it in."""

    @property
    def exit_code(self) -> int | None:
        return self.outcome.exit_code

    @property
    def stdout(self) -> str:
        return self.outcome.stdout

    @property
    def stderr(self) -> str:
        return self.outcome.stderr

    def to_json(self) -> ForkedJson:
        """Return what `fork --json` prints."""
        return {
            "recording": self.recording,
            "parent": self.parent,
            **self.judgement_json(),
            "exit_code": self.exit_code,
            "stdout": self.stdout,
            "stderr": self.stderr,
            "exception": self.outcome.exception,
            "tests": self.outcome.tests,
            "changes": list(self.changes),
            "command": self.command,
            "first_divergence": self.first_divergence,
            "notices": list(self.notices),
            "processes": self.processes,
        }


@dataclass(frozen=True)
class Trial(Judgement):
    """One experiment of a sweep. No recording is kept; `command` makes one."""

    index: int
    outcome: Outcome | None
    """None if the change could not be made, or the sweep ended first. The verdict is then `inconclusive`."""
    options: tuple[str, ...]
    """The changes, as words of the command line."""
    command: str

    @property
    def exit_code(self) -> int | None:
        return self.outcome.exit_code if self.outcome else None

    @property
    def stdout(self) -> str:
        return self.outcome.stdout if self.outcome else ""

    def to_json(self) -> TrialJson:
        """Return one entry of `forks` in a sweep's JSON."""
        outcome = self.outcome or Outcome(None, "", "")
        return {
            "options": list(self.options),
            **self.judgement_json(),
            "exit_code": self.exit_code,
            "stdout": self.stdout,
            "exception": outcome.exception,
            "tests": outcome.tests,
            "command": self.command,
        }


@dataclass(frozen=True)
class Evaluated:
    """The value of an expression at one moment, or the error that it raised."""

    step: int
    offset: int | None = field(repr=False)
    file: str
    line: int
    value: str | None
    """The `repr` of the result, with cuts marked; None if there was an error."""
    type: str | None = None
    error: str | None = None
    cut: bool = False
    hit: int = 1
    """Which of the moments asked for this is, from 1."""
    output: str = ""
    """What the expression printed."""
    moment: str = ""
    """Where it was evaluated, as `--at` takes it."""


@dataclass(frozen=True)
class Page:
    """Some of the children of a value."""

    value: Value
    start: int
    total: int
    children: tuple[tuple[str, Value], ...]
    """Each with what is appended to the expression to reach it, as in `Value.children`."""
    output: str = ""
    """What the expression printed."""
