"""One-line strips: a banner, the drawer's tabs, and the footer of keys."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from textual import events
from textual.strip import Strip

from replaytrace.tui import keys
from replaytrace.tui.text import Line, spread, width_of
from replaytrace.tui.widgets.rows import Drawn


class Banner(Drawn):
    """Text on the left and on the right of one line."""

    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self._parts: tuple[Line, Line] = ([], [])
        self._sentences: Line = []

    def add_sentences(self, sentences: Line) -> None:
        """Give each sentence a line below the first. One that is too long loses its middle, and keeps its end."""
        self._sentences = sentences
        self.styles.height = 1 + len(sentences)

    def show(self, left: Line, right: Line | None = None) -> None:
        """Set the text."""
        parts = ([(" ", ""), *left], [*right, (" ", "")] if right else [])
        if parts != self._parts:
            self._parts = parts
            self.refresh()

    def render_line(self, y: int) -> Strip:
        """Draw the text."""
        width = self.size.width
        if not 0 < y <= len(self._sentences):
            return self.draw(spread(*self._parts, width))
        text, role = self._sentences[y - 1]
        end = text[-width // 3 :] if width_of([(text, role)]) > width - 2 else ""
        return self.draw(spread([(f" {text}", role)], [(f"{end} ", role)], width))


class _Buttons(Drawn):
    """A line whose parts can be clicked."""

    def __init__(self) -> None:
        super().__init__()
        self._targets: list[tuple[range, Callable[[], object]]] = []

    def lay_out(self, parts: Sequence[tuple[Line, Callable[[], object] | None]]) -> Strip:
        self._targets = []
        line: Line = []
        stop = 0
        for part, action in parts:
            start, stop = stop, stop + width_of(part)
            line += part
            if action is not None:
                self._targets.append((range(start, stop), action))
        return self.draw(line)

    def on_click(self, event: events.Click) -> None:
        for columns, action in self._targets:
            if event.x in columns:
                action()
                return


class TabBar(_Buttons):
    """The drawer's row of tab titles."""

    def __init__(self, titles: dict[str, str], choose: Callable[[str], object]) -> None:
        super().__init__()
        self.titles = titles
        self.current = ""
        self.lit = False
        self._choose = choose

    def render_line(self, y: int) -> Strip:
        """Draw the titles, shortened to fit."""
        width = self.size.width
        ink = "accent" if self.lit else "faint"
        # Where room is short the gaps go first, and then the ends of the longer titles.
        layouts = (self._tabs(gap, letters) for gap, letters in ((" ", 20), *(("", n) for n in range(12, 0, -1))))
        tabs = next((tabs for tabs in layouts if sum(map(width_of, tabs)) <= width), self._tabs("", 0))
        rest = max(0, width - sum(map(width_of, tabs)))
        parts = [(tab, partial(self._choose, key)) for tab, key in zip(tabs, self.titles, strict=True)]
        return self.lay_out([*parts, ([(" ".ljust(rest, "─")[:rest], ink)], None)])

    def _tabs(self, gap: str, letters: int) -> list[Line]:
        return [
            [(f" {key}{gap}{title} ", "bold accent on-cursor" if self.lit else "bold on-idle")]
            if key == self.current
            else [(f" {key}{gap}", "accent"), (title[:letters] + gap, "dim")]
            for key, title in self.titles.items()
        ]


class KeyBar(_Buttons):
    """The footer: as many key hints as fit, and always those for help and quitting."""

    def __init__(self) -> None:
        super().__init__()
        self._hints: Sequence[tuple[str, str]] = ()
        self._typing = False

    def show(self, hints: Sequence[tuple[str, str]], typing: bool) -> None:
        """Each hint is keys, separated by spaces, and a word. While the user is typing, letters are no commands."""
        if (hints, typing) != (self._hints, self._typing):
            self._hints, self._typing = hints, typing
            self.refresh()

    def render_line(self, y: int) -> Strip:
        """Draw the hints that fit."""
        last = [
            self._hint("f1" if self._typing else "?", "help"),
            self._hint("ctrl+q" if self._typing else "q", "quit"),
        ]
        room = self.size.width - sum(width_of(part) for hint in last for part, _ in hint)
        parts: list[tuple[Line, Callable[[], object] | None]] = []
        for pressed, label in self._hints:
            hint = self._hint(pressed, label)
            if (size := sum(width_of(part) for part, _ in hint)) > room:
                break
            parts += hint
            room -= size
        return self.lay_out([*parts, ([(" " * room, "")], None), *last[0], *last[1]])

    def _hint(self, pressed: str, label: str) -> list[tuple[Line, Callable[[], object] | None]]:
        def press(key: str) -> Callable[[], object]:
            return lambda: self.app.post_message(events.Key(keys.event_name(key), key if len(key) == 1 else None))

        each = pressed.split()
        parts = [([(f" {keys.name(key)}", "bold accent")], press(key)) for key in each]
        return [*parts, ([(f" {label} ", "")], press(each[0]))]
