"""Records and replays select, poll and epoll. A rerun never really waits: it is told what is ready.

A poll lets other threads run even if it does not wait, as in plain Python. A busy event loop makes no other pause.
"""

from __future__ import annotations

import sys
from errno import EAGAIN, EBADF, EEXIST, ENOENT, EPERM
from posix import read, write

from replaytrace.runtime import _native, _objects
from replaytrace.runtime.capture.files.calls import number_of
from replaytrace.runtime.capture.files.fileio import index
from replaytrace.runtime.capture.network import simulator
from replaytrace.runtime.core import descriptors, journal, scheduler, session
from replaytrace.wire import network
from replaytrace.wire.files import FILE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Real = Callable[..., Any]

# poll and epoll share these values.
IN, OUT, INVALID = 0x1, 0x4, 0x20
_ONE_SHOT, _EDGE = 1 << 30, 1 << 31
_POLL_DEFAULT = 0x7

# What each poll object watches, by the object's address.
_polls: dict[int, dict[int, int]] = {}


class Epoll(descriptors.Resource):
    """One epoll descriptor, with the descriptors that it watches and their event masks."""

    kind = "epoll"

    def __init__(self) -> None:
        super().__init__("epoll")
        self.watched: dict[int, tuple[int, descriptors.Resource | None]] = {}
        # For edge-triggered watches: the events reported, and the network's count of changes then.
        self.reported: dict[int, tuple[int, int]] = {}
        self.tags: dict[int, bytes] = {}  # what native code has asked to get back with each descriptor's events

    def masks(self) -> dict[int, int]:
        """Return the event mask of each watched descriptor. Like the kernel, leave out those that have been closed."""
        return {fd: mask for fd, (mask, resource) in self.watched.items() if descriptors.table.get(fd) is resource}

    def readable(self) -> bool:
        """Whether a watched descriptor is ready, while a fork simulates."""
        return bool(_events(self.masks()))


class EventCounter(descriptors.Resource):
    """An eventfd with which an event loop's threads wake each other.

    Its value follows from the order of the threads, so a rerun counts for itself and nothing is logged.
    """

    kind = "eventfd"
    writes = 0  # to any counter, for the watches that are edge-triggered

    def __init__(self, value: int) -> None:
        super().__init__("eventfd")
        self._value = value

    def read(self, fd: int, size: int) -> bytes:
        if not session.rerun:
            return read(fd, size)
        if not self._value:
            raise descriptors.error(EAGAIN)
        value, self._value = self._value, 0
        return value.to_bytes(8, sys.byteorder)

    def write(self, fd: int, data: bytes) -> int:
        if not session.rerun:
            return write(fd, data)
        self._value += int.from_bytes(data, sys.byteorder)
        EventCounter.writes += 1
        return len(data)

    def readable(self) -> bool:
        return self._value > 0


def _seconds(timeout: Any, kind: str = "an integer") -> Any:
    if timeout is None or type(timeout) in (int, float):
        return timeout
    if isinstance(timeout, float):
        return float.__float__(timeout)
    if not hasattr(type(timeout), "__index__"):
        raise TypeError(f"timeout must be {kind} or None")
    return index(timeout)


def _events(masks: dict[int, int]) -> list[tuple[int, int]]:
    found = []
    for fd, mask in masks.items():
        if fd not in descriptors.table and not session.is_open(fd):
            found.append((fd, INVALID))
            continue
        resource = descriptors.lookup(fd)
        events = (IN if mask & IN and resource.readable() else 0) | (OUT if mask & OUT and resource.writable() else 0)
        if events:
            found.append((fd, events))
    return found


def wait_until(masks: Callable[[], dict[int, int]], ready: Callable[[], Any], timeout: float | None) -> Any:
    """Simulate a wait on these descriptors, and return what `ready` says after it."""
    if "_socket" in sys.modules:
        simulator.get().wait_on(
            lambda: [descriptors.lookup(fd) for fd, mask in masks().items() if mask & IN], ready, timeout
        )
    else:
        scheduler.wait(ready, timeout)
    return ready()


