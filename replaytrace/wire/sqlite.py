"""The names and shapes of the inputs that come from `sqlite3` (see docs/format.md)."""

from __future__ import annotations

from replaytrace.wire.records import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SQLITE, PREFIX = "sqlite", "sqlite."  # after the prefix comes a method or an attribute of a connection or a cursor
CONNECT, FETCH, CALLBACK, ANSWER = "sqlite.connect", "sqlite.fetch", "sqlite.callback", "sqlite.answer"
STATEMENTS = ("sqlite.execute", "sqlite.executemany", "sqlite.executescript")
ROW = "sqlite.row"  # one more row for an `executemany` that takes its rows from an iterator

UNCHANGED, UNKNOWN = None, False  # in place of content: as this process last left it, and too large or unreadable


class Snapshot(Record):
    """The result of `sqlite.connect`. `content` and `wal` (the write-ahead log) are bytes or the names of blobs."""

    existed: bool
    content: Any
    wal: bytes | str


class OperationKey(Record):
    """The key of an operation on a connection (`cursor` is 0) or a cursor. A statement's `request` is its SQL."""

    database: str
    connection: int
    request: Any
    cursor: int


def database_of(key: Any) -> str:
    """Return the database in the key of any `sqlite` input: an absolute path, `:memory:` or a `file:` URI."""
    database: str = key[0]
    return database
