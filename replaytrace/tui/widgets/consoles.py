"""The eval prompt and the SQL prompt."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rich.cells import cell_len

from replaytrace.query import moves
from replaytrace.query.breakpoints import check_expression
from replaytrace.query.results import Evaluated, Moment
from replaytrace.query.run import Run
from replaytrace.query.text import count
from replaytrace.tui.jobs import Job
from replaytrace.tui.text import Line, clip, pad, paragraph, spread
from replaytrace.tui.widgets.drawer import Console
from replaytrace.tui.widgets.rows import Entry

_MOST_ROWS = 1000
_STEP_COLUMNS = ("step", "first_step", "call_id", "last_step")


@dataclass
class _Question:
    run: Run
    text: str
    where: str
    many: bool
    answers: list[Evaluated] = field(default_factory=list)
    message: str = "…"


class EvalPane(Console):
    """Evaluates expressions in a replay, at the current moment or at every hit of a line."""

    TITLE = "Eval"

    def __init__(self) -> None:
        super().__init__("", "Expressions run in a replay, in the selected frame. Their side effects are thrown away.")
        self._questions: list[_Question] = []
        self._line: tuple[str, int] | None = None
        self.aim(None)

    def aim(self, line: tuple[str, int] | None) -> None:
        """Evaluate at every hit of a line from now on; or, with None, at the moment."""
        self._line = line
        where = f"at every hit of line {line[1]}" if line else "at this moment"
        self.input.placeholder = f"An expression to evaluate {where}"

    def submit(self, text: str) -> None:
        run, line = self.debugger.run, self._line
        at = f"{line[0]}:{line[1]}@all" if line else run.moment
        frame = -1 if line else -1 - run.level
        file, number = line or (run.frame.file, run.frame.line)
        where = f"{'every hit of ' if line else ''}{run.trace.short(file)}:{number}"
        question = _Question(run, text, where, line is not None)
        self._questions.append(question)

        def show(answers: list[Evaluated], message: str = "") -> None:
            question.answers, question.message = answers, message
            self.results.fill(self._entries, cursor=len(self.results.entries) + len(answers) + 100)
            self.results.action_edge(True)

        if problem := check_expression(text):
            show([], problem)
            return
        self.input.value = ""
        show([], "…")
        self.ui.jobs.start(
            self,
            len(self._questions),
            f"Replaying for {clip(text, 20)}",
            lambda job: job.ask(run.session).eval(text, at, frame=frame, limit=_MOST_ROWS),
            lambda answers: show(answers, f"Only the first {_MOST_ROWS:,} hits." * (len(answers) >= _MOST_ROWS)),
            partial(show, []),
        )

    def _entries(self, width: int) -> list[Entry]:
        entries: list[Entry] = []
        for question in self._questions:
            entries.append(
                Entry(spread([(" » ", "accent"), (question.text, "bold")], [(question.where, "dim")], width))
            )
            for answer in question.answers:
                go = partial(self.debugger.jump, partial(Moment, answer.step, answer.offset), question.run)
                text, role = (answer.value, "value") if answer.value is not None else (answer.error or "", "bad")
                if question.many:
                    lines = [[(f"   @{answer.hit:<4} ", "dim"), (text, role)]]
                else:
                    lines = paragraph(text, width, role, 3)
                printed = paragraph(answer.output.rstrip("\n"), width, "dim", 3) if answer.output else []
                entries += [Entry(line, go) for line in printed + lines]
            if question.message:
                entries += map(Entry, paragraph(question.message, width, "changed", 3))
        return entries


class SqlPane(Console):
    """Runs SQL on the recording. A row that has a step leads to that step."""

    TITLE = "SQL"

    def __init__(self) -> None:
        super().__init__(
            "SELECT step, name, value FROM changes WHERE number < 0",
            "One SELECT over steps, changes, calls, exceptions, inputs or output. "
            "Enter on a row that has a step goes there.",
        )

    def submit(self, text: str) -> None:
        run = self.debugger.run

        def work(job: Job) -> Callable[[int], list[Entry]]:

            found = job.ask(run.session).sql(text, limit=_MOST_ROWS)
            entries = self._table(run, found.columns, found.rows, found.truncated)
            return lambda width: entries

        def done(build: Callable[[int], list[Entry]]) -> None:
            self.results.left = 0
            self.results.fill(build)
            self.results.place(1)
            if self.input.has_focus and self.results.count > 2:
                self.results.focus()

        self.results.say("Running…")
        self.ui.jobs.start(self, "sql", "Running SQL", work, done, self.results.say)

    def _table(self, run: Run, columns: Sequence[str], rows: Sequence[Sequence[Any]], cut: bool) -> list[Entry]:
        def text(name: str, value: object) -> str:
            if name == "file" and isinstance(value, str):
                return run.trace.short(value)
            return "NULL" if value is None else str(value)

        cells = [[clip(text(name, value), 60) for name, value in zip(columns, row, strict=True)] for row in rows]
        widths = [max(map(cell_len, column)) for column in zip(columns, *cells, strict=True)]
        entries = [Entry([(f" {pad(name, size)} ", "bold accent") for name, size in zip(columns, widths, strict=True)])]
        for row, texts in zip(rows, cells, strict=True):
            line: Line = [
                (f" {cell:>{size}} ", "number")
                if isinstance(value, int | float)
                else (f" {pad(cell, size)} ", "faint" if value is None else "")
                for value, cell, size in zip(row, texts, widths, strict=True)
            ]
            entries.append(Entry(line, partial(self._go, run, dict(zip(columns, row, strict=True)))))
        more = f"The first {_MOST_ROWS:,} rows; add LIMIT and OFFSET for others." if cut else count(len(rows), "row")
        return [*entries, Entry([(f" {more}", "italic dim")])]

    def _go(self, run: Run, row: dict[str, Any]) -> None:
        step = next((row[name] for name in _STEP_COLUMNS if type(row.get(name)) is int), None)
        process = row.get("process", run.trace.process)
        if step is None:
            self.debugger.tell("This row has no step. Select a `step` or `call_id` column to jump from it.")
        elif process != run.trace.process:
            self.ui.open_recording(run.trace.folder, str(process), step)
        elif not -1 <= step < run.trace.steps:
            self.debugger.tell(f"This process has no step {step:,}.")
        else:
            self.debugger.jump(partial(moves.on_line, run.trace, step, row.get("line")), run)
