"""Threads, locks and queues.

A lock changes hands only while its taker holds the run lock, so the order of threads decides who gets it. Only waiting
is an input: its result is the time that is left.
"""

from __future__ import annotations

import _imp
import _thread
import sys
from time import monotonic

from replaytrace.runtime import _native
from replaytrace.runtime.core import errors, hooks, journal, monitoring, scheduler, session
from replaytrace.wire import inputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

FOREVER = -1.0
INVENTED_IDENTS = 0x7E00_0000_0000
_NO_KEYWORDS: dict[str, Any] = {}

_starting: dict[int, tuple[int, int, Any]] = {}  # number -> its real ident, the one it is known by, and its handle
_idents: dict[int, int] = {}  # real -> known
real_idents: dict[int, int] = {}  # known -> real
_joined_at_exit: list[Any] = []
before_start: list[Callable[[], object]] = []


def wait_until(thing: object, attempt: Callable[[], object], timeout: float) -> bool:
    """Try again whenever `thing` is released, for at most `timeout` seconds."""

    def perform() -> float:
        began = monotonic()
        woke = _native.park(thing, timeout)
        return timeout if timeout < 0 else max(timeout - (monotonic() - began), 0.0) * woke

    def simulate() -> float:
        began = journal.micros
        # The replay may have run other threads since the attempt.
        woke = _native.release_count() != releases or scheduler.wait(None, timeout, thing=thing)
        return timeout if timeout < 0 else max(timeout - (journal.micros - began) / 1e6, 0.0) * woke

    try:
        while not attempt():
            if timeout == 0:
                return False
            releases = _native.release_count()
            timeout = journal.intercept(inputs.THREAD_WAIT, timeout, perform, simulate)
    except BaseException:
        _native.wake(thing)  # A release wakes one waiter, and that may have been this one.
        raise
    return True


def _acquirer(kind: Any) -> Callable[..., Any]:
    acquire = kind.acquire

    def handler(real: Any, lock: Any, blocking: bool = True, timeout: Any = -1) -> Any:
        is_valid = isinstance(timeout, (int, float)) and (timeout == -1 or 0 <= timeout <= _thread.TIMEOUT_MAX)
        if not blocking or not is_valid:
            return acquire(lock, blocking, timeout)
        return wait_until(lock, lambda: acquire(lock, False), float(timeout))

    return handler


def _acquire_restore(real: Callable[[Any, Any], None], lock: Any, state: Any) -> None:
    kind: Any = _thread.RLock
    wait_until(lock, lambda: kind.acquire(lock, False), FOREVER)
    kind.release(lock)
    real(lock, state)


