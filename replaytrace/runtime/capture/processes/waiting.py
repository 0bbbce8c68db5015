"""Hooks waiting for a child, and sending signals."""

from __future__ import annotations

import sys
from posix import WNOHANG

from replaytrace.runtime import _native
from replaytrace.runtime.capture import signals, simulators
from replaytrace.runtime.capture.files import pipes
from replaytrace.runtime.capture.files.fileio import index
from replaytrace.runtime.capture.processes import output
from replaytrace.runtime.core import hooks, journal, session
from replaytrace.runtime.core.descriptors import Resource, adopt, lookup, occupy, placeholder
from replaytrace.wire import processes
from replaytrace.wire.inputs import SIGNAL_RAISE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Real = Callable[..., Any]


def _intercept(function: str, pid: int, options: int, perform: Callable[[], Any]) -> Any:
    """Make an input of a wait, and return the fields of `Waited`."""
    result = journal.intercept(
        processes.WAIT,
        (function, pid, options),
        perform,
        lambda: simulators.children.get().wait(function, pid, options),
    )
    if result[0]:
        output.collect()
        for callback in pipes.after_receive:
            callback()
    return result


def _call(options: int, real: Real, *args: int) -> Any:
    return real(*args) if options & WNOHANG else _native.blocking(real, *args)


def _waitpid(real: Real, pid: int, options: int, /) -> Any:
    pid, options = index(pid), index(options)
    return _intercept("waitpid", pid, options, lambda: (*_call(options, real, pid, options), None))[:2]


def _wait(real: Real) -> Any:
    return _intercept("waitpid", -1, 0, lambda: (*_native.blocking(real), None))[:2]


def _with_usage(real: Real, pid: int, options: int, *args: int) -> Any:
    def perform() -> Any:
        ended, status, usage = _call(options, real, *args)
        return ended, status, tuple(usage)

    # The real function imports it too.
    usage_type = _native.call_program(__import__, "resource").struct_rusage
    ended, status, usage = _intercept("wait4", pid, options, perform)
    return ended, status, usage_type(usage or (0,) * 16)


def _waitid(real: Real, kind: int, which: int, options: int, /) -> Any:
    def perform() -> Any:
        found = _call(options, real, kind, which, options)
        return (0, 0, None) if found is None else (found.si_pid, found.si_status, hooks.freeze(found))

    found = _intercept("waitid", which if kind == 1 else -1, index(options), perform)[2]
    return found and hooks.thaw(found)


def _kill(name: str) -> Real:
    def handler(real: Real, pid: int, number: int, /) -> None:
        pid, number = index(pid), index(number)
        if name == "kill" and pid == session.pid:
            if number:
                journal.intercept(
                    SIGNAL_RAISE, number, lambda: real(pid, number), lambda: signals.raise_virtually(number)
                )
            return
        key = (pid if name == "kill" else -pid, number)
        journal.intercept(
            processes.KILL,
            key,
            lambda: real(pid, number),
            lambda: simulators.children.get().kill(*key, lambda: real(pid, number)),
        )

    return handler


class ProcessHandle(Resource):
    """A descriptor that becomes readable when a process ends."""

    kind = processes.PROCESS

    def __init__(self, pid: int) -> None:
        self.label = f"process {pid}"
        self.pid = pid

    def readable(self) -> bool:
        return simulators.children.get().has_ended(self.pid)


def _pidfd_open(real: Real, pid: int, flags: int = 0) -> int:
    fd = journal.intercept(processes.WATCH, (pid,), lambda: real(pid, flags), placeholder, occupy)
    return adopt(fd, ProcessHandle(pid))


def _pidfd_send_signal(real: Real, fd: int, number: int, info: Any = None, flags: int = 0, /) -> None:
    """The descriptor comes from `pidfd_open`, or is a folder of /proc."""
    resource = lookup(index(fd))
    digits = resource.label.removeprefix("process ").removeprefix("/proc/").rstrip("/")
    if digits.isdecimal() or digits == "self":
        pid = session.pid if digits == "self" else int(digits)
        _kill("kill")(lambda pid, number: real(fd, number, info, flags), pid, number)
    else:
        resource.intercept("signal", (index(number),), lambda: real(fd, number, info, flags))


def install(posix: Any) -> None:
    """Hook the `wait`, `kill` and `pidfd` functions."""
    handlers: dict[str, Real] = {
        "waitpid": _waitpid,
        "wait": _wait,
        "wait3": lambda real, options: _with_usage(real, -1, options, options),
        "wait4": lambda real, pid, options: _with_usage(real, pid, options, pid, options),
        "waitid": _waitid,
        "kill": _kill("kill"),
        "killpg": _kill("killpg"),
        "pidfd_open": _pidfd_open,
    }
    hooks.swap_all(posix, handlers)
    hooks.swap_all(sys.modules["_signal"], {"pidfd_send_signal": _pidfd_send_signal})
