"""The network as a fork simulates it: each socket is given a line, by what it connects to."""

from __future__ import annotations

import _socket
import sys
from errno import EADDRINUSE, EAGAIN, ECONNREFUSED, EINPROGRESS, EINVAL, EISCONN, ENOTCONN, ETIMEDOUT

from replaytrace.runtime.capture import signals
from replaytrace.runtime.capture.network import endpoints
from replaytrace.runtime.capture.network.endpoints import Endpoint
from replaytrace.runtime.core import descriptors, journal, scheduler
from replaytrace.runtime.simulate.network import edits
from replaytrace.runtime.simulate.network.connections import Connection, Linked, Listening, changes, fail_as, link, now
from replaytrace.runtime.simulate.network.datagrams import Mailbox, Post
from replaytrace.runtime.simulate.network.links import find_links, resume_link
from replaytrace.runtime.simulate.network.peers import Client, Order, Server
from replaytrace.runtime.simulate.network.replies import Replies, destination
from replaytrace.wire.exchanges import Exchange, exchanges, is_served
from replaytrace.wire.traffic import STREAM, Channel, label, reaches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from replaytrace.wire.traffic import Logged

# Above the range from which Linux picks ports, so that a made-up port is never a recorded one.
_FIRST_FREE_PORT = 61000


def followed(entry: Logged | None) -> bool:
    return entry is not None and entry.id < journal.position


