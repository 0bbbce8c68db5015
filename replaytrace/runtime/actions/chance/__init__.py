"""Reports which sources of chance a rerun uses, and lists, keeps or varies its luck. wire/chance.py has the terms."""

from __future__ import annotations

import sys
from marshal import dumps  # The module is empty by the time the run ends.

from replaytrace.runtime import _native
from replaytrace.runtime.actions.chance import askers
from replaytrace.runtime.actions.chance.draws import Draws
from replaytrace.runtime.actions.chance.readings import LONG_WORK, Meter, Readings, is_much_less
from replaytrace.runtime.capture import clock, generators, signals, testruns, threads
from replaytrace.runtime.core import blobs, journal, places, scheduler, session
from replaytrace.runtime.core.schedules import Guided, Rotation, Seeded, Serial
from replaytrace.wire import chance, inputs, network

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from replaytrace.wire.chance import Chance, Line, Variation

_MOST_LINES = 20
_RANDOM_BYTES = (inputs.RANDOM_BYTES, inputs.RANDOM_SEED, inputs.UUID)

_watcher: _Watcher | None = None


def install(action: Chance) -> None:
    """Watch every input, every draw from a generator and the start of every thread."""
    global _watcher
    if _watcher:  # A checkpoint has watched the run so far, and now learns which variations to try.
        _watcher.action.update(action)
        return
    places.edits.update(action.get("edits", {}))
    if "variations" in action:
        journal.diverge()  # The hash seed may be another.
    watcher = _watcher = _Watcher(action)
    journal.watch(watcher.intercept)
    journal.on_simulate.append(lambda: watcher.report(chance.LEFT))
    threads.before_start.append(watcher.thread_starts)
    testruns.on_result.append(watcher.test_reported)
    session.on_exit.append(watcher.finish)
    session.on_stop.append(watcher.finish)
    generators.watcher = watcher.generator_drew
    if "_random" in sys.modules:
        generators.install(sys.modules["_random"])


