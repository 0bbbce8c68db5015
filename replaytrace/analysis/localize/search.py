"""The search for the line at fault: observe, experiment while it is worth it, then rank."""

import math
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from replaytrace.analysis.localize.batches import Batch, Checkpoints, Planned, choose_mutations
from replaytrace.analysis.localize.candidates import Candidate, Finding, find_candidates
from replaytrace.analysis.localize.interventions import interventions
from replaytrace.analysis.localize.judges import ChosenTests, Effect, Judge, WholeRun, effect_of_outcome
from replaytrace.analysis.localize.outcomes import Survey
from replaytrace.analysis.localize.prior import weigh
from replaytrace.analysis.localize.ranking import DOUBTED, INTERVENTION, patch_bytes, rank, score, strength_of
from replaytrace.analysis.localize.result import Evidence, Localization, Suspect
from replaytrace.analysis.localize.trials import StoppedError, run_batch
from replaytrace.analysis.why.explain import with_failure
from replaytrace.analysis.why.runs import Runs
from replaytrace.engine.changes import Flip, Patch, command
from replaytrace.engine.checks import checks_results
from replaytrace.engine.observed import outcome_of
from replaytrace.engine.sweep import sweep
from replaytrace.errors import ReplaytraceError, check_cancel
from replaytrace.log.model import Moment
from replaytrace.log.trace import Trace

type Progress = Callable[[int, int], None]
type Interim = Callable[[Localization], None]

# Shares of the time budget. Mutations also get their share of the trials.
_FOR_CHOOSING, _FOR_MUTATIONS = 0.05, 0.85
# After a mutation has removed the failure, those this much less promising could no longer overtake it.
_RIVALS_STRICT, _RIVALS_LOOSE = 0.7, 0.45
_VERIFIED = 3
_PATIENCE = 50
_BLIND = 2
# A wrong line can often be edited to make up for the faulty one, so a confirmed line needs this share of the suspicion.
_CLEAR_LEAD = 0.6

_UNCHECKED = (
    "No line is confirmed: these edits let the run end, but nothing in it checks the result, so a wrong edit does that "
    "too. Assert what you expect, and record again."
)
_UNJUDGED = "The run's outcome does not show what is wrong at that moment, so no experiment could be judged."
_RIVALS = "An edit of any one of {} lines removes the failure. The run's checks cannot tell which of them is at fault."
_NO_LEAD = "An edit of the first line removes the failure, but it may only make up for a fault in one of the others."
_NO_FIX = "No experiment confirmed a line; the cause may be missing code, or an input."
_OUT_OF_TIME = "The first line's edit was not tried on the whole run, so it is not confirmed. Its command does that."
_OTHER_FAILURES = "No line is confirmed, because that takes a fork that passes, and this run has other failures."


def localize(
    trace: Trace,
    *,
    at: str | int | Moment | None = None,
    budget: float = 30.0,
    trials: int | None = None,
    limit: int = 10,
    progress: Progress | None = None,
    interim: Interim | None = None,
    cancel: threading.Event | None = None,
) -> Localization:
    """Rank the `limit` lines that are most likely at fault.

    The search ends after about `budget` seconds or `trials` experiments, whichever comes first. With 0 for either,
    no experiment is run. A bound in trials, unlike one in seconds, does not depend on how busy the machine is.
    `at` picks one failure, or any moment at which the state is wrong. `interim` gets each ranking on the way.
    """
    if not 0 <= budget < math.inf:
        raise ReplaytraceError(f"{budget} is no budget. Give a number of seconds, or 0 for no experiments.")
    if trials is not None and trials < 0:
        raise ReplaytraceError(f"Cannot run {trials} trials. Give a number of experiments, or 0 for none.")
    if limit < 1:
        raise ReplaytraceError(f"Cannot list {limit} suspects. Give a limit of 1 or more.")
    search = _Search(trace, at, budget, sys.maxsize if trials is None else trials, limit, cancel or threading.Event())
    return search.run(progress, interim)


