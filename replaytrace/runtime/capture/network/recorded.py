"""The parent recording's network traffic, which only a fork reads."""

from __future__ import annotations

from replaytrace.runtime.core import journal
from replaytrace.wire.exchanges import exchanges
from replaytrace.wire.network import SOCKET, TLS
from replaytrace.wire.traffic import Traffic

_traffic: Traffic | None = None


def recorded_traffic() -> Traffic:
    """Return the parent's traffic, reading it from the log on the first call."""
    global _traffic
    if _traffic is None:
        _traffic = Traffic(sorted([*journal.recorded(SOCKET), *journal.recorded(TLS)], key=lambda entry: entry.id))
    return _traffic


def carried_http(number: int) -> bool:
    """Whether the parent's socket with this number carried an HTTP request."""
    channel = recorded_traffic().channels.get(number)
    return channel is not None and any(exchange.request.message for exchange in exchanges(channel))
