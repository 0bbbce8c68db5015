"""Small dialogs: ask for a line, pick from a list, read a text."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from replaytrace.query.text import printable
from replaytrace.tui.text import Line, paragraph
from replaytrace.tui.widgets.rows import Entries, Entry


def box(title: str, keys: str, classes: str = "") -> Vertical:
    """Return a dialog's frame, with a title above and a reminder of its keys below."""
    made = Vertical(classes=f"box {classes}")
    made.border_title = Content(printable(title))
    made.border_subtitle = Content(keys)
    return made


class Dialog[T](ModalScreen[T | None]):
    """A modal screen that closes with its answer, or with None on Escape."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss(None)")]

    def show_problem(self, message: str) -> None:
        """Show what is wrong with the answer. An empty message hides the last one."""
        problem = self.query_one(".problem", Static)
        problem.update(printable(message, keep="\n"))
        problem.display = bool(message)


class Prompt(Dialog[str]):
    """Asks for a line of text. `check` returns a message if the text is not acceptable."""

    def __init__(self, title: str, hint: str, value: str = "", check: Callable[[str], str | None] | None = None):
        super().__init__()
        self._title, self._hint, self._value, self._check = title, hint, value, check

    def compose(self) -> ComposeResult:
        with box(self._title, "enter accepts · esc cancels"):
            yield Input(self._value, compact=True)
            yield Static(printable(self._hint), markup=False, classes="hint")
            yield Static(markup=False, classes="problem")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        text = event.value.strip()
        if problem := text and self._check and self._check(text):
            self.show_problem(problem)
        else:
            self.dismiss(text)


@dataclass(frozen=True)
class Choice[T]:
    """One row of a `Picker`, and the value that choosing the row gives."""

    line: Line
    value: T
    name: str = ""
    """What typing is matched against; the whole line by default."""


class Picker[T](Dialog[T]):
    """Asks for one of a list, which typing narrows. `typed` can make a choice of the typed text itself."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "cursor(-1)"),
        Binding("down", "cursor(1)"),
        Binding("pageup", "cursor(-10)"),
        Binding("pagedown", "cursor(10)"),
    ]

    def __init__(
        self,
        title: str,
        choices: Sequence[Choice[T]],
        hint: str = "Type to narrow the list",
        typed: Callable[[str], Choice[T] | None] | None = None,
    ) -> None:
        super().__init__()
        self._title, self._choices, self._hint, self._typed = title, choices, hint, typed
        self._list = Entries(empty="Nothing matches.")
        self._list.can_focus = False
        self._list.always_show_cursor = True

    def compose(self) -> ComposeResult:
        with box(self._title, "↑↓ choose · enter accepts · esc cancels"):
            yield Input(placeholder=self._hint, compact=True)
            yield self._list

    def on_mount(self) -> None:
        self._list.styles.height = max(2, min(len(self._choices) + 1, self.app.size.height - 10, 24))
        self._narrow("")

    def on_input_changed(self, event: Input.Changed) -> None:
        self._narrow(event.value.strip())

    def _narrow(self, text: str) -> None:
        def name(choice: Choice[T]) -> str:
            return choice.name or "".join(part for part, _ in choice.line)

        found = [choice for choice in self._choices if all(w in name(choice).lower() for w in text.lower().split())]
        found.sort(key=lambda choice: name(choice) != text)
        if text and self._typed and not (found and name(found[0]) == text) and (extra := self._typed(text)):
            found.insert(0, extra)
        entries = [Entry([(" ", ""), *choice.line], partial(self._pick, choice.value)) for choice in found]
        self._list.fill(lambda width: entries)

    def _pick(self, value: T) -> None:
        self.dismiss(value)

    def on_input_submitted(self) -> None:
        self._list.action_choose()

    def action_cursor(self, by: int) -> None:
        """Move the list's cursor, while the prompt keeps the focus."""
        self._list.action_cursor(by)


class Page(Entries):
    """Text to scroll through, with no cursor."""

    def tint(self, index: int) -> str:
        return ""

    def action_cursor(self, by: int) -> None:
        self.scroll_rows(self.top + by)

    def action_page(self, by: int) -> None:
        self.scroll_rows(self.top + by * self.room)


class Reader(Dialog[None]):
    """Shows labelled texts of any length."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("q,?", "dismiss(None)"), Binding("c", "copy")]
    KEYS = "↑↓ scroll · c copies · esc closes"

    def __init__(self, title: str, sections: Sequence[tuple[str, str]]) -> None:
        super().__init__()
        self._title, self._sections = title, sections
        self._page = Page()

    def compose(self) -> ComposeResult:
        with box(self._title, self.KEYS, "wide"):
            yield self._page

    def on_mount(self) -> None:
        self._page.fill(self._entries)

    def _entries(self, width: int) -> list[Entry]:
        lines = self.lines(width)
        self._page.styles.height = max(1, min(len(lines), self.app.size.height - 2))
        return [Entry(line) for line in lines]

    def lines(self, width: int) -> list[Line]:
        """Lay out the texts for a width."""
        lines: list[Line] = []
        for label, text in self._sections:
            lines += [[(label, "bold accent")], *paragraph(text, width, indent=2)]
        return lines

    def action_copy(self) -> None:
        self.app.copy_to_clipboard("\n\n".join(printable(text, keep="\n\t") for _, text in self._sections))
        self.notify("Copied.", timeout=2)
