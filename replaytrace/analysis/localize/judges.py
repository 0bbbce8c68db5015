"""What counts as an effect of a mutation: tests that change their outcome, or a script that gets past its failure."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

from replaytrace.analysis.localize.batches import MOST_STATEMENTS, Batch, Checkpoints, Planned
from replaytrace.analysis.localize.candidates import Candidate
from replaytrace.analysis.localize.outcomes import Episode, Survey
from replaytrace.analysis.localize.trials import Answer
from replaytrace.engine.behaviour import without_noise
from replaytrace.engine.observed import Observed
from replaytrace.engine.results import Outcome
from replaytrace.log.text import count

if TYPE_CHECKING:
    from replaytrace.wire.actions import Trial, Trials

_MOST_FAILING = 12
_PASSING_EACH = 100
_MOST_PASSING = 200
_PASSING_MILLISECONDS = 3000
_UNREACHED = 12


class Effect(NamedTuple):
    """What one experiment did to the failure."""

    share: float
    """How much of the failure went away, less what broke: 1 for all of it, with nothing broken."""
    summary: str
    fixes: int = 0
    breaks: int = 0
    witnesses: int = 0
    """How many passing tests ran the changed statement, and still pass."""


class Judge(ABC):
    """Decides what each trial runs, and what its result says about the mutation."""

    strict: bool
    """Whether passing means much. Many edits keep a script from crashing, and few make it right."""

    def __init__(self, survey: Survey, budget: float) -> None:
        self.survey = survey
        self.budget = budget
        self.patience = 1
        """Multiplies the steps and the time that a trial is allowed."""

    def _times(self) -> Trials:
        """Limits on processor time, for loops inside C code, which take no steps."""
        survey = self.survey
        start = min(min(test.start for test in survey.tests), survey.horizon - 1) if survey.by_pytest else 0
        usual = max(0, survey.trace.millis(survey.horizon - 1) - survey.trace.millis(start)) / 1000
        control = min(self.budget, 1 + 3 * usual) if survey.endless else self.budget
        return {
            "seconds": self.budget,
            "control_seconds": control,
            "usual_seconds": usual,
            "spare_seconds": 0.15 * self.patience,
        }

    def was_cut(self, answer: Answer) -> bool:
        """Whether the trial might have ended well with more patience."""
        return answer.status is not None and (answer.status < 0 or "endless" in answer.tests.values())

    @abstractmethod
    def batches(self, checkpoints: Checkpoints, planned: list[Planned]) -> list[Batch]:
        """Group the mutations by the checkpoint at which their trials start."""

    @abstractmethod
    def settings(self) -> Trials:
        """Return the fields of the `trials` action that hold for every trial."""

    def choose(self, planned: Planned | None) -> Trial:
        """Return the tests to run with one mutation, or with the control if `planned` is None."""
        return {}

    @abstractmethod
    def reproduces(self, control: Answer) -> bool:
        """Take note of the trial that changed nothing. Unless it fails as the recording did, the rest are void."""

    @abstractmethod
    def effect(self, answer: Answer) -> Effect | None:
        """Return what the mutation did to the failure, or None if it did not help."""


def effect_on_tests(fixed: int, failing: int, broken: int, passing: int) -> Effect | None:
    if not fixed:
        return None
    share = fixed / failing * (0.7 * (1 - broken / passing) if broken else 1)
    every = {1: "the failing test", 2: "both failing tests"}.get(failing, f"all {failing} failing tests")
    fixes = every if fixed == failing else f"{fixed} of {failing} failing tests"
    breaks = f" and breaks {broken} of {count(passing, 'passing test')} tried" if passing else ""
    return Effect(share, f"fixes {fixes}{breaks}", fixed, broken)


class ChosenTests(Judge):
    """Each trial runs only tests that reach the edited statement, straight after collection."""

    strict = True

    def __init__(self, survey: Survey, budget: float, candidates: list[Candidate]) -> None:
        super().__init__(survey, budget)
        cheapest = sorted(survey.failing, key=lambda test: (test.endless, test.stop - test.start))
        # Failures may have several causes, so the sample is spread over them.
        spread = cheapest[:: max(1, len(cheapest) // _MOST_FAILING)][:_MOST_FAILING]
        self.tests: list[Episode] = [*spread, *self._passing_sample(candidates)]
        self.unreached = 0 if survey.trace.complete and "-x" not in survey.trace.meta["command"] else _UNREACHED
        self.failing: set[int] = set()
        self.passing: set[int] = set()
        self._choices: dict[Candidate, Trial] = {}

    def _passing_sample(self, candidates: list[Candidate]) -> list[Episode]:
        """For each candidate in turn, the passing tests that are most like the failing ones."""
        trace = self.survey.trace
        sample: dict[int, Episode] = {}
        spent = 0
        for candidate in [c for c in candidates if not c.is_check][:MOST_STATEMENTS]:
            for test in [t for t in self.survey.alike if _reaches(t, candidate)][:_PASSING_EACH]:
                if len(sample) < _MOST_PASSING and id(test) not in sample:
                    cost = trace.millis(max(test.stop - 1, 0)) - trace.millis(min(test.start, trace.steps - 1))
                    if spent + cost <= _PASSING_MILLISECONDS and cost <= _PASSING_MILLISECONDS / 6:
                        spent += cost
                        sample[id(test)] = test
        return sorted(sample.values(), key=lambda test: test.start)

    def batches(self, checkpoints: Checkpoints, planned: list[Planned]) -> list[Batch]:
        """Start trials just before the first test, unless the edit must be in place earlier."""
        return checkpoints.around_tests(planned)

    def settings(self) -> Trials:
        """List the sampled tests, each with its limit on steps."""
        # A test that failed early may need far more steps once it passes; the other tests hint at how many.
        usual = min(3 * max((t.stop - t.start for t in self.tests if not t.endless), default=0), 1_000_000)
        least = max(usual, 50_000 if self.survey.endless else 20_000) * self.patience
        tests: list[tuple[str | None, int]] = [(t.name, max(10 * (t.stop - t.start), least)) for t in self.tests]
        return {"tests": tests + [(None, least)] * self.unreached, **self._times()}

    def choose(self, planned: Planned | None) -> Trial:
        """Select the sampled tests that reach the mutated statement."""
        if planned and planned.candidate in self._choices:
            return self._choices[planned.candidate]
        chosen = [n for n, test in enumerate(self.tests) if not planned or _reaches(test, planned.candidate)]
        choice: Trial = {
            "failing": [n for n in chosen if self.tests[n].failed],
            "passing": [n for n in chosen if not self.tests[n].failed],
        }
        choice["passing"] += range(len(self.tests), len(self.tests) + self.unreached)
        return self._choices.setdefault(planned.candidate, choice) if planned else choice

    def reproduces(self, control: Answer) -> bool:
        recorded = {number: test.failed for number, test in enumerate(self.tests)}
        fails = {n: outcome != "passed" for n, outcome in control.tests.items() if outcome != "skipped"}
        fails |= {n: recorded.get(n, True) for n, outcome in control.tests.items() if outcome == "unrun"}
        self.failing = {n for n, failed in fails.items() if failed and recorded.get(n, True)}
        self.passing = {n for n, failed in fails.items() if not failed and not recorded.get(n, False)}
        return any(number in recorded for number in self.failing)

    def effect(self, answer: Answer) -> Effect | None:
        """Count the tests that the mutation fixed and broke."""
        tried = self.passing & answer.tests.keys()
        fixed = sum(answer.tests.get(number) == "passed" for number in self.failing)
        broken = sum(answer.tests[number] != "passed" for number in tried)
        kept = [self.tests[n] for n in tried if n < len(self.tests) and answer.tests[n] == "passed"]
        return _witnessed(effect_on_tests(fixed, len(self.failing), broken, len(tried)), answer, kept)


def _witnessed(effect: Effect | None, answer: Answer, passed: list[Episode]) -> Effect | None:
    """Count the passing tests that put a mutation to the test, and say so if there is none."""
    if not effect or not answer.planned:
        return effect
    candidate = answer.planned.candidate
    witnesses = sum(not test.blocks.isdisjoint([*candidate.blocks, *candidate.users]) for test in passed)
    untested = "" if witnesses or effect.breaks else ", but no passing test reaches the line"
    return effect._replace(witnesses=witnesses, summary=effect.summary + untested)


def _reaches(test: Episode, candidate: Candidate) -> bool:
    """What ran only while the tests were collected may matter to any of them."""
    return not candidate.failing or not test.blocks.isdisjoint(candidate.blocks)


class WholeRun(Judge):
    """Each trial lets the program run on to its end."""

    def __init__(self, survey: Survey, budget: float, candidates: list[Candidate]) -> None:
        super().__init__(survey, budget)
        anchor = survey.whole.anchor or 0
        block = survey.trace.step(anchor).block
        checks = [c for c in candidates if c.is_check and not survey.is_test_code(c.file) and c.nodes[:1]]
        self.check = (block.code.file, block.last_line)
        asserts = bool(survey.trace.failure and survey.trace.failure.type == "AssertionError")
        self.strict = survey.has_tests or asserts or (survey.trace.complete and not survey.trace.failure)
        self.guarded = any(self.check in candidate.lines for candidate in checks) and not asserts
        self.control = Answer(None)
        self.before = Outcome(None, "", "")
        self.ran = survey.whole.lines

    def batches(self, checkpoints: Checkpoints, planned: list[Planned]) -> list[Batch]:
        """Start trials as late in the run as their edits allow."""
        return checkpoints.through_the_run(planned)

    def settings(self) -> Trials:
        """Give the limit on steps, and the line that failed."""
        steps = 2 * self.survey.horizon + 100_000 * self.patience
        return {"tests": None, "steps": steps, "check": self.check, **self._times()}

    def was_cut(self, answer: Answer) -> bool:
        return answer.status is not None and not answer.lines

    def _outcome(self, answer: Answer) -> Outcome:
        assert answer.log is not None
        return Observed.read(answer.log()).outcome(answer.status)

    def reproduces(self, control: Answer) -> bool:
        self.control, self.before = control, self._outcome(control)
        return self.before.failed and self.before.stopped in (None, "budget", "deadlock")

    def effect(self, answer: Answer) -> Effect | None:
        """Compare the trial with the control. Going around the failing line counts for less."""
        if answer.status is None or answer.status < 0:
            return None
        if self.survey.has_tests:
            after = self._outcome(answer)
            passed = [test for test in self.survey.passing if after.tests.get(test.name) == "passed"]
            return _witnessed(effect_of_outcome(self.survey, self.before, after), answer, passed)
        progressed = bool(answer.lines - self.control.lines - self.ran)
        if answer.status and not progressed:
            return None
        after = self._outcome(answer)
        # A check that raises under a condition is meant to be skipped.
        expected = self.control.lines - {self.check} if self.guarded else self.control.lines
        kept = len(answer.lines & expected) / len(expected) if expected else 1
        reached = self.guarded or self.survey.endless or answer.reached >= self.control.reached - (not self.strict)
        # A checkpoint inside the failing line lies after that line began, so not even the control counts it.
        reached = reached and (bool(answer.reached) or not self.control.reached or self.guarded or self.survey.endless)
        if after.failed:
            moved = reached and after.exception != self.before.exception and not after.stopped
            further = answer.reached >= self.control.reached and kept == 1
            return Effect(0.4, f"gets past the failure, to {after.exception}") if moved and further else None
        printed = without_noise(after.stdout).startswith(without_noise(self.before.stdout)) or self.survey.endless
        remarks = ["by going around the line that failed"] * (not reached)
        remarks += ["skipping lines that ran before"] * (reached and kept < 1)
        remarks += ["changing what it printed before"] * (not printed and not self.strict)
        share = (1 if reached else 0.35) * kept**2 * (1 if printed or self.strict else 0.8)
        return Effect(share, ", ".join(["lets the run end well", *remarks]), int(reached))


def effect_of_outcome(survey: Survey, before: Outcome, after: Outcome) -> Effect | None:
    """Count the tests that were fixed and broken between two outcomes. Return None if none was fixed."""
    failing = [test.name for test in survey.failing if before.tests.get(test.name) in ("failed", "unfinished")]
    passing = [name for name, outcome in before.tests.items() if outcome == "passed"]
    fixed = sum(after.tests.get(name) == "passed" for name in failing)
    broken = sum(after.tests.get(name, "passed") in ("failed", "unfinished") for name in passing)
    return effect_on_tests(fixed, len(failing), broken, len(passing))
