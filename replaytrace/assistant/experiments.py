"""Tests a hypothesis by its probes and its fork. Only what they show decides its status and rank."""

import ast
import re
from dataclasses import dataclass, replace

from replaytrace.assistant import proposals, views
from replaytrace.assistant.evidence import LINE, same_shown
from replaytrace.assistant.findings import Evidence, Hypothesis, Probe, Status, UntestedHypothesis
from replaytrace.assistant.observe import Observation
from replaytrace.assistant.patches import Patch, PatchLimits, checked, read_patch, replace_line
from replaytrace.assistant.roles.synthesize import PROBES
from replaytrace.assistant.schema import AT_A_MOMENT
from replaytrace.assistant.subject import Subject
from replaytrace.assistant.telling import Symptom, passing_tests_through
from replaytrace.assistant.tools import fork_changes, run_fork
from replaytrace.errors import ReplaytraceError
from replaytrace.query.changes import ForkChange
from replaytrace.query.results import Evaluated, Forked, Moment

_HITS = 200


@dataclass(frozen=True)
class _Experiment:
    changes: list[ForkChange]
    places: list[tuple[str, int]]
    """The lines on which it acts; none for a change of an input or of the schedule."""
    edit: str
    """What it does to the code, if anything."""
    forced: tuple[str, Moment] | None = None
    """The code whose value it replaces, and the moment."""


def run_experiments(subject: Subject, seen: Observation, idea: UntestedHypothesis, limits: PatchLimits) -> Hypothesis:
    """Run the probes and the fork of a proposed hypothesis, and give it a status."""
    focus = seen.focus
    symptom = Symptom(subject, seen)
    probes = [_weighed(subject, symptom, idea, probe) for probe in [*idea.probes, *_extra_probes(subject, idea)]]
    held, failed = (sum(probe.supports is outcome for probe in probes) for outcome in (True, False))
    evidence = [*idea.citations, *probes]
    removed: bool | None = None
    experiment, whole = _Experiment([], [], ""), False
    try:
        experiment = _experiment(subject, idea, limits)
        forked = run_fork(subject, experiment.changes, keep=False)
    except ReplaytraceError as error:
        reason = f"No fork ran: {error}"
    else:
        removed, reason = removes_symptom(forked, focus.test, idea.output)
        whole = forked.confirmed
        doubt = removed and (
            _why_unrelated(subject, seen, idea, experiment, limits) or _why_untold(subject, symptom, experiment, held)
        )
        if doubt:
            removed, reason = None, f"Its fork removes the symptom, but {doubt}."
        summary = f"{experiment.edit or ' '.join(forked.changes)} {fork_summary(subject, forked)}"
        evidence.append(Evidence("fork", summary, forked.command, removed))
    status: Status = "refuted" if failed or removed is False else "confirmed" if removed else "untested"
    if failed:
        reason = f"{failed} of its probes came out otherwise. {reason}"
    # A change at the line that fails may only hide the symptom, so one further back says more.
    upstream = (idea.file, idea.line) not in symptom.places
    rank = ("refuted", "untested", "confirmed").index(status)
    strength = (rank, bool(removed), whole, upstream, bool(experiment.edit), held - failed)
    return Hypothesis(
        idea.statement, status, reason, idea.mechanism, idea.prediction, idea.file, idea.line, evidence, strength
    )


def removes_symptom(forked: Forked, test: str | None, output: str | None) -> tuple[bool | None, str]:
    """Whether a fork shows the symptom gone, None if it cannot tell, and why. `test` is the one that must pass."""
    before, after = forked.before, forked.outcome
    if forked.verdict == "inconclusive":
        return None, f"The fork is inconclusive. {forked.reason}"
    if forked.doubts:
        return None, f"The fork confirms nothing. {forked.explanation}"
    if forked.confirmed:
        return True, "The fork removes the failure."
    if before.failed:
        kept = all(after.tests.get(name) == "passed" for name, was in before.tests.items() if was == "passed")
        others = "failed" in after.tests.values()
        if test and after.tests.get(test) == "passed" and kept and others:
            return True, f"The fork makes {test} pass and breaks nothing; other tests still fail."
        return False, "The fork does not remove the failure."
    if not output or output in before.stdout:
        return None, "The run did not fail, and no new output was predicted."
    if output in after.stdout and not after.failed:
        return True, f"The fork prints {output!r}, as predicted."
    return False, f"The fork {'fails' if after.failed else f'does not print {output!r}'}."


