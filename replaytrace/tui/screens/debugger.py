"""The base of the screens that show a run: creates the panes, makes moves in a worker, and redraws after them."""

from __future__ import annotations

import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.timer import Timer
from textual.widget import Widget
from textual.widgets import Input

from replaytrace.query import moves
from replaytrace.query.overview import OverviewReader
from replaytrace.query.results import Moment, State
from replaytrace.query.run import Run, View
from replaytrace.query.text import printable
from replaytrace.tui.jobs import Job
from replaytrace.tui.screens.base import BaseScreen
from replaytrace.tui.text import Line, duration
from replaytrace.tui.widgets.assistant import AssistantPane
from replaytrace.tui.widgets.calls import CallsPane
from replaytrace.tui.widgets.causes import SuspectsPane, WhyPane
from replaytrace.tui.widgets.consoles import EvalPane, SqlPane
from replaytrace.tui.widgets.drawer import Console, Drawer, Tab
from replaytrace.tui.widgets.history import HistoryPane
from replaytrace.tui.widgets.inputs import InputsPane
from replaytrace.tui.widgets.output import OutputPane
from replaytrace.tui.widgets.rows import Rows
from replaytrace.tui.widgets.scrubber import Scrubber
from replaytrace.tui.widgets.source import SourcePane
from replaytrace.tui.widgets.timeline import TimelinePane
from replaytrace.tui.widgets.variables import VariablesPane
from replaytrace.tui.widgets.watches import WatchesPane

# How long a key press waits for its answer before the search goes on in the background.
_WAIT = 0.04
_PAUSE = 0.5
_TYPE_AHEAD = 8


@dataclass(frozen=True)
class Destination:
    """Where a move leads: the moment, a notice to show, the frame to select, and whether Backspace undoes it."""

    moment: Moment
    notice: str = ""
    level: int = 0
    remember: bool = True


type Find = Callable[[Job], Moment | Destination]


