"""The source, with the current block marked, values beside the lines and hit counts in the gutter."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from replaytrace.query import variables
from replaytrace.query.results import Frame
from replaytrace.query.run import Run
from replaytrace.tui.text import Line, clip, fit, short_count, width_of
from replaytrace.tui.widgets.rows import Rows

_NARROW = 64


class SourcePane(Rows):
    """One run's source file. The cursor can move away from the current line."""

    HINTS: ClassVar[tuple[tuple[str, str], ...]] = ()

    def __init__(self, run: Run, label: str = "") -> None:
        super().__init__("", empty="The recording has no source for this code.")
        self.run = run
        self.file = ""
        self.label: Line = [(f"{label} ", "bold")] if label else []
        self.divergence: tuple[str, int] | None = None
        self._notes: Mapping[int, list[tuple[str, str, str]]] = {}
        self._block_lines: set[int] = set()
        self._counts: dict[str, tuple[dict[int, int], int]] = {}
        """For each file, the hits of each line and the width of the widest count."""

    @property
    def cursor_line(self) -> int:
        return self.cursor + 1

    @property
    def at_current_line(self) -> bool:
        return (self.file, self.cursor_line) == (self.run.frame.file, self.run.frame.line)

    def follow(self, other: Frame | None = None, move: bool = True) -> None:
        """Show the run's moment. Without `move` the view stays where the user has scrolled it."""
        run, frame = self.run, self.run.frame
        self._notes = variables.notes(run, other)
        self._block_lines = set() if run.level else {run.view.block.line, *(line for _, line in run.view.block.hits)}
        if move:
            self.open(frame.file, frame.line)
        self._count_hits()
        self.refresh()

    def open(self, file: str, line: int) -> None:
        """Show a file, with the cursor on a line."""
        if file != self.file:
            self.file, self.left, self.top = file, 0, -self.room
        frame = self.run.frame
        function = f" · {frame.function}" if file == frame.file else ""
        self.heading = [*self.label, (self.run.trace.short(file), ""), (function, "dim")]
        self.place(line - 1, margin=min(5, self.room // 4), centre=True)
        self._count_hits()

    def _count_hits(self) -> None:
        if self.run.scanned and self.file not in self._counts:
            counts = self.run.trace.line_counts(self.file)
            self._counts[self.file] = counts, max(len(short_count(hits)) for hits in {10, *counts.values()})

    @property
    def count(self) -> int:
        return len(self.run.listing(self.file)) if self.file else 0

    @property
    def _hits(self) -> tuple[dict[int, int], int]:
        return self._counts.get(self.file, ({}, 2))

    def line(self, index: int, width: int) -> Line:
        number = index + 1
        current = (self.file, number) == (self.run.frame.file, self.run.frame.line)
        condition = self.ui.breakpoints.conditions.get((self.file, number))
        hits = self._hits[0].get(number)
        if current:
            pointer = ("▶", "good" if self.run.level else "bad" if self._raising else "changed")
        elif (self.file, number) == self.divergence:
            pointer = ("≠", "bold differs")
        else:
            pointer = ("│" if self._in_block(number) else " ", "changed")
        line: Line = [
            (f"{short_count(hits) if hits else '':>{self._hits[1]}}", "faint"),
            (" " if condition is None else "◆" if condition else "●", "bad"),
            (f"{number:>{len(str(self.count))}} ", "bold" if current or index == self.cursor else "dim"),
            pointer,
            (" ", ""),
            *self._code(number),
        ]
        if condition:
            line.append((f"  if {condition}", "italic bad"))
        notes = self._notes.get(number, ()) if self.file == self.run.frame.file else ()
        room = width - width_of(line)
        for place, (name, text, role) in enumerate(notes):
            fair = room // (len(notes) - place)
            later = sum(min(fair, len(other) + len(value) + 4) for other, value, _ in notes[place + 1 :])
            share = max(room - later, 24) if room >= 40 else room
            if min(room, share) < len(name) + 7:
                break
            note = fit([("  " if place else "   ", ""), (clip(f"{name}={text}", share - 3), f"italic {role}")], room)
            line += note
            room -= width_of(note)
        return line

    def _code(self, number: int) -> Line:
        listing = self.run.listing(self.file)
        pieces = listing.pieces(number)
        if self.columns >= _NARROW or not pieces:
            return pieces
        # Half the indentation shows the structure as well, and leaves room for the code.
        (text, role), *rest = pieces
        return [(text[(len(text) - len(text.lstrip(" "))) // 2 :], role), *rest]

    def plain(self, index: int) -> str:
        return self.run.listing(self.file).text(index + 1)

    def tint(self, index: int) -> str:
        if (self.file, index + 1) == (self.run.frame.file, self.run.frame.line):
            return "on-caller" if self.run.level else "on-failure" if self._raising else "on-line"
        if index == self.cursor:
            return "on-cursor" if self.has_focus else "on-idle"
        if (self.file, index + 1) == self.divergence:
            return "on-differs"
        return "on-block" if self._in_block(index + 1) else ""

    @property
    def _raising(self) -> bool:
        return self.run.view.state.exception is not None

    def _in_block(self, number: int) -> bool:
        return number in self._block_lines and self.file == self.run.frame.file

    def choose(self, index: int) -> None:
        self.call_later(self.run_action, "screen.nearest_hit")

    def clicked(self, index: int, x: int, double: bool) -> None:
        if x < self._hits[1] + len(str(self.count)) + 4:
            self.call_later(self.run_action, "screen.breakpoint")
        elif double:
            self.choose(index)

    def resized(self) -> None:
        self.top = -self.room
        self.place(self.cursor, centre=True)
