"""What has come into the program up to this moment."""

from __future__ import annotations

import pprint
from functools import lru_cache, partial
from itertools import takewhile
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from textual.binding import Binding, BindingType

from replaytrace.query import moves
from replaytrace.query.kinds import FILE
from replaytrace.query.lookups import is_import_check, summaries
from replaytrace.query.results import Input, Trace
from replaytrace.query.run import Run
from replaytrace.query.text import shorten
from replaytrace.tui.jobs import Job
from replaytrace.tui.screens.dialogs import Reader
from replaytrace.tui.text import Line
from replaytrace.tui.widgets.drawer import EventList

_PAGE = 200
_LONGEST = 200_000

type _Listed = tuple[NDArray[np.int64], NDArray[np.int64], dict[int, str]]


class InputsPane(EventList):
    """The run's inputs in order, read a page at a time."""

    TITLE = "Inputs"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("space", "read"), Binding("plus", "all")]
    HINTS: ClassVar[tuple[tuple[str, str], ...]] = (
        ("enter", "go there"),
        ("space", "read it"),
        ("f", "fork: edit it"),
        ("+", "imports' checks"),
    )

    def __init__(self) -> None:
        super().__init__()
        self._run: Run | None = None
        self._shows_all = False
        self._commands: dict[int, str] = {}
        self._ids = self._steps = np.zeros(0, np.int64)

    def follow(self) -> None:
        run = self.debugger.run
        if run is not self._run:
            self._run = run
            self._ids = self._steps = np.zeros(0, np.int64)
            self.empty, self.past = "Reading the inputs…", 0
            self.ui.jobs.start(self, "steps", "", partial(self._listed, run.trace), self._loaded, wait=0.02)
        self.advance(int(np.searchsorted(self._steps, run.moment.step + run.moment.after)))

    def _listed(self, trace: Trace, job: Job) -> _Listed:
        """The ids and the steps of the inputs to show, and the database commands among them."""
        steps = trace.input_steps()
        checks = () if self._shows_all else takewhile(lambda _: not job.cancel.is_set(), trace.inputs(FILE))
        ids = np.delete(np.arange(len(steps)), [item.id for item in checks if is_import_check(trace, item)])
        return ids, steps[ids], summaries(trace)

    def _loaded(self, listed: _Listed) -> None:
        self._ids, self._steps, self._commands = listed
        self.empty = "Nothing came from outside the program" + (
            ", but for its imports." if not self._shows_all else "."
        )
        self.follow()

    def action_all(self) -> None:
        """Show or hide the checks of files that imports make."""
        self._shows_all, self._run = not self._shows_all, None
        self.follow()

    @property
    def total(self) -> int:
        return len(self._steps)

    @property
    def selected(self) -> Input | None:
        item = self.item(self.cursor)
        return None if item is None or item >= self.total else self._input(item)

    def _input(self, item: int) -> Input:
        page, row = divmod(int(self._ids[item]), _PAGE)
        return _page(self.debugger.run.trace, page)[row]

    def line(self, index: int, width: int) -> Line:
        item = self.item(index)
        if item is None:
            return self.rule("input", width)
        found = self._input(item)
        text = self._commands.get(found.id) or self.debugger.run.trace.relative(found.summary)
        name = found.name if text.startswith(found.name) else ""
        line = [
            (f" {found.id:>{len(str(self._ids[-1]))}} ", "dim"),
            (name, "accent"),
            (text.removeprefix(name), "" if found.ok else "bad"),
        ]
        return line if item < self.past else [(text, "faint") for text, _ in line]

    def choose(self, index: int) -> None:
        if found := self.selected:
            trace = self.debugger.run.trace
            self.debugger.jump(lambda: moves.of_event(trace, found.step, found.name))

    def action_read(self) -> None:
        if found := self.selected:
            parts = {"asked": found.key, "sent": found.sent, "result" if found.ok else "error": found.result}
            sections = [(label, _text(value)) for label, value in parts.items() if value is not None]
            self.app.push_screen(Reader(f"Input {found.id}: {found.name}", sections))


@lru_cache(maxsize=4)
def _page(trace: Trace, number: int) -> list[Input]:
    return list(trace.inputs(start=number * _PAGE, stop=(number + 1) * _PAGE))


def _text(value: object) -> str:
    if isinstance(value, bytes):
        value = value[: _LONGEST + 1].decode("utf-8", "backslashreplace")
    return shorten(value if isinstance(value, str) else pprint.pformat(value), _LONGEST)
