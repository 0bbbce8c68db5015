"""Writes a diagnosis as JSON, as Markdown or for the terminal. All three come from one masked copy."""

import re
from collections.abc import Iterator
from dataclasses import asdict

from replaytrace.assistant import views
from replaytrace.assistant.findings import Diagnosis
from replaytrace.assistant.report_json import EvidenceJson, FixJson, Report
from replaytrace.assistant.subject import Subject
from replaytrace.masking import MASK
from replaytrace.query.results import Link
from replaytrace.query.text import count, printable

# A kind (`heading`, `item`, `text`, `detail`, `command`, or the language of a listing) and its plain text.
Part = tuple[str, str]
_SIGNS = {True: "✓", False: "✗", None: "·"}


def to_json(subject: Subject, found: Diagnosis) -> Report:
    """Return what `diagnose --json` prints, with secrets masked."""
    report = asdict(found)
    for hypothesis in report["hypotheses"]:
        del hypothesis["strength"]
    subject.learn_secrets()
    masked: Report = subject.masker.data(report)
    # Mermaid would take the mask for an HTML tag, and draw nothing in its place.
    masked["diagram"] = masked["diagram"].replace(MASK, f"#60;{MASK[1:-1]}#62;")
    return masked


def spending(requests: int | None, tokens: int, cost: float | None, dropped: int) -> str:
    """Describe in one line what was spent, and how many false citations were dropped."""
    parts = [] if requests is None else [count(requests, "request")]
    parts += [count(tokens, "token"), "cost unknown" if cost is None else f"${cost:.4f}"]
    return ", ".join([*parts, f"{count(dropped, 'false citation')} dropped or flagged"])


def parts(subject: Subject, report: Report) -> Iterator[Part]:
    """Lay a report out as headings, text and listings, for the terminal or Markdown."""
    yield "heading", "Cause"
    confirmed = [one for one in report["hypotheses"] if one["status"] == "confirmed"]
    yield from (("text", f"{subject.place(one['file'], one['line'])}: {one['statement']}") for one in confirmed[:1])
    if not confirmed:
        yield "text", "Nothing confirmed."
    if report["fix"]:
        yield from _fix(subject, report, report["fix"])
    yield "heading", "Symptom"
    yield "plain" if "\n" in report["failure"] else "text", report["failure"]
    if report["hypotheses"]:
        yield "heading", "Hypotheses"
    for rank, one in enumerate(report["hypotheses"], 1):
        yield one["status"], f"{rank}. {one['status'].capitalize()}, {subject.place(one['file'], one['line'])}"
        yield "detail", one["statement"]
        yield from (("detail", f"{key.capitalize()}: {one[key]}") for key in ("mechanism", "prediction") if one[key])
        yield "detail", f"Result: {one['reason']}"
        yield from _evidence(one["evidence"])
    if report["model"] and report["suspects"]:
        yield "heading", "The engine's suspects"
        for suspect in report["suspects"][:3]:
            yield "item", f"{subject.place(suspect['file'], suspect['line'])}  {suspect['source']}"
            yield from _evidence(suspect["evidence"][:1])
    if report["chain"]:
        yield "heading", "What the symptom depends on, newest first"
        yield "plain", "\n".join(views.link(subject, Link(**link)) for link in report["chain"])
    yield "heading", "From trigger to symptom"
    yield "mermaid", report["diagram"]
    if report["attempts"]:
        yield "heading", "Patches turned down"
        for number, attempt in enumerate(report["attempts"], 1):
            yield "text", f"{number}. {' '.join(attempt['problem'].splitlines()[:2])}"
    if report["notices"] or report["model"]:
        yield "heading", "Notices"
    yield from (("text", re.sub(r"\s*</?data>\s*", " ", note).strip()) for note in report["notices"])
    if report["model"] and (report["hypotheses"] or report["fix"]):
        yield "text", "Lines with a command are the engine's findings. The explanations are the model's reasoning."
    if report["model"]:
        spent = spending(report["requests"], report["tokens"], report["cost"], report["dropped_citations"])
        yield "text", f"{report['model']}: {spent}."


def markdown(subject: Subject, report: Report) -> str:
    """Write a report as Markdown."""
    blocks = [f"# Diagnosis of {_escaped(report['recording'])}"]
    for kind, text in parts(subject, report):
        if kind in ("heading", "item", "confirmed", "refuted", "untested"):
            blocks.append(f"{'##' if kind == 'heading' else '###'} {_escaped(text)}")
        elif kind in ("text", "detail"):
            blocks.append(_escaped(text))
        else:
            fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
            language = {"command": "sh", "plain": "text"}.get(kind, kind)
            body = printable(text.replace("\r\n", "\n").rstrip("\n"), keep="\n\t")
            blocks.append(f"{fence}{language}\n{body}\n{fence}")
    return "\n\n".join(blocks) + "\n"


def _fix(subject: Subject, report: Report, fix: FixJson) -> Iterator[Part]:
    yield "heading", "Fix"
    yield "text", f"Root cause: {fix['root_cause'] or 'the model gave none that passed the evidence check.'}"
    yield "diff", report["patch"] or ""
    if outside := fix["outside_blamed_code"]:
        yield (
            "detail",
            f"✗ It changes code that no hypothesis blames, so it may only hide the cause: {', '.join(outside)}",
        )
    yield from _evidence(fix["evidence"])
    if not subject.trace.tests and not any(one["kind"] == "tests" for one in fix["evidence"]):
        yield "detail", "No test suite has judged this patch, and a wrong one can end well too. Read it, or add --test."
    yield "item", "Callers it affects"
    yield from (("detail", caller) for caller in fix["callers"][:20] or ["None in the recorded sources."])
    if len(fix["callers"]) > 20:
        yield "detail", f"And {len(fix['callers']) - 20} more, which --json lists."
    if fix["regression"]:
        yield "item", "Regression test"
        yield "python", fix["regression"]["source"]
        yield "detail", f"✗ Before the patch it fails: {fix['regression']['before']}"
        yield "detail", "✓ After the patch it passes."
    if report["written"]:
        yield "item", f"Accepted. Wrote {', '.join(report['written'])}."
        return
    yield "item", "Your files are unchanged. To apply the patch, or to turn it down:"
    yield "command", f"{subject.command('diagnose', '--accept')}\n{subject.command('diagnose', '--reject', 'REASON')}"


def _evidence(evidence: list[EvidenceJson]) -> Iterator[Part]:
    for one in evidence:
        yield "detail", f"{_SIGNS[one['supports']]} {one['summary']}"
        if one["command"]:
            yield "command", one["command"]


def _escaped(text: str) -> str:
    """Text from a program or a model must not become a link, an image or HTML. Code spans stay as they are."""
    pieces = re.split(r"((?<![`\\])`[^`]+`(?!`))", printable(" ".join(text.splitlines())))
    pieces[::2] = [re.sub(r"[\\`*_\[\]<>#|~&]", r"\\\g<0>", piece) for piece in pieces[::2]]
    return "".join(pieces)