class SimulatedNetwork:
    def __init__(self) -> None:
        self.traffic = edits.recorded_traffic()
        endpoints.reserve_numbers(max([*self.traffic.channels, *self.traffic.sessions], default=0) + 1)
        self._lines: dict[int, Connection] = {}
        self._replies = Replies()
        self._order = Order()
        self._scripts: dict[int, list[Exchange]] = {}
        self._dialed: dict[Any, list[Channel]] = {}
        self._taken: set[int] = set()
        self._port = _FIRST_FREE_PORT

        channels = list(self.traffic.channels.values())
        if any(channel.bound or channel.listening for channel in channels):
            signals.expect_recorded()  # a server ends when it is told to
        mailboxes = [channel for channel in channels if channel.kind == _socket.SOCK_DGRAM and not channel.twin]
        self._post = Post(mailboxes, self._replies)
        links = find_links([channel for channel in channels if channel.kind != _socket.SOCK_DGRAM or channel.twin])
        inside = {channel.number for ends in links for channel in ends[:2] if channel}
        for channel in channels:
            if channel.number not in inside and (channel.kind != _socket.SOCK_DGRAM or channel.twin):
                self._learn(channel)

        alive = {end.number: end for end in descriptors.table.values() if isinstance(end, Endpoint)}
        for number, end in alive.items():
            if number not in inside:
                self._lines[number] = self._resume(end)
        for first, second, listener in links:
            self._resume_link(first, second, listener, alive)

    def _learn(self, channel: Channel) -> None:
        script = self._scripts[channel.number] = edits.applied(exchanges(channel))
        if channel.dialed:
            self._dialed.setdefault(channel.peer, []).append(channel)
            if followed(channel.dialed):
                self._taken.add(channel.number)
        for exchange in script:
            if is_served(channel):
                self._order.owe(exchange)
            else:
                self._replies.add(exchange)

    def _resume(self, end: Endpoint) -> Connection:
        """The line of a socket that was open when the fork began to simulate."""
        channel = self.traffic.channels.get(end.number)
        if channel is None:
            return self._unconnected(end)
        secure = bool(channel.session and followed(channel.session.handshake))
        line = self._unconnected(end)
        if isinstance(line, Mailbox):
            if followed(channel.bound) or any(piece.id < journal.position for piece in channel.pieces):
                line.local = channel.local
                self._post.fill(line, channel, 0)
        elif channel.listening and (followed(channel.listened) or not channel.bound):
            line = self._listener(channel, 0)
        elif channel.refusal:
            line.error = channel.refusal[0] if followed(channel.dialed) else 0
        elif followed(channel.dialed) or not (
            channel.dialed or channel.listening or channel.opened.name == "socket.open"
        ):
            if is_served(channel):
                line = Client(channel, self._scripts[channel.number], self._order)
                line.resume(secure)
            else:
                line = Server(channel, self._scripts[channel.number], self._replies, destination(channel), end.shape)
                line.secure = secure
                line.resume()
            line.local = channel.local
        line.channel = channel
        if followed(channel.bound):
            line.local = channel.local
            self._taken.add(channel.number)
        if followed(channel.dialed) or channel.listener:
            line.peer = channel.peer
        return line

    def _resume_link(
        self, first: Channel, second: Channel | None, listener: Channel | None, alive: dict[int, Endpoint]
    ) -> None:
        accepted = second is not None and followed(second.opened)
        if not accepted and not followed(first.dialed):
            return
        near, far = resume_link(first, second)
        self._lines[first.number] = near
        if listener:
            near.local = far.peer = second.peer if second else first.local
            near.peer = far.local = first.peer
        if first.number not in alive:
            near.close()
        if second and accepted:
            self._lines[second.number] = far
            if second.number not in alive:
                far.close()
        elif listener and isinstance(queue := self._lines.get(listener.number), Listening):
            queue.expect(0, far)
        else:
            far.close()

    def _listener(self, channel: Channel, shift: int) -> Listening:
        line = Listening(channel)
        line.local = channel.local
        line.clients = [
            (client.opened.micros + shift, client)
            for client in channel.accepted
            if client.number in self._scripts and not followed(client.opened)
        ]
        return line

    def _unconnected(self, end: Endpoint) -> Connection:
        is_mailbox = end.shape[1] == _socket.SOCK_DGRAM and not end.twin
        return Mailbox(None, self._post, end.shape) if is_mailbox else Connection()

    def line(self, end: Endpoint) -> Connection:
        if end.number not in self._lines:
            if end.twin:
                self._lines[end.number], self._lines[end.twin.number] = link(None, None, end.shape[1] != STREAM)
            else:
                self._lines[end.number] = self._unconnected(end)
        return self._lines[end.number]

    def _replace(self, end: Endpoint, line: Connection) -> None:
        old = self.line(end)
        line.local, line.options = old.local or line.local, old.options
        self._lines[end.number] = line

    def new_number(self) -> int:
        """One that the parent did not use either."""
        return endpoints.new_number()

    def _free_address(self, end: Endpoint, host: str | None = None) -> Any:
        if end.shape[0] == _socket.AF_UNIX:
            return ""
        self._port += 1
        if end.shape[0] == _socket.AF_INET6:
            return "::1" if host is None else host or "::", self._port, 0, 0
        return {None: "127.0.0.1", "localhost": "127.0.0.1", "": "0.0.0.0"}.get(host, host), self._port

    # Connecting

    def connect(self, end: Endpoint, to: Any, timeout: float | None, raises: bool) -> int | None:
        line = self.line(end)
        if isinstance(line, Mailbox):
            line.peer, code = to, 0
        elif line.connected:  # its server may have accepted it before this call was logged
            code = EISCONN if line.channel is None or followed(line.channel.dialed) else 0
        else:
            code = self._dial(end, to, timeout, raises)
            if timeout == 0 and isinstance(to, tuple):
                self.line(end).error, code = code, EINPROGRESS
        if code and raises:
            raise descriptors.error(code)
        return None if raises else code

    def _dial(self, end: Endpoint, to: Any, timeout: float | None, raises: bool) -> int:
        recorded = self._dialed.get(to, [])
        outside = any(not channel.refusal for channel in recorded)
        for listener in self._lines.values():
            if isinstance(listener, Listening) and reaches(to, listener.local) and not outside:
                near, far = link(None, None, end.shape[1] != STREAM)
                near.local = far.peer = self.line(end).local or self._free_address(end)
                near.peer = far.local = to
                self._replace(end, near)
                listener.expect(now(), far)
                return 0
        channel = next((channel for channel in recorded if channel.number not in self._taken), None)
        if channel is None and recorded:
            channel = recorded[-1]
        script = self._scripts[channel.number] if channel else []
        server = Server(channel, script, self._replies, to, end.shape)
        server.peer, server.local = to, self._free_address(end)
        if channel:
            self._taken.add(channel.number)
        if journal.live and not (script and script[0].request.message):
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
            journal.inconclusive(f"the recording has no connection to {label(to)}")
        elif channel.refusal:
            return self._refuse(*channel.refusal, timeout, raises)
        else:
            server.begin()
        self._replace(end, server)
        return 0

    def _refuse(self, code: int, entry: Logged, timeout: float | None, raises: bool) -> int:
        if not code:
            scheduler.wait(lambda: False, timeout or 0)
        if raises and timeout != 0 and not entry.ok:
            fail_as(entry)
        return code or ETIMEDOUT

    def bind(self, end: Endpoint, address: Any) -> Any:
        line = self.line(end)
        recorded = [c for c in self.traffic.channels.values() if c.bound and c.bound.key[2] == address]
        channel = next((c for c in recorded if c.number not in self._taken and c.kind == end.shape[1]), None)
        if channel and channel.bound:
            self._taken.add(channel.number)
            if not channel.bound.ok:
                fail_as(channel.bound)
            line.channel, line.local = channel, channel.local
            if isinstance(line, Mailbox):
                self._post.fill(line, channel, now() - channel.bound.micros)
        elif isinstance(address, tuple) and address[1] == 0:
            line.local = self._free_address(end, address[0])
        elif any(isinstance(other, Listening) and reaches(address, other.local) for other in self._lines.values()):
            raise descriptors.error(EADDRINUSE)
        else:
            line.local = address
        return line.local

    def listen(self, end: Endpoint, backlog: int = 0) -> None:
        line = self.line(end)
        if not isinstance(line, Listening):
            channel = line.channel
            if channel and channel.listened:
                self._replace(end, self._listener(channel, now() - channel.listened.micros))
            else:
                self._replace(end, Listening(None))

    def accept(self, end: Endpoint, timeout: float | None) -> tuple[int, Any]:
        listener = self.line(end)
        if not isinstance(listener, Listening):
            raise descriptors.error(EINVAL)
        self.await_data(end, timeout)
        if not listener.clients:  # it was shut down
            raise descriptors.error(EINVAL)
        _, client = listener.clients.pop(0)
        if isinstance(client, Channel):
            channel, client = client, Client(client, self._scripts[client.number], self._order)
            client.peer, client.local = channel.peer, channel.local
            client.begin()
        number = self.new_number()
        self._lines[number] = client
        return number, client.peer

    def shutdown(self, end: Endpoint, how: int) -> None:
        line = self.line(end)
        if not line.connected and not isinstance(line, Listening):
            raise descriptors.error(ENOTCONN)
        if how != _socket.SHUT_RD:
            line.shut()
        if how != _socket.SHUT_WR:
            line.gap = None
            line.hang_up()

    def close(self, end: Endpoint) -> None:
        if end.twin and end.twin.shares:
            self.line(end.twin)
        if line := self._lines.get(end.number):
            line.close()
            self._lines[end.number] = Connection()

    # Names and options

    def getsockname(self, end: Endpoint) -> Any:
        line = self.line(end)
        if line.local is None and not (line.peer or line.connected):
            return {_socket.AF_INET: ("0.0.0.0", 0), _socket.AF_INET6: ("::", 0, 0, 0)}.get(end.shape[0], "")
        if line.local is None:
            line.local = self._free_address(end)
        return line.local

    def getpeername(self, end: Endpoint) -> Any:
        line = self.line(end)
        if not line.connected or (isinstance(line, Mailbox) and line.peer is None):
            raise descriptors.error(ENOTCONN)
        known = line.channel and line.channel.answers.get(("getpeername",))
        return known.result if known and known.ok else line.peer or ""

    def setsockopt(self, end: Endpoint, level: int, option: int, value: Any, *rest: Any) -> None:
        self.line(end).options[level, option] = value

    def getsockopt(self, end: Endpoint, level: int, option: int, *size: int) -> Any:
        line = self.line(end)
        value = line.options.get((level, option))
        if level == _socket.SOL_SOCKET and option == _socket.SO_ERROR:
            value, line.error = line.error, 0
        elif level == _socket.SOL_SOCKET and option == _socket.SO_TYPE:
            value = end.shape[1]
        if value is not None:
            return value.to_bytes(4, sys.byteorder) if size and isinstance(value, int) else value
        for channel in (line.channel, *self.traffic.channels.values()):
            if channel and (known := channel.answers.get(("getsockopt", level, option, *size))) and known.ok:
                return known.result
        journal.inconclusive(f"the recording never read option {option} at level {level} of a socket")

    # Transfers

    def send(self, end: Endpoint, data: bytes, address: Any) -> int:
        line = self.line(end)
        if isinstance(line, Mailbox) and line.local is None and end.shape[0] != _socket.AF_UNIX:
            line.local = self._free_address(end)
        line.write(data, address)
        return len(data)

    def attach(self, end: Endpoint, control: Any) -> None:
        """Let control messages travel with the data that was just sent."""
        line = self.line(end)
        if isinstance(line, Linked) and line.other.arrivals:
            line.other.arrivals[-1].control = control

    def receive(self, end: Endpoint, size: int, flags: int, timeout: float | None) -> tuple[bytes, Any, Any]:
        if size < 0:
            raise ValueError("negative buffersize in recv")
        line = self.line(end)
        if not line.connected:
            raise descriptors.error(ENOTCONN)
        if not size:
            return b"", None, ()
        self.await_data(end, 0 if flags & _socket.MSG_DONTWAIT else timeout)
        data, address, control = line.take(size, bool(flags & _socket.MSG_PEEK))
        if flags == _socket.MSG_WAITALL and timeout is None and 0 < len(data) < size and not line.whole_messages:
            data += self.receive(end, size - len(data), flags, timeout)[0]
        return data, address, control

    def await_data(self, end: Endpoint, timeout: float | None) -> None:
        """Block, or fail, as a socket with that time-out would until it is readable."""
        line = self.line(end)
        if timeout != 0 and line.doubt and line.due() is None:
            journal.inconclusive(line.doubt)
        if not self.wait_on(lambda: [end], end.readable, timeout):
            raise descriptors.error(EAGAIN) if timeout == 0 else TimeoutError("timed out")

    def wait_on(
        self, watched: Callable[[], list[descriptors.Resource]], ready: Callable[[], Any], timeout: float | None
    ) -> bool:
        """Wait until `ready`, letting virtual time run to each arrival at the watched resources."""
        deadline = None if timeout is None else now() + round(timeout * 1e6)
        while not ready():
            start, count = now(), changes()
            if deadline is not None and start >= deadline:
                return False
            lines = [self.line(end) for end in watched() if isinstance(end, Endpoint)]
            times = [time for time in (deadline, *(line.wake() for line in lines)) if time is not None and time > start]
            live = any(line.upstream and not line.upstream.ended for line in lines)
            pause = (min(times) - start + 1) / 1e6 if times else None
            scheduler.wait(lambda count=count: changes() != count or bool(ready()), pause, real_time=live)  # type: ignore[misc]
        return True
