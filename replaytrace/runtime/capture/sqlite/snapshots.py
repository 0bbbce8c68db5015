"""Stores a database's file when the program connects, so that a fork can run new statements on it."""

from __future__ import annotations

from posix import stat

from replaytrace.runtime.capture.files import handles
from replaytrace.wire.sqlite import UNCHANGED, UNKNOWN

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SNAPSHOT_LIMIT = 16 << 20


def _stamp(path: str) -> tuple[int, ...] | None:
    try:
        status = stat(path)
    except OSError:
        return None
    return (status.st_ino, status.st_size, status.st_mtime_ns)


def contents(path: str) -> bytes:
    """Read a whole file. A missing one counts as empty."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return b""


class Watch:
    """Tracks, while recording, whether a database's file is still as this process's last connection left it."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.connections = 0
        self.left: tuple[int, ...] | None = None
        self.stored = 0

    def snapshot(self) -> tuple[bool, Any, Any]:
        """Store the file unless it is unchanged or too large, and return the fields of a `Snapshot`."""
        stamp = _stamp(self.path)
        if stamp is None:
            return False, b"", b""
        # Closing a file drops the process's locks on it, so it is not read while a connection is open.
        if self.connections or stamp == self.left:
            return True, UNCHANGED, b""
        self.stored += stamp[1]
        if stamp[1] > SNAPSHOT_LIMIT or self.stored > 4 * SNAPSHOT_LIMIT:
            return True, UNKNOWN, b""
        try:
            return True, handles.store(contents(self.path), 0), handles.store(contents(self.path + "-wal"), 0)
        except OSError:
            return True, UNKNOWN, b""

    def leave(self) -> None:
        """Note the file's state as a connection closes."""
        self.connections -= 1
        self.left = _stamp(self.path)
