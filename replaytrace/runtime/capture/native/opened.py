"""Keeps track of the files that native code has open, and of Python's files whose descriptors it has been handed.

While recording, such a descriptor is the real one. In a rerun it leads to the stored content, or to a private copy of
that if it may be written. What was written is logged when the file is closed.
"""

from __future__ import annotations

import sys
from posix import (
    O_ACCMODE,
    O_APPEND,
    O_CLOEXEC,
    O_NONBLOCK,
    O_RDONLY,
    O_TRUNC,
    O_WRONLY,
    close,
    dup,
    dup2,
    fstat,
    get_inheritable,
    lseek,
    unlink,
)
from posix import open as open_real

from replaytrace.runtime import _native
from replaytrace.runtime.capture import simulators
from replaytrace.runtime.capture.files import listings, location, replacements
from replaytrace.runtime.capture.files.handles import File
from replaytrace.runtime.capture.native import contents, outside
from replaytrace.runtime.core import blobs, descriptors, journal, linkage, session, unordered
from replaytrace.runtime.core.descriptors import NATIVE, UNWATCHED
from replaytrace.wire import files, native
from replaytrace.wire.native import Whole
from replaytrace.wire.status import BLOCKS, FOLDER, FORMAT, INODE, MODE, SIZE, Status, altered

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_F_DUPFD_CLOEXEC = 1030
_APART = 512  # a rerun's native descriptors start here, away from the numbers that Python's had
_ENTRY_SIZE = 280  # of a `struct dirent`

_fcntl, _calloc, _free = linkage.function("fcntl", "i"), linkage.function("calloc", "p"), linkage.function("free", "p")

on_native_thread = False
table: dict[int, OpenFile] = {}
"""By descriptor, what native code has opened."""
_shared: dict[int, OpenFile] = {}  # by a descriptor of our own, since Python closes its own before we hear of it
_paused: list[tuple[OpenFile, list[int], Whole]] = []


class OpenFile:
    """An open file or folder. `serial` is negative if native code opened it, and else that of Python's file."""

    def __init__(self, path: str, serial: int, flags: int, status: Status, stored: files.Stored) -> None:
        self.path, self.serial, self.flags, self.status = path, serial, flags, status
        self.stored = stored
        """The content as it was last logged."""
        self.is_folder = status[MODE] & FORMAT == FOLDER
        self.is_writable = flags & O_ACCMODE != O_RDONLY
        self.copy = ""
        """In a rerun, the path of the private copy, which all who have this file open share with its writer."""
        self.entries: list[tuple[str, int, int]] | None = None
        self.entry_address = 0

    def reopen(self) -> int:
        """In a rerun, return a new descriptor that has the file's content."""
        if self.is_folder:
            return open_real(session.scratch, O_RDONLY | O_CLOEXEC)
        same = (
            file for file in _all() if file.copy and file.status[INODE : INODE + 2] == self.status[INODE : INODE + 2]
        )
        self.copy = next((file.copy for file in same if file.is_writable), "")
        if self.copy and self.is_writable and not self.status[SIZE]:
            close(open_real(self.copy, self.flags & (O_ACCMODE | O_TRUNC)))
        elif not self.copy and (self.is_writable or isinstance(self.stored, bytes)):
            self.copy = contents.private_copy(self.stored, self.path)
        path = self.copy or contents.source_of(str(self.stored), self.path)
        return open_real(path, self.flags & (O_ACCMODE | O_APPEND | O_NONBLOCK) | O_CLOEXEC)

    def begin(self) -> None:
        """Tell the rest of a rerun that the file's content now lies in the private copy."""
        if session.rerun and self.is_writable:
            replacements.databases[self.path] = lambda: blobs.read_file(self.copy)
            journal.count_native_writer(1)
        elif self.is_writable and contents.is_on_disk(self.stored):
            remedy = f"Record with a larger --max-size, of which one file may take a {contents.FILE_SHARE}nd."
            outside.report(f"may change {self.path}, which is too large to store,", remedy)

    def read(self, fd: int) -> Whole:
        """Store what the file holds now."""
        stored = contents.store(fd, self.flags & O_ACCMODE != O_WRONLY) if self.is_writable else self.stored
        if session.rerun and self.is_writable and contents.is_on_disk(stored):
            blobs.elsewhere[str(stored)] = self.copy
        return Whole(stored, fstat(fd).st_size, lseek(fd, 0, 1))

    def save(self, fd: int) -> None:
        """Log what the file holds now, if that has changed."""
        if not self.is_writable or (whole := self.read(fd)).stored == self.stored:
            return
        self.stored, key = whole.stored, (self.path, self.serial)
        if session.rerun and (journal.diverged or not unordered.replayed(native.SAVE, key)):
            journal.files_changed()
            simulators.files.get().on_open_file("save", (*key, *whole), None)
        unordered.log(native.SAVE, key, tuple(whole))

    def end(self, fd: int) -> None:
        """Finish with the file, whose last descriptor is about to be closed."""
        _free(self.entry_address)
        self.save(fd)
        if session.rerun and self.is_writable:
            replacements.databases.pop(self.path, None)
            journal.count_native_writer(-1)
        is_ours = self.copy.startswith(contents.own_prefix()) and self.copy not in blobs.elsewhere.values()
        if is_ours and not any(file.copy == self.copy for file in _all()):
            unlink(self.copy)


