"""Serves a native library's calls on sockets, and its reads, writes and closes of any descriptor in the table."""

from __future__ import annotations

import sys
from _socket import SOCK_CLOEXEC, SOCK_NONBLOCK
from errno import ENOSYS
from posix import set_blocking

from replaytrace.runtime.capture.network import call, simulator, sockets
from replaytrace.runtime.capture.network.endpoints import Endpoint, new_number, receive, stand_in, timeout_on, transmit
from replaytrace.runtime.capture.network.native import addresses
from replaytrace.runtime.capture.network.transfers import RECEIVING, SENDING, send_limit
from replaytrace.runtime.core import descriptors, journal, linkage, session
from replaytrace.wire import network

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Real = Callable[..., int]

# The offsets of the fields of a msghdr.
_NAME, _NAME_LENGTH, _VECTORS, _VECTOR_COUNT, _CONTROL_LENGTH, _FLAGS, _SENT_LENGTH = 0, 8, 16, 24, 40, 48, 56


def _on_sockets(handler: Callable[..., int | None]) -> Callable[..., int | None]:
    """Give a handler the socket's state after `real`, and pass on the calls for other descriptors."""

    def handle(real: Real, fd: int, *arguments: Any) -> int | None:
        end = descriptors.table.get(fd)
        return handler(real, end, fd, *arguments) if type(end) is Endpoint else None

    return handle


def _apply_flags(fd: int, flags: int) -> int:
    if session.rerun and flags & SOCK_NONBLOCK:
        set_blocking(fd, False)
    return fd


def _socket(real: Real, family: int, kind: int, proto: int) -> int:
    shape = family, kind & ~(SOCK_NONBLOCK | SOCK_CLOEXEC), proto
    _, (number, fd) = journal.intercept(
        network.OPEN,
        (family, kind, proto),
        lambda: (shape, (new_number(), real(family, kind, proto))),
        lambda: (shape, (simulator.get().new_number(), stand_in())),
        sockets.place,
    )
    return descriptors.adopt(_apply_flags(fd, kind), Endpoint(number, shape))


def _connect(real: Real, end: Endpoint, fd: int, place: int, length: int) -> int:
    def perform() -> int | None:
        try:
            return real(fd, place, length)
        except OSError as problem:
            return problem.errno

    target = addresses.decode(linkage.read(place, length))
    if code := sockets.connect(end, network.CONNECT_EX, target, timeout_on(fd), perform):
        raise descriptors.error(code)
    return 0


def _bind(real: Real, end: Endpoint, fd: int, place: int, length: int) -> int:
    def perform() -> Any:
        real(fd, place, length)
        return addresses.fetch(_getsockname, fd)[1]

    sockets.bind(end, addresses.decode(linkage.read(place, length)), perform)
    return 0


def _accept(real: Real, end: Endpoint, fd: int, place: int, length_place: int, flags: int = 0) -> int:
    accepted, address = sockets.accept(end, timeout_on(fd), lambda: addresses.fetch(real, fd, flags))
    if place:
        addresses.store(addresses.encode(end.shape.family, address), place, length_place)
    return _apply_flags(accepted, flags)


def _change(end: Endpoint, name: str, asked: tuple[Any, ...], real: Real, *arguments: int) -> int:
    sockets.setting(end, name, asked, lambda: real(*arguments) or None)
    return 0


def _naming(name: str) -> Callable[..., int]:
    def handle(real: Real, end: Endpoint, fd: int, place: int, length_place: int) -> int:
        address = sockets.setting(end, name, (), lambda: addresses.fetch(real, fd)[1])
        addresses.store(addresses.encode(end.shape.family, address), place, length_place)
        return 0

    return handle


def _option(place: int, length: int) -> int | bytes:
    return linkage.read_int(place) if length == 4 else linkage.read(place, length)


