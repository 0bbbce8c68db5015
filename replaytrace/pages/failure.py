"""Builds the page of `export -o failure.html`: the moments near a failure, and what the analyses say about it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NotRequired, TypedDict

from replaytrace.assistant import proposals
from replaytrace.assistant.subject import Subject
from replaytrace.errors import ReplaytraceError
from replaytrace.pages.document import asset, document
from replaytrace.pages.stops import WIDTH, RunReader, around, walk
from replaytrace.query import Session, moves
from replaytrace.query.events import details
from replaytrace.query.pair import Pair, open_pair
from replaytrace.query.results import Moment, Trace
from replaytrace.query.run import Run, open_run
from replaytrace.query.text import count

STOPS = 600
MAX_BYTES = 5_000_000
BUDGET = 5.0
"""The seconds that `localize` gets for a page's suspects."""

_OUTPUT_LINES, _EVENTS, _DIVERGENCES, _EVENT_TEXT = 300, 100, 20, 3000


class Row(TypedDict):
    """One entry of a list below the debugger. `stop` is the position that choosing it leads to."""

    place: str
    code: NotRequired[str]
    text: NotRequired[str]
    badge: NotRequired[str]
    tone: NotRequired[str]
    details: NotRequired[list[tuple[str, str]]]
    stop: NotRequired[int]


type Located = tuple[Row, Moment | None]


def failure_page(
    session: Session, at: str | int | None, limit: int | None, budget: float = BUDGET
) -> tuple[str, list[str]]:
    """Return the page, and notices of what it leaves out. It opens at `at`, or else at the failure."""
    page = _Page(session.for_moment("failure" if at is None else at), at, budget)
    size = limit or STOPS
    while len((html := page.write(size)).encode(errors="backslashreplace")) > MAX_BYTES:
        if size == 1:
            raise ReplaytraceError("This run's values do not fit in a page. Send a bundle instead: -o failure.rtz.")
        size //= 2
    return html, page.notices


