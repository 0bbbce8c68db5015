"""Hooks `fcntl` and `termios`."""

from __future__ import annotations

from errno import ENOTTY
from posix import O_NONBLOCK, O_RDWR, set_blocking, strerror

from replaytrace.runtime import _native
from replaytrace.runtime.capture.files import calls
from replaytrace.runtime.capture.files.fileio import index, writable_bytes
from replaytrace.runtime.core import hooks, journal, session
from replaytrace.runtime.core.descriptors import LIBRARY, error, lookup, table
from replaytrace.wire import files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Real = Callable[..., Any]


def _plain(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return tuple([_plain(item) for item in value])
    if isinstance(value, str):
        return value.encode()
    return index(value) if hasattr(type(value), "__index__") else bytes(memoryview(value))


def _install_fcntl(module: Any) -> None:
    duplicating = {getattr(module, name, None): name == "F_DUPFD" for name in ("F_DUPFD", "F_DUPFD_CLOEXEC")}

    def fcntl(real: Real, file: Any, command: int, argument: Any = 0, /) -> Any:
        fd, command, argument = calls.number_of(file), index(command), _plain(argument)
        resource = lookup(fd)
        if command in duplicating:
            return calls.duplicate(fd, lambda: real(fd, command, argument), duplicating[command])
        if resource is LIBRARY or (command in (module.F_GETFD, module.F_SETFD) and fd in table):
            return real(fd, command, argument)
        name, key = files.FCNTL, (resource.label, command, argument)

        def simulate() -> Any:
            if command == module.F_GETFL:
                seen = [entry.result for entry in journal.recorded(name) if entry.key == key and entry.ok]
                return (seen[-1] if seen else O_RDWR) & ~O_NONBLOCK | (0 if resource.blocking else O_NONBLOCK)
            return 0 if command == module.F_SETFL else journal.recorded_answer(name, key)

        result = journal.intercept(name, key, lambda: _native.blocking(real, fd, command, argument), simulate)
        if command == module.F_SETFL and fd in table:
            resource.blocking = not argument & O_NONBLOCK
            if session.rerun:
                calls.set_blocking(set_blocking, fd, resource.blocking)
        return result

    def ioctl(real: Real, file: Any, request: int, argument: Any = 0, mutate: bool = True, /) -> Any:
        fd, request = calls.number_of(file), index(request)
        resource = lookup(fd)
        view = writable_bytes(argument) if mutate else None
        name, key = files.IOCTL, (resource.label, request, _plain(argument))

        def perform() -> Any:
            return real(fd, request, argument, mutate), None if view is None else bytes(view)

        def simulate() -> Any:
            if resource.kind == files.FILE and all(entry.key != key for entry in journal.recorded(name)):
                raise error(ENOTTY)  # as a file system that lacks the feature would
            return journal.recorded_answer(name, key)

        try:
            result, filled = journal.intercept(name, key, perform, simulate)
            if view is not None:
                view[:] = filled
        finally:
            if view is not None:
                view.release()
        return result

    def lock(name: str) -> Real:
        def handler(real: Real, file: Any, /, *args: Any) -> Any:
            fd = calls.number_of(file)
            return lookup(fd).intercept(name, _plain(args), lambda: _native.blocking(real, fd, *args))

        return handler

    hooks.swap_all(module, {"fcntl": fcntl, "ioctl": ioctl, "flock": lock("flock"), "lockf": lock("lockf")})


def _install_termios(module: Any) -> None:
    def hook(function: str) -> Real:
        def handler(real: Real, file: Any, /, *args: Any) -> Any:
            fd = calls.number_of(file)
            resource = lookup(fd)
            name, key = files.name(files.TERMINAL, function), (resource.label,)

            def simulate() -> Any:
                if fd in table and not resource.tty:
                    raise module.error(ENOTTY, strerror(ENOTTY))
                return journal.recorded_answer(name, key) if function.startswith("tcget") else None

            return journal.intercept(name, key, lambda: real(fd, *args), simulate, None, _plain(args) if args else None)

        return handler

    hooks.swap_all(module, {function: hook(function) for function in vars(module) if function.startswith("tc")})


def install(module: Any) -> None:
    """Hook whichever of the two modules has just been imported."""
    (_install_fcntl if module.__name__ == "fcntl" else _install_termios)(module)
