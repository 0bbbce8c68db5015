"""Runs a diagnosis: gathers facts, asks a model for hypotheses, tests each by experiment, and asks for a fix."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from replaytrace.assistant import proposals, views
from replaytrace.assistant.client import DryRun, LimitReached, Model, ModelError, Request
from replaytrace.assistant.consult import Consultant, UnusableReply
from replaytrace.assistant.experiments import run_experiments
from replaytrace.assistant.findings import Diagnosis, Evidence, Hypothesis, Suspect
from replaytrace.assistant.fix import FixOptions, Repair
from replaytrace.assistant.observe import CODE, Observation, fit_to_budget, observe
from replaytrace.assistant.options import NO_MODEL, ModelOptions
from replaytrace.assistant.patches import Patch, PatchLimits
from replaytrace.assistant.regression import write_regression
from replaytrace.assistant.roles import codepath, synthesize
from replaytrace.assistant.roles.draw import draw
from replaytrace.assistant.subject import Subject
from replaytrace.assistant.telling import among_rivals
from replaytrace.assistant.tools import Toolbox
from replaytrace.assistant.user_tests import project_root
from replaytrace.query.results import Suspect as RankedLine
from replaytrace.query.text import count, short_path

_CUT = " Its reply was cut off: raise --reply-tokens."


@dataclass(frozen=True)
class Plan:
    """What the user asked of a diagnosis. `test` is the command given with --test."""

    question: str = ""
    fix: bool = False
    test: str | None = None
    rounds: int = 3
    budget: float = 30.0
    """Seconds for `localize`."""
    limits: PatchLimits = field(default_factory=PatchLimits)


def diagnose(
    toolbox: Toolbox, options: ModelOptions | None, plan: Plan, status: Callable[[str], None] = lambda text: None
) -> Diagnosis:
    """Diagnose a run, with a model if there are `options`. The result holds secrets until `report` masks it."""
    subject = toolbox.subject()
    if plan.test:
        project_root(subject.sources.cwd, ())
    seen = observe(subject, plan.question, plan.budget, status)
    found = _engine_report(subject, seen)
    if options is None:
        found.hypotheses = [_from_engine(subject, one) for one in seen.suspects[:4]]
        found.notices += seen.ranking_notices
        found.notices.append("This is the engine's own report" + ", without a patch" * plan.fix + f". {NO_MODEL}")
    else:
        _Loop(Consultant(Model(options, toolbox.masker), toolbox, status), seen, plan, found).run()
    confirmed = [one for one in found.hypotheses if one.status == "confirmed"]
    is_single = len({(one.file, one.line) for one in confirmed}) == 1
    found.diagram = draw(subject, seen.chain, found.failure, confirmed[0] if is_single else None)
    return found


def opening_requests(
    toolbox: Toolbox, options: ModelOptions, plan: Plan, status: Callable[[str], None]
) -> list[Request]:
    """Build the requests that `--dry-run` prints. Later requests depend on the model's replies."""
    subject = toolbox.subject()
    seen = observe(subject, plan.question, plan.budget, status)
    consultant = Consultant(Model(options, toolbox.masker, dry_run=True), toolbox, lambda text: None)
    loop, requests = _Loop(consultant, seen, plan, _engine_report(subject, seen)), []
    for stage in (loop.judge_blocks, loop.converge):
        try:
            stage()
        except DryRun as stopped:
            requests.append(stopped.request)
    return requests


