"""The keys that ask about a run, and fork it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from replaytrace.query import moves, variables
from replaytrace.query.forking import Form, form_at
from replaytrace.query.results import Moment, Value
from replaytrace.query.run import Run
from replaytrace.query.watch import Watch, describe_change
from replaytrace.tui.jobs import Job
from replaytrace.tui.screens.debugger import Destination
from replaytrace.tui.screens.dialogs import Choice, Picker
from replaytrace.tui.screens.fork_form import ForkForm
from replaytrace.tui.screens.moving import MovingKeys

if TYPE_CHECKING:
    from replaytrace.query.results import Suspect


class AskingKeys(MovingKeys):
    """Adds the actions for why, history, eval, SQL, localize, the assistant and forks."""

    _watched: tuple[Run, Watch] | None = None

    def _selected_variable(self) -> tuple[str, Value] | None:
        node = self.variables.selected
        if self.variables.has_focus and node is not None and node.expression and node.value is not None:
            return node.expression, node.value
        return None

    def _with_variable(self, title: str, then: Callable[[str], object], failure: bool = False) -> None:
        """Call `then` with the variable under the cursor, or ask for one. `failure` adds the failure, as ''."""
        if selected := self._selected_variable():
            then(selected[0])
            return
        run = self.run
        mentioned = variables.on_line(run, self.source.cursor_line) if self.source.file == run.frame.file else {}
        in_tree = {node.expression: node.value for node in self.variables.nodes if node.expression and node.value}
        choices = [
            Choice([(name, "bold"), (" = ", "dim"), (value.text, "value")], name, name)
            for name, value in (mentioned | in_tree).items()
        ]
        if failure:
            choices.append(Choice([("the failure", "bad")], ""))

        def typed(text: str) -> Choice[str] | None:
            return None if any(text in choice.name for choice in choices) else Choice([(text, "bold")], text)

        picker = Picker(title, choices, "A variable, or a path such as self.items[0]", typed)
        self.ask(picker, then)

    def action_why(self) -> None:
        def ask(name: str) -> None:
            run = self.run

            def start(moment: Moment) -> None:
                self.open_tab(self.why)
                self.why.ask(run, name or None, moment if name or run.view.state.exception else None)

            self.search(lambda job: run.anchor(), start)

        def choose() -> None:
            if self.run.view.state.exception and not self.run.level and not self._selected_variable():
                ask("")
            else:
                self._with_variable("Why has it this value?", ask, self.run.failure is not None)

        self.after_move(choose)

    def _selected_watch(self) -> Watch | None:
        pane = self.watch_panes[self.run]
        return pane.selected if pane.has_focus else None

    def _with_watch(self, title: str, then: Callable[[Watch], object]) -> None:
        """Call `then` with the watch under the cursor, or else with one on a variable."""

        def named(name: str) -> None:
            # Only the log's values tell which object they are.
            frame = variables.same_call(self.run.view.logged, self.run.frame) or self.run.frame
            then(Watch.in_frame(frame, name))

        if watch := self._selected_watch():
            then(watch)
        else:
            self._with_variable(title, named)

    def action_watch(self) -> None:
        def toggle(watch: Watch) -> None:
            pane = self.watch_panes[self.run]
            if pane.has_focus and pane.count == 1:
                self.variables.focus()
            pane.toggle(watch)

        self.after_move(partial(self._with_watch, "Watch", toggle))

    def action_history(self) -> None:
        def ask(watch: Watch) -> None:
            self._watched = (self.run, watch)
            self.open_tab(self.history)
            self.history.ask(*self._watched)

        self.after_move(partial(self._with_watch, "History of", ask))

    def action_change(self, backwards: bool) -> None:
        def go(watch: Watch) -> None:
            def find(job: Job) -> Destination:
                moment, change = watch.adjacent(self.run.trace, self.run.moment, backwards)
                return Destination(moment, describe_change(change))

            self._watched = (self.run, watch)
            self.move(find)

        def choose() -> None:
            # A change may lie in another frame, where the cursor is on something else, so the last variable holds
            # until the user points at a new one.
            pointed = (self.variables.take_pointed() and self._selected_variable()) or self._selected_watch()
            if self._watched and self._watched[0] is self.run and not pointed:
                go(self._watched[1])
            else:
                self._with_watch("Follow the changes of", go)

        self.after_move(choose)

    def action_evaluate(self, every_hit: bool) -> None:
        self.evaluator.aim((self.source.file, self.source.cursor_line) if every_hit else None)
        if selected := self._selected_variable():
            self.evaluator.input.value = selected[0]
        self.open_tab(self.evaluator)

    def action_sql(self) -> None:
        self.open_tab(self.sql)

    def action_localize(self) -> None:
        self.open_tab(self.suspects)
        self.suspects.ask(self.run)

    def action_assistant(self) -> None:
        self.unzoom()
        self.show_assistant(True)
        self.assistant.enter()

    def action_fork(self) -> None:
        def prepare() -> None:
            run, build = self._form_builder()
            self.search(lambda job: build(), partial(self._offer, run))

        self.after_move(prepare)

    def _form_builder(self) -> tuple[Run, Callable[[], Form]]:
        """What the focus points at decides where the fork is made, and which change is offered first."""
        run, focused = self.run, self.focused
        trace = run.trace
        if focused is self.inputs and (found := self.inputs.selected):
            return run, lambda: form_at(trace, moves.of_event(trace, found.step, found.name), input_id=found.id)
        if focused is self.calls and (call := self.calls.selected):
            return run, lambda: form_at(trace, Moment(call.call_id), whole_call=True)
        if focused is self.timeline and (picked := self.timeline.selected):
            owner, event = picked
            if event.tool is not None and (entry := event.tool.moment):
                return owner, lambda: form_at(owner.trace, owner.trace.resolve(entry), whole_call=True)
            return owner, lambda: form_at(
                owner.trace, moves.of_event(owner.trace, event.step, event.kind), input_id=event.input_id
            )
        if focused is self.suspects and (suspect := self.suspects.selected):
            return run, lambda: form_at(trace, moves.on_line(trace, suspect.step, suspect.line), patch=_fix(suspect))
        link = self.why.selected if focused is self.why else None
        selected = self._selected_variable()

        def at_cursor() -> Form:
            moment = run.anchor() if selected else self.at_cursor()
            frame = trace.state(moment).stack[-1]
            names = run.listing(frame.file).names(frame.line)
            variable = selected or next(filter(None, (variables.follow(frame, name) for name in names[::-1])), None)
            form = form_at(trace, moment, variable=variable, input_id=link.input if link else None)
            if selected:
                form.prefer("set")
            return form

        return run, at_cursor

    def _offer(self, run: Run, form: Form) -> None:
        def refused(message: str) -> None:
            form.problem = message
            if self.app.screen is self and message != "Cancelled.":
                self._offer(run, form)
            else:
                self.ui.tell(message)

        self.ask(ForkForm(form), lambda change: self.ui.fork(run.origin, change, form.live, refused))

    def action_compare(self) -> None:
        self.ui.compare_with_relative(self.run.origin.folder)


def _fix(suspect: Suspect) -> tuple[str, str] | None:
    return next(((evidence.summary, evidence.patch) for evidence in suspect.evidence if evidence.patch), None)
