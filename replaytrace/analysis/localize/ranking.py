"""Puts the evidence for each line together, and orders the lines."""

import hashlib
import math
import os
import shlex
import tempfile
from dataclasses import replace
from typing import NamedTuple

from replaytrace.analysis.localize.batches import failing_step
from replaytrace.analysis.localize.candidates import Candidate, Finding
from replaytrace.analysis.localize.judges import Effect
from replaytrace.analysis.localize.outcomes import Survey
from replaytrace.analysis.localize.result import Evidence, Suspect
from replaytrace.analysis.why.runs import Runs
from replaytrace.engine.changes import Patch, command
from replaytrace.log.text import count, short_path
from replaytrace.log.trace import Trace

_SHOWN = 3
_FURTHER_FINDINGS = 0.03
# What an edit that removes the whole failure adds to a line's log odds: a part of its own, and one by how likely a slip
# it undoes. The other factors scale that down.
_FIX, _PLAUSIBLE = 0.5, 10.0
_UNTESTED, _BREAKING, _PARTIAL, _LOOSE = 0.3, 0.25, 0.6, 0.7
DOUBTED = 0.6
INTERVENTION = 0.7
"""One changed run of a statement shows that it matters, and much less than a changed statement that it is wrong."""


class Scored(NamedTuple):
    """A line, with its share of all the suspicion, and its findings from the strongest down."""

    share: float
    line: int
    candidate: Candidate
    findings: list[Finding]


def strength_of(effect: Effect, plausibility: float, tested: bool, strict: bool) -> float:
    """Return what a mutation's effect adds to the log odds of its line.

    It is `tested` unless there are passing tests and none reached it. Passing is weak evidence unless `strict`.
    """
    strength = (_FIX + _PLAUSIBLE * plausibility) * effect.share * (1 if strict else _LOOSE)
    if effect.breaks:
        return strength * _BREAKING / effect.breaks
    return strength * (1 if effect.share == 1 else _PARTIAL) * (1 if tested else _UNTESTED)


def score(candidates: list[Candidate]) -> list[Scored]:
    """Add each line's findings to its prior, and return the lines with the most suspect first."""
    lines: dict[tuple[str, int], Scored] = {}
    for candidate in candidates:
        findings = sorted(candidate.findings, key=lambda finding: -finding.strength)
        best, *further = [finding.strength for finding in findings[:4]] or [0.0]
        added = best + _FURTHER_FINDINGS * sum(strength / 2**n for n, strength in enumerate(further))
        line = findings[0].line if findings and findings[0].evidence.patch else candidate.line
        odds = math.exp(candidate.log_odds + added)
        if (candidate.file, line) not in lines or odds > lines[candidate.file, line].share:
            lines[candidate.file, line] = Scored(odds, line, candidate, findings)
    total = sum(each.share for each in lines.values())
    return sorted((each._replace(share=each.share / total) for each in lines.values()), key=lambda each: -each.share)


def rank(survey: Survey, named: Trace, runs: Runs, candidates: list[Candidate], limit: int) -> list[Suspect]:
    """Return the most suspect lines with their evidence. Commands name the recording `named`."""
    suspects = []
    for share, line, candidate, findings in score(candidates)[:limit]:
        step = failing_step(survey, runs, candidate)
        evidence = [_with_command(named, candidate, finding.evidence) for finding in _varied(findings)]
        suspects.append(
            Suspect(
                candidate.file,
                line,
                round(share, 3),
                runs.at(step)[0].code.function,
                candidate.module.source.line(line),
                step,
                any(finding.confirms for finding in findings),
                evidence + _observations(survey, named, candidate, step),
            )
        )
    return suspects


def _varied(findings: list[Finding]) -> list[Finding]:
    """The best, and the best of each other kind."""
    kinds = {finding.evidence.kind: finding for finding in reversed(findings)}
    chosen = [finding for finding in findings if finding is kinds[finding.evidence.kind]]
    return (chosen + [finding for finding in findings[1:2] if finding not in chosen])[:_SHOWN]


def _observations(survey: Survey, trace: Trace, candidate: Candidate, step: int) -> list[Evidence]:
    process = [] if trace.process == "main" else ["--process", trace.process]

    def words(verb: str, *rest: str) -> str:
        return shlex.join(["replaytrace", verb, short_path(trace.folder), *process, *rest])

    found = []
    if candidate.nodes:
        episode = candidate.nodes[0][0]
        what = "the loop's conditions depend" if episode.endless else "the failure depends"
        found.append(Evidence("slice", f"{what} on it", words("why", "--at", f"{episode.anchor}@end", "--all")))
    episodes = survey.tests or survey.calls
    summary = "it ran before the failure"
    if candidate.failing:
        failing = sum(each.failed for each in episodes)
        passing = count(len(episodes) - failing, "passing test" if survey.tests else "passing call")
        summary = f"it ran in {candidate.failing} of {failing} failing and {candidate.passing} of {passing}"
        summary += "" if survey.tests else f" of {episodes[0].name}"
    show = words("show", "--at", str(step))
    if candidate.failing or not found:
        found.append(Evidence("contrast", summary, show))
    return found + [Evidence(kind, remark, show) for kind, remark in candidate.remarks.items()]


def _with_command(trace: Trace, candidate: Candidate, evidence: Evidence) -> Evidence:
    """A patch is kept in the recording, so that its command goes on working."""
    if evidence.patch is None:
        return evidence
    data = patch_bytes(candidate, evidence.patch)
    name = f"{hashlib.sha256(data).hexdigest()[:8]}.patch"
    folder = os.path.join(trace.folder, "experiments")
    try:
        os.makedirs(folder, exist_ok=True)
        _write(os.path.join(folder, name), data)
    except OSError:
        folder = tempfile.mkdtemp(prefix="replaytrace-")
        _write(os.path.join(folder, name), data)
    return replace(evidence, command=command(trace, [Patch(data, short_path(os.path.join(folder, name)))]))


def patch_bytes(candidate: Candidate, patch: str) -> bytes:
    """Encode a patch as the candidate's source file is encoded."""
    return patch.encode(candidate.module.source.encoding.removesuffix("-sig"), "replace")


def _write(path: str, data: bytes) -> None:
    # By renaming, so that a link planted in someone else's recording is replaced and not followed.
    descriptor, temporary = tempfile.mkstemp(dir=os.path.dirname(path))
    with os.fdopen(descriptor, "wb") as file:
        file.write(data)
    os.replace(temporary, path)
