"""Draws the path from trigger to symptom as a Mermaid flowchart, from the result of `why` and without a model."""

import re

from replaytrace.assistant.findings import Hypothesis
from replaytrace.assistant.subject import Subject
from replaytrace.query.results import Link

_NODES = 10


def draw(subject: Subject, chain: list[Link], symptom: str, cause: Hypothesis | None) -> str:
    """Draw a chain, which is newest first as `why` gives it. The arrows show the order in time."""
    # One node for each line: its oldest input, or else the newest thing that it did.
    by_line: dict[tuple[str, int, bool], Link] = {}
    for link in chain:
        key = (link.file, link.line, link.input is not None)
        if link.kind != "failure" and (link.kind != "input" or key[2]) and (key[2] or key not in by_line):
            by_line[key] = link
    links = [link for link in reversed(chain) if link in by_line.values()]
    blamed = [link for link in links if cause and (link.file, link.line) == (cause.file, cause.line)][-1:]
    # A module's constants come first in time, but they trigger nothing.
    oldest = [link for link in links if link.function != "<module>"][:1] or links[:1]
    mutations = [link for link in links if link.kind == "mutation"][-2:]
    kept = {*oldest, *[link for link in links if link.input is not None][:2], *mutations, *blamed}
    kept.update(link for link in links[::-1][: _NODES - len(kept)])
    nodes = [(_label(subject, link), link in blamed) for link in dict.fromkeys(links) if link in kept]
    if cause and not blamed:
        place = subject.place(cause.file, cause.line)
        nodes.append(([place, subject.code(cause.file, cause.line)], True))
    lines = ["flowchart TD"]
    for number, (label, is_cause) in enumerate([*nodes, ([symptom], False)]):
        roles = ["Trigger"] * (number == 0 < len(nodes)) + ["Cause"] * is_cause + ["Symptom"] * (number == len(nodes))
        text = "<br/>".join(_escaped(subject.safe(part, 80)) for part in [", ".join(roles), *label] if part)
        lines.append(f'    n{number}["{text}"]')
        if number:
            lines.append(f"    n{number - 1} --> n{number}")
        if is_cause:
            lines.append(f"    style n{number} stroke:#d33,stroke-width:3px")
    return "\n".join(lines)


def _label(subject: Subject, link: Link) -> list[str]:
    if link.input is not None:
        return [f"input {link.input}", link.value.replace(f"{subject.sources.cwd}/", "") or link.name]
    what = f"{link.name}{': ' if link.kind == 'branch' else ' = '}{link.value}" if link.value else link.source.strip()
    return [subject.place(link.file, link.line), what]


def _escaped(text: str) -> str:
    return re.sub(r"[^\w .,:=+*/()\[\]'→…-]", lambda match: f"#{ord(match[0])};", text)
