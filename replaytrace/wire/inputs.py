"""The names of the inputs that need no descriptor: clocks, entropy, threads, signals, the system, declared functions.

An input's name is `kind.operation`. docs/format.md gives the key and the result of each.
"""

from __future__ import annotations

CLOCK, ENTROPY, SIGNAL, SYSTEM = "clock", "entropy", "signal", "system"
SLEEP, NOW = "clock.sleep", "clock.now_us"
RANDOM_BYTES, RANDOM_SEED, UUID = "entropy.bytes", "entropy.seed", "entropy.uuid"
DRAW = "entropy.draw"
THREAD_START, THREAD_WAIT, THREAD_ID = "thread.start", "thread.wait", "thread.native_id"
SIGNAL_RAISE, SIGNAL_PAUSE, ALARM = "signal.raise", "signal.pause", "signal.alarm"
SET_TIMER, GET_TIMER = "signal.timer", "signal.remaining"
TIMES, UUID_SAFETY = "system.times", "system.uuid_safety"
ZONE = "system.zone"
DECLARED, UNSUPPORTED = "function.call", "unsupported.call"


def kind_of(name: str) -> str:
    """Return the part of an input's name before the dot."""
    return name.partition(".")[0]


def nanoseconds_in(name: str) -> float:
    """Return the nanoseconds in one unit of a clock input's result."""
    return 1 if name.endswith("_ns") else 1000 if name.endswith("_us") else 1e9
