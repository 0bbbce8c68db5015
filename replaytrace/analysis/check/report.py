"""The results of `check` as lines of text, and as JUnit XML."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

from replaytrace.analysis.check.result import Checked
from replaytrace.log.text import count, printable, short_path

SHOWN_VIOLATIONS = 3


def details(result: Checked) -> Iterator[str]:
    """Yield the lines that explain one result to the user."""
    if mismatch := result.first_divergence:
        for side, text in ("recorded:", mismatch.recorded), ("today:   ", mismatch.today):
            yield f"{side} {'(nothing)' if text is None else text}"
    yield from result.commands
    for tally in result.contracts:
        if tally.violated:
            yield f"{tally.contract}: broken by {tally.violated:,} of {count(tally.calls, 'call')} of {tally.function}"
        for violation in tally.violations[:SHOWN_VIOLATIONS]:
            yield f"  {violation.message}"
            yield f"    {violation.command}"


def unused_contracts(results: Sequence[Checked]) -> list[str]:
    """A contract on a misspelt function would hold for ever."""
    tallies = [tally for result in results if result.status != "error" for tally in result.contracts]
    seen = {tally.function for tally in tallies if tally.seen}
    names = {tally.contract: tally.function for tally in tallies if tally.function not in seen}
    return [f"The contract {name} tested nothing: no recording has a call of {call}." for name, call in names.items()]


def write_junit(results: Sequence[Checked], path: str | os.PathLike[str]) -> None:
    """Write the results as JUnit XML, with a test case for each recording."""
    kinds = [None if result.held else "error" if result.status == "error" else "failure" for result in results]
    totals = {"tests": len(results), "failures": kinds.count("failure"), "errors": kinds.count("error"), "skipped": 0}
    attributes = {name: str(number) for name, number in totals.items()}
    attributes["time"] = f"{sum(result.seconds for result in results):.3f}"
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", attributes, name="replaytrace check")
    for result, kind in zip(results, kinds, strict=True):
        name = printable(short_path(result.recording))
        case = ElementTree.SubElement(suite, "testcase", classname="replaytrace", name=name, time=str(result.seconds))
        if kind:
            # XML cannot hold control characters, even escaped.
            problem = ElementTree.SubElement(case, kind, type=result.status, message=printable(result.message))
            problem.text = "\n".join(map(printable, [result.message, *details(result)]))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    ElementTree.indent(suites)
    ElementTree.ElementTree(suites).write(path, encoding="utf-8", xml_declaration=True)
