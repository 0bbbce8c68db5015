"""Plays the servers and clients outside the process from the recording. A peer's *script* is its recorded exchanges."""

from __future__ import annotations

from replaytrace.runtime.simulate.network.connections import GRACE_MICROS, Arrival, Connection
from replaytrace.runtime.simulate.network.context import Context
from replaytrace.runtime.simulate.network.replies import Replies, http_key
from replaytrace.runtime.simulate.network.upstream import Upstream
from replaytrace.wire import http
from replaytrace.wire.exchanges import Exchange
from replaytrace.wire.network import label
from replaytrace.wire.traffic import Channel, Segment

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from replaytrace.wire.network import Shape

# A fork that waits as long as its parent did must time out too, so the gap begins this many microseconds later.
MARGIN = 250_000
_PATIENCE_MICROS = 120_000_000  # of virtual time, for the answer to one request


def excerpt(data: bytes | bytearray) -> str:
    """Quote the first bytes of some data for a message."""
    return repr(bytes(data[:60])) + ("..." if len(data) > 60 else "")


class Server(Connection):
    """A connection to a recorded server, which answers each request with its recorded reply after the recorded delay.

    In a live fork, a request that has no recorded reply goes to the real server.
    """

    connected = True

    def __init__(
        self, context: Context, channel: Channel | None, script: list[Exchange], replies: Replies, to: Any, shape: Shape
    ):
        super().__init__(context, channel)
        self.to = to
        self.shape = shape
        self.secure = False
        self.tls: tuple[Any, str | None] | None = None
        # Once set, every byte goes to the real server as it is written.
        self.direct = False
        self._script = list(script)
        self._replies = replies
        self._pending = bytearray()
        self._request: http.Message | None = None
        self._tunnel = b""
        self._has_state = False
        self._stuck = False

    def begin(self) -> None:
        """Start a new connection: queue the server's greeting, or its hang-up if that is all it did."""
        assert self.channel
        first = self._script[0] if self._script else None
        if first and not first.request.segments:
            self.awaits_handshake = first.secure
            self._answer(self._script.pop(0), self.context.now() - first.asked)
        elif not first and (end := self.channel.end):
            self.hang_up(self.context.now() + end.micros - (self.channel.dialed or self.channel.opened).micros, end)

    def resume(self) -> None:
        """Continue a connection that was open when simulating began: queue the replies that are still unread."""
        assert self.channel
        if not self._script and self.channel.end:
            self.hang_up(self.channel.end.micros, self.channel.end)
        while self._script and not self.context.unseen(self._script[0].request.segments):
            exchange = self._script.pop(0)
            self.awaits_handshake = not exchange.request.segments and exchange.secure and not self.secure
            self._answer(exchange, 0, self.context.unseen(exchange.reply.segments))
        if self._script:
            self._pending += self.context.seen(self._script[0].request.segments)

    def _answer(self, exchange: Exchange, shift: int, segments: list[Segment] | None = None) -> None:
        self.gap = self.unanswered = None
        self.deliver(exchange.reply.segments if segments is None else segments, shift)
        request, response, channel = exchange.request.message, exchange.reply.message, exchange.channel
        if request and request.words[0] == b"CONNECT":
            self._tunnel = exchange.request.data
        self._has_state |= bool(exchange.reply.segments) and (
            request is None or bool(response and response.status == 101)
        )
        if response and response.end is not None and not response.open_ended:
            if response.closes and response.status != 101 and not self._tunnel:
                self.hang_up(exchange.reply.segments[-1].micros + shift)
        elif exchange.last and channel.end:
            self.hang_up(channel.end.micros + shift, channel.end)
        elif request or (exchange.last and channel.timed_out and not exchange.reply.segments):
            what = self._name(request) if request else excerpt(exchange.request.data)
            message = f"the recorded program stopped waiting for the reply to {what}, and this fork waits longer"
            self.gap = channel.last.micros + shift + MARGIN, message

    def _name(self, request: http.Message) -> str:
        return f"{request.words[0].decode()} {http.url(request, self.secure, label(self.to))}"

    def write(self, data: bytes, address: Any) -> None:
        if self.direct:
            self.connect().send(data)
            return
        self._pending += data
        while self._pending and not self._stuck and self._match():
            pass
        self.context.changed()

    def _match(self) -> bool:
        """Answer the first request among the pending bytes. Return whether there was a whole one."""
        expected = self._script[0] if self._script else None
        if expected and expected.request.message is None and expected.secure == self.secure:
            if self._pending.startswith(expected.request.data):
                del self._pending[: len(expected.request.data)]
                self._answer(self._replies.use(self._script.pop(0)), self.context.now() - expected.asked)
                return True
            if expected.request.data.startswith(self._pending):
                return self._wait_for_more()
        try:
            self._request = self._request or http.request_at(self._pending)
            if self._request:
                return (
                    self._match_http(self._request) if self._request.advance(self._pending) else self._wait_for_more()
                )
            if b" /" in self._pending[:24]:
                return self._wait_for_more()
        except http.NotHttp:
            self._request = None
        return self._match_raw()

    def _wait_for_more(self) -> bool:
        self.gap = self.context.now() + GRACE_MICROS, self._unanswerable(excerpt(self._pending))
        return False

    def _unanswerable(self, what: str) -> str:
        return f"the recording has no reply from {label(self.peer or 'the socket')} to {what}"

    def _match_http(self, request: http.Message) -> bool:
        key = http_key(self.to, self.secure, request, self._pending)
        data = bytes(self._pending[: request.end])
        del self._pending[: request.end]
        self._request = self.gap = None
        if exchange := self._replies.find(key):
            self._answer(exchange, self.context.now() - exchange.asked)
        elif self.context.live and self.peer is not None:
            self.connect().send(data)
            self.direct = bool(request.header(b"upgrade"))
        else:
            # The fork ends at the next read, so that the whole request is in its log.
            self.gap = (
                self.context.now(),
                f"the recording has no reply to {self._name(request)}: {self._replies.difference(key)}",
            )
            self._stuck = True
        return True

    def _match_raw(self) -> bool:
        data = bytes(self._pending)
        if exchange := self._replies.find((self.to, self.secure, data)):
            self._pending.clear()
            self._answer(exchange, self.context.now() - exchange.asked)
        elif self.context.live and self.peer is not None and not self._has_state:
            self._pending.clear()
            self.gap, self.direct = None, True
            self.connect().send(data)
        elif self._replies.never_answers(self.to):
            self._pending.clear()
            self.gap, self.unanswered = None, self._unanswerable(excerpt(data))
        elif self._replies.begins_a_request(self.to, data):
            self._wait_for_more()
        else:
            reason = (
                ", and a session that is not HTTP cannot be resumed live in the middle" if self.context.live else ""
            )
            self.gap = self.context.now(), self._unanswerable(excerpt(data)) + reason
        return False

    def connect(self) -> Upstream:
        """Return the real connection of a live fork. Open it if need be, with the tunnel and TLS that the program set
        up.
        """
        if self.upstream is None or (self.upstream.ended and not self.direct):
            self.end = None
            self.upstream = Upstream(self.context, self.shape, self.peer, self._tunnel)
        if self.tls and not self.upstream.secured:
            self.upstream.secure(*self.tls)
        return self.upstream

    def refresh(self) -> None:
        while self.upstream and not self.upstream.ended and (received := self.upstream.receive()):
            if received[0]:
                self.arrivals.append(Arrival(0, received[0]))
            else:
                self.hang_up()

    def shut(self) -> None:
        if self.upstream:
            self.upstream.shut()
        elif not self.gap:
            self.hang_up()


