"""Two runs that move in step."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass

from replaytrace.analysis.diff.result import Diff, Divergence, Side
from replaytrace.log.model import Frame, Moment
from replaytrace.log.trace import Trace
from replaytrace.tui.model import moves
from replaytrace.tui.model.run import Run, open_run


@dataclass(frozen=True)
class Verdict:
    word: str
    changes: str
    reason: str


@dataclass
class Pair:
    a: Run
    b: Run
    diff: Diff
    index: int | None = None
    """The divergence that the runs stand at, if they have not moved since."""

    @property
    def verdict(self) -> Verdict | None:
        """Only a fork has one, and only against its parent."""
        for fork, parent in ((self.b, self.a), (self.a, self.b)):
            about = fork.origin.meta.get("fork") or {}
            if _is_parent(parent.origin, fork.origin) and about.get("verdict"):
                return Verdict(str(about["verdict"]), " ".join(about.get("changes", ())), str(about.get("reason", "")))
        return None

    def name(self, run: Run) -> str:
        mine, theirs = run.origin, self.other(run).origin
        if _is_parent(mine, theirs):
            return "parent"
        return "fork" if _is_parent(theirs, mine) else os.path.basename(mine.folder)

    def other(self, run: Run) -> Run:
        return self.b if run is self.a else self.a

    def side(self, divergence: Divergence, run: Run) -> Side:
        return divergence.a if run is self.a else divergence.b

    def matches(self, lead: Run, step: int) -> bool:
        return (self.diff.a_to_b if lead is self.a else self.diff.b_to_a).exact(step) is not None

    def counterpart(self, lead: Run, moment: Moment) -> Moment:
        """The same point in the other run; or, where only `lead` ran, the point at which they parted."""
        trace = self.other(lead).trace
        step = min((self.diff.a_to_b if lead is self.a else self.diff.b_to_a).nearest(moment.step), trace.steps - 1)
        if not self.matches(lead, moment.step):
            return moves.last_line_of(trace, step)
        if moment.after:
            return moves.end_of(trace, step)
        return moves.at_rank(trace, step, moves.rank(lead.trace, moment)[1])

    def twin(self, run: Run) -> Frame | None:
        """The other run's frame to compare the selected one with, if it is in the same function at the same depth."""
        mine, theirs = run.view.state.stack, self.other(run).view.state.stack
        depth = len(mine) - 1 - run.level
        return theirs[depth] if depth < len(theirs) and theirs[depth].function == mine[depth].function else None

    def adjacent(self, lead: Run, backwards: bool) -> int:
        """The index of the next or previous divergence."""
        steps = [self.side(divergence, lead).step for divergence in self.diff.divergences]
        if self.index is not None:
            index = self.index + (-1 if backwards else 1)
        elif backwards:
            index = max((i for i, step in enumerate(steps) if step < lead.moment.step), default=-1)
        else:
            index = min((i for i, step in enumerate(steps) if step >= lead.moment.step), default=len(steps))
        if not steps:
            raise moves.Nowhere("The two runs do not diverge.")
        if not 0 <= index < len(steps):
            raise moves.Nowhere(f"There is no {'earlier' if backwards else 'later'} divergence.")
        return index

    def moment_of(self, index: int, run: Run) -> Moment:
        """Where a divergence shows: just after a line that set a value, and on the line for the other kinds."""
        divergence = self.diff.divergences[index]
        side = self.side(divergence, run)
        moment = moves.on_line(run.trace, side.step, side.line)
        if divergence.kind == "outcome" and run.failure is not None and run.failure.step == side.step:
            return run.failure
        if divergence.kind != "value" or run.trace.location(moment).line != side.line:
            return moment
        return _after_line(run.trace, moment)


def open_pair(
    a: Trace,
    b: Trace,
    cancel: threading.Event | None = None,
    progress: Callable[[float, float], None] | None = None,
    replays: bool = True,
) -> Pair:
    """Two runs, aligned, at their first divergence."""
    from replaytrace.analysis.diff import diff

    first, second = (open_run(trace, None, cancel, replays) for trace in (a, b))
    pair = Pair(first, second, diff(first.trace, second.trace, cancel=cancel, progress=progress))
    if pair.diff.divergences:
        pair.index = 0
        for run in (first, second):
            run.arrive(run.look(pair.moment_of(0, run)), remember=False)
    else:
        first.arrive(first.look(pair.counterpart(second, second.moment)), remember=False)
    return pair


def _is_parent(parent: Trace, fork: Trace) -> bool:
    return os.path.basename(fork.meta.get("parent") or "") == os.path.basename(parent.folder)


def _after_line(trace: Trace, moment: Moment) -> Moment:
    step, index = moves.rank(trace, moment)
    here = trace.step(step)
    if index + 1 < len(here.block.hits):
        return moves.at_rank(trace, step, index + 1)
    if step + 1 < trace.steps and trace.step(step + 1).call_id == here.call_id:
        return Moment(step + 1)
    return moves.end_of(trace, step)
