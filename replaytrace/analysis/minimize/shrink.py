"""Shrinks bytes while a test holds: by JSON members, CSV rows and lines, then by words and single bytes."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

type FirstFailing = Callable[[Iterator[bytes]], int | None]
"""Tries candidates in order, and returns the position of the first that still fails, or None."""


def shrink(data: bytes, first_failing: FirstFailing) -> bytes:
    """Return the smallest form of `data` that was found to fail."""
    data = _by_members(data, first_failing)
    for split in (_rows, _lines, _words, _characters):
        data = b"".join(remove_parts(split(data), b"".join, first_failing))
    return data


def remove_parts[T](parts: list[T], join: Callable[[list[T]], bytes], first_failing: FirstFailing) -> list[T]:
    """Remove ever shorter runs of parts, as delta debugging does, until no single part can go."""
    size = len(parts)
    while size:
        start, count = 0, len(parts)
        while start < len(parts):
            starts = range(start, len(parts), size)
            found = first_failing(join(parts[:at] + parts[at + size :]) for at in starts)
            if found is None:
                break
            start = starts[found]
            parts = parts[:start] + parts[start + size :]
        # Once one part is gone, another that was needed only for its sake can go too.
        size = 1 if size == 1 and len(parts) < count else min(len(parts), (size + 1) // 2) * (size > 1)
    return parts


def _by_members(data: bytes, first_failing: FirstFailing) -> bytes:
    """Remove the items and members of a JSON document, from the outside in. Other data is returned as it is."""
    try:
        document = json.loads(data)
        compact = _dump(document)
    except (ValueError, RecursionError):
        return data
    if not isinstance(document, list | dict) or (compact != data and first_failing(iter([compact])) is None):
        return data
    pending: list[Any] = [document]
    for holder in pending:  # The list grows as it is walked.

        def keep(members: list[Any], holder: Any = holder) -> bytes:
            holder.clear()
            (holder.update if isinstance(holder, dict) else holder.extend)(members)
            return _dump(document)

        keep(remove_parts(list(holder.items() if isinstance(holder, dict) else holder), keep, first_failing))
        pending += [
            one for one in (holder.values() if isinstance(holder, dict) else holder) if isinstance(one, list | dict)
        ]
    return min(_dump(document), data, key=len)


def _dump(document: object) -> bytes:
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()


def _lines(data: bytes) -> list[bytes]:
    return data.splitlines(keepends=True)


def _rows(data: bytes) -> list[bytes]:
    """Split into CSV rows, each of which is one line or, with a line break inside quotes, several."""
    lines, ends = _lines(data), [0]
    reader = csv.reader(line.decode("latin-1") for line in lines)
    with suppress(csv.Error):
        ends += (reader.line_num for _ in reader)
    return _between(lines, [*ends, len(lines)])


def _between(lines: Sequence[bytes], ends: Sequence[int]) -> list[bytes]:
    return [b"".join(lines[start:end]) for start, end in zip(ends, ends[1:], strict=False) if end > start]  # noqa: RUF007


def _words(data: bytes) -> list[bytes]:
    return re.findall(rb"[\w\x80-\xff]+|.", data, re.DOTALL)


def _characters(data: bytes) -> list[bytes]:
    """Split into single bytes, but keep each character of UTF-8 whole."""
    return [character.encode(errors="surrogateescape") for character in data.decode(errors="surrogateescape")]