class DebuggerScreen(BaseScreen):
    """A screen with one run or two. Subclasses lay out the source and variables; keys act on `run`."""

    HINTS: tuple[tuple[str, str], ...] = ()

    def __init__(self, runs: Sequence[Run], first_tab: Tab | None = None) -> None:
        super().__init__()
        self.runs = list(runs)
        self.run = runs[-1]
        labels = ("A", "B") if len(runs) > 1 else ("",)
        self.sources = {run: SourcePane(run, label) for run, label in zip(runs, labels, strict=True)}
        self.variable_panes = {run: VariablesPane(run) for run in runs}
        self.watch_panes = {run: WatchesPane(run) for run in runs}
        self.output, self.inputs, self.calls = OutputPane(), InputsPane(), CallsPane()
        self.history, self.why, self.suspects = HistoryPane(), WhyPane(), SuspectsPane()
        self.evaluator, self.sql, self.timeline = EvalPane(), SqlPane(), TimelinePane()
        tabs: list[Tab] = [self.output, self.inputs, self.calls, self.history, self.why, self.suspects]
        numbered = dict(zip("123456789", [*tabs, self.evaluator, self.sql, self.timeline], strict=True))
        self.drawer = Drawer({"0": first_tab, **numbered} if first_tab else numbered, self.action_tab)
        self.assistant = AssistantPane()
        self.scrubber = Scrubber(self._scrub)
        self.body = Vertical(id="body")
        self._waiting: deque[Callable[[], object]] = deque()
        self._undrawn = False
        self._pause: Timer | None = None

    @property
    def source(self) -> SourcePane:
        return self.sources[self.run]

    @property
    def variables(self) -> VariablesPane:
        return self.variable_panes[self.run]

    @abstractmethod
    def compose_runs(self) -> ComposeResult:
        """Yield the panes above the drawer."""

    @abstractmethod
    def show_runs(self, move: bool) -> None:
        """Update the panes of `compose_runs`. With `move`, scroll the source to the current line."""

    def lead(self, run: Run) -> None:
        """Make `run` the one that keys act on."""
        self.run = run

    def views(self, run: Run, moment: Moment) -> dict[Run, View]:
        """Read what each run shows when `run` is at a moment. A worker calls this."""
        return {run: run.look(moment, self.ui.by_line)}

    def compose(self) -> ComposeResult:
        yield self.banner
        with self.body:
            yield from self.compose_runs()
            yield self.drawer
            yield self.assistant
        yield self.status
        yield self.scrubber
        yield self.footer

    def on_mount(self) -> None:
        self.set_focus(self.source)
        self.show()
        self.ui.jobs.start(self, "overview", "", self._read_overview, self._overview_read)

    def _read_overview(self, job: Job) -> None:
        for run in reversed(self.runs):
            reader, shown = OverviewReader(run.trace), time.monotonic()
            for _ in chain([None], reader.read()):
                # Decoding holds the interpreter's lock, so it waits while the screen is drawn or a key is answered.
                while self._answering(job):
                    time.sleep(0.01)
                if job.cancel.is_set():
                    return
                if time.monotonic() > shown + 1:
                    run.overview, shown = reader.overview(events=False), time.monotonic()
                    self.ui.jobs.deliver(job, self.show_overview)
            run.overview, run.scanned = reader.overview(events=True), True

    def _answering(self, job: Job) -> bool:
        drawing = self._undrawn and self.is_active
        return (drawing or self.ui.jobs.running(self, "move")) and not job.cancel.is_set()

    def _drawn(self) -> None:
        self._undrawn = False

    def _overview_read(self, _: None) -> None:
        self.show(move=False)
        for problem in dict.fromkeys(problem for run in self.runs for problem in run.trace.problems):
            self.notify(printable(f"{problem}; only the readable part is shown."), severity="warning", markup=False)

    def show_overview(self) -> None:
        """Update the strip at the foot of the screen."""
        self.scrubber.follow(self.run)

    def show(self, move: bool = True) -> None:
        """Update every pane. With `move`, scroll to the current line and schedule a replay for exact values."""
        self._undrawn = True
        self.call_after_refresh(self._drawn)
        self.show_runs(move)
        for pane in self.watch_panes.values():
            pane.follow()
        self.show_overview()
        self.drawer.current.follow()
        self.show_status()
        if move:
            self._replay_after_pause()

    def hints(self) -> Sequence[tuple[str, str]]:
        focused = self.focused
        if isinstance(focused, Input) and isinstance(focused.parent, Console):
            return focused.parent.HINTS
        own = focused.HINTS if isinstance(focused, Rows) else ()
        taken = {keys for keys, _ in own}
        return (*own, *(hint for hint in self.HINTS if hint[0] not in taken))

    def resting_status(self) -> tuple[Line, Line]:
        run = self.run
        left = [(f"step {run.moment.step:,}", "bold"), (f" of {run.trace.steps:,}", "dim")]
        if run.trace.millis(run.trace.steps - 1) >= 1000:
            left.append((f" · {duration(run.trace.millis(run.moment.step))}", "dim"))
        if run.trace.lacks_steps:
            left.append((" kept before the size limit", "changed"))
        if (test := run.test()) is not None:
            left += [(" · ", "dim"), (test.id.partition("::")[2], "bad" if test.outcome == "failed" else "good")]
        if run.replay_problem:
            left.append((f" · ≈ {run.replay_problem}", "changed"))
        return left, [("by line" if self.ui.by_line else "by block", "dim")]

    def on_descendant_focus(self) -> None:
        self.drawer.light(self.drawer.has_focus_within)

    def after_move(self, action: Callable[[], object]) -> None:
        """Run an action now, or after the move in progress, so that keys typed ahead keep their meaning."""
        if not self.ui.jobs.running(self, "move"):
            action()
        elif len(self._waiting) < _TYPE_AHEAD:
            self._waiting.append(action)

    def move(self, find: Find, run: Run | None = None) -> None:
        """Move to the moment that `find` returns. `find` runs in a worker, after earlier moves have ended."""

        def work(job: Job) -> tuple[Destination, dict[Run, View]]:
            found = find(job)
            destination = found if isinstance(found, Destination) else Destination(found)
            return destination, self.views(self.run, destination.moment)

        def start() -> None:
            self.lead(run or self.run)
            self.search(work, lambda found: self.arrive(*found))

        self.after_move(start)

    def jump(self, where: Callable[[], Moment], run: Run | None = None, notice: str = "") -> None:
        """Move a run to the moment that `where` returns, and show a notice there."""
        self.move(lambda job: Destination(where(), notice), run)

    def search[T](self, work: Callable[[Job], T], done: Callable[[T], object]) -> None:
        """Run a look-up in a worker, and hold back later keys until it ends."""

        def found(result: T) -> None:
            done(result)
            while self._waiting and not self.ui.jobs.running(self, "move"):
                self._waiting.popleft()()

        def failed(message: str) -> None:
            self._waiting.clear()
            self.tell(message)

        self.ui.jobs.start(self, "move", "Searching", work, found, failed, _WAIT)

    def arrive(self, destination: Destination, views: dict[Run, View]) -> None:
        """Finish a move: make the views current, and redraw."""
        for run, view in views.items():
            run.arrive(view, destination.level, destination.remember)
        self.notice = [(destination.notice, "changed")] if destination.notice else []
        self.show()

    def _scrub(self, step: int, mark: str | None) -> None:
        trace = self.run.trace
        self._waiting.clear()
        if mark == "exception":
            self.jump(lambda: moves.exception(trace, Moment(step))[0])
        else:
            self.jump(partial(moves.end_of if mark == "failure" else moves.on_line, trace, step))

    def _replay_after_pause(self) -> None:
        """If the values from the log are approximate, schedule a replay for when the user pauses."""
        self.ui.jobs.drop(self, "exact")
        if self._pause is not None:
            self._pause.stop()
        wanted = self.ui.replays and any(run.approximate for run in self.runs)
        self._pause = self.set_timer(_PAUSE, self._replay_for_exact_values) if wanted else None

    @property
    def settled(self) -> bool:
        """Whether the screen will stay as it is until the next key."""
        return self._pause is None and self.ui.jobs.idle

    def _replay_for_exact_values(self) -> None:
        """Replace the logged values by exact ones: in both runs at once, as a replay formats some differently."""
        self._pause = None
        views = {run: run.view for run in self.runs}

        def work(job: Job) -> dict[Run, State]:
            return {run: job.ask(run.session).exact_state(view.moment) for run, view in views.items()}

        def done(states: dict[Run, State]) -> None:
            if all(len(states[run].stack) == len(view.state.stack) for run, view in views.items()):
                for run, view in views.items():
                    run.view = replace(view, state=states[run])
                self.show(move=False)

        def failed(message: str) -> None:
            for run in views:
                run.replay_problem = message

        self.ui.jobs.start(self, "exact", "", work, done, failed)

    def open_tab(self, tab: Tab) -> None:
        """Show a tab of the drawer, and focus it."""
        self.unzoom(unless=self.drawer)
        if self.has_class("-narrow"):
            self.show_assistant(False)
        self.drawer.open(tab)
        tab.follow()
        tab.enter()

    def action_tab(self, key: str) -> None:
        if key in self.drawer.tabs:
            self.open_tab(self.drawer.tabs[key])

    def show_assistant(self, shown: bool) -> None:
        """Show or hide the assistant's pane."""
        self.assistant.display = shown
        self.drawer.set_class(shown, "beside-assistant")

    def action_zoom(self) -> None:
        if self.unzoom() or self.focused is None:
            return
        nodes = [node for node in self.focused.ancestors_with_self if isinstance(node, Widget)]
        top = next((node for node in (self.drawer, self.assistant) if node in nodes), self.focused)
        for node in nodes[nodes.index(top) : nodes.index(self.body)]:
            node.add_class("zoomed")
            for sibling in node.siblings:
                sibling.add_class("zoomed-out")

    def unzoom(self, unless: Widget | None = None) -> bool:
        """End the zoom, unless it is on the given widget. Return whether a zoom was ended."""
        zoomed = self.query(".zoomed, .zoomed-out")
        if not zoomed or (unless is not None and unless.has_class("zoomed")):
            return False
        zoomed.remove_class("zoomed", "zoomed-out")
        return True

    def action_leave(self) -> None:
        """Handle Escape: leave the prompt, cancel work, unzoom, or return to the source or to the run before."""
        if isinstance(self.focused, Input):
            self.unzoom()
            self.source.focus()
        elif self.cancel_work() or self.unzoom():
            pass
        elif self.assistant.display:
            self.show_assistant(False)
            self.source.focus()
        elif self.focused not in self.sources.values():
            self.source.focus()
        elif isinstance(self.app.screen_stack[-2], DebuggerScreen if len(self.runs) == 1 else BaseScreen):
            self.ui.leave()
        else:
            self.tell("Q closes this recording, and q quits.", "dim")

    def action_close(self) -> None:
        self.ui.leave()
