"""SimulatedNetwork, which answers a fork's socket calls from the traffic that its parent recorded."""

from __future__ import annotations

import _socket
import sys
from errno import EADDRINUSE, EAGAIN, ECONNREFUSED, EINPROGRESS, EINVAL, EISCONN, ENOTCONN, ETIMEDOUT
from posix import urandom

from replaytrace.runtime.capture import signals
from replaytrace.runtime.capture.network import endpoints
from replaytrace.runtime.capture.network.endpoints import Endpoint, TlsSession
from replaytrace.runtime.capture.network.recorded import recorded_traffic
from replaytrace.runtime.core import descriptors, journal, scheduler, session
from replaytrace.runtime.simulate.network import edits
from replaytrace.runtime.simulate.network.connections import Connection, Listening, Loopback, fail_as, loopback_pair
from replaytrace.runtime.simulate.network.context import Context
from replaytrace.runtime.simulate.network.databases.scratch import Link
from replaytrace.runtime.simulate.network.databases.servers import Databases
from replaytrace.runtime.simulate.network.datagrams import DatagramRouter, DatagramSocket
from replaytrace.runtime.simulate.network.loopback import find_loopbacks, resume_loopback
from replaytrace.runtime.simulate.network.peers import Client, RequestOrder, Server
from replaytrace.runtime.simulate.network.replies import Replies, destination
from replaytrace.runtime.simulate.network.tls import SimulatedTls
from replaytrace.wire import network
from replaytrace.wire.exchanges import Exchange, exchanges, is_served
from replaytrace.wire.network import label
from replaytrace.wire.traffic import Channel, Traffic, reaches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from replaytrace.wire.traffic import Logged

# Above the range from which Linux picks ports, so that a made-up port is never a recorded one.
_FIRST_FREE_PORT = 61000


def for_this_fork() -> SimulatedNetwork:
    """Build the network from the parent's log and this process's open sockets, with the scheduler as its clock."""
    traffic = recorded_traffic()
    sockets = [end for end in descriptors.table.values() if isinstance(end, Endpoint)]
    link = Link(session.scratch, *database) if (database := session.job.get("database")) else None
    simulated = SimulatedNetwork(traffic, Context(journal, scheduler.wait), sockets, edits.replacements, link)
    if any(channel.bound or channel.listening for channel in traffic.channels.values()):
        signals.expect_recorded(simulated.order.holds_signal_until, simulated.has_clients)  # which stop a server
    return simulated


