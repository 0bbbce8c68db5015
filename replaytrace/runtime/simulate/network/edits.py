"""Implements `fork --input` for HTTP, by replacing the whole body of the message that the input was a part of."""

from __future__ import annotations

import sys

from replaytrace.runtime.capture.network.recorded import recorded_traffic
from replaytrace.runtime.core import journal
from replaytrace.wire import http
from replaytrace.wire.exchanges import Exchange, Part, is_served, message_with

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# The new messages, by the number of the socket and the position of the exchange on it.
replacements: dict[tuple[int, int], bytes] = {}


def edit(input_id: int, evaluate: Callable[[bytes | None], object]) -> bool:
    """Let `evaluate` compute a new body from the old one. Return False if the input is no part of a message."""
    if (found := message_with(recorded_traffic(), input_id)) is None:
        return False
    channel, index, part = found
    assert part.message
    replacements[channel.number, index] = http.reframed(part.message, _new_body(part.message, part.data, evaluate))
    # The new message may need more or fewer reads than the recorded one.
    journal.simulate_at(part.segments[0].id)
    return True


def _new_body(message: http.Message, data: bytes, evaluate: Callable[[bytes | None], object]) -> bytes:
    modules = set(sys.modules)
    try:
        return _as_body(evaluate(http.decoded_body(message, data)))
    finally:  # the program must find these unimported, as it did when it was recorded
        for name in set(sys.modules) - modules:
            del sys.modules[name]


def _as_body(value: object) -> bytes:
    if isinstance(value, (dict, list)):
        import json

        value = json.dumps(value)
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, (bytes, bytearray)):
        return bytes(value)
    raise TypeError(f"an HTTP body must be bytes, text, or a dict or list for JSON, not {type(value).__name__}")


def applied(script: list[Exchange], messages: dict[tuple[int, int], bytes]) -> list[Exchange]:
    """Put the edited `messages` in the place of the recorded ones in a connection's exchanges, and return those."""
    for index, exchange in enumerate(script):
        data = messages.get((exchange.channel.number, index))
        if data is None:
            continue
        if is_served(exchange.channel):
            exchange.request = Part([exchange.request.segments[0].holding(data)], http.request_at(data))
        else:
            assert exchange.request.message
            message = http.response_at(data, 0, exchange.request.message)
            exchange.reply = Part([exchange.reply.segments[0].holding(data)], message)
    return script