def _setsockopt(real: Real, end: Endpoint, fd: int, level: int, option: int, place: int, length: int) -> int:
    asked = level, option, _option(place, length)
    return _change(end, network.SETSOCKOPT, asked, real, fd, level, option, place, length)


def _getsockopt(real: Real, end: Endpoint, fd: int, level: int, option: int, place: int, length_place: int) -> int:
    size = linkage.read_int(length_place)

    def perform() -> int | bytes:
        real(fd, level, option, place, length_place)
        return linkage.read_int(place) if size == 4 else linkage.read(place, linkage.read_int(length_place))

    value = sockets.setting(end, network.GETSOCKOPT, (level, option) if size == 4 else (level, option, size), perform)
    data = value.to_bytes(4, sys.byteorder, signed=True) if isinstance(value, int) else value
    addresses.store(data, place, length_place)
    return 0


def _send(real: Real, end: Endpoint, fd: int, place: int, size: int, flags: int) -> int:
    timeout = timeout_on(fd)
    data = linkage.read(place, min(size, send_limit(end, timeout) or size))
    return transmit(
        end, network.SEND, data, flags, None, timeout, lambda: call(timeout, real, fd, data, len(data), flags)
    )


def _recv(real: Real, end: Endpoint, fd: int, place: int, size: int, flags: int) -> int:
    timeout = timeout_on(fd)
    data = receive(end, size, flags, timeout, lambda: linkage.read(place, call(timeout, real, fd, place, size, flags)))
    return linkage.write(place, data)


def _vectors(place: int, count: int) -> list[tuple[int, int]]:
    return [(linkage.read_int(at, 8), linkage.read_int(at + 8, 8)) for at in range(place, place + 16 * count, 16)]


def _message_vectors(message: int) -> list[tuple[int, int]]:
    return _vectors(linkage.read_int(message + _VECTORS, 8), linkage.read_int(message + _VECTOR_COUNT))


def _gather(vectors: list[tuple[int, int]], limit: int | None) -> bytes:
    room, parts = limit or sys.maxsize, []
    for place, size in vectors:
        parts.append(linkage.read(place, min(size, room)))
        room -= len(parts[-1])
    return b"".join(parts)


def _scatter(vectors: list[tuple[int, int]], data: bytes) -> int:
    done = 0
    for place, size in vectors:
        done += linkage.write(place, data[done : done + size])
    return done


def _sendmsg(real: Real, end: Endpoint, fd: int, message: int, flags: int) -> int:
    if linkage.read_int(message + _CONTROL_LENGTH):
        journal.unsupported("sendmsg with control messages from native code")
    timeout, data = timeout_on(fd), _gather(_message_vectors(message), None)
    to = addresses.decode(linkage.read(linkage.read_int(message + _NAME, 8), linkage.read_int(message + _NAME_LENGTH)))
    return transmit(end, network.SEND, data, flags, to, timeout, lambda: call(timeout, real, fd, message, flags))


def _sendmmsg(real: Real, end: Endpoint, fd: int, messages: int, count: int, flags: int) -> int:
    """Send only the first message, as the kernel may."""
    linkage.write_int(messages + _SENT_LENGTH, _sendmsg(_real_sendmsg, end, fd, messages, flags))
    return 1


def _recvmsg(real: Real, end: Endpoint, fd: int, message: int, flags: int) -> int:
    timeout, vectors = timeout_on(fd), _message_vectors(message)
    name_place, size = linkage.read_int(message + _NAME, 8), sum([size for _, size in vectors])

    def perform() -> Any:
        count = call(timeout, real, fd, message, flags)
        name = linkage.read(name_place, linkage.read_int(message + _NAME_LENGTH) if name_place else 0)
        return _gather(vectors, count) if count else b"", addresses.decode(name)

    linkage.write_int(message + _CONTROL_LENGTH, 0, 8)
    linkage.write_int(message + _FLAGS, 0)
    data, sender = journal.intercept(
        network.RECVFROM,
        (end.number, end.label, size, flags, timeout),
        perform,
        lambda: simulator.get().receive(end, size, flags, timeout)[:2],
    )
    addresses.store(addresses.encode(end.shape.family, sender), name_place, message + _NAME_LENGTH)
    return _scatter(vectors, data)


