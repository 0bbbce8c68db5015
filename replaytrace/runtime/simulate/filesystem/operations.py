"""Carries out a fork's file operations on the tree, with the results and errors that the kernel would give."""

from __future__ import annotations

from _stat import S_IFSOCK
from errno import EACCES, EBADF, EEXIST, EINVAL, EISDIR, ELOOP, ENODATA, ENOENT, ENOTDIR, ENOTEMPTY, EPERM
from posix import O_ACCMODE, O_APPEND, O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_RDONLY, O_TRUNC, O_WRONLY

from replaytrace.runtime.core.descriptors import error
from replaytrace.runtime.simulate.filesystem.builder import new_node, resize, set_mode, set_times
from replaytrace.runtime.simulate.filesystem.content import Content
from replaytrace.runtime.simulate.filesystem.tree import Node, OpenFile, Place, Unknown, walk
from replaytrace.wire.files import ANONYMOUS
from replaytrace.wire.native import is_writing
from replaytrace.wire.status import (
    BLOCKS,
    CHANGED,
    CHARACTER,
    FIFO,
    FOLDER,
    INODE,
    LINK,
    MODE,
    MODIFIED,
    OWNER,
    REGULAR,
    SIZE,
    Status,
    altered,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_DEVICES = ("/dev/null", "/dev/zero", "/dev/urandom", "/dev/random")
_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")


class FileOperations:
    """Each public method takes the key of the `file` input of its name. It raises `Unknown` if it cannot tell."""

    def __init__(
        self,
        root: Node,
        open_files: dict[int, OpenFile],
        clock: Callable[[], int],
        user: int,
        group: int,
        umask: Callable[[], int],
    ) -> None:
        self.root = root
        self.open_files = open_files
        self.clock = clock
        self.inodes = 1 << 40
        self.user, self.group, self.umask = user, group, umask

    def _new_status(self, kind: int, mode: int) -> Status:
        self.inodes += 1
        now = self.clock()
        return (kind | mode, self.inodes, 1, 1, self.user, self.group, 4096, now, now, now, 4096, 8, 0)

    def _make(self, kind: int, mode: int) -> Node:
        node = new_node(kind, Content(b"", 0) if kind == REGULAR else None)
        node.status = self._new_status(kind, mode & 0o7777 & ~(0 if kind == LINK else self.umask()))
        return node

    def _touch(self, node: Node) -> None:
        node.modified = True
        if node.status:
            now = max(self.clock(), node.status[MODIFIED] + 1)
            node.status = altered(node.status, {MODIFIED: now, CHANGED: now})

    def _put(self, place: Place, node: Node) -> Node:
        self._permit(place.folders[-1], 2)
        # The import system lists a folder again only when its time has moved.
        self._touch(place.folders[-1])
        return place.put(node)

    def _permit(self, node: Node, wanted: int) -> None:
        status = node.status
        if status and self.user and status[OWNER] == self.user and wanted << 6 & ~status[MODE]:
            raise error(EACCES)

    def find(self, path: str, follow: bool = True) -> Place:
        """Walk to a path that must exist."""
        place = walk(self.root, path, follow)
        if place.node.exists is None:
            # A cache that is not there is made again, and "<string>" or "<template>" is no file.
            if "__pycache__" not in place.names and not place.name.startswith("<"):
                raise Unknown
            raise error(ENOENT)
        if not place.node.exists:
            raise error(ENOENT)
        return place

    def _free(self, path: str, follow: bool = False) -> Place:
        """Walk to a path that is about to be created. A name that the parent never met is taken to be free."""
        place = walk(self.root, path, follow)
        if place.node.exists:
            raise error(EEXIST)
        folder = place.folders[-1]
        if folder.exists is None and path.rpartition("/")[0] not in _TEMPORARY:
            raise Unknown
        folder.exists, folder.kind = True, FOLDER
        return place

    def _status(self, node: Node) -> Status:
        if node.status is None:
            if node.kind not in (FOLDER, LINK, FIFO, S_IFSOCK) and not (node.content and node.content.size is not None):
                raise Unknown
            node.status = self._new_status(node.kind, 0o644 if node.kind == REGULAR else 0o755)
        if node.content is None:
            return node.status
        if node.content.size is None:
            raise Unknown
        if node.content.size == node.status[SIZE]:
            return node.status
        return altered(node.status, {SIZE: node.content.size, BLOCKS: (node.content.size + 4095) // 4096 * 8})

    def stat(self, path: str) -> Status:
        """Return a path's status, following links."""
        return self._status(self.find(path).node)

    def lstat(self, path: str) -> Status:
        """Return a path's status, without following a last link."""
        node = self.find(path, False).node
        return node.link_status or self._status(node)

    def readlink(self, path: str) -> str:
        """Return a link's target."""
        node = self.find(path, False).node
        if node.target is not None:
            return node.target
        raise Unknown if node.link_status else error(EINVAL)

    def access(self, path: str, mode: int, effective: bool, follow: bool) -> bool:
        """Whether the user may use the path in that way, going by its mode bits."""
        try:
            node = self.find(path, follow).node
        except OSError:
            return False
        if not mode:
            return True
        status = self._status(node)
        if not self.user:
            return not mode & 1 or bool(status[MODE] & 0o111)
        return not mode & ~(status[MODE] >> (6 if status[OWNER] == self.user else 0))

    def _folder(self, path: str) -> Place:
        place = self.find(path)
        if place.node.kind != FOLDER:
            raise error(ENOTDIR) if place.node.kind else Unknown
        return place

    def chdir(self, path: str) -> str:
        """Return the resolved path of a folder."""
        return self._folder(path).path

    def listdir(self, path: str) -> tuple[str, ...]:
        """Return a folder's names, if all of them are known."""
        node = self._folder(path).node
        self._permit(node, 4)
        if not node.complete:
            raise Unknown
        return tuple(node.names())

    def scandir(self, path: str) -> tuple[tuple[str, int, int], ...]:
        """Return a folder's rows of name, `d_type` and inode."""
        children = self._folder(path).node.children
        rows = []
        for name in self.listdir(path):
            node = children[name]
            if not (node.kind or node.link_status):
                raise Unknown
            rows.append(
                (name, (LINK if node.link_status else node.kind) >> 12, node.status[INODE] if node.status else 1)
            )
        return tuple(rows)

    def open(self, path: str, flags: int, mode: int, serial: int) -> tuple[Any, ...]:
        """Open or create a file under that serial number, and return the fields of `Opened` after `fd`."""
        if path in _DEVICES or path.startswith(("/dev/std", "/dev/fd/")):
            return (self._new_status(CHARACTER, 0o666), None, True, False)
        access = flags & O_ACCMODE
        if flags & ANONYMOUS:
            if path not in _TEMPORARY and not path.startswith("/memfd:"):
                self._folder(path)
            node, existed = self._make(REGULAR, mode), False
        elif flags & O_CREAT and not walk(self.root, path, not flags & O_EXCL).node.exists:
            place = self._free(path, True)
            doubtful = place.node.exists is None and not flags & (O_EXCL | O_TRUNC)
            node, existed = self._put(place, self._make(REGULAR, mode)), False
            if doubtful:
                # It may have been there: it can be written, but what it holds is not known.
                node.content = Content(None, None)
        else:
            node, existed = self.find(path, not flags & (O_NOFOLLOW | O_EXCL)).node, True
            if flags & O_CREAT and flags & O_EXCL:
                raise error(EEXIST)
            if flags & O_NOFOLLOW and (node.kind == LINK or node.link_status):
                raise error(ELOOP)
            if node.kind == FOLDER and access != O_RDONLY:
                raise error(EISDIR)
            if flags & O_DIRECTORY and node.kind != FOLDER:
                raise error(ENOTDIR) if node.kind else Unknown
            self._permit(node, (4, 2, 6, 6)[access])
            if flags & O_TRUNC and node.kind in (0, REGULAR):
                node.kind, node.content, node.volatile = REGULAR, Content(b"", 0), False
                self._touch(node)
        self.open_files[serial] = OpenFile(node, flags, None)
        content = node.content
        status = node.status if node.status and content and content.size is None else self._status(node)
        whole = content.whole if content else None
        return (status, bytes(whole) if isinstance(whole, bytearray) else whole, existed, False)

    def _content(self, serial: int, forbidden: int) -> Content:
        file = self.open_files[serial]
        if file.node.kind == FOLDER:
            raise error(EISDIR)
        if file.flags & O_ACCMODE == forbidden:
            raise error(EBADF)
        if file.node.content is None:
            raise Unknown
        return file.node.content

    def pread(self, path: str, serial: int, size: int, offset: int) -> bytes:
        """Read at an offset."""
        data = self._content(serial, O_WRONLY).read(offset, size)
        if data is None:
            raise Unknown
        return data

    def read(self, path: str, serial: int, size: int) -> bytes:
        """Read at the file's offset, and advance it."""
        data = self.pread(path, serial, size, self.open_files[serial].offset)
        self.open_files[serial].offset += len(data)
        return data

    def pwrite(self, path: str, serial: int, offset: int, data: bytes) -> int:
        """Write at an offset."""
        self._content(serial, O_RDONLY).write(offset, data)
        self._touch(self.open_files[serial].node)
        return len(data)

    def write(self, path: str, serial: int, data: bytes) -> int:
        """Write at the file's offset, or at its end with O_APPEND."""
        file = self.open_files[serial]
        if file.flags & O_APPEND:
            file.offset = self._content(serial, O_RDONLY).size or 0
        file.offset += self.pwrite(path, serial, file.offset, data)
        return len(data)

    def seek(self, path: str, serial: int, offset: int, whence: int) -> int:
        """Move the file's offset, and return it."""
        file = self.open_files[serial]
        size = file.node.content.size if file.node.content else 0
        if size is None and whence >= 2 and not file.flags & O_APPEND:
            raise Unknown
        # The last two look for data and for a hole, in a file that has no holes.
        bases = (0, file.offset, size or 0, 0, (size or 0) - offset)
        if not 0 <= whence < len(bases) or bases[whence] + offset < 0:
            raise error(EINVAL)
        file.offset = bases[whence] + offset
        return file.offset

    def fstat(self, path: str, serial: int) -> Status:
        """Return an open file's status."""
        return self._status(self.open_files[serial].node)

    def share(self, path: str, serial: int) -> tuple[bytes | str, int, int]:
        """Return all that an open file holds, with its size and offset, for native code to use directly."""
        file = self.open_files[serial]
        content = file.node.content
        if content is None:
            raise Unknown
        whole = content.whole if isinstance(content.whole, str) else content.read(0, -1)
        if whole is None:
            raise Unknown
        file.node.volatile |= is_writing(file.flags)
        return whole, content.size or 0, file.offset

    def save(self, path: str, serial: int, stored: bytes | str, size: int, offset: int) -> None:
        """Take in what native code has written to an open file."""
        node = self.open_files[serial].node
        node.content, node.volatile = Content(stored, size), False
        self._touch(node)

    def map(self, path: str, serial: int, offset: int, length: int, writes_through: bool) -> int:
        """Check that an open file may be mapped into memory, and return its size."""
        file = self.open_files[serial]
        if file.flags & O_ACCMODE == O_WRONLY or (writes_through and file.flags & O_ACCMODE == O_RDONLY):
            raise error(EACCES)
        file.node.volatile |= writes_through
        return self.fstat(path, serial)[SIZE]

    def _resize(self, node: Node, size: int) -> None:
        if size < 0 or node.kind == FOLDER:
            raise error(EINVAL if size < 0 else EISDIR)
        resize(node, size)
        self._touch(node)

    def ftruncate(self, path: str, serial: int, size: int) -> None:
        """Set an open file's size."""
        self._resize(self.open_files[serial].node, size)

    def truncate(self, path: str, size: int) -> None:
        """Set a file's size."""
        self._resize(self.find(path).node, size)

    def posix_fallocate(self, path: str, serial: int, offset: int, length: int) -> None:
        self.ftruncate(path, serial, max(offset + length, self.fstat(path, serial)[SIZE]))

    def _with_status(self, node: Node) -> Node:
        if node.made:
            self._status(node)
        return node

    def fchmod(self, path: str, serial: int, mode: int, follow: bool = True) -> None:
        set_mode(self.open_files[serial].node, mode)

    def chmod(self, path: str, mode: int, follow: bool) -> None:
        """Set a path's permission bits."""
        set_mode(self._with_status(self.find(path, follow).node), mode)

    def futime(self, path: str, serial: int, times: Any, nanoseconds: Any, follow: bool) -> None:
        set_times(self.open_files[serial].node, times, nanoseconds or (None if times else (self.clock(),) * 2))

    def utime(self, path: str, times: Any, nanoseconds: Any, follow: bool) -> None:
        """Set a path's times, by default to the clock's."""
        node = self._with_status(self.find(path, follow).node)
        set_times(node, times, nanoseconds or (None if times else (self.clock(),) * 2))

    def listxattr(self, path: str, follow: bool) -> list[str]:
        self.find(path, follow)
        return []

    def getxattr(self, path: str, attribute: str, follow: bool) -> bytes:
        raise error(ENODATA) if self.find(path, follow).node.made else Unknown

    def mkdir(self, path: str, mode: int) -> None:
        """Create a folder."""
        place = self._free(path)
        # Temporary folders are private and have new names. Any other may have been there, with things in it.
        empty = place.node.exists is False or mode == 0o700 or place.name == "__pycache__"
        self._put(place, self._make(FOLDER, mode)).complete = empty

    def mkfifo(self, path: str, mode: int) -> None:
        """Make a named pipe."""
        self._put(self._free(path), self._make(FIFO, mode))

    def mksocket(self, path: str) -> None:
        self._put(self._free(path), self._make(S_IFSOCK, 0o777))

    def symlink(self, path: str, target: str) -> None:
        self._put(self._free(path), self._make(LINK, 0o777)).target = target

    def link(self, source: str, target: str) -> None:
        """Give a file a second name."""
        node = self.find(source).node
        if node.kind == FOLDER:
            raise error(EPERM)
        self._put(self._free(target), node)

    def unlink(self, path: str) -> None:
        """Remove a file or a link."""
        place = self.find(path, False)
        if place.node.kind == FOLDER and not place.node.link_status:
            raise error(EISDIR)
        self._put(place, Node(False))

    def _must_be_empty(self, node: Node) -> None:
        if node.kind != FOLDER or node.link_status:
            raise error(ENOTDIR) if node.kind else Unknown
        if node.names():
            raise error(ENOTEMPTY)
        if not node.complete:
            raise Unknown

    def rmdir(self, path: str) -> None:
        """Remove a folder that is known to be empty."""
        place = self.find(path, False)
        self._must_be_empty(place.node)
        self._put(place, Node(False))

    def rename(self, source: str, target: str) -> None:
        """Move a node, replacing the target where the kernel would."""
        origin, place = self.find(source, False), walk(self.root, target, False)
        node = origin.node
        if place.node is node:
            return
        if node in place.folders:
            raise error(EINVAL)
        if not place.node.exists:
            self._free(target)
        elif node.kind == FOLDER:
            self._must_be_empty(place.node)
        elif place.node.kind == FOLDER and not place.node.link_status:
            raise error(EISDIR)
        self._put(place, node)
        self._put(origin, Node(False))
