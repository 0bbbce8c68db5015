"""Puts a recorded input into one short line of text."""

import os
import reprlib
from typing import Any

from replaytrace.log.text import printable, shorten
from replaytrace.wire import files, network
from replaytrace.wire.databases import without_password
from replaytrace.wire.status import MODE, REGULAR, SIZE


class _Brief(reprlib.Repr):
    def repr_bytes(self, data: bytes, level: int) -> str:
        return repr(data) if len(data) <= 60 else f"{data[:60]!r}… ({len(data):,} bytes)"

    def repr_int(self, number: int, level: int) -> str:
        return repr(number) if number.bit_length() <= 256 else f"… (an integer of {number.bit_length():,} bits)"

    def repr_str(self, text: str, level: int) -> str:
        return repr(text) if len(text) <= 160 else f"{text[:160]!r}…"


_VERBS = {"stat": "check", "lstat": "check", "fstat": "check", "listdir": "list", "scandir": "list"}
_REGULAR_MODES = range(REGULAR, REGULAR + 0o10000)
_BRIEF = _Brief(maxlevel=3, fillvalue="…")


def brief(data: Any) -> str:
    """Return a short repr of plain data."""
    return repr(data) if type(data) is float or data is None else _BRIEF.repr(data)


def _about_a_file(name: str, key: tuple[Any, ...], sent: Any, ok: bool, result: Any) -> str | None:
    """Put the commonest operations on files into words. A damaged log may hold any shape, which gives None."""
    operation = files.operation_of(name)
    match key, result:
        case (str(path), *_), (str(), str(error), tuple(), _) if not ok:
            return f"could not {_VERBS.get(operation, operation)} {path}: {error}"
        case (str(path), int(flags), *_), (_, tuple(status), *_) if name == files.OPEN and len(status) > SIZE:
            if flags & os.O_ACCMODE == os.O_RDONLY:
                return f"read {path} ({brief(status[SIZE])} bytes)"
            return f"opened {path} for writing"
        case (str(path), *_), b"" | (int(), 0) if name in files.READS:
            return f"read {path} to its end"
        case (str(path), *_), (int(), int(length)) if name in files.READS:
            return f"read {length} bytes of {path}"
        case (str(path), *_), bytes(data) if name in files.READS:
            return f"read {brief(data)} from {path}"
        case (str(path), *_), int() if name in files.WRITES:
            return f"wrote {brief(sent)} to {path}"
        case (str(path), *_), tuple(status) if _VERBS.get(operation) == "check" and len(status) > SIZE:
            return f"checked {path}" + f" ({brief(status[SIZE])} bytes)" * (status[MODE] in _REGULAR_MODES)
        case (str(path), *_), tuple(names) if _VERBS.get(operation) == "list":
            return f"listed {path}: {brief(names)}"
    return None


def summarize(name: str, key: Any, sent: Any, ok: bool, result: Any) -> str:
    """Describe an input in one line: the call, what it sent, and what it returned or raised."""
    key = () if key is None else key if isinstance(key, tuple) else (key,)
    if name.startswith(files.PREFIX) and (words := _about_a_file(name, key, sent, ok, result)):
        return printable(shorten(words, 400))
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
