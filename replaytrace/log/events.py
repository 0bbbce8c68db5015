"""The events stream: inputs and annotations, found without decoding what they carry."""

from __future__ import annotations

import bisect
import functools
import re
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from typing import Any, NamedTuple

from replaytrace.log._decoder import Malformed, join_writes, scan_events, unpack_all, unpack_at
from replaytrace.log.chunks import Chunk, DamagedError
from replaytrace.log.model import Annotation, Failure, Input, Location, TestRun
from replaytrace.wire.files import OUTPUT_WRITE


class _Indexed(NamedTuple):
    chunk: Chunk
    first_input: int
    inputs: memoryview[int]
    """Step, name and offset of each."""
    names: list[str]
    annotations: dict[str, bytes]


class Events:
    """Everything up to the first damage, which is passed to `report`."""

    def __init__(self, chunks: list[Chunk], report: Callable[[str], None]) -> None:
        self._report = report
        self._payload = functools.lru_cache(2)(Chunk.payload)
        self._indexed: list[_Indexed] = []
        self.input_count = 0
        for chunk in chunks:
            try:
                inputs, names, annotations = scan_events(self._payload(chunk))
            except (Malformed, DamagedError) as error:
                self._damaged(chunk, error)
                break
            self._indexed.append(_Indexed(chunk, self.input_count, memoryview(inputs).cast("q"), names, annotations))
            self.input_count += len(inputs) // 24

    def _damaged(self, chunk: Chunk, error: Exception) -> None:
        self._report((error if isinstance(error, DamagedError) else DamagedError(chunk.where, error)).problem)

    def all(self) -> Iterator[tuple[Any, ...]]:
        """Yield every event as it is stored."""
        for indexed in self._indexed:
            try:
                yield from unpack_all(self._payload(indexed.chunk))
            except Malformed as error:
                self._damaged(indexed.chunk, error)
                return

    def annotations(self, names: tuple[str, ...], first_chunk: int = 0) -> Iterator[Annotation]:
        """Yield the annotations with these names, or all of them, in order."""
        for indexed in self._indexed[first_chunk:]:
            wanted = b"".join(offsets for name, offsets in indexed.annotations.items() if not names or name in names)
            try:
                for offset in sorted(memoryview(wanted).cast("q")):
                    yield Annotation(*unpack_at(self._payload(indexed.chunk), offset)[1:])
            except Malformed as error:
                self._damaged(indexed.chunk, error)
                return

    def inputs(self, names: tuple[str, ...], start: int, stop: int | None) -> Iterator[Input]:
        """Yield the inputs with these names or kinds, or all of them, whose ids are in the range."""
        for chunk, first, rows, known, _ in self._indexed:
            wanted = {i for i, name in enumerate(known) if not names or name in names or name.split(".")[0] in names}
            count = len(rows) // 3 if stop is None else min(len(rows) // 3, stop - first)
            try:
                payload = b""
                for row in range(max(start - first, 0), count if wanted else 0):
                    if rows[3 * row + 1] in wanted:
                        payload = payload or self._payload(chunk)
                        _, step, _, micros, name, key, sent, ok, result = unpack_at(payload, rows[3 * row + 2])
                        yield Input(first + row, step, micros, name, key, sent, bool(ok), result)
            except Malformed as error:
                self._damaged(chunk, error)
                return

    def with_output_joined(self) -> Iterator[Input]:
        """Yield every input. Consecutive writes to a standard stream may come as one, at the first one's step."""
        for chunk, first, rows, _, _ in self._indexed:
            row, index = 0, rows.tobytes()
            try:
                payload = self._payload(chunk) if rows else b""
                while row < len(rows) // 3:
                    _, step, _, micros, name, key, sent, ok, result = unpack_at(payload, rows[3 * row + 2])
                    data, end = join_writes(payload, index, row) if name == OUTPUT_WRITE else (b"", row)
                    if end > row:
                        sent, result = data, len(data)
                    yield Input(first + row, step, micros, name, key, sent, bool(ok), result)
                    row = max(end, row + 1)
            except Malformed as error:
                self._damaged(chunk, error)
                return

    def interleaved(self, kind: str, name: str) -> Iterator[Input | Annotation]:
        """Yield the inputs of a kind and the annotations with a name, in the order in which they were logged.

        Their times cannot give that order: in a rerun, an input has the recorded time and an annotation the real one.
        """
        inputs, annotations = self.inputs((kind,), 0, None), self.annotations((name,))
        for _, _, rows, known, offsets in self._indexed:
            wanted = {i for i, each in enumerate(known) if each.split(".")[0] == kind}
            places: list[tuple[int, Iterator[Input | Annotation]]] = [
                (offset, inputs) for each, offset in zip(rows[1::3], rows[2::3], strict=True) if each in wanted
            ]
            places += [(offset, annotations) for offset in memoryview(offsets.get(name, b"")).cast("q")]
            for _, source in sorted(places, key=lambda place: place[0]):
                yield from islice(source, 1)

    def first_input_from(self, step: int) -> int:
        """Return the id of the first input of that step or a later one, or else the count of inputs."""
        for indexed in self._indexed:
            if indexed.inputs and indexed.inputs[-3] >= step:
                return indexed.first_input + bisect.bisect_left(indexed.inputs[::3], step)
        return self.input_count

    def annotations_in(self, name: str, steps: range) -> Iterator[Annotation]:
        """Yield the annotations with this name that were made in a range of steps."""
        inputs = self.first_input_from(steps.start)
        earlier = [n for n, indexed in enumerate(self._indexed) if indexed.first_input < inputs]
        later = self.annotations((name,), max(earlier, default=0))
        return (each for each in takewhile(lambda each: each.step < steps.stop, later) if each.step >= steps.start)

    def input_steps(self) -> bytes:
        """Return the step of each input, as 64-bit integers."""
        return b"".join(indexed.inputs[::3].tobytes() for indexed in self._indexed)

    def annotation_count(self, name: str) -> int:
        """Count the annotations with this name, without decoding them."""
        return sum(len(indexed.annotations.get(name, b"")) for indexed in self._indexed) // 8

    def input_names(self) -> set[str]:
        """Return the names that the inputs have."""
        return {name for indexed in self._indexed for name in indexed.names}

    def input_kinds(self) -> dict[str, int]:
        """How many inputs there are of each kind."""
        import collections

        counts = collections.Counter[str]()
        for indexed in self._indexed:
            for name, count in collections.Counter(indexed.inputs[1::3]).items():
                counts[indexed.names[name].partition(".")[0]] += count
        return dict(counts.most_common())


