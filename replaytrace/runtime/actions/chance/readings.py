"""Lists a run's clock readings, or gives each place the readings that it had in another run.

A kept reading is exactly the recorded one, unless the run has worked or waited much less, or much more, since the
reading before. So a log line changes no duration, and a real speed-up does. Work is measured as processor time, in a
replay of the recording and in the edited run alike, because the work of a C function takes no steps.
"""

from __future__ import annotations

from replaytrace.runtime import _native
from replaytrace.runtime.actions.chance import askers
from replaytrace.runtime.capture import clock
from replaytrace.runtime.core import journal, session
from replaytrace.wire import inputs, network, processes, sqlite

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from replaytrace.wire.chance import Place, Reading, Spent

MOST_LISTED = 100_000
LONG_WORK = 10_000  # microseconds; less processor time than this may be the runtime's own

_WAITS = {inputs.SLEEP, inputs.THREAD_WAIT, inputs.SIGNAL_PAUSE}
_WAITS |= {network.POLL_SELECT, network.POLL_POLL, network.EPOLL_POLL}
_OUTSIDE = {*network.TRAFFIC_KINDS, *map(inputs.kind_of, (processes.WAIT, sqlite.ROW, inputs.DECLARED))}


class Meter:
    """Adds up what a run spends its time on: its own work, waiting, and calls to the outside."""

    def __init__(self) -> None:
        self.charge_from: int | None = None  # If set, work of at least this long moves a virtual clock on.
        self._work = self._waited = self._outside = self._calls = 0
        self._work_at_input = self._waited_until = 0
        self.resume()

    def resume(self) -> None:
        """Count processor time from now on."""
        self._mark = session.processor_time() // 1000

    def count_work(self) -> None:
        """Add the processor time since the last count."""
        before = self._mark
        self.resume()
        self._work += self._mark - before
        if self.charge_from is not None and self._mark - before >= self.charge_from and journal.is_simulating():
            journal.advance_to(journal.micros + self._mark - before)

    def count_input(self, name: str, key: Any, began: int) -> None:
        """Account for the time of an input that was asked for when the journal's clock showed `began`."""
        now = journal.micros
        # A recorded input has only the time of its end, so the work since the input before lies within its span.
        worked = self._work - self._work_at_input if journal.is_replaying() else 0
        if name in _WAITS:
            start = max(now - int(key * 1e6), began) if name == inputs.SLEEP else began + worked
            self._waited += max(now - max(start, self._waited_until), 0)
            self._waited_until = now
        elif inputs.kind_of(name) in _OUTSIDE:
            self._outside += max(now - began - worked, 0)
            self._calls += 1
        self._work_at_input = self._work
        self.resume()

    def spent(self) -> Spent:
        """Return the totals so far."""
        return self._work, self._waited, self._outside, self._calls


def is_much_less(less: int, more: int) -> bool:
    """Return whether two amounts of processor time differ by more than two runs of the same code do."""
    return (more - less > 5000 and more > 1.5 * less) or (more - less > 500 and more > 4 * less)


