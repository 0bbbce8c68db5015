"""The runtime's state for each socket and TLS session, and the helpers that all of their hooks share.

In a rerun the program's socket is a *stand-in*: a real socket that is never bound or connected. Its time-out, its
descriptor and its closing are real, and every other call is answered from the log or by the simulated network.
"""

from __future__ import annotations

import _socket
from posix import get_blocking, read, write

from replaytrace.runtime import _native
from replaytrace.runtime.capture.network import call, simulator
from replaytrace.runtime.core import descriptors, journal, scope
from replaytrace.wire import network

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

    from replaytrace.runtime.capture.network import Tls

Socket = _socket.socket
fileno, timeout_of = Socket.fileno, Socket.gettimeout

# How much of a TLS hello identifies it: this covers its 32 random bytes.
HELLO_PREFIX = 48

# The TLS hello messages read from memory BIOs. The socket that sends one is the carrier of that session.
hellos: dict[bytes, TlsSession] = {}

_count = 0
_library_code: dict[int, CodeType] = {}  # by address: the code for which `called_by_library` has said yes


class Endpoint(descriptors.Resource):
    """One open socket. `number` names it in the log, `twin` is the other end of a socket pair.

    `carries` is the TLS session whose cipher text the program itself sends over this socket, if there is one.
    """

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
        """Serve `os.read` on the socket as a `recv`."""
        timeout = timeout_on(fd)
        return receive(self, size, 0, timeout, lambda: call(timeout, read, fd, size))

    def write(self, fd: int, data: bytes) -> int:
        """Serve `os.write` on the socket as a `send`."""
        timeout = timeout_on(fd)
        return transmit(self, network.SEND, data, 0, None, timeout, lambda: call(timeout, write, fd, data))

    def feed(self, data: bytes) -> None:
        simulator.get().send(self, data, None)

    @property
    def blocking(self) -> bool:
        """Whether reads wait. The real descriptor is asked, since `settimeout` changes it too."""
        return all(get_blocking(fd) for fd, resource in descriptors.table.items() if resource is self)

    @blocking.setter
    def blocking(self, value: bool) -> None:
        pass

    def readable(self) -> bool:
        """Whether a read would return at once. Only a simulating fork asks this."""
        return simulator.get().readable(self)

    def close(self) -> None:
        for resource in self.passed:
            let_go(resource)
        self.passed.clear()
        if simulator.made:
            simulator.made.close(self)


class TlsSession:
    """One TLS session. `carrier` is the socket that its cipher text travels on, once that is known.

    A session is `pumped` if the program moves the cipher text itself, through memory BIOs. It is `private` while only
    library code has seen that cipher text, and then only the lengths are logged.
    """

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
        """Return the time-out that applies to a call on the SSL object. Memory BIOs never wait."""
        if self.pumped:
            return 0.0
        return None if ssl.owner is None else timeout_of(ssl.owner)

    def simulated(self) -> Tls:
        """Return the session's simulation, making it on the first call."""
        if self._simulated is None:
            self._simulated = simulator.get().start_tls(self)
        return self._simulated


def timeout_on(fd: int) -> float | None:
    """Return the time-out of a call on a bare descriptor: none if it blocks, and otherwise zero."""
    return None if get_blocking(fd) else 0.0


def let_go(resource: descriptors.Resource) -> None:
    """Drop the reference to a resource that a message in flight held, and close the resource if that was the last."""
    resource.shares -= 1
    if not resource.shares:
        resource.close()


def new_number() -> int:
    """Return a new number for a socket or a TLS session. Descriptors are reused, so the log cannot use those."""
    reserve_numbers(_count + 1)
    return _count - 1


def reserve_numbers(count: int) -> None:
    """Keep `new_number` from returning any number below `count`."""
    global _count
    _count = max(_count, count)


def stand_in() -> int:
    """Return the descriptor of a new, unconnected socket. A socket object of any family can wrap it."""
    return Socket(_socket.AF_UNIX, _socket.SOCK_STREAM).detach()


def shape_of(sock: Socket) -> tuple[int, int, int]:
    """Return a socket's family, type and protocol, without calling a subclass's properties."""
    return tuple(vars(Socket)[name].__get__(sock) for name in ("family", "type", "proto"))


def endpoint_of(sock: Socket) -> Endpoint | None:
    """Return a socket's state, or None if its descriptor is closed. The caller then lets the real call fail."""
    resource = descriptors.table.get(fileno(sock))
    return resource if type(resource) is Endpoint else None


def load_host_codec() -> None:
    """Import the idna codec, as a real call that takes a host name does, so that a rerun has the same modules."""
    _native.call_program(str.encode, "a", "idna")


def plain(value: Any) -> Any:
    """Convert an argument to data that the log can hold."""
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
    """Return a buffer's content, or None if the real call would reject the buffer and should raise its own error."""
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
    """Return the size of a writable buffer, or None if the real call would reject the buffer."""
    try:
        with memoryview(buffer) as view:
            return view.nbytes if view.c_contiguous and not view.readonly else None
    except TypeError:
        return None


def fill(buffer: Any, data: bytes) -> int:
    """Copy received data into the program's buffer, and return the data's length."""
    if data:
        with memoryview(buffer) as view, view.cast("B") as target:
            count = min(len(data), len(target))  # with MSG_TRUNC, a datagram's length may exceed the buffer
            target[:count] = data[:count]
    return len(data)


def called_by_library() -> bool:
    """Whether the current call's result goes to code whose values are not recorded."""
    frame: FrameType | None = _native.program_frame()
    if frame is None or _native.in_scope(code := frame.f_code) or not scope.is_library(code.co_filename):
        return False
    _library_code[id(code)] = code
    return True


def shortcut_extra(table: dict[int, Any], name: str, other: object = None) -> tuple[object, ...]:
    """Return what a shortcut of traffic.c needs to log the input `name` for the objects in `table`."""
    return table, name, other, journal.log_failure, _library_code, hellos, Endpoint, fileno, timeout_of


def intercept_cipher_text(
    name: str, key: Any, hide: bool, fetch: Callable[[], bytes], simulate: Callable[[], bytes]
) -> bytes:
    """Record or replay a read of cipher text. With `hide`, only its length is logged, and a rerun gets zeros."""
    fetched = []

    def perform() -> bytes | int:
        fetched.append(fetch())
        return len(fetched[0]) if hide else fetched[0]

    logged = journal.intercept(name, key, perform, simulate)
    return fetched[0] if fetched else bytes(logged)


def receive(end: Endpoint, size: int, flags: int, timeout: float | None, fetch: Callable[[], bytes]) -> bytes:
    """Record, replay or simulate a read of the socket. `fetch` makes the real call."""
    # With the time-out in the key, a fork that changes it is not handed the recorded outcome.
    key = (end.number, end.label, size, flags, timeout)
    if end.carries:
        hide, tls = end.carries.private and called_by_library(), end.carries.simulated
        return intercept_cipher_text(network.RECV_SEALED, key, hide, fetch, lambda: tls().read_carrier(timeout))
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
    """Record, replay or simulate a send, and return how many bytes went. `perform` makes the real call."""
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
