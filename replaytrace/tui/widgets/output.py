"""What the program has printed up to this moment."""

from __future__ import annotations

from typing import ClassVar

from replaytrace.query.output import Transcript
from replaytrace.query.run import Run
from replaytrace.tui.text import Line
from replaytrace.tui.widgets.drawer import EventList


class OutputPane(EventList):
    """The run's output, in which each line leads to the code that printed it."""

    TITLE = "Output"
    HINTS: ClassVar[tuple[tuple[str, str], ...]] = (("enter", "go to the code that printed it"),)

    def __init__(self) -> None:
        super().__init__()
        self._transcripts: dict[Run, Transcript] = {}

    def follow(self) -> None:
        run, jobs = self.debugger.run, self.ui.jobs
        if run in self._transcripts:
            self.empty = "The program printed nothing."
            self.advance(self._transcripts[run].printed_before(run.moment))
        elif not jobs.running(self, run):
            self.empty, self.past = "Reading the output…", 0
            jobs.start(
                self, run, "", lambda job: run.session.transcript(), lambda read: self._loaded(run, read), wait=0.02
            )

    def _loaded(self, run: Run, transcript: Transcript) -> None:
        self._transcripts[run] = transcript
        self.follow()

    @property
    def total(self) -> int:
        transcript = self._transcripts.get(self.debugger.run)
        return len(transcript.lines) if transcript else 0

    def line(self, index: int, width: int) -> Line:
        item = self.item(index)
        if item is None:
            return self.rule("line", width)
        printed = self._transcripts[self.debugger.run].lines[item]
        role = "faint" if item >= self.past else "bad" if printed.stream == "stderr" else ""
        return [(" ", ""), (printed.text[: 4 * width].expandtabs(), role)]

    def choose(self, index: int) -> None:
        if (item := self.item(index)) is not None:
            transcript = self._transcripts[self.debugger.run]
            self.debugger.jump(lambda: transcript.moment(item))
