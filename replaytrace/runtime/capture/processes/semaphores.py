"""Hooks the semaphores and shared memory of `multiprocessing`. A rerun creates neither for real."""

from __future__ import annotations

from _thread import get_ident
from posix import O_CLOEXEC, O_NOFOLLOW

from replaytrace.runtime import _native, _objects
from replaytrace.runtime.capture.files import paths, pipes
from replaytrace.runtime.capture.files.handles import open_path
from replaytrace.runtime.core import hooks, journal, scheduler, session
from replaytrace.wire import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Real = Callable[..., Any]

_RECURSIVE = 0


def _is_shared() -> bool:
    """Whether another process may use this one's semaphores: it has children, or is a child."""
    return pipes.has_children or "." in session.name


class Semaphore:
    """A semaphore's state as far as this process has changed it. A fork that simulates is answered from this."""

    def __init__(self, serial: int, kind: int, value: int, limit: int) -> None:
        self.serial = serial
        self.recursive = kind == _RECURSIVE
        self.value = value
        self.limit = limit
        self.lock = value == limit == 1
        self.count = 0
        self.owner = 0
        self.recorded: dict[str, list[Any]] = {}

    def mine(self) -> bool:
        return self.count > 0 and self.owner == get_ident()

    def _as_recorded(self, name: str) -> Any:
        """Return the parent's next such input, if children may have affected it. They always give a lock back."""
        if self.lock or not _is_shared():
            return None
        if name not in self.recorded:
            entries = journal.recorded(name)
            self.recorded[name] = [e for e in entries if e.key[0] == self.serial and e.id >= journal.position][::-1]
        return self.recorded[name].pop() if self.recorded[name] else None

    def acquire(self, block: bool, timeout: float | None) -> Any:
        """Return whether the semaphore can be acquired, waiting for it if `block` is set."""
        if self.recursive and self.mine():
            return True
        entry = self._as_recorded(processes.SEMAPHORE_ACQUIRE)
        if entry and entry.key[1] == block:
            return entry.value()
        return self.value > 0 or (block and scheduler.wait(lambda: self.value > 0, timeout))

    def release(self) -> None:
        """Raise the error that a real release would raise, if any."""
        if self.recursive and not self.mine():
            raise AssertionError("attempt to release recursive lock not owned by thread")
        if not self.recursive and self.value >= self.limit and (self.lock or not _is_shared()):
            raise ValueError("semaphore or lock released too many times")

    def current(self) -> Any:
        """Return the semaphore's value."""
        entry = self._as_recorded(processes.SEMAPHORE_VALUE)
        return entry.value() if entry else max(self.value, 0)


_semaphores: dict[int, Semaphore] = {}
_made = 0


def _install_semaphores(module: Any) -> None:
    lock_type = module.SemLock
    rebuild, get_value = vars(lock_type)["_rebuild"], lock_type._get_value

    def create(cls: type, kind: int, value: int | None, limit: int, name: str | None, real: Real) -> Any:
        global _made
        made = None

        def perform() -> tuple[int, int]:
            nonlocal made
            made = real()
            return made.handle, get_value(made)

        def simulate() -> tuple[int, int]:
            # The handle is sent to children, so it should be the one that the parent sent.
            earlier = journal.recorded(processes.SEMAPHORE_OPEN)
            handle, seen = earlier[_made].result if _made < len(earlier) and earlier[_made].ok else (0, limit)
            return handle, seen if value is None else value

        handle, start = journal.intercept(processes.SEMAPHORE_OPEN, (kind, value, limit), perform, simulate)
        if made is None:
            made = rebuild(cls, 0, kind, limit, None)
            _objects.set_member(made, lock_type, "handle", handle)
            if name is not None:
                _objects.set_member(made, lock_type, "name", name)
        _made += 1
        _semaphores[id(made)] = Semaphore(_made, kind, start, limit)
        return made

    def new(real: Real, cls: type, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
        arguments = (kind, value, maxvalue)
        return create(cls, *arguments, None if unlink else name, lambda: real(cls, *arguments, name, unlink))

    def rebuilt(real: Real, cls: type, handle: int, kind: int, maxvalue: int, name: str | None, /) -> Any:
        return create(cls, kind, None, maxvalue, name, lambda: rebuild(cls, handle, kind, maxvalue, name))

    acquire_real = lock_type.acquire

    def acquire(real: Real, self: Any, block: bool = True, timeout: float | None = None) -> Any:
        state, block = _semaphores[id(self)], bool(block)

        def perform() -> Any:
            return acquire_real(self, False) or (block and _native.blocking(acquire_real, self, True, timeout))

        acquired = journal.intercept(
            processes.SEMAPHORE_ACQUIRE, (state.serial, block), perform, lambda: state.acquire(block, timeout)
        )
        if acquired:
            state.value -= not (state.recursive and state.mine())
            state.count += 1
            state.owner = get_ident()
            for callback in pipes.after_receive:
                callback()
        return acquired

    def release(real: Real, self: Any, /, *args: Any) -> None:
        state = _semaphores[id(self)]
        for callback in pipes.before_send:
            callback()
        journal.intercept(processes.SEMAPHORE_RELEASE, (state.serial,), lambda: real(self, *args), state.release)
        state.count -= 1
        state.value += not (state.recursive and state.count > 0)

    def value(real: Real, self: Any) -> Any:
        state = _semaphores[id(self)]
        return journal.intercept(processes.SEMAPHORE_VALUE, (state.serial,), lambda: get_value(self), state.current)

    def after_fork(real: Real, self: Any) -> None:
        real(self)
        _semaphores[id(self)].count = 0

    handlers: dict[str, Real] = {
        "__new__": new,
        "_rebuild": rebuilt,
        "acquire": acquire,
        "__enter__": acquire,
        "release": release,
        "__exit__": release,
        "_get_value": value,
        "_is_zero": lambda real, self: value(real, self) == 0,
        "_count": lambda real, self: _semaphores[id(self)].count,
        "_is_mine": lambda real, self: _semaphores[id(self)].mine(),
        "_after_fork": after_fork,
    }
    hooks.swap_all(lock_type, handlers)
    _native.swap(module, "sem_unlink", lambda real, name: None if session.rerun else real(name))
    _objects.forget_on_dealloc(lock_type, _semaphores)


def _shm_open(real: Real, path: str, flags: int, mode: int = 0o777) -> int:
    return open_path("/dev/shm/" + path.lstrip("/"), flags | O_NOFOLLOW | O_CLOEXEC, mode)


def _shm_unlink(real: Real, path: str) -> None:
    paths.intercept("unlink", ("/dev/shm/" + path.lstrip("/"),), lambda: real(path), path)


def install(module: Any) -> None:
    """Hook `_multiprocessing` or `_posixshmem`."""
    if module.__name__ == "_multiprocessing":
        _install_semaphores(module)
    else:
        hooks.swap_all(module, {"shm_open": _shm_open, "shm_unlink": _shm_unlink})