def _select(real: Real, reading: Any, writing: Any, failing: Any, timeout: Any = None, /) -> Any:
    timeout = _seconds(timeout, "a float")
    # A list is not copied first: `fileno` may change it.
    given = [
        group if type(group) is list else _native.call_program(list, group) for group in (reading, writing, failing)
    ]
    groups = [[(target, number_of(target)) for target in group] for group in given]
    fds = [[fd for _, fd in group] for group in groups]
    if any(fd < 0 for group in fds for fd in group) or (timeout is not None and timeout < 0):
        return real(*fds, timeout)
    result = select(fds, timeout, lambda: real(*fds, timeout))
    return tuple(
        [target for target, fd in group if fd in ready] for group, ready in zip(groups, map(set, result), strict=True)
    )


def select(fds: list[list[int]], timeout: float | None, perform: Callable[[], Any]) -> Any:
    """Record, replay or simulate `select` on three lists of descriptors. `perform` makes the real call."""

    def simulate() -> Any:
        masks = {fd: (IN if fd in fds[0] else 0) | (OUT if fd in fds[1] else 0) for fd in fds[0] + fds[1]}
        events = wait_until(lambda: masks, lambda: _events(masks), timeout)
        if any(event == INVALID for _, event in events):
            raise descriptors.error(EBADF)
        return [fd for fd, event in events if event & IN], [fd for fd, event in events if event & OUT], []

    return journal.intercept(network.POLL_SELECT, (*fds, timeout), lambda: _native.blocking(perform), simulate)


def _poll_register(real: Real, poll: Any, target: Any, mask: Any = _POLL_DEFAULT, /) -> None:
    fd = number_of(target)
    real(poll, fd, mask)
    _polls.setdefault(id(poll), {})[fd] = int(mask)


def _poll_unregister(real: Real, poll: Any, target: Any, /) -> None:
    fd = number_of(target)
    real(poll, fd)
    _polls[id(poll)].pop(fd)


def poll(masks: dict[int, int], milliseconds: float | None, perform: Callable[[], Any]) -> Any:
    """Record, replay or simulate `poll`. Like `perform`, return the ready descriptors with their events."""
    seconds = None if milliseconds is None or milliseconds < 0 else milliseconds / 1000
    return journal.intercept(
        network.POLL_POLL,
        (tuple(masks.items()), milliseconds),
        lambda: _native.blocking(perform),
        lambda: wait_until(lambda: masks, lambda: _events(masks), seconds),
    )


def _poll(real: Real, target: Any, timeout: Any = None, /) -> Any:
    timeout = _seconds(timeout)
    return poll(_polls.get(id(target), {}), timeout, lambda: real(target, timeout))


def _new_epoll(real: Real, kind: Any, *arguments: Any, **keywords: Any) -> Any:
    made = []

    def perform() -> Any:
        made.append(real(kind, *arguments, **keywords))
        return made[0].fileno()

    def apply_on_replay(fd: int) -> None:
        descriptors.occupy(fd)
        made.append(kind.fromfd(fd))

    fd = journal.intercept(network.EPOLL_CREATE, (), perform, perform, apply_on_replay)
    descriptors.adopt(fd, Epoll())
    return made[0]


def _epoll_of(epoll: Any) -> Epoll:
    fd = epoll.fileno()
    resource = descriptors.table.get(fd)
    if not isinstance(resource, Epoll):
        descriptors.adopt(fd, resource := Epoll())
    return resource


