"""Where two runs part, in order."""

from __future__ import annotations

from typing import ClassVar

from textual.binding import Binding, BindingType

from replaytrace.query.pair import Pair
from replaytrace.tui.screens.dialogs import Reader
from replaytrace.tui.text import Line, apart, clip, pad, spread
from replaytrace.tui.widgets.drawer import Tab
from replaytrace.tui.widgets.rows import Rows


class DivergencesPane(Rows, Tab):
    """The divergences of two runs. Moving the cursor takes both runs to one."""

    TITLE = "Divergences"
    HINTS: ClassVar[tuple[tuple[str, str], ...]] = (("up down", "divergence"), ("space", "read it in full"))
    BINDINGS: ClassVar[list[BindingType]] = [Binding("space", "read")]

    def __init__(self, pair: Pair) -> None:
        super().__init__(empty="The two runs are the same.")
        self._pair = pair

    def follow(self) -> None:
        self.place(self.cursor if self._pair.index is None else self._pair.index, margin=1)

    @property
    def count(self) -> int:
        return len(self._pair.diff.divergences) + len(self._pair.diff.notices)

    def line(self, index: int, width: int) -> Line:
        diff = self._pair.diff
        if index >= len(diff.divergences):
            return [(" " + diff.notices[index - len(diff.divergences)], "italic changed")]
        found = diff.divergences[index]
        place = f"{found.file.rpartition('/')[2]}:{found.line}" if found.file else ""
        name = clip(found.name, width // 4)
        times = f"{found.count:,} times  " if found.count > 1 else ""
        values = found.a.value, found.b.value
        if found.kind == "input":
            values = self._pair.a.trace.relative(values[0]), self._pair.b.trace.relative(values[1])
        before, after = apart(*values, width - 18 - len(name + times + place))
        left = [
            ("▶" if index == self._pair.index else " ", "differs"),
            (f"{index + 1:>2} ", "dim"),
            (pad(found.kind, 8), "keyword"),
            (f"{name} " if name else "", "bold"),
            (before, "value"),
            (" → ", "dim"),
            (after, "differs"),
        ]
        return spread(left, [(times, "dim"), (place, "accent")], width)

    def tint(self, index: int) -> str:
        return super().tint(index) or ("on-differs" if index == self._pair.index else "")

    def action_read(self) -> None:
        pair = self._pair
        sections = [
            (f"{pair.name(run)}: {found.name or found.kind} at line {side.line}, step {side.step:,}", side.value)
            for found in pair.diff.divergences[self.cursor : self.cursor + 1]
            for run, side in ((pair.a, found.a), (pair.b, found.b))
        ]
        if verdict := pair.verdict:
            sections.append((f"verdict: {verdict.word}", "\n".join([verdict.changes, verdict.reason, *verdict.doubts])))
        self.app.push_screen(Reader("Divergence", sections))

    def cursor_moved(self) -> None:
        self.action_choose()

    def clicked(self, index: int, x: int, double: bool) -> None:
        """Moving the cursor has gone there already."""

    def choose(self, index: int) -> None:
        if index < len(self._pair.diff.divergences):
            self.call_later(self.run_action, f"screen.show_divergence({index})")
