"""Model calls, tool calls, HTTP, SQL and subprocesses in order; of two runs, side by side."""

from __future__ import annotations

from functools import partial
from typing import ClassVar

from textual.binding import Binding, BindingType

from replaytrace.query import moves
from replaytrace.query.results import Event, details, side_by_side
from replaytrace.query.run import Run
from replaytrace.tui.jobs import Job
from replaytrace.tui.screens.dialogs import Reader
from replaytrace.tui.text import Line, duration, pad, spread
from replaytrace.tui.widgets.drawer import Tab
from replaytrace.tui.widgets.rows import Rows

type _Row = tuple[tuple[Event | None, ...], bool]

_INKS = {"model": "keyword", "tool": "good", "http": "accent", "sql": "value", "redis": "value", "process": "number"}


class TimelinePane(Rows, Tab):
    """The timeline of one run, or those of two runs with matching events on one row."""

    TITLE = "Timeline"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("space", "read")]
    HINTS: ClassVar[tuple[tuple[str, str], ...]] = (
        ("enter", "go there"),
        ("space", "read it"),
        ("f", "fork: another reply"),
    )

    def __init__(self) -> None:
        super().__init__()
        self._rows: list[_Row] = []
        self._asked = False
        self._notices: list[str] = []

    def follow(self) -> None:
        self.refresh()
        if self._asked:
            return
        self._asked, runs = True, self.debugger.runs

        def work(job: Job) -> tuple[list[_Row], list[str]]:

            found = [job.ask(run.session).timeline() for run in runs]
            notices = list(dict.fromkeys(notice for each in found for notice in each.notices))
            if len(found) == 1:
                return [((event,), True) for event in found[0].events], notices
            return [
                ((row.left, row.right), row.same) for row in side_by_side(found[0].events, found[1].events)
            ], notices

        def done(found: tuple[list[_Row], list[str]], message: str = "") -> None:
            self._rows, self._notices = found
            self.empty = message or "This run made no model calls, HTTP requests, SQL statements or subprocesses."
            self.refresh()

        self.empty = "Decoding the traffic…"
        self.ui.jobs.start(self, "timeline", "Decoding the traffic", work, done, partial(done, ([], [])))

    @property
    def count(self) -> int:
        return len(self._rows) + len(self._notices)

    @property
    def selected(self) -> tuple[Run, Event] | None:
        """The event under the cursor, of the leading run if that has one there."""
        if self.cursor >= len(self._rows):
            return None
        found = [
            (run, event) for run, event in zip(self.debugger.runs, self._rows[self.cursor][0], strict=True) if event
        ]
        return max(found, key=lambda pair: pair[0] is self.debugger.run)

    def line(self, index: int, width: int) -> Line:
        if index >= len(self._rows):
            return [(" " + self._notices[index - len(self._rows)], "italic changed")]
        events, same = self._rows[index]
        line: Line = []
        for side, (run, event) in enumerate(zip(self.debugger.runs, events, strict=True)):
            if side:
                line.append((" │", "faint") if same else (" ≠", "bold differs"))
            line += _cell(run, event, (width - 2 * (len(events) - 1)) // len(events))
        return line

    def choose(self, index: int) -> None:
        if found := self.selected:
            run, event = found
            if event.tool is not None and event.tool.moment is not None:
                self.debugger.jump(partial(run.trace.resolve, event.tool.moment), run)
            else:
                self.debugger.jump(lambda: moves.of_event(run.trace, event.step, event.kind), run)

    def action_read(self) -> None:

        if found := self.selected:
            events = self._rows[self.cursor][0]
            prefixes = ("A · ", "B · ") if len(events) > 1 else ("",)
            sections = [
                (prefix + label, text)
                for prefix, event in zip(prefixes, events, strict=True)
                for label, text in (details(event) if event else ())
            ]
            self.app.push_screen(Reader(found[1].title, sections))


def _cell(run: Run, event: Event | None, width: int) -> Line:
    if event is None:
        return [(" " * width, "")]
    left = [
        ("▶ " if event.step <= run.moment.step <= event.end_step else "  ", "changed"),
        (pad(event.kind, 8 if width > 60 else 6), _INKS[event.kind]),
        (event.title, "bold" if event.step <= run.moment.step else "dim"),
        (" → ", "dim"),
        (event.outcome, "" if event.ok else "bad"),
    ]
    return spread(left, [(duration(event.duration_ms) if width > 60 else "", "dim")], width)