def control_epoll(state: Epoll, name: str, fd: int, mask: int, perform: Callable[[], Any]) -> None:
    """Record, replay or simulate a change of what an epoll watches. `perform` makes the real call."""

    def simulate() -> None:
        if not session.is_open(fd):
            raise descriptors.error(EBADF)
        if descriptors.lookup(fd).kind in (FILE, descriptors.LIBRARY.kind):
            raise descriptors.error(EPERM)
        if (fd in state.masks()) == (name == network.EPOLL_REGISTER):
            raise descriptors.error(EEXIST if name == network.EPOLL_REGISTER else ENOENT)

    journal.intercept(name, (fd,) if name == network.EPOLL_UNREGISTER else (fd, mask), perform, simulate)
    state.reported.pop(fd, None)
    if name == network.EPOLL_UNREGISTER:
        state.watched.pop(fd, None)
    else:
        state.watched[fd] = mask, descriptors.table.get(fd)


def _epoll_control(name: str) -> Real:
    def control(real: Real, epoll: Any, fd: Any, eventmask: Any = _POLL_DEFAULT) -> None:
        state, fd = _epoll_of(epoll), number_of(fd)
        arguments = (fd,) if name == network.EPOLL_UNREGISTER else (fd, eventmask)
        if fd < 0 or not isinstance(eventmask, int):
            real(epoll, *arguments)
        else:
            control_epoll(state, name, fd, int(eventmask), lambda: real(epoll, *arguments))

    return control


def _epoll_poll(real: Real, epoll: Any, timeout: Any = None, maxevents: Any = -1) -> Any:
    state, timeout = _epoll_of(epoll), _seconds(timeout)
    return wait_on_epoll(state, timeout, maxevents, lambda: real(epoll, timeout, maxevents))


def wait_on_epoll(state: Epoll, timeout: float | None, most: int, perform: Callable[[], Any]) -> Any:
    """Record, replay or simulate a wait. Like `perform`, return the ready descriptors with their events."""
    events = journal.intercept(
        network.EPOLL_POLL,
        (timeout, most),
        lambda: _native.blocking(perform),
        lambda: _simulate_epoll(state, None if timeout is None or timeout < 0 else timeout, most),
    )
    for fd, _ in events:
        if fd in state.watched and state.watched[fd][0] & _ONE_SHOT:
            state.watched[fd] = 0, state.watched[fd][1]
    return events


def _simulate_epoll(state: Epoll, timeout: float | None, most: int) -> Any:
    def changes() -> int:
        return EventCounter.writes + (simulator.made.changes() if simulator.made else 0)

    def ready() -> list[tuple[int, int]]:
        return [
            (fd, events)
            for fd, events in _events(state.masks())
            if not (state.watched[fd][0] & _EDGE and state.reported.get(fd) == (events, changes()))
        ]

    found = _in_order_of_arrival(wait_until(state.masks, ready, timeout))[: most if most > 0 else None]
    state.reported.update((fd, (events, changes())) for fd, events in found)
    return found


def _in_order_of_arrival(events: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """A seeded schedule decides which descriptors became ready first, and leaves the latest for the next poll."""
    schedule = scheduler.own.schedule
    if not schedule.varies_timing or len(events) < 2:
        return events
    return [events.pop(schedule.pick(len(events))) for _ in range(len(events) - schedule.pick(len(events)))]


def _close_epoll(real: Real, epoll: Any) -> None:
    if not epoll.closed:
        descriptors.release(epoll.fileno())
    real(epoll)


def install(module: Any) -> None:
    """Hook the `select` module."""
    _native.swap(module, "select", _select)
    kind = type(module.poll())
    _native.swap(kind, "register", _poll_register)
    _native.swap(kind, "modify", _poll_register)
    _native.swap(kind, "unregister", _poll_unregister)
    _native.swap(kind, "poll", _poll)
    _objects.forget_on_dealloc(kind, _polls)
    _native.swap(module.epoll, "__new__", _new_epoll)
    for name in (network.EPOLL_REGISTER, network.EPOLL_MODIFY, network.EPOLL_UNREGISTER):
        _native.swap(module.epoll, network.operation(name), _epoll_control(name))
    _native.swap(module.epoll, "poll", _epoll_poll)
    _native.swap(module.epoll, "close", _close_epoll)
