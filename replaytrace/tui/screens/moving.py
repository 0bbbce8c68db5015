"""The keys that move through a run, and through its source."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from itertools import islice, takewhile

from replaytrace.query import moves
from replaytrace.query.breakpoints import check_expression
from replaytrace.query.calls import signature, tasks
from replaytrace.query.results import Moment
from replaytrace.tui.jobs import Job
from replaytrace.tui.screens.debugger import DebuggerScreen, Destination
from replaytrace.tui.screens.dialogs import Choice, Picker, Prompt
from replaytrace.tui.widgets.rows import Rows

_MOST_TASKS = 2000
_PLACED_TASKS = 50  # Finding the line at which a task waits is a search of the log.


class MovingKeys(DebuggerScreen):
    """Adds the actions for stepping, jumping, breakpoints and searching."""

    _searched = ""

    def action_step(self, how: moves.Stepping, backwards: bool) -> None:
        def find(job: Job) -> Moment:
            start = self.run.moment if how == "into" else self.run.anchor()
            return self.run.session.move(how, start, backwards, self.ui.by_line)

        self.move(find)

    def action_hit(self, backwards: bool) -> None:
        self.move(lambda job: moves.hit(self.run.trace, self.run.moment, {self._cursor()}, backwards))

    def action_nearest_hit(self) -> None:
        self.move(lambda job: self.at_cursor())

    def at_cursor(self) -> Moment:
        """Return the moment that the source cursor means: the current one, or the nearest hit of its line."""
        if self.source.at_current_line:
            return self.run.anchor()
        return moves.nearest_hit(self.run.trace, self.run.moment, self._cursor(), self.run.frame.call_id)

    def _cursor(self) -> tuple[str, int]:
        return self.source.file, self.source.cursor_line

    def action_exception(self, backwards: bool) -> None:
        def find(job: Job) -> Destination:
            moment, raised = moves.exception(self.run.trace, self.run.moment, backwards)
            return Destination(
                moment, f"{'Handled' if raised.handled else 'Unhandled'} {raised.type}: {raised.message}"
            )

        self.move(find)

    def action_extreme(self, backwards: bool) -> None:
        self.jump(lambda: Moment(0) if backwards else self.run.end())

    def action_failure(self) -> None:
        self.jump(lambda: self.run.trace.resolve("failure"))

    def action_continue(self, backwards: bool) -> None:
        def find(job: Job) -> Destination:
            if stop := self.run.next_stop(self.ui.breakpoints, backwards, job.cancel):
                return Destination(stop.moment, stop.message)
            if backwards:
                return Destination(Moment(0), "The start of the run: no breakpoint was hit. `b` sets one.")
            return Destination(self.run.end(), "The end of the run: no breakpoint was hit. `b` sets one.")

        self.move(find)

    def action_back(self) -> None:
        def find(job: Job) -> Destination:
            if not self.run.visited:
                raise moves.NoSuchMomentError("There is no earlier position to go back to.")
            moment, level = self.run.visited.pop()
            return Destination(moment, level=level, remember=False)

        self.move(find)

    def action_stride(self) -> None:
        self.ui.by_line = not self.ui.by_line
        self.tell("Stepping by line." if self.ui.by_line else "Stepping by block: one step of the log at a time.")

    def action_frame(self, by: int) -> None:
        self.after_move(lambda: self.action_select_frame(self.run.level + by))

    def action_select_frame(self, level: int) -> None:
        if not 0 <= level < len(self.run.view.state.stack):
            self.tell(f"This is the {'innermost' if level < 0 else 'outermost'} recorded frame.")
            return
        for run in self.runs:
            run.level = min(level, len(run.view.state.stack) - 1)
        self.notice = []
        self.show()

    def action_enter_frame(self) -> None:
        self.move(lambda job: self.run.anchor())

    def action_breakpoint(self) -> None:
        def toggle() -> None:
            place = self._cursor()
            if place not in self.ui.breakpoints.conditions and not self.run.trace.blocks_at(*place):
                self.tell("That line never ran, so a breakpoint there would never be hit.")
                return
            is_set = self.ui.breakpoints.toggle(place)
            self.tell("Breakpoint set: `c` runs to it, `C` runs back to it." if is_set else "Breakpoint cleared.")
            self.show_runs(move=False)

        self.after_move(toggle)

    def action_condition(self) -> None:
        place, conditions = self._cursor(), self.ui.breakpoints.conditions

        def accept(condition: str) -> None:
            conditions[place] = condition
            self.tell("Breakpoint set: `c` runs to it, `C` runs back to it.")
            self.show_runs(move=False)

        hint = "Stop only where this expression is true. One replay checks every hit of the line."
        self.ask(Prompt(f"Break at line {place[1]} if", hint, conditions.get(place, ""), check_expression), accept)

    def action_go(self) -> None:
        trace = self.run.trace
        choices = [Choice([("failure", "bold")], "failure")] if self.run.failure else []
        for test in sorted(trace.tests, key=lambda test: test.outcome != "failed"):
            mark = {"failed": ("✗ ", "bad"), "passed": ("✓ ", "good")}.get(test.outcome, ("- ", "dim"))
            choices.append(Choice([mark, (test.id, "")], test.id))
        choices += [Choice([("start", "bold")], "0"), Choice([("end", "bold")], "end")]
        functions = {code.function: code for code in trace.codes if not code.function.endswith(">")}
        choices += [
            Choice([(name, "function"), (f"  {trace.short(code.file)}", "dim")], name, name)
            for name, code in functions.items()
        ]

        def typed(text: str) -> Choice[str] | None:
            if text.startswith(":") and text[1:2].isdigit():
                text = trace.short(self.source.file) + text
            is_moment = text.replace(",", "").isdigit() or "@" in text or text.rpartition(":")[2].isdigit()
            return Choice([("go to ", "dim"), (text, "bold")], text.replace(",", "")) if is_moment else None

        hint = "A step, FILE:LINE[@N], :LINE, FUNCTION[@N] or a test"
        self.ask(Picker("Jump to", choices, hint, typed), lambda text: self.jump(partial(trace.resolve, text)))

    def action_switch(self) -> None:
        self.after_move(
            lambda: self.search(self._switch_choices, lambda found: self.ask(Picker("Switch to", found), operator.call))
        )

    def _switch_choices(self, job: Job) -> list[Choice[Callable[[], object]]]:
        """List each thread, task and process, with where it stands at this moment."""
        trace, moment, state = self.run.trace, self.run.moment, self.run.view.logged
        choices: list[Choice[Callable[[], object]]] = []

        def add(kind: str, name: str, about: str, current: bool, action: Callable[[], object]) -> None:
            line = [
                ("▶ " if current else "  ", "changed"),
                (f"{kind:<8}", "dim"),
                (name, "bold"),
                (f"  {about}", "dim"),
            ]
            choices.append(Choice(line, action))

        stacks = {**state.threads, state.thread: state.stack}
        for number in sorted({*trace.threads, *stacks}):
            top = stacks[number][-1] if stacks.get(number) else None
            about = f"in {top.function}, line {top.line}" if top else "not in recorded code now"
            go = partial(self.jump, partial(moves.in_thread, trace, moment, number))
            add("thread", trace.threads.get(number, str(number)), about, number == state.thread, go)
        running = {frame.call_id for frame in state.stack}
        found = enumerate(sorted(islice(tasks(trace, job.cancel), _MOST_TASKS), key=lambda call: call.call_id), 1)
        for number, call in sorted(found, key=lambda task: not task[1].call_id <= moment.step <= task[1].last_step):
            begun, current = call.call_id <= moment.step, call.call_id in running
            where = partial(moves.in_caller, trace, moment, call.call_id) if begun else partial(Moment, call.call_id)
            about = "running" if current else "done" if call.last_step < moment.step else "waiting" if begun else ""
            if about == "waiting" and len(choices) < _PLACED_TASKS:
                about += f" at line {trace.location(where()).line}"
            given = signature(call) or ", ".join(value.text for value in call.arguments.values())
            name = f"#{number} {call.code.function}({given})"
            add("task", name, about or "not begun", current, partial(self.jump, where))
        for process in takewhile(lambda _: not job.cancel.is_set(), self.run.origin.trace.processes):
            current = process == self.run.origin.process
            child = self.run.origin.open(self.run.origin.folder, process)
            about = f"{' '.join(map(str, child.trace.start.get('argv', ())))}  {child.outcome()[1]}".strip()
            go = partial(self.ui.open_recording, self.run.origin.folder, process)
            add("process", process, about, current, (lambda: None) if current else go)
        return choices

    def action_list(self) -> None:
        self.unzoom(unless=self.source)
        self.source.focus()
        self.show_runs(move=True)

    def action_open_file(self) -> None:
        trace = self.run.trace

        def accept(file: str) -> None:
            self.source.open(file, 1)
            self.source.focus()

        choices = [Choice([(trace.short(file), "")], file) for file in sorted(trace.sources)]
        self.ask(Picker("Open a source file", choices), accept)

    def action_search(self) -> None:
        pane = self.focused if isinstance(self.focused, Rows) else self.source

        def work(text: str, job: Job) -> Callable[[], object]:
            if go := pane.find(text, job.cancel):
                return go
            raise moves.NoSuchMomentError(f"This pane has no {text}.")

        def accept(text: str) -> None:
            self._searched = text
            self.search(partial(work, text), operator.call)

        self.ask(Prompt("Search this pane", "Searching again finds the next.", self._searched), accept)
