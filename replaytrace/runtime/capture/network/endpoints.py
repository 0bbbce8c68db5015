"""What stands behind a socket's descriptor, and the two inputs that every transfer comes down to.

In a rerun the program's socket is a stand-in that is never bound or connected, so its time-out, its number and its
closing are real and all else is answered from the log.
"""

from __future__ import annotations

import _socket
from posix import get_blocking, read, write

from replaytrace.runtime import _native
from replaytrace.runtime.capture.network import simulator
from replaytrace.runtime.core import descriptors, journal, scope
from replaytrace.wire import network

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

    from replaytrace.runtime.capture.network import Tls

Socket = _socket.socket
fileno, timeout_of = Socket.fileno, Socket.gettimeout

# How much of a TLS hello identifies it: this covers its 32 random bytes.
HELLO_PREFIX = 48

# The hellos that memory BIOs have put out. The socket that sends one carries that session.
hellos: dict[bytes, TlsSession] = {}

_count = 0


class Endpoint(descriptors.Resource):
    kind = network.SOCKET

    def __init__(self, number: int, shape: tuple[int, int, int], label: str = "") -> None:
        super().__init__(label)
        self.number = number
        self.shape = network.Shape(*shape)
        self.is_stream = shape[1] == _socket.SOCK_STREAM
        self.twin: Endpoint | None = None
        # The descriptors that the twin has sent and this end has not yet received.
        self.passed: list[descriptors.Resource] = []
        self.carries: TlsSession | None = None
        reserve_numbers(number + 1)

    def read(self, fd: int, size: int) -> bytes:
        timeout = self._timeout(fd)
        return receive(self, size, 0, timeout, lambda: call(timeout, read, fd, size))

    def write(self, fd: int, data: bytes) -> int:
        timeout = self._timeout(fd)
        return transmit(self, network.SEND, data, 0, None, timeout, lambda: call(timeout, write, fd, data))

    def feed(self, data: bytes) -> None:
        simulator.get().send(self, data, None)

    def _timeout(self, fd: int) -> float | None:
        return None if get_blocking(fd) else 0.0

    @property
    def blocking(self) -> bool:
        """The real descriptor knows, since `settimeout` acts on it too."""
        return all(get_blocking(fd) for fd, resource in descriptors.table.items() if resource is self)

    @blocking.setter
    def blocking(self, value: bool) -> None:
        pass

    def readable(self) -> bool:
        return simulator.get().readable(self)

    def close(self) -> None:
        for resource in self.passed:
            let_go(resource)
        self.passed.clear()
        if simulator.made:
            simulator.made.close(self)


class TlsSession:
    def __init__(self, number: int, terms: network.Terms, carrier: Endpoint | None) -> None:
        self.number = number
        self.terms = terms
        self.label: str = terms.hostname or (carrier.label if carrier else "")
        self.carrier = carrier
        self.pumped = carrier is None
        self.private = True
        self.hello: bytes | None = None
        self._simulated: Tls | None = None

    def timeout(self, ssl: Any) -> float | None:
        if self.pumped:
            return 0.0
        return None if ssl.owner is None else timeout_of(ssl.owner)

    def simulated(self) -> Tls:
        if self._simulated is None:
            self._simulated = simulator.get().start_tls(self)
        return self._simulated


def let_go(resource: descriptors.Resource) -> None:
    """Give up the share of a resource that a message in flight held."""
    resource.shares -= 1
    if not resource.shares:
        resource.close()


def new_number() -> int:
    """A number for a socket or a TLS session. Descriptors are reused, so they cannot name one in the log."""
    reserve_numbers(_count + 1)
    return _count - 1


def reserve_numbers(count: int) -> None:
    global _count
    _count = max(_count, count)


def stand_in() -> int:
    """The descriptor of a new socket that leads nowhere. Any family can be laid over it."""
    return Socket(_socket.AF_UNIX, _socket.SOCK_STREAM).detach()


def shape_of(sock: Socket) -> tuple[int, int, int]:
    return tuple(vars(Socket)[name].__get__(sock) for name in ("family", "type", "proto"))


def endpoint_of(sock: Socket) -> Endpoint | None:
    """None if the socket is closed, or its descriptor was closed behind its back: the real call then fails."""
    resource = descriptors.table.get(fileno(sock))
    return resource if type(resource) is Endpoint else None


