"""Aligning two runs a stretch at a time, so that memory does not grow with their length."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from replaytrace.analysis.diff.align import Alignment, Column, Gap, Lane, align
from replaytrace.analysis.diff.keys import Vocabulary
from replaytrace.log.trace import Trace

STEPS = 1 << 18


@dataclass(frozen=True)
class Extent:
    """The part of a run to compare: some steps, or one call with all that it called."""

    trace: Trace
    start: int
    stop: int
    call: int | None = None


class Stretch:
    """Consecutive steps of one run. The columns are indexed by `step - first`."""

    def __init__(self, extent: Extent, first: int, size: int) -> None:
        columns = extent.trace.columns(first, min(first + size, extent.stop))
        self.trace, self.first = extent.trace, first
        self.block, self.call, self.depth, self.thread = (column.astype(np.int64) for column in columns[1:])
        self.stop = first + len(self.block)
        # Damage ends a log early.
        self.is_last = self.stop >= extent.stop or len(self.block) < size
        self.head = np.arange(first, self.stop)
        """The step that began each step's block, which is another only if a thread cut in."""
        self.twin = np.full(len(self.block), -1)
        """The matching step of the other run, or -1."""
        self.goes_further = np.zeros(len(self.block), dtype=bool)
        """Whether the matching step stopped earlier, as when it raised."""
        if extent.call is not None:
            self._keep_call(extent.call)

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
        order = np.argsort(self.thread, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(self.thread[order])) + 1)
        return {int(self.thread[rows[0]]): rows for rows in groups if len(rows) and self.thread[rows[0]] >= 0}


@dataclass
class Window:
    stretches: tuple[Stretch, Stretch]
    gaps: list[tuple[Lane, Lane, list[Gap]]]


def windows(
    extents: tuple[Extent, Extent], vocabulary: Vocabulary, check: Callable[[], None], *, hasty: bool = False
) -> Iterator[Window]:
    """With `hasty`, a parting that lasts past the end of a window is not followed further."""
    # Threads are matched one by one, so no step divides them all; nor does one divide a generator's call.
    whole = any(extent.call is not None or len(extent.trace.threads) > 1 for extent in extents)
    usual = max(extent.stop - extent.start for extent in extents) if whole else STEPS >> 1 if hasty else STEPS
    size, joined = usual, False
    firsts = [extent.start for extent in extents]
    while True:
        check()
        a, b = (Stretch(extent, first, size) for extent, first in zip(extents, firsts, strict=True))
        aligned = list(_align_threads(a, b, vocabulary, joined, check))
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
        yield Window((a, b), [(left, right, alignment.gaps) for left, right, alignment in aligned])
        if finished or len(aligned) != 1:
            return


def _looped(a: Stretch, b: Stretch) -> bool:
    """Whether one run has ended, and the other was stopped in the end after long going its own way."""
    return any(one.is_last and not other.trace.complete and len(other.block) > STEPS for one, other in ((a, b), (b, a)))


def _align_threads(
    a: Stretch, b: Stretch, vocabulary: Vocabulary, joined: bool, check: Callable[[], None]
) -> Iterator[tuple[Lane, Lane, Alignment]]:
    threads = a.rows_by_thread(), b.rows_by_thread()
    for thread in sorted(threads[0].keys() | threads[1].keys()):
        lanes = []
        for stretch, by_thread, keys in zip((a, b), threads, vocabulary.blocks, strict=True):
            rows = by_thread.get(thread, np.empty(0, np.int64))
            lanes.append(Lane(rows + stretch.first, stretch.block[rows], stretch.call[rows], stretch.depth[rows], keys))
        yield lanes[0], lanes[1], align(*lanes, joined=joined, check=check)


def _mark(a: Stretch, b: Stretch, left: Lane, right: Lane, alignment: Alignment) -> None:
    ours, theirs = alignment.pairs()
    for stretch, lane, own, other, twins in ((a, left, ours, right, theirs), (b, right, theirs, left, ours)):
        by_index = np.full(lane.size, -1)
        by_index[own] = other.step[twins]
        further = np.zeros(lane.size, dtype=bool)
        further[own] = lane.reach[own] > other.reach[twins]
        stretch.goes_further[lane.all_steps - stretch.first] = further[lane.index_of]
        stretch.head[lane.all_steps - stretch.first] = lane.step[lane.index_of]
        stretch.twin[lane.all_steps - stretch.first] = by_index[lane.index_of]
