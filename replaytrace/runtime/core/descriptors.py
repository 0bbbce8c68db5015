"""The table of the program's descriptors, and the `Resource` behind each.

In a rerun every descriptor is real and has its recorded number, so that native code and `close` find something there.
Most are placeholders that lead to /dev/null, and the `Resource` in `table` answers for them.
"""

from __future__ import annotations

import posix
from errno import ESPIPE
from posix import O_CLOEXEC, O_RDWR, strerror

from replaytrace.runtime import _native
from replaytrace.runtime.core import journal, session
from replaytrace.wire import files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

UNWATCHED, PYTHONS, NATIVE, STREAM = range(4)  # for `_native.mark_descriptor`, as in csrc/linux/libc_calls.h

# The program may replace these in the module; ours stay.
_open, _close, _dup2, _fstat = posix.open, posix.close, posix.dup2, posix.fstat
_read, _write, _lseek, _set_inheritable = posix.read, posix.write, posix.lseek, posix.set_inheritable


def error(number: int, path: object = None, other: object = None) -> OSError:
    """Return the OSError that Python raises for this `errno`."""
    if path is None:
        return OSError(number, strerror(number))
    return OSError(number, strerror(number), path, None, other)


class Resource:
    """One open file description, shared by the descriptors duplicated from it.

    `read`, `write` and `seek` go through the journal, so they serve a recording, a replay and a fork alike.
    """

    kind = "descriptor"
    tty = False
    seekable = False
    blocking = True
    block_size = 4096
    shares = 0
    request: bytes | None = None
    """If csrc/recorder/inputs.c may log its reads: their packed name and key, up to the size."""

    def __init__(self, label: str) -> None:
        self.label = label

    def read(self, fd: int, size: int) -> bytes:
        """Read up to `size` bytes."""
        data: bytes = self.intercept("read", (size,), lambda: _native.blocking(_read, fd, size))
        return data

    def read_all(self, fd: int) -> bytes | None:
        """Read to the end. Return None if nothing is there yet and the descriptor does not block."""
        parts: list[bytes] = []
        try:
            while part := self.read(fd, 65536):
                parts.append(part)
        except BlockingIOError:
            if not parts:
                return None
        return b"".join(parts)

    def write(self, fd: int, data: bytes) -> int:
        """Write, and return how many bytes were taken."""
        count: int = self.intercept("write", (), lambda: _native.blocking(_write, fd, data), sent=data)
        return count

    def seek(self, fd: int, offset: int, whence: int) -> int:
        """Move the offset, and return the new one."""
        if not self.seekable:
            raise error(ESPIPE)
        position: int = self.intercept("seek", (offset, whence), lambda: _lseek(fd, offset, whence))
        return position

    def readable(self) -> bool:
        """Whether a read would return at once, in a fork that simulates."""
        return True

    def writable(self) -> bool:
        """Whether a write would return at once, in a fork that simulates."""
        return True

    def feed(self, data: bytes) -> None:
        """While a fork simulates, write as native code would: no input is logged."""

    def close(self) -> None:
        """Called when the last descriptor of this resource has been closed."""

    def intercept(
        self, operation: str, arguments: tuple[Any, ...], perform: Callable[[], Any], sent: Any = None
    ) -> Any:
        """Make an input of any other operation. A fork gets what its parent got for the same request."""
        name, key = files.name(self.kind, operation), (self.label, *arguments)
        return journal.intercept(name, key, perform, lambda: journal.recorded_answer(name, key), None, sent)


class Library(Resource):
    """A file of an installed library. It belongs to the machine, so it is used for real and is no input."""

    kind = "library"
    seekable = True

    def read(self, fd: int, size: int) -> bytes:
        return _read(fd, size)

    def write(self, fd: int, data: bytes) -> int:
        return _write(fd, data)

    def intercept(
        self, operation: str, arguments: tuple[Any, ...], perform: Callable[[], Any], sent: Any = None
    ) -> Any:
        return perform()


LIBRARY = Library("library")
table: dict[int, Resource] = {}


def lookup(fd: int) -> Resource:
    """Return a descriptor's resource. One that native code opened, or that is not open, gets a generic one."""
    resource = table.get(fd)
    if resource is None:
        resource = Resource(f"descriptor {fd}")
        resource.seekable = True
    return resource


def adopt(fd: int, resource: Resource) -> int:
    """Enter a new descriptor in the table. Call this in every mode."""
    resource.shares += 1
    release(fd)
    table[fd] = resource
    # Native code that uses the descriptor of a file must be given the file's content, unless it is merely printing.
    is_file = resource.kind == files.FILE and fd > 2
    _native.mark_descriptor(fd, PYTHONS if is_file else UNWATCHED if resource is LIBRARY else STREAM)
    return fd


def release(fd: int) -> None:
    """Take a descriptor that has been closed out of the table. Call this in every mode."""
    resource = table.pop(fd, None)
    if resource is not None:
        _native.mark_descriptor(fd, UNWATCHED)
        resource.shares -= 1
        if not resource.shares:
            resource.close()


def placeholder() -> int:
    """Open a descriptor that leads nowhere, at the lowest free number."""
    return _open("/dev/null", O_RDWR | O_CLOEXEC)


def occupy(number: int, real: int | None = None, inheritable: bool = False) -> int:
    """In a rerun, move `real` (by default a new placeholder) to the number that the recording had."""
    if real is None:
        real = placeholder()
    if real != number:
        if table.get(number) is LIBRARY and session.is_open(number):
            session.stop("drift", f"descriptor {number} was free when recorded, and now holds a file of a library")
        _dup2(real, number, inheritable)
        _close(real)
    elif inheritable:
        _set_inheritable(number, True)
    return number
