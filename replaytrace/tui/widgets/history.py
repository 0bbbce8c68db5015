"""Every value that a variable took, with a plot if they are numbers."""

from __future__ import annotations

from bisect import bisect_left

from replaytrace.query import moves
from replaytrace.query.results import Change
from replaytrace.query.run import Run
from replaytrace.query.text import count
from replaytrace.query.watch import History, Watch
from replaytrace.tui.jobs import Job
from replaytrace.tui.plot import bars, column_of
from replaytrace.tui.text import Line, clip, spread
from replaytrace.tui.widgets.drawer import Tab
from replaytrace.tui.widgets.rows import Rows


class HistoryPane(Rows, Tab):
    """The changes of one variable."""

    TITLE = "History"

    def __init__(self) -> None:
        super().__init__(empty="Press H for every value that a variable took.")
        self._run: Run
        self._name = ""
        self._changes: list[Change] = []
        self._history: History | None = None
        self._now = 0
        self._numeric = False
        self._plot: tuple[object, list[str]] = (None, [])

    def ask(self, run: Run, watch: Watch) -> None:
        """Show a variable's history: at first one page either side of the moment, as there may be millions."""
        self._run, self._name, self._changes = run, watch.name, []
        self.empty = f"Reading the history of {watch.name}…"
        self.refresh()
        step = run.moment.step

        def work(job: Job) -> tuple[History, list[Change]]:
            history = job.ask(run.session).changes_around(watch, step)
            return history, history.page(backwards=True) + history.page(backwards=False)

        def done(found: tuple[History, list[Change]]) -> None:
            self._history, self._changes = found
            self.empty = f"The log has no change to {watch.name}."
            self._loaded()
            self.place(self._now - 1, centre=True)

        self.ui.jobs.start(self, "history", f"Reading the history of {watch.name}", work, done, self._failed)

    def _failed(self, message: str) -> None:
        self.empty = message
        self.refresh()

    def _loaded(self) -> None:
        self._numeric = sum(_number(change) is not None for change in self._changes) > 1
        self.follow()

    def follow(self) -> None:
        if self._changes:
            trace, view = self._run.trace, self._run.view
            start, stop = (bisect_left(self._changes, view.moment.step + n, key=lambda c: c.step) for n in (0, 1))
            made = (
                change.kind == "argument" or moves.rank(trace, moves.of_change(trace, change)) < view.rank
                for change in self._changes[start:stop]
            )
            self._now = start + sum(made)
            if not self.has_focus:
                self.place(self._now - 1, margin=1, centre=True)
        self.refresh()

    def cursor_moved(self) -> None:
        """Reaching either end reads another page."""
        backwards, history = self.cursor == 0, self._history
        busy = self.ui.jobs.running(self, "history")
        if history is None or backwards not in history.unread or 0 < self.cursor < self.count - 1 or busy:
            return

        def done(page: list[Change]) -> None:
            self._changes = page + self._changes if backwards else self._changes + page
            self._loaded()
            self.top += len(page) * backwards
            self.place(self.cursor + len(page) * backwards)

        self.ui.jobs.start(self, "history", "", lambda job: history.page(backwards), done)

    @property
    def count(self) -> int:
        return len(self._changes)

    @property
    def head_height(self) -> int:
        if not self._changes:
            return 0
        return 1 + (max(1, min(self.size.height // 4, 6)) if self._numeric else 0)

    def head(self, y: int, width: int) -> Line:
        numbers = [number for change in self._changes if (number := _number(change)) is not None] if not y else []
        if not y:
            more = " nearby; the ends of the list load more" if self._history and self._history.unread else ""
            span = f" · from {min(numbers):.6g} to {max(numbers):.6g}" if self._numeric else ""
            return [(f" {self._name}", "bold"), (f" · {count(self.count, 'change')}{more}{span}", "dim")]
        width = min(width - 2, 4 * self.count)
        key = (id(self._changes), width, self.head_height)
        if self._plot[0] != key:
            self._plot = (key, bars([_number(change) for change in self._changes], width, self.head_height - 1))
        row = self._plot[1][y - 1]
        start = column_of(self.cursor, self.count, width)
        stop = max(start + 1, column_of(self.cursor + 1, self.count, width) if self.cursor + 1 < self.count else width)
        return [(" " + row[:start], "accent"), (row[start:stop], "changed on-line"), (row[stop:], "accent")]

    def line(self, index: int, width: int) -> Line:
        change, current = self._changes[index], index == self._now - 1
        value = "deleted" if change.kind == "deleted" else change.value
        left = [
            ("▶" if current else " ", "changed"),
            (f"{change.step:>{len(f'{self._changes[-1].step:,}')},}  ", "dim"),
            (f"{change.note}  in " if change.note else "", "changed"),
            (value, "bold changed" if current else "value" if index < self._now else "dim"),
        ]
        place = f"{self._run.trace.short(change.file)}:{change.line}"
        kind = "" if change.kind in ("assigned", "deleted") else f"{change.kind}  "
        return spread(left, [(clip(kind + place, width // 2), "dim")], width)

    def choose(self, index: int) -> None:
        run, change = self._run, self._changes[index]
        self.debugger.jump(
            lambda: moves.of_change(run.trace, change), run, f"This line makes {self._name} {change.value}"
        )


def _number(change: Change) -> float | None:
    try:
        return None if change.number is None else float(change.number)
    except OverflowError:
        return None
