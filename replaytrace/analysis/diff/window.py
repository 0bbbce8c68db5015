"""Aligning two runs a stretch at a time, so that memory does not grow with their length."""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from replaytrace.analysis.diff.align import Alignment, Column, Gap, Lane, align
from replaytrace.analysis.diff.keys import BlockKeys, Vocabulary
from replaytrace.analysis.diff.rounds import ExtraRounds, extra_rounds
from replaytrace.log.trace import Trace

STEPS = 1 << 18
_LEAD = 1 << 15  # identical steps that are read all the same, since a parting is explained by what led to it


type Range = tuple[int, int]


@dataclass(frozen=True)
class Extent:
    """The part of a run to compare: some steps, one call with all that it called, or one thread."""

    trace: Trace
    start: int
    stop: int
    call: int | None = None
    thread: int | None = None
    turns: Sequence[Range] = ()
    """With `thread`: for each chunk in which it ran, from its first step there to past its last."""


def by_thread(extents: tuple[Extent, Extent], check: Callable[[], None]) -> Iterator[tuple[Extent, Extent]]:
    """No step divides all threads alike in both runs, so those of a long run are aligned one after another."""
    if not _threaded(extents) or extents[0].call is not None or _length(extents) <= STEPS:
        yield extents
        return
    ours, theirs = (_turns(extent, check) for extent in extents)
    for thread in sorted(ours.keys() | theirs.keys()):
        a, b = (
            Extent(extent.trace, turns[0][0], turns[-1][1], thread=thread, turns=turns)
            for extent, turns in zip(extents, (ours.get(thread, [(0, 0)]), theirs.get(thread, [(0, 0)])), strict=True)
        )
        yield a, b


def _threaded(extents: tuple[Extent, Extent]) -> bool:
    return any(extent.thread is None and len(extent.trace.threads) > 1 for extent in extents)


def _length(extents: tuple[Extent, Extent]) -> int:
    return max(extent.stop - extent.start for extent in extents)


def _turns(extent: Extent, check: Callable[[], None]) -> dict[int, list[Range]]:
    found: dict[int, list[Range]] = {}
    for steps in extent.trace.scan(extent.start, extent.stop):
        check()
        edges = [0, *(np.flatnonzero(np.diff(steps.thread)) + 1).tolist(), len(steps.thread)]
        here: dict[int, Range] = {}
        for thread, (low, high) in zip(steps.thread[edges[:-1]].tolist(), itertools.pairwise(edges), strict=True):
            here[thread] = here.get(thread, (steps.first + low,))[0], steps.first + high
        for thread, turn in here.items():
            found.setdefault(thread, []).append(turn)
    return found


