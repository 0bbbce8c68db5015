"""Serves the event loops libuv and libev, under uvloop and gevent.

A loop's sockets, waits and clocks are served like any other. This module has the rest: the loop's signal handlers,
which would run at any instant, and the work that libuv gives to threads of its own.
"""

from __future__ import annotations

import sys
from _thread import get_ident
from posix import waitpid

from replaytrace.runtime import _native
from replaytrace.runtime.capture.network.native import addresses, sockets, waiting
from replaytrace.runtime.core import journal, linkage, monitoring

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Real = Callable[..., int]

_signal: Any = sys.modules["_signal"]
_set_handler, _get_handler = _signal.signal, _signal.getsignal
_real_sigaction = linkage.function("sigaction", "i")
_SIGACTION_SIZE = 152  # its first field is the handler

_not_the_loops = {0, 1}  # SIG_DFL, SIG_IGN, and the handlers that a loop has saved and may put back
_found: dict[int, int] = {}  # by thread: where the `getaddrinfo` within `uv_getaddrinfo` put its result


class _Handler:
    """A loop's C signal handler as a Python one, which the recorder runs at a safepoint and a replay can repeat."""

    def __init__(self, action: bytes, replaced: object) -> None:
        self.action, self.replaced = action, replaced
        self._function = linkage.function(int.from_bytes(action[:8], sys.byteorder), "n")

    def __call__(self, number: int, frame: object) -> None:
        self._function(number)


def _sigaction(real: Real, number: int, new: int, old: int) -> int | None:
    if _native.thread_number() != _native.thread_numbers()[0]:
        return None
    action = linkage.read(new, _SIGACTION_SIZE if new else 0)
    current = _native.call_program(_get_handler, number)
    if old and type(current) is _Handler:
        linkage.write(old, current.action)
    elif old:
        _real_sigaction(number, None, old)
        _not_the_loops.add(linkage.read_int(old, 8))
    if action:
        _apply(number, action, current)
    return 0


def _apply(number: int, action: bytes, current: object) -> None:
    address = int.from_bytes(action[:8], sys.byteorder)
    before = current.replaced if type(current) is _Handler else current
    if address not in _not_the_loops:
        _native.call_program(_set_handler, number, _Handler(action, before))
    elif address < 2:
        _native.call_program(_set_handler, number, address)
    elif before is not None:
        _native.call_program(_set_handler, number, before)


def _set_disposition(real: Real, number: int, address: int) -> int | None:
    """Serve `signal`, with which libev ends its handling of a signal."""
    if address < 2 and type(_native.call_program(_get_handler, number)) is _Handler:
        _native.call_program(_set_handler, number, address)
    return None


def _waitpid(real: Real, pid: int, place: int, options: int) -> int:
    ended, status = _native.call_program(waitpid, pid, options)
    if place:
        linkage.write_int(place, status)
    return int(ended)


def _getaddrinfo(real: Real, host: bytes | None, service: bytes | None, hints: int, place: int) -> int:
    _found[_native.thread_number()] = place
    return addresses.getaddrinfo(real, host, service, hints, place)


def _uv_getaddrinfo(real: Real, loop: int, request: int, callback: int, *arguments: int) -> int | None:
    """Look the name up on this thread, as libuv does when it is given no callback, and then call back."""
    if not callback:
        return None
    _found.pop(_native.thread_number(), None)
    status: int = _native.call_program(real, loop, request, None, *arguments)
    if (place := _found.pop(_native.thread_number(), None)) is None:
        return status  # The arguments were refused.
    _native.call_program(linkage.function(callback, "n"), request, status, linkage.read_int(place, 8))
    return 0


def _before_spawn(real: Real) -> None:
    """Prepare for the handler that `_uv_spawn` sets. This call takes a lock that changing the monitoring needs."""
    monitoring.count_everywhere()


def _uv_spawn(real: Real, *arguments: int) -> int:
    journal.unsupported("uvloop's own way to start a process")
    status = real(*arguments)
    # libuv has just set its handler for the children's ends, unseen.
    action = bytearray(_SIGACTION_SIZE)
    _real_sigaction(_signal.SIGCHLD, None, action)
    current = _native.call_program(_get_handler, _signal.SIGCHLD)
    if type(current) is not _Handler and _native.thread_number() == _native.thread_numbers()[0]:
        _apply(_signal.SIGCHLD, bytes(action), current)
    return status


def _unsupported(what: str) -> Callable[..., None]:
    return lambda real: journal.unsupported(what)


_TARGETS: dict[str, linkage.Target] = {
    "sigaction": ("i!:ipp", _sigaction),
    "signal": ("p!:ip", _set_disposition),
    "waitpid": ("i!:ipi", _waitpid),
    # uvloop compares this with the ident that the program knows, to tell whether it runs on the main thread.
    "PyThread_get_thread_ident": ("p!:", lambda real: get_ident()),
    "getaddrinfo": ("n!:sspp", _getaddrinfo),
    "uv_getaddrinfo": ("n!:pppppp", _uv_getaddrinfo),
    "PyOS_BeforeFork": ("n!:", _before_spawn),
    "uv_spawn": ("n!:ppp", _uv_spawn),
    "uv_getnameinfo": ("n!:", _unsupported("uvloop's getnameinfo")),
    "inotify_add_watch": ("i!:", _unsupported("an event loop's watch on a file")),
}


def install(path: str) -> None:
    """Redirect the calls of a library that holds or drives an event loop."""
    linkage.redirect(path, sockets.TARGETS | waiting.TARGETS | _TARGETS)
