"""Clocks and sleep. A simulating fork goes on from the recorded readings, on the scheduler's virtual time."""

from __future__ import annotations

import posix
import sys
import time
from _warnings import warn

from replaytrace.runtime import _native
from replaytrace.runtime.core import hooks, journal, scheduler, session
from replaytrace.wire import inputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

READING_MICROS = 20  # what a reading costs in a fork, so that a loop which waits for the clock ends
NEAR_MICROS = 50_000  # a fork takes a recorded reading that is at most this far ahead

TIME_OF_DAY, PROCESSOR_CLOCKS = "time", ("process_time", "thread_time")

_CLOCKS = ("time", "monotonic", "perf_counter", "process_time", "thread_time", "clock_gettime")
_time_ns, _clock_gettime_ns = _native.pinned(time.time_ns), _native.pinned(time.clock_gettime_ns)
_localtime, _gmtime = _native.pinned(time.localtime), _native.pinned(time.gmtime)
_latest: dict[object, int] = {}  # by clock, in nanoseconds
_uses_recorded = True


def family_of(name: str, key: object) -> object:
    """Return which clock an input reads. Functions that differ only in their unit read the same one."""
    clock = name.partition(".")[2].removesuffix("_ns")
    if clock == "clock_gettime":
        return {time.CLOCK_REALTIME: "time", time.CLOCK_MONOTONIC: "monotonic"}.get(key, key)  # type: ignore[call-overload]
    return {"perf_counter": "monotonic", "now_us": "time"}.get(clock, clock)


def in_units(nanoseconds: int, name: str) -> Any:
    """Return a time as this input gives it."""
    scale = inputs.nanoseconds_in(name)
    return nanoseconds / scale if scale == 1e9 else nanoseconds // int(scale)


def continued(family: object) -> int:
    """Return what a clock shows, in nanoseconds, at the journal's time."""
    wall, monotonic = session.start["clock"]
    base = wall if family == "time" else 0 if family in PROCESSOR_CLOCKS else monotonic
    return max(base + journal.micros * 1000, _latest.get(family, 0))


def peek_time_ns() -> int:
    """The time of day in a simulating fork, without making an input of it."""
    return continued("time")


def carry_on(edited: journal.Input, old: float) -> None:
    """Move the later readings of a clock by as much as a fork has moved this one."""
    family = family_of(edited.name, edited.key)
    nanoseconds = round((edited.result - old) * inputs.nanoseconds_in(edited.name))
    for later in journal.recorded(inputs.CLOCK):
        if later.id > edited.id and later.ok and family_of(later.name, later.key) == family:
            journal.edit(later.id, later.result + type(later.result)(nanoseconds / inputs.nanoseconds_in(later.name)))

    def move_origin() -> None:
        if journal.position > edited.id:
            origins = zip(("time", "monotonic"), session.start["clock"], strict=True)
            session.start["clock"] = tuple([at + nanoseconds * (name == family) for name, at in origins])

    journal.on_simulate.append(move_origin)


def forget_recorded() -> None:
    """Give a simulating fork no more recorded readings, but only those of the virtual clock."""
    global _uses_recorded
    _uses_recorded = False


def move_time_of_day(nanoseconds: int) -> None:
    """Let a simulating fork go on at a later time of day."""
    wall, monotonic = session.start["clock"]
    session.start["clock"] = wall + nanoseconds, monotonic
    forget_recorded()


def _remember_replayed() -> None:
    for one in journal.recorded(inputs.CLOCK):
        if one.id < journal.position and one.ok and one.name != inputs.SLEEP:
            _latest[family_of(one.name, one.key)] = int(one.result * inputs.nanoseconds_in(one.name))


def _simulate(name: str, key: object) -> Any:
    family, scale = family_of(name, key), inputs.nanoseconds_in(name)
    waiting = journal.unused(name, key) if _uses_recorded and not scheduler.own.schedule.varies_timing else []
    while waiting and (not waiting[-1].ok or waiting[-1].result * scale < _latest.get(family, 0)):
        waiting.pop()
    while waiting and waiting[-1].micros < journal.micros - 1000:
        waiting.pop()
    if waiting and waiting[-1].micros <= journal.micros + NEAR_MICROS:
        one = waiting.pop()
        journal.advance_to(one.micros)
        reading = one.result
    else:
        journal.advance_to(journal.micros + READING_MICROS)
        scheduler.own.stall()
        reading = in_units(continued(family), name)
    _latest[family] = int(reading * scale)
    return reading


