"""Aligning the steps of one thread in two runs, by call tree and loop iteration.

The runs are compared in bulk while they agree. Where they part, the frame that they share is followed on both
sides, stepping over calls, until a place turns up on both. A side that goes round a loop which holds the parting
waits for the other, so an iteration is never matched with a later one. Each step is looked at a few times at most.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from replaytrace.analysis.diff.keys import BlockKeys
from replaytrace.log.model import CONTINUES, JUMPS_BACK

type Column = NDArray[np.int64]

_NEVER = 1 << 62
_SCALAR_STEPS = 12


class Lane:
    """Steps of one thread, in order. Indexes into a lane are not step numbers; `step` gives those."""

    def __init__(self, step: Column, block: Column, call: Column, depth: Column, keys: BlockKeys) -> None:
        # A block that was cut only because another thread took over is put together again.
        resumed = np.zeros(len(step), dtype=bool)
        resumed[1:] = (keys.flags[block[1:]] & CONTINUES != 0) & (call[1:] == call[:-1]) & (np.diff(step) > 1)
        heads = np.flatnonzero(~resumed)
        self.all_steps, self.index_of = step, np.cumsum(~resumed) - 1
        self.step, self.block, self.call, self.depth = step[heads], block[heads], call[heads], depth[heads]
        self.last_block = block[np.append(heads[1:], len(step))[: len(heads)] - 1]
        self.size = len(heads)

        order = np.argsort(
            self.depth.astype(np.int16 if self.depth.max(initial=0) < 1 << 15 else np.int64), kind="stable"
        )
        earlier, later = order[:-1], order[1:]
        level = self.depth[earlier] == self.depth[later]
        earlier, later = earlier[level], later[level]
        begins = self.call == self.step
        begins[1:] |= self.depth[1:] > self.depth[:-1]
        begins[later] |= self.call[later] != self.call[earlier]
        earlier, later = earlier[~begins[later]], later[~begins[later]]
        following, preceding = np.full(self.size, -1), np.full(self.size, -1)
        following[earlier], preceding[later] = later, earlier
        # A frame that goes on ranks above a call that begins at its depth, and that above the caller going on.
        self.ranks = 2 * self.depth - begins
        self.signatures = keys.start[self.block] << 24 | self.ranks & 0xFFFFFF
        wraps = np.where(keys.flags[self.last_block] & JUMPS_BACK != 0, keys.end_offset[self.last_block], _NEVER)
        # Of two blocks with one start, the one that ran more instructions reaches further.
        self.reach = keys.end_offset[self.last_block] + (wraps != _NEVER) * (1 << 32)

        # Single items come several times faster from a memoryview than from an array.
        self.rank, self.signature = self.ranks.data, self.signatures.data
        self.following, self.preceding, self.wraps_to = following.data, preceding.data, wraps.data
        self.function, self.start = keys.function[self.block].data, keys.start[self.block].data
        self.end, self.end_offset = keys.end[self.last_block].data, keys.end_offset[self.last_block].data

    def skip(self, index: int, rank: int) -> int:
        """The first index from here on with at most that rank."""
        ranks = self.rank
        stop = min(index + _SCALAR_STEPS, self.size)
        while index < stop:
            if ranks[index] <= rank:
                return index
            index += 1
        width = 256
        while index < self.size:
            low = self.ranks[index : index + width] <= rank
            if low[found := int(low.argmax())]:
                return index + found
            index, width = index + width, width * 2
        return self.size

    def siblings(self, index: int) -> Iterator[int]:
        """The calls that follow one another before their caller goes on, as when a library or a test runner calls."""
        rank = self.rank[index]
        while index < self.size and self.rank[index] == rank:
            yield index
            index = self.skip(index + 1, rank)


class Gap(NamedTuple):
    """Where the runs part, and the indexes at which they are together again."""

    a: int
    b: int
    a_rejoins: int
    b_rejoins: int


@dataclass
class Alignment:
    """The ranges in which two sequences of steps match, and the gaps between them."""

    runs: array[int] = field(default_factory=lambda: array("q"))
    """Index in a, index in b, length; and so on."""
    gaps: list[Gap] = field(default_factory=list)

    def pairs(self) -> tuple[Column, Column]:
        """Return the indexes of all matched steps, as a column for each side."""
        a, b, lengths = np.array(self.runs, dtype=np.int64).reshape(-1, 3).T
        within = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        return np.repeat(a, lengths) + within, np.repeat(b, lengths) + within


def align(a: Lane, b: Lane, *, joined: bool = False, check: Callable[[], None] = lambda: None) -> Alignment:
    """With `joined`, the first steps are known to match. `check` is called now and then, and may raise."""
    result = Alignment()
    i = j = 0
    forced = int(joined)
    while True:
        length = forced + _agreeing(a, b, i + forced, j + forced)
        if length:
            result.runs.extend((i, j, length))
            i, j = i + length, j + length
        if i == a.size and j == b.size:
            return result
        next_i, next_j, forced = _rejoin(a, b, i, j)
        # Two blocks that only end at the same place are a match, but they began apart.
        apart = int(forced and a.start[next_i] != b.start[next_j])
        result.gaps.append(Gap(i, j, next_i + apart, next_j + apart))
        i, j = next_i, next_j
        if len(result.gaps) % 4096 == 0:
            check()


def _agreeing(a: Lane, b: Lane, i: int, j: int) -> int:
    most = min(a.size - i, b.size - j)
    left, right = a.signature, b.signature
    length, stop = 0, min(most, _SCALAR_STEPS)
    while length < stop:
        if left[i + length] != right[j + length]:
            return length
        length += 1
    width = 256
    while length < most:
        stop = min(length + width, most)
        unequal = a.signatures[i + length : i + stop] != b.signatures[j + length : j + stop]
        if unequal[found := int(unequal.argmax())]:
            return length + found
        length, width = stop, width * 2
    return most


def _rejoin(a: Lane, b: Lane, i: int, j: int) -> tuple[int, int, int]:
    """The next indexes to compare, and 1 if the steps there are a match whatever their signatures."""
    began = (i, j)
    # The last two blocks began alike, but one was cut short: the other side may yet get to where it ended.
    if i and j and a.end[i - 1] != b.end[j - 1] and a.function[i - 1] == b.function[j - 1]:
        found = _in_frame(a, b, a.following[i - 1], b.following[j - 1], i - 1, j - 1)
        if found and (found[0] < i or found[1] < j):
            return found[0] + 1, found[1] + 1, 0
        if found:
            return *found, 1
    while i < a.size and j < b.size:
        rank, other = a.rank[i], b.rank[j]
        if rank > other:
            i = a.skip(i, other)
        elif rank < other:
            j = b.skip(j, rank)
        elif a.signature[i] == b.signature[j] and (i, j) != began:
            return i, j, 1
        else:
            if rank % 2:
                calls = _common_call(a, b, i, j)
                found = calls and _in_frame(a, b, *calls, -1, -1)
                if calls and not found:
                    i, j = a.skip(calls[0] + 1, rank), b.skip(calls[1] + 1, rank)
                    continue
            else:
                found = _in_frame(a, b, i, j, a.preceding[i], b.preceding[j])
            if found and found[0] >= i and found[1] >= j:
                return *found, 1
            i, j = a.skip(i, rank - 1), b.skip(j, rank - 1)
    return a.size, b.size, 0


def _common_call(a: Lane, b: Lane, i: int, j: int) -> tuple[int, int] | None:
    """The nearest calls of one function."""
    walks = [(a, a.siblings(i)), (b, b.siblings(j))]
    seen: tuple[dict[int, int], dict[int, int]] = ({}, {})
    moving = True
    while moving:
        moving = False
        for side, (lane, walk) in enumerate(walks):
            if (index := next(walk, None)) is not None:
                moving = True
                if (twin := seen[1 - side].get(lane.function[index])) is not None:
                    return (twin, index) if side else (index, twin)
                seen[side].setdefault(lane.function[index], index)
    return None


def _in_frame(a: Lane, b: Lane, i: int, j: int, before_i: int, before_j: int) -> tuple[int, int] | None:
    """The nearest own steps of two frames that start or end at one place. -1 stands for no step."""
    lanes, position = (a, b), [i, j]
    seen: tuple[dict[int, int], dict[int, int]] = ({}, {})
    parting = [a.end_offset[before_i] if before_i >= 0 else -1, b.end_offset[before_j] if before_j >= 0 else -1]
    if before_i >= 0 and before_j >= 0 and a.end[before_i] != b.end[before_j]:
        seen[0][a.end[before_i]], seen[1][b.end[before_j]] = before_i, before_j
    waits_at = [-1, -1]
    while position[0] >= 0 or position[1] >= 0:
        moved = False
        for side in (0, 1):
            index = position[side]
            if index < 0 or waits_at[side] >= 0:
                continue
            moved = True
            lane, own, other = lanes[side], seen[side], seen[1 - side]
            start, end = lane.start[index], lane.end[index]
            twin = other.get(start)
            if twin is None:
                twin = other.get(end)
            if twin is not None:
                return (twin, index) if side else (index, twin)
            own.setdefault(start, index)
            own.setdefault(end, index)
            position[side] = lane.following[index]
            if lane.wraps_to[index] <= parting[side]:
                waits_at[side] = lane.wraps_to[index]
        if not moved:
            # They wait at different loops. The inner one has iterations that the other side did not run.
            side = int(position[0] < 0 or (position[1] >= 0 and waits_at[1] > waits_at[0]))
            parting[side], waits_at[side] = waits_at[side] - 1, -1
    return None
