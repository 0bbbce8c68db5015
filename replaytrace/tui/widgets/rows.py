"""The widgets that every pane is built on. They draw only the lines in view, and never ask for a new layout."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from threading import Event
from typing import ClassVar, cast

from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from replaytrace.tui.interfaces import Application
from replaytrace.tui.text import Line, Piece, fit, paragraph, width_of


class Connected(Widget):
    """A widget that can reach the application, and whose jobs are cancelled when the widget is removed."""

    @property
    def ui(self) -> Application:
        return cast(Application, self.app)

    def on_unmount(self) -> None:
        self.ui.jobs.drop(self)


class Drawn(Connected):
    """A widget made of `Line`s. It has no border or padding, and so can do without Textual's drawing of them."""

    ALLOW_SELECT = False
    columns = 0
    """The width while it is being drawn. Textual works out its size and style anew each time they are asked for."""
    _base = Style()

    def render_lines(self, crop: Region) -> list[Strip]:
        """Draw the lines in view, reading the size and style once for all of them."""
        self.columns, self._base, self._palette = self.size.width, self.rich_style, self.ui.palette
        self.prepare()
        strips = [self.render_line(y) for y in crop.line_range]
        background = self.background_colors[1]
        for line_filter in self.get_line_filters():
            strips = [strip.apply_filter(line_filter, background) for strip in strips]
        return strips if crop.column_span == (0, self.columns) else [strip.crop(*crop.column_span) for strip in strips]

    def prepare(self) -> None:
        """Called once before the lines of a frame are drawn."""

    def draw(self, line: Line, width: int | None = None, tint: str = "", end: Piece | None = None) -> Strip:
        """Turn a line into a Textual strip, with `tint` as its background and `end` in an extra last cell."""
        return self._palette.strip(tuple(line), self.columns if width is None else width, self._base, tint, end)