def _all() -> list[OpenFile]:
    return [*table.values(), *_shared.values()]


def _apart(fd: int) -> int:
    """Move a descriptor to a high number, if the limit on descriptors allows."""
    try:
        moved: int = _fcntl(fd, _F_DUPFD_CLOEXEC, _APART)
    except OSError:
        return fd
    close(fd)
    return moved


def enter(file: OpenFile, fd: int) -> int:
    """Add a file that native code has just opened, and return its descriptor. A rerun prefers the recorded `fd`."""
    if session.rerun:
        made = file.reopen()
        if on_native_thread or fd < 0 or (made != fd and session.is_open(fd)):
            fd = _apart(made)
        else:
            descriptors.occupy(fd, made)
    table[fd] = file
    _native.mark_descriptor(fd, NATIVE)
    file.begin()
    return fd


def _dup(fd: int, copy: int) -> None:
    table[copy] = table[fd]
    _native.mark_descriptor(copy, NATIVE)


def _close(fd: int) -> None:
    _native.mark_descriptor(fd, UNWATCHED)
    file = table.pop(fd, None)
    if file and file not in table.values():
        file.end(fd)


def write_status(address: int, status: Status) -> int:
    """Hand a status to the stand-in that asked for it."""
    linkage.write(address, b"".join([(field % (1 << 64)).to_bytes(8, sys.byteorder) for field in status]))
    return 0


