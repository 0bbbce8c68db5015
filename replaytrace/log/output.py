"""Lays what reached the terminal to the steps that printed it.

A stream's buffer is written long after the `print`, often at exit. So the written bytes are the truth about what was
shown, and the `print` annotations say when: text that no annotation accounts for belongs to the step that wrote it.
"""

from __future__ import annotations

import codecs
import collections
import itertools
from collections.abc import Iterable, Iterator

from replaytrace.log.model import Annotation, Input, Output
from replaytrace.wire import files

_STREAMS = {1: "stdout", 2: "stderr"}


class _Stream:
    def __init__(self, name: str) -> None:
        self.name = name
        self.pending = collections.deque[tuple[int, str]]()
        self.pieces: list[tuple[int, str]] = []
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")

    def printed(self, step: int, text: str) -> None:
        """Queue text that a step printed and that has not been written yet."""
        if self.pending and self.pending[-1][0] == step and len(self.pending[-1][1]) < 4096:
            text = self.pending.pop()[1] + text
        if text:
            self.pending.append((step, text))

    def written(self, step: int, data: bytes, final: bool = False) -> None:
        text, at = self._decoder.decode(data, final), 0
        while at < len(text) and self.pending:
            origin, printed = self.pending[0]
            if text.startswith(printed, at):
                self.pieces.append(self.pending.popleft())
                at += len(printed)
            elif len(text) - at < len(printed) and printed.startswith(text[at:]):
                self.pieces.append((origin, text[at:]))
                self.pending[0] = origin, printed[len(text) - at :]
                at = len(text)
            elif not printed.isspace() and (found := text.find(printed, at)) >= 0:
                self.pieces.append((step, text[at:found]))
                at = found
            elif not self._skip_lost(text, at):
                break
        if at < len(text):
            self.pieces.append((step, text[at:]))

    def _skip_lost(self, text: str, at: int) -> bool:
        """Drop the prints that never came out as they were, because they were captured or encoded otherwise."""
        for count, (_, printed) in enumerate(itertools.islice(self.pending, 64)):
            if count and not printed.isspace() and text.find(printed, at) >= 0:
                for _ in range(count):
                    self.pending.popleft()
                return True
        # Or they are all lost but the latest, which is what has just been flushed.
        if len(self.pending) > 64 and text.endswith(self.pending[-1][1]):
            self.pending = collections.deque([self.pending[-1]])
            return text.find(self.pending[0][1], at) >= 0
        return False


def read_output(events: Iterable[Input | Annotation], complete: bool) -> list[Output]:
    """Match the bytes written to stdout and stderr with the steps that printed them."""
    streams = {number: _Stream(name) for number, name in _STREAMS.items()}
    children: list[Output] = []
    step = -1
    for event in events:
        step = event.step
        match event:
            case Annotation(payload=[1 | 2 as number, str(text)]):
                streams[number].printed(step, text)
            case Input(name=files.OUTPUT_WRITE, key=1 | 2 as number, sent=bytes(data), ok=True):
                streams[number].written(step, data[: event.result] if type(event.result) is int else data)
            case Input(name=files.OUTPUT_CHILDREN, ok=True, result=[*pairs]):
                children += _from_children(step, pairs)
    found = []
    for stream in streams.values():
        stream.written(step, b"", final=True)
        for origin, pieces in itertools.groupby(stream.pieces, key=lambda piece: piece[0]):
            if text := "".join(piece[1] for piece in pieces):
                found.append(Output(origin, stream.name, text))
        if not complete:
            found += [Output(origin, stream.name, text, flushed=False) for origin, text in stream.pending]
    return sorted(found + children, key=lambda output: output.step)


def _from_children(step: int, pairs: list[object]) -> Iterator[Output]:
    for pair in pairs:
        match pair:
            case [1 | 2 as number, bytes(data)] if data:
                yield Output(step, _STREAMS[number], data.decode("utf-8", "surrogateescape"))
