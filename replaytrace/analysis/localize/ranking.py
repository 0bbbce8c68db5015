"""Puts the evidence for each line together, and orders the lines."""

import hashlib
import os
import shlex
import tempfile
from dataclasses import replace

from replaytrace.analysis.localize.batches import failing_step
from replaytrace.analysis.localize.candidates import Candidate, Finding
from replaytrace.analysis.localize.outcomes import Survey
from replaytrace.analysis.localize.result import Evidence, Suspect
from replaytrace.analysis.why.runs import Runs
from replaytrace.engine.changes import Patch, command
from replaytrace.log.text import count, short_path
from replaytrace.log.trace import Trace

_SHOWN = 3
_BEST_FINDING, _FURTHER_FINDINGS = 2.0, 0.03


def rank(
    survey: Survey, named: Trace, runs: Runs, candidates: list[Candidate], strict: bool, limit: int
) -> list[Suspect]:
    """Where passing is weak evidence (not `strict`), the slice and the contrast count for more."""
    weight = 0.3 if strict else 0.9
    scored: dict[tuple[str, int], tuple[float, Candidate, list[Finding]]] = {}
    for candidate in candidates:
        by_line: dict[int, list[Finding]] = {}
        for finding in sorted(candidate.findings, key=lambda finding: -finding.strength):
            by_line.setdefault(finding.line, []).append(finding)
        for line, findings in (by_line or {candidate.statement.line: []}).items():
            best, *further = [finding.strength for finding in findings[:4]] or [0.0]
            score = best + _FURTHER_FINDINGS * sum(s / 2**n for n, s in enumerate(further)) + weight * candidate.prior
            if score > scored.get((candidate.file, line), (-1.0,))[0]:
                scored[candidate.file, line] = score, candidate, findings
    most = _BEST_FINDING * (1 + 2 * _FURTHER_FINDINGS) + weight
    suspects = []
    for (file, line), (score, candidate, findings) in sorted(scored.items(), key=lambda item: -item[1][0])[:limit]:
        step = failing_step(survey, runs, candidate)
        evidence = [_with_command(named, candidate, finding.evidence) for finding in _varied(findings)]
        suspects.append(
            Suspect(
                file,
                line,
                round(score / most, 3),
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
    if candidate.failing or not found:
        found.append(Evidence("contrast", summary, words("show", "--at", str(step))))
    return found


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