def _fstat(fd: int, address: int) -> int | None:
    """Show the file's own identity and times in a rerun, in place of those of the copy."""
    file = table[fd]
    if not session.rerun:
        return None
    if not file.is_writable and not file.copy:
        return write_status(address, file.status)
    size = fstat(fd).st_size
    resized = {} if size == file.status[SIZE] else {SIZE: size, BLOCKS: (size + 4095) // 4096 * 8}
    return write_status(address, altered(file.status, resized))


def _readdir(fd: int) -> int:
    """Return the address of a folder's next entry, or 0 after the last."""
    folder = table[fd]
    if folder.entries is None:
        key = (folder.path,)
        rows = unordered.intercept(
            files.name(files.FILE, "scandir"),
            key,
            lambda: listings.scan(fd),
            lambda: simulators.files.get().on_path("scandir", key, folder.path),
        )
        folder.entries = [(".", listings.IS_FOLDER, 1), ("..", listings.IS_FOLDER, 1), *rows][::-1]
        folder.entry_address = folder.entry_address or _calloc(1, _ENTRY_SIZE)
    if not folder.entries:
        return 0
    name, kind, inode = folder.entries.pop()
    fields = ((inode, 8), (len(folder.entries), 8), (_ENTRY_SIZE, 2), (0 if kind == listings.OTHER else kind, 1))
    head = b"".join([value.to_bytes(size, sys.byteorder) for value, size in fields])
    linkage.write(folder.entry_address, head + location.encode(name) + b"\0")
    return folder.entry_address


def _rewinddir(fd: int) -> None:
    table[fd].entries = None


def _numbers_of(resource: File) -> list[int]:
    return [fd for fd, each in list(descriptors.table.items()) if each is resource]


def _share(fd: int) -> None:
    """Hand one of Python's files over to native code. From now on Python's reads and writes of it are no inputs."""
    resource = descriptors.table.get(fd)
    _native.mark_descriptor(fd, UNWATCHED)
    if type(resource) is not File or resource.folder or resource.shared:
        return
    key = (resource.label, resource.serial)

    def perform() -> tuple[object, ...]:
        return contents.store(fd, resource.flags & O_ACCMODE != O_WRONLY), fstat(fd).st_size, lseek(fd, 0, 1)

    def simulate() -> tuple[object, ...]:
        content, *rest = simulators.files.get().on_open_file("share", key, None)
        return contents.compact(content), *rest

    whole = Whole(*unordered.intercept(native.SHARE, key, perform, simulate))
    file = OpenFile(*key, resource.flags & ~O_TRUNC, resource.status, whole.stored)
    own = _apart(file.reopen() if session.rerun else dup(fd))
    if session.rerun:
        _point(_numbers_of(resource), own, whole.offset)
    _shared[own] = file
    session.own_descriptors.add(own)
    file.begin()

    def update(closing: bool) -> None:
        if closing:
            del _shared[own]
            file.end(own)
            session.own_descriptors.discard(own)
            close(own)
        elif journal.diverged:
            file.save(own)

    resource.shared, resource.used = update, True


def _point(numbers: list[int], fd: int, offset: int) -> None:
    """Make these descriptors lead to the file of `fd`, at that offset."""
    lseek(fd, offset, 0)
    for number in numbers:
        dup2(fd, number, get_inheritable(number))


def save_all() -> None:
    """Log what the files hold that are still open as the process ends."""
    linkage.function("fflush", "n")(None)
    for fd, file in {**table, **_shared}.items():
        if session.is_open(fd):
            file.save(fd)


def _before_checkpoint() -> None:
    _paused.clear()
    for file in dict.fromkeys(_all()):
        numbers = [fd for fd, each in {**table, **_shared}.items() if each is file]
        if file.serial > 0:
            theirs = descriptors.table.items()
            numbers += [fd for fd, each in theirs if type(each) is File and each.serial == file.serial]
        if not file.is_folder:
            _paused.append((file, numbers, file.read(numbers[0])))


def _on_checkpoint() -> None:
    """Give a copy of the process its own files and offsets."""
    for file, _, _ in _paused:
        file.copy = ""
    for file, numbers, whole in sorted(_paused, key=lambda paused: not paused[0].is_writable):
        logged, file.stored = file.stored, whole.stored
        file.flags &= ~O_TRUNC
        _point(numbers, fd := file.reopen(), whole.offset)
        close(fd)
        file.stored = logged


def _leave_to_parent() -> None:
    """In the child of `os.fork`, whose log cannot name the parent's files, stop logging their content."""
    for file in _all():
        file.is_writable = False


def install() -> None:
    """Follow the process through checkpoints and `os.fork`."""
    session.before_checkpoint.append(_before_checkpoint)
    session.on_checkpoint.append(_on_checkpoint)
    session.on_child.append(_leave_to_parent)


HANDLERS: dict[str, Callable[..., int | None]] = {
    "dup": _dup,
    "close": _close,
    "fstat": _fstat,
    "readdir": _readdir,
    "rewinddir": _rewinddir,
    "share": _share,
}
