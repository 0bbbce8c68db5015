"""The events stream: inputs and notes, found without decoding what they carry."""

from __future__ import annotations

import functools
import re
import reprlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from replaytrace.log._decoder import Malformed, scan_events, unpack_all, unpack_at
from replaytrace.log.chunks import Chunk, DamagedError
from replaytrace.log.model import Failure, Input, Location, Note, TestRun
from replaytrace.log.text import printable, shorten
from replaytrace.wire import network


class _Indexed(NamedTuple):
    chunk: Chunk
    first_input: int
    inputs: memoryview[int]
    """Step, name and offset of each."""
    names: list[str]
    notes: dict[str, bytes]


class Events:
    """Everything up to the first damage, which is passed to `report`."""

    def __init__(self, chunks: list[Chunk], report: Callable[[str], None]) -> None:
        self._report = report
        self._payload = functools.lru_cache(2)(Chunk.payload)
        self._indexed: list[_Indexed] = []
        self.input_count = 0
        for chunk in chunks:
            try:
                inputs, names, notes = scan_events(self._payload(chunk))
            except (Malformed, DamagedError) as error:
                self._damaged(chunk, error)
                break
            self._indexed.append(_Indexed(chunk, self.input_count, memoryview(inputs).cast("q"), names, notes))
            self.input_count += len(inputs) // 24

    def _damaged(self, chunk: Chunk, error: Exception) -> None:
        self._report((error if isinstance(error, DamagedError) else DamagedError(chunk.where, error)).problem)

    def all(self) -> Iterator[tuple[Any, ...]]:
        for indexed in self._indexed:
            try:
                yield from unpack_all(self._payload(indexed.chunk))
            except Malformed as error:
                self._damaged(indexed.chunk, error)
                return

    def notes(self, names: tuple[str, ...]) -> Iterator[Note]:
        for indexed in self._indexed:
            wanted = b"".join(offsets for name, offsets in indexed.notes.items() if not names or name in names)
            try:
                for offset in sorted(memoryview(wanted).cast("q")):
                    yield Note(*unpack_at(self._payload(indexed.chunk), offset)[1:])
            except Malformed as error:
                self._damaged(indexed.chunk, error)
                return

    def inputs(self, names: tuple[str, ...], start: int, stop: int | None) -> Iterator[Input]:
        for chunk, first, rows, known, _ in self._indexed:
            wanted = {i for i, name in enumerate(known) if not names or name in names or name.split(".")[0] in names}
            count = len(rows) // 3 if stop is None else min(len(rows) // 3, stop - first)
            try:
                for row in range(max(start - first, 0), count if wanted else 0):
                    if rows[3 * row + 1] in wanted:
                        _, step, _, micros, name, key, sent, ok, result = unpack_at(
                            self._payload(chunk), rows[3 * row + 2]
                        )
                        yield Input(first + row, step, micros, name, key, sent, bool(ok), result)
            except Malformed as error:
                self._damaged(chunk, error)
                return

    def input_steps(self) -> bytes:
        return b"".join(indexed.inputs[::3].tobytes() for indexed in self._indexed)

    def note_count(self, name: str) -> int:
        return sum(len(indexed.notes.get(name, b"")) for indexed in self._indexed) // 8

    def input_kinds(self) -> dict[str, int]:
        """How many inputs there are of each kind."""
        import collections

        counts = collections.Counter[str]()
        for indexed in self._indexed:
            for name, count in collections.Counter(indexed.inputs[1::3]).items():
                counts[indexed.names[name].partition(".")[0]] += count
        return dict(counts.most_common())


def field[T](payload: Any, name: str, default: T) -> T:
    """A field of a note, if it has the type of the default."""
    value = payload.get(name) if isinstance(payload, dict) else None
    if isinstance(value, int) and value.bit_length() > 62:
        return default
    return value if isinstance(value, type(default)) else default


def _origin(payload: Any) -> int | None:
    step = field(payload, "step", -1)
    return step if step >= 0 else None