class Rows(Drawn, can_focus=True):
    """A list of any length under an optional heading, with a cursor. Subclasses give `count` and `line`."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "cursor(-1)", show=False),
        Binding("down", "cursor(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home", "edge(False)", show=False),
        Binding("end", "edge(True)", show=False),
        Binding("shift+left", "pan(-16)", show=False),
        Binding("shift+right", "pan(16)", show=False),
        Binding("enter", "choose", show=False),
    ]
    HINTS: ClassVar[tuple[tuple[str, str], ...]] = (("enter", "go there"),)
    """What the footer adds while this pane has the focus."""
    CLICK_CHOOSES: ClassVar[bool] = True
    """Whether a single click acts like Enter. Otherwise it takes a double click."""

    def __init__(self, heading: str | None = None, *, empty: str = "", id: str | None = None) -> None:
        super().__init__(id=id)
        self.heading: Line | None = None if heading is None else [(heading, "")]
        self.remark: Line = []
        self.empty = empty
        self.cursor = 0
        self.top = 0
        self.left = 0
        self.always_show_cursor = False

    @property
    @abstractmethod
    def count(self) -> int:
        """The number of rows."""

    @abstractmethod
    def line(self, index: int, width: int) -> Line:
        """Return the text of a row."""

    def plain(self, index: int) -> str:
        """Return the text of a row that a search looks in."""
        return "".join(text for text, _ in self.line(index, 2000))

    def find(self, text: str, cancel: Event) -> Callable[[], object] | None:
        """In a worker, look for the next row that holds a text. Return a function that goes there, or None."""
        start = self.cursor + 1
        for index in chain(range(start, self.count), range(min(start, self.count))):
            if cancel.is_set() or text.lower() in self.plain(index).lower():
                return partial(self._go_to, index)
        return None

    def _go_to(self, index: int) -> None:
        self.place(index, margin=2, centre=True)
        self.cursor_moved()

    def choose(self, index: int) -> None:
        """Handle Enter on a row."""

    def clicked(self, index: int, x: int, double: bool) -> None:
        """Handle a click at column `x` of a row."""
        if double or self.CLICK_CHOOSES:
            self.choose(index)

    def cursor_moved(self) -> None:
        """Handle the user's moving the cursor."""

    def tint(self, index: int) -> str:
        """Return the role of a row's background."""
        return "on-cursor" if index == self.cursor and (self.has_focus or self.always_show_cursor) else ""

    @property
    def head_height(self) -> int:
        return 0 if self.heading is None else 1

    @property
    def room(self) -> int:
        return max(1, self.size.height - self.head_height)

    def head(self, y: int, width: int) -> Line:
        """Return line `y` of the heading."""
        ink = "accent" if self.has_focus else "faint"
        remark = fit([(" ", ""), *self.remark, (" ", "")], width * 2 // 3) if self.remark else []
        title = [(text, role or ("bold accent" if self.has_focus else "bold")) for text, role in self.heading or []]
        start = fit([("─ ", ink), *title, (" ", "")], width - width_of(remark) - 1)
        return [*start, ("─" * (width - width_of(start) - width_of(remark) - 1), ink), *remark, ("─", ink)]

    def place(self, index: int, margin: int = 0, centre: bool = False) -> None:
        """Put the cursor on a row and scroll just enough to show it, or to the middle if it was out of view."""
        self.cursor = max(0, min(index, self.count - 1))
        margin = min(margin, (self.room - 1) // 2)
        if centre and not self.top <= self.cursor < self.top + self.room:
            self.top = self.cursor - self.room // 2
        self.scroll_rows(min(max(self.top, self.cursor + margin + 1 - self.room), self.cursor - margin))

    def scroll_rows(self, top: int) -> None:
        """Scroll so that row `top` is the first in view, as far as the list allows."""
        self.top = max(0, min(top, self.count - self.room))
        self.refresh()

    def prepare(self) -> None:
        self._head, self._count, room = self.head_height, self.count, self.room
        length = max(1, room * room // self._count) if self._count > room else 0
        start = round(self.top * (room - length) / (self._count - room)) if length else 0
        self._thumb = range(start, start + length)

    def render_line(self, y: int) -> Strip:
        """Draw one line of the pane: the heading, a row with the scroll bar, or the text for an empty list."""
        width = self.columns
        if y < self._head:
            return self.draw(self.head(y, width))
        y -= self._head
        if not self._count:
            advice = paragraph(self.empty, width - 1, "dim", indent=1)
            return self.draw(advice[y] if y < len(advice) else [])
        index, inner = self.top + y, width - 1 + self.left
        if index >= self._count:
            return self.draw([])
        strip = self.draw(self.line(index, inner), inner, self.tint(index), ("▐" if y in self._thumb else " ", "faint"))
        return strip.crop(self.left) if self.left else strip

    def action_cursor(self, by: int) -> None:
        """Move the cursor down by some rows, or up if `by` is negative."""
        self.place(self.cursor + by)
        self.cursor_moved()

    def action_page(self, by: int) -> None:
        self.scroll_rows(self.top + by * self.room)
        self.action_cursor(by * self.room)

    def action_edge(self, last: bool) -> None:
        """Move the cursor to the first or last row."""
        self.action_cursor(self.count if last else -self.count)

    def action_pan(self, by: int) -> None:
        self.left = max(0, self.left + by)
        self.refresh()

    def action_choose(self) -> None:
        """Choose the row under the cursor."""
        if self.cursor < self.count:
            self.choose(self.cursor)

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is None or (y := offset.y - self.head_height) < 0:
            return
        if offset.x == self.size.width - 1 and self.count > self.room:
            self.scroll_rows(y * (self.count - self.room) // max(1, self.room - 1))
        elif self.top + y < self.count:
            self.place(self.top + y)
            self.cursor_moved()
            self.clicked(self.cursor, offset.x + self.left, event.chain > 1)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_rows(self.top + 3)

    def on_mouse_scroll_up(self) -> None:
        self.scroll_rows(self.top - 3)

    def on_resize(self) -> None:
        self.resized()

    def resized(self) -> None:
        """Handle a change of size, keeping the cursor in view."""
        self.place(self.cursor)


@dataclass(frozen=True, slots=True)
class Entry:
    """A row, and what Enter does on it."""

    line: Line
    action: Callable[[], object] | None = None


class Entries(Rows):
    """Rows that are laid out together for the width at hand, and again when it changes."""

    def __init__(self, heading: str | None = None, *, empty: str = "", id: str | None = None) -> None:
        super().__init__(heading, empty=empty, id=id)
        self.entries: list[Entry] = []
        self._build: Callable[[int], list[Entry]] = lambda width: []

    def fill(self, build: Callable[[int], list[Entry]], cursor: int | None = 0) -> None:
        """Replace the rows by those that `build` makes for a width. A `cursor` of None stays where it is."""
        self._build = build
        self.entries = build(self.size.width - 1 if self.size.width else 79)
        self.place(self.cursor if cursor is None else cursor)

    def say(self, message: str) -> None:
        """Replace the rows by a message."""
        self.empty = message
        self.fill(lambda width: [])

    @property
    def count(self) -> int:
        return len(self.entries)

    def line(self, index: int, width: int) -> Line:
        return self.entries[index].line

    def choose(self, index: int) -> None:
        if action := self.entries[index].action:
            action()

    def resized(self) -> None:
        self.fill(self._build, None)
