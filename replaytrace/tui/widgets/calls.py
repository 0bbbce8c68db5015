"""The call tree, opened down to the current call."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from threading import Event
from typing import ClassVar

from textual.binding import Binding, BindingType

from replaytrace.query.calls import CallRow, CallTree, Window, signature
from replaytrace.query.results import Call, Moment
from replaytrace.query.run import Run
from replaytrace.tui.text import Line, clip, duration, spread
from replaytrace.tui.widgets.drawer import Tab
from replaytrace.tui.widgets.rows import Rows


class CallsPane(Rows, Tab):
    """The call tree of the run that keys act on."""

    TITLE = "Calls"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right", "unfold(True)"),
        Binding("left", "unfold(False)"),
        Binding("space", "flip"),
    ]
    HINTS: ClassVar[tuple[tuple[str, str], ...]] = (
        ("enter", "go to the call"),
        ("right left", "open, close"),
        ("f", "fork: another result"),
    )

    def __init__(self) -> None:
        super().__init__(empty="Reading the calls…")
        self._run: Run | None = None
        self._tree: CallTree
        self._rows: list[CallRow] = []
        self._stack: list[int] = []

    @property
    def selected(self) -> Call | None:
        return self._rows[self.cursor].call if self._rows else None

    def follow(self) -> None:
        run = self.debugger.run
        stack = [frame.call_id for frame in run.view.state.stack]
        if run is not self._run:
            self._run, self._tree, self._rows = run, run.session.call_tree(), []
        elif stack == self._stack:
            return
        tree, self._stack = self._tree, stack
        done = partial(self._reveal, opened=stack, call_id=stack[-1])
        self.ui.jobs.start(self, "calls", "Reading calls", lambda job: tree.reach(stack, job.cancel), done)

    def find(self, text: str, cancel: Event) -> Callable[[], object] | None:
        """Search every call of the run, and not only those that have been read."""
        tree, selected = self._tree, self.selected
        path = tree.find(text, selected.call_id if selected else -1, cancel)
        return None if path is None else partial(self._reveal, tree.reach(path, cancel), path[:-1], path[-1])

    def _reveal(self, windows: dict[int, Window], opened: list[int], call_id: int) -> None:
        self._tree.windows.update(windows)
        self._tree.opened.update(opened)
        self._rebuild(call_id)

    def _rebuild(self, call_id: int | None = None) -> None:
        self._rows = self._tree.rows()
        found = (index for index, row in enumerate(self._rows) if row.call and row.call.call_id == call_id)
        self.place(next(found, self.cursor), margin=2, centre=True)

    @property
    def count(self) -> int:
        return len(self._rows)

    def _indent(self, row: CallRow) -> int:
        # In a deep recursion the tree slides left, so that the rows near the cursor stay readable.
        return 2 * max(0, row.depth - max(0, self._rows[self.cursor].depth - 10))

    def line(self, index: int, width: int) -> Line:
        row, indent = self._rows[index], " " * (1 + self._indent(self._rows[index]))
        call = row.call
        if call is None:
            return [(f"{indent}  … {'later' if row.later else 'earlier'} calls", "dim")]
        window = self._tree.windows.get(call.call_id)
        childless = call.last_step == call.call_id or (window is not None and not window.calls)
        marker = "  " if childless else "▾ " if call.call_id in self._tree.opened else "▸ "
        role = "bold changed" if call.call_id == self._stack[-1] else "bold" if call.call_id in self._stack else ""
        line = [(indent + marker, "dim"), (call.code.function, role)]
        if call.code.function == "<module>":
            line.append((f" {self._tree.trace.short(call.code.file)}", "dim"))
        else:
            line.append((f"({clip(signature(call), max(12, width // 2 - len(call.code.function)))})", "dim"))
        if call.ok is None:
            line.append((" never ended", "italic changed"))
        elif not call.ok:
            line.append((f" ✗ {call.result.text if call.result else 'raised'}", "bad"))
        elif call.result is not None and call.result.text != "None":
            line += [(" → ", "dim"), (call.result.text, "value")]
        return spread(line, [(duration(call.duration_ms) if call.duration_ms >= 10 else "", "dim")], width)

    def clicked(self, index: int, x: int, double: bool) -> None:
        if self._rows[index].call and x <= 2 + self._indent(self._rows[index]):
            self.action_flip()
        else:
            self.choose(index)

    def choose(self, index: int) -> None:
        row = self._rows[index]
        if (call := row.call) is not None:
            self.debugger.jump(lambda: Moment(call.call_id))
        else:
            self._read(row.parent, self._tree.next_page if row.later else self._tree.previous_page)

    def _read(self, parent: int, page: Callable[[int], Window]) -> None:
        tree = self._tree

        def done(window: Window) -> None:
            tree.windows[parent] = window
            self._rebuild()

        self.ui.jobs.start(self, "calls", "Reading calls", lambda job: page(parent), done, wait=0.02)

    def action_flip(self) -> None:
        if call := self.selected:
            self.action_unfold(call.call_id not in self._tree.opened)

    def action_unfold(self, wanted: bool) -> None:
        """Expand or collapse the call under the cursor."""
        if (call := self.selected) is None:
            return
        if not wanted:
            was_open = call.call_id in self._tree.opened
            self._tree.opened.discard(call.call_id)
            self._rebuild(None if was_open else self._rows[self.cursor].parent)
            return
        self._tree.opened.add(call.call_id)
        if call.call_id in self._tree.windows:
            self._rebuild()
        else:
            self._read(call.call_id, self._tree.first_page)
