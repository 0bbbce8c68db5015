"""Records and replays the making, binding, connecting, accepting and closing of sockets.

Time-outs, `fileno` and the address conversions need no hook, since they work on a stand-in too.
"""

from __future__ import annotations

import _socket
from errno import ENOTSOCK

from replaytrace.runtime import _native, _objects
from replaytrace.runtime.capture.files import location, paths
from replaytrace.runtime.capture.network import call, dns, simulator, transfers
from replaytrace.runtime.capture.network.endpoints import (
    Endpoint,
    Socket,
    endpoint_of,
    fileno,
    new_number,
    plain,
    shape_of,
    stand_in,
    timeout_of,
)
from replaytrace.runtime.core import descriptors, journal
from replaytrace.wire import network
from replaytrace.wire.network import label

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Shape = tuple[int, int, int]
    Real = Callable[..., Any]

TYPE_FLAGS = getattr(_socket, "SOCK_NONBLOCK", 0) | getattr(_socket, "SOCK_CLOEXEC", 0)
_NO_FILE = ("", b"", "\0", b"\0")  # how unnamed and abstract Unix addresses begin
_getsockname = Socket.getsockname

# The descriptor that each socket object will close when it is freed, by the object's address.
_owned: dict[int, tuple[int, descriptors.Resource]] = {}


def _requested(family: int, kind: int, proto: int, default_family: int) -> Shape:
    kind = _socket.SOCK_STREAM if kind == -1 else kind & ~TYPE_FLAGS
    return default_family if family == -1 else family, kind, max(proto, 0)


def place(result: Any) -> Any:
    """Put a stand-in at each recorded descriptor of a call that made sockets, and return that call's result."""
    for _, fd in result[1:]:
        descriptors.occupy(fd, stand_in())
    return result


def _own(sock: Socket, fd: int, end: Endpoint) -> None:
    if descriptors.table.get(fd) is not end:
        descriptors.adopt(fd, end)
    _owned[id(sock)] = fd, end


def _freed(address: int) -> None:
    fd, resource = _owned.pop(address, (-1, None))
    if resource and descriptors.table.get(fd) is resource:
        descriptors.release(fd)


def _init(real: Real, sock: Socket, family: Any = -1, type: Any = -1, proto: Any = -1, fileno: Any = None) -> None:
    asked = plain((family, type, proto))
    fd = plain(fileno)
    if not all(isinstance(part, int) for part in asked) or not (fd is None or (isinstance(fd, int) and fd >= 0)):
        real(sock, family, type, proto, fileno)
    elif fd is None:
        _open(real, sock, asked)
    else:
        _adopt(real, sock, asked, fd)


def _open(real: Real, sock: Socket, asked: Shape) -> None:
    def perform() -> Any:
        real(sock, *asked)
        return shape_of(sock), (new_number(), fileno(sock))

    def attach(result: Any) -> Any:
        (family, kind, proto), (_, fd) = result
        real(sock, family, kind | (max(asked[1], 0) & TYPE_FLAGS), proto, fd)
        return result

    def simulate() -> Any:
        return attach((_requested(*asked, _socket.AF_INET), (simulator.get().new_number(), stand_in())))

    shape, (number, fd) = journal.intercept(network.OPEN, asked, perform, simulate, lambda made: attach(place(made)))
    _own(sock, fd, Endpoint(number, shape))


def _adopt(real: Real, sock: Socket, asked: Shape, fd: int) -> None:
    """Make a socket object for a descriptor that is already open."""
    resource = descriptors.table.get(fd)
    known = resource if isinstance(resource, Endpoint) else None
    if known and -1 not in asked:
        real(sock, *asked, fd)
        _own(sock, fd, known)
        return

    def perform() -> Any:
        real(sock, *asked, fd)
        return shape_of(sock), (known.number if known else new_number(), fd)

    def attach(result: Any) -> Any:
        shape, _ = result if known else place(result)
        real(sock, *shape, fd)
        return result

    def simulate() -> Any:
        if known:
            shape = tuple(b if a == -1 else a for a, b in zip(asked, known.shape, strict=True))
            return attach((shape, (known.number, fd)))
        if resource and resource.kind != "descriptor":
            raise descriptors.error(ENOTSOCK)
        return attach(journal.recorded_answer(network.ADOPT, (fd, *asked)))

    shape, (number, _) = journal.intercept(network.ADOPT, (fd, *asked), perform, simulate, attach)
    _own(sock, fd, known or Endpoint(number, shape))


def _socketpair(real: Real, *arguments: Any) -> Any:
    asked = plain(arguments)
    if len(asked) > 3 or not all(isinstance(part, int) for part in asked):
        return real(*arguments)
    made: list[Socket] = []

    def perform() -> Any:
        made.extend(real(*asked))
        return shape_of(made[0]), *((new_number(), fileno(sock)) for sock in made)

    def simulate() -> Any:
        family, kind, proto = (*asked, -1, -1, -1)[:3]
        return _requested(family, kind, proto, _socket.AF_UNIX), *(
            (simulator.get().new_number(), stand_in()) for _ in "ab"
        )

    shape, *pair = journal.intercept(network.PAIR, asked, perform, simulate, place)
    made = made or [Socket(shape[0], shape[1], shape[2], fd) for _, fd in pair]
    first, second = (Endpoint(number, shape, network.PAIR_LABEL) for number, _ in pair)
    first.twin, second.twin = second, first
    _own(made[0], pair[0][1], first)
    _own(made[1], pair[1][1], second)
    return tuple(made)