class _Search:
    def __init__(
        self,
        trace: Trace,
        at: str | int | Moment | None,
        budget: float,
        trials: int,
        limit: int,
        cancel: threading.Event,
    ) -> None:
        self.began = time.monotonic()
        self.trace = trace = with_failure(
            given := trace, at if isinstance(at, str) else "failure" if at is None else ""
        )
        self.named = given if given.folder != trace.folder else trace
        """What commands name: not the copy that a replay made to supply the steps."""
        self.budget = budget
        self.trials = trials
        self.limit = limit
        self.progress: Progress = lambda done, total: None
        self.interim: Interim | None = None
        self.cancel = cancel
        self.notices: list[str] = []
        self.done = self.planned = 0
        self.enough = 0.0
        """Mutations of lower priority are not worth trying."""
        self.strict = True
        self.cut: list[Planned] = []
        self.unchecked: set[Candidate] = set()
        self.runs = Runs(trace, check=lambda: check_cancel(cancel))
        self.survey = Survey(self.runs, None if at is None else trace.resolve(at).step)
        self.candidates = weigh(self.survey, self.runs, find_candidates(self.survey, self.runs))

    def _left(self, share: float = 1.0) -> float:
        return self.began + self.budget * share - time.monotonic()

    def run(self, progress: Progress | None, interim: Interim | None) -> Localization:
        """Run the experiments, and rank the most suspect lines."""
        survey = self.survey
        self.progress, self.interim = progress or self.progress, interim
        if not survey.judged:
            self.notices.append(_UNJUDGED)
        elif self.budget and self.trials:
            self._tell()
            try:
                self._experiment()
            except (StoppedError, ReplaytraceError) as error:
                check_cancel(self.cancel)
                self.notices.append(f"Experiments could not run, so the ranking rests on the recording alone: {error}")
        suspects = rank(survey, self.named, self.runs, self.candidates, self.limit)
        if reservation := self._reservation():
            suspects = [replace(suspect, confirmed=False) for suspect in suspects]
            self.notices.append(reservation)
        return self._result(suspects)

    def _reservation(self) -> str | None:
        """Why no line is confirmed, if experiments ran and none is."""
        if not self.done:
            return None
        first, *others = score(self.candidates)
        if not any(finding.confirms for finding in first.findings):
            if any(finding.promising for finding in first.findings):
                return _OUT_OF_TIME if self.survey.every_failure else _OTHER_FAILURES
            return _NO_FIX
        if not self.survey.has_tests and not checks_results(self.trace):
            return _UNCHECKED
        if first.share >= _CLEAR_LEAD:
            return None
        rivals = sum(any(finding.promising for finding in other.findings) for other in others)
        return _RIVALS.format(rivals + 1) if rivals else _NO_LEAD

    def _tell(self) -> None:
        """Pass on the ranking so far. Nothing in it counts as confirmed yet."""
        if self.interim:
            suspects = rank(self.survey, self.named, self.runs, self.candidates, self.limit)
            self.interim(self._result([replace(suspect, confirmed=False) for suspect in suspects]))

    def _result(self, suspects: list[Suspect]) -> Localization:
        survey = self.survey
        failing, passing = len(survey.failing), len(survey.passing) + len(survey.calls[1:])
        seconds = round(time.monotonic() - self.began, 2)
        return Localization(
            survey.describe(), suspects, failing, passing, self.done, self.planned, seconds, [*self.notices]
        )

    @property
    def _clear(self) -> bool:
        return any(finding.confirms for candidate in self.candidates for finding in candidate.findings)

    def _experiment(self) -> None:
        survey = self.survey
        possible = choose_mutations(survey, self.runs, self.candidates, self.budget * _FOR_CHOOSING)
        planned = possible[: math.ceil(self.trials * _FOR_MUTATIONS)]
        self.planned = len(planned)
        judge: Judge = ChosenTests(survey, self.budget, self.candidates)
        if not (survey.by_pytest and self._mutate(judge, planned)):
            # The failing tests need those before them, or there are none.
            judge = WholeRun(survey, self.budget, self.candidates)
            if not self._mutate(judge, planned):
                raise StoppedError("a fork that changes nothing does not fail as the recording did.")
        if not self.enough and self.done < len(possible):
            flag = "--budget" if self.done < len(planned) else "--trials"
            self.notices.append(
                f"The budget ended after {self.done:,} of {len(possible):,} mutations; {flag} allows more."
            )
        # How long the mended program would go on is unknown, so the trials that were cut short get another chance.
        if not self.enough and self.cut and (survey.endless or not survey.has_tests):
            judge.patience = _PATIENCE
            again = sorted(self.cut, key=lambda each: -each.priority)[: self.trials - self.done]
            self.planned += len(again)
            self._mutate(judge, again)
        self._verify()
        if not self._clear or not self.strict:
            self._intervene()

    def _mutate(self, judge: Judge, planned: list[Planned]) -> bool:
        """False if the failure did not come back."""
        self.strict = judge.strict
        batches = judge.batches(Checkpoints(self.survey, self.runs), planned)
        reproduced = not batches
        for number, batch in enumerate(batches):
            batch.planned = [each for each in batch.planned if each.priority >= self.enough]
            # Each batch gets time by its promise, and what it leaves goes to the next.
            promise = [sum(each.priority**4 for each in later.planned) for later in batches[number:]]
            if batch.planned and self._left(_FOR_MUTATIONS) > 0:
                seconds = self._left(_FOR_MUTATIONS) * max(promise[0] / sum(promise), 0.5 / len(promise))
                reproduced |= self._run(judge, batch, time.monotonic() + seconds)
            elif number == 0:
                return True
        return reproduced

    def _run(self, judge: Judge, batch: Batch, deadline: float) -> bool:
        def over() -> bool:
            check_cancel(self.cancel)
            return time.monotonic() > deadline

        with closing(run_batch(self.trace, batch, judge.settings(), judge.choose, over)) as answers:
            for answer in answers:
                if answer.planned is None:
                    if not judge.reproduces(answer):
                        return False
                    continue
                if answer.planned.priority < self.enough:
                    break
                self.done += 1
                self.progress(self.done, self.planned)
                if effect := judge.effect(answer):
                    self._note(answer.planned, effect, judge)
                elif judge.was_cut(answer):
                    self.cut.append(answer.planned)
        return True

    def _note(self, planned: Planned, effect: Effect, judge: Judge) -> None:
        mutation, survey = planned.mutation, self.survey
        # Passing tests that run a branch the other way round, and still pass, do not check it.
        if not effect.breaks and effect.witnesses > _BLIND * effect.fixes and mutation.inverts:
            self.unchecked.add(planned.candidate)
        unchecked = planned.candidate in self.unchecked
        tested = (effect.witnesses > 0 and not unchecked) or not survey.passing
        clean = effect.share == 1 and tested
        patch = mutation.patch(self.trace.short(mutation.source.file).lstrip("/"))
        summary = f"{mutation.describe()} {effect.summary}"
        summary += ", but those pass either way" if unchecked and not effect.breaks else ""
        evidence = Evidence("mutation", summary, "", effect.fixes, effect.breaks, patch)
        if (strength := strength_of(effect, mutation.plausibility, tested, judge.strict)) > 0:
            promising = clean if survey.has_tests else effect.fixes > 0
            planned.candidate.findings.append(Finding(mutation.line, strength, evidence, promising))
            self._tell()
        if clean:
            self.enough = max(self.enough, planned.priority * (_RIVALS_STRICT if judge.strict else _RIVALS_LOOSE))

    def _verify(self) -> None:
        """Fork the whole run with the leader's best edit. Only that verdict tells a fix from a cheat, or from luck."""
        for _ in range(_VERIFIED if self.survey.every_failure else 0):
            leaders = score(self.candidates)[:1]
            hopes = [(each.candidate, finding) for each in leaders for finding in each.findings if finding.promising]
            if not hopes or self._left() <= 0:
                return
            candidate, finding = hopes[0]
            patch = Patch(patch_bytes(candidate, finding.evidence.patch or ""))
            (trial,) = sweep(self.trace, [[patch]], budget=self._left(), cancel=self.cancel)
            if trial.outcome is None and self._left() <= 0:  # The budget cut it off, so it tells nothing.
                return
            judged = replace(finding, promising=False, confirms=trial.confirmed)
            if not trial.confirmed:
                summary = (
                    f"{finding.evidence.summary}, but a fork of the whole run does not confirm it: {trial.explanation}"
                )
                judged = replace(judged, evidence=replace(finding.evidence, summary=summary.removesuffix(".")))
            if not trial.confirmed and trial.verdict != "inconclusive":
                factor = DOUBTED if trial.verdict == "fixed" else DOUBTED**2
                judged = replace(judged, strength=judged.strength * factor, evidence=replace(judged.evidence, fixes=0))
                # The line's other edits are likely to share the flaw.
                candidate.findings = [
                    each if each is finding else replace(each, strength=each.strength * factor)
                    for each in candidate.findings
                ]
            candidate.findings[candidate.findings.index(finding)] = judged
            if trial.confirmed or trial.verdict == "inconclusive":
                return

    def _intervene(self) -> None:
        chosen = (
            interventions(self.survey, self.runs, self.candidates)[: self.trials - self.done]
            if self._left() > 0
            else []
        )
        if not chosen:
            return
        self.planned += len(chosen)
        before, steps = outcome_of(self.trace), self.survey.horizon + 300_000
        trials = sweep(
            self.trace,
            [[each.change] for each in chosen],
            max_steps=steps,
            budget=self._left(),
            progress=lambda done, _: self.progress(self.done + done, self.planned),
            cancel=self.cancel,
        )
        for each, trial in zip(chosen, trials, strict=True):
            if trial.outcome is None:
                continue
            self.done += 1
            if self.survey.has_tests:
                effect = effect_of_outcome(self.survey, before, trial.outcome)
            else:
                effect = Effect(1, "lets the run end well", 1) if trial.confirmed else None
            if effect:
                flips = isinstance(each.change, Flip)
                summary = f"{each.wording} {effect.summary}"
                evidence = Evidence(
                    "flip" if flips else "value",
                    summary,
                    command(self.named, [each.change]),
                    effect.fixes,
                    effect.breaks,
                )
                finding = Finding(each.candidate.statement.line, INTERVENTION * effect.share, evidence)
                each.candidate.findings.append(finding)