class Stretch:
    """Consecutive steps of one run, or of one of its threads. `rows` finds a step in the columns."""

    def __init__(self, extent: Extent, first: int, size: int) -> None:
        self.trace, self.first, self.thread_alone = extent.trace, first, extent.thread is not None
        self.ranges: list[Range] = []
        """They hold all its steps, and leave out the chunks that hold none."""
        self.step, self.block, self.call, self.depth, self.thread = self._gather(extent, size)
        self.stop = int(self.step[-1]) + 1 if len(self.step) else first
        # Damage ends a log early.
        self.is_last = self.stop >= extent.stop or len(self.block) < size
        self.head = self.step.copy()
        """The step that began each step's block, which is another only if a thread cut in."""
        self.twin = np.full(len(self.block), -1)
        """The matching step of the other run, or -1."""
        self.goes_further = np.zeros(len(self.block), dtype=bool)
        """Whether the matching step stopped earlier, as when it raised."""
        if extent.call is not None:
            self._keep_call(extent.call)

    def _gather(self, extent: Extent, size: int) -> list[Column]:
        parts: list[list[Any]] = [[np.empty(0, np.int64)] * 5]
        turns = extent.turns[bisect_right(extent.turns, self.first, key=lambda turn: turn[1]) :]
        log = self.trace.step_log
        for start, stop in turns if self.thread_alone else [(self.first, min(self.first + size, extent.stop))]:
            for steps in self.trace.scan(max(start, self.first), stop):
                first, step = steps.first, np.arange(steps.first, steps.first + len(steps.block))
                rows = np.flatnonzero(steps.thread == extent.thread)[:size] if self.thread_alone else slice(None)
                parts.append([column[rows] for column in (step, *steps[1:])])
                size -= len(parts[-1][0])
                if self.ranges and log.chunk_of(first) <= log.chunk_of(self.ranges[-1][1] - 1) + 1:
                    first = self.ranges.pop()[0]
                self.ranges.append((first, int(parts[-1][0][-1]) + 1))
            if size <= 0:
                break
        return [np.concatenate(column, dtype=np.int64) for column in zip(*parts, strict=True)]

    def shorten(self, size: int) -> None:
        """Keep only the first steps, of a stretch that has no gaps and has not been matched yet."""
        for name in ("step", "block", "call", "depth", "thread", "head", "twin", "goes_further"):
            setattr(self, name, getattr(self, name)[:size])
        self.stop, self.is_last = self.first + size, False
        self.ranges = [(self.first, self.stop)]

    def rows(self, steps: Column) -> Column:
        """For a step that is not among them, the row of a neighbour."""
        if self.thread_alone:
            return np.minimum(self.step.searchsorted(steps), len(self.step) - 1)
        return steps - self.first

    def _keep_call(self, call: int) -> None:
        """A generator's steps lie between those of others, and it may be resumed at any depth."""
        rows = np.flatnonzero(self.thread == self.thread[0])
        own, depth, order = self.call[rows] == call, self.depth[rows], np.arange(len(rows))
        relative = depth - depth[np.maximum.accumulate(np.where(own, order, 0))]
        inside = own[np.maximum.accumulate(np.where(relative <= 0, order, 0))]
        self.depth[rows] = relative + 1
        self.thread[:] = -1
        self.thread[rows[inside]] = 0

    def rows_by_thread(self) -> dict[int, Column]:
        if len(self.thread) and self.thread.min() == self.thread.max() >= 0:
            return {int(self.thread[0]): np.arange(len(self.thread))}
        order = np.argsort(self.thread, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(self.thread[order])) + 1)
        return {int(self.thread[rows[0]]): rows for rows in groups if len(rows) and self.thread[rows[0]] >= 0}


@dataclass
class Window:
    """A part of both runs that is aligned at one time: the steps of each side, and the gaps without a match."""

    stretches: tuple[Stretch, Stretch]
    gaps: list[tuple[Lane, Lane, list[Gap]]]
    extras: list[ExtraRounds] = field(default_factory=list)
    in_step: bool = False
    """Whether the same blocks ran in the same frames, from end to end."""


def windows(
    extents: tuple[Extent, Extent],
    vocabulary: Vocabulary,
    check: Callable[[], None],
    *,
    hasty: bool = False,
    identical: Sequence[range] = (),
) -> Iterator[Window | range]:
    """With `hasty`, a parting that lasts past the end of a window is not followed further.

    Where the runs are in step within one of the `identical` ranges, the steps that match unread are yielded as a range.
    """
    # No step divides several threads alike, nor a generator's call.
    whole = extents[0].call is not None or _threaded(extents)
    usual = _length(extents) if whole else STEPS >> 1 if hasty else STEPS
    size, joined = usual, False
    firsts = [extent.start for extent in extents]
    while True:
        check()
        if not whole and extents[0].thread is None and (same := skippable(extents, identical, *firsts)):
            yield same
            firsts, size, joined = [same.stop, same.stop], usual, True
        a, b = (Stretch(extent, first, size) for extent, first in zip(extents, firsts, strict=True))
        agreeing = 0 if whole else _count_in_step(a, b, vocabulary)
        in_step = agreeing == len(a.step) == len(b.step) >= 2 and a.is_last == b.is_last
        if not in_step and not hasty and agreeing >= 2 * _LEAD:
            a.shorten(agreeing - _LEAD)
            b.shorten(agreeing - _LEAD)
            in_step = True
        if in_step:
            # Nothing parts them here, which is the usual case, and it needs no search.
            finished = a.is_last and b.is_last
            matched = slice(None if finished else -1)
            a.twin[matched], b.twin[matched] = b.step[matched], a.step[matched]
            yield Window((a, b), [], in_step=True)
            if finished:
                return
            firsts, size, joined = [a.stop - 1, b.stop - 1], usual, True
            continue
        extras: list[ExtraRounds] = []
        aligned = list(_align_threads(a, b, vocabulary, joined, check, extras))
        finished = a.is_last and b.is_last
        if not finished and len(aligned) == 1:
            left, right, alignment = aligned[0]
            i, j, length = alignment.runs[-3:] or (0, 0, 1)
            i, j = i + length - 1, j + length - 1
            finished = (a.is_last and i >= left.size - 1) or (b.is_last and j >= right.size - 1)
            if not finished and (i or j):
                # The next window begins with the last match, and looks again at whatever came after it.
                alignment.gaps = [gap for gap in alignment.gaps if gap.a <= i and gap.b <= j]
                alignment.runs[-1] -= 1
                firsts, size, joined = [int(left.step[i]), int(right.step[j])], usual, True
            elif not finished and not hasty and not _looped(a, b):
                size *= 4
                continue
            else:
                finished = True
        for left, right, alignment in aligned:
            _mark(a, b, left, right, alignment)
        yield Window((a, b), [(left, right, alignment.gaps) for left, right, alignment in aligned], extras)
        if finished or len(aligned) != 1:
            return


