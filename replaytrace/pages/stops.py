"""Chooses the moments that a failure's page can step through, and reads the stack at each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import TypedDict

from replaytrace.assistant.subject import Subject
from replaytrace.errors import ReplaytraceError
from replaytrace.query import Session, moves
from replaytrace.query.listing import Line, Listing
from replaytrace.query.results import Frame, Moment, State, Trace
from replaytrace.query.run import is_definition
from replaytrace.query.text import printable, shorten

WIDTH = 300
"""The most characters that the page keeps of a value, a line of source or a line of output."""

_VARIABLES = 40
_LONGEST_REPLAY_MS = 20_000


class FrameData(TypedDict):
    """One call on the stack. Each variable is the index of its name and value in `RunData.variables`."""

    file: str
    line: int
    function: str
    call: int
    variables: list[int]
    more: int


class StopData(TypedDict):
    """One moment. `frames` indexes `RunData.frames`, outermost first, and `depth` counts those left out too."""

    at: str
    step: int
    frames: list[int]
    depth: int
    raised: str | None
    approximate: str | None
    skips: bool
    """Whether lines ran between the stop before and this one."""


class RunData(TypedDict):
    """What the page shows of one run. Frames and variables repeat from stop to stop, so each is stored once."""

    name: str
    stops: list[StopData]
    frames: list[FrameData]
    variables: list[tuple[str, str]]
    files: dict[str, dict[int, Line]]


def walk(move: Callable[[Trace, Moment, bool], Moment], trace: Trace, at: Moment, backwards: bool) -> Iterator[Moment]:
    """Yield the moments that repeating a debugger's move leads to, up to the edge of the run."""
    with suppress(moves.NoSuchMomentError):
        while True:
            yield (at := move(trace, at, backwards))


def around(trace: Trace, focus: Moment, first_step: int, end_step: int, count: int) -> list[Moment]:
    """Return about `count` moments near the focus, within a range of steps.

    The nearest lines are all there. Further back only the lines of the focus's own stack are, without their callees,
    so that a long test still shows from its first line.
    """

    def within(moments: Iterable[Moment], most: int) -> list[Moment]:
        found = []
        for moment in islice(moments, most):
            if not first_step <= moment.step <= end_step:
                break
            found.append(moment)
        return found

    later = within(walk(moves.into, trace, focus, False), count // 6)
    near = [focus, *within(walk(moves.into, trace, focus, True), count // 2)]
    far = within(walk(moves.over, trace, near[-1], True), count - len(near) - len(later))
    return [*far, *near, *later]


@dataclass
class RunReader:
    """Reads the stops of one run, with secrets masked. It remembers states, so a second, smaller reading is quick."""

    name: str
    session: Session
    subject: Subject
    notices: list[str]
    _states: dict[Moment, State] = field(default_factory=dict)

    def read(self, moments: list[Moment], frames: int, context: int) -> RunData:
        """Describe each moment by its innermost `frames`, and keep `context` lines of source around each of those."""
        trace = self.session.trace
        self._load(moments)
        variables: dict[tuple[str, str], int] = {}
        known: dict[tuple[object, ...], int] = {}
        data = RunData(name=self.name, stops=[], frames=[], variables=[], files={})
        lines: dict[str, set[int]] = {}

        def add(frame: Frame) -> int:
            shown = [(name, value.text) for name, value in frame.locals.items() if not is_definition(name, value)]
            numbers = [variables.setdefault(pair, len(variables)) for pair in shown[:_VARIABLES]]
            key = frame.call_id, frame.file, frame.line, *numbers
            if key not in known:
                known[key] = len(known)
                lines.setdefault(frame.file, set()).update(range(frame.line - context, frame.line + context + 1))
                data["frames"].append(
                    FrameData(
                        file=self.safe(trace.short(frame.file)),
                        line=frame.line,
                        function=self.safe(frame.function),
                        call=frame.call_id,
                        variables=numbers,
                        more=len(shown) - len(numbers),
                    )
                )
            return known[key]

        for before, moment in zip([None, *moments], moments, strict=False):
            state = self._states[moment]
            previous = next(walk(moves.into, trace, moment, True), None)
            data["stops"].append(
                StopData(
                    at=self.safe(trace.describe(moment)),
                    step=moment.step,
                    frames=[add(frame) for frame in state.stack[-frames:]],
                    depth=len(state.stack),
                    raised=self.safe(state.exception.text) if state.exception else None,
                    approximate=state.approximate,
                    skips=bool(before and previous and moves.rank(trace, previous) > moves.rank(trace, before)),
                )
            )
        named = self.subject.masker.named
        data["variables"] = [
            (self.safe(name), self.safe(named(name, value[: 20 * WIDTH]))) for name, value in variables
        ]
        data["files"] = {self.safe(trace.short(file)): self._source(file, wanted) for file, wanted in lines.items()}
        return data

    def safe(self, text: str, width: int = WIDTH) -> str:
        """Return the program's text with secrets masked and control characters spelled out, cut to a width."""
        return printable(self.subject.safe(text, width), keep="\n")

    def _load(self, moments: list[Moment]) -> None:
        """Read the states from the log, and replace those that it cannot vouch for with exact ones from one replay."""
        trace = self.session.trace
        new = {moment: trace.state(moment) for moment in moments if moment not in self._states}
        self._states |= new
        unsure = [
            moment
            for moment, state in new.items()
            if not moment.after
            and (state.approximate or any(v.mutable for f in state.stack for v in f.locals.values()))
        ]
        if not unsure:
            return
        unsure.sort(key=lambda moment: moves.rank(trace, moment))
        try:
            if trace.millis(unsure[-1].step) > _LONGEST_REPLAY_MS:
                raise ReplaytraceError("the run is long.")
            self._states |= zip(unsure, self.session.brief_states(unsure), strict=True)
        except ReplaytraceError as error:
            self.session.controls.check()
            self.notices.append(f"Values are the recorded previews, and were not replayed: {error}")

    def _source(self, file: str, wanted: set[int]) -> dict[int, Line]:
        source, masker = self.session.trace.source(file), self.subject.masker
        # Lines outside `wanted` are not shown, but the highlighter needs them to know where a string begins.
        listing = Listing([masker.text(line) if n in wanted else line for n, line in enumerate(source, 1)])
        return {n: _cut(listing.pieces(n)) for n in sorted(wanted) if 1 <= n <= len(source)}


def _cut(pieces: Line) -> Line:
    room, kept = WIDTH, []
    for text, role in pieces:
        if room > 0:
            kept.append((printable(shorten(text, room)), role))
        room -= len(text)
    return kept
