"""The whole diff: alignment, then branches, values, inputs and outcomes."""

from __future__ import annotations

import threading
from array import array
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from replaytrace.analysis.diff import branches, events
from replaytrace.analysis.diff.groups import Groups
from replaytrace.analysis.diff.keys import Vocabulary
from replaytrace.analysis.diff.noise import Noise
from replaytrace.analysis.diff.result import Diff, Divergence, Matching, Side
from replaytrace.analysis.diff.rounds import ExtraRounds, with_extra_rounds
from replaytrace.analysis.diff.values import Comparer
from replaytrace.analysis.diff.window import STEPS, Extent, Stretch, by_thread, skippable, windows
from replaytrace.engine.changes import When
from replaytrace.engine.detailed import detailed, reaching
from replaytrace.engine.results import Forked
from replaytrace.errors import check_cancel
from replaytrace.log.compare import identical_ranges
from replaytrace.log.trace import Trace

_GLANCES = (1000, 10_000)  # steps
_RANKS = {"input": 0, "value": 1, "branch": 2, "outcome": 3}


def diff(
    a: Trace,
    b: Trace,
    *,
    calls: tuple[When, When] | None = None,
    cancel: threading.Event | None = None,
    progress: Callable[[float, float], None] | None = None,
) -> Diff:
    """Compare two runs; or, with `calls`, the call in progress at a moment of each. They may be one recording."""
    a, b = detailed(a, cancel), detailed(b, cancel)
    if calls is None:
        extents = Extent(a, 0, a.steps), Extent(b, 0, b.steps)
    else:
        extents = _call_at(a, calls[0]), _call_at(b, calls[1])
    return _compare(extents, cancel, progress, hasty=False)


def with_first_divergence(parent: Trace, forked: Forked, cancel: threading.Event | None = None) -> Forked:
    """Return the fork with `first_divergence` filled in.

    Only the steps from the change to the first difference are compared, so this is quick however long the runs are.
    """
    b = Trace(forked.recording)
    changed = b.meta["fork"].get("step") or 0
    a = reaching(parent, [changed], cancel)
    # The step before the change is one that the two runs are sure to share. They part before the shorter one ends.
    shorter = min(a.steps, b.steps)
    start, stop = max(min(changed, shorter) - 1, 0), 2 * shorter + STEPS

    def first_before(stop: int) -> Divergence | None:
        extents = Extent(a, start, min(a.steps, stop)), Extent(b, start, min(b.steps, stop))
        return _compare(extents, cancel, None, hasty=True).first

    # Every thread would be followed up to its own first difference, and most changes show at once. A divergence near
    # the end of the glance could be made by the cut itself.
    for glance in _GLANCES:
        first = first_before(start + 2 * glance) if shorter > start + 4 * glance else None
        if first and first.kind != "outcome" and max(first.a.step, first.b.step) <= start + glance:
            break
    else:
        first = first_before(stop)
    return replace(forked, first_divergence=first.to_json() if first else None)


def _call_at(trace: Trace, at: When) -> Extent:
    if isinstance(at, str) and "::" in at and not at.endswith("@start"):
        at += "@start"  # A failed test's id stands for its failure, which may lie in a callee.
    call = trace.call(trace.step(trace.resolve(at).step).call_id)
    return Extent(trace, call.call_id, call.last_step + 1, call.call_id)


