"""Threads and time in a fork that simulates: one thread runs at a time, in a repeatable order, on a virtual clock."""

from __future__ import annotations

from time import monotonic, sleep

from replaytrace.runtime import _native
from replaytrace.runtime.core import journal, session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

QUANTUM = 20_000  # safepoints, which is about as long as CPython lets a thread run
TICKS_PER_MICROSECOND = 5
POLL_SECONDS = 0.001

# Each returns when its timer is next due, or None; and sets it off if it is due now and this thread may.
timers: list[Callable[[], int | None]] = []
live_children: set[int] = set()  # while a real process runs, time passes for real

_waiting: dict[int, tuple[Callable[[], object], int | None, bool]] = {}
_random: int | None = None
_quantum = QUANTUM


def micros() -> int:
    return journal.micros


def reseed(seed: int) -> None:
    """Leave the recorded order of threads for one that the seed decides."""
    global _random
    _random = seed % (1 << 64)
    journal.simulate_now()


def _draw(below: int) -> int:
    global _random
    _random = ((_random or 0) * 6364136223846793005 + 1442695040888963407) % (1 << 64)
    return (_random >> 33) % below


def _can_run(number: int) -> bool:
    if number not in _waiting:
        return True
    ready, deadline, _ = _waiting[number]
    return (deadline is not None and journal.micros >= deadline) or bool(ready())


def _choose() -> int | None:
    me = _native.thread_number()
    candidates = [number for number in _native.thread_numbers() if _can_run(number)]
    if not candidates:
        return None
    if _random is not None:
        return candidates[_draw(len(candidates))]
    return next((number for number in candidates if number > me), candidates[0])


def _run_timers() -> list[int]:
    return [due for timer in timers if (due := timer()) is not None]


def quantum() -> None:
    """A thread has run for its share of safepoints."""
    global _quantum
    journal.micros += _quantum // TICKS_PER_MICROSECOND
    # Short turns bring races out and long ones get work done, so a seeded schedule has both.
    _quantum = QUANTUM if _random is None else 1 + _draw(2 << _draw(12))
    _native.set_alarm(_quantum)
    _run_timers()
    chosen = _choose()
    if chosen is not None and chosen != _native.thread_number():
        _native.pass_to(chosen)


def wait(ready: Callable[[], object], timeout: float | None, real_time: bool = False) -> bool:
    """Let the other threads run until `ready()`, or until `timeout` seconds of virtual time have passed."""
    me = _native.thread_number()
    deadline = None if timeout is None or timeout < 0 else journal.micros + int(min(timeout, 1e9) * 1e6 + 0.999)
    while True:
        _native.add_safepoint()  # What happens now must not be replayed at the safepoint before.
        dues = _run_timers()
        if ready():
            return True
        if deadline is not None and journal.micros >= deadline:
            return False
        _waiting[me] = ready, deadline, real_time
        chosen = _choose()
        if chosen is None:
            chosen = _pass_time(dues)
        if chosen != me:
            _native.pass_to(chosen)
        del _waiting[me]


def _pass_time(dues: list[int]) -> int:
    """Every thread waits. Returns the one that should look again."""
    me, threads = _native.thread_number(), _native.thread_numbers()
    waits = [_waiting[number] for number in threads]
    if live_children or any(real_time for _, _, real_time in waits):
        began = monotonic()
        sleep(POLL_SECONDS)
        journal.micros += int((monotonic() - began) * 1e6)
    else:
        times = dues + [deadline for _, deadline, _ in waits if deadline is not None]
        if not times:
            session.stop("deadlock", "every thread waits for something that nothing in the fork will bring")
        journal.micros = max(journal.micros, min(times))
    # Timers go off on the main thread.
    return threads[0] if any(due <= journal.micros for due in dues) else me
