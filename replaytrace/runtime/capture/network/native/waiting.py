"""Serves the calls with which a native library waits for its sockets: poll, select, epoll, wake-ups and clocks."""

from __future__ import annotations

import sys
from posix import uname
from time import CLOCK_MONOTONIC, CLOCK_REALTIME

from replaytrace.runtime.capture import clock
from replaytrace.runtime.capture.files import pipes
from replaytrace.runtime.capture.network import polling
from replaytrace.runtime.capture.network.native import sockets
from replaytrace.runtime.capture.network.native.addresses import pack
from replaytrace.runtime.core import descriptors, journal, linkage, session
from replaytrace.wire import network

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Real = Callable[..., int]

_IS_X86 = uname().machine == "x86_64"
_EVENT_SIZE = 12 if _IS_X86 else 16  # of an epoll_event, whose last eight bytes are the caller's own tag
_SYS_CLOSE, _SYS_CLOCK_GETTIME, _SYS_IO_SETUP = (3, 228, 206) if _IS_X86 else (57, 113, 0)
_SYS_IO_URING_SETUP = 425
_EPOLL_OPERATIONS = {1: network.EPOLL_REGISTER, 2: network.EPOLL_UNREGISTER, 3: network.EPOLL_MODIFY}
# Whether a library picks a coarse clock depends on the machine, so it gets the precise one.
_PRECISE = {5: CLOCK_REALTIME, 6: CLOCK_MONOTONIC}


def _poll(real: Real, place: int, count: int, milliseconds: int) -> int:
    entries = {linkage.read_int(at): at for at in range(place, place + 8 * count, 8)}

    def perform() -> list[tuple[int, int]]:
        real(place, count, milliseconds)
        return [(fd, events) for fd, at in entries.items() if (events := linkage.read_int(at + 6, 2))]

    masks = {fd: linkage.read_int(at + 4, 2) for fd, at in entries.items() if fd >= 0}
    ready = dict(polling.poll(masks, milliseconds, perform))
    for fd, at in entries.items():
        linkage.write_int(at + 6, ready.get(fd, 0), 2)
    return len(ready)


def _select(real: Real, limit: int, reading: int, writing: int, failing: int, time_place: int) -> int:
    places, size = (reading, writing, failing), (limit + 7) // 8

    def members() -> list[list[int]]:
        sets = [int.from_bytes(linkage.read(place, size), "little") if place else 0 for place in places]
        return [[fd for fd in range(limit) if bits >> fd & 1] for bits in sets]

    def perform() -> list[list[int]]:
        real(limit, *places, time_place)
        return members()

    timeout = linkage.read_int(time_place, 8) + linkage.read_int(time_place + 8, 8) / 1e6 if time_place else None
    ready = polling.select(members(), timeout, perform)
    for place, fds in zip(places, ready, strict=True):
        if place:
            linkage.write(place, sum([1 << fd for fd in fds]).to_bytes(size, "little"))
    return sum(map(len, ready))


def _open(name: str, perform: Callable[[], int], resource: descriptors.Resource) -> int:
    fd = journal.intercept(name, (), perform, descriptors.placeholder, descriptors.occupy)
    return descriptors.adopt(fd, resource)


def _epoll_create(real: Real, argument: int) -> int:
    return _open(network.EPOLL_CREATE, lambda: real(argument), polling.Epoll())


def _eventfd(real: Real, value: int, flags: int) -> int:
    return _open(network.EVENTFD_CREATE, lambda: real(value, flags), polling.EventCounter(value))


def _event(mask: int, tag: bytes) -> bytes:
    return pack(4, mask).ljust(_EVENT_SIZE - 8, b"\0") + tag


def _epoll_ctl(real: Real, epoll: int, operation: int, fd: int, place: int) -> int | None:
    state, name = descriptors.table.get(epoll), _EPOLL_OPERATIONS[operation]
    if type(state) is not polling.Epoll:
        return None
    given = bytes(_EVENT_SIZE) if name == network.EPOLL_UNREGISTER else linkage.read(place, _EVENT_SIZE)
    mask = int.from_bytes(given[:4], sys.byteorder)
    # The kernel is given the descriptor as the tag, because the caller's may be an address.
    polling.control_epoll(state, name, fd, mask, lambda: real(epoll, operation, fd, _event(mask, pack(8, fd))) or None)
    if name != network.EPOLL_UNREGISTER:
        state.tags[fd] = given[-8:]
    return 0


def _epoll_wait(real: Real, epoll: int, place: int, most: int, milliseconds: int, blocked: int = 0) -> int | None:
    state = descriptors.table.get(epoll)
    if type(state) is not polling.Epoll:
        return None

    def perform() -> list[tuple[int, int]]:
        end = place + _EVENT_SIZE * real(epoll, place, most, milliseconds, blocked)
        return [(linkage.read_int(at + _EVENT_SIZE - 8), linkage.read_int(at)) for at in range(place, end, _EVENT_SIZE)]

    ready = polling.wait_on_epoll(state, None if milliseconds < 0 else milliseconds / 1000, most, perform)
    linkage.write(place, b"".join([_event(events, state.tags[fd]) for fd, events in ready]))
    return len(ready)


def _pipe(real: Real, place: int, flags: int = 0) -> int:
    def perform() -> tuple[int, int]:
        real(place, flags)
        return linkage.read_int(place), linkage.read_int(place + 4)

    linkage.write(place, pack(4, *pipes.open_pipe(perform, flags)))
    return 0


def _clock_gettime(real: Real, which: int, place: int) -> int:
    linkage.write(place, pack(8, *divmod(clock.read_ns(_PRECISE.get(which, which)), 1_000_000_000)))
    return 0


def _gettimeofday(real: Real, place: int) -> int:
    linkage.write(place, pack(8, *divmod(clock.read_ns(CLOCK_REALTIME) // 1000, 1_000_000)))
    return 0


def _syscall(real: Real, number: int, first: int, second: int) -> int | None:
    if number in (_SYS_IO_URING_SETUP, _SYS_IO_SETUP):  # the kernel would do I/O that no handler sees
        return sockets.refuse()
    if number == _SYS_CLOSE:
        sockets.close(real, first)
    return _clock_gettime(real, first, second) if number == _SYS_CLOCK_GETTIME else None


TARGETS: dict[str, linkage.Target] = {
    "poll": ("i!:pli", _poll),
    "select": ("i!:ipppp", _select),
    "epoll_create": ("i!:i", _epoll_create),
    "epoll_create1": ("i!:i", _epoll_create),
    "epoll_ctl": ("i!:iiip", _epoll_ctl),
    "epoll_wait": ("i!:ipii", _epoll_wait),
    "epoll_pwait": ("i!:ipiip", _epoll_wait),
    "eventfd": ("i!:ii", _eventfd),
    "pipe": ("i!:p", _pipe),
    "pipe2": ("i!:pi", _pipe),
    "signalfd": ("i!:", sockets.refuse),
    "timerfd_create": ("i!:", sockets.refuse),
    "clock_gettime": journal.with_shortcut(("i!:ip", _clock_gettime), "clock", clock.READ_NS),
    "gettimeofday": ("i!:p", _gettimeofday),
    "getpid": ("i!:", lambda real: session.pid),
    "syscall": ("l!:iip", _syscall),
}