class _Watcher:
    def __init__(self, action: Chance) -> None:
        self.action, self._luck = action, action.get("luck")
        self._lists = action.get("survey", False) or action.get("details", False)
        self._meter = Meter()
        self._draws = Draws(self._luck["draws"] if self._luck else None, self._lists)
        readings = self._luck["readings"] if self._luck else None
        self._readings = Readings(readings, self._lists, self._meter, action.get("pace", False))
        self._reported: set[str] = set()
        self._users: set[tuple[str, Line | None]] = set()  # of each source; None stands for any line
        self._variation: Variation | None = None if "variations" in action else {}
        self._tests_left = set(action.get("tests", ()))
        self._is_elsewhere = False  # in a test that did not fail, or past all those that did
        self._has_threads = self._is_over = False
        self._descriptors = 0
        self._checked = 0, (0, 0, 0, 0)  # the journal's time and the meter's totals at the last reading
        if action.get("pace"):
            self._meter.charge_from = LONG_WORK

    def report(self, fact: str) -> None:
        """Tell the engine of a source of chance or another fact, once."""
        if fact not in self._reported:
            self._reported.add(fact)
            session.report({"chance": fact})

    def _use(self, source: str, line: Line | None = None) -> None:
        """Take note that the program is about to depend on chance. Trials begin at the first such moment."""
        if self._is_elsewhere:
            return
        if self._variation is None:
            from replaytrace.runtime.actions.chance import copies

            if not self.action["variations"]:
                session.stop("done", "no checkpoint can lie past the first use of chance")
            self._variation = {}
            self._vary(copies.split(self.action))
        line = line if len(self._users) < _MOST_LINES else None
        if (source, line) not in self._users:
            self._users.add((source, line))
            session.report({"chance": source, "line": line})
        self._reported.add(source)

    def _vary(self, variation: Variation) -> None:
        self._variation = self._draws.variation = variation
        self._draws.reseeds = not self.action.get("alone")
        self._readings.delays = variation.get("delays", {})
        self._meter.resume()
        if later := variation.get("later", 0):
            self._readings.later = later
            clock.move_time_of_day(later)
        if "shuffle" in variation and not self._has_threads:
            scheduler.own.schedule = Seeded(variation["seed"], variation["shuffle"])  # It delays timers.
        elif self._has_threads:
            self._schedule_threads()

    def thread_starts(self) -> None:
        """Begin to follow the threads' turns at the first thread that can matter."""
        if self._is_elsewhere or askers.Asker().place is None:
            return
        self._use(chance.THREADS)
        if not self._has_threads:
            self._has_threads = True
            if self._lists:
                _native.watch_places()
            if self._luck:
                self._schedule_threads()

    def _schedule_threads(self) -> None:
        assert self._luck is not None
        variation = self._variation or {}
        turns = variation.get("turns", self._luck["turns"])[: variation.get("keep_turns")]
        then = Seeded(variation["seed"], variation["shuffle"]) if "shuffle" in variation else Rotation()
        then = Serial(variation["serial"], variation.get("hold")) if "serial" in variation else then
        journal.simulate_now()
        scheduler.own.follow(Guided(turns, then) if turns else then)

    def test_reported(self, test: str, phase: str, outcome: str) -> None:
        """Keep track of which test runs, and end a trial as soon as the tests that failed have their results."""
        if not self.action.get("tests"):
            return
        is_watched = test in self.action["tests"]
        if is_watched and phase == "teardown":
            self._tests_left.discard(test)
        self._is_elsewhere = not self._tests_left or (phase == "setup" and not is_watched)
        is_trial = "variations" in self.action and not self.action.get("alone")
        if is_trial and (not self._tests_left or (is_watched and outcome == "failed")):
            session.stop("done", "the tests of the trial have their results")

    def generator_drew(self, bits: int | None, value: Any, generator: Any) -> Any:
        """Return the value for a draw from an unseeded generator."""
        if not (self._luck or self._lists) and (chance.DRAWS, None) in self._users:
            return value
        asker = askers.Asker()
        if matters := asker.purpose == askers.PROGRAM and not asker.importing:
            self._use(chance.DRAWS, asker.direct)
        return self._draws.from_generator(asker.place, bits, value, generator, matters)

    def intercept(self, ask: Callable[[], Any], name: str, key: Any) -> Any:
        """Return an input. `ask` gets it from the journal."""
        self._meter.count_work()
        began = journal.micros
        try:
            if name in _RANDOM_BYTES:
                return self._draw(ask, name, key)
            if inputs.kind_of(name) == inputs.CLOCK and name != inputs.SLEEP:
                return self._read_clock(ask, name, key)
            if name in (inputs.SET_TIMER, inputs.ALARM):
                self._set_timer()
            elif name == network.EPOLL_REGISTER and "asyncio" in sys.modules:
                self._descriptors += 1
                if self._descriptors > 2:  # An event loop always watches one of its own.
                    self._use(chance.TASKS)
            return ask()
        finally:
            self._meter.count_input(name, key, began)

    def _draw(self, ask: Callable[[], bytes], name: str, size: int) -> bytes:
        asker = askers.Asker()
        matters = asker.purpose == askers.PROGRAM and name != inputs.RANDOM_SEED
        if matters := matters and (not asker.importing or self.action.get("import_draws", False)):
            self._use(chance.DRAWS, None if "numpy.random" in sys.modules else asker.direct)
            if "numpy.random" in sys.modules and not self._is_elsewhere:
                self.report(chance.NUMPY)
        return self._draws.from_system(asker.place, name, size, matters, ask)

    def _read_clock(self, ask: Callable[[], Any], name: str, key: Any) -> Any:
        asker = askers.Asker()
        if matters := asker.purpose == askers.PROGRAM and not asker.importing:
            self._use(chance.CLOCK, asker.direct)
        elif asker.purpose == askers.LOOP_TIMER:
            self._use(chance.TASKS)
            if self.action.get("own_time"):
                journal.simulate_now()
                clock.forget_recorded()
        if asker.place is None or asker.purpose in (askers.WAITING, askers.LOOP_TIMER):
            value = ask()
        else:
            value = self._readings.read(asker.place, name, key, matters, ask)
        self._check_speed()
        return value

    def _check_speed(self) -> None:
        """Report if the recorded time since the last reading is far more than this run needed."""
        (micros, then), now = self._checked, self._meter.spent()
        self._checked = journal.micros, now
        work, waited, outside = (after - before for before, after in zip(then[:3], now[:3], strict=True))
        busy = journal.micros - micros - waited - outside
        if self._reported & chance.SOURCES and micros and busy > LONG_WORK // 5 and is_much_less(work, busy):
            self.report(chance.FASTER)

    def _set_timer(self) -> None:
        """Go by the work that the run really does, if a timer went off in the recording."""
        if not signals.timer_went_off():
            return
        self._use(chance.TIMER)
        if self.action.get("pace"):
            journal.simulate_now()
            self._meter.charge_from = 0
            scheduler.own.count_work = lambda safepoints: self._meter.count_work()
            scheduler.wait(None, 0)  # A timer that is overdue goes off before it can be cancelled.

    def finish(self) -> None:
        """Give the engine what is known only at the end of the run."""
        if self._is_over:
            return
        self._is_over = True
        if self._draws.is_lost() or self._readings.moved:
            self.report(chance.LOST)
        if self._lists:
            luck = {"draws": self._draws.listed, "readings": self._readings.listed, "turns": _native.turns()}
            blobs.append_file(f"{session.folder}/{session.process}.{chance.LUCK_FILE}", dumps(luck))
