"""The HTTP exchanges in a recording's socket and TLS inputs."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass

from replaytrace.analysis.timeline.events import HttpExchange
from replaytrace.log.text import count, size_text
from replaytrace.log.trace import Trace
from replaytrace.wire import http
from replaytrace.wire.commands import Conversation
from replaytrace.wire.databases import conversation
from replaytrace.wire.exchanges import Exchange, Part, exchanges, is_served
from replaytrace.wire.network import TRAFFIC_KINDS, label
from replaytrace.wire.traffic import Channel, Traffic, error_name


@dataclass(frozen=True)
class Located:
    """An exchange, with the ids and times of the inputs at which it began and ended."""

    exchange: HttpExchange
    first_id: int
    last_id: int
    start_micros: int
    end_micros: int
    editable_id: int | None


def _channels(trace: Trace) -> list[Channel]:
    # A socket pair stays within the program, as an event loop's does.
    return [channel for channel in Traffic(trace.inputs(*TRAFFIC_KINDS)).channels.values() if not channel.twin]


def read_exchanges(trace: Trace) -> tuple[list[Located], list[Conversation], list[str]]:
    """The HTTP exchanges, the connections to databases, and a notice for each peer whose traffic is something else."""
    found: list[Located] = []
    conversations: list[Conversation] = []
    other: Counter[str] = Counter()
    for channel in _channels(trace):
        if channel.refusal:
            found.append(_refused(channel))
        if recorded := conversation(channel):
            conversations.append(recorded)
            continue
        for exchange in exchanges(channel):
            if exchange.request.message:
                found.append(_locate(exchange, exchange.request.message))
            else:
                peer = f"clients of {label(channel.local)}" if is_served(channel) else _peer(exchange)
                other[peer] += len(exchange.request.data) + len(exchange.reply.data)
    notices = [
        f"{size_text(size)} exchanged with {peer} is not HTTP/1, and is not shown" for peer, size in other.items()
    ]
    if len(notices) > 5:
        notices[5:] = [f"The same goes for {count(len(notices) - 5, 'more peer')}"]
    return sorted(found, key=lambda located: located.first_id), conversations, notices


def outgoing(trace: Trace) -> list[HttpExchange | bytes]:
    """What the program sent, in order: HTTP requests and the answers it served, and the bytes of all else."""
    sent: list[tuple[int, HttpExchange | bytes]] = []
    for channel in _channels(trace):
        for exchange in exchanges(channel):
            part = exchange.reply if is_served(channel) else exchange.request
            if part.segments:
                request = exchange.request.message
                sent.append((part.segments[0].id, _locate(exchange, request).exchange if request else part.data))
    return [item for _, item in sorted(sent, key=lambda pair: pair[0])]


def _peer(exchange: Exchange) -> str:
    first = (exchange.request.segments or exchange.reply.segments)[0]
    return label(exchange.channel.peer or first.address or "an inherited socket")


def _refused(channel: Channel) -> Located:
    assert channel.refusal and channel.dialed
    code, entry = channel.refusal
    error = os.strerror(code) if code > 0 else error_name(entry)
    exchange = HttpExchange("connect", label(channel.peer), (), b"", None, (), b"", error=error)
    return Located(exchange, channel.dialed.id, entry.id, channel.opened.micros, entry.micros, None)


def _locate(exchange: Exchange, request: http.Message) -> Located:
    channel, response = exchange.channel, exchange.reply.message
    served = is_served(channel)
    request_body, reply_body = _body(exchange.request), _body(exchange.reply)
    error = None
    if response is None or response.end is None:
        cause = channel.timed_out or channel.end
        if cause and not cause.ok:
            error = error_name(cause)
        elif response is None:
            error = "the connection closed" if cause else "no reply"
        elif cause:
            error = "the connection closed before the body was complete"
    if reply_body is None or request_body is None:
        error = "its compression could not be undone (brotli needs the brotli package, 1.2 or later)"
    decoded = HttpExchange(
        method=request.words[0].decode(),
        url=http.url(request, exchange.secure, label(channel.local if served else channel.peer)),
        request_headers=_headers(request),
        request_body=request_body or b"",
        status=response.status if response else None,
        response_headers=_headers(response) if response else (),
        response_body=reply_body or b"",
        served=served,
        error=error,
    )
    first = exchange.request.segments[0]
    last = exchange.reply.segments[-1] if exchange.reply.segments else channel.last
    incoming = exchange.request if served else exchange.reply
    editable = incoming.segments[0].id if incoming.message else None
    return Located(decoded, first.id, last.id, first.micros, last.micros, editable)


def _body(part: Part) -> bytes | None:
    return http.decoded_body(part.message, part.data) if part.message else b""


def _headers(message: http.Message) -> tuple[tuple[str, str], ...]:
    return tuple((name.decode("latin-1"), value.decode("latin-1")) for name, value in message.headers)
