"""Inserts columns of numbers and text into DuckDB, which reads them where they lie."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from replaytrace.log._decoder import arrow_stream, pack_texts

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_ROW_GROUP = 122_880  # DuckDB writes whole row groups straight to the file.
_BATCH_BYTES = 24 << 20
_FORMATS = {"int32": b"i\0", "int64": b"l\0", "float64": b"g\0"}


@dataclass(frozen=True)
class Texts:
    """A column of text in UTF-8. A row lies between its own offset and the next."""

    data: bytes
    offsets: NDArray[np.int64]
    present: NDArray[np.bool_]

    @classmethod
    def of(cls, texts: list[str | None]) -> Texts:
        """Pack texts, with None for NULL. Lone surrogates are spelled out."""
        data, offsets, present = pack_texts(texts)
        return cls(data, np.frombuffer(offsets, np.int64), np.frombuffer(present, np.bool_))

    @property
    def nbytes(self) -> int:
        return int(self.offsets[-1] - self.offsets[0]) + self.offsets.nbytes

    def __len__(self) -> int:
        return len(self.present)

    def __getitem__(self, rows: slice) -> Texts:
        start, stop, _ = rows.indices(len(self))
        return Texts(self.data, self.offsets[start : stop + 1], self.present[rows])


type Column = NDArray[Any] | Texts
type Part = dict[str, Column]
"""Some rows of a table, by column."""


def insert(db: DuckDBPyConnection, table: str, parts: Sequence[Part], select: str = "*") -> None:
    """Insert what `select` makes of these parts, which have the same columns."""
    fields, batches = _fields(parts[0]), []
    for part in parts:
        rows = _length(part)
        if _fields(part) != fields or any(len(column) != rows for column in part.values()):
            raise ValueError(f"the columns for {table} differ in type or length")
        batches += [(rows, [_buffers(column) for column in part.values()])] if rows else []
    stream = arrow_stream(fields, batches)
    db.register("batch", stream)
    try:
        db.execute(f"INSERT INTO {table} SELECT {select} FROM batch")
    finally:
        db.unregister("batch")


def in_row_groups(parts: Iterable[Part]) -> Iterator[list[Part]]:
    """Group parts into batches of bounded size, in whole row groups unless their texts are too long for that."""
    held: list[Part] = []
    size = 0
    for part in parts:
        held.append(part)
        size += _size(part)
        if size >= _BATCH_BYTES:
            rows = sum(map(_length, held))
            batch, held = _split(held, rows - rows % _ROW_GROUP or rows)
            size = sum(map(_size, held))
            yield batch
    if held:
        yield held


def _split(parts: list[Part], rows: int) -> tuple[list[Part], list[Part]]:
    """Return the first so many rows, and the rest."""
    first: list[Part] = []
    rest: list[Part] = []
    for part in parts:
        if rows > 0:
            first.append({name: column[:rows] for name, column in part.items()})
        if rows < _length(part):
            rest.append({name: column[max(rows, 0) :] for name, column in part.items()})
        rows -= _length(part)
    return first, rest


def _length(part: Part) -> int:
    return len(next(iter(part.values())))


def _size(part: Part) -> int:
    return sum(column.nbytes for column in part.values())


def _fields(part: Part) -> list[tuple[bytes, bytes]]:
    return [
        (f"{name}\0".encode(), b"U\0" if isinstance(column, Texts) else _FORMATS[column.dtype.name])
        for name, column in part.items()
    ]


def _buffers(column: Column) -> tuple[Any, ...]:
    if isinstance(column, Texts):
        return np.packbits(column.present, bitorder="little"), column.offsets, column.data
    return None, np.ascontiguousarray(column)
