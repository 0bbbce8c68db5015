"""The calls that native libraries make to the C library, as `native` annotations hold them (see docs/format.md).

These calls may come from any thread and in any order, so they are not numbered among the inputs. A call on a path has
the name, key and result of the same call from Python.
"""

from __future__ import annotations

from posix import O_ACCMODE, O_CREAT, O_RDONLY, O_TRUNC

from replaytrace.wire import files
from replaytrace.wire.records import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

SHARE, SAVE, REALPATH, NAME = "file.share", "file.save", "path.realpath", "path.name"
TIME, ENTROPY, THREAD, OUTSIDE = "clock.native", "entropy.native", "thread.native", "unsupported.native"
CHANGES = (*files.CHANGES, "file.chmod", SAVE)

ON_DISK = "disk-"  # begins the name of content that was too large to store
PIECE = 4 << 20  # bytes that are hashed at a time


class Call(Record):
    """One call. `inputs` is how many inputs came before it. A failure's `result` is the encoded exception."""

    inputs: int
    name: str
    key: tuple[Any, ...]
    ok: bool
    result: Any


class Whole(Record):
    """The result of `file.share` and `file.save`: all that an open file holds, and its offset."""

    stored: files.Stored
    size: int
    offset: int


def is_writing(flags: int) -> bool:
    """Whether a file that is opened with these flags may change."""
    return flags & (O_ACCMODE | O_CREAT | O_TRUNC) != O_RDONLY


def changes_files(name: str, key: tuple[Any, ...]) -> bool:
    """Whether a call changes the file system if it succeeds."""
    return name in CHANGES or (name == files.OPEN and is_writing(key[1]))


def content_read(call: Call) -> files.Stored | None:
    """Return the content that a call found in a file, if it read any."""
    if not call.ok or call.name not in (files.OPEN, SHARE):
        return None
    return files.Opened(*call.result[:-1]).snapshot if call.name == files.OPEN else Whole(*call.result).stored


def fingerprint(pieces: Iterable[bytes], checksum: Callable[[bytes], int]) -> str:
    """Return the name of content that stays on the disk: its size, and a hash of its pieces of `PIECE` bytes."""
    size, sums = 0, []
    for piece in pieces:
        size += len(piece)
        sums.append(checksum(piece).to_bytes(8))
    return f"{ON_DISK}{size}-{checksum(b''.join(sums)):016x}"
