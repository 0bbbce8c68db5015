"""The watch list: values that stay in view wherever the user moves."""

from __future__ import annotations

from replaytrace.query.run import Run
from replaytrace.query.watch import Watch
from replaytrace.tui.text import Line
from replaytrace.tui.widgets.rows import Rows

_MOST_ROWS = 5


class WatchesPane(Rows):
    """The watches of one run, each with its value at the moment. It is hidden while it is empty."""

    HINTS = (("v V", "change"), ("H", "history"), ("W", "remove"))

    def __init__(self, run: Run) -> None:
        super().__init__("Watches")
        self.run = run
        self.remark = [("as last seen", "dim")]
        self.display = False
        self._values: dict[Watch, str | None] = {}
        self._changed: set[Watch] = set()

    @property
    def selected(self) -> Watch | None:
        return list(self._values)[self.cursor] if self._values else None

    def toggle(self, watch: Watch) -> None:
        """Add a watch, or remove it if it is there."""
        if self._values.pop(watch, False) is False:
            self._values[watch] = None
        self.display = bool(self._values)
        self.styles.height = 1 + min(self.count, _MOST_ROWS)
        self.place(self.count)
        self.follow()

    def follow(self) -> None:
        """Read each value at the run's moment."""
        watches, trace, view = list(self._values), self.run.trace, self.run.view

        def done(values: dict[Watch, str | None]) -> None:
            self._changed = {watch for watch, value in values.items() if self._values[watch] not in (None, value)}
            self._values = values
            self.refresh()

        if watches:
            self.ui.jobs.start(self, "values", "", lambda job: {w: w.value(trace, view.state) for w in watches}, done)
        else:
            self.ui.jobs.drop(self)

    @property
    def count(self) -> int:
        return len(self._values)

    def line(self, index: int, width: int) -> Line:
        watch, value = list(self._values.items())[index]
        role = "changed" if watch in self._changed else ""
        shown = ("not there now", "italic dim") if value is None else (value, role or "value")
        return [("•" if role else " ", role), (f"  {watch.name}", f"bold {role}"), (" = ", "dim"), shown]

    def choose(self, index: int) -> None:
        self.call_later(self.run_action, "screen.history")