class SimulatedNetwork:
    """Gives each socket a Connection, chosen by what the socket connects to, and answers the calls on it.

    `open_sockets` are those that the program holds when simulating begins. `edited` has the HTTP messages that `fork
    --input` replaced, and `link` leads to the server of `--database`. The methods that are named after a socket's
    calls return and raise as those do.
    """

    def __init__(
        self,
        traffic: Traffic,
        context: Context,
        open_sockets: Iterable[Endpoint],
        edited: dict[tuple[int, int], bytes],
        link: Link | None = None,
    ) -> None:
        self.traffic, self.context = traffic, context
        endpoints.reserve_numbers(max([*self.traffic.channels, *self.traffic.sessions], default=0) + 1)
        self._connections: dict[int, Connection] = {}
        self._replies = Replies(self.context)
        self.order = RequestOrder(self.context)
        self._scripts: dict[int, list[Exchange]] = {}
        self._dialed: dict[Any, list[Channel]] = {}
        self._taken: set[int] = set()
        self.has_clients = False
        """Whether the program served requests from outside."""
        self._port = _FIRST_FREE_PORT

        channels = list(self.traffic.channels.values())
        datagram_channels = [channel for channel in channels if channel.kind == _socket.SOCK_DGRAM and not channel.twin]
        self._router = DatagramRouter(self.context, datagram_channels, self._replies)
        loopbacks = find_loopbacks(
            [channel for channel in channels if channel.kind != _socket.SOCK_DGRAM or channel.twin]
        )
        inside = {channel.number for ends in loopbacks for channel in ends[:2] if channel}
        for channel in channels:
            if channel.number not in inside and (channel.kind != _socket.SOCK_DGRAM or channel.twin):
                self._index(channel, edits.applied(exchanges(channel), edited))
        outside = [channel for channel in channels if channel.number in self._scripts]
        self._databases = Databases(outside, self._scripts, self.context, session.doubt, link)

        alive = {end.number: end for end in open_sockets}
        for number, end in alive.items():
            if number not in inside:
                self._connections[number] = self._resume(end)
        for first, second, listener in loopbacks:
            self._resume_loopback(first, second, listener, alive)

    def _index(self, channel: Channel, script: list[Exchange]) -> None:
        self._scripts[channel.number] = script
        if channel.dialed:
            self._dialed.setdefault(channel.peer, []).append(channel)
            if self.context.replayed(channel.dialed):
                self._taken.add(channel.number)
        for exchange in script:
            if is_served(channel):
                self.has_clients |= channel.listener is not None
                self.order.expect_answer(exchange)
            else:
                self._replies.add(exchange)

    def _resume(self, end: Endpoint) -> Connection:
        """Make the connection of a socket that was open when the fork began to simulate."""
        channel = self.traffic.channels.get(end.number)
        connection = self._unconnected(end)
        if channel is None:
            return connection
        secure = bool(channel.session and self.context.replayed(channel.session.handshake))
        if isinstance(connection, DatagramSocket):
            if self.context.replayed(channel.bound) or any(
                self.context.replayed(segment) for segment in channel.segments
            ):
                connection.local = channel.local
                self._router.fill(connection, channel, 0)
        elif channel.listening and (self.context.replayed(channel.listened) or not channel.bound):
            connection = self._listener(channel, 0)
        elif channel.refusal:
            connection.error = channel.refusal[0] if self.context.replayed(channel.dialed) else 0
        elif self.context.replayed(channel.dialed) or not (
            channel.dialed or channel.listening or channel.opened.name == network.OPEN
        ):
            if is_served(channel):
                connection = Client(self.context, channel, self._scripts[channel.number], self.order)
                connection.resume(secure)
            else:
                connection = self._server(channel, destination(channel), end)
                connection.secure = secure
                has_begun = bool(channel.session and self.context.replayed(channel.session.opened))
                connection.is_mid_handshake = has_begun and not secure
                connection.resume()
            connection.local = channel.local
        connection.channel = channel
        if self.context.replayed(channel.bound):
            connection.local = channel.local
            self._taken.add(channel.number)
        if self.context.replayed(channel.dialed) or channel.listener:
            connection.peer = channel.peer
        return connection

    def _server(self, channel: Channel | None, to: Any, end: Endpoint) -> Server:
        script = self._scripts[channel.number] if channel else []
        database = channel and self._databases.server(channel, self._replies, to, end.shape)
        return database or Server(self.context, channel, script, self._replies, to, end.shape)

    def _resume_loopback(
        self, first: Channel, second: Channel | None, listener: Channel | None, alive: dict[int, Endpoint]
    ) -> None:
        accepted = second is not None and self.context.replayed(second.opened)
        if not accepted and not self.context.replayed(first.dialed):
            return
        near, far = resume_loopback(self.context, first, second)
        self._connections[first.number] = near
        if listener:
            near.local = far.peer = second.peer if second else first.local
            near.peer = far.local = first.peer
        if first.number not in alive:
            near.close()
        if second and accepted:
            self._connections[second.number] = far
            if second.number not in alive:
                far.close()
        elif listener and isinstance(queue := self._connections.get(listener.number), Listening):
            queue.expect(0, far)
        else:
            far.close()

    def _listener(self, channel: Channel, shift: int) -> Listening:
        connection = Listening(self.context, channel)
        connection.delayed = self.order.delayed
        connection.local = channel.local
        connection.clients = [
            (client.opened.micros + shift, client)
            for client in channel.accepted
            if client.number in self._scripts and not self.context.replayed(client.opened)
        ]
        return connection

    def _unconnected(self, end: Endpoint) -> Connection:
        is_datagram = end.shape.kind == _socket.SOCK_DGRAM and not end.twin
        return DatagramSocket(self.context, None, self._router, end.shape) if is_datagram else Connection(self.context)

    def connection(self, end: Endpoint) -> Connection:
        """Return a socket's connection, making one if the socket is new."""
        if end.number not in self._connections:
            if end.twin:
                self._connections[end.number], self._connections[end.twin.number] = loopback_pair(
                    self.context, None, None, not end.is_stream
                )
            else:
                self._connections[end.number] = self._unconnected(end)
        return self._connections[end.number]

    def _replace(self, end: Endpoint, connection: Connection) -> None:
        old = self.connection(end)
        connection.local, connection.options = old.local or connection.local, old.options
        self._connections[end.number] = connection

    def new_number(self) -> int:
        """Return a number for a new socket or TLS session that the parent did not use either."""
        return endpoints.new_number()

    def changes(self) -> int:
        """Return a count that grows whenever some socket's readiness may have changed."""
        return self.context.changes

    def start_tls(self, tls: TlsSession) -> SimulatedTls:
        """Make the simulation of a TLS session that runs over this network."""
        return SimulatedTls(tls, self)

    def _free_address(self, end: Endpoint, host: str | None = None) -> Any:
        if end.shape.family == _socket.AF_UNIX:
            return ""
        self._port += 1
        if end.shape.family == _socket.AF_INET6:
            return "::1" if host is None else host or "::", self._port, 0, 0
        return {None: "127.0.0.1", "localhost": "127.0.0.1", "": "0.0.0.0"}.get(host, host), self._port

    # Connecting

    def connect(self, end: Endpoint, to: Any, timeout: float | None, raises: bool) -> int | None:
        """Connect to a listener in this process or to a recorded server. Unless `raises`, return the errno."""
        connection = self.connection(end)
        if isinstance(connection, DatagramSocket):
            connection.peer, code = to, 0
        elif connection.connected:  # its server may have accepted it before this call was logged
            code = EISCONN if connection.channel is None or self.context.replayed(connection.channel.dialed) else 0
        else:
            code = self._dial(end, to, timeout, raises)
            if timeout == 0 and isinstance(to, tuple):
                self.connection(end).error, code = code, EINPROGRESS
        if code and raises:
            raise descriptors.error(code)
        return None if raises else code

    def _dial(self, end: Endpoint, to: Any, timeout: float | None, raises: bool) -> int:
        recorded = self._dialed.get(to, [])
        outside = any(not channel.refusal for channel in recorded)
        for listener in self._connections.values():
            if isinstance(listener, Listening) and reaches(to, listener.local) and not outside:
                near, far = loopback_pair(self.context, None, None, not end.is_stream)
                near.local = far.peer = self.connection(end).local or self._free_address(end)
                near.peer = far.local = to
                self._replace(end, near)
                listener.expect(self.context.now(), far)
                return 0
        channel = next((channel for channel in recorded if channel.number not in self._taken), None)
        if channel is None and recorded:
            channel = recorded[-1]
        script = self._scripts[channel.number] if channel else []
        server = self._server(channel, to, end)
        server.peer, server.local = to, self._free_address(end)
        if channel:
            self._taken.add(channel.number)
        if self.context.live and not (script and script[0].request.message):
            # Only HTTP lets recorded and real replies share a connection.
            server.direct = True
            try:
                server.connect()
            except OSError as problem:
                if raises and timeout != 0:
                    raise
                return problem.errno or ETIMEDOUT
        elif channel is None:
            if any(c.listening and reaches(to, c.local) for c in self.traffic.channels.values()):
                return ECONNREFUSED
            self.context.inconclusive(f"the recording has no connection to {label(to)}")
        elif channel.refusal:
            return self._refuse(*channel.refusal, timeout, raises)
        else:
            server.begin()
        self._replace(end, server)
        return 0

    def _refuse(self, code: int, entry: Logged, timeout: float | None, raises: bool) -> int:
        if not code:
            self.context.wait(lambda: False, timeout or 0, False)
        if raises and timeout != 0 and not entry.ok:
            fail_as(entry)
        return code or ETIMEDOUT

    def bind(self, end: Endpoint, address: Any) -> Any:
        """Bind as a recorded socket did that asked for the same address, or else to a free one. Return the address."""
        connection = self.connection(end)
        recorded = [c for c in self.traffic.channels.values() if c.bound and c.asked_to_bind == address]
        channel = next((c for c in recorded if c.number not in self._taken and c.kind == end.shape.kind), None)
        if channel and channel.bound:
            self._taken.add(channel.number)
            if not channel.bound.ok:
                fail_as(channel.bound)
            connection.channel, connection.local = channel, channel.local
            if isinstance(connection, DatagramSocket):
                self._router.fill(connection, channel, self.context.now() - channel.bound.micros)
        elif isinstance(address, tuple) and address[1] == 0:
            connection.local = self._free_address(end, address[0])
        elif any(
            isinstance(other, Listening) and reaches(address, other.local) for other in self._connections.values()
        ):
            raise descriptors.error(EADDRINUSE)
        else:
            connection.local = address
        return connection.local

    def listen(self, end: Endpoint, backlog: int = 0) -> None:
        connection = self.connection(end)
        if not isinstance(connection, Listening):
            channel = connection.channel
            if channel and channel.listened:
                self._replace(end, self._listener(channel, self.context.now() - channel.listened.micros))
            else:
                self._replace(end, Listening(self.context, None))

    def accept(self, end: Endpoint, timeout: float | None) -> tuple[int, Any]:
        """Wait for a client. Return the number of the new socket and the client's address."""
        listener = self.connection(end)
        if not isinstance(listener, Listening):
            raise descriptors.error(EINVAL)
        self.await_data(end, timeout)
        if not listener.clients:  # it was shut down
            raise descriptors.error(EINVAL)
        _, client = listener.clients.pop(listener.next_client()[1])
        if isinstance(client, Channel):
            channel, client = client, Client(self.context, client, self._scripts[client.number], self.order)
            client.peer, client.local = channel.peer, channel.local
            client.begin()
        number = self.new_number()
        self._connections[number] = client
        return number, client.peer

    def shutdown(self, end: Endpoint, how: int) -> None:
        """End the sending, the receiving or both."""
        connection = self.connection(end)
        if not connection.connected and not isinstance(connection, Listening):
            raise descriptors.error(ENOTCONN)
        if how != _socket.SHUT_RD:
            connection.shut()
        if how != _socket.SHUT_WR:
            connection.gap = None
            connection.hang_up()

    def close(self, end: Endpoint) -> None:
        """Close a socket's connection, so that its peer sees the end."""
        if end.twin and end.twin.shares:
            self.connection(end.twin)
        if connection := self._connections.get(end.number):
            connection.close()
            self._connections[end.number] = Connection(self.context)

    # Names and options

    def getsockname(self, end: Endpoint) -> Any:
        connection = self.connection(end)
        if connection.local is None and not (connection.peer or connection.connected):
            return {_socket.AF_INET: ("0.0.0.0", 0), _socket.AF_INET6: ("::", 0, 0, 0)}.get(end.shape.family, "")
        if connection.local is None:
            connection.local = self._free_address(end)
        return connection.local

    def getpeername(self, end: Endpoint) -> Any:
        connection = self.connection(end)
        if not connection.connected or (isinstance(connection, DatagramSocket) and connection.peer is None):
            raise descriptors.error(ENOTCONN)
        known = connection.channel and connection.channel.answers.get((network.GETPEERNAME,))
        return known.result if known and known.ok else connection.peer or ""

    def setsockopt(self, end: Endpoint, level: int, option: int, value: Any, *rest: Any) -> None:
        self.connection(end).options[level, option] = value

    def getsockopt(self, end: Endpoint, level: int, option: int, *size: int) -> Any:
        connection = self.connection(end)
        value = connection.options.get((level, option))
        if level == _socket.SOL_SOCKET and option == _socket.SO_ERROR:
            value, connection.error = connection.error, 0
        elif level == _socket.SOL_SOCKET and option == _socket.SO_TYPE:
            value = end.shape.kind
        if value is not None:
            return value.to_bytes(4, sys.byteorder) if size and isinstance(value, int) else value
        for channel in (connection.channel, *self.traffic.channels.values()):
            if channel and (known := channel.answers.get((network.GETSOCKOPT, level, option, *size))) and known.ok:
                return known.result
        self.context.inconclusive(f"the recording never read option {option} at level {level} of a socket")

    def nonce(self, end: Endpoint, size: int) -> bytes:
        """Return the random bytes with which a client logs in. A recorded server accepts only the recorded ones."""
        connection = self.connection(end)
        known = connection.channel and connection.channel.answers.get((network.NONCE, size))
        return bytes(known.result) if known and not connection.upstream else urandom(size)

    # Transfers

    def send(self, end: Endpoint, data: bytes, address: Any, control: Any = ()) -> int:
        """Send all the data and return its length. Control messages reach only a peer in this process."""
        connection = self.connection(end)
        if isinstance(connection, DatagramSocket) and connection.local is None and end.shape.family != _socket.AF_UNIX:
            connection.local = self._free_address(end)
        connection.write(data, address)
        if control and isinstance(connection, Loopback) and connection.other.arrivals:
            connection.other.arrivals[-1].control = control
        return len(data)

    def receive(self, end: Endpoint, size: int, flags: int, timeout: float | None) -> tuple[bytes, Any, Any]:
        """Wait for data. Return at most `size` bytes, their sender and their control messages."""
        if size < 0:
            raise ValueError("negative buffersize in recv")
        connection = self.connection(end)
        if not connection.connected:
            raise descriptors.error(ENOTCONN)
        if not size:
            return b"", None, ()
        self.await_data(end, 0 if flags & _socket.MSG_DONTWAIT else timeout)
        data, address, control = connection.take(size, bool(flags & _socket.MSG_PEEK))
        if flags == _socket.MSG_WAITALL and timeout is None and 0 < len(data) < size and not connection.whole_messages:
            data += self.receive(end, size - len(data), flags, timeout)[0]
        return data, address, control

    def readable(self, end: Endpoint) -> bool:
        """Whether a read of the socket would return at once."""
        return end.carries.simulated().carrier_readable() if end.carries else self.connection(end).readable()

    def await_data(self, end: Endpoint, timeout: float | None) -> None:
        """Block, or fail, as a socket with that time-out would until it is readable."""
        connection = self.connection(end)
        if timeout != 0 and connection.unanswered and connection.due() is None:
            self.context.inconclusive(connection.unanswered)
        if not self.wait_on(lambda: [end], lambda: self.readable(end), timeout):
            raise descriptors.error(EAGAIN) if timeout == 0 else TimeoutError("timed out")

    def wait_on(
        self, watched: Callable[[], list[descriptors.Resource]], ready: Callable[[], Any], timeout: float | None
    ) -> bool:
        """Wait until `ready`, letting virtual time run to each arrival at the watched resources."""
        deadline = None if timeout is None else self.context.now() + round(timeout * 1e6)
        while not ready():
            start, count = self.context.now(), self.changes()
            if deadline is not None and start >= deadline:
                return False
            connections = [self.connection(end) for end in watched() if isinstance(end, Endpoint)]
            times = [
                time
                for time in (deadline, *(connection.wake() for connection in connections))
                if time is not None and time > start
            ]
            live = any(connection.upstream and not connection.upstream.ended for connection in connections)
            pause = (min(times) - start + 1) / 1e6 if times else None
            self.context.wait(lambda: self.changes() != count or bool(ready()), pause, live)  # noqa: B023
        return True