class _Page:
    def __init__(self, session: Session, at: str | int | None, budget: float) -> None:
        self.session, self.subject = session, Subject(session)
        self.notices: list[str] = []
        self.pair = self._pair() if at is None else None
        # A fork's page follows the run that fails, which for a fix is the parent.
        runs = [self.pair.a, self.pair.b] if self.pair else [open_run(session, at)]
        self.lead = next((run for run in runs if run.failure), runs[-1])
        self.focus = self.lead.opening() if at is None else self.lead.moment
        self.at = at
        self.readers = [self._reader(run) for run in runs]
        self.runs, self.safe = runs, self.readers[0].safe
        self.first_step, self.end_step = _extent(self.lead.trace, self.focus)
        self.sections = {
            title: rows
            for title, make in (
                ("Divergences", self._divergences),
                ("Why", self._chain),
                ("Suspects", lambda: self._suspects(budget)),
                ("Output", self._output),
                ("Requests and queries", self._events),
            )
            if (rows := self._section(title, make))
        }

    def _pair(self) -> Pair | None:
        if self.session.trace.meta.get("parent") is None:
            return None
        try:
            return open_pair(*self.session.pair())
        except ReplaytraceError as error:
            self.notices.append(f"This is a fork, shown without its parent: {error}")
            return None

    def _reader(self, run: Run) -> RunReader:
        session = run.session.using(cancel=self.session.controls.cancel)
        subject = Subject(session, self.subject.masker)
        subject.learn_secrets()
        return RunReader(self.pair.name(run) if self.pair else "", session, subject, self.notices)

    def _section(self, title: str, make: Callable[[], Iterable[Located]]) -> list[Located]:
        try:
            return list(make())
        except ReplaytraceError as error:
            self.session.controls.check()
            self.notices.append(f"{title} is left out: {error}")
            return []

    def _place(self, file: str, line: int) -> str:
        return self.safe(f"{self.lead.trace.short(file)}:{line}")

    def _divergences(self) -> Iterable[Located]:
        if self.pair is None:
            return
        found = self.pair.diff.divergences
        self._left_out(len(found) - _DIVERGENCES, "later divergence")
        for index, one in enumerate(found[:_DIVERGENCES]):
            a, b = (self.safe(self.subject.masker.named(one.name, side.value)) for side in (one.a, one.b))
            row = Row(place=self._place(one.file, one.line), badge=one.kind, text=f"{self.safe(one.name)} {a} → {b}")
            yield row, self.pair.moment_of(index, self.lead)

    def _chain(self) -> Iterable[Located]:
        if self.lead.failure is None and self.at is None:
            return
        found = self.lead.session.why(None, self.at)
        self._left_out(found.omitted, "link", "of the chain, which `replaytrace why --all` shows")
        for link in found.chain:
            masked = replace(link, value=self.subject.masker.named(link.name, link.value))
            said = masked.effect(WIDTH) * (link.kind != "statement") + f" ({link.note})" * bool(link.note)
            row = Row(
                place=self._place(link.file, link.line), code=self.safe(link.source.strip()), text=self.safe(said)
            )
            row["badge"] = link.kind if link.certain else f"{link.kind}, uncertain"
            yield row, moves.on_line(self.lead.trace, link.step, link.line)

    def _suspects(self, budget: float) -> Iterable[Located]:
        if self.lead.failure is None or self.pair:
            return
        for one in self.lead.session.localize(budget=budget, limit=5).suspects:
            row = Row(place=self._place(one.file, one.line), code=self.safe(one.source.strip()))
            row["text"] = self.safe(one.evidence[0].summary) if one.evidence else ""
            row["badge"], row["tone"] = ("confirmed", "good") if one.confirmed else (f"{one.score:.2f}", "")
            yield row, moves.on_line(self.lead.trace, one.step, one.line)

    def _output(self) -> Iterable[Located]:
        lines = self.lead.session.transcript().lines
        self._left_out(len(lines) - _OUTPUT_LINES, "earlier line", "of output")
        # A secret of several lines, such as a private key, is known only when it is seen whole.
        self.subject.masker.notice("\n".join(line.text[: 20 * WIDTH] for line in lines[-2 * _OUTPUT_LINES :]))
        for line in lines[-_OUTPUT_LINES:]:
            yield Row(place=line.stream, code=self.safe(line.text), tone="bad" * (line.stream == "stderr")), None

    def _events(self) -> Iterable[Located]:
        events = self.lead.session.timeline().events
        shown = [event for event in events if event.step <= self.focus.step][-_EVENTS:]
        self._left_out(len(events) - len(shown), "event", "of the timeline, which `replaytrace timeline` lists")
        for event in shown:
            fields = details(event)
            row = Row(place=event.kind, code=self.safe(event.title), text=self.safe(event.outcome))
            row["details"] = [(self.safe(name), self.safe(text, _EVENT_TEXT // 3)) for name, text in fields[-12:]]
            row["tone"] = "" if event.ok else "bad"
            inside = self.first_step <= event.step < self.lead.trace.steps
            yield row, moves.of_event(self.lead.trace, event.step, event.kind) if inside else None

    def _left_out(self, number: int, noun: str, rest: str = "") -> None:
        if number > 0:
            self.notices.append(f"Left out: {count(number, noun)} {rest}".strip() + ".")

    def _positions(self, size: int) -> list[tuple[Moment, ...]]:
        """The moments to show, in order, each with a moment for every run."""
        lead, trace = self.lead, self.lead.trace
        moments = around(trace, self.focus, self.first_step, self.end_step, size)
        for moment in (moment for rows in self.sections.values() for _, moment in rows if moment):
            moments += [moment, *islice(walk(moves.over, trace, moment, False), 1)]  # The next line shows its effect.
        if self.pair is None:
            return sorted({(moment,) for moment in moments}, key=lambda one: moves.rank(trace, one[0]))
        other = self.pair.other(lead)
        end = other.opening()
        found = {(moment, self.pair.counterpart(lead, moment)) for moment in moments}
        own = around(other.trace, end, *_extent(other.trace, end), size // 2)
        found |= {(self.pair.counterpart(other, one), one) for one in own if not self.pair.matches(other, one.step)}
        ordered = sorted(found, key=lambda two: (moves.rank(trace, two[0]), moves.rank(other.trace, two[1])))
        return [two if lead is self.runs[0] else two[::-1] for two in ordered]

    def write(self, size: int) -> str:
        """Return the page with about `size` stops. A smaller size also keeps fewer frames and lines of source."""
        positions, side = self._positions(size), self.runs.index(self.lead)
        index = {position[side]: number for number, position in reversed(list(enumerate(positions)))}
        frames, context = min(12, size // 8 + 1), min(60, size // 2 + 5)
        runs = [reader.read([one[n] for one in positions], frames, context) for n, reader in enumerate(self.readers)]
        outcome, ending = self._outcome()
        steps = len({position[side].step for position in positions})
        scope = f"This page holds {steps:,} of the run's {count(self.lead.trace.steps, 'step')}"
        verdict = self.pair and self.pair.verdict
        data = {
            "outcome": verdict.word if verdict else outcome,
            "title": self.safe(verdict.reason if verdict else ending, 2 * WIDTH),
            "subtitle": self.safe(verdict.changes if verdict else self._test() or self.session.command()),
            "doubts": [self.safe(doubt, 2 * WIDTH) for doubt in verdict.doubts] if verdict else [],
            "runs": runs,
            "lead": side,
            "focus": index[self.focus],
            "sections": [
                (title, [row if moment is None else row | {"stop": index[moment]} for row, moment in rows])
                for title, rows in self.sections.items()
            ],
            "diagnosis": [(kind, self.safe(text, 20 * WIDTH)) for kind, text in self._diagnosis()],
            "notices": [f"{scope}, and the first {WIDTH} characters of each value.", *map(self.safe, self.notices)],
            "command": self.safe(self.subject.command("tui", *(() if self.at is None else ("--at", self.at))), 2000),
        }
        title = f"{data['title']} · replaytrace"
        return document(title, asset("failure.html"), asset("failure.css"), asset("failure.js"), data)

    def _test(self) -> str | None:
        tests = self.lead.trace.tests
        return next((test.id for test in tests if test.first_step <= self.focus.step <= test.end_step), None)

    def _outcome(self) -> tuple[str, str]:
        for test in self.lead.trace.tests:
            if test.outcome == "failed" and test.step == self.focus.step:
                return "failed", f"{test.type}: {test.message}".removesuffix(": ").split("\n")[0]
        return self.session.outcome()

    def _diagnosis(self) -> list[tuple[str, str]]:
        with suppress(OSError, ValueError, TypeError):
            parts = json.loads((proposals.folder(self.subject) / proposals.DIAGNOSIS).read_bytes())
            return [(str(kind), str(text)) for kind, text in parts[:100] if kind != "mermaid"]
        return []


def _extent(trace: Trace, focus: Moment) -> tuple[int, int]:
    """The first and last step of the failed request or the test that holds a moment, or else of the whole run."""
    for failure in trace.failures:
        if failure.step == focus.step and failure.first_step is not None:
            return failure.first_step, focus.step
    for test in reversed(trace.tests):
        if test.first_step <= focus.step <= test.end_step:
            return test.first_step, test.end_step
    return 0, focus.step if focus.after else trace.steps
