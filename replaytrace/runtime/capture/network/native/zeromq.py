"""Records and replays pyzmq, at its calls to libzmq, whose own threads do the I/O.

Each frame sent or received is an input. A rerun makes no context and no socket: their handles are the recorded numbers,
and only messages, which are mere memory, are real.
"""

from __future__ import annotations

from posix import close

from replaytrace.runtime import _native
from replaytrace.runtime.capture.network import queue_simulator
from replaytrace.runtime.capture.network.native.addresses import pack
from replaytrace.runtime.core import descriptors, journal, linkage, session
from replaytrace.wire import messaging

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Real = Callable[..., Any]

_DONT_WAIT, _MORE_TO_RECEIVE, _DESCRIPTOR = 1, 13, 14
_POLL_ITEM_SIZE = 16


class _Signal(descriptors.Resource):
    """The descriptor through which a socket tells an event loop to ask for its events."""

    kind = messaging.ZMQ

    def __init__(self, number: int) -> None:
        super().__init__(f"ZeroMQ socket {number}")
        self._number = number

    def readable(self) -> bool:
        return queue_simulator.get().signals(self._number)


class _Library:
    """The handlers for pyzmq's extension module. The log knows a context or a socket by a number, never used again."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._numbers: dict[int, int] = {}  # by handle
        self._count = 0
        self._signals: dict[int, int] = {}  # the descriptor of each socket that was asked for one
        self._data, self._size = (linkage.function(f"zmq_msg_{name}", "p", path) for name in ("data", "size"))
        self._init, self._close = (linkage.function(f"zmq_msg_{name}", "i", path) for name in ("init_size", "close"))
        self._get = linkage.function("zmq_getsockopt", "i", path)

    def _open(self, real: Real, *arguments: int) -> int:
        def perform() -> int:
            if not (handle := real(*arguments)):
                raise descriptors.error(_native.get_errno())
            return int(handle)

        self._count += 1
        key = (self._count, arguments[1] if arguments else None)
        handle = journal.intercept(messaging.ZMQ_OPEN, key, perform, lambda: queue_simulator.get().open(*key))
        self._numbers[handle] = self._count
        return handle

    def _caller(self, name: str, waits: bool = False) -> Callable[..., int]:
        def call(real: Real, handle: int, *arguments: Any) -> int:
            asked = (arguments[0], linkage.read(*arguments[1:])) if name == "setsockopt" else arguments
            key: tuple[Any, ...] = (self._numbers.get(handle), name, *asked)

            def perform() -> Any:
                return _native.blocking(real, handle, *arguments) if waits else real(handle, *arguments)

            if name == "close" and (fd := self._signals.pop(self._numbers.get(handle, 0), None)):
                descriptors.release(fd)
                if session.rerun:
                    close(fd)
            return int(journal.intercept(messaging.ZMQ_CALL, key, perform, lambda: queue_simulator.get().call(*key)))

        return call

    def _getsockopt(self, real: Real, handle: int, option: int, place: int, size_place: int) -> int:
        def perform() -> bytes:
            real(handle, option, place, size_place)
            return linkage.read(place, linkage.read_int(size_place, 8))

        def get_descriptor() -> int:
            real(handle, option, place, size_place)
            return linkage.read_int(place)

        number = self._numbers.get(handle, 0)
        if option != _DESCRIPTOR:
            key = (number, option)
            value = journal.intercept(messaging.ZMQ_GET, key, perform, lambda: queue_simulator.get().get(*key))
        else:
            if number not in self._signals:
                name, made = messaging.ZMQ_DESCRIPTOR, descriptors.placeholder
                fd = journal.intercept(name, number, get_descriptor, made, descriptors.occupy)
                self._signals[number] = descriptors.adopt(fd, _Signal(number))
            value = pack(4, self._signals[number])
        linkage.write_int(size_place, linkage.write(place, value), 8)
        return 0

    def _send(self, real: Real, message: int, handle: int, flags: int) -> int:
        data, key = linkage.read(self._data(message), self._size(message)), (self._numbers.get(handle), flags)

        def perform() -> Any:
            return (
                real(message, handle, flags) if flags & _DONT_WAIT else _native.blocking(real, message, handle, flags)
            )

        return int(
            journal.intercept(
                messaging.ZMQ_SEND, key, perform, lambda: queue_simulator.get().send(*key, data), None, data
            )
        )

    def _receive(self, handle: int, flags: int, message: int) -> bytes:
        """Receive a frame into a message, and return its content."""

        def perform() -> tuple[bytes, bool]:
            receive = linkage.function("zmq_msg_recv", "i", self._path)
            size = (
                receive(message, handle, flags)
                if flags & _DONT_WAIT
                else _native.blocking(receive, message, handle, flags)
            )
            more = bytearray(4)
            self._get(handle, _MORE_TO_RECEIVE, more, bytearray(pack(8, 4)))
            return linkage.read(self._data(message), size), any(more)

        key = (self._numbers.get(handle), flags)
        data, _ = journal.intercept(messaging.ZMQ_RECV, key, perform, lambda: queue_simulator.get().receive(*key))
        if session.rerun:
            self._close(message)
            self._init(message, len(data))
            linkage.write(self._data(message), data)
        return data

    def _receive_into(self, real: Real, handle: int, place: int, size: int, flags: int) -> int:
        message: Any = bytearray(64)
        self._init(message, 0)
        try:
            data = self._receive(handle, flags, message)
        finally:
            self._close(message)
        linkage.write(place, data[:size])
        return len(data)

    def _poll(self, real: Real, place: int, count: int, milliseconds: int) -> int:
        items = range(place, place + count * _POLL_ITEM_SIZE, _POLL_ITEM_SIZE)

        def perform() -> tuple[int, ...]:
            _native.blocking(real, place, count, milliseconds)
            return tuple([linkage.read_int(at + 14, 2) for at in items])

        watched = tuple(
            [
                (self._numbers.get(linkage.read_int(at, 8)), linkage.read_int(at + 8), linkage.read_int(at + 12, 2))
                for at in items
            ]
        )
        key = (watched, milliseconds)
        found = journal.intercept(messaging.ZMQ_POLL, key, perform, lambda: queue_simulator.get().poll(*key))
        for at, events in zip(items, found, strict=True):
            linkage.write_int(at + 14, events, 2)
        return sum(map(bool, found))

    def _lend(self, real: Real, message: int, place: int, size: int, free: int, hint: int) -> int:
        """Make a message of the program's memory. `free` would use a socket, so a rerun leaves it out."""
        return int(real(message, place, size, None if session.rerun else free, hint))

    def _property(self, real: Real, message: int, which: int) -> int:
        key = (None, "msg_get", which)
        return int(
            journal.intercept(
                messaging.ZMQ_CALL, key, lambda: real(message, which), lambda: queue_simulator.get().call(*key)
            )
        )

    def targets(self) -> dict[str, linkage.Target]:
        """Return the handlers."""
        calls = {"ctx_set": "pii", "ctx_get": "pi", "close": "p", "setsockopt": "pipl", "socket_monitor": "psi"}
        calls |= dict.fromkeys(("bind", "unbind", "connect", "disconnect", "join", "leave"), "ps")
        return {
            **{f"zmq_{name}": (f"i!:{kinds}", self._caller(name)) for name, kinds in calls.items()},
            **{f"zmq_{name}": ("i!:p", self._caller(name, waits=True)) for name in ("ctx_destroy", "ctx_term")},
            **{f"zmq_{name}": ("i!:pppp", _unsupported(name)) for name in ("proxy", "proxy_steerable")},
            "zmq_msg_gets": ("p!:pp", _unsupported("msg_gets")),
            "zmq_ctx_new": ("p!:", self._open),
            "zmq_socket": ("p!:pi", self._open),
            "zmq_getsockopt": ("i!:pipp", self._getsockopt),
            "zmq_msg_send": ("i!:ppi", self._send),
            "zmq_msg_recv": ("i!:ppi", lambda real, message, handle, flags: len(self._receive(handle, flags, message))),
            "zmq_recv": ("i!:ppli", self._receive_into),
            "zmq_poll": ("i!:pil", self._poll),
            "zmq_msg_init_data": ("i!:pplpp", self._lend),
            # In runtime mode, so that it is no input when this happens to be the message's last user.
            "zmq_msg_close": ("i!:p", lambda real, message: real(message)),
            "zmq_msg_get": ("i!:pi", self._property),
        }


def _unsupported(name: str) -> Callable[..., int]:
    def call(real: Real, *arguments: int) -> int:
        journal.unsupported(f"zmq_{name}")
        return int(_native.blocking(real, *arguments))

    return call


def install(path: str) -> None:
    """Redirect the calls of pyzmq's extension module."""
    linkage.redirect(path, _Library(path).targets())