def field[T](payload: Any, name: str, default: T) -> T:
    """A field of an annotation, if it has the type of the default."""
    value = payload.get(name) if isinstance(payload, dict) else None
    if isinstance(value, int) and value.bit_length() > 62:
        return default
    return value if isinstance(value, type(default)) else default


def _origin(payload: Any) -> int | None:
    step = field(payload, "step", -1)
    return step if step >= 0 else None


def read_tests(annotations: Iterator[Annotation]) -> list[TestRun]:
    """Merge the `test` annotations, one for each phase, into one TestRun for each test."""
    tests: dict[str, TestRun] = {}
    for annotation in annotations:
        id, outcome = field(annotation.payload, "id", ""), field(annotation.payload, "outcome", "")
        first, end = (
            field(annotation.payload, "first_step", annotation.step),
            field(annotation.payload, "end_step", annotation.step),
        )
        before = None if field(annotation.payload, "retry", False) else tests.get(id)
        if before is not None and field(annotation.payload, "phase", "") != "call":
            first = before.first_step
        if before is not None and (before.outcome == "failed" or outcome not in ("failed", "skipped")):
            outcome = before.outcome if before.outcome in ("failed", "skipped") else outcome
            tests[id] = TestRun(id, outcome, first, end, before.type, before.message, before.step)
        elif outcome == "failed":
            kind, message = field(annotation.payload, "type", ""), field(annotation.payload, "message", "")
            tests[id] = TestRun(id, outcome, first, end, kind, message, _origin(annotation.payload))
        else:
            tests[id] = TestRun(id, outcome, first, end)
    return list(tests.values())


def read_uncaught(annotations: Iterator[Annotation], last_writes: Iterator[Input]) -> list[Failure]:
    """Turn the `uncaught` annotations into failures, with the message that the traceback printed."""
    failures = []
    for annotation in annotations:
        kind, message = field(annotation.payload, "type", ""), field(annotation.payload, "message", "")
        thread = field(annotation.payload, "thread", 0)
        if thread == 0:
            message = _printed_message(kind, message, last_writes)
        failures.append(Failure(kind, message, _origin(annotation.payload), thread, _traceback(annotation.payload)))
    return failures


def task_failure(annotation: Annotation) -> Failure:
    """Turn the `task` annotation of a task that failed into a failure."""
    task = annotation.payload
    return Failure(
        field(task, "type", ""),
        field(task, "message", ""),
        _origin(task),
        field(task, "thread", 0),
        _traceback(task),
        request=field(task, "name", ""),
        first_step=field(task, "first_step", annotation.step),
        micros=annotation.micros,
    )


def _traceback(payload: Any) -> tuple[Location, ...]:
    places = []
    for entry in field(payload, "traceback", ()) or field(payload, "traceback", list[Any]()):
        match entry:
            case [str(file), int(line), str(function)]:
                places.append(Location(file, line, function))
    return tuple(places)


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
