"""Records and replays sends and receives. The many methods of a socket are reduced to a few kinds of input."""

from __future__ import annotations

import _socket
import sys

from replaytrace.runtime import _native, _objects
from replaytrace.runtime.capture.network import call, simulator
from replaytrace.runtime.capture.network.endpoints import (
    Endpoint,
    Socket,
    as_bytes,
    endpoint_of,
    fileno,
    fill,
    let_go,
    plain,
    receive,
    room_in,
    shortcut_extra,
    stand_in,
    timeout_of,
    transmit,
)
from replaytrace.runtime.core import descriptors, journal, session
from replaytrace.wire import network

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Real = Callable[..., Any]

_send_once, _recv, _recvfrom, _recvmsg = Socket.send, Socket.recv, Socket.recvfrom, Socket.recvmsg
_RIGHTS = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS)

# For the shortcuts.
SENDING = shortcut_extra(descriptors.table, network.SEND, network.SEND_SEALED)
RECEIVING = shortcut_extra(descriptors.table, network.RECV, network.RECV_SEALED)


def send_limit(end: Endpoint, timeout: float | None) -> int | None:
    """The most that one send offers the kernel.

    A program offers all it has left each time, and what it offers is logged: unbounded, that would be quadratic.
    Only sends that may be partial anyway are cut, and with a time-out no lower than the kernel's own buffer.
    """
    if timeout is None or not end.is_stream:
        return None
    return 1 << 22 if timeout else 1 << 18


def _at_once(real: Real, sock: Socket, argument: Any, flags: Any, timeout: float | None) -> Any:
    """Try a stream's send or recv without blocking, or return None. That costs less than releasing the run lock."""
    if flags or timeout == 0 or session.job["chaos"]:
        return None
    if timeout is not None:
        return real(sock, argument) if _objects.ready(fileno(sock), real is _send_once) else None
    try:
        return real(sock, argument, _socket.MSG_DONTWAIT)
    except BlockingIOError:
        return None


def _fetch(end: Endpoint, sock: Socket, size: Any, flags: Any, timeout: float | None) -> Any:
    data = _at_once(_recv, sock, size, flags, timeout) if end.is_stream else None
    return call(timeout, _recv, sock, size, flags) if data is None else data


def _send(real: Real, sock: Socket, buffer: Any, flags: Any = 0, /) -> Any:
    end, timeout = endpoint_of(sock), timeout_of(sock)
    if end is None or (data := as_bytes(buffer, send_limit(end, timeout))) is None:
        return real(sock, buffer, flags)
    return transmit(
        end, network.SEND, data, plain(flags), None, timeout, lambda: call(timeout, real, sock, data, flags)
    )


def _sendall(real: Real, sock: Socket, buffer: Any, flags: Any = 0, /) -> None:
    end, timeout = endpoint_of(sock), timeout_of(sock)
    if end is None or (data := as_bytes(buffer)) is None:
        real(sock, buffer, flags)
        return

    def perform() -> int:
        sent = _at_once(_send_once, sock, data, flags, timeout) if end.is_stream else None
        if sent != len(data):
            call(timeout, real, sock, memoryview(data)[sent:], flags)
        return len(data)

    transmit(end, network.SEND, data, plain(flags), None, timeout, perform)


def _send_rest(real: Real, sock: Socket, data: bytes, sent: int) -> None:
    """Finish and log a `sendall` on a blocking socket, of which its shortcut could send only so much at once."""

    def perform() -> int:
        call(None, real, sock, memoryview(data)[sent:])
        return len(data)

    end = endpoint_of(sock)
    assert end
    transmit(end, network.SEND, data, 0, None, None, perform)


def _sendto(real: Real, sock: Socket, *arguments: Any) -> Any:
    end, timeout = endpoint_of(sock), timeout_of(sock)
    if end is None or len(arguments) not in (2, 3) or (data := as_bytes(arguments[0])) is None:
        return real(sock, *arguments)
    flags, address = plain((0, *arguments[1:])[-2:])
    return transmit(end, network.SEND, data, flags, address, timeout, lambda: call(timeout, real, sock, *arguments))


def _sendmsg(real: Real, sock: Socket, buffers: Any, ancillary: Any = (), flags: Any = 0, address: Any = None) -> Any:
    end, timeout = endpoint_of(sock), timeout_of(sock)
    if end is None:
        return real(sock, buffers, ancillary, flags, address)
    buffers, ancillary = _native.call_program(list, buffers), _native.call_program(list, ancillary)
    room = send_limit(end, timeout)
    parts = []
    for buffer in buffers:
        if (part := as_bytes(buffer, room)) is None:
            return real(sock, buffers, ancillary, flags, address)
        parts.append(part)
        room = room and room - len(part)
    data, control = b"".join(parts), plain(ancillary)

    def perform() -> Any:
        return call(timeout, real, sock, [data], ancillary, flags, address)

    # The receiver may be logged first, so the descriptors are handed over before the call.
    passed = _hand_over(end, control)
    try:
        return transmit(end, network.SENDMSG, data, plain(flags), plain(address), timeout, perform, control)
    except OSError:
        for _ in range(passed):
            assert end.twin
            let_go(end.twin.passed.pop())
        raise


def _passed_descriptors(control: Any) -> list[int]:
    return [
        int.from_bytes(item[2][at : at + 4], sys.byteorder, signed=True)
        for item in control
        if type(item) is tuple and len(item) == 3 and item[:2] == _RIGHTS and type(item[2]) is bytes
        for at in range(0, len(item[2]) - 3, 4)
    ]