class _Loop:
    def __init__(self, consultant: Consultant, seen: Observation, plan: Plan, found: Diagnosis) -> None:
        self._consultant = consultant
        self._subject = consultant.subject
        self._seen = seen
        self._plan = plan
        self._found = found
        self._sections = dict(seen.sections)
        consultant.toolbox.shown += [
            "\n".join(lines) for title, lines in seen.sections.items() if title != "The question"
        ]

    def run(self) -> None:
        """Run each stage in turn. A stage that fails adds a notice, and what was found is kept."""
        model, found = self._consultant.model, self._found
        stages = {"verdicts on blocks": self.judge_blocks, "hypotheses": self.converge, "patch": self.repair}
        try:
            for wanted, stage in stages.items():
                try:
                    stage()
                except UnusableReply as error:
                    found.notices.append(f"The model gave no usable {wanted} in two tries.{_CUT * error.cut}")
        except ModelError as error:
            # A model that never answered is a mistake in the set-up. Later, what has been found is worth keeping.
            if not model.usage.requests and not isinstance(error, LimitReached):
                raise
            found.notices.append(str(error))
        if model.usage.cost is None and model.options.max_cost is not None:
            found.notices.append("The price of this model is unknown, so --max-cost had no effect. Use --max-tokens.")
        found.model, found.dropped_citations = model.options.model, self._consultant.dropped
        found.requests, found.tokens, found.cost = model.usage.requests, model.usage.tokens, model.usage.cost

    def judge_blocks(self) -> None:
        """Have the model review the suspect calls, unless an experiment has already shown the cause."""
        if not self._seen.paths or any(one.confirmed for one in self._seen.suspects):
            return
        self._consultant.status("Asking for a verdict on each block")
        context = self._context("The question", "The run", "The code", "The blocks")
        self._found.blocks = codepath.judge_blocks(self._consultant, self._seen.paths, context)
        self._sections["A model's verdicts on those blocks"] = [
            f"step {one.step}: {'correct' if one.correct else 'wrong'}. {one.explanation}" for one in self._found.blocks
        ]

    def converge(self) -> None:
        rejected = [one.reason for one in proposals.decisions(self._subject) if one.decision == "rejected"]
        self._sections["Why the user rejected earlier patches"] = rejected
        history, tested = synthesize.begin(self._context()), self._found.hypotheses
        tried: set[str] = set()
        for number in range(1, self._plan.rounds + 1):
            self._consultant.status(f"Asking for hypotheses (round {number} of {self._plan.rounds})")
            ideas, fresh = synthesize.synthesize(self._consultant, history), []
            for idea in ideas:
                key = json.dumps(
                    [idea.file, idea.line, idea.fork, [vars(probe) for probe in idea.probes]], sort_keys=True
                )
                if key not in tried:
                    tried.add(key)
                    self._consultant.status(f"Testing the hypothesis at {self._subject.place(idea.file, idea.line)}")
                    fresh.append(run_experiments(self._subject, self._seen, idea, self._plan.limits))
            tested += fresh
            tested.sort(key=self._strength, reverse=True)
            if ideas and not fresh:
                self._found.notices.append("The model only repeated its hypotheses, so the search for a cause stopped.")
            if not fresh or tested[0].status == "confirmed":
                tested[:] = among_rivals(self._subject, tested)
                return
            synthesize.feed_back(history, fresh)

    def repair(self) -> None:
        plan, found, subject = self._plan, self._found, self._subject
        if not plan.fix:
            return
        proposals.withdraw(subject)
        self._sections.pop("Why the user rejected earlier patches", None)
        self._sections["The hypotheses, as the experiments left them"] = synthesize.described(found.hypotheses[:4])
        # The model may have found its cause with the tools, in code that the observation did not show.
        blamed = [(one.file, one.line) for one in found.hypotheses[:4]]
        self._sections[CODE] = codepath.executed_code(subject, [*blamed, *self._seen.places[: 4 if blamed else None]])
        # Other failures may stay only where the user asked about one test.
        test = self._seen.focus.test if self._seen.focus.asked_about_test else None
        repair = Repair(self._consultant, FixOptions(plan.limits, plan.rounds, plan.test), found.attempts, test)
        # A confirmed cause is worth more than the search that led to it, and a short prompt keeps a model to the point.
        settled = any(one.status == "confirmed" for one in found.hypotheses)
        brief = ("The question", "The run", CODE, "At the symptom", "The hypotheses")
        result = repair.run(self._context(*brief) if settled else self._context())
        if result is None:
            found.notices.append(f"No patch held in {count(len(found.attempts), 'attempt')}.")
            return
        patch, fix = result
        found.patch, found.fix = patch.diff, fix
        fix.outside_blamed_code = _outside_blamed_code(subject, patch, found.hypotheses)
        fix.patch_file = short_path(str(proposals.propose(subject, patch, None)[0]))
        self._consultant.status("Asking for a regression test")
        try:
            context = self._context("The question", "The run", "The code", "At the symptom", "The blocks")
            fix.regression = write_regression(self._consultant, context, patch)
        except UnusableReply as error:
            found.notices.append(
                f"There is no regression test: the model's two tries did not hold. {error}{_CUT * error.cut}"
            )
        else:
            fix.regression_file = short_path(str(proposals.propose(subject, patch, fix.regression.source)[1]))

    def _context(self, *titles: str) -> list[str]:
        chosen = {title: lines for title, lines in self._sections.items() if not titles or title.startswith(titles)}
        return fit_to_budget(self._subject, chosen, self._consultant.model.options.context_tokens)

    def _strength(self, one: Hypothesis) -> tuple[float, ...]:
        scores = [ranked.score for ranked in self._seen.suspects if (ranked.file, ranked.line) == (one.file, one.line)]
        return (*one.strength, max(scores, default=0.0))


def _outside_blamed_code(subject: Subject, patch: Patch, tested: list[Hypothesis]) -> list[str]:
    """List the lines that a patch changes outside the functions which the best hypotheses blame."""
    best = [one for one in tested if one.status == tested[0].status != "refuted"]
    blamed = [(one.file, subject.sources.get(one.file).function_at(one.line)) for one in best]
    return [
        subject.place(edit.old.path, line)
        for edit in patch.edits
        for line in sorted(edit.touched())
        if (edit.old.path, edit.old.function_at(line)) not in blamed
        and not edit.old.line(line).startswith(("import ", "from "))
    ]


def _engine_report(subject: Subject, seen: Observation) -> Diagnosis:
    test = next((one for one in subject.trace.tests if one.id == seen.focus.test), None)
    return Diagnosis(
        subject.name,
        f"{test.id} failed with {test.type}: {test.message}" if test else views.outcome(subject),
        seen.focus.question,
        chain=seen.chain,
        suspects=[Suspect(one.file, one.line, one.source.strip(), _evidence(one)) for one in seen.suspects],
        notices=list(seen.notices),
    )


def _evidence(ranked: RankedLine) -> list[Evidence]:
    return [
        Evidence(one.kind, one.summary, one.command, True if one.fixes and not one.breaks else None)
        for one in ranked.evidence[:3]
    ]


def _from_engine(subject: Subject, ranked: RankedLine) -> Hypothesis:
    if ranked.confirmed:
        statement = f"The failure hinges on `{ranked.source.strip()}`, in {ranked.function}."
        reason = "A change to this line removes every failure and breaks nothing."
        return Hypothesis(statement, "confirmed", reason, "", "", ranked.file, ranked.line, _evidence(ranked))
    statement = f"The fault may be in `{ranked.source.strip()}`, in {ranked.function}."
    reason = "No change that was tried on this line removes every failure."
    if any(one.fixes and not one.breaks for one in ranked.evidence):
        reason = "A change to this line gets past a failure, but the run does not show that its result is right."
    return Hypothesis(statement, "untested", reason, "", "", ranked.file, ranked.line, _evidence(ranked))
