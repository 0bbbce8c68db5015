"""Threads and time in a fork that simulates: one thread runs at a time, in a repeatable order, on a virtual clock."""

from __future__ import annotations

from time import monotonic, sleep

from replaytrace.runtime import _native
from replaytrace.runtime.core import journal, session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn, Protocol

    from replaytrace.wire.annotation import StopReason

    class Threads(Protocol):
        """The run lock, as `_native` provides it."""

        def thread_number(self) -> int:
            """Return the number of the running thread."""

        def thread_numbers(self) -> list[int]:
            """Return the numbers of the living threads, the main thread's first."""

        def pass_to(self, number: int) -> None:
            """Let another thread run, and return when this one has its next turn."""

        def set_alarm(self, safepoints: int) -> None:
            """Have `quantum` called after this many safepoints."""

        def add_safepoint(self) -> None:
            """Count one safepoint."""

    class Clock(Protocol):
        """The virtual clock, in microseconds, as the journal provides it."""

        micros: int

        def advance_to(self, moment: int) -> None:
            """Move forward to this time, unless it has passed."""


QUANTUM = 20_000  # safepoints, which is about as long as CPython lets a thread run
SAFEPOINTS_PER_MICROSECOND = 5
POLL_SECONDS = 0.001


class Scheduler:
    """Chooses the thread that runs next, and moves the clock on when all of them wait. `stop` ends a deadlock."""

    def __init__(self, threads: Threads, clock: Clock, stop: Callable[[StopReason, str], NoReturn]) -> None:
        self._threads, self._clock, self._stop = threads, clock, stop
        # Each timer returns when it is next due, or None. It goes off if it is due now and this thread may run it.
        self.timers: list[Callable[[], int | None]] = []
        self.live_children: set[int] = set()  # while a real process runs, time passes for real
        self._waiting: dict[int, tuple[Callable[[], object], int | None, bool]] = {}
        self._random: int | None = None
        self._quantum = QUANTUM

    def reseed(self, seed: int) -> None:
        """Choose threads, and the lengths of their turns, by this seed instead of in rotation."""
        self._random = seed % (1 << 64)

    def quantum(self) -> None:
        """End the turn of a thread that has run for its share of safepoints."""
        self._clock.advance_to(self._clock.micros + self._quantum // SAFEPOINTS_PER_MICROSECOND)
        # Short turns bring races out and long ones get work done, so a seeded schedule has both.
        self._quantum = QUANTUM if self._random is None else 1 + self._draw(2 << self._draw(12))
        self._threads.set_alarm(self._quantum)
        self._run_timers()
        chosen = self._choose()
        if chosen is not None and chosen != self._threads.thread_number():
            self._threads.pass_to(chosen)

    def wait(self, ready: Callable[[], object], timeout: float | None, real_time: bool = False) -> bool:
        """Let the other threads run until `ready()`, or until `timeout` seconds of virtual time have passed."""
        me, clock = self._threads.thread_number(), self._clock
        deadline = None if timeout is None or timeout < 0 else clock.micros + int(min(timeout, 1e9) * 1e6 + 0.999)
        while True:
            self._threads.add_safepoint()  # What happens now must not be replayed at the safepoint before.
            dues = self._run_timers()
            if ready():
                return True
            if deadline is not None and clock.micros >= deadline:
                return False
            self._waiting[me] = ready, deadline, real_time
            chosen = self._choose()
            if chosen is None:
                chosen = self._pass_time(dues)
            if chosen != me:
                self._threads.pass_to(chosen)
            del self._waiting[me]

    def _draw(self, below: int) -> int:
        self._random = ((self._random or 0) * 6364136223846793005 + 1442695040888963407) % (1 << 64)
        return (self._random >> 33) % below

    def _can_run(self, number: int) -> bool:
        if number not in self._waiting:
            return True
        ready, deadline, _ = self._waiting[number]
        return (deadline is not None and self._clock.micros >= deadline) or bool(ready())

    def _choose(self) -> int | None:
        candidates = [number for number in self._threads.thread_numbers() if self._can_run(number)]
        if not candidates:
            return None
        if self._random is not None:
            return candidates[self._draw(len(candidates))]
        return next((number for number in candidates if number > self._threads.thread_number()), candidates[0])

    def _run_timers(self) -> list[int]:
        return [due for timer in self.timers if (due := timer()) is not None]

    def _pass_time(self, dues: list[int]) -> int:
        """Move the clock on while every thread waits, and return the thread that should look again."""
        threads, clock = self._threads.thread_numbers(), self._clock
        waits = [self._waiting[number] for number in threads]
        if self.live_children or any(real_time for _, _, real_time in waits):
            began = monotonic()
            sleep(POLL_SECONDS)
            clock.advance_to(clock.micros + int((monotonic() - began) * 1e6))
        else:
            times = dues + [deadline for _, deadline, _ in waits if deadline is not None]
            if not times:
                self._stop("deadlock", "every thread waits for something that nothing in the fork will bring")
            clock.advance_to(min(times))
        # Timers go off on the main thread.
        return threads[0] if any(due <= clock.micros for due in dues) else self._threads.thread_number()


_own = Scheduler(_native, journal, session.stop)  # this process's
wait, quantum, reseed, timers, live_children = _own.wait, _own.quantum, _own.reseed, _own.timers, _own.live_children
