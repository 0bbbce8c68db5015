"""Groups a log's socket and TLS inputs into one Channel per socket, with TLS as plain text."""

from __future__ import annotations

import errno

from replaytrace.wire import network

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any, Protocol

    class Logged(Protocol):
        """An input, as the runtime or the reader gives it."""

        @property
        def id(self) -> int: ...
        @property
        def name(self) -> str: ...
        @property
        def key(self) -> Any: ...
        @property
        def sent(self) -> Any: ...
        @property
        def ok(self) -> bool: ...
        @property
        def result(self) -> Any: ...
        @property
        def micros(self) -> int: ...


STREAM = 1
MSG_PEEK = 2
SO_ERROR = (1, 4)
TLS_HANDSHAKE_RECORD = b"\x16\x03"

_THIS_HOST = ("", "localhost", "0.0.0.0", "127.0.0.1", "::", "::1")
_RETRY = ("BlockingIOError", "InterruptedError", "SSLWantReadError", "SSLWantWriteError")
_CONNECTING = (0, errno.EINPROGRESS, errno.EALREADY, errno.EAGAIN, errno.EISCONN)


def error_name(entry: Logged) -> str:
    """Return the class name of the exception that a failed input raised."""
    return str(entry.result[1])


def error_args(entry: Logged) -> tuple[Any, ...]:
    """Return the arguments of the exception that a failed input raised."""
    return tuple(entry.result[2])


def reaches(address: Any, bound: Any) -> bool:
    """Whether data sent to `address` arrives at a socket of this process whose local address is `bound`."""
    if isinstance(address, tuple) and isinstance(bound, tuple):
        here = address[0] == bound[0] or (address[0] in _THIS_HOST and bound[0] in _THIS_HOST)
        return here and address[1] == bound[1]
    return bool(bound) and address == bound


class Segment:
    """The bytes that one call sent or received. `address` is the other party of a datagram."""

    __slots__ = ("address", "control", "data", "id", "micros", "outgoing")

    def __init__(self, outgoing: bool, data: bytes, entry: Logged | Segment, address: Any = None) -> None:
        self.outgoing = outgoing
        self.data = data
        self.id: int = entry.id
        self.micros: int = entry.micros
        self.address = address
        self.control: Any = ()

    def holding(self, data: bytes) -> Segment:
        """Return a segment of the same input with other data."""
        return Segment(self.outgoing, data, self, self.address)


class Channel:
    """All that the log says of one socket.

    `opened`, `dialed` (connect), `bound`, `listened`, `shut` and `closed` are the inputs of those calls. `end` is the
    read that found the stream ended, and `answers` has the results of calls such as `getsockopt`.
    """

    def __init__(self, number: int, kind: int, opened: Logged) -> None:
        self.number = number
        self.kind = kind
        self.opened = opened
        self.segments: list[Segment] = []
        self.peer: Any = None
        self.local: Any = None
        self.dialed: Logged | None = None
        self.bound: Logged | None = None
        self.asked_to_bind: Any = None
        self.listened: Logged | None = None
        self.listening = False
        self.listener: Channel | None = None
        self.accepted: list[Channel] = []
        self.twin: Channel | None = None
        # The errno of a connection that failed, 0 if it timed out, and the input that said so.
        self.refusal: tuple[int, Logged] | None = None
        self.session: Session | None = None
        self.end: Logged | None = None
        self.timed_out: Logged | None = None
        self.shut: Logged | None = None
        self.closed: Logged | None = None
        self.last = opened
        self.answers: dict[tuple[Any, ...], Logged] = {}

    def stream(self, outgoing: bool) -> bytes:
        """Join the bytes that went one way."""
        return b"".join(segment.data for segment in self.segments if segment.outgoing is outgoing)


class Session:
    """One TLS session. `terms` is what decides whether its handshake succeeds."""

    def __init__(self, opened: Logged) -> None:
        self.opened = opened
        self.terms = network.Terms(*opened.key[2:])
        self.channel: Channel | None = None
        self.handshake: Logged | None = None
        self.answers: dict[tuple[Any, ...], Logged] = {}


