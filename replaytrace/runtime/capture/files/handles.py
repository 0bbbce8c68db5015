"""Records the opening of a path, and the operations on the regular files and folders so opened.

A small file is stored whole when it is opened, and its reads are logged as ranges of that snapshot. Of a large file,
only what the program reads is stored.
"""

from __future__ import annotations

from errno import EACCES
from posix import (
    O_ACCMODE,
    O_CLOEXEC,
    O_CREAT,
    O_RDONLY,
    O_RDWR,
    O_TRUNC,
    O_WRONLY,
    close,
    fstat,
    isatty,
    lseek,
    pread,
    read,
    stat,
    write,
)
from posix import open as open_real

from replaytrace.runtime import _native
from replaytrace.runtime.capture import simulators
from replaytrace.runtime.capture.files import location, replacements
from replaytrace.runtime.capture.files.streams import Stream, Unlogged
from replaytrace.runtime.core import blobs, journal, session
from replaytrace.runtime.core.descriptors import LIBRARY, Resource, adopt, error, occupy, placeholder, table
from replaytrace.wire import files
from replaytrace.wire.status import BLOCK_SIZE, FIFO, FOLDER, FORMAT, MODE, REGULAR, Status, freeze

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

SNAPSHOT_LIMIT = 1 << 20
SNAPSHOT_BUDGET = 64 << 20  # past it, a program that peeks into many files stores only the smallest whole
_INLINE_SNAPSHOT = 4096
_INLINE_READ = 256  # short reads stay legible in the log
_ON_CONTENT = ("write", "pwrite", "seek", "ftruncate")
_STANDARD = {"/dev/stdout": 1, "/dev/stderr": 2, "/dev/fd/1": 1, "/dev/fd/2": 2}

opened = 0
"""How many files have been opened. Inputs name an open file by this count, which `dup` does not change."""
_snapshot_bytes = 0
_snapshots: set[str] = set()
_written: set[str] = set()
_latest = ("", b"")  # the last blob and its content: a file is mostly read just after it was stored, and often again


def store(data: bytes, inline: int) -> bytes | str:
    """Return content as the log holds it: the bytes themselves up to `inline` of them, or else the name of a blob."""
    global _latest
    if len(data) <= inline:
        return data
    if data == _latest[1]:
        return _latest[0]
    name = blobs.put(data)
    if len(data) <= SNAPSHOT_LIMIT:
        _latest = name, data
    return name


def load(stored: bytes | str) -> bytes:
    """Return the bytes for what `store` returned."""
    if isinstance(stored, bytes):
        return stored
    return _latest[1] if stored == _latest[0] else blobs.get(stored)


def _read_to_end(fd: int) -> bytes:
    size = fstat(fd).st_size - lseek(fd, 0, 1)
    parts = []
    while part := read(fd, max(size, 8192)):
        parts.append(part)
        size -= len(part)
    return b"".join(parts)


