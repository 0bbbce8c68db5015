"""The whole run as a strip that can be clicked: the depth of each thread's stack, and marks for what happened."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby

import numpy as np
from textual import events
from textual.strip import Strip

from replaytrace.query.overview import Overview
from replaytrace.query.run import Run
from replaytrace.tui.plot import BARS, column_of, item_at
from replaytrace.tui.text import Line, Piece
from replaytrace.tui.widgets.rows import Drawn

# Later kinds cover earlier ones that fall in the same column.
MARKS = {
    "input": ("·", "value"),
    "output": ("≡", "dim"),
    "exception": ("!", "soft-changed"),
    "divergence": ("≠", "differs"),
    "failure": ("✗", "bold bad"),
}
_THREAD_INKS = ("soft-accent", "soft-good", "soft-keyword", "soft-number", "soft-value", "soft-differs")
_MOST_LANES = 4
_TALL = 36


class Scrubber(Drawn):
    """The strip at the foot of the screen."""

    def __init__(self, go: Callable[[int, str | None], object]) -> None:
        """`go` gets the step that was clicked, and the kind of its mark if it has one."""
        super().__init__()
        self._go = go
        self._run: Run | None = None
        self._overview: Overview | None = None
        self._divergences: list[int] = []
        self._cells: list[list[Piece]] | None = None
        self._marks: dict[int, tuple[int, str]] = {}
        self._column = 0
        self._dragging = False

    @property
    def _width(self) -> int:
        return max(1, self.size.width - 2)

    def follow(self, run: Run, divergences: list[int] | None = None) -> None:
        """Show a run's overview and current moment, and mark the steps in `divergences`."""
        if run is not self._run or run.overview is not self._overview or (divergences or []) != self._divergences:
            self._run, self._overview, self._divergences, self._cells = run, run.overview, divergences or [], None
            lanes = len(run.overview.depth) if run.overview and self.app.size.height >= _TALL else 1
            self.styles.height = 1 + min(lanes, _MOST_LANES)
        column = column_of(run.moment.step, run.trace.steps, self._width)
        if self._cells is None or column != self._column:
            self._column = column
            self.refresh()

    def on_resize(self) -> None:
        run, self._run = self._run, None
        if run is not None:
            self.follow(run, self._divergences)

    def render_line(self, y: int) -> Strip:
        """Draw one lane of stack depths or, on the last line, the marks."""
        if self._run is None:
            return self.draw([])
        if self._cells is None:
            self._cells = self._lay_out(self._run)
        cells = list(self._cells[min(y, len(self._cells) - 1)])
        text, role = cells[self._column]
        if y == self.size.height - 1:
            cells[self._column] = ("▲", "bold changed")
        else:
            cells[self._column] = (text, "changed on-line")
        line: Line = [(" ", "")]
        for role, group in groupby(cells, key=lambda cell: cell[1]):
            line.append(("".join(text for text, _ in group), role))
        return self.draw(line)

    def _lay_out(self, run: Run) -> list[list[Piece]]:
        width, lanes = self._width, self.size.height - 1
        overview = self._overview
        if overview is None:
            return [[("▁", "faint")] * width] * lanes + [[(" ", "")] * width]
        starts = [item_at(column, overview.slices, width) for column in range(width)]
        depth = np.maximum.reduceat(overview.depth, starts, axis=1)
        levels = np.ceil(8 * np.log1p(depth) / np.log1p(max(int(depth.max()), 4))).astype(int)
        rows = []
        for lane in range(lanes):
            # The last lane takes all the threads that are left, each column in the colour of its deepest.
            threads = levels[lane : lane + 1 if lane < lanes - 1 else None]
            if not len(threads):
                threads = np.zeros((1, width), int)
            deepest = len(threads) - 1 - threads[::-1].argmax(axis=0)
            inks = [_THREAD_INKS[(lane + int(thread)) % len(_THREAD_INKS)] for thread in deepest]
            rows.append([(BARS[level], ink) for level, ink in zip(threads.max(axis=0), inks, strict=True)])
        marks = {**overview.marks, "divergence": self._divergences}
        self._marks = {
            column_of(step, overview.steps, width): (step, kind) for kind in MARKS for step in marks[kind][::-1]
        }
        return [*rows, [MARKS[self._marks[x][1]] if x in self._marks else (" ", "") for x in range(width)]]

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._dragging = True
        self.capture_mouse()
        self._point(event.x - 1, event.y == self.size.height - 1)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._dragging and event.x - 1 != self._column:
            self._point(event.x - 1, False)

    def on_mouse_up(self) -> None:
        self._dragging = False
        self.release_mouse()

    def _point(self, column: int, on_marks: bool) -> None:
        if self._run is None:
            return
        column = max(0, min(column, self._width - 1))
        if on_marks and column in self._marks:
            self._go(*self._marks[column])
        else:
            self._go(item_at(column, self._run.trace.steps, self._width), None)