class Traffic:
    """The channels and TLS sessions of a log, by their numbers."""

    def __init__(self, inputs: Iterable[Logged]) -> None:
        self.channels: dict[int, Channel] = {}
        self.sessions: dict[int, Session] = {}
        for entry in inputs:
            kind = entry.name.partition(".")[0]
            if kind == network.TLS:
                self._add_tls(entry)
            elif kind == network.SOCKET:
                self._add_socket(entry)

    def _open(self, number: int, kind: int, entry: Logged) -> Channel:
        return self.channels.setdefault(number, Channel(number, kind, entry))

    def _add_socket(self, entry: Logged) -> None:
        if entry.name in (network.OPEN, network.ADOPT, network.PAIR):
            if entry.ok:
                (_, kind, _), *ends = entry.result
                channels = [self._open(number, kind, entry) for number, _ in ends]
                if entry.name == network.PAIR:
                    channels[0].twin, channels[1].twin = channels[1], channels[0]
            return
        if entry.name == network.DUP:
            return
        number = entry.key[0]
        # A forked child uses sockets that its parent's log opened.
        channel = self.channels.get(number) or self._open(number, STREAM, entry)
        channel.last = entry
        if entry.name in (network.RECV, network.RECVFROM, network.RECVMSG, network.RECV_SEALED):
            self._add_received(channel, entry)
        elif entry.name in (network.SEND, network.SENDMSG) and entry.ok:
            if entry.result or channel.kind != STREAM:
                channel.segments.append(Segment(True, entry.sent[: entry.result], entry, entry.key[3]))
        elif entry.name == network.SEND_SEALED:
            self._bind(self.sessions.get(entry.key[2]), channel)
        elif entry.name in (network.CONNECT, network.CONNECT_EX):
            self._add_dialed(channel, entry)
        elif entry.name in (network.GETSOCKNAME, network.GETPEERNAME, network.GETSOCKOPT, network.NONCE):
            self._add_answer(channel, entry)
        elif entry.name == network.BIND:
            channel.bound, channel.local = entry, entry.result if entry.ok else None
            channel.asked_to_bind = entry.key[2]
        elif entry.ok:
            self._add_change(channel, entry)

    def _add_change(self, channel: Channel, entry: Logged) -> None:
        if entry.name == network.ACCEPT:
            number, _, address = entry.result
            accepted = self._open(number, channel.kind, entry)
            accepted.peer, accepted.local, accepted.listener = address, channel.local, channel
            channel.listening = True
            channel.accepted.append(accepted)
        elif entry.name == network.LISTEN:
            channel.listening, channel.listened = True, channel.listened or entry
        elif entry.name == network.SHUTDOWN and entry.key[2] != 0:
            channel.shut = entry
        elif entry.name == network.CLOSE:
            channel.closed = entry

    def _add_dialed(self, channel: Channel, entry: Logged) -> None:
        channel.peer = entry.key[2]
        channel.dialed = channel.dialed or entry
        code = (entry.result or 0) if entry.ok else next(iter(error_args(entry)), None)
        failed = code not in _CONNECTING
        channel.refusal = (code if isinstance(code, int) else 0, entry) if failed else None

    def _add_answer(self, channel: Channel, entry: Logged) -> None:
        channel.answers[(entry.name, *entry.key[2:])] = entry
        if not entry.ok:
            return
        if entry.name == network.GETSOCKNAME:
            channel.local = entry.result
        elif entry.name == network.GETSOCKOPT and entry.key[2:] == SO_ERROR and entry.result and not channel.segments:
            channel.refusal = (entry.result, entry)

    def _add_received(self, channel: Channel, entry: Logged) -> None:
        if not entry.ok:
            self._add_failure(channel, entry)
            return
        data, address = (entry.result[0], entry.result[-1]) if isinstance(entry.result, tuple) else (entry.result, None)
        size, flags = entry.key[2:4]
        if not data and channel.kind == STREAM:
            if size:
                channel.end = channel.end or entry
        elif entry.name != network.RECV_SEALED and not flags & MSG_PEEK:
            channel.segments.append(Segment(False, data, entry, address))
            if entry.name == network.RECVMSG:
                channel.segments[-1].control = entry.result[1]

    def _add_failure(self, channel: Channel, entry: Logged) -> None:
        name, arguments = error_name(entry), error_args(entry)
        if name == "TimeoutError" and len(arguments) == 1:
            channel.timed_out = entry
        elif name not in _RETRY and len(arguments) > 1 and arguments[0] not in (errno.ENOTCONN, errno.EINVAL):
            channel.end = channel.end or entry

    def _bind(self, session: Session | None, channel: Channel) -> None:
        if session is None or session.channel is channel:
            return
        session.channel, channel.session = channel, session
        if session.terms.server_side:  # the client's hello was read before anything showed it to be cipher text
            for index, segment in enumerate(channel.segments):
                if not segment.outgoing and segment.data.startswith(TLS_HANDSHAKE_RECORD):
                    del channel.segments[index:]
                    break

    def _add_tls(self, entry: Logged) -> None:
        if entry.name == network.TLS_OPEN:
            if entry.ok:
                self.sessions[entry.result] = Session(entry)
                if entry.key[0] in self.channels:
                    self._bind(self.sessions[entry.result], self.channels[entry.key[0]])
            return
        session = self.sessions.get(entry.key[0])
        if session is None:
            return
        if entry.name == network.TLS_HANDSHAKE and (entry.ok or error_name(entry) not in _RETRY):
            session.handshake = entry
        elif entry.name == network.TLS_QUERY:
            session.answers[entry.key[2:]] = entry
        elif entry.name in (network.TLS_READ, network.TLS_WRITE):
            if session.channel is None:  # its cipher text travels by some way that we did not see
                self._bind(session, self._open(entry.key[0], STREAM, session.opened))
            assert session.channel
            session.channel.last = entry
            if entry.name == network.TLS_READ:
                self._add_received(session.channel, entry)
            elif entry.ok and entry.result:
                session.channel.segments.append(Segment(True, entry.sent[: entry.result], entry))