def read_tests(notes: Iterator[Note]) -> list[TestRun]:
    tests: dict[str, TestRun] = {}
    for note in notes:
        id, outcome = field(note.payload, "id", ""), field(note.payload, "outcome", "")
        first, end = field(note.payload, "first_step", note.step), field(note.payload, "end_step", note.step)
        before = tests.get(id)
        if before is not None and field(note.payload, "phase", "") != "call":
            first = before.first_step
        if before is not None and (before.outcome == "failed" or outcome not in ("failed", "skipped")):
            outcome = before.outcome if before.outcome in ("failed", "skipped") else outcome
            tests[id] = TestRun(id, outcome, first, end, before.type, before.message, before.step)
        elif outcome == "failed":
            kind, message = field(note.payload, "type", ""), field(note.payload, "message", "")
            tests[id] = TestRun(id, outcome, first, end, kind, message, _origin(note.payload))
        else:
            tests[id] = TestRun(id, outcome, first, end)
    return list(tests.values())


def read_uncaught(notes: Iterator[Note], last_writes: Iterator[Input]) -> list[Failure]:
    failures = []
    for note in notes:
        places = []
        for entry in field(note.payload, "traceback", ()) or field(note.payload, "traceback", list[Any]()):
            match entry:
                case [str(file), int(line), str(function)]:
                    places.append(Location(file, line, function))
        kind, message = field(note.payload, "type", ""), field(note.payload, "message", "")
        thread = field(note.payload, "thread", 0)
        if thread == 0:
            message = _printed_message(kind, message, last_writes)
        failures.append(Failure(kind, message, _origin(note.payload), thread, tuple(places)))
    return failures


def _printed_message(kind: str, message: str, writes: Iterator[Input]) -> str:
    """The recorder runs no `__str__` of the program's, but Python did when it printed the traceback."""
    data = b"".join(write.sent for write in writes if write.key == 2 and isinstance(write.sent, bytes))
    text = re.sub(r"\x1b\[[0-9;]*m", "", data[-100_000:].decode("utf-8", "replace"))
    for line in reversed(text.rpartition("Traceback (most recent call last):")[2].splitlines()):
        name, colon, printed = line.partition(": ")
        if colon and " " not in name and f".{name}".endswith(f".{kind}"):
            ours = message.encode("utf-8", "backslashreplace").decode()
            return message if ours.startswith(printed) else printed
    return message


class _Brief(reprlib.Repr):
    def repr_bytes(self, data: bytes, level: int) -> str:
        return repr(data) if len(data) <= 60 else f"{data[:60]!r}… ({len(data):,} bytes)"

    def repr_int(self, number: int, level: int) -> str:
        return repr(number) if number.bit_length() <= 256 else f"… (an integer of {number.bit_length():,} bits)"

    def repr_str(self, text: str, level: int) -> str:
        return repr(text) if len(text) <= 160 else f"{text[:160]!r}…"


_BRIEF = _Brief(maxlevel=3, fillvalue="…")


def brief(data: Any) -> str:
    """Plain data as a short repr."""
    return repr(data) if type(data) is float or data is None else _BRIEF.repr(data)


def summarize(input: Input) -> str:
    key = () if input.key is None else input.key if isinstance(input.key, tuple) else (input.key,)
    if input.kind in network.TRAFFIC_KINDS and len(key) > 1:
        key = (network.SocketKey(*key[:2]).label,)  # The peer says more than a socket's number or a buffer's size.
    text = f"{input.name}({', '.join(map(brief, key[:8]))})"
    if input.sent is not None:
        text += f" sent {brief(input.sent)}"
    match input.result:
        case (str(), str(name), tuple(arguments), _) if not input.ok:
            outcome = f"raised {name}({', '.join(map(brief, arguments[:8]))})"
        case result:
            outcome = f"{'→' if input.ok else 'raised'} {brief(result)}"
    return printable(shorten(f"{shorten(text, 240)} {outcome}", 400))
