"""The tabbed panes under the source."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, cast

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widgets import Input

from replaytrace.query.text import count
from replaytrace.tui.interfaces import Debugger
from replaytrace.tui.text import Line
from replaytrace.tui.widgets.bars import TabBar
from replaytrace.tui.widgets.rows import Connected, Entries, Rows


class Tab(Connected):
    """A pane that belongs to a screen with a run in it."""

    TITLE: ClassVar[str] = ""

    @property
    def debugger(self) -> Debugger:
        return cast(Debugger, self.screen)

    def follow(self) -> None:
        """Update the pane, after the moment has changed or the pane has come into view."""

    def enter(self) -> None:
        """Take the focus."""
        self.focus()


class Console(Tab):
    """A pane with a prompt, and the results above the prompt."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("up", "recall(-1)"), Binding("down", "recall(1)")]
    HINTS: ClassVar[tuple[tuple[str, str], ...]] = (
        ("enter", "run"),
        ("up down", "earlier entries"),
        ("tab", "results"),
        ("escape", "back to the source"),
    )

    def __init__(self, placeholder: str, empty: str, heading: str | None = None) -> None:
        super().__init__()
        self.input = Input(placeholder=placeholder, compact=True)
        self.results = Entries(heading, empty=empty)
        self._entered: list[str] = []
        self._recalled = 0

    def compose(self) -> ComposeResult:
        # The input comes first for the Tab key, and is docked below.
        yield self.input
        yield self.results

    def enter(self) -> None:
        self.screen.set_focus(self.input)  # At once, so that the very next key is text.

    @abstractmethod
    def submit(self, text: str) -> None:
        """Handle the text that the user entered."""

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        if text := event.value.strip():
            self._entered.append(text)
            self._recalled = len(self._entered)
            self.submit(text)

    def action_recall(self, by: int) -> None:
        self._recalled = max(0, min(self._recalled + by, len(self._entered)))
        self.input.value = [*self._entered, ""][self._recalled]
        self.input.cursor_position = len(self.input.value)


class Drawer(Vertical):
    """A row of tabs, of which one is open."""

    def __init__(self, tabs: dict[str, Tab], choose: Callable[[str], object]) -> None:
        """Tabs go by their key. The first is open."""
        super().__init__()
        self.tabs = tabs
        self._bar = TabBar({key: tab.TITLE for key, tab in tabs.items()}, choose)
        self.open(next(iter(tabs.values())))

    def compose(self) -> ComposeResult:
        yield self._bar
        yield from self.tabs.values()

    @property
    def current(self) -> Tab:
        return self.tabs[self._bar.current]

    def open(self, wanted: Tab) -> None:
        """Show one tab and hide the others."""
        for key, tab in self.tabs.items():
            tab.display = tab is wanted
            if tab is wanted:
                self._bar.current = key
        self._bar.refresh()

    def light(self, lit: bool) -> None:
        """Highlight the row of tabs, to show that the drawer has the focus."""
        if lit != self._bar.lit:
            self._bar.lit = lit
            self._bar.refresh()


class EventList(Rows, Tab):
    """Rows in the order of the run, with a rule between what has happened and what is to come."""

    past = 0
    """How many rows lie before the moment."""

    @property
    @abstractmethod
    def total(self) -> int:
        """The number of items."""

    def item(self, row: int) -> int | None:
        """Return the index of the item that a row shows, or None for the rule."""
        return None if row == self.past else row - (row > self.past)

    @property
    def count(self) -> int:
        return self.total + (self.past < self.total)

    def advance(self, past: int) -> None:
        """Put the rule after the first `past` items, and scroll to it unless the pane has the focus."""
        chosen = self.item(self.cursor)
        self.past = past
        if self.has_focus and chosen is not None:
            self.place(chosen + (chosen >= past))
        else:
            self.scroll_rows(past + 1 - self.room)
            self.place(past - 1)

    def resized(self) -> None:
        self.scroll_rows(self.past + 1 - self.room)
        self.place(self.cursor)

    def rule(self, noun: str, width: int) -> Line:
        """Return the rule, which counts the items that are still to come."""
        return [(f" ┄┄ now; {count(self.total - self.past, noun)} to come ".ljust(width, "┄")[:width], "faint")]