def _reader(name: str) -> Callable[..., Any]:
    def simulate() -> Any:
        return _simulate(name, None)

    def read(real: Callable[..., Any], *args: Any) -> Any:
        if not args:
            return journal.intercept(name, None, real, simulate)
        if len(args) > 1 or not isinstance(args[0], int):
            return real(*args)  # It raises.
        return journal.intercept(name, args[0], lambda: real(*args), lambda: _simulate(name, args[0]))

    return read


READ_NS = f"{inputs.CLOCK}.clock_gettime_ns"
_read_clock = _reader(READ_NS)


def read_ns(clock: int) -> int:
    """Read the clock with this id as an input, as `time.clock_gettime_ns` does."""
    reading: int = _read_clock(_clock_gettime_ns, clock)
    return reading


def _now_micros() -> int:
    return journal.intercept(inputs.NOW, None, lambda: _time_ns() // 1000, lambda: _simulate(inputs.NOW, None))


def _sleep(real: Callable[[Any], None], seconds: Any) -> None:
    if not isinstance(seconds, (int, float)):
        if not hasattr(seconds, "__index__"):
            return real(seconds)
        seconds = seconds.__index__()
    if not seconds >= 0:
        return real(seconds)

    def simulate() -> None:
        scheduler.wait(None, max(seconds, 1e-6), journal.live)

    return journal.intercept(inputs.SLEEP, seconds, lambda: _native.blocking(real, seconds), simulate)


def _from_seconds(real: Callable[..., Any], *args: Any) -> Any:
    return real(_now_micros() // 1_000_000) if args in ((), (None,)) else real(*args)


def _formatter(count: int) -> Callable[..., Any]:
    def format_time(real: Callable[..., str], *args: Any) -> str:
        return real(*args, _localtime(_now_micros() // 1_000_000)) if len(args) == count else real(*args)

    return format_time


def _times(real: Callable[[], Any]) -> Any:
    name = inputs.TIMES
    return hooks.thaw(
        journal.intercept(name, None, lambda: hooks.freeze(real()), lambda: journal.recorded_answer(name, None))
    )


def install() -> None:
    """Hook the clocks and `sleep` of the `time` module, and `os.times`."""
    _native.swap(posix, "times", _times)
    for clock in _CLOCKS:
        for name in (clock, clock + "_ns"):
            called = f"{inputs.CLOCK}.{name}"
            journal.swap(time, name, _reader(called), "clock", journal.pack_request(called, None))
    _native.swap(time, "sleep", _sleep)
    for name in ("localtime", "gmtime", "ctime"):
        _native.swap(time, name, _from_seconds)
    _native.swap(time, "asctime", _formatter(0))
    _native.swap(time, "strftime", _formatter(1))
    for name in ("clock_settime", "clock_settime_ns"):
        _native.swap(time, name, lambda real, *args: journal.unsupported("time.clock_settime") or real(*args))  # type: ignore[func-returns-value]
    journal.on_simulate.append(_remember_replayed)


def install_datetime(module: Any) -> None:
    """Hook the methods of `datetime` that read the clock in C."""
    from_timestamp = vars(module.datetime)["fromtimestamp"]

    def now(real: Any, cls: type, tz: Any = None) -> Any:
        return _native.call_program(from_timestamp, cls, _now_micros() / 1e6, tz)

    def utcnow(real: Any, cls: type) -> Any:
        advice = "Use timezone-aware objects to represent datetimes in UTC: datetime.datetime.now(datetime.UTC)."
        message = f"datetime.datetime.utcnow() is deprecated and scheduled for removal in a future version. {advice}"
        _native.call_program(warn, message, DeprecationWarning)
        micros = _now_micros()
        return _native.call_program(cls, *_gmtime(micros // 1_000_000)[:6], micros % 1_000_000)

    def today(real: Any, cls: Any) -> Any:
        if session.recorded_since(2) and (sys.version_info < (3, 14) or cls is not module.date):
            return _native.call_original(real, cls)  # It calls `time.time`, which the program may have replaced.
        return _native.call_program(cls.fromtimestamp, _now_micros() / 1e6)

    _native.swap(module.datetime, "now", now)
    _native.swap(module.datetime, "utcnow", utcnow)
    _native.swap(module.date, "today", today)