def fork_summary(subject: Subject, forked: Forked) -> str:
    """Describe a fork's verdict and its new output, by which a person can judge whether the result is right."""
    printed = views.new_output(subject, forked, 2)
    output = f" Its output ends: {subject.safe(' / '.join(printed), 200)}" if printed else ""
    return f"Verdict: {forked.verdict}. {forked.explanation}{output}"


def _weighed(subject: Subject, symptom: Symptom, idea: UntestedHypothesis, probe: Probe) -> Evidence:
    """Run a probe. One that any rival would have predicted too can refute the hypothesis, but not support it."""
    evidence, hit = _run_probe(subject, probe)
    if hit is None:
        return evidence
    source, at_symptom = subject.sources.get(idea.file), (idea.file, idea.line) in symptom.places
    if not at_symptom and symptom.is_restated_by(probe.expression, subject.trace.resolve(hit.moment)):
        return replace(evidence, summary=f"{evidence.summary}, but that only restates the symptom", supports=None)
    if hit.file != source.path or source.function_at(hit.line) != source.function_at(idea.line):
        return replace(evidence, summary=f"{evidence.summary}, but that is outside the blamed function", supports=None)
    blamed = _variables(source.statement_at(idea.line))
    if blamed and not any(re.search(rf"(?<!\w){name}(?!\w)", probe.expression) for name in blamed):
        return replace(evidence, summary=f"{evidence.summary}, but the blamed line does not use that", supports=None)
    return evidence


def _variables(statement: ast.stmt | None) -> set[str]:
    """The names that a statement reads or writes, but for those of the functions that it calls."""
    nodes = list(ast.walk(statement)) if statement else []
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}


def _why_untold(subject: Subject, symptom: Symptom, experiment: _Experiment, held: int) -> str | None:
    """Why the evidence for a hypothesis would be the same if another line were at fault, if that is so."""
    if experiment.forced and (set(experiment.places) & symptom.places or symptom.is_restated_by(*experiment.forced)):
        return "only by forcing the failing value itself, whichever line made it wrong"
    if held or (experiment.edit and passing_tests_through(subject, experiment.places)):
        return None
    return "no probe predicted a value that the blamed line uses, other than the symptom's own"


def _run_probe(subject: Subject, probe: Probe) -> tuple[Evidence, Evaluated | None]:
    """Evaluate a probe, and return the result with the hit at which its prediction held, if any.

    A line without `@N` means any of its runs.
    """
    line = LINE.fullmatch(probe.at)
    at = f"{probe.at}@all" if line and not line["hit"] else probe.at
    command = subject.command("eval", "--at", at, probe.expression)
    try:
        found = subject.detailed.eval(probe.expression, at, limit=_HITS)
    except ReplaytraceError as error:
        return Evidence("probe", f"A probe at {probe.at} could not run: {error}", command), None
    values = [one.value for one in found if one.value is not None]
    if not values:
        problem = found[0].error if found else "no hit"
        return Evidence("probe", f"A probe at {probe.at} gave no value: {problem}", command), None
    distinct = list(dict.fromkeys(values))
    shown = subject.safe(f"{probe.expression} = {distinct[0]}", 300)
    shown += "".join(f", then {subject.safe(value, 60)}" for value in distinct[1:4]) + ", …" * (len(distinct) > 4)
    summary = f"{probe.at}: {shown}"
    if probe.expect is None:
        return Evidence("probe", summary, command), None
    for one in found:
        if one.value is not None and same_shown(subject, probe.expression, probe.expect, one.value):
            at = f"{probe.at}@{one.hit}" if at != probe.at and len(found) > 1 else probe.at
            summary = f"{at}: {subject.safe(f'{probe.expression} = {one.value}', 300)}, as predicted"
            return Evidence("probe", summary, subject.command("eval", "--at", at, probe.expression), True), one
    if len(found) == _HITS or any(one.cut for one in found):
        return Evidence("probe", f"{summary}, which is too little to judge the prediction by", command), None
    return Evidence("probe", f"{summary}, against the prediction of {probe.expect}", command, False), None


