"""Keeps two runs at matching moments, and moves them from one divergence to the next."""

from __future__ import annotations

import os
from dataclasses import dataclass

from replaytrace.analysis.diff.result import Diff, Divergence, Side
from replaytrace.log.model import Frame, Moment
from replaytrace.log.trace import Trace
from replaytrace.query import moves
from replaytrace.query.run import Run, open_run
from replaytrace.query.session import Session


@dataclass(frozen=True)
class Verdict:
    """A fork's verdict, such as `fixed`, with the changes that were made, the reason and the doubts."""

    word: str
    changes: str
    reason: str
    doubts: tuple[str, ...] = ()


@dataclass
class Pair:
    """Two runs and their diff. Where a method takes `lead`, that is the run which the user moves."""

    a: Run
    b: Run
    diff: Diff
    index: int | None = None
    """The divergence that the runs stand at, if they have not moved since."""

    @property
    def verdict(self) -> Verdict | None:
        """The fork's verdict if one run is a fork of the other, or else None."""
        for fork, parent in ((self.b, self.a), (self.a, self.b)):
            about = fork.origin.trace.meta.get("fork") or {}
            if _is_parent(parent.origin, fork.origin) and about.get("verdict"):
                changes, doubts = " ".join(about.get("changes", ())), about.get("doubts", ())
                texts = tuple(f"Doubt: {doubt['text']}" for doubt in doubts)
                return Verdict(str(about["verdict"]), changes, str(about.get("reason", "")), texts)
        return None

    def name(self, run: Run) -> str:
        """Return a label for a run: `parent`, `fork`, or the recording's name."""
        mine, theirs = run.origin, self.other(run).origin
        if _is_parent(mine, theirs):
            return "parent"
        return "fork" if _is_parent(theirs, mine) else os.path.basename(mine.folder)

    def other(self, run: Run) -> Run:
        """Return the run that is not `run`."""
        return self.b if run is self.a else self.a

    def side(self, divergence: Divergence, run: Run) -> Side:
        """Return what one run did at a divergence."""
        return divergence.a if run is self.a else divergence.b

    def matches(self, lead: Run, step: int) -> bool:
        """Return whether a step of `lead` has a matching step in the other run."""
        return (self.diff.a_to_b if lead is self.a else self.diff.b_to_a).exact(step) is not None

    def counterpart(self, lead: Run, moment: Moment) -> Moment:
        """Return the matching moment of the other run or, if only `lead` ran this code, where the runs parted."""
        trace = self.other(lead).trace
        step = min((self.diff.a_to_b if lead is self.a else self.diff.b_to_a).nearest(moment.step), trace.steps - 1)
        if not self.matches(lead, moment.step):
            return moves.last_line_of(trace, step)
        if moment.after:
            return moves.end_of(trace, step)
        return moves.at_rank(trace, step, moves.rank(lead.trace, moment)[1])

    def matching_frame(self, run: Run) -> Frame | None:
        """Return the other run's frame at the selected frame's depth, if both are in the same function."""
        mine, theirs = run.view.state.stack, self.other(run).view.state.stack
        depth = len(mine) - 1 - run.level
        return theirs[depth] if depth < len(theirs) and theirs[depth].function == mine[depth].function else None

    def adjacent(self, lead: Run, backwards: bool) -> int:
        """Return the index of the next or previous divergence."""
        steps = [self.side(divergence, lead).step for divergence in self.diff.divergences]
        if self.index is not None:
            index = self.index + (-1 if backwards else 1)
        elif backwards:
            index = max((i for i, step in enumerate(steps) if step < lead.moment.step), default=-1)
        else:
            index = min((i for i, step in enumerate(steps) if step >= lead.moment.step), default=len(steps))
        if not steps:
            raise moves.NoSuchMomentError("The two runs do not diverge.")
        if not 0 <= index < len(steps):
            raise moves.NoSuchMomentError(f"There is no {'earlier' if backwards else 'later'} divergence.")
        return index

    def moment_of(self, index: int, run: Run) -> Moment:
        """Return the moment that shows a divergence: after the line for a value, and on the line otherwise."""
        divergence = self.diff.divergences[index]
        side = self.side(divergence, run)
        moment = moves.on_line(run.trace, side.step, side.line)
        if divergence.kind == "outcome" and run.failure is not None and run.failure.step == side.step:
            return run.failure
        if divergence.kind != "value" or run.trace.location(moment).line != side.line:
            return moment
        return _after_line(run.trace, moment)


def open_pair(a: Session, b: Session) -> Pair:
    """Compare two recordings, and return both runs positioned at their first divergence."""
    first, second = open_run(a), open_run(b)
    pair = Pair(first, second, a.open(first.trace).diff(second.session))
    if pair.diff.divergences:
        pair.index = 0
        for run in (first, second):
            run.arrive(run.look(pair.moment_of(0, run)), remember=False)
    else:
        first.arrive(first.look(pair.counterpart(second, second.moment)), remember=False)
    return pair


def _is_parent(parent: Session, fork: Session) -> bool:
    return os.path.basename(fork.trace.meta.get("parent") or "") == os.path.basename(parent.folder)


def _after_line(trace: Trace, moment: Moment) -> Moment:
    step, index = moves.rank(trace, moment)
    here = trace.step(step)
    if index + 1 < len(here.block.hits):
        return moves.at_rank(trace, step, index + 1)
    if step + 1 < trace.steps and trace.step(step + 1).call_id == here.call_id:
        return Moment(step + 1)
    return moves.end_of(trace, step)