class RequestOrder:
    """Holds a client's request back until the program has sent the answers that preceded it in the recording.

    The client may have waited for those answers on another connection, and its request may depend on them.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self._unanswered: dict[int, int] = {}  # by exchange: the id of the input that ended its answer
        self._earliest: int | None = None
        self._last_answer = 0  # when the fork last answered
        self._last_recorded_answer = 0
        self._slowest = 0  # the longest that the parent took to answer

    def expect_answer(self, exchange: Exchange) -> None:
        """Note an exchange that the program has yet to answer."""
        if self.context.unseen(exchange.reply.segments):
            self._unanswered[id(exchange)] = exchange.reply.segments[-1].id
            answered, self._earliest = exchange.reply.segments[-1].micros, None
            self._last_recorded_answer = max(self._last_recorded_answer, answered)
            self._slowest = max(self._slowest, answered - exchange.asked if exchange.request.message else 0)

    def mark_answered(self, exchange: Exchange) -> None:
        """Note that an exchange is over, so that later requests no longer wait for it."""
        if self._unanswered.pop(id(exchange), None) is not None:
            self._earliest, self._last_answer = None, self.context.now()
            self.context.changed()

    def delayed(self, due: int, input_id: int) -> int:
        """Return when a request or a connection arrives that the parent got in this input, and that is due at `due`.

        It waits for the earlier answers as long as the program keeps giving some, so that a slower fork is not flooded.
        """
        return max(due, self._last_answer) + self._slowest + GRACE_MICROS if self._owes_answer(input_id) else due

    def holds_signal_until(self, input_id: int) -> int:
        """Return the time until which a signal must wait that the parent got before this input, or 0 if it need not.

        A server is told to stop only once it has answered what its parent had, or has answered nothing for a long time.
        """
        latest = max(self._last_answer, self._last_recorded_answer)
        return latest + _PATIENCE_MICROS if self._owes_answer(input_id) else 0

    def _owes_answer(self, before: int) -> bool:
        if self._earliest is None and self._unanswered:
            self._earliest = min(self._unanswered.values())
        return self._earliest is not None and self._earliest < before


class Client(Connection):
    """A connection from a recorded client, which sends each request once the program has answered the one before."""

    connected = True

    def __init__(self, context: Context, channel: Channel, script: list[Exchange], order: RequestOrder) -> None:
        super().__init__(context, channel)
        self._recorded = channel
        self._order = order
        self._script = list(script)
        self._answer = bytearray()
        self._response: http.Message | None = None
        self._gives_up: int | None = None

    def begin(self) -> None:
        """Start a new connection, by queuing the first request."""
        self.awaits_handshake = bool(self._script) and self._script[0].secure
        self._ask(self.context.now() - self._recorded.opened.micros)

    def resume(self, secure: bool) -> None:
        """Continue a connection that was open when simulating began, from its first unfinished exchange."""
        script = self._script
        while (
            script
            and script[0].reply.segments
            and not self.context.unseen(script[0].request.segments + script[0].reply.segments)
        ):
            del script[0]
        self.awaits_handshake = bool(script) and script[0].secure and not secure
        self._ask(0, resuming=True)
        if script:
            self._answer += self.context.seen(script[0].reply.segments)

    def _ask(self, shift: int, resuming: bool = False) -> None:
        end = self._recorded.end
        if self._script:
            request, reply = self._script[0].request, self._script[0].reply
            self.deliver(self.context.unseen(request.segments) if resuming else request.segments, shift)
            if request.message and request.message.end is None and not end:
                self.gap = (
                    self.context.now() + GRACE_MICROS,
                    f"the recorded program never read the rest of {excerpt(request.data)}",
                )
            if reply.segments and not (reply.message and reply.message.end is None):
                return
        if end:  # the client left without waiting for the end of an answer, or had no more to ask
            self.hang_up(end.micros + shift, end)

    def write(self, data: bytes, address: Any) -> None:
        self._answer += data
        while self._script and self._answer and (length := self._answered(self._script[0])):
            self._go_on(length)

    def _answered(self, exchange: Exchange) -> int | None:
        """The length of the program's answer, once it is whole."""
        if request := exchange.request.message:
            try:
                self._response = self._response or http.response_at(self._answer, 0, request)
                response = self._response
                if response and response.status < 200 and response.status != 101:
                    self._response = None
                return response.end if response and response.advance(self._answer) else None
            except http.NotHttp:
                return len(self._answer)
        if len(self._answer) < len(exchange.reply.data) and exchange.reply.data.startswith(self._answer):
            self._gives_up = self.context.now() + GRACE_MICROS
            self.context.changed()
            return None
        return len(self._answer)

    def _go_on(self, length: int) -> None:
        done = self._script.pop(0)
        self._order.mark_answered(done)
        del self._answer[:length]
        self._response = self._gives_up = None
        self._ask(self.context.now() - (done.reply.segments or done.request.segments)[-1].micros)

    def refresh(self) -> None:
        if self._gives_up is not None and self._gives_up <= self.context.now():
            self._go_on(len(self._answer))

    def due(self) -> int | None:
        due = super().due()
        if due is not None and self.arrivals and self._script and self._script[0].request.segments:
            return self._order.delayed(due, self._script[0].request.segments[0].id)
        return due

    def wake(self) -> int | None:
        due = self.due()
        return self._gives_up if due is None else due

    def shut(self) -> None:
        self.hang_up()
        while self._script:
            self._order.mark_answered(self._script.pop())

    close = shut
