"""Records descriptors that can only be read forwards: standard input, devices and named pipes."""

from __future__ import annotations

from posix import lseek, read, urandom, write

from replaytrace.runtime import _native, _objects
from replaytrace.runtime.capture import signals
from replaytrace.runtime.core import journal, scheduler, session
from replaytrace.runtime.core.descriptors import Resource
from replaytrace.wire import files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from replaytrace.runtime.core.journal import Input
    from replaytrace.wire.status import Status

_SIGTERM = 15
_ATOMIC_WRITE = 4096  # what a pipe that polls as writable is sure to take

ended: set[str] = set()
"""Streams whose whole content a fork has replaced, so that their end is known."""


# Handing over to another thread is kept for calls that would block: the caller may hold the lock of a buffered
# file, which the scheduler cannot see.
def _read_or_yield(fd: int, size: int) -> bytes:
    return read(fd, size) if _objects.ready(fd, False) else _native.blocking(read, fd, size)


def _write_or_yield(fd: int, data: bytes) -> int:
    if len(data) <= _ATOMIC_WRITE and _objects.ready(fd, True):
        return write(fd, data)
    return _native.blocking(write, fd, data)


class Backlog:
    """What the parent read from one stream from input `position` on, for a fork to read in pieces of any size."""

    def __init__(self, reads: list[Input], position: int) -> None:
        self.pieces: list[tuple[int, bytes]] = [
            (read.id, read.result) for read in reversed(reads) if read.ok and read.id >= position
        ]
        self.finished = any(read.ok and not read.result and read.key[-1] for read in reads)

    def take(self, size: int) -> bytes | None:
        """Return the next bytes, or None where the parent read no further."""
        if not self.pieces:
            return b"" if self.finished else None
        number, data = self.pieces.pop()
        if len(data) > size:
            self.pieces.append((number, data[size:]))
        return data[:size]


class Requests:
    """What the parent went on to write to a device or a named pipe, and whether it read an answer."""

    def __init__(self, kind: str, label: str) -> None:
        def later(operation: str) -> list[Input]:
            return [
                one for one in journal.recorded(files.name(kind, operation)) if one.ok and one.id >= journal.position
            ]

        self.expected = b"".join([one.sent[: one.result] for one in later("write") if files.path_of(one.key) == label])
        self.written = 0
        # The two ends of a pseudo-terminal have two labels.
        heard = {files.path_of(one.key) for one in later("read") if one.result}
        is_pty = label.startswith("openpty ") and any(other.startswith("openpty ") for other in heard)
        self.answered = is_pty or (label in heard and label != "/dev/tty")


_backlogs: dict[str, Backlog] = {}
_requests: dict[str, Requests] = {}


class Stream(Resource):
    """A descriptor whose reads and writes are logged as they come, with no snapshot."""

    surplus = b""

    def __init__(self, label: str, kind: str, tty: bool = False, seekable: bool = False) -> None:
        self.label = label
        self.kind = kind
        self.read_name, self.write_name = files.name(kind, "read"), files.name(kind, "write")
        self.tty = tty
        self.seekable = seekable

    def read(self, fd: int, size: int) -> bytes:
        data = self.surplus or journal.intercept(
            self.read_name, (self.label, size), lambda: _read_or_yield(fd, size), lambda: self.simulate_read(size)
        )
        # An edited input may be longer than what was asked for.
        self.surplus = data[size:]
        return data[:size]

    def write(self, fd: int, data: bytes) -> int:
        return journal.intercept(
            self.write_name,
            (self.label,),
            lambda: _write_or_yield(fd, data),
            lambda: self._simulate_write(data),
            None,
            data,
        )

    def _simulate_write(self, data: bytes) -> int:
        if self.label not in _requests:
            _requests[self.label] = Requests(self.kind, self.label)
        requests = _requests[self.label]
        if requests.answered and not requests.expected.startswith(data, requests.written):
            journal.inconclusive(f"the fork writes something else to {self.label}, so what it reads there is not known")
        requests.written += len(data)
        return len(data)

    def simulate_read(self, size: int) -> bytes:
        """Answer a read in a fork that simulates, with the bytes that the parent read next."""
        if self.label not in _backlogs:
            reads = [read for read in journal.recorded(self.read_name) if files.path_of(read.key) == self.label]
            _backlogs[self.label] = Backlog(reads, journal.position)
        data = _backlogs[self.label].take(size)
        if data is not None:
            return data
        if self.label in ended:
            return b""
        if self.label == "/dev/zero":
            return bytes(size)
        if self.label in ("/dev/urandom", "/dev/random"):
            return urandom(size)
        if self.kind == files.PIPE:
            wait_as_child_did()
        journal.inconclusive(f"the fork reads further in {self.label} than the recording did")


def wait_as_child_did() -> None:
    """In the fork of a child that has read all that it was sent, end as the recorded child did, if it was waiting.

    A helper thread waits until the process ends, and a process that was killed gets SIGTERM. Otherwise this returns.
    """
    if "." in session.name and _native.thread_number() != _native.thread_numbers()[0]:
        scheduler.wait(lambda: False, None)
    elif "." in session.name and not session.job["complete"]:
        signals.raise_virtually(_SIGTERM)


class Unlogged(Resource):
    """A file whose content does not matter: it is used for real when recording, and is /dev/null in a rerun."""

    kind = files.DEVICE
    seekable = True

    def __init__(self, label: str, status: Status) -> None:
        self.label = label
        self.status = status

    def read(self, fd: int, size: int) -> bytes:
        return read(fd, size)

    def write(self, fd: int, data: bytes) -> int:
        return write(fd, data)

    def seek(self, fd: int, offset: int, whence: int) -> int:
        lseek(fd, offset, whence)
        return 0

    def intercept(
        self, operation: str, arguments: tuple[Any, ...], perform: Callable[[], Any], sent: Any = None
    ) -> Any:
        return self.status if operation == "fstat" else super().intercept(operation, arguments, perform, sent)
