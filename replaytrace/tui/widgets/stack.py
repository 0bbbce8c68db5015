"""The stack, innermost frame first."""

from __future__ import annotations

from typing import ClassVar

from replaytrace.query.run import Run
from replaytrace.tui.text import Line, spread, width_of
from replaytrace.tui.widgets.rows import Rows


class StackPane(Rows):
    """The frames of the current thread."""

    CLICK_CHOOSES = False
    HINTS: ClassVar[tuple[tuple[str, str], ...]] = (("u d", "frame"), ("enter", "go to that call"))

    def __init__(self, run: Run) -> None:
        super().__init__("Stack")
        self.run = run

    def follow(self) -> None:
        """Show the run's current stack, with the cursor on the selected frame."""
        trace, thread = self.run.trace, self.run.view.state.thread
        self.remark = [(trace.threads.get(thread, f"thread {thread}"), "dim")] if len(trace.threads) > 1 else []
        self.place(self.run.level)

    @property
    def count(self) -> int:
        return len(self.run.view.state.stack)

    def line(self, index: int, width: int) -> Line:
        frame = self.run.view.state.stack[-1 - index]
        selected = index == self.run.level
        left = [("▶ " if selected else "  ", "changed" if not index else "good"), (frame.function, "bold" * selected)]
        file = self.run.trace.short(frame.file)
        places = (f"{file}:{frame.line}", f"{file.rpartition('/')[2]}:{frame.line}")
        place = next((text for text in places if len(text) < width - width_of(left)), f":{frame.line}")
        return spread(left, [(place, "dim")], width)

    def cursor_moved(self) -> None:
        self.call_later(self.run_action, f"screen.select_frame({self.cursor})")

    def choose(self, index: int) -> None:
        self.call_later(self.run_action, "screen.enter_frame")