def _extra_probes(subject: Subject, idea: UntestedHypothesis) -> list[Probe]:
    """Add probes of the variables that the blamed line reads, if the model gave too few. They predict nothing."""
    source = subject.sources.get(idea.file)
    statement = source.statement_at(idea.line)
    if statement is None or not subject.trace.blocks_at(idea.file, idea.line):
        return []
    nodes = list(ast.walk(statement))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    read = [node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
    names = dict.fromkeys(node.id for node in read if node.lineno == idea.line and node not in called)
    spare = [name for name in names if all(name != probe.expression for probe in idea.probes)]
    return [Probe(subject.place(idea.file, idea.line), name) for name in spare[: max(PROBES[0] - len(idea.probes), 0)]]


def _experiment(subject: Subject, idea: UntestedHypothesis, limits: PatchLimits) -> _Experiment:
    wanted = idea.fork.copy()
    if not wanted:
        raise ReplaytraceError("the model gave none that can be run.")
    patch = None
    if "replace" in wanted:
        edit = replace_line(subject.sources.get(idea.file), idea.line, wanted.pop("replace"))
        patch = checked(Patch((edit,)), limits)
    elif "patch" in wanted:
        patch = read_patch(wanted.pop("patch"), subject.sources, subject.masker.text, limits)
    changes: list[ForkChange] = [proposals.keep_patch(subject, patch)] if patch else []
    places = [(edit.old.path, line) for edit in patch.edits for line in edit.touched()] if patch else []
    forced = None
    if wanted and (patch is None or set(wanted) != {"at"}):
        changes += fork_changes(subject, wanted)
        if any(wanted.get(key) for key in AT_A_MOMENT):
            moment = subject.trace.resolve(wanted["at"])
            where = subject.trace.location(moment)
            places.append((where.file, where.line))
            targets = " ".join(assignment.partition("=")[0] for assignment in wanted.get("set", ()))
            forced = targets or subject.code(where.file, where.line), moment
    return _Experiment(changes, places, _described(subject, patch) if patch else "", forced)


def _described(subject: Subject, patch: Patch) -> str:
    parts = []
    for edit in patch.edits:
        for first, _, start, stop in edit.changes():
            new = subject.safe(" / ".join(line.strip() for line in edit.new.lines[start:stop]), 160)
            parts.append(f"{f'`{new}`' if new else 'nothing'} at {edit.old.name}:{first + 1}")
    return f"With {', '.join(parts[:3])}{' and more' * (len(parts) > 3)}."


def _why_unrelated(
    subject: Subject, seen: Observation, idea: UntestedHypothesis, experiment: _Experiment, limits: PatchLimits
) -> str | None:
    """Why a fork that removes the symptom says nothing about the blamed line, if that is so."""
    source = subject.sources.get(idea.file)
    blamed = source.function_at(idea.line)

    def is_blamed(file: str, line: int) -> bool:
        return file == source.path and source.function_at(line) == blamed

    if not all(is_blamed(*place) for place in experiment.places):
        return "acts elsewhere than the line it blames"
    if experiment.places and source.in_test(idea.line) and not limits.tests:
        return "only by forcing the test itself, which any test yields to"
    # Another input or schedule would otherwise confirm every line of the program alike.
    if not experiment.places and not any(is_blamed(link.file, link.line) for link in seen.sliced):
        return "the symptom is not known to depend on the function that it blames"
    return None
