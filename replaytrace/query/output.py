"""Splits what a run printed into lines, and links each line to the moment that printed it."""

from __future__ import annotations

import re
from bisect import bisect_left
from dataclasses import dataclass

from replaytrace.log.model import Moment
from replaytrace.log.trace import Trace
from replaytrace.query import moves

_LINE = re.compile(r"[^\n]*\n|[^\n]+")


@dataclass(slots=True)
class Printed:
    """One line of output."""

    step: int
    """The step that began the line."""
    stream: str
    text: str


class Transcript:
    """All that a run wrote to stdout and stderr, as `lines` in the order in which they were begun."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.lines: list[Printed] = []
        unfinished: dict[str, Printed] = {}
        for output in trace.output:
            for part in _LINE.findall(output.text):
                line = unfinished.pop(output.stream, None)
                if line is None:
                    self.lines.append(line := Printed(output.step, output.stream, ""))
                line.text += part.rstrip("\r\n")
                if not part.endswith("\n"):
                    unfinished[output.stream] = line

    def moment(self, index: int) -> Moment:
        """Return the moment just before the code that printed line number `index`, counted from 0."""
        step = self.lines[index].step
        return moves.of_event(self._trace, step, "output", index - self._first_of(step))

    def printed_before(self, moment: Moment) -> int:
        """Return how many lines had been begun at a moment."""
        first, stop = self._first_of(moment.step), self._first_of(moment.step + 1)
        if moment.after or first == stop:
            return stop
        now = moves.rank(self._trace, moment)
        return first + bisect_left(range(first, stop), now, key=lambda i: moves.rank(self._trace, self.moment(i)))

    def _first_of(self, step: int) -> int:
        return bisect_left(self.lines, step, key=lambda line: line.step)
