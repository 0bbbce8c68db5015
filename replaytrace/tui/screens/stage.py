"""A screen with a run in it: the panes, and how a move reaches them."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.timer import Timer
from textual.widget import Widget
from textual.widgets import Input

from replaytrace.engine.evaluate import exact_state
from replaytrace.log.model import Moment, State
from replaytrace.log.text import printable
from replaytrace.tui.model import moves
from replaytrace.tui.model.jobs import Job
from replaytrace.tui.model.overview import Survey
from replaytrace.tui.model.run import Run, View
from replaytrace.tui.model.text import Line, duration
from replaytrace.tui.screens.base import Base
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

# How long a key press waits for its answer before the search goes on in the background.
_PATIENCE = 0.04
_PAUSE = 0.5
_TYPE_AHEAD = 8


@dataclass(frozen=True)
class Arrival:
    moment: Moment
    notice: str = ""
    level: int = 0
    remember: bool = True


type Find = Callable[[Job], Moment | Arrival]


class Stage(Base):
    """Subclasses lay out the source and variables of their one or two runs. `run` is the one that keys act on."""

    HINTS: tuple[tuple[str, str], ...] = ()

    def __init__(self, runs: Sequence[Run], first_tab: Tab | None = None) -> None:
        super().__init__()
        self.runs = list(runs)
        self.run = runs[-1]
        labels = ("A", "B") if len(runs) > 1 else ("",)
        self.sources = {run: SourcePane(run, label) for run, label in zip(runs, labels, strict=True)}
        self.variable_panes = {run: VariablesPane(run) for run in runs}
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

    def compose_runs(self) -> ComposeResult:
        raise NotImplementedError

    def show_runs(self, move: bool) -> None:
        """Bring the panes of `compose_runs` up to date."""
        raise NotImplementedError

    def lead(self, run: Run) -> None:
        self.run = run

    def views(self, run: Run, moment: Moment) -> dict[Run, View]:
        """What every run shows when one of them is at a moment. It is called in a worker."""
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
        self.call_after_refresh(self.ui.jobs.start, self, "survey", "", self._survey, self._surveyed)

    def _survey(self, job: Job) -> None:
        for run in reversed(self.runs):
            survey, shown = Survey(run.trace), time.monotonic()
            for _ in survey.read():
                # Decoding holds the interpreter's lock, so it waits while keys are being answered.
                while self._answering(job):
                    time.sleep(0.01)
                if job.cancel.is_set():
                    return
                if time.monotonic() > shown + 1:
                    run.overview, shown = survey.overview(events=False), time.monotonic()
                    self.ui.jobs.deliver(job, self.show_overview)
            run.overview, run.surveyed = survey.overview(events=True), True

    def _answering(self, survey: Job) -> bool:
        drawing = self._undrawn and self.is_active
        return (drawing or self.ui.jobs.running(self, "move")) and not survey.cancel.is_set()

    def _drawn(self) -> None:
        self._undrawn = False

    def _surveyed(self, _: None) -> None:
        self.show(move=False)
        for problem in dict.fromkeys(problem for run in self.runs for problem in run.trace.problems):
            self.notify(printable(f"{problem}; only the readable part is shown."), severity="warning", markup=False)

    def show_overview(self) -> None:
        self.scrubber.follow(self.run)

    def show(self, move: bool = True) -> None:
        self._undrawn = True
        self.call_after_refresh(self._drawn)
        self.show_runs(move)
        self.show_overview()
        self.drawer.current.follow()
        self.show_status()
        if move:
            self._refine_later()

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

    def in_turn(self, action: Callable[[], object]) -> None:
        """Act now, or once the move in progress has arrived, so that keys typed ahead keep their meaning."""
        if not self.ui.jobs.running(self, "move"):
            action()
        elif len(self._waiting) < _TYPE_AHEAD:
            self._waiting.append(action)

    def move(self, find: Find, run: Run | None = None) -> None:
        """Go where `find` says. It runs in a worker, after the moves before it."""

        def work(job: Job) -> tuple[Arrival, dict[Run, View]]:
            found = find(job)
            arrival = found if isinstance(found, Arrival) else Arrival(found)
            return arrival, self.views(self.run, arrival.moment)

        def start() -> None:
            self.lead(run or self.run)
            self.search(work, lambda found: self.arrive(*found))

        self.in_turn(start)

    def jump(self, where: Callable[[], Moment], run: Run | None = None, notice: str = "") -> None:
        self.move(lambda job: Arrival(where(), notice), run)

    def search[T](self, work: Callable[[Job], T], done: Callable[[T], object]) -> None:
        """Look something up in the log, holding back later keys until it is found."""

        def found(result: T) -> None:
            done(result)
            while self._waiting and not self.ui.jobs.running(self, "move"):
                self._waiting.popleft()()

        def failed(message: str) -> None:
            self._waiting.clear()
            self.tell(message)

        self.ui.jobs.start(self, "move", "Searching", work, found, failed, _PATIENCE)

    def arrive(self, arrival: Arrival, views: dict[Run, View]) -> None:
        for run, view in views.items():
            run.arrive(view, arrival.level, arrival.remember)
        self.notice = [(arrival.notice, "changed")] if arrival.notice else []
        self.show()

    def _scrub(self, step: int, mark: str | None) -> None:
        trace = self.run.trace
        self._waiting.clear()
        if mark == "exception":
            self.jump(lambda: moves.exception(trace, Moment(step))[0])
        else:
            self.jump(partial(moves.end_of if mark == "failure" else moves.on_line, trace, step))

    def _refine_later(self) -> None:
        """The log answers at once. Where it is approximate, a replay corrects it once the user pauses."""
        self.ui.jobs.drop(self, "refine")
        if self._pause is not None:
            self._pause.stop()
        wanted = self.ui.replays and any(run.approximate for run in self.runs)
        self._pause = self.set_timer(_PAUSE, self._refine) if wanted else None

    @property
    def settled(self) -> bool:
        """Nothing more will change until the next key."""
        return self._pause is None and self.ui.jobs.idle

    def _refine(self) -> None:
        """Two runs change together, since a replay words some values otherwise than the log does."""
        self._pause = None
        views = {run: run.view for run in self.runs}

        def work(job: Job) -> dict[Run, State]:
            return {run: exact_state(run.trace, view.moment, cancel=job.cancel) for run, view in views.items()}

        def done(states: dict[Run, State]) -> None:
            if all(len(states[run].stack) == len(view.state.stack) for run, view in views.items()):
                for run, view in views.items():
                    run.view = replace(view, state=states[run])
                self.show(move=False)

        def failed(message: str) -> None:
            for run in views:
                run.replay_problem = message

        self.ui.jobs.start(self, "refine", "", work, done, failed)

    def open_tab(self, tab: Tab) -> None:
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
        self.assistant.display = shown
        self.drawer.set_class(shown, "beside-assistant")

    def action_zoom(self) -> None:
        if self.unzoom() or self.focused is None:
            return
        chain = [node for node in self.focused.ancestors_with_self if isinstance(node, Widget)]
        top = next((node for node in (self.drawer, self.assistant) if node in chain), self.focused)
        for node in chain[chain.index(top) : chain.index(self.body)]:
            node.add_class("zoomed")
            for sibling in node.siblings:
                sibling.add_class("zoomed-out")

    def unzoom(self, unless: Widget | None = None) -> bool:
        zoomed = self.query(".zoomed, .zoomed-out")
        if not zoomed or (unless is not None and unless.has_class("zoomed")):
            return False
        zoomed.remove_class("zoomed", "zoomed-out")
        return True

    def action_leave(self) -> None:
        """Escape undoes the nearest thing first."""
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
        else:
            self.ui.leave()