def _start(launch: Callable[[Any], Any], function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    for callback in before_start:
        callback()
    monitoring.count_everywhere()
    if not hooks.on_extension:
        hooks.on_extension.append(_native.follow_extensions)
        _native.follow_extensions()
    number = _native.new_thread()
    try:
        started = launch(_native.thread_entry((number, function, args, kwargs)))
    except BaseException:
        _native.abandon_thread(number)
        raise
    scheduler.own.started(number)
    handle, real = (None, started) if isinstance(started, int) else (started, started.ident)
    # The thread waits for the run lock, so it cannot ask who it is before this is settled.
    known = journal.intercept(inputs.THREAD_START, number, lambda: real, lambda: INVENTED_IDENTS + (number << 12))
    _starting[number] = real, known, handle
    real_idents[known] = real
    is_threading = type(function).__name__ == "method" and getattr(function, "__name__", "") == "_bootstrap"
    name = object.__getattribute__(function.__self__, "__dict__").get("_name") if is_threading else None
    _native.annotate("thread", {"number": number, "name": name if type(name) is str else f"Thread {number}"})
    return known if handle is None else handle


def began() -> None:
    """Give a new thread its recorded ident. The recorder calls this on that thread."""
    number = _native.thread_number()
    real, known, handle = _starting.pop(number)
    _idents[real] = known
    _native.set_ident(known)
    if handle is not None:
        _native.release_at_exit(handle)


def _start_new(real: Callable[..., int], function: Any, args: Any, kwargs: Any = _NO_KEYWORDS, /) -> Any:
    if not (callable(function) and isinstance(args, tuple) and isinstance(kwargs, dict)):
        return real(function, args, kwargs)  # It raises.
    return _start(lambda entry: real(entry, ()), function, args, kwargs)


def _start_joinable(real: Callable[..., Any], function: Any, handle: Any = None, daemon: bool = True) -> Any:
    if not callable(function):
        return real(function, handle, daemon)
    started = _start(lambda entry: real(entry, handle, daemon), function, (), {})
    if not daemon:
        _joined_at_exit[:] = [other for other in _joined_at_exit if not other.is_done()] + [started]
    return started


def _join(real: Callable[..., None], handle: Any, timeout: Any = None) -> None:
    is_own = _idents.get(handle.ident, handle.ident) == _thread.get_ident() and not handle.is_done()
    if is_own or not handle.ident or not isinstance(timeout, (int, float, type(None))):
        return real(handle, timeout)
    if wait_until(handle, handle.is_done, FOREVER if timeout is None or timeout < 0 else float(timeout)):
        real(handle)
    return None


def _shutdown(real: Callable[[], None]) -> None:
    while _joined_at_exit:
        handle = _joined_at_exit.pop()
        wait_until(handle, handle.is_done, FOREVER)
    real()


def _set_sentinel(real: Callable[[], Any]) -> Any:
    lock = real()
    _native.release_at_exit(lock)
    return lock


def _native_id(real: Callable[[], int]) -> int:
    return journal.intercept(inputs.THREAD_ID, None, real, lambda: session.pid + _native.thread_number())


def _by_known_ident(real: Callable[[], dict[int, Any]]) -> dict[int, Any]:
    return {_idents.get(ident, ident): value for ident, value in _native.call_hidden(real).items()}


def _current_frames(real: Callable[[], dict[int, Any]]) -> dict[int, Any]:
    """Return each thread's innermost frame of the program. A thread that waits has the runtime's frames above it."""
    frames = {}
    for ident, frame in _by_known_ident(real).items():
        while frame and frame.f_builtins is globals()["__builtins__"]:
            frame = frame.f_back
        if frame:
            frames[ident] = frame
    return frames


def _excepthook(real: Callable[[Any], None], details: Any) -> None:
    error = getattr(details, "exc_value", None)
    if isinstance(error, BaseException) and not isinstance(error, SystemExit):
        errors.annotate_uncaught(error)
    _native.call_original(real, details)


def _set_interval(real: Callable[[float], None], seconds: float) -> None:
    real(seconds)
    _native.set_switch_interval(seconds)


def _adopt_main_thread(real: int, known: int) -> None:
    """`threading` may have been imported before we started, and then knows the main thread by its real ident."""
    threading = sys.modules.get("threading")
    if threading and real in threading._active:
        thread = threading._active[known] = threading._active.pop(real)
        thread._ident, thread._native_id = known, session.pid


def install() -> None:
    """Hook the start of threads, their idents, and every wait for a lock."""
    real, known = _thread.get_ident(), session.start["ident"]
    _idents[real], real_idents[known] = known, real
    _adopt_main_thread(real, known)
    _native.set_ident(known)
    _native.swap_native(_thread, "get_ident", "ident")
    for kind in (_thread.LockType, _thread.RLock):
        for name in {"acquire", "acquire_lock", "__enter__"} & vars(kind).keys():
            _native.swap_native(kind, name, "acquire", _acquirer(kind))
        for name in {"release", "release_lock", "__exit__", "_release_save"} & vars(kind).keys():
            _native.swap_native(kind, name, "release")
    _native.swap(_thread.RLock, "_acquire_restore", _acquire_restore)
    # A thread that waited for the import lock would do so where we cannot see.
    _native.swap_native(_imp, "acquire_lock", "hold")
    _native.swap_native(_imp, "release_lock", "unhold")
    handlers: dict[str, Callable[..., Any]] = {
        "start_new_thread": _start_new,
        "start_new": _start_new,
        "start_joinable_thread": _start_joinable,
        "_shutdown": _shutdown,
        "_set_sentinel": _set_sentinel,
        "_get_main_thread_ident": lambda real: _idents.get(real(), real()),
        "get_native_id": _native_id,
        "_excepthook": _excepthook,
    }
    for name in handlers.keys() & vars(_thread).keys():
        _native.swap(_thread, name, handlers[name])
    if handle := vars(_thread).get("_ThreadHandle"):
        _native.swap(handle, "join", _join)
        _native.swap_native(handle, "_set_done", "finish")
    _native.swap(sys, "_current_frames", _current_frames)
    _native.swap(sys, "_current_exceptions", _by_known_ident)
    _native.swap(sys, "setswitchinterval", _set_interval)
    session.on_child.append(_joined_at_exit.clear)


def install_queue(module: Any) -> None:
    """Hook the waits of `queue.SimpleQueue`."""
    is_empty = module.SimpleQueue.empty

    def get(real: Callable[..., Any], queue: Any, block: bool = True, timeout: Any = None) -> Any:
        if not block or not (timeout is None or (isinstance(timeout, (int, float)) and timeout >= 0)):
            return real(queue, block, timeout)
        wait_until(queue, lambda: not is_empty(queue), FOREVER if timeout is None else float(timeout))
        return real(queue, False)

    _native.swap(module.SimpleQueue, "get", get)
    for name in ("put", "put_nowait"):
        _native.swap_native(module.SimpleQueue, name, "release")
