"""What the full screens share: a banner, a status line, a footer, help, and Escape."""

from __future__ import annotations

import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

from textual.screen import Screen
from textual.widgets import Input

from replaytrace.query.text import printable
from replaytrace.tui.keys import Key
from replaytrace.tui.screens.dialogs import Dialog
from replaytrace.tui.screens.help import Help
from replaytrace.tui.text import Line
from replaytrace.tui.widgets.bars import Banner, KeyBar
from replaytrace.tui.widgets.rows import Connected

_SPINNER = "◐◓◑◒"
_SHOW_WORK_AFTER = 0.2


class BaseScreen(Screen[None], Connected):
    """A full screen. Subclasses supply the text of the status line and the footer."""

    TABLES: ClassVar[dict[str, tuple[Key, ...]]] = {}
    """The screen's keys, under the headings of its help."""
    ABOUT: ClassVar[list[tuple[str, str]]] = []
    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self.banner = Banner("banner")
        self.status = Banner("status")
        self.footer = KeyBar()
        self.notice: Line = []

    @property
    def typing(self) -> bool:
        return isinstance(self.focused, Input) and bool(self.focused.value)

    @abstractmethod
    def resting_status(self) -> tuple[Line, Line]:
        """Return the left and right text of the status line, for when there is no notice and no work."""

    @abstractmethod
    def hints(self) -> Sequence[tuple[str, str]]:
        """Return the footer's hints, each as keys and a label, most useful first."""

    def on_mount(self) -> None:
        self.set_interval(0.15, self.show_status)

    def on_descendant_focus(self) -> None:
        self.footer.show(self.hints(), typing=isinstance(self.focused, Input))

    def tell(self, message: str, role: str = "changed") -> None:
        """Show a message in the status line until the next move, or in a toast if it is too long."""
        if len(message) > self.size.width - 4 or "\n" in message:
            self.notify(printable(message, keep="\n"), severity="warning", timeout=12, markup=False)
        else:
            self.notice = [(message, role)]
            self.show_status()
            self.status.refresh()

    def show_status(self) -> None:
        """Redraw the status line, with a spinner if a job is taking a while."""
        left, right = self.resting_status()
        now = time.monotonic()
        if working := [job for job in self.ui.jobs.labelled if now - job.began > _SHOW_WORK_AFTER]:
            job = working[-1]
            text = f"{_SPINNER[int(now * 6) % len(_SPINNER)]} {job.label} {job.progress}".rstrip()
            right = [(text, "accent"), (" · esc cancels", "dim")]
        elif self.notice:
            right = []
        self.status.show(self.notice or left, right)

    def cancel_work(self) -> bool:
        """Cancel the newest visible job, and return whether there was one."""
        job = self.ui.jobs.cancel_newest()
        if job is not None:
            self.tell(f"Cancelled: {job.label}.", "dim")
        return job is not None

    def ask[T](self, dialog: Dialog[T], then: Callable[[T], object]) -> None:
        """Open a dialog, and call `then` with the answer unless the dialog is cancelled."""

        def closed(answer: T | None) -> None:
            if answer is not None:
                then(answer)

        self.app.push_screen(dialog, closed)

    def action_help(self) -> None:
        self.app.push_screen(Help(self.TABLES, self.ABOUT))
