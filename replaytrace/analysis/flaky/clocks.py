"""Failures that depend on the time of day or on how long something took: names the readings, and the values."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import pairwise
from typing import TYPE_CHECKING

from replaytrace.analysis.flaky.lab import Lab, Result, Sample, by_variation, shrink
from replaytrace.analysis.flaky.result import Flaky, Place
from replaytrace.engine.printed import only_prints
from replaytrace.engine.syntax import parse_or_empty
from replaytrace.wire import chance, inputs, network

if TYPE_CHECKING:
    from replaytrace.wire.chance import Line, Variation

_MILLISECOND, _SECOND, _DAY = 10**6, 10**9, 86_400 * 10**9
_LATER = (_SECOND, _DAY, 7 * _DAY, 366 * _DAY)
_TRIALS, _MOST_READINGS = 40, 2000
_STALL = 20 * _MILLISECOND  # what a busy machine adds to an interval, or may have added
_YEAR_2000 = 946_684_800 * _SECOND  # A reading past this is a time of day.


@dataclass(frozen=True)
class _Reading:
    index: int
    line: Line
    step: int
    nanoseconds: int
    elapsed: int
    waited: int
    """Since the start of the run, in nanoseconds: all the time, and that which it chose to wait."""

    @property
    def is_time_of_day(self) -> bool:
        return self.nanoseconds > _YEAR_2000

    def text(self, later: int = 0) -> str:
        """Return the reading as one would write it."""
        if not self.is_time_of_day:
            return f"{self.nanoseconds / _SECOND:.6f} s"
        seconds, rest = divmod(self.nanoseconds + later, _SECOND)
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}.{rest // 1000:06} UTC"


def _readings(lab: Lab) -> list[_Reading]:
    """The readings that the program may act on."""
    found = [
        _Reading(index, place[1][0], step, int(value * inputs.nanoseconds_in(name)), 1000 * micros, 1000 * spent[1])
        for index, (place, name, _, _, step, value, matters, micros, spent) in enumerate(lab.luck["readings"])
        if matters and place[1]
    ]
    trees = {file: parse_or_empty("\n".join(lab.trace.source(file))) for file in {one.line[0] for one in found}}
    printed = {line for line in {one.line for one in found} if only_prints(trees[line[0]], line[1])}
    return [one for one in found if one.line not in printed][-_MOST_READINGS:]


def _interval(start: _Reading, end: _Reading) -> int:
    """How long it took from one reading to another: by the readings themselves, if they seem to be of one clock."""
    elapsed, read = end.elapsed - start.elapsed, end.nanoseconds - start.nanoseconds
    return read if 0 <= read <= elapsed + _SECOND else elapsed


def probes(lab: Lab, number: int) -> list[Variation]:
    """Return a round of other times of day. The first also has a faster machine, slower ones, and midnights."""
    readings = _readings(lab) if chance.CLOCK in lab.sources else []
    times = [one.nanoseconds for one in readings if one.is_time_of_day]
    # Much later, the recorded replies of a server would be stale, and that is no fault of the program's.
    is_online = not lab.has_failed and any(lab.trace.inputs(*network.TRAFFIC_KINDS))
    spans, draw = _LATER[:1] if is_online else _LATER, random.Random(number)
    made: list[Variation] = []
    if not number and len(readings) > 1:
        busy = {b.index: max(_interval(a, b) - (b.waited - a.waited), 0) for a, b in pairwise(readings)}
        made.append({"delays": {index: -(3 * took // 4 if took > _STALL else took) for index, took in busy.items()}})
        made += [{"delays": dict.fromkeys(busy, stall)} for stall in (_STALL // 10, _STALL)]
        made.append({"delays": {index: 2 * took for index, took in busy.items()}})
    if not number and times and not lab.has_failed:
        year = int(datetime(datetime.fromtimestamp(times[0] / _SECOND, UTC).year + 1, 1, 1, tzinfo=UTC).timestamp())
        edges = [(times[-1] // span + 1) * span for span in spans[:2]] + [year * _SECOND] * (not is_online)
        made += [{"delays": {}, "later": edge - time} for edge in edges for time in times[:8]]
    return made + [{"later": 1 + draw.randrange(spans[n % len(spans)])} for n in range(_TRIALS if times else 0)]


def explain(lab: Lab, sample: Sample, found: Flaky) -> Iterator[Flaky]:
    """Yield ever better accounts of a failure that other readings of the clock take away."""
    yield (found := replace(found, kind="timing", summary="A reading of the clock decides."))
    readings = _readings(lab)
    paces = [one["delays"] for one, _ in sample.passing if "later" not in one]
    laters = [one["later"] for one, _ in sample.passing if "later" in one]
    if not paces and len(readings) > 1:
        # Stop the clock. If that is enough too, the time of day matters only for what ends between two readings.
        stopped: Variation = {"delays": {end.index: -_interval(start, end) for start, end in pairwise(readings)}}
        paces = [one["delays"] for one, _ in lab.sample([stopped]).passing]
    if paces:
        delays = paces[0]
        holding = by_variation(lab, lambda some: {"delays": {index: delays[index] for index in some}}, passes=True)
        needed = shrink(list(delays), lambda candidates: holding(candidates) if lab.has_time(0.3) else [])
        pairs = [(start, end) for start, end in pairwise(readings) if end.index in needed]
        start, end = pairs[0][0], pairs[-1][1]
        took, change = _interval(start, end), sum(delays[index] for index in needed)
        found = replace(found, places=[_place(lab, start), _place(lab, end, f", {_duration(took)} later")])
        if not laters:
            summary = (
                f"The time between two readings of the clock decides: it was too {'long' if change < 0 else 'short'}."
            )
            values = {"failing_values": [_duration(took)], "passing_values": [_duration(took + change)]}
            yield replace(found, summary=summary, **values)  # type: ignore[arg-type]
            return
        culprit, summary = start, "It fails if a second, a day or the like ends between two readings of the clock."
        if change > 0:
            summary = "It fails if two readings of the clock come so close together that they count as one time."
    else:
        # The last reading from which on it is enough to move the clock.
        firsts = list({one.line: one for one in reversed(readings) if one.is_time_of_day}.values())
        moved = lab.sample([{"delays": {one.index: laters[0]}} for one in firsts]).passing
        indexes = {index for variation, _ in moved for index in variation["delays"]}
        culprit = next((one for one in firsts if one.index in indexes), firsts[-1])
        found, summary = replace(found, places=[_place(lab, culprit)]), "The date or the time of day decides."

    def times(results: list[Result]) -> list[str]:
        return sorted(culprit.text(one["later"]) for one, _ in results if "later" in one)

    failing = [culprit.text(), *times(sample.failing)]
    yield replace(found, summary=summary, failing_values=failing, passing_values=times(sample.passing))


def timer(lab: Lab) -> Iterator[Flaky]:
    """Yield the account of a failure that a timer's signal caused, if the run passes when it is a little faster."""
    if chance.TIMER not in lab.sources or not lab.has_failed or not lab.sample([{"seed": 1}]).passing:
        return
    steps = [one.step for one in lab.trace.inputs(inputs.SET_TIMER, inputs.ALARM)]
    lines = [(where.file, where.line) for where in map(lab.whole.location, steps[:1])]
    places = [lab.place(line, steps[0], "sets a timer") for line in lines] + lab.failure_places()
    yield Flaky("timing", "It fails if a timer goes off before the work is done.", places)


def _place(lab: Lab, reading: _Reading, more: str = "") -> Place:
    return lab.place(
        reading.line, reading.step, f"reads {reading.text() if reading.is_time_of_day else 'the clock'}{more}"
    )


def _duration(nanoseconds: int) -> str:
    return f"{nanoseconds / _SECOND:.3f} s" if nanoseconds >= _SECOND else f"{nanoseconds / _MILLISECOND:.3f} ms"