def call(timeout: float | None, real: Callable[..., Any], *arguments: Any) -> Any:
    """Make the real call, and let other threads run if it may block."""
    return real(*arguments) if timeout == 0 else _native.blocking(real, *arguments)


def load_host_codec() -> None:
    """A real call that takes a host name imports this codec, and a rerun must have the same modules afterwards."""
    _native.call_program(str.encode, "a", "idna")


def plain(value: Any) -> Any:
    """An argument as data that the log can hold."""
    kind = type(value)
    if value is None or kind in (int, str, bytes, float, bool):
        return value
    if issubclass(kind, (tuple, list)):
        return tuple(map(plain, value))
    if issubclass(kind, str):
        return str.__str__(value)
    if issubclass(kind, int):
        return int.__index__(value)
    if issubclass(kind, float):
        return float.__float__(value)
    if hasattr(kind, "__index__"):
        return _native.call_program(kind.__index__, value)
    data = as_bytes(value)
    return f"<{kind.__name__}>" if data is None else data


def as_bytes(value: Any, limit: int | None = None) -> bytes | None:
    """The content of a buffer. None means that the real call will refuse it, in its own words."""
    if type(value) is bytes:
        return value[:limit]
    try:
        with memoryview(value) as view:
            if not view.c_contiguous:
                return None
            return view.cast("B")[:limit].tobytes() if view.nbytes else b""
    except TypeError:
        return None


def room_in(buffer: Any) -> int | None:
    """The size of a buffer that can be filled. None means that the real call will refuse it."""
    try:
        with memoryview(buffer) as view:
            return view.nbytes if view.c_contiguous and not view.readonly else None
    except TypeError:
        return None


def fill(buffer: Any, data: bytes) -> int:
    if data:
        with memoryview(buffer) as view, view.cast("B") as target:
            count = min(len(data), len(target))  # with MSG_TRUNC, a datagram's length may exceed the buffer
            target[:count] = data[:count]
    return len(data)


def called_by_library() -> bool:
    """Whether the current call's result goes to code whose values are not recorded."""
    frame: FrameType | None = _native.program_frame()
    return frame is not None and not _native.in_scope(frame.f_code) and scope.is_library(frame.f_code.co_filename)


def ask_cipher_text(
    name: str, key: Any, hide: bool, fetch: Callable[[], bytes], simulate: Callable[[], bytes]
) -> bytes:
    """An input of cipher text. If hidden, only its length is logged, and a rerun gets that many zeros."""
    fetched = []

    def perform() -> bytes | int:
        fetched.append(fetch())
        return len(fetched[0]) if hide else fetched[0]

    logged = journal.intercept(name, key, perform, simulate)
    return fetched[0] if fetched else bytes(logged)


def receive(end: Endpoint, size: int, flags: int, timeout: float | None, fetch: Callable[[], bytes]) -> bytes:
    # With the time-out in the key, a fork that changes it is not handed the recorded outcome.
    key = (end.number, end.label, size, flags, timeout)
    if end.carries:
        hide, tls = end.carries.private and called_by_library(), end.carries.simulated
        return ask_cipher_text(network.RECV_SEALED, key, hide, fetch, lambda: tls().read_carrier(timeout))
    data: bytes = journal.intercept(
        network.RECV, key, fetch, lambda: simulator.get().receive(end, size, flags, timeout)[0]
    )
    return data


def transmit(
    end: Endpoint,
    name: str,
    data: bytes,
    flags: int,
    address: Any,
    timeout: float | None,
    perform: Callable[[], int],
    *details: Any,
) -> int:
    if hellos and (session := hellos.pop(data[:HELLO_PREFIX], None)):
        session.carrier, end.carries = end, session
    count: int
    if end.carries:
        key: tuple[Any, ...] = (end.number, end.label, end.carries.number, len(data))
        count = journal.intercept(network.SEND_SEALED, key, perform, lambda: len(data))
    else:
        key = (end.number, end.label, flags, address, *details)
        count = journal.intercept(
            name, key, perform, lambda: simulator.get().send(end, data, address, *details), None, data
        )
    return count