def _compare(
    extents: tuple[Extent, Extent],
    cancel: threading.Event | None,
    progress: Callable[[float, float], None] | None,
    hasty: bool,
) -> Diff:
    a, b = (extent.trace for extent in extents)
    vocabulary, noise, groups = Vocabulary(a, b), Noise(a, b), Groups()
    identical = identical_ranges(a, b)
    comparer = Comparer(vocabulary, noise, next((each.stop for each in identical if each.start == 0), 0))
    matchings = _Matcher(), _Matcher()
    extras: list[ExtraRounds] = []
    done, total = 0, extents[0].stop - extents[0].start

    def skip(steps: range) -> None:
        comparer.sample(steps)
        for matcher in matchings:
            matcher.add_same(steps)

    rest = extents
    # `windows` skips such ranges too, but not where it goes through the threads one by one.
    if extents[0].call is None and (same := skippable(extents, identical, extents[0].start, extents[1].start)):
        skip(same)
        rest, done = (replace(extents[0], start=same.stop), replace(extents[1], start=same.stop)), len(same)
    for parts in by_thread(rest, lambda: check_cancel(cancel)):
        if hasty and any(each.a.step < parts[0].start for each in groups.divergences()):
            continue  # This thread begins after a divergence that is known.
        own = Groups()
        for window in windows(parts, vocabulary, lambda: check_cancel(cancel), hasty=hasty, identical=identical):
            if isinstance(window, range):
                skip(window)
                done += len(window)
                continue
            for left, right, gaps in window.gaps:
                own.absorb(branches.collect(vocabulary, left, right, gaps, own))
            extras += window.extras
            comparer.compare(window.stretches, own, window.in_step)
            for matcher, stretch in zip(matchings, window.stretches, strict=True):
                (matcher.add_in_step if window.in_step else matcher.add)(stretch)
            done += len(window.stretches[0].step)
            if progress:
                progress(min(done, total), total)
            if hasty and (extras or own.divergences()):
                break
        groups.absorb(own)
    forward, backward = (matcher.matching() for matcher in matchings)
    # In haste, only what leads up to the earliest divergence can still come before it.
    first = min(groups.divergences(), key=lambda each: each.a.step, default=None) if hasty else None
    before = extents
    if first and len(a.threads) == len(b.threads) == 1:
        before = replace(extents[0], stop=first.a.step + 1), replace(extents[1], stop=first.b.step + 1)
    events.compare_inputs(groups, before, forward, noise)
    found = _without_wholes(groups.divergences())
    if not first or not events.print_alike(
        (replace(extents[0], stop=first.a.step), replace(extents[1], stop=first.b.step))
    ):
        found += events.compare_outcomes(extents, noise)
    if extents[0].call is None:
        found += events.compare_environments(a, b)
    found = _with_moments(a, b, found)
    # A fork's first divergence is the very first, even where later rounds of a loop explain it.
    explained = with_extra_rounds((a, b), extras, [] if hasty else found)
    found = found * hasty + _with_moments(a, b, explained)

    def order(each: Divergence) -> tuple[int, ...]:
        # An ending is only the consequence of the rest, wherever it is placed.
        ends = each.kind == "outcome" and each.name not in ("stdout", "stderr")
        return ends, each.a.step, _RANKS[each.kind], each.b.step

    found.sort(key=order)
    notices = [f"{problem}; only the readable part is compared." for problem in dict.fromkeys(a.problems + b.problems)]
    if noise.ignored:
        notices.append(f"Left out as timings or addresses: {', '.join(list(dict.fromkeys(noise.ignored))[:8])}.")
    sizes = extents[0].stop - extents[0].start, extents[1].stop - extents[1].start
    cut = sorted(comparer.cut)
    if cut and not found:
        notices.append(
            f"Cut values were compared only as far as the `…`: {', '.join(cut[:8])}. `eval` gives them whole."
        )
    return Diff(found, forward, backward, sum(forward.lengths), sizes, tuple(notices), tuple(cut))


def _with_moments(a: Trace, b: Trace, found: list[Divergence]) -> list[Divergence]:
    return [replace(each, a=_with_moment(a, each.a, each), b=_with_moment(b, each.b, each)) for each in found]


def _with_moment(trace: Trace, side: Side, divergence: Divergence) -> Side:
    if not side.file:
        return side
    # A `for` line both begins and ends the step of a round. It assigns at the beginning, and branches at the end.
    last = divergence.kind in ("branch", "outcome")
    return replace(side, moment=trace.step(side.step).block.moment(side.step, side.line, last))


def _without_wholes(found: list[Divergence]) -> list[Divergence]:
    """Where `self.total` differs, that `self` does too says nothing more."""
    parts = {(each.name.partition(".")[0], each.a.step) for each in found if each.kind == "value" and "." in each.name}
    return [each for each in found if each.kind != "value" or (each.name, each.a.step) not in parts]


class _Matcher:
    def __init__(self) -> None:
        self._columns = array("q"), array("q"), array("q")

    def add(self, stretch: Stretch) -> None:
        """Add the matched steps of one stretch."""
        rows = np.flatnonzero(stretch.twin >= 0)
        steps, twins = stretch.step[rows], stretch.twin[rows]
        breaks = np.ones(len(rows), dtype=bool)
        breaks[1:] = (np.diff(steps) != 1) | (np.diff(twins) != 1)
        starts = np.flatnonzero(breaks)
        parts = steps[starts], twins[starts], np.diff(starts, append=len(rows))
        for column, part in zip(self._columns, parts, strict=True):
            column.frombytes(part.astype(np.int64).tobytes())

    def add_in_step(self, stretch: Stretch) -> None:
        """Add a stretch whose steps all match in order, but for the last, which may be left to the next window."""
        length = len(stretch.twin) - int(stretch.twin[-1] < 0)
        for column, value in zip(self._columns, (stretch.first, int(stretch.twin[0]), length), strict=True):
            column.append(value)

    def add_same(self, steps: range) -> None:
        """Add steps that match those of the same numbers."""
        for column, value in zip(self._columns, (steps.start, steps.start, len(steps)), strict=True):
            column.append(value)

    def matching(self) -> Matching:
        """Return all that was added, sorted by step."""
        order = np.argsort(self._columns[0], kind="stable")
        return Matching(*(array("q", np.asarray(column)[order].tobytes()) for column in self._columns))
