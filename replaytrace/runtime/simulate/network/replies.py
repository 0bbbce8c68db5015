"""Finds the recorded reply to a request, whichever connection carried it."""

from __future__ import annotations

from replaytrace.runtime.simulate.network.context import Context
from replaytrace.wire import http
from replaytrace.wire.exchanges import Exchange
from replaytrace.wire.prefixes import common_length
from replaytrace.wire.traffic import Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_EXCERPT = 90


def destination(channel: Channel) -> Any:
    """Return the address that a channel talked to, or its number if the address is unknown."""
    return channel.number if channel.peer is None else channel.peer


def http_key(to: Any, secure: bool, request: http.Message, stream: bytes | bytearray) -> tuple[Any, ...]:
    """Return the key under which an HTTP request is found. With a Host header, any address of that port matches."""
    place = to[1] if isinstance(to, tuple) and request.header(b"host") else to
    return place, secure, *http.identity(request, stream)


class Replies:
    """The recorded exchanges in which the program was the client, indexed by their requests."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._by_key: dict[tuple[Any, ...], list[Exchange]] = {}
        self._raw: dict[Any, list[Exchange]] = {}
        self._used: set[int] = set()

    def add(self, exchange: Exchange) -> None:
        """Index an exchange. One whose request the fork has replayed counts as used."""
        request = exchange.request
        if not request.segments:
            return
        to = request.segments[0].address or destination(exchange.channel)
        if request.message is None:
            key = (to, exchange.secure, request.data)
            self._raw.setdefault(to, []).append(exchange)
        elif request.message.end is None:
            return
        else:
            key = http_key(to, exchange.secure, request.message, request.data)
        self._by_key.setdefault(key, []).append(exchange)
        if self.context.replayed(request.segments[-1]):
            self.use(exchange)

    def use(self, exchange: Exchange) -> Exchange:
        """Mark an exchange as used, and return it."""
        self._used.add(id(exchange))
        return exchange

    def find(self, key: tuple[Any, ...]) -> Exchange | None:
        """Return a request's first unused exchange. If all are used, a fork that is not live repeats the last."""
        candidates = self._by_key.get(key, ())
        for exchange in candidates:
            if id(exchange) not in self._used:
                return self.use(exchange)
        return candidates[-1] if candidates and not self.context.live else None

    def begins_a_request(self, to: Any, data: bytes) -> bool:
        """Whether the data is the start of a longer recorded request that is not HTTP."""
        return any(len(e.request.data) > len(data) and e.request.data.startswith(data) for e in self._raw.get(to, ()))

    def never_answers(self, to: Any) -> bool:
        """Whether this destination only ever listened, as a collector of logs or metrics does."""
        recorded = self._raw.get(to, ())
        return bool(recorded) and not any(e.reply.segments or e.channel.timed_out for e in recorded)

    def difference(self, key: tuple[Any, ...]) -> str:
        """Say how an HTTP request differs from the recorded one that is most like it."""
        similar = [other for other in self._by_key if len(other) == len(key) and other[:4] == key[:4]]
        if not similar:
            return "it has no request for that method and address"
        for other in similar:
            if other[5] == key[5]:
                names = sorted({name.decode("latin-1") for name, _ in set(other[4]) ^ set(key[4])})
                return f"the recorded request differs in the header {', '.join(names)}"
        shared, body = max((common_length(other[5], key[5]), other[5]) for other in similar)
        start = max(shared - _EXCERPT // 3, 0)
        was, now = (text[start : start + _EXCERPT].decode(errors="replace") for text in (body, key[5]))
        return f"the recorded requests have other bodies. From byte {start}, the nearest has `{was}`, and this `{now}`"