def _read(real: Real, fd: int, place: int, size: int) -> int | None:
    resource = _served(fd)
    return None if resource is None else linkage.write(place, resource.read(fd, size))


def _write(real: Real, fd: int, place: int, size: int) -> int | None:
    return _write_vectors(fd, [(place, size)])


def _write_vectors(fd: int, vectors: list[tuple[int, int]]) -> int | None:
    resource = _served(fd)
    if resource is None:
        return None
    limit = send_limit(resource, timeout_on(fd)) if type(resource) is Endpoint else None
    return resource.write(fd, _gather(vectors, limit))


def _served(fd: int) -> descriptors.Resource | None:
    """The resource behind a descriptor that an event loop can wait on. Files are left to the hooks for files."""
    resource = descriptors.table.get(fd)
    return None if resource is None or resource.seekable else resource


def close(real: Real, fd: int) -> None:
    """Take a descriptor out of the table, and pass the call on to close it."""
    if _served(fd):
        sockets.closing(fd)


def _dup2(real: Real, fd: int, target: int, flags: int = 0) -> int | None:
    resource = _served(fd)
    return None if resource is None else descriptors.adopt(real(fd, target, flags), resource)


def refuse(*arguments: object) -> int:
    """Fail as on a kernel that lacks the call, so that the library falls back on one that is served."""
    raise descriptors.error(ENOSYS)


recv = _on_sockets(_recv)
_getsockname, _real_sendmsg = linkage.function("getsockname", "i"), linkage.function("sendmsg", "l")

TARGETS: dict[str, linkage.Target] = {
    "getaddrinfo": ("n!:sspp", addresses.getaddrinfo),
    "freeaddrinfo": ("n!:p", addresses.freeaddrinfo),
    "socket": ("i!:iii", _socket),
    "connect": ("i!:ipi", _on_sockets(_connect)),
    "bind": ("i!:ipi", _on_sockets(_bind)),
    "listen": ("i!:ii", _on_sockets(lambda real, end, fd, n: _change(end, network.LISTEN, (n,), real, fd, n))),
    "shutdown": (
        "i!:ii",
        _on_sockets(lambda real, end, fd, how: _change(end, network.SHUTDOWN, (how,), real, fd, how)),
    ),
    "accept": ("i!:ipp", _on_sockets(_accept)),
    "accept4": ("i!:ippi", _on_sockets(_accept)),
    "getsockname": ("i!:ipp", _on_sockets(_naming(network.GETSOCKNAME))),
    "getpeername": ("i!:ipp", _on_sockets(_naming(network.GETPEERNAME))),
    "setsockopt": ("i!:iiipi", _on_sockets(_setsockopt)),
    "getsockopt": ("i!:iiipp", _on_sockets(_getsockopt)),
    "send": ("l!:ipli", _on_sockets(_send)),
    "recv": ("l!:ipli", recv),
    "sendmsg": ("l!:ipi", _on_sockets(_sendmsg)),
    "sendmmsg": ("i!:ipii", _on_sockets(_sendmmsg)),
    "recvmsg": ("l!:ipi", _on_sockets(_recvmsg)),
    "recvmmsg": ("i!:", refuse),
    "read": journal.with_shortcut(("l!:ipl", _read), "read", RECEIVING),
    "write": journal.with_shortcut(("l!:ipl", _write), "write", SENDING),
    "writev": ("l!:ipi", lambda real, fd, place, count: _write_vectors(fd, _vectors(place, count))),
    "close": ("i!:i", close),
    "dup2": ("i!:ii", _dup2),
    "dup3": ("i!:iii", _dup2),
}
