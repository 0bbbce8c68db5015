"""The form that asks what a fork should change."""

from __future__ import annotations

from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input, Static
from textual.widgets.input import Selection

from replaytrace.errors import ReplaytraceError
from replaytrace.query.changes import ForkChange
from replaytrace.query.forking import Form
from replaytrace.query.text import printable
from replaytrace.tui.screens.dialogs import Dialog, box
from replaytrace.tui.widgets.rows import Entries, Entry


class ForkForm(Dialog[ForkChange]):
    """Shows a `Form`, and closes with the change that the user filled in."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,shift+tab", "pick(-1)"),
        Binding("down,tab", "pick(1)"),
        Binding("enter", "submit", priority=True),
        Binding("ctrl+l", "live"),
    ]

    def __init__(self, form: Form) -> None:
        super().__init__()
        self.form = form
        self._list = Entries()
        self._list.can_focus = False
        self._list.always_show_cursor = True
        self._input = Input(compact=True, select_on_focus=False)

    def compose(self) -> ComposeResult:
        with box(f"Fork at {self.form.where}", "↑↓ choose · enter forks · esc cancels"):
            yield self._list
            yield self._input
            yield Static(markup=False, classes="hint", id="about")
            yield Static(markup=False, classes="hint", id="world")
            yield Static(markup=False, classes="problem")

    def on_mount(self) -> None:
        self._list.styles.height = len(self.form.options) + 1
        self._show(self.form.chosen)
        self.show_problem(self.form.problem)

    def _show(self, chosen: int) -> None:
        form = self.form
        form.chosen = chosen % len(form.options)
        entries = [
            Entry(
                [(" ● " if index == form.chosen else " ○ ", "accent"), (option.title, "")], partial(self._show, index)
            )
            for index, option in enumerate(form.options)
        ]
        self._list.fill(lambda width: entries, form.chosen)
        option = form.options[form.chosen]
        self._input.display = option.text is not None
        self._input.value = printable(option.text or "")
        self._input.cursor_position = len(self._input.value)
        if option.kind == "set" and (value := self._input.value.partition("= ")[2]):
            # Typing replaces the old value and keeps the name.
            self._input.selection = Selection(len(self._input.value) - len(value), len(self._input.value))
        self.set_focus(self._input if self._input.display else None)
        self.query_one("#about", Static).update(printable(option.hint))
        world = self.query_one("#world", Static)
        world.set_class(form.live, "warning")
        world.update(
            "LIVE: it may really write files, connect and run commands. ^l turns that off."
            if form.live
            else "Sandboxed, on the recorded inputs. ^l lets it reach the real world."
        )
        self.show_problem("")

    def _keep_text(self) -> None:
        option = self.form.options[self.form.chosen]
        if option.text is not None:
            option.text = self._input.value

    def action_pick(self, by: int) -> None:
        self._keep_text()
        self._show(self.form.chosen + by)

    def action_live(self) -> None:
        self.form.live = not self.form.live
        self.action_pick(0)

    def action_submit(self) -> None:
        self._keep_text()
        try:
            self.dismiss(self.form.change())
        except ReplaytraceError as error:
            self.show_problem(str(error))