def skippable(extents: tuple[Extent, Extent], identical: Sequence[range], ours: int, theirs: int) -> range:
    """Return the steps, from a step of each run on, that need not be read because their chunks are identical."""
    same = next((each for each in identical if ours == theirs and ours in each), range(0))
    return range(ours, min(same.stop, extents[0].stop, extents[1].stop) - _LEAD)


def _count_in_step(a: Stretch, b: Stretch, vocabulary: Vocabulary) -> int:
    """For how many steps from the first the same blocks ran in the same frames."""
    size = min(len(a.step), len(b.step))
    if not size or a.thread[0] != b.thread[0]:
        return 0
    if any(each.stop - each.first != len(each.step) or each.thread.min() != each.thread.max() for each in (a, b)):
        return 0
    ours, theirs = vocabulary.blocks
    differs = (a.depth[:size] != b.depth[:size]) | (ours.identity[a.block[:size]] != theirs.identity[b.block[:size]])
    calls = a.call[:size], b.call[:size]
    if a.first != b.first or not np.array_equal(*calls):
        differs |= np.maximum(calls[0] - a.first, -1) != np.maximum(calls[1] - b.first, -1)
        differs[1:] |= (calls[0][1:] == calls[0][:-1]) != (calls[1][1:] == calls[1][:-1])
    return int(differs.argmax()) if differs.any() else size


def _looped(a: Stretch, b: Stretch) -> bool:
    """Whether one run has ended, and the other was stopped in the end after long going its own way."""
    return any(one.is_last and not other.trace.complete and len(other.block) > STEPS for one, other in ((a, b), (b, a)))


def _align_threads(
    a: Stretch, b: Stretch, vocabulary: Vocabulary, joined: bool, check: Callable[[], None], extras: list[ExtraRounds]
) -> Iterator[tuple[Lane, Lane, Alignment]]:
    """Align each thread. The rounds of loops that only one side ran are left out, and added to `extras`."""
    threads = a.rows_by_thread(), b.rows_by_thread()
    for thread in sorted(threads[0].keys() | threads[1].keys()):
        rows = [known.get(thread, np.empty(0, np.int64)) for known in threads]
        lanes = _lane(a, rows[0], vocabulary.blocks[0]), _lane(b, rows[1], vocabulary.blocks[1])
        alignment = align(*lanes, joined=joined, check=check)
        if found := list(extra_rounds(vocabulary.traces, lanes, alignment.gaps)):
            for extra in found:
                steps = (a, b)[extra.side].step[rows[extra.side]]
                rows[extra.side] = rows[extra.side][(steps <= extra.heads[extra.side]) | (steps > extra.last_step)]
            extras += found
            lanes = _lane(a, rows[0], vocabulary.blocks[0]), _lane(b, rows[1], vocabulary.blocks[1])
            alignment = align(*lanes, joined=joined, check=check)
        yield *lanes, alignment


def _lane(stretch: Stretch, rows: Column, keys: BlockKeys) -> Lane:
    return Lane(stretch.step[rows], stretch.block[rows], stretch.call[rows], stretch.depth[rows], keys)


def _mark(a: Stretch, b: Stretch, left: Lane, right: Lane, alignment: Alignment) -> None:
    ours, theirs = alignment.pairs()
    for stretch, lane, own, other, twins in ((a, left, ours, right, theirs), (b, right, theirs, left, ours)):
        by_index = np.full(lane.size, -1)
        by_index[own] = other.step[twins]
        further = np.zeros(lane.size, dtype=bool)
        further[own] = lane.reach[own] > other.reach[twins]
        rows = stretch.rows(lane.all_steps)
        stretch.goes_further[rows] = further[lane.index_of]
        stretch.head[rows] = lane.step[lane.index_of]
        stretch.twin[rows] = by_index[lane.index_of]
