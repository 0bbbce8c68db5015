"""A debugger's position in one process of a recording: the moment, the selected frame and earlier positions."""

from __future__ import annotations

import re
import threading
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

from replaytrace.errors import ReplaytraceError
from replaytrace.log.model import Block, Frame, Moment, State, TestRun, Value
from replaytrace.log.text import short_path
from replaytrace.log.trace import Trace
from replaytrace.query import moves
from replaytrace.query.breakpoints import Breakpoints, Stop
from replaytrace.query.listing import Listing
from replaytrace.query.overview import Overview
from replaytrace.query.session import Session

# Changed values and return values are looked for only this many steps back, so that no move reads the whole log.
_NEARBY = 100_000
_DEFINITIONS = re.compile(r"<(?:module|function|class|built-in function|method|bound method|enum) ")


@dataclass(frozen=True)
class View:
    """Everything that is read from the log to show one moment."""

    moment: Moment
    rank: tuple[int, int]
    block: Block
    state: State
    logged: State
    """The state as the log has it. `state` starts as the same object, until a replay makes it exact."""
    earlier: State | None
    """The state at the previous stop, which shows what has just changed."""
    returned: tuple[str, Value] | None
    """The function that has just come back, and its result."""


class Run:
    """One process of a recording, open at a moment.

    A move has two parts: `look` reads a moment and may run in a worker thread, then `arrive` makes it current.
    """

    def __init__(self, trace: Trace, origin: Session) -> None:
        self.trace = trace
        self.session = Session(trace, replays=origin.replays and not trace.lacks_steps)
        """Answers questions about `trace`. It has no callbacks: give it those of a request with `Session.using`."""
        self.origin = Session(origin.trace, replays=origin.replays)
        """The recording that the user opened. `trace` is a replay of that recording if it lacks steps."""
        self.view: View
        self.level = 0
        """The selected frame, counted from the innermost."""
        self.visited: deque[tuple[Moment, int]] = deque(maxlen=1000)
        self.replay_problem: str | None = None
        self.overview: Overview | None = None
        self.scanned = False
        """Whether every step has been read once, after which hit counts cost nothing."""
        self._state = lru_cache(maxsize=8)(trace.state)
        self.listing: Callable[[str], Listing] = cache(lambda file: Listing(trace.source(file)))
        """Returns a recorded source file, highlighted."""

    @property
    def moment(self) -> Moment:
        return self.view.moment

    @property
    def frame(self) -> Frame:
        return self.view.state.stack[-1 - self.level]

    @property
    def approximate(self) -> bool:
        """Whether the selected frame may show a stale object. The log vouches only for the innermost frame's locals."""
        if self.view.state is not self.view.logged:
            return False
        shown = [*self.frame.globals.items(), *(self.frame.locals.items() if self.level else ())]
        stale = any(value.mutable and not is_definition(name, value) for name, value in shown)
        return stale or self.view.state.approximate is not None

    @cached_property
    def failure(self) -> Moment | None:
        failure = self.trace.failure
        if failure is None or failure.step is None or failure.step >= self.trace.steps:
            return None
        return self.trace.resolve("failure")

    @cached_property
    def outcome(self) -> tuple[str, str]:
        return self.origin.outcome()

    def opening(self) -> Moment:
        """Return where to open: the failure; the end, if the run was cut short or failed otherwise; or the start."""
        if self.failure is not None:
            return self.failure
        if self.trace.shut_down or (not self.trace.exit_code and self.trace.complete):
            return Moment(0)
        try:
            return self.trace.resolve("failure")
        except ReplaytraceError:
            return self.end()

    def end(self) -> Moment:
        """Return the moment after the last step."""
        return moves.end_of(self.trace, self.trace.steps - 1)

    def look(self, moment: Moment, by_line: bool = True) -> View:
        """Read a moment from the log, without moving there."""
        trace = self.trace
        state = self._state(moment)
        self.listing(state.stack[-1].file).pieces(state.stack[-1].line)
        len(state.stack[-1].globals)  # They may have to be sought in other chunks, which is a worker's job.
        earlier = None
        here = trace.step(moment.step)
        rank = moves.rank(trace, moment)
        if rank[1] > 0 or self._ran_nearby(here.call_id, moment.step):
            before = moves.along_call(trace, moment, True, by_line)
            earlier = None if before is None else self._state(before)
        return View(moment, rank, here.block, state, state, earlier, self._returned(moment, rank))

    def arrive(self, view: View, level: int = 0, remember: bool = True) -> None:
        """Make a view current and select a frame. With `remember`, add the old position to `visited`."""
        if remember and hasattr(self, "view") and (self.moment, self.level) != (view.moment, level):
            self.visited.append((self.moment, self.level))
        self.view = view
        self.level = min(level, len(view.state.stack) - 1)
        self.replay_problem = None

    def anchor(self) -> Moment:
        """Return the selected frame's own moment, from which moves and questions start."""
        return moves.in_caller(self.trace, self.moment, self.frame.call_id) if self.level else self.moment

    def next_stop(
        self, breakpoints: Breakpoints, backwards: bool = False, cancel: threading.Event | None = None
    ) -> Stop | None:
        """Return where "continue" stops and why: at a breakpoint or, going forwards, at the failure."""
        found = breakpoints.adjacent(self.session.using(cancel=cancel), self.moment, backwards)
        stops = [found] if found else []
        if not backwards and self.failure is not None and moves.rank(self.trace, self.failure) > self.view.rank:
            stops.append(Stop(self.failure, "The failure.", "exception"))
        return min(stops, key=lambda stop: moves.rank(self.trace, stop.moment), default=None)

    def test(self) -> TestRun | None:
        """Return the test that is running at this moment, if any."""
        tests = self.trace.tests
        index = bisect_right(tests, self.moment.step, key=lambda test: test.first_step) - 1
        return tests[index] if index >= 0 and self.moment.step < tests[index].end_step else None

    def own_lines(self, frame: Frame) -> set[int]:
        """Return the lines of a frame's function that ever ran, and those of its signature."""
        if frame.code is None or frame.function == "<module>":
            return self._lines[frame.code.id] if frame.code else {frame.line}
        lines, first = self._lines[frame.code.id], frame.code.first_line
        return lines | set(range(first, min((line for line in lines if line > first), default=first)))

    @cached_property
    def _lines(self) -> dict[int, set[int]]:
        lines: dict[int, set[int]] = defaultdict(set)
        for block in self.trace.blocks:
            lines[block.code.id].update(line for _, line in block.hits)
        return lines

    def _ran_nearby(self, call_id: int, step: int) -> bool:
        if step - call_id < _NEARBY:
            return True
        return any((steps.call == call_id).any() for steps in self.trace.scan(step - _NEARBY, step, True))

    def _returned(self, moment: Moment, rank: tuple[int, int]) -> tuple[str, Value] | None:
        if moment.after:
            step = moment.step
        elif rank[1] == -1 and moment.step:
            step = moment.step - 1
        else:
            return None
        last = self.trace.step(step)
        ends = step + 1 == self.trace.steps or self.trace.step(step + 1).call_id != last.call_id
        if not ends or step - last.call_id > _NEARBY or last.block.code.function == "<module>":
            return None
        if not moment.after and last.depth <= self.trace.step(moment.step).depth:
            return None
        call = self.trace.call(last.call_id)
        if call.ok and call.last_step == step and call.result is not None:
            return call.code.function, call.result
        return None


def is_definition(name: str, value: Value) -> bool:
    """Return whether a variable holds code or the interpreter's bookkeeping, and not the program's data."""
    return name.startswith(("__", "@")) or _DEFINITIONS.match(value.text) is not None


def open_run(session: Session, at: str | int | Moment | None = None) -> Run:
    """Open a recording at a moment. If the recording lacks its steps, replay it to get them."""
    trace = session.trace
    if trace.lacks_steps and (trace.first_step or not trace.steps) and not session.replays:
        held = trace.held_steps if trace.steps else "only inputs"
        raise ReplaytraceError(
            f"{short_path(trace.folder)} holds {held}, so its steps need a replay. Leave out --no-replay."
        )
    try:
        run = Run(session.detailed(), session)
    except ReplaytraceError:
        if not trace.steps or trace.first_step:
            raise
        run = Run(trace, session)
    if not run.trace.steps:
        raise ReplaytraceError(
            f"{short_path(trace.folder)} has no steps: none of your code ran in process {trace.process}. "
            "Record again with --include GLOB to bring installed code into scope."
        )
    run.arrive(run.look(run.opening() if at is None else run.trace.resolve(at)))
    return run
