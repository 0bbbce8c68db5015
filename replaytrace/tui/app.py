"""The Textual application: holds the state that screens share, and opens and closes the screens."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from textual import events
from textual.app import App, SystemCommand
from textual.color import Color
from textual.screen import Screen
from textual.widget import Widget
from textual.widgets import Input

from replaytrace.errors import ReplaytraceError
from replaytrace.query.breakpoints import Breakpoints
from replaytrace.query.changes import ForkChange
from replaytrace.query.fork_tree import listed, relatives
from replaytrace.query.pair import Pair, open_pair
from replaytrace.query.results import Entry, Moment
from replaytrace.query.run import Run, open_run
from replaytrace.query.session import Session
from replaytrace.query.text import printable
from replaytrace.tui import keys
from replaytrace.tui.jobs import Job, Jobs, explain
from replaytrace.tui.palette import DARK, LIGHT, Palette
from replaytrace.tui.screens.base import BaseScreen
from replaytrace.tui.screens.browser import BrowserScreen, recording_line
from replaytrace.tui.screens.compare import CompareScreen
from replaytrace.tui.screens.dialogs import Choice, Picker
from replaytrace.tui.screens.run import RunScreen

if TYPE_CHECKING:
    from replaytrace.assistant.options import ModelOptions


class ReplaytraceApp(App[None]):
    """The terminal UI. Screens and panes see it as an `interfaces.Application`."""

    TITLE = "replaytrace"
    CSS_PATH = "app.tcss"

    def __init__(
        self,
        start: Run | Pair | None = None,
        *,
        home: str | None = None,
        model: ModelOptions | None = None,
        replays: bool = True,
        dark: bool = True,
    ) -> None:
        """Open on a run, on two, or else on the recordings in `home`."""
        super().__init__()
        self.HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (130, "-wide")]
        self.home = home
        self.model = model
        self.replays = replays
        self.by_line = True
        self.breakpoints = Breakpoints()
        self.jobs = Jobs(self._post_to_ui, self._report, self._is_open)
        self.seen: set[str] = set()
        self._left_at: dict[tuple[str, str], Moment] = {}
        self._start = start
        self._event_loop: asyncio.AbstractEventLoop
        self.register_theme(DARK)
        self.register_theme(LIGHT)
        self.theme = DARK.name if dark else LIGHT.name
        self._choose_palette()

    def on_mount(self) -> None:
        self._event_loop = asyncio.get_running_loop()
        self.theme_changed_signal.subscribe(self, lambda theme: self._choose_palette(), immediate=True)
        self._open(self._start)

    def on_unmount(self) -> None:
        self.jobs.close()

    async def on_event(self, event: events.Event) -> None:
        """Run a key's command before the next key is read, since the command may give the focus to a prompt.

        Textual would send each key to the pane that has the focus now, and run its command only later.
        """
        is_command = isinstance(event, events.Key) and not event.is_forwarded and not isinstance(self.focused, Input)
        bindings = self.screen.active_bindings if is_command and isinstance(self.screen, BaseScreen) else {}
        if isinstance(event, events.Key) and (found := bindings.get(event.key)):
            await self.run_action(found.binding.action, found.node)
        else:
            await super().on_event(event)

    def _choose_palette(self) -> None:
        theme = self.current_theme
        usual = DARK if theme.dark else LIGHT
        self.palette = Palette(theme.dark, Color.parse((not theme.ansi and theme.background) or usual.background or ""))

    def action_switch_theme(self) -> None:
        self.theme = LIGHT.name if self.current_theme.dark else DARK.name

    def _post_to_ui(self, callback: Callable[[], object]) -> None:
        """Run a worker's callback on the UI's thread, unless the application has ended."""
        with contextlib.suppress(RuntimeError):
            self._event_loop.call_soon_threadsafe(self.call_later, self._run_callback, callback)

    def _run_callback(self, callback: Callable[[], object]) -> None:
        callback()
        if self._is_open(self) and isinstance(self.screen, BaseScreen):
            self.screen.show_status()

    def _is_open(self, owner: object) -> bool:
        """Whether a job's owner can still take a result.

        Textual takes a closed screen apart over several turns of the event loop, and sends Unmount only at the end.
        """
        if isinstance(owner, Widget) and not (owner.is_attached and owner.screen in self.screen_stack):
            return False
        return self.is_running

    def _report(self, error: Exception) -> None:
        if isinstance(error, ReplaytraceError):
            self.tell(str(error))
        else:
            self.notify(printable(explain(error)), severity="error", timeout=20, markup=False)

    def tell(self, message: str) -> None:
        """Show a message on the topmost full screen."""
        screen = next(screen for screen in reversed(self.screen_stack) if isinstance(screen, BaseScreen))
        screen.tell(message)

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        if isinstance(screen, BaseScreen):
            for title, key, action in keys.commands(*screen.TABLES.values()):
                yield SystemCommand(f"{title}  ({key})", "", partial(screen.run_action, action))
        yield from (
            command
            for command in super().get_system_commands(screen)
            if command.title not in ("Keys", "Quit", "Maximize")
        )

    def _open(self, what: Run | Pair | None) -> None:
        for run in (what.a, what.b) if isinstance(what, Pair) else (what,) if what else ():
            self.seen.update(filter(None, (run.origin.folder, run.origin.trace.meta.get("parent"))))
        if what is None:
            self.push_screen(BrowserScreen())
        elif isinstance(what, Pair):
            self.push_screen(CompareScreen(what))
        else:
            self.push_screen(RunScreen(what))

    def _open_when_free(self, what: Run | Pair) -> None:
        """Open a screen once no dialog is open and nothing is being typed, so that it takes no stray keys."""
        if isinstance(self.screen, BaseScreen) and not self.screen.typing:
            self._open(what)
        else:
            self.set_timer(0.2, partial(self._open_when_free, what))

    def leave(self) -> None:
        """Close the current screen. Closing the last one opens the browser."""
        if isinstance(screen := self.screen, RunScreen):
            self._left_at[screen.run.origin.folder, screen.run.origin.process] = screen.run.moment
        if sum(isinstance(screen, BaseScreen) for screen in self.screen_stack) > 1:
            self.pop_screen()
        else:
            self.switch_screen(BrowserScreen())

    def open_recording(self, folder: str, process: str | None = None, at: str | int | Moment | None = None) -> None:
        """Open a recording on a new screen: by default the process that failed, where the user last left it."""

        def work(job: Job) -> Run:
            session = job.ask(Session(folder, process or "main", replays=self.replays))
            session = session if process else session.for_moment("failure")
            return open_run(session, self._left_at.get((session.folder, session.process)) if at is None else at)

        self.jobs.start(self, "open", "Opening", work, self._open_when_free)

    def compare(self, a: Session | str, b: Session | str) -> None:
        """Open two recordings side by side."""

        def work(job: Job) -> Pair:
            recordings = (each if isinstance(each, str) else each.trace for each in (a, b))
            return open_pair(*(job.ask(Session(each, replays=self.replays)) for each in recordings))

        self.jobs.start(self, "open", "Aligning the runs", work, self._open_when_free)

    def compare_with_relative(self, folder: str) -> None:
        """Ask which recording to compare this one with, then open the two."""

        def choose(chosen: tuple[str, Entry] | None) -> None:
            if chosen is not None:
                relation, entry = chosen
                self.compare(*((entry.path, folder) if relation == "parent" else (folder, entry.path)))

        def offer(found: list[tuple[str, Entry]]) -> None:
            choices = [
                Choice([(f"{relation:<7}", "dim"), *recording_line(entry)], (relation, entry))
                for relation, entry in found
            ]
            if choices:
                self.push_screen(Picker("Compare with", choices), choose)
            else:
                self.tell("There is no other recording to compare with.")

        seen = list(self.seen)
        self.jobs.start(
            self, "relation", "Listing recordings", lambda job: relatives(folder, listed(self.home, seen)), offer
        )

    def fork(self, session: Session, change: ForkChange, live: bool, refused: Callable[[str], object]) -> None:
        """Run a fork in the background, then show it beside its parent."""

        def work(job: Job) -> Pair:

            parent = job.ask(session)
            forked = parent.fork([change], live=live, compare=False)
            job.label = "Aligning the runs"
            return open_pair(parent, parent.open(forked.recording))

        # Each fork has a job name of its own, so that starting one does not cancel another.
        self.jobs.start(self, object(), "Forking", work, self._open_when_free, refused)
