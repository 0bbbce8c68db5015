"""Threads and time in a fork that simulates: one thread runs at a time, in a repeatable order, on a virtual clock."""

from __future__ import annotations

from time import monotonic, sleep

from replaytrace.runtime import _native
from replaytrace.runtime.core import journal, session
from replaytrace.runtime.core.schedules import Rotation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import NoReturn, Protocol

    from replaytrace.runtime.core.schedules import Places
    from replaytrace.wire.annotation import StopReason

    class Threads(Places, Protocol):
        """The run lock, as `_native` provides it."""

        def thread_number(self) -> int:
            """Return the number of the running thread."""

        def thread_numbers(self) -> list[int]:
            """Return the numbers of the living threads, the main thread's first."""

        def is_alive(self, number: int) -> bool:
            """Return whether that thread has not ended."""

        def pass_to(self, number: int) -> None:
            """Let another thread run, and return when this one has the run lock again."""

        def released(self) -> Sequence[tuple[int, bool]]:
            """Return the address of each thing released since the last call, and whether all its waiters may go on."""

        def set_alarm(self, safepoints: int) -> None:
            """Have `quantum` called after this many safepoints."""

        def safepoints_to_alarm(self) -> int:
            """Return how many of those safepoints are left."""

        def add_safepoint(self) -> None:
            """Count one safepoint."""

    class Clock(Protocol):
        """The virtual clock, in microseconds, as the journal provides it."""

        micros: int

        def advance_to(self, moment: int) -> None:
            """Move forward to this time, unless it has passed."""


SAFEPOINTS_PER_MICROSECOND = 5
POLL_SECONDS = 0.001


