"""The variables of the selected frame, as a tree."""

from __future__ import annotations

from typing import ClassVar

from textual.binding import Binding, BindingType

from replaytrace.query.results import Frame, Page
from replaytrace.query.run import Run
from replaytrace.query.variables import Node, Path, Tree
from replaytrace.tui.screens.dialogs import Reader
from replaytrace.tui.text import Line
from replaytrace.tui.widgets.rows import Rows

_PAGE = 100


class VariablesPane(Rows):
    """The variables of one run's selected frame."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right", "unfold(True)"),
        Binding("left", "unfold(False)"),
        Binding("space", "choose"),
    ]
    HINTS: ClassVar[tuple[tuple[str, str], ...]] = (
        ("enter", "open"),
        ("y", "why"),
        ("H", "history"),
        ("v V", "change"),
        ("f", "fork"),
    )

    def __init__(self, run: Run) -> None:
        super().__init__("Variables", empty="No variables yet.")
        self.run = run
        self.nodes: list[Node] = []
        self._tree = Tree()
        self._other: Frame | None = None
        self._chosen: Path | None = None
        self._shown: object = None
        self._pointed = False

    @property
    def selected(self) -> Node | None:
        return self.nodes[self.cursor] if self.cursor < len(self.nodes) else None

    def take_pointed(self) -> bool:
        """Whether the user has pointed at a variable since this was last asked."""
        pointed, self._pointed = self._pointed, False
        return pointed

    def on_focus(self) -> None:
        self._pointed = True

    def follow(self, other: Frame | None = None) -> None:
        """Show the run's current moment, marking the values that differ from those of the frame `other`."""
        run = self.run
        if self._shown != (run.moment, run.level):
            self._shown = (run.moment, run.level)
            self._tree.pages.clear()
            self.ui.jobs.drop(self)
        self._other = other
        self.remark = [("≈ approximate", "changed") if run.approximate else ("exact", "dim")]
        self._rebuild()

    def _rebuild(self) -> None:
        self.nodes = self._tree.nodes(self.run, self._other)
        found = next((index for index, node in enumerate(self.nodes) if node.path == self._chosen), None)
        self.place(found or 0)

    @property
    def count(self) -> int:
        return len(self.nodes)

    def line(self, index: int, width: int) -> Line:
        node = self.nodes[index]
        role = "differs" if node.differs else "changed" if node.changed else ""
        line = [
            ("≠" if node.differs else "•" if node.changed else " ", role),
            ("  " * (len(node.path) - 1), ""),
            ("▾ " if node.opened else "▸ " if node.opens else "  ", "dim"),
        ]
        if node.value is None:
            return [*line, (node.label, "dim"), ("  enter replays for them" * (node.fetched is not None), "faint")]
        if node.path in (("raised",), ("returned",)) and node.expression is None:
            ink = "bad" if node.path == ("raised",) else "good"
            return [*line, (f"{node.label} ", f"italic {ink}"), (node.value.text, ink)]
        return [*line, (node.label, f"bold {role}"), (" = ", "dim"), (node.value.text, role or "value")]

    def cursor_moved(self) -> None:
        self._chosen = self.selected.path if self.selected else None
        self._pointed = True

    def clicked(self, index: int, x: int, double: bool) -> None:
        node = self.nodes[index]
        if double != (node.opens or node.value is None):
            self.choose(index)

    def choose(self, index: int) -> None:
        node = self.nodes[index]
        self._chosen = node.path
        if node.opens:
            self.action_unfold(not node.opened)
        elif node.fetched is not None:
            self._fetch(node, node.fetched)
        else:
            self._read(node)

    def action_unfold(self, wanted: bool) -> None:
        """Expand or collapse the row under the cursor."""
        node = self.selected
        if node is None:
            return
        self._chosen = node.path if wanted or node.opened else node.path[:-1] or node.path
        if wanted and node.opens:
            self._tree.opened.add(node.path)
        elif not wanted:
            self._tree.opened.discard(node.path)
        self._rebuild()
        below = self.nodes[self.cursor + 1 : self.cursor + 2]
        if wanted and self.ui.replays and below and below[0].fetched == 0 and below[0].path[:-1] == node.path:
            self._fetch(below[0], 0)

    def _fetch(self, more: Node, start: int) -> None:
        run, expression, path = self.run, more.expression, more.path[:-1]
        if expression is None:
            self.ui.tell("No expression reaches this value, so a replay cannot fetch the rest of it.")
            return
        moment, frame = run.moment, -1 - run.level
        # The first page starts again from 0, because the log's items may be stale or in another order.
        known = self._tree.pages.get(path, ((), 0))[0]

        def done(page: Page) -> None:
            self._tree.pages[path] = (known + page.children, page.total)
            cursor = self.cursor
            self._rebuild()
            self.place(cursor)
            self.cursor_moved()

        self.ui.jobs.start(
            self,
            "expand",
            f"Replaying for {expression}",
            lambda job: job.ask(run.session).expand(
                expression, moment, len(known), start - len(known) + _PAGE, frame=frame
            ),
            done,
        )

    def _read(self, node: Node) -> None:
        assert node.value is not None
        run, expression, kind = self.run, node.expression, node.value.type

        def show(text: str) -> None:
            self.app.push_screen(Reader(expression or node.label, [(kind, text)]))

        if not node.value.cut or expression is None:
            show(node.value.text)
            return
        moment, frame = run.moment, -1 - run.level
        self.ui.jobs.start(
            self,
            "expand",
            f"Replaying for {expression}",
            lambda job: job.ask(run.session).eval(expression, moment, frame=frame)[0],
            lambda result: show(result.value or result.error or ""),
        )