def _hand_over(end: Endpoint, control: Any) -> int:
    """Queue the resources behind a message's descriptors at the other end of a pair, and return their count."""
    if not (end.twin and end.twin.shares):
        return 0
    resources = [descriptors.lookup(fd) for fd in _passed_descriptors(control)]
    for resource in resources:
        resource.shares += 1
    end.twin.passed += resources
    return len(resources)


def _receive(real: Real, sock: Socket, size: Any, flags: Any = 0, /) -> Any:
    end, timeout = endpoint_of(sock), timeout_of(sock)
    if end is None:
        return real(sock, size, flags)
    if type(size) is not int or type(flags) is not int:
        size, flags = plain(size), plain(flags)
    return receive(end, size, flags, timeout, lambda: _fetch(end, sock, size, flags, timeout))


def _wanted(buffer: Any, nbytes: Any) -> int | None:
    """How many bytes a call asks for, or None if the real one will refuse its arguments."""
    room = room_in(buffer)
    if type(nbytes) is not int:
        nbytes = plain(nbytes)
    return (nbytes or room) if room is not None and type(nbytes) is int and 0 <= nbytes <= room else None


def _receive_into(real: Real, sock: Socket, buffer: Any, nbytes: Any = 0, flags: Any = 0) -> Any:
    end, timeout, size = endpoint_of(sock), timeout_of(sock), _wanted(buffer, nbytes)
    if end is None or size is None:
        return real(sock, buffer, nbytes, flags)
    return fill(buffer, receive(end, size, plain(flags), timeout, lambda: _fetch(end, sock, size, flags, timeout)))


def _receive_from(real: Real, sock: Socket, size: Any, flags: Any = 0, /) -> Any:
    end, timeout = endpoint_of(sock), timeout_of(sock)
    if end is None:
        return real(sock, size, flags)
    size, flags = plain(size), plain(flags)
    return journal.intercept(
        network.RECVFROM,
        (end.number, end.label, size, flags, timeout),
        lambda: call(timeout, real, sock, size, flags),
        lambda: simulator.get().receive(end, size, flags, timeout)[:2],
    )


def _receive_from_into(real: Real, sock: Socket, buffer: Any, nbytes: Any = 0, flags: Any = 0) -> Any:
    size = _wanted(buffer, nbytes)
    if size is None:
        return real(sock, buffer, nbytes, flags)
    data, address = _receive_from(_recvfrom, sock, size, flags)
    return fill(buffer, data), address


def _receive_message(real: Real, sock: Socket, size: Any, control_size: Any = 0, flags: Any = 0, /) -> Any:
    end, timeout = endpoint_of(sock), timeout_of(sock)
    if end is None:
        return real(sock, size, control_size, flags)
    size, control_size, flags = plain((size, control_size, flags))

    def simulate() -> Any:
        data, address, control = simulator.get().receive(end, size, flags, timeout)
        padded = sum(_socket.CMSG_SPACE(len(item[2])) for item in control[:-1])
        if control and padded + _socket.CMSG_LEN(len(control[-1][2])) > control_size:
            journal.inconclusive("recvmsg has too little room for the control messages that were sent")
        return data, [_with_new_descriptors(item) for item in control], 0, address

    def apply_on_replay(result: Any) -> None:
        for fd in _passed_descriptors(result[1]):
            descriptors.occupy(fd, stand_in(), inheritable=True)

    result = journal.intercept(
        network.RECVMSG,
        (end.number, end.label, size, flags, timeout, control_size),
        lambda: call(timeout, real, sock, size, control_size, flags),
        simulate,
        apply_on_replay,
    )
    for fd in _passed_descriptors(result[1]):
        if end.passed:
            descriptors.adopt(fd, end.passed[0])
            let_go(end.passed.pop(0))
        else:
            descriptors.release(fd)
    return result


def _with_new_descriptors(item: Any) -> Any:
    if item[:2] != _RIGHTS:
        return item
    return *_RIGHTS, b"".join(stand_in().to_bytes(4, sys.byteorder) for _ in _passed_descriptors([item]))


def _receive_message_into(real: Real, sock: Socket, buffers: Any, control_size: Any = 0, flags: Any = 0, /) -> Any:
    buffers = _native.call_program(list, buffers)
    rooms = [room for room in map(room_in, buffers) if room is not None]
    if len(rooms) < len(buffers):
        return real(sock, buffers, control_size, flags)
    data, *rest = _receive_message(_recvmsg, sock, sum(rooms), control_size, flags)
    start = 0
    for buffer, room in zip(buffers, rooms, strict=True):
        start += fill(buffer, data[start : start + room])
    return len(data), *rest


def _send_to_kernel_cipher(real: Real, *arguments: Any, **keywords: Any) -> Any:
    journal.unsupported("socket.sendmsg_afalg")
    return real(*arguments, **keywords)


def install() -> None:
    """Hook the socket's methods that send and receive."""
    journal.swap(Socket, "send", _send, "send", SENDING)
    journal.swap(Socket, "sendall", _sendall, "sendall", (*SENDING, None if session.job["chaos"] else _send_rest))
    journal.swap(Socket, "recv", _receive, "recv", RECEIVING)
    handlers: dict[str, Real] = {
        "sendto": _sendto,
        "sendmsg": _sendmsg,
        "sendmsg_afalg": _send_to_kernel_cipher,
        "recv_into": _receive_into,
        "recvfrom": _receive_from,
        "recvfrom_into": _receive_from_into,
        "recvmsg": _receive_message,
        "recvmsg_into": _receive_message_into,
    }
    for name, handler in handlers.items():
        if hasattr(Socket, name):
            _native.swap(Socket, name, handler)