def connect(end: Endpoint, name: str, target: Any, timeout: float | None, perform: Callable[[], Any]) -> Any:
    """Record, replay or simulate `connect` or `connect_ex`, as `name` says. `perform` makes the real call."""
    end.label = label(target)
    if journal.live and journal.diverged and journal.is_replaying():
        from replaytrace.runtime.capture.network.recorded import carried_http

        # Only HTTP can change from recorded to real replies midway. Any other session must be real from its start.
        if not carried_http(end.number):
            journal.simulate_now()
    return journal.intercept(
        name,
        (end.number, end.label, target, timeout),
        lambda: _native.blocking(perform),
        lambda: simulator.get().connect(end, target, timeout, name == network.CONNECT),
    )


def _connector(name: str) -> Real:
    def handle(real: Real, sock: Socket, address: Any) -> Any:
        end = endpoint_of(sock)
        if end is None:
            return real(sock, address)
        return connect(end, name, plain(address), timeout_of(sock), lambda: real(sock, address))

    return handle


def bind(end: Endpoint, target: Any, perform: Callable[[], Any]) -> None:
    """Record, replay or simulate `bind`. `perform` makes the real call, and returns the address that the socket got."""
    end.label = label(
        journal.intercept(network.BIND, (end.number, "", target), perform, lambda: simulator.get().bind(end, target))
    )
    if end.shape.family == _socket.AF_UNIX and isinstance(target, (str, bytes)) and target[:1] not in _NO_FILE:
        # Binding made a file, which a fork's simulated file system must have for the program to find and remove.
        paths.intercept("mksocket", (location.locate(target),), _nothing, target)


def _bind(real: Real, sock: Socket, address: Any) -> None:
    def perform() -> Any:
        real(sock, address)
        return _getsockname(sock)

    if end := endpoint_of(sock):
        bind(end, plain(address), perform)
    else:
        real(sock, address)


def accept(end: Endpoint, timeout: float | None, perform: Callable[[], tuple[int, Any]]) -> tuple[int, Any]:
    """Record, replay or simulate `accept`. Like `perform`, return the new descriptor and the client's address."""

    def numbered() -> Any:
        fd, address = call(timeout, perform)
        return new_number(), fd, address

    def simulate() -> Any:
        number, address = simulator.get().accept(end, timeout)
        return number, stand_in(), address

    def apply_on_replay(result: Any) -> None:
        descriptors.occupy(result[1], stand_in())

    key = (end.number, end.label, timeout)
    number, fd, address = journal.intercept(network.ACCEPT, key, numbered, simulate, apply_on_replay)
    descriptors.adopt(fd, Endpoint(number, end.shape, label(address)))
    return fd, address


def _accept(real: Real, sock: Socket) -> Any:
    end = endpoint_of(sock)
    return real(sock) if end is None else accept(end, timeout_of(sock), lambda: real(sock))


def setting(end: Endpoint, name: str, asked: tuple[Any, ...], perform: Callable[[], Any]) -> Any:
    """Make an input of a call that takes and returns plain data. A fork calls the network's method of that name."""
    return journal.intercept(
        name,
        (end.number, end.label, *asked),
        perform,
        lambda: getattr(simulator.get(), network.operation(name))(end, *asked),
    )


def _setting(name: str) -> Real:
    def handle(real: Real, sock: Socket, *arguments: Any) -> Any:
        end = endpoint_of(sock)
        if end is None:
            return real(sock, *arguments)
        return setting(end, name, plain(arguments), lambda: real(sock, *arguments))

    return handle


def closing(fd: int) -> None:
    """Take a descriptor that is about to be closed out of the table, and log the end of its socket if it has one."""
    end = descriptors.table.get(fd)
    if type(end) is Endpoint and end.shares == 1:
        # This tells a fork for how long the program waited for a reply that never came.
        journal.intercept(network.CLOSE, (end.number, end.label), _nothing, _nothing)
    descriptors.release(fd)


def _close_socket(real: Real, sock: Socket) -> None:
    closing(fileno(sock))
    _owned.pop(id(sock), None)
    real(sock)


def _nothing() -> None:
    return None


def _detach_socket(real: Real, sock: Socket) -> Any:
    _owned.pop(id(sock), None)
    return real(sock)


def _close_descriptor(real: Real, fd: Any) -> None:
    real(fd)
    descriptors.release(plain(fd))


def _dup(real: Real, fd: Any) -> Any:
    source = plain(fd)
    copy = journal.intercept(
        network.DUP, (source,), lambda: real(fd), lambda: real(fd), lambda new: descriptors.occupy(new, real(fd))
    )
    return descriptors.adopt(copy, descriptors.lookup(source))


def install(module: Any) -> None:
    """Hook the `_socket` module, including its transfers and look-ups."""
    _native.swap(Socket, "__init__", _init)
    _native.swap(Socket, "connect", _connector(network.CONNECT))
    _native.swap(Socket, "connect_ex", _connector(network.CONNECT_EX))
    _native.swap(Socket, "bind", _bind)
    _native.swap(Socket, "_accept", _accept)
    _native.swap(Socket, "close", _close_socket)
    _native.swap(Socket, "detach", _detach_socket)
    queries = network.GETSOCKNAME, network.GETPEERNAME, network.GETSOCKOPT
    for name in (network.LISTEN, network.SHUTDOWN, network.SETSOCKOPT, *queries):
        _native.swap(Socket, network.operation(name), _setting(name))
    _native.swap(module, "socketpair", _socketpair)
    _native.swap(module, "close", _close_descriptor)
    _native.swap(module, "dup", _dup)
    _objects.on_dealloc(Socket, (_native.call_runtime, _freed))
    transfers.install()
    dns.install(module)
