"""Puts a recorded input into one short line of text."""

import reprlib
from typing import Any

from replaytrace.log.text import printable, shorten
from replaytrace.wire import network
from replaytrace.wire.databases import without_password


class _Brief(reprlib.Repr):
    def repr_bytes(self, data: bytes, level: int) -> str:
        return repr(data) if len(data) <= 60 else f"{data[:60]!r}… ({len(data):,} bytes)"

    def repr_int(self, number: int, level: int) -> str:
        return repr(number) if number.bit_length() <= 256 else f"… (an integer of {number.bit_length():,} bits)"

    def repr_str(self, text: str, level: int) -> str:
        return repr(text) if len(text) <= 160 else f"{text[:160]!r}…"


_BRIEF = _Brief(maxlevel=3, fillvalue="…")


def brief(data: Any) -> str:
    """Return a short repr of plain data."""
    return repr(data) if type(data) is float or data is None else _BRIEF.repr(data)


def summarize(name: str, key: Any, sent: Any, ok: bool, result: Any) -> str:
    """Describe an input in one line: the call, what it sent, and what it returned or raised."""
    key = () if key is None else key if isinstance(key, tuple) else (key,)
    if name.partition(".")[0] in network.TRAFFIC_KINDS and len(key) > 1:
        key = (network.SocketKey(*key[:2]).label,)  # The peer says more than a socket's number or a buffer's size.
        sent = without_password(sent) if isinstance(sent, bytes) else sent
    text = f"{name}({', '.join(map(brief, key[:8]))})"
    if sent is not None:
        text += f" sent {brief(sent)}"
    match result:
        case (str(), str(error), tuple(arguments), _) if not ok:
            outcome = f"raised {error}({', '.join(map(brief, arguments[:8]))})"
        case _:
            outcome = f"{'→' if ok else 'raised'} {brief(result)}"
    return printable(shorten(f"{shorten(text, 240)} {outcome}", 400))