class File(Resource):
    """An open regular file or folder. `serial` is its number among the files opened so far."""

    kind = files.FILE
    seekable = True
    shared: Callable[[bool], None] | None = None
    """Set once native code has used the descriptor, which then has the real content in a rerun too. It is called before
    each operation that is still an input, and with True at the close."""

    def __init__(self, path: str, serial: int, flags: int, status: Status, snapshot: bytes | str | None) -> None:
        self.label = path
        self.serial = serial
        self.flags, self.status = flags, status
        self.folder = status[MODE] & FORMAT == FOLDER
        self.snapshot = snapshot
        self.offset = 0  # a guess, once the file has been used: another process may share it
        self.used = False

    def intercept(
        self, operation: str, arguments: tuple[Any, ...], perform: Callable[[], Any], sent: Any = None
    ) -> Any:
        if self.shared:
            if operation in _ON_CONTENT:
                return perform()
            self.shared(False)
        key = (self.label, self.serial, *arguments)
        return journal.intercept(
            files.PREFIX + operation,
            key,
            perform,
            lambda: simulators.files.get().on_open_file(operation, key, sent),
            None,
            sent,
        )

    def read(self, fd: int, size: int) -> bytes:
        if self.used and self.request is None:
            self.request = journal.pack_request(files.READ, (self.label, self.serial, 0))[:-1]
        return self._advance(self._fetch("read", (size,), lambda: read(fd, size), self.offset))

    def read_all(self, fd: int) -> bytes:
        return self._advance(self._fetch("read", (-1,), lambda: _read_to_end(fd), self.offset))

    def read_at(self, fd: int, size: int, offset: int) -> bytes:
        """Read at an offset, without moving the file's own."""
        return self._fetch("pread", (size, offset), lambda: pread(fd, size, offset), offset)

    def write(self, fd: int, data: bytes) -> int:
        count: int = self.intercept("write", (), lambda: write(fd, data), data)
        self.used = True
        self.offset += count
        return count

    def seek(self, fd: int, offset: int, whence: int) -> int:
        # Every buffered file begins by asking where it is.
        if not self.used and offset == 0 and whence == 1:
            return 0
        self.used = True
        self.offset = int(self.intercept("seek", (offset, whence), lambda: lseek(fd, offset, whence)))
        return self.offset

    def close(self) -> None:
        if self.shared:
            self.shared(True)

    def _advance(self, data: bytes) -> bytes:
        self.used = True
        self.offset += len(data)
        return data

    def _fetch(self, operation: str, arguments: tuple[int, ...], fetch: Callable[[], bytes], offset: int) -> bytes:
        """Read as an input. While recording, the program gets the bytes even if a full disk lost their blob."""
        if self.shared:
            return fetch()
        data: bytes | None = None

        def perform() -> Any:
            nonlocal data
            data = fetch()
            if len(data) > _INLINE_READ and self._holds(data, offset):
                return (offset, len(data))
            return store(data, SNAPSHOT_LIMIT)

        packed = self.intercept(operation, arguments, perform)
        if data is not None:
            return data
        return self._whole()[packed[0] : packed[0] + packed[1]] if type(packed) is tuple else load(packed)

    def _holds(self, data: bytes, offset: int) -> bool:
        try:
            return self.snapshot is not None and self._whole().startswith(data, offset)
        except OSError:
            return False

    def _whole(self) -> bytes:
        self.snapshot = whole = load(self.snapshot or b"")
        return whole


def _snapshot(fd: int, size: int) -> bytes | str | None:
    global _snapshot_bytes
    if size > (SNAPSHOT_LIMIT if _snapshot_bytes < SNAPSHOT_BUDGET else _INLINE_SNAPSHOT):
        return None
    try:
        stored = store(pread(fd, size, 0) if size else b"", _INLINE_SNAPSHOT)
    except OSError:
        return None
    if isinstance(stored, str) and stored not in _snapshots:
        _snapshots.add(stored)
        _snapshot_bytes += size
    return stored


def _snapshot_unreadable(name: str | bytes, dir_fd: int | None, path: str) -> bytes | str | None:
    """Store a file's content before the first write-only open of it, since a fork may go on to read it."""
    if path in _written:
        return None
    _written.add(path)
    try:
        fd = open_real(name, O_RDONLY | O_CLOEXEC, dir_fd=dir_fd)
    except OSError:
        return None
    try:
        return _snapshot(fd, fstat(fd).st_size)
    finally:
        close(fd)


