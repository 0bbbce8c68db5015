"""The browser: recordings with their forks, as a tree."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input

from replaytrace.errors import ReplaytraceError
from replaytrace.query import fork_tree
from replaytrace.query.library import read_meta
from replaytrace.query.results import Entry
from replaytrace.query.text import count, short_path, size_text
from replaytrace.tui import keys
from replaytrace.tui.palette import VERDICT_INKS
from replaytrace.tui.screens.base import BaseScreen
from replaytrace.tui.text import Line, age, duration, pad, spread
from replaytrace.tui.widgets.rows import Rows

_OUTCOMES = {"passed": ("✓", "good"), "failed": ("✗", "bad"), "unreadable": ("?", "dim")}
_NOTHING_YET = "There are no recordings here yet. Make one with\n\n    replaytrace record python app.py\n\nand press r."


@lru_cache(maxsize=4096)
def _title(entry_path: str, command: str) -> str:
    """Return a recording's command or, for a fork, which has the same command as its parent, its changes."""
    with suppress(ReplaytraceError):
        return "; ".join((read_meta(entry_path).get("fork") or {}).get("changes") or ()) or command
    return command


def _ending(entry: Entry) -> Line:
    mark, ink = _OUTCOMES.get(entry.outcome, ("…", "changed"))
    verdict = (f"{entry.verdict} " if entry.verdict else "", f"bold {VERDICT_INKS.get(entry.verdict or '', '')}")
    return [verdict, (f"{mark} {entry.summary}", ink)]


def recording_line(entry: Entry) -> Line:
    """Describe a recording in one line: its command, age and outcome."""
    return [
        (pad(_title(entry.path, entry.command), 34), "bold"),
        (f" {age(entry.created):>10}  ", "dim"),
        *_ending(entry),
    ]


class RecordingList(Rows):
    """The list of recordings."""

    CLICK_CHOOSES = False

    def __init__(self) -> None:
        super().__init__("", empty="Looking for recordings…")
        self.always_show_cursor = True
        self.rows: list[tuple[str, Entry]] = []
        self.marked: str | None = None

    @property
    def selected(self) -> Entry | None:
        return self.rows[self.cursor][1] if self.rows else None

    @property
    def count(self) -> int:
        return len(self.rows)

    def _cells(self, left: Line, ending: Line, right: Sequence[str], width: int) -> Line:
        name, steps, when, size = right
        figures = f"{when:>11}{size:>8}" if width < 120 else f"{steps:>13}{when:>12}{size:>9}  {pad(name, 20)}"
        return spread([*spread(left, [], (width - len(figures)) // 2), *ending], [(figures, "dim")], width)

    def head(self, y: int, width: int) -> Line:
        line = self._cells([("  command", "")], [("outcome", "")], ("recording", "steps", "made", "size"), width - 1)
        return [(text, "bold dim") for text, _ in line] if self.rows else []

    def line(self, index: int, width: int) -> Line:
        guide, entry = self.rows[index]
        left = [
            ("● " if entry.path == self.marked else "  ", "differs"),
            (guide, "faint"),
            (_title(entry.path, entry.command) or entry.name, "" if guide else "bold"),
            ("".join(f" #{tag}" for tag in entry.tags), "accent"),
        ]
        figures = (entry.name, f"{entry.steps:,}", age(entry.created), size_text(entry.size))
        return self._cells(left, _ending(entry), figures, width)

    def choose(self, index: int) -> None:
        self.ui.open_recording(self.rows[index][1].path)

    def cursor_moved(self) -> None:
        self.call_later(self.run_action, "screen.describe")


class BrowserScreen(BaseScreen):
    """Lists and searches recordings, and opens or compares them."""

    TABLES: ClassVar[dict[str, tuple[keys.Key, ...]]] = {"Recordings": keys.BROWSING, "Anywhere": keys.ANYWHERE}
    ABOUT: ClassVar[list[tuple[str, str]]] = [
        ("The list", "Enter opens a recording at its failure. Forks stand under the recording that they came from.")
    ]
    BINDINGS: ClassVar[list[BindingType]] = [*keys.bindings(*TABLES.values()), Binding("down", "to_list")]

    def __init__(self) -> None:
        super().__init__()
        self.list = RecordingList()
        self.search = Input(placeholder="Search commands, outcomes, tags and names", compact=True)
        self.search.display = False
        self._entries: list[Entry] = []

    def compose(self) -> ComposeResult:
        yield from (self.banner, self.list, self.search, self.status, self.footer)

    def on_screen_resume(self) -> None:
        self.action_reload()

    def hints(self) -> Sequence[tuple[str, str]]:
        if self.search.has_focus:
            return (("enter", "to the list"), ("escape", "clear"))
        return (("enter", "open"), ("/", "search"), ("=", "compare"), ("m", "mark"), ("r", "reload"))

    def resting_status(self) -> tuple[Line, Line]:
        if (entry := self.list.selected) is None:
            return [], []
        figures = [count(entry.steps, "step"), *([duration(1000 * entry.seconds)] if entry.seconds else [])]
        return [(short_path(entry.path), "dim")], [(" · ".join(figures), "dim")]

    def action_describe(self) -> None:
        self.notice = []
        self.show_status()

    def action_reload(self) -> None:
        def done(entries: list[Entry]) -> None:
            self._entries = entries
            self._show()

        home, seen = self.ui.home, list(self.ui.seen)
        self.banner.show([("replaytrace", "bold")])
        self.ui.jobs.start(self, "list", "Listing recordings", lambda job: fork_tree.listed(home, seen), done)

    def _show(self) -> None:
        chosen = self.list.selected
        rows = fork_tree.tree(self._entries, self.search.value)
        self.list.rows, self.list.empty = rows, "Nothing matches." if self._entries else _NOTHING_YET
        self.list.place(next((n for n, (_, entry) in enumerate(rows) if chosen and entry.path == chosen.path), 0))
        shown = f"{len(rows):,} of " if self.search.value else ""
        self.banner.show([("replaytrace", "bold"), (f"  {shown}{count(len(self._entries), 'recording')}", "dim")])
        self.action_describe()

    def action_search(self) -> None:
        self.search.display = True
        self.search.focus()

    def on_input_changed(self) -> None:
        self._show()

    def on_input_submitted(self) -> None:
        self.action_to_list()

    def action_to_list(self) -> None:
        self.search.display = bool(self.search.value)
        self.list.focus()

    def action_mark(self) -> None:
        if entry := self.list.selected:
            self.list.marked = None if self.list.marked == entry.path else entry.path
            self.list.refresh()
            self.tell("Marked. Choose another and press = to compare them." if self.list.marked else "Mark cleared.")

    def action_compare(self) -> None:
        if (entry := self.list.selected) is None:
            return
        parent = fork_tree.parent_of(entry, self._entries)
        marked = None if self.list.marked == entry.path else self.list.marked
        other = marked or (parent.path if parent else None)
        if other is None:
            self.ui.compare_with_relative(entry.path)
        else:
            self.ui.compare(other, entry.path)

    def action_leave(self) -> None:
        if self.search.display:
            self.search.value = ""
            self.action_to_list()
        elif not self.cancel_work():
            self.tell("q quits.", "dim")