class Scheduler:
    """Chooses the thread that runs next, and moves the clock on when all of them wait. `stop` ends a deadlock.

    Every thread but the running one is either ready or waiting. A switch looks only at the waiters that may have
    changed: those for a thing that was released, those whose time is up, and those that gave a condition to poll.
    """

    def __init__(self, threads: Threads, clock: Clock, stop: Callable[[StopReason, str], NoReturn]) -> None:
        self._threads, self._clock, self._stop = threads, clock, stop
        # Each timer returns when it is next due, or None. It goes off if it is due now and this thread may run it.
        self.timers: list[Callable[[], int | None]] = []
        self.live_children: set[int] = set()  # while a real process runs, time passes for real
        self.schedule = Rotation()
        # Moves the clock on for the safepoints of a turn. An action may put a measurement in its place.
        self.count_work: Callable[[int], object] = self._estimate_work
        self._length = 0
        self._running: int | None = None
        self._ready: dict[int, None] = {}  # in the order in which they became so
        self._waiting: dict[int, tuple[int | None, int | None]] = {}  # thread -> its deadline, and its thing's address
        self._deadlines: list[tuple[int, int]] = []  # with the thread, latest first
        self._parked: dict[int, dict[int, None]] = {}  # address -> the threads that wait for its release
        self._polled: dict[int, Callable[[], object]] = {}
        self._in_real_time: set[int] = set()
        self._woken: set[int] = set()  # by a release

    def follow(self, schedule: Rotation) -> None:
        """Order the threads by this schedule from now on. The fork must be simulating already."""
        self.schedule = schedule
        schedule.begin(self._threads)
        self._set_alarm()

    def started(self, thread: int) -> None:
        """Take in a new thread."""
        if self._running is not None:
            self._ready[thread] = None

    def forget_threads(self) -> None:
        """Start afresh in the child of `os.fork`, which has only one thread."""
        self._running = None
        for thread in list(self._waiting):
            self._end_wait(thread)

    def stall(self) -> None:
        """Let time pass, if the schedule holds the running thread up here."""
        self._clock.advance_to(self._clock.micros + self.schedule.stall(self._clock.micros))

    def quantum(self) -> None:
        """End the turn of a thread that has run for its share of safepoints, or has come to the place of a switch."""
        me = self._take_over()
        # The first alarm comes as soon as a fork begins to simulate, so it stands for no work.
        self.count_work(max(self._length - max(self._threads.safepoints_to_alarm(), 0), 0))
        self._set_alarm()
        self.schedule.preempted(me)
        if self._deadlines:
            self.stall()
        while True:
            self._wake_waiters(self._run_timers())
            self._ready[me] = None
            if self._switch(me):
                return

    def wait(
        self, ready: Callable[[], object] | None, timeout: float | None, real_time: bool = False, thing: object = None
    ) -> bool:
        """Let the other threads run until `ready()`, until `thing` is released, or for `timeout` virtual seconds.

        Return False if the time ran out. A wait for a thing may also end without cause.
        """
        me, clock = self._take_over(), self._clock
        deadline = None
        if timeout is not None and timeout >= 0:
            late = self.schedule.stall(clock.micros) if timeout else 0
            deadline = clock.micros + int(min(timeout, 1e9) * 1e6 + 0.999) + late
        self._hear_releases()
        while True:
            self._threads.add_safepoint()  # What happens now must not be replayed at the safepoint before.
            dues = self._run_timers()
            if ready is not None and ready():
                return True
            if deadline is not None and clock.micros >= deadline:
                return False
            self._begin_wait(me, ready, deadline, real_time, thing)
            self._wake_waiters(dues)
            while not self._ready:
                self._pass_time(dues)
                self._wake_waiters(dues)
            self._switch(me)
            if me in self._woken:
                self._woken.remove(me)
                return True

    def _set_alarm(self) -> None:
        self._length = self.schedule.length()
        self._threads.set_alarm(self._length)

    def _estimate_work(self, safepoints: int) -> None:
        self._clock.advance_to(self._clock.micros + safepoints // SAFEPOINTS_PER_MICROSECOND)

    def _take_over(self) -> int:
        """Return the running thread. It may have got the run lock unasked, from one that ended or is stuck."""
        me, previous = self._threads.thread_number(), self._running
        if previous is None:
            self._ready = dict.fromkeys(self._threads.thread_numbers())
        elif previous != me and self._threads.is_alive(previous):
            self._ready[previous] = None
            self.schedule.preempted(previous)
        self._end_wait(me)
        self._ready.pop(me, None)
        self._running = me
        return me

    def _switch(self, me: int) -> bool:
        """Run the thread that the schedule chooses. Return whether this one was chosen when it goes on."""
        while True:
            chosen = self.schedule.choose(self._ready, self._wake_early)
            del self._ready[chosen]
            if self._threads.is_alive(chosen) or not self._ready:
                break
        if chosen != me and self._threads.is_alive(chosen):
            self._running = chosen
            self._threads.pass_to(chosen)
            if self._running != me:
                self._take_over()
                return False
        self._take_over()
        return True

    def _begin_wait(
        self, thread: int, ready: Callable[[], object] | None, deadline: int | None, real_time: bool, thing: object
    ) -> None:
        self._waiting[thread] = deadline, None if thing is None else id(thing)
        if deadline is not None:
            self._deadlines.insert(self._position((deadline, thread)), (deadline, thread))
        if thing is not None:
            self._parked.setdefault(id(thing), {})[thread] = None
        if ready is not None:
            self._polled[thread] = ready
        if real_time:
            self._in_real_time.add(thread)

    def _end_wait(self, thread: int) -> None:
        deadline, address = self._waiting.pop(thread, (None, None))
        if deadline is not None:
            del self._deadlines[self._position((deadline, thread))]
        if address is not None:
            del self._parked[address][thread]
            if not self._parked[address]:
                del self._parked[address]
        self._polled.pop(thread, None)
        self._in_real_time.discard(thread)

    def _position(self, entry: tuple[int, int]) -> int:
        """Where an entry stands among the deadlines. `bisect` is not ours to import."""
        low, high = 0, len(self._deadlines)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if self._deadlines[middle] > entry else (low, middle)
        return low

    def _wake(self, thread: int) -> None:
        self._end_wait(thread)
        self._ready[thread] = None

    def _wake_early(self, thread: int) -> bool:
        """Wake a thread that sleeps, by moving the clock, or one that waits for a thing, which then tries again."""
        deadline, address = self._waiting.get(thread, (None, None))
        if address is not None:
            self._woken.add(thread)
        elif deadline is not None and thread not in self._polled:
            self._clock.advance_to(deadline)
        else:
            return False
        self._wake(thread)
        return True

    def _hear_releases(self) -> None:
        for address, for_all in self._threads.released():
            if waiters := list(self._parked.get(address, ())):
                for thread in waiters if for_all else [waiters[self.schedule.pick(len(waiters))]]:
                    self._woken.add(thread)
                    self._wake(thread)

    def _wake_waiters(self, dues: list[int]) -> None:
        self._hear_releases()
        while self._deadlines and self._deadlines[-1][0] <= self._clock.micros:
            self._wake(self._deadlines[-1][1])
        for thread in [thread for thread, ready in self._polled.items() if ready()]:
            self._wake(thread)
        # Timers go off on the main thread.
        if dues and min(dues) <= self._clock.micros and (main := self._threads.thread_numbers()[0]) in self._waiting:
            self._wake(main)

    def _run_timers(self) -> list[int]:
        return [due for timer in self.timers if (due := timer()) is not None]

    def _pass_time(self, dues: list[int]) -> None:
        """Move the clock on while every thread waits."""
        clock = self._clock
        if self.live_children or self._in_real_time:
            began = monotonic()
            sleep(POLL_SECONDS)
            clock.advance_to(clock.micros + int((monotonic() - began) * 1e6))
            self._wake(self._threads.thread_number())  # It asks the timers again.
            return
        times = dues + [deadline for deadline, _ in self._deadlines[-1:]]
        if not times:
            self._stop("deadlock", "every thread waits for something that nothing in the fork will bring")
        clock.advance_to(min(times))


own = Scheduler(_native, journal, session.stop)  # this process's
wait, quantum, timers, live_children = own.wait, own.quantum, own.timers, own.live_children
session.on_child.append(own.forget_threads)
