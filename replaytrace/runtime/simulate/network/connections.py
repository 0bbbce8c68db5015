"""The kinds of connection that a simulated socket can have. Each holds a queue of data that arrives in virtual time."""

from __future__ import annotations

from errno import ENOTCONN, EPIPE

from replaytrace.runtime.core import descriptors, journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from replaytrace.runtime.simulate.network.context import Context
    from replaytrace.runtime.simulate.network.upstream import Upstream
    from replaytrace.wire.traffic import Channel, Logged, Segment

# For how long, in microseconds, the rest of an unfinished message is awaited.
GRACE_MICROS = 2_000_000


class Arrival:
    """Data that becomes readable at the time `due`, with its sender's address and its control messages."""

    __slots__ = ("address", "control", "data", "due")

    def __init__(self, due: int, data: bytes, address: Any = None, control: Any = ()) -> None:
        self.due = due
        self.data = bytearray(data)
        self.address = address
        self.control = control


class Connection:
    """The state of one simulated socket. This base class is a socket that is not connected.

    After the queued arrivals may come the `end` of the stream, or a `gap`: a time from which the recording does not say
    what happens. A read that reaches a gap makes the fork inconclusive.
    """

    connected = False
    whole_messages = False

    def __init__(self, context: Context, channel: Channel | None = None) -> None:
        self.context = context
        self.channel = channel
        self.arrivals: list[Arrival] = []
        self.gap: tuple[int, str] | None = None
        self.end: tuple[int, Logged | None] | None = None
        # Why a blocking read is inconclusive. Unlike a gap it lets a poll pass, which may not expect any reply.
        self.unanswered: str | None = None
        self.local: Any = None
        self.peer: Any = None
        self.error = 0
        self.options: dict[tuple[Any, ...], Any] = {}
        self.upstream: Upstream | None = None
        self.awaits_handshake = False
        # Simulating began within a TLS handshake. The program waits for the socket before it goes on with that.
        self.is_mid_handshake = False

    def deliver(self, segments: list[Segment], shift: int) -> None:
        """Queue recorded segments, each due `shift` microseconds after its recorded time."""
        self.arrivals += [
            Arrival(segment.micros + shift, segment.data, segment.address, segment.control) for segment in segments
        ]
        self.context.changed()

    def hang_up(self, due: int | None = None, cause: Logged | None = None) -> None:
        """End the incoming stream at `due`, or now. If `cause` is a failed input, the read there raises its error."""
        self.end = self.end or (self.context.now() if due is None else due, cause)
        self.context.changed()

    def refresh(self) -> None:
        """Update the queue with what the passing of time, or a live server, has brought."""

    def due(self) -> int | None:
        """Return the time from which a read returns at once, if that is known."""
        if self.awaits_handshake:
            return None
        if self.arrivals:
            return self.arrivals[0].due
        following = self.gap or self.end
        return following[0] if following else None

    def wake(self) -> int | None:
        """Return the time at which a waiting thread should check this connection again."""
        return self.due()

    def readable(self) -> bool:
        """Whether a read would return at once."""
        self.refresh()
        due = self.due()
        return self.is_mid_handshake or (due is not None and due <= self.context.now())

    def take(self, size: int, peek: bool = False) -> tuple[bytes, Any, Any]:
        """Read from a readable connection. Return the data, its sender and its control messages."""
        self.context.changed()
        if not self.arrivals:
            if self.gap:
                self.context.inconclusive(self.gap[1])
            assert self.end
            due, cause = self.end
            if cause and not cause.ok:
                self.end = due, None
                fail_as(cause)
            return b"", None, ()
        first = self.arrivals[0]
        taken = bytes(first.data[:size]), first.address, first.control
        if not peek:
            del first.data[:size]
            first.control = ()
            if self.whole_messages or not first.data:
                del self.arrivals[0]
        return taken

    def write(self, data: bytes, address: Any) -> None:
        """Take data that the program sends. `address` is the destination of a datagram."""
        raise descriptors.error(EPIPE if self.peer else ENOTCONN)

    def shut(self) -> None:
        """Note that the program will write no more."""

    def close(self) -> None:
        """Note that the program has closed the socket."""
        if self.upstream:
            self.upstream.close()


def fail_as(entry: Logged) -> None:
    """Raise what a recorded input raised."""
    assert isinstance(entry, journal.Input)
    entry.value()


class Loopback(Connection):
    """One end of a connection whose other end is in this process too, so that data is passed on and none is made up."""

    connected = True

    def __init__(self, context: Context, channel: Channel | None, whole_messages: bool) -> None:
        super().__init__(context, channel)
        self.whole_messages = whole_messages
        self.other = self
        self.closed = False
        # What the other end received of a send that had not returned when the fork began to simulate.
        self.delivered = 0

    def write(self, data: bytes, address: Any) -> None:
        if self.other.closed:
            raise descriptors.error(EPIPE)
        skipped = min(self.delivered, len(data))
        self.delivered -= skipped
        queue = self.other.arrivals
        if queue and not self.whole_messages and not queue[-1].control:
            queue[-1].data += data[skipped:]
        elif len(data) > skipped or (self.whole_messages and not skipped):
            queue.append(Arrival(0, data[skipped:]))
        self.context.changed()

    def shut(self) -> None:
        self.other.hang_up()

    def close(self) -> None:
        self.closed = True
        self.shut()


def loopback_pair(
    context: Context, first: Channel | None, second: Channel | None, whole_messages: bool
) -> tuple[Loopback, Loopback]:
    """Make the two ends of a connection within this process."""
    one, other = Loopback(context, first, whole_messages), Loopback(context, second, whole_messages)
    one.other, other.other = other, one
    return one, other


class Listening(Connection):
    """A listening socket, with the clients that are waiting or will come."""

    def __init__(self, context: Context, channel: Channel | None) -> None:
        super().__init__(context, channel)
        # When each client connects, with its connection, or its channel if it is a recorded one from outside.
        self.clients: list[tuple[int, Connection | Channel]] = []
        # When a recorded client really connects, given when it is due and the input that accepted it.
        self.delayed: Callable[[int, int], int] = lambda due, input_id: due

    def expect(self, due: int, client: Connection | Channel) -> None:
        """Add a client that connects at the time `due`."""
        self.clients.append((due, client))
        self.clients.sort(key=lambda waiting: waiting[0])
        self.context.changed()

    def due(self) -> int | None:
        if not self.clients:
            return super().due()
        return self.next_client()[0]

    def next_client(self) -> tuple[int, int]:
        """Return when the next client connects, and its index. One from this process may pass those that must wait."""
        due, first = self.clients[0]
        if isinstance(first, Connection) or (later := self.delayed(due, first.opened.id)) == due:
            return due, 0
        own = ((due, index) for index, (due, client) in enumerate(self.clients) if isinstance(client, Connection))
        return min((later, 0), next(own, (later, 0)))

    def close(self) -> None:
        for _, client in self.clients:
            if isinstance(client, Connection):
                client.close()
