"""The screen that shows two runs side by side, and moves them together."""

from __future__ import annotations

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal, Vertical

from replaytrace.query.moves import NoSuchMomentError
from replaytrace.query.pair import Pair
from replaytrace.query.results import Moment
from replaytrace.query.run import Run, View
from replaytrace.query.text import count
from replaytrace.tui import keys
from replaytrace.tui.jobs import Job
from replaytrace.tui.palette import VERDICT_INKS
from replaytrace.tui.screens.debugger import Destination
from replaytrace.tui.screens.dialogs import Choice, Picker
from replaytrace.tui.screens.experiments import ExperimentKeys
from replaytrace.tui.screens.run import ABOUT, TAB_KEYS, ending
from replaytrace.tui.text import Line
from replaytrace.tui.widgets.bars import Banner
from replaytrace.tui.widgets.divergences import DivergencesPane

_DOUBTS = 3


class CompareScreen(ExperimentKeys):
    """Two runs' source and variables, with their divergences in the drawer."""

    TABLES: ClassVar[dict[str, tuple[keys.Key, ...]]] = {
        "Comparing: next, previous": keys.COMPARING + keys.LOOKING,
        "Moving: forwards, backwards": keys.MOVING,
        "Asking and forking": keys.ASKING,
        "Jumping": keys.JUMPING + keys.ANYWHERE,
    }
    ABOUT = ABOUT
    BINDINGS: ClassVar[list[BindingType]] = [*keys.bindings(*TABLES.values()), *TAB_KEYS]
    HINTS = (
        ("] [", "divergence"),
        ("s S", "step"),
        ("n N", "over"),
        ("\\", "other run"),
        ("escape", "close"),
        ("A", "explain"),
        ("y", "why"),
        ("f", "fork"),
        ("p", "eval"),
        ("O", "open alone"),
        ("tab", "pane"),
        ("ctrl+p", "commands"),
    )

    def __init__(self, pair: Pair) -> None:
        super().__init__([pair.a, pair.b], DivergencesPane(pair))
        self.pair = pair
        self._titles = {run: Banner(f"outcome-{side}") for run, side in zip(self.runs, "ab", strict=True)}
        self._explained: int | None = None

    def compose_runs(self) -> ComposeResult:
        with Horizontal(id="runs"):
            for run in self.runs:
                with Vertical(classes="side"):
                    yield self._titles[run]
                    yield self.sources[run]
                    yield self.variable_panes[run]
                    yield self.watch_panes[run]

    def on_mount(self) -> None:
        pair = self.pair
        found = count(len(pair.diff.divergences), "divergence")
        if (verdict := pair.verdict) is None:
            self.banner.show([("Two runs", "bold"), (f"  {found}", "dim")])
        else:
            ink = VERDICT_INKS.get("changed" if verdict.doubts else verdict.word, "")
            word = (f" {verdict.word}{', with doubts' * bool(verdict.doubts)} ", f"bold reverse {ink}")
            self.banner.show([word, (f" {verdict.changes}", "bold")])
            outcome, end, rest = verdict.reason.rpartition("now passes.")  # The end of a line is never cut.
            sentences = [(text, "") for text in (outcome + end, rest.strip()) if text]
            self.banner.add_sentences([*sentences, *((doubt, ink) for doubt in verdict.doubts[:_DOUBTS])])

    def show_runs(self, move: bool) -> None:
        pair = self.pair
        divergence = None if pair.index is None else pair.diff.divergences[pair.index]
        for run in self.runs:
            side = pair.side(divergence, run) if divergence else None
            self.sources[run].divergence = (side.file, side.line) if side else None
            self.sources[run].follow(pair.matching_frame(run), move)
            self.variable_panes[run].follow(pair.matching_frame(run))
            waits = run is not self.run and divergence is None and not pair.matches(self.run, self.run.moment.step)
            name = (f"{pair.name(run)}  ", "bold accent" if run is self.run else "bold")
            self._titles[run].show([name, *ending(run)], [("waits here", "italic changed")] if waits else [])
        if move:
            leading, following = self.source, self.sources[pair.other(self.run)]
            following.scroll_rows(following.cursor - leading.cursor + leading.top)

    def show_overview(self) -> None:
        self.scrubber.follow(self.run, [self.pair.side(each, self.run).step for each in self.pair.diff.divergences])

    def resting_status(self) -> tuple[Line, Line]:
        left, right = super().resting_status()
        total = len(self.pair.diff.divergences)
        if self.pair.index is not None:
            return [(f"divergence {self.pair.index + 1} of {total}", "bold differs"), (" · ", "dim"), *left], right
        return [(count(total, "divergence"), "dim"), (" · ", "dim"), *left], right

    def views(self, run: Run, moment: Moment) -> dict[Run, View]:
        return super().views(run, moment) | super().views(self.pair.other(run), self.pair.counterpart(run, moment))

    def arrive(self, destination: Destination, views: dict[Run, View], index: int | None = None) -> None:
        self.pair.index = index
        super().arrive(destination, views)

    def lead(self, run: Run) -> None:
        if run is not self.run:
            panes = (self.source, self.variables)
            self.run = run
            if self.focused in panes:
                self.set_focus(self.source if self.focused is panes[0] else self.variables)
            self.show(move=False)

    def on_descendant_focus(self) -> None:
        for run in self.runs:
            if self.focused in (self.sources[run], self.variable_panes[run]):
                self.lead(run)

    def action_other_side(self) -> None:
        self.after_move(lambda: self.lead(self.pair.other(self.run)))

    def action_divergence(self, backwards: bool) -> None:
        def go() -> None:
            try:
                self.action_show_divergence(self.pair.adjacent(self.run, backwards))
            except NoSuchMomentError as error:
                self.tell(str(error))

        self.after_move(go)

    def action_show_divergence(self, index: int) -> None:
        def work(job: Job) -> dict[Run, View]:
            return {run: run.look(self.pair.moment_of(index, run), self.ui.by_line) for run in self.runs}

        def done(views: dict[Run, View]) -> None:
            self.arrive(Destination(views[self.run].moment), views, index)

        self.after_move(lambda: self.search(work, done))

    def action_explain(self) -> None:
        """Ask the assistant about the current divergence, or the next if this one was just explained."""
        index = self.pair.index
        try:
            if index is None or index == self._explained:
                index = self.pair.adjacent(self.run, False)
        except NoSuchMomentError as error:
            self.tell(str(error))
            return
        self.unzoom()
        self.show_assistant(True)
        if self.assistant.explain(index, len(self.pair.diff.divergences)):
            self._explained = index

    def action_alone(self) -> None:
        self.ui.open_recording(self.run.origin.folder, self.run.origin.process, self.run.moment)

    def action_where(self) -> None:
        choices = [
            Choice([(frame.function, "bold"), (f"  {self.run.trace.short(frame.file)}:{frame.line}", "dim")], level)
            for level, frame in enumerate(reversed(self.run.view.state.stack))
        ]
        self.ask(Picker("Stack", choices), self.action_select_frame)
