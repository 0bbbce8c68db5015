"""How a simulating fork can order its threads: in rotation, by a seed, serially, or as another run did."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Sequence
    from typing import Protocol

    from replaytrace.wire.chance import Turn

    class Places(Protocol):
        """Ends a thread's turn at a place in the source, as `_native` does."""

        def watch_places(self) -> None:
            """Begin to count each thread's visits to each place."""

        def end_turn_at(self, place: int, visits: int) -> bool:
            """End the turn at that visit to that place. Return False if the visit is past."""

        def end_turns_by_chance(self, seed: int, spread: int) -> None:
            """End a turn at a place's n-th visit with a chance of 1 in `n * spread`."""


QUANTUM = 20_000  # safepoints, which is about as long as CPython lets a thread run
LONGEST_STALL = 32_000  # microseconds for which a busy machine may hold a thread up
_STALLED_SHARE = 10  # beyond its first stalls, a run is held up for at most one part in this many of its time
_LONGEST_TURN = 25 * QUANTUM  # of a thread that does not come to the place where its recorded turn ended


class Rotation:
    """Gives the threads equal turns, in the order in which they became ready. The other schedules extend it."""

    varies_timing = False
    """Whether timers and arrivals may come at other times than in the recording."""

    def begin(self, places: Places) -> None:
        """Prepare for the turn that is under way."""

    def choose(self, ready: Collection[int], wake: Callable[[int], bool]) -> int:
        """Return the thread that runs next. `wake` tries to make a waiting thread ready."""
        return next(iter(ready))

    def length(self) -> int:
        """Return the number of safepoints that the next turn may last."""
        return QUANTUM

    def preempted(self, thread: int) -> None:
        """Take note that this thread's turn has ended although it could go on."""

    def stall(self, now: int) -> int:
        """Return how many microseconds late a thread is for what it does next."""
        return 0

    def pick(self, count: int) -> int:
        """Return the index of the one that comes first among several equals, such as the waiters for a lock."""
        return 0


class Seeded(Rotation):
    """Switches threads and delays timers by chance, within what a busy machine could do.

    The seed decides where turns end: after a random length, or mostly at the first visits to each place in the source.
    It also decides who runs next: any thread, or that of highest priority, so that a preempted one starves (as in PCT).
    """

    varies_timing = True

    def __init__(self, seed: int, longest_stall: int = LONGEST_STALL) -> None:
        self._state = (seed * 0x9E3779B97F4A7C15 + 1) % (1 << 64)
        self._by_place, self._by_priority = seed % 5 != 0, seed % 2 == 1
        self._spread = (2, 2, 3, 4, 8, 32)[self.pick(6)]
        self._stall = longest_stall >> self.pick(4)
        self._stall_odds = 2 << 2 * self.pick(3)
        self._stalled = 0
        self._priorities: dict[int, int] = {}
        self._lowest = 0

    def begin(self, places: Places) -> None:
        """Turn on the switches by place, if this seed makes them."""
        if self._by_place:
            places.watch_places()
            places.end_turns_by_chance(self._state, self._spread)

    def choose(self, ready: Collection[int], wake: Callable[[int], bool]) -> int:
        """Return the ready thread of highest priority, or any."""
        if not self._by_priority:
            return list(ready)[self.pick(len(ready))]
        for thread in {*ready}.difference(self._priorities):
            self._priorities[thread] = self.pick(1 << 30)
        return max(ready, key=self._priorities.__getitem__)

    def length(self) -> int:
        """Return a length at random. Short turns bring races out and long ones get work done, so there are both."""
        return QUANTUM if self._by_place else 1 + self.pick(2 << self.pick(12))

    def preempted(self, thread: int) -> None:
        """Put the thread behind all others."""
        self._lowest -= 1
        self._priorities[thread] = self._lowest

    def stall(self, now: int) -> int:
        """Return a delay at random, which is mostly none."""
        if self.pick(self._stall_odds):
            return 0
        micros = min(self.pick(self._stall + 1), max(2 * self._stall + now // _STALLED_SHARE - self._stalled, 0))
        self._stalled += micros
        return micros

    def pick(self, count: int) -> int:
        """Return a number below `count`, at random."""
        self._state = (self._state * 6364136223846793005 + 1442695040888963407) % (1 << 64)
        return (self._state >> 33) % count


class Serial(Rotation):
    """Runs each thread until it waits, apart from one that is held back at a place while any other can run.

    `order` says which comes next: 0 for the first that became ready, 1 for the newest thread, and 2 for the oldest.
    """

    def __init__(self, order: int, hold: tuple[int, int] | None) -> None:
        self._order, self._hold = order, hold
        self._held: dict[int, None] = {}

    def begin(self, places: Places) -> None:
        """Look out for the place."""
        self._places = places
        if self._hold:
            places.watch_places()
            places.end_turn_at(*self._hold)

    def choose(self, ready: Collection[int], wake: Callable[[int], bool]) -> int:
        """Return a thread that has not been held back, or else the one that was first."""
        if free := [thread for thread in ready if thread not in self._held]:
            return (free[0], max(free), min(free))[self._order]
        del self._held[chosen := next(thread for thread in self._held if thread in ready)]
        return chosen

    def length(self) -> int:
        """End a turn only for the sake of a thread that spins until another has done something."""
        return _LONGEST_TURN

    def preempted(self, thread: int) -> None:
        """Hold the thread back."""
        self._held[thread] = None
        if self._hold and not self._places.end_turn_at(*self._hold):
            self._places.end_turn_at(0, 0)


class Guided(Rotation):
    """Repeats the turns of another run, each up to the place where it ended there, and then goes on as `then` does.

    A turn is skipped if its thread cannot run, as when an edit makes that thread wait for a lock.
    """

    def __init__(self, turns: Sequence[Turn], then: Rotation) -> None:
        self._turns = list(reversed(turns))
        self._then = then
        self._now: Rotation = Rotation()
        self.varies_timing = then.varies_timing

    def begin(self, places: Places) -> None:
        """Let the running thread go on to the end of the first turn."""
        self._places = places
        places.watch_places()
        if self._turns:
            places.end_turn_at(*self._turns.pop()[1:3])

    def choose(self, ready: Collection[int], wake: Callable[[int], bool]) -> int:
        """Return the thread of the next turn that can be taken."""
        while self._turns:
            thread, place, visits, _ = self._turns.pop()
            if self._places.end_turn_at(place, visits) and (thread in ready or wake(thread)):
                return thread
        if self._now is not self._then:
            self._now = self._then
            self._places.end_turn_at(0, 0)
            self._then.begin(self._places)
        return self._then.choose(ready, wake)

    def length(self) -> int:
        """Leave it to the place to end a turn, as long as there are turns to repeat."""
        return self._then.length() if self._now is self._then else _LONGEST_TURN

    def preempted(self, thread: int) -> None:
        """Pass the news on."""
        self._now.preempted(thread)

    def stall(self, now: int) -> int:
        """Delay nothing while turns are repeated."""
        return self._now.stall(now)

    def pick(self, count: int) -> int:
        """Keep the order of equals while turns are repeated."""
        return self._now.pick(count)
