"""Finds the rounds of a `for` loop that only one run has, as when a row was inserted into the data.

Aligned by number, every later round would differ from its counterpart. So where two runs of a loop differ in length,
their rounds are matched by a value that each round assigns, and the steps of the extra rounds are left out.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher

from replaytrace.analysis.diff.align import Gap, Lane
from replaytrace.analysis.diff.result import Divergence, Side
from replaytrace.log.changes import changes
from replaytrace.log.model import ITERATES, JUMPS_BACK
from replaytrace.log.text import ADDRESS, count
from replaytrace.log.trace import Trace

_MOST_LOOPS = 20
_MOST_STEPS = 100_000  # of the loops that are examined in one window
_MOST_UNLIKE = 2000  # rounds between the first and the last that differ


@dataclass(frozen=True)
class ExtraRounds:
    """Consecutive rounds of a loop that one side ran and the other did not."""

    side: int
    number: int
    """How many rounds came before them, on that side."""
    count: int
    heads: tuple[int, int]
    """In each run, the step at which the loop asked for the item."""
    last_step: int
    rejoins: tuple[int, int] | None
    item: str
    """What the first of them assigned, as `name = value`."""


def extra_rounds(traces: tuple[Trace, Trace], lanes: tuple[Lane, Lane], gaps: list[Gap]) -> Iterator[ExtraRounds]:
    """Yield the extra rounds of the loops that one side ended before the other, unless those came last."""
    steps = 0
    ends = (gap for gap in gaps if gap.a and gap.b and lanes[0].end[gap.a - 1] == lanes[1].end[gap.b - 1])
    loops = [gap for gap in ends if traces[0].blocks[lanes[0].last_block[gap.a - 1]].flags & ITERATES]
    for gap in loops[:_MOST_LOOPS]:
        heads = [_heads(*each) for each in zip(traces, lanes, (gap.a - 1, gap.b - 1), strict=True)]
        size = sum(own[-1] - own[0] for own in heads)
        if steps + size > _MOST_STEPS or min(map(len, heads)) < 2 or len(heads[0]) == len(heads[1]):
            continue
        steps += size
        a, b = (_values(*each) for each in zip(traces, lanes, heads, strict=True))
        choices = [(*_match(a[name], b[name]), name) for name in a if name in b and not _counts(a[name], b[name])]
        matched, *_, extras, name = max(choices, default=(0, [], ""))
        if 2 * matched < min(map(len, heads)) - 1:
            continue
        for side, first, stop, other in extras:
            own, theirs = heads[side], heads[1 - side]
            places = [(own[first], theirs[other]), (own[stop], theirs[other])]
            before, after = (pair[:: -1 if side else 1] for pair in places)
            following = [lane.following[index] for lane, index in zip(lanes, after, strict=True)]
            yield ExtraRounds(
                side,
                first,
                stop - first,
                (int(lanes[0].step[before[0]]), int(lanes[1].step[before[1]])),
                int(lanes[side].step[own[stop]]),
                None if -1 in following else (int(lanes[0].step[following[0]]), int(lanes[1].step[following[1]])),
                f"{name} = {(a, b)[side][name][first]}",
            )


def with_extra_rounds(
    traces: tuple[Trace, Trace], extras: list[ExtraRounds], found: list[Divergence]
) -> list[Divergence]:
    """Add a divergence for each run of extra rounds, and move under it the differences that come with those rounds.

    Several loops over the same rows make one divergence.
    """
    groups: dict[tuple[int, int, int], list[ExtraRounds]] = {}
    for extra in extras:
        groups.setdefault((extra.side, extra.number, extra.count), []).append(extra)
    made = []
    for group in groups.values():
        extra, trace = group[0], traces[group[0].side]
        blocks = [each.step(step).block for each, step in zip(traces, extra.heads, strict=True)]
        own = f"{count(extra.count, 'more round')}, from round {extra.number + 1} with {extra.item}"
        a, b = (
            Side(extra.heads[side], block.code.file, block.last_line, own if side == extra.side else "no such round")
            for side, block in enumerate(blocks)
        )
        explained = {id(one) for each in group for one in _explained_by(trace, each, found)}
        with_it = tuple(one for one in found if id(one) in explained)
        found = [one for one in found if id(one) not in explained]
        heads = tuple(each.heads for each in group)
        place = a.file, a.line, blocks[0].code.function
        made.append(Divergence("branch", *place, "", a, b, len(group), heads, extra.rejoins, with_it))
    return found + made


def _explained_by(trace: Trace, extra: ExtraRounds, found: list[Divergence]) -> Iterator[Divergence]:
    """Yield the differences in what the loop goes over, in what the extra rounds printed, and in running totals."""
    head = extra.heads[extra.side]
    block, steps = trace.step(head).block, range(head + 1, extra.last_step + 1)
    in_header = set(re.findall(r"\w+", "".join(trace.source(block.code.file)[block.last_line - 1 : block.last_line])))
    changed = {change.name for change in trace.changes(steps.start, steps.stop)}
    for one in found:
        step = (one.a, one.b)[extra.side].step
        if one.kind == "outcome":
            explained = one.name in ("stdout", "stderr") and step in steps and one.count <= extra.count
        elif step <= head:
            explained = one.kind == "value" and one.name in in_header
        else:
            # A total or a counter differs in the very next round, and goes on differing.
            is_next = step - extra.last_step <= 2 * len(steps) // extra.count + 2
            explained = one.kind == "value" and one.name in changed and is_next and one.count > 1
        if explained:
            yield one


def _heads(trace: Trace, lane: Lane, index: int) -> list[int]:
    """Return the indexes of the steps that ask for an item, in the run of the loop that the step at `index` asks in."""

    def repeats(at: int) -> bool:
        if trace.blocks[lane.last_block[at]].flags & JUMPS_BACK:
            return True
        parts = lane.all_steps[slice(*lane.index_of.searchsorted([at, at + 1]))]  # Another thread may have cut in.
        return any(trace.step(step).block.flags & JUMPS_BACK for step in parts)

    heads, at = [index], index
    while repeats(heads[-1]) and (at := lane.preceding[at]) >= 0:
        if lane.end[at] == lane.end[index]:
            heads.append(at)
    heads, at = heads[::-1], index
    while (at := lane.following[at]) >= 0:
        if lane.end[at] == lane.end[index]:
            if not repeats(at):
                break
            heads.append(at)
    return heads


def _values(trace: Trace, lane: Lane, heads: list[int]) -> dict[str, list[str]]:
    """Return the variables that the rounds begin by assigning, each with its value in every round."""
    numbers = {lane.following[head]: number for number, head in enumerate(heads[:-1])}
    # A block that another thread cut into has several steps.
    pairs = zip(lane.all_steps.tolist(), lane.index_of.tolist(), strict=True)
    firsts = {step: numbers[index] for step, index in pairs if index in numbers}
    assigned: dict[str, dict[int, str]] = {}
    for change in changes(trace.step_log, min(firsts), max(firsts) + 1, own_only=True):
        if change.kind == "assigned" and change.step in firsts:
            assigned.setdefault(change.name, {}).setdefault(firsts[change.step], ADDRESS.sub("", change.value))
    values: dict[str, list[str]] = {}
    for name, by_round in assigned.items():
        held = ""  # The log leaves out an assignment that changes nothing.
        values[name] = [held := by_round.get(number, held) for number in range(len(numbers))]
    return values


def _counts(a: list[str], b: list[str]) -> bool:
    """Return whether a variable only numbers the rounds, and so matches them wherever the extra one is."""
    first = int(a[0]) if a[0].isdecimal() else 0
    return all(value == str(number) for values in (a, b) for number, value in enumerate(values, first))


def _match(a: list[str], b: list[str]) -> tuple[int, int, bool, list[tuple[int, int, int, int]]]:
    """Return how many rounds match, how many distinct values those have, whether there are extra ones, and which.

    Each run of extra rounds is a side, its range of rounds, and the round that the other side waits at.
    """
    shorter = min(len(a), len(b))
    start = next((n for n in range(shorter) if a[n] != b[n]), shorter)
    end = next((n for n in range(shorter - start) if a[-1 - n] != b[-1 - n]), shorter - start)
    left, right = a[start : len(a) - end], b[start : len(b) - end]
    same, extras = a[:start] + a[len(a) - end :], []
    if start < shorter and min(len(left), len(right)) <= _MOST_UNLIKE:
        for kind, i, i_stop, j, j_stop in SequenceMatcher(None, left, right).get_opcodes():
            same += left[i:i_stop] if kind == "equal" else []
            i, i_stop, j, j_stop = (start + n for n in (i, i_stop, j, j_stop))
            if i_stop - i > j_stop - j:
                extras.append((0, i + j_stop - j, i_stop, j_stop))
            elif i_stop - i < j_stop - j:
                extras.append((1, j + i_stop - i, j_stop, i_stop))
    # Rounds at the very end need no matching, and may only lie past the other side's window.
    extras = [extra for extra in extras if extra[2] < len((a, b)[extra[0]])]
    return len(same), len(set(same)), bool(extras), extras