def _gained(elapsed: int, then: list[int], now: list[int], counts_waits: bool) -> int:
    """Return how many microseconds longer an interval takes in this run, given what each run spent in it."""
    (work, waited, outside, calls), (new_work, new_waited, _, new_calls) = then, now
    gain = 0
    if is_much_less(new_work, work):
        busy = max(elapsed - waited - outside, 0) if counts_waits else elapsed
        gain -= busy * (work - new_work) // work
    elif is_much_less(work + 2000, new_work):  # The margin is for the page faults of a new copy of the process.
        gain += new_work - work
    if counts_waits and abs(new_waited - waited) > max(1000, waited // 5):
        gain += new_waited - waited
    if counts_waits and 1.5 * new_calls < calls:
        gain -= outside * (calls - new_calls) // calls
    return max(gain, -elapsed)


class Readings:
    """The clock readings of this run. `recorded` is None if it is to get what the journal gives."""

    def __init__(self, recorded: list[Reading] | None, lists: bool, meter: Meter, pace: bool) -> None:
        self.listed: list[Reading] = []
        self.moved = False  # whether a reading that matters is not the recorded one
        self.later = 0  # nanoseconds to add to the time of day
        self.delays: dict[int, int] = {}  # by index: nanoseconds to add to that reading and the later ones
        self._delay = 0
        self._recorded, self._lists, self._meter, self._pace = recorded, lists, meter, pace
        self._keeper = askers.Keeper([one[:3] for one in recorded or ()])
        # By clock. The last kept reading that mattered: its index, its shift in microseconds, and this run's totals.
        self._anchors: dict[bool, tuple[int, int, Spent]] = {}
        self._latest: dict[object, tuple[int, int, int]] = {}  # in nanoseconds, with the journal's time and the work

    def read(self, place: Place, name: str, key: Any, matters: bool, ask: Callable[[], Any]) -> Any:
        """Return a reading of a clock. `ask` gets one from the journal."""
        spent = self._meter.spent()
        value = ask() if self._recorded is None else self._keep(place, name, key, matters, spent, ask)
        if self._lists and len(self.listed) < MOST_LISTED:
            entry = place, name, key, journal.position - 1, _native.step(), value, matters, journal.micros, spent
            self.listed.append(entry)
        return value

    def _keep(self, place: Place, name: str, key: Any, matters: bool, spent: Spent, ask: Callable[[], Any]) -> Any:
        assert self._recorded is not None
        family, scale = clock.family_of(name, key), inputs.nanoseconds_in(name)
        counts_waits = family not in clock.PROCESSOR_CLOCKS
        latest = self._latest.get(family)
        index = self._keeper.take(place, name, key)
        if index is not None and index > self._anchors.get(counts_waits, (-1,))[0]:
            _, _, _, recorded_id, _, value, _, micros, _ = self._recorded[index]
            shift = self._shift(index, spent, counts_waits, matters)
            self._delay += self.delays.get(index, 0)
            change = shift * 1000 + self._delay + self.later * (family == clock.TIME_OF_DAY)
            nanoseconds = int(value * scale) + change
            if latest and latest[0] > nanoseconds:
                change, nanoseconds = change or 1, latest[0]
            if not change and journal.comes_next(recorded_id):
                self._latest[family] = nanoseconds, micros, spent[0]
                return ask()
            value = clock.in_units(nanoseconds, name) if change else value
            self.moved |= bool(change and matters)
            if matters or change:
                journal.simulate_now()
            if journal.is_simulating() and counts_waits:
                journal.advance_to(micros + shift)
        else:
            if matters:  # The program may wait for this clock, which stands still between recorded inputs.
                journal.simulate_now()
                journal.advance_to(journal.micros + clock.READING_MICROS)
                self.moved |= any(self._recorded[n][6] for n in self._keeper.unused()) if not latest else False
            if latest:
                worked = spent[0] - latest[2]
                passed = journal.micros - latest[1] if counts_waits and journal.is_simulating() else 0
                nanoseconds = latest[0] + 1000 * max(passed, worked * (worked > LONG_WORK or not counts_waits))
            else:
                nanoseconds = clock.continued(family)
            value = clock.in_units(nanoseconds, name)
            if not matters:  # A new log line must not hold the kept readings back.
                journal.insert(name, key, value)
                return value
        self._latest[family] = nanoseconds, journal.micros, spent[0]
        journal.insert(name, key, value)
        return value

    def _shift(self, index: int, spent: Spent, counts_waits: bool, matters: bool) -> int:
        """Return by how many microseconds this run is behind the recorded one at a reading."""
        assert self._recorded is not None
        anchor, shift, anchor_spent = self._anchors.get(counts_waits, (None, 0, spent))
        if anchor is not None and self._pace:
            start, end = self._recorded[anchor], self._recorded[index]
            then = [after - before for before, after in zip(start[8], end[8], strict=True)]
            now = [after - before for before, after in zip(anchor_spent, spent, strict=True)]
            readings = [int(one[5] * inputs.nanoseconds_in(one[1])) // 1000 for one in (start, end)]
            shift += _gained(end[7] - start[7] if counts_waits else readings[1] - readings[0], then, now, counts_waits)
        if matters:
            self._anchors[counts_waits] = index, shift, spent
        return shift