def _open_recorded(name: str | bytes, flags: int, mode: int, dir_fd: int | None, path: str) -> tuple[Any, ...]:
    try:
        before = stat(name, dir_fd=dir_fd).st_mode & FORMAT
    except OSError:
        before = 0
    write_only = flags & O_ACCMODE == O_WRONLY
    snapshot = None
    if before == REGULAR and write_only and not flags & O_TRUNC:
        snapshot = _snapshot_unreadable(name, dir_fd, path)
    if before == FIFO:
        fd = _native.blocking(open_real, name, flags, mode, dir_fd=dir_fd)
    else:
        fd = open_real(name, flags, mode, dir_fd=dir_fd)
    status = fstat(fd)
    if status.st_mode & FORMAT == REGULAR and not (write_only and status.st_size):
        snapshot = _snapshot(fd, status.st_size)
    tty = status.st_mode & FORMAT not in (REGULAR, FOLDER) and isatty(fd)
    return (fd, freeze(status), snapshot, bool(before), tty)


def _open_library(name: str | bytes, flags: int, mode: int, path: str, writing: bool) -> int:
    if writing and session.rerun:
        raise error(EACCES, name)
    fd = adopt(open_real(path, flags, mode), LIBRARY)
    location.library_folders[fd] = path
    return fd


def open_anonymous(label: str, create: Callable[[], int]) -> int:
    """Open a new, empty file that has no name. `create` does it for real."""

    def perform() -> tuple[Any, ...]:
        fd = create()
        return (fd, freeze(fstat(fd)), b"", False, False)

    return _open(label, (label, O_RDWR | files.ANONYMOUS, 0o600), perform)


def open_path(name: str | bytes, flags: int, mode: int, dir_fd: int | None = None) -> int:
    """Open a path as `os.open` does, as an input, and enter the descriptor in the table."""
    path = location.locate(name, dir_fd)
    writing = flags & (O_ACCMODE | O_CREAT | O_TRUNC) != O_RDONLY
    if location.passes(path, writing):
        return _open_library(name, flags, mode, path, writing)
    key = (path, flags & ~O_CLOEXEC, mode if flags & O_CREAT else 0)
    if replacements.any_replaced():
        _notice_replacement(path)
    return _open(name, key, lambda: _open_recorded(name, flags, mode, dir_fd, path))


def _open(name: str | bytes, key: tuple[str, int, int], perform: Callable[[], tuple[Any, ...]]) -> int:
    global opened
    path, flags, _ = key

    def simulate() -> Any:
        found = simulators.files.get().on_path("open", key, name, opened + 1)
        return (placeholder(), *found)

    fd, status, snapshot, _, tty = journal.intercept(files.OPEN, key, perform, simulate, _occupy)
    opened += 1
    kind = status[MODE] & FORMAT
    resource: Resource
    if path in _STANDARD and _STANDARD[path] in table and table[_STANDARD[path]].kind == files.TERMINAL:
        return adopt(fd, table[_STANDARD[path]])
    if path == "/dev/null" or (flags & O_ACCMODE == O_WRONLY and ".pyc" in path and "/__pycache__/" in path):
        # Compiled code is no output, and marshal does not write the same bytes twice.
        resource = Unlogged(path, status)
    elif kind in (REGULAR, FOLDER):
        resource = File(path, opened, flags, status, snapshot)
    else:
        resource = Stream(path, files.DEVICE, tty=tty, seekable=kind != FIFO and not tty)
    resource.block_size = status[BLOCK_SIZE]
    return adopt(fd, resource)


def _occupy(result: tuple[Any, ...]) -> None:
    fd, _, snapshot, _, _ = result
    # Native code that is handed the descriptor can then read it.
    occupy(fd, open_real(blobs.path(snapshot), O_RDONLY | O_CLOEXEC) if type(snapshot) is str else None)


def _notice_replacement(path: str) -> None:
    """Start simulating if the recording would hand back content that the fork has replaced."""
    content = replacements.content(path)
    if content is None or not journal.is_replaying():
        return
    upcoming = journal.peek()
    if upcoming is None or upcoming.name != files.OPEN or files.path_of(upcoming.key) != path:
        journal.diverge()
    elif not upcoming.ok or (snapshot := files.Opened(*upcoming.result).snapshot) is None or load(snapshot) != content:
        journal.simulate_now()
