"""Serves the time of day and entropy to native code, and logs that a library has threads."""

from __future__ import annotations

from posix import urandom
from sys import _current_frames
from time import monotonic_ns, time_ns

from replaytrace.runtime import _native
from replaytrace.runtime.capture import clock, entropy
from replaytrace.runtime.capture.native import outside
from replaytrace.runtime.core import journal, linkage, places, session, unordered
from replaytrace.wire import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

MAX_READINGS = 20_000  # that are logged between two inputs, so that a loop which polls the clock cannot fill the disk
_STEADY_READINGS = 1000  # that a rerun makes up a microsecond apart; after them it follows real time, so that waits end

_time_ns, _monotonic_ns = _native.pinned(time_ns), _native.pinned(monotonic_ns)
_stretch = -1  # the number of inputs before the readings that are being counted
_readings = _made_up = _made_up_at = _latest = 0
_last_draw = -1  # its place among the recorded calls


def _time() -> int | None:
    global _stretch, _readings, _made_up
    if _stretch != _native.input_count():
        _stretch, _readings, _made_up = _native.input_count(), 0, 0
    _readings += 1
    if _readings > MAX_READINGS:
        return _make_up_time() if session.rerun else None
    key = (outside.caller(),)
    reading: int = (_recorded_time(key) or _make_up_time()) if session.rerun else _time_ns()
    unordered.log(native.TIME, key, reading)
    return reading


def _recorded_time(key: tuple[str]) -> int | None:
    global _latest
    waiting, recorded = unordered.unused(native.TIME, key), unordered.recorded()
    while waiting and recorded[waiting[-1]].id < journal.position:
        waiting.pop()
    if not (waiting and journal.is_replaying() and recorded[waiting[-1]].id == journal.position):
        return None
    _latest = int(recorded[waiting.pop()].result)
    return _latest


def _make_up_time() -> int:
    global _latest, _made_up, _made_up_at
    _made_up, before, _made_up_at = _made_up + 1, _made_up_at, _monotonic_ns()
    _latest = max(_latest + (1000 if _made_up <= _STEADY_READINGS else _made_up_at - before), clock.peek_time_ns())
    return _latest


def _entropy(address: int, size: int) -> int:
    key = (outside.caller(), size, _place())
    data = (_recorded_entropy(key) or entropy.invent(size)) if session.rerun else urandom(size)
    unordered.log(native.ENTROPY, key, data)
    return linkage.write(address, data)


def _place() -> str:
    """Name the line that called the library. A library's worker thread counts as working for the main thread."""
    frame = [*_current_frames().values()][-1] if outside.on_native_thread else _native.program_frame()
    if frame is None:
        return ""
    return f"{frame.f_code.co_qualname}:{places.recorded_line(frame.f_code.co_filename, frame.f_lineno or 0)}"


def _recorded_entropy(key: tuple[str, int, str]) -> bytes | None:
    """Return this line's next recorded draw. An edited line gets the library's next one that no line has had."""
    global _last_draw
    waiting = unordered.unused(native.ENTROPY, key)
    if not waiting and journal.diverged:
        others = [each for other, each in unordered.all_unused(native.ENTROPY) if other[:2] == key[:2] and each]
        waiting = min([each for each in others if each[-1] > _last_draw], key=lambda each: each[-1], default=[])
    if not waiting:
        return None
    _last_draw = waiting.pop()
    return bytes(unordered.recorded()[_last_draw].result)


def _thread() -> None:
    # OpenBLAS starts its threads again after `os.fork`.
    if not unordered.has_threads and "openblas" not in _native.libc_caller():
        unordered.has_threads = True
        unordered.log(native.THREAD, (outside.caller(),), None)


HANDLERS: dict[str, Callable[..., int | None]] = {"time": _time, "entropy": _entropy, "thread": _thread}
