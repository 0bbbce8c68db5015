"""The assistant's pane: streamed answers about the current moment, whose citations jump there."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from threading import Event as Cancel
from typing import TYPE_CHECKING, ClassVar

from replaytrace.assistant.events import Citation, Done, Event, Forked, Move, Status, Text
from replaytrace.assistant.options import NO_MODEL
from replaytrace.query import moves
from replaytrace.query.text import count
from replaytrace.tui.jobs import Job
from replaytrace.tui.text import paragraph
from replaytrace.tui.widgets.drawer import Console
from replaytrace.tui.widgets.rows import Entry

if TYPE_CHECKING:
    from replaytrace.assistant.conversation import Conversation


@dataclass
class _Turn:
    question: str
    answer: str = ""
    status: str = "Thinking…"
    problem: str = ""
    caveat: str = ""
    citations: list[Citation] = field(default_factory=list)
    forks: list[Forked] = field(default_factory=list)


class AssistantPane(Console):
    """A conversation with the model about the runs on the screen."""

    HINTS: ClassVar[tuple[tuple[str, str], ...]] = (
        ("enter", "ask"),
        ("tab", "citations"),
        ("escape", "back to the source"),
    )

    def __init__(self) -> None:
        super().__init__("Ask about this moment", "", heading="Assistant")
        self.display = False
        self._turns: list[_Turn] = []
        self._conversation: Conversation | None = None

    def on_mount(self) -> None:
        model = self.ui.model
        self.results.empty = NO_MODEL
        if model is not None:
            self.results.remark = [(model.model, "dim")]
            self.results.empty = (
                f"Your question goes to {model.model}, with the source and values that it asks for. Secrets are "
                "masked, and what it cites is checked against the recording."
            )

    def submit(self, text: str) -> None:
        moment = self.debugger.runs[0].moment
        if self._start(text, lambda conversation, cancel: conversation.ask(text, moment, cancel)):
            self.input.value = ""

    def explain(self, index: int, total: int) -> bool:
        """Ask the model to explain a divergence, and return whether the question could be sent."""
        return self._start(f"Divergence {index + 1} of {total}", lambda talk, cancel: talk.explain(index, cancel))

    def _start(self, question: str, events: Callable[[Conversation, Cancel], Iterator[Event]]) -> bool:
        debugger, model = self.debugger, self.ui.model
        jobs, traces = self.ui.jobs, [run.trace for run in debugger.runs]
        if model is None or jobs.running(self, "answer"):
            debugger.tell("No model is configured." if model is None else "The model is still answering; esc stops it.")
            return False
        turn = _Turn(question)
        self._turns.append(turn)

        def work(job: Job) -> str:
            from replaytrace.assistant.conversation import Conversation
            from replaytrace.query import Session

            first, *others = map(Session, traces)
            self._conversation = self._conversation or Conversation(first, model, *others)
            for event in events(self._conversation, job.cancel):
                jobs.deliver(job, partial(self._take, turn, event))
            return ""

        def ended(problem: str) -> None:
            turn.status, turn.problem = "", problem
            self._show()

        self._show()
        self.results.action_edge(True)
        jobs.start(self, "answer", "Asking the model", work, ended, ended)
        return True

    def _take(self, turn: _Turn, event: Event) -> None:
        match event:
            case Text():
                turn.answer, turn.status = turn.answer + event.text, ""
            case Status():
                turn.status = event.text
            case Citation():
                turn.citations.append(event)
            case Forked():
                turn.forks.append(event)
                self.ui.seen.add(str(event.recording))
            case Move():
                self.call_later(self.run_action, f"screen.show_divergence({event.index})")
            case Done():
                dropped = f" {count(event.dropped, 'false citation')} dropped or flagged." * bool(event.dropped)
                turn.caveat = event.caveat + dropped
                cost = "" if event.cost is None else f" · ${event.cost:.2f}"
                self.results.remark = [(f"{event.tokens:,} tokens{cost}", "dim")]
        self._show()

    def _show(self) -> None:
        at_end = self.results.top + self.results.room >= self.results.count
        self.results.fill(self._entries, None)
        if at_end:
            self.results.action_edge(True)

    def _entries(self, width: int) -> list[Entry]:
        entries: list[Entry] = []
        for turn in self._turns:
            entries += [Entry([])] * bool(entries)
            entries += map(Entry, paragraph(f"» {turn.question}", width, "bold accent", 1))
            for text, role in ((turn.answer.strip(), ""), (turn.status, "italic dim"), (turn.problem, "bad")):
                entries += map(Entry, paragraph(text, width, role, 1) if text else ())
            for cited in turn.citations:
                line = [(f" [{cited.number}] ", "bold accent"), (cited.summary, "underline value")]
                entries.append(Entry(line, partial(self._go, cited)))
            entries += map(Entry, paragraph(turn.caveat, width, "dim", 1) if turn.caveat else ())
            for fork in turn.forks:
                line = [(" fork ", "bold accent"), (f"{fork.verdict}: open it side by side", "underline value")]
                compare = partial(self.ui.compare, self.debugger.runs[0].origin, str(fork.recording))
                entries.append(Entry(line, compare))
        return entries

    def _go(self, cited: Citation) -> None:
        folder = os.path.realpath(cited.recording)
        run = next(
            (
                run
                for run in self.debugger.runs
                if folder in map(os.path.realpath, (run.trace.folder, run.origin.folder))
            ),
            None,
        )
        if run is None:
            self.ui.open_recording(folder, "main", cited.moment)
        else:
            self.debugger.jump(partial(moves.on_line, run.trace, cited.step, cited.line), run)
