"""Splits a channel into requests and their replies: by HTTP's framing where it applies, else at each change of
direction.
"""

from __future__ import annotations

from replaytrace.wire import http
from replaytrace.wire.traffic import STREAM, Channel, Segment, Traffic


class Part:
    """One direction of an exchange: its bytes, and the inputs that carried them."""

    __slots__ = ("data", "message", "segments")

    def __init__(self, segments: list[Segment], message: http.Message | None = None) -> None:
        self.segments = segments
        self.data = b"".join(segment.data for segment in segments)
        self.message = message


class Exchange:
    """A request and its reply. A greeting has an empty request. Offsets in the messages count from their part."""

    __slots__ = ("channel", "last", "reply", "request")

    def __init__(self, channel: Channel, request: Part, reply: Part) -> None:
        self.channel = channel
        self.request = request
        self.reply = reply
        self.last = False

    @property
    def asked(self) -> int:
        """When the request was complete, in microseconds."""
        if self.request.segments:
            return self.request.segments[-1].micros
        return (self.channel.dialed or self.channel.opened).micros

    @property
    def secure(self) -> bool:
        session = self.channel.session
        return bool(session and (self.request.segments or self.reply.segments)[0].id > session.opened.id)


class _Direction:
    """The segments that went one way, handed out by length."""

    def __init__(self, channel: Channel, outgoing: bool) -> None:
        self.left = [segment for segment in reversed(channel.segments) if segment.outgoing is outgoing]
        self.stream = channel.stream(outgoing)
        self.offset = 0

    def take(self, end: int | None) -> list[Segment]:
        """The segments up to that offset, or all that are left, cutting one in two if need be."""
        end = len(self.stream) if end is None else end
        taken = []
        while self.offset < end:
            segment = self.left.pop()
            if len(segment.data) > end - self.offset:
                self.left.append(segment.holding(segment.data[end - self.offset :]))
                segment = segment.holding(segment.data[: end - self.offset])
            taken.append(segment)
            self.offset += len(segment.data)
        return taken


def exchanges(channel: Channel) -> list[Exchange]:
    """Return a channel's exchanges in order."""
    served = is_served(channel)
    asks, answers = _Direction(channel, not served), _Direction(channel, served)
    found = _http_exchanges(channel, asks, answers) if channel.kind == STREAM else []
    found += _turns(channel, sorted(asks.left + answers.left, key=lambda segment: segment.id), not served)
    if found:
        found[-1].last = True
    return found


def message_with(traffic: Traffic, input_id: int) -> tuple[Channel, int, Part] | None:
    """Return the channel, the index of the exchange, and the received HTTP message of which an input is a piece."""
    for channel in traffic.channels.values():
        if any(segment.id == input_id for segment in channel.segments):
            for index, exchange in enumerate(exchanges(channel)):
                part = exchange.request if is_served(channel) else exchange.reply
                if part.message and any(segment.id == input_id for segment in part.segments):
                    return channel, index, part
    return None


def is_served(channel: Channel) -> bool:
    """Whether the program is the server on this channel, so that the other side makes the requests."""
    if channel.listener or channel.dialed:
        return channel.listener is not None
    return bool(channel.segments) and not channel.segments[0].outgoing


def _http_exchanges(channel: Channel, asks: _Direction, answers: _Direction) -> list[Exchange]:
    found: list[Exchange] = []
    ended = channel.end is not None or (channel.listener is not None and channel.closed is not None)
    while True:
        try:
            request = http.request_at(asks.stream, asks.offset)
            if request is None:
                return found
            response = http.response_at(answers.stream, answers.offset, request, ended)
        except http.NotHttp:
            return found
        asked, answered = Part(asks.take(request.end)), Part(answers.take(response.end if response else None))
        asked.message = http.request_at(asked.data)
        answered.message = http.response_at(answered.data, 0, request, ended)
        found.append(Exchange(channel, asked, answered))
        if response and response.status == 101:
            return found


def _turns(channel: Channel, segments: list[Segment], asking: bool) -> list[Exchange]:
    turns: list[tuple[list[Segment], list[Segment]]] = []
    for segment in segments:
        is_request = segment.outgoing is asking
        if not turns or (is_request and (turns[-1][1] or channel.kind != STREAM)):
            turns.append(([], []))
        turns[-1][0 if is_request else 1].append(segment)
    return [Exchange(channel, Part(request), Part(reply)) for request, reply in turns]
