"""Builds a file system from the inputs of a recording: what the program saw, and what it changed."""

from __future__ import annotations

from _stat import S_IFSOCK
from errno import EEXIST, EISDIR, ENOENT, ENOTEMPTY
from posix import O_APPEND, O_CREAT, O_TRUNC

from replaytrace.runtime.capture.files.handles import ANONYMOUS, load
from replaytrace.runtime.simulate.filesystem.content import Content
from replaytrace.runtime.simulate.filesystem.tree import Cursor, Node, Place, walk
from replaytrace.wire.status import (
    ACCESSED,
    CHANGED,
    FIFO,
    FOLDER,
    FORMAT,
    LINK,
    MODE,
    MODIFIED,
    REGULAR,
    SIZE,
    Status,
    altered,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PSEUDO = ("/proc/", "/sys/")  # their files claim to be empty
_NOT_FOLLOWED = frozenset(("lstat", "readlink", "unlink", "rmdir", "mkdir", "symlink"))
_ABSENT_IF_FAILED = frozenset(("stat", "lstat", "open", "listdir", "scandir", "readlink", "unlink", "rmdir", "chdir"))


def failure_number(entry: Any) -> int | None:
    try:
        entry.value()
    except OSError as problem:
        return problem.errno
    except Exception:
        return None
    return None


def made(kind: int, content: Content | None = None) -> Node:
    node = Node(True, kind)
    node.made = node.modified = node.complete = True
    node.content = content
    return node


def _inserted(old: bytes, new: bytes) -> bytes:
    head = next((at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), len(old))
    return new[head : len(new) - len(old) + head]


class FileTreeBuilder:
    """Makes a tree agree with each input in turn.

    What was not known before is also written to the node's `first`, if it has one. What contradicts the tree was
    done by someone else while the program ran: `learn` then returns true.
    """

    def __init__(self, root: Node) -> None:
        self.root = root
        self.cursors: dict[int, Cursor] = {}
        self.opened = 0
        self.surprised = False
        self.inserted = b""
        """After a read that surprised: what it held beside the bytes that were expected."""
        self.young: int | None = None
        """Once a child has run: the time from which a file may be that child's work."""

    def learn(self, entry: Any) -> bool:
        self.surprised = False
        operation = entry.name[5:]
        try:
            if not entry.ok:
                self._failed(operation, entry)
            elif method := getattr(self, "_" + operation, None):
                method(entry.result, *entry.key, **({} if entry.sent is None else {"data": entry.sent}))
        except (OSError, ValueError):
            pass  # a path that cannot be walked tells nothing
        return self.surprised

    def _be(self, node: Node, exists: bool, kind: int = 0) -> None:
        if node.exists is None and node.first:
            node.first.exists = exists
        elif node.exists is not None and (node.exists != exists or (kind and node.kind and node.kind != kind)):
            self.surprised |= not node.volatile
            Node.__init__(node, exists)
        node.exists = exists
        if kind and not node.kind:
            node.kind = kind
            if node.first:
                node.first.kind = kind

    def reach(self, path: str, follow: bool = True) -> Place:
        place = walk(self.root, path, follow, strict=False)
        for folder in place.folders:
            if folder.kind != FOLDER:
                self._be(folder, True, FOLDER)
                # If it was taken to be something else, all that lay below it has been forgotten.
                return self.reach(path, follow)
        return place

    def _present(self, path: str, kind: int = 0, follow: bool = True) -> Place:
        place = self.reach(path, follow)
        self._be(place.node, True, kind)
        return place

    def _vacant(self, path: str, follow: bool = False) -> Place:
        place = self.reach(path, follow)
        self._be(place.node, False)
        return place

    def _failed(self, operation: str, entry: Any) -> None:
        number = failure_number(entry)
        follow = operation not in _NOT_FOLLOWED
        if number == ENOENT and (operation == "mkdir" or (operation == "open" and entry.key[1] & O_CREAT)):
            self._be(walk(self.root, entry.key[0], follow).folders[-1], False)
        elif number == ENOENT and operation in _ABSENT_IF_FAILED:
            node = walk(self.root, entry.key[0], follow, strict=False).node
            if not node.link_status:
                self._be(node, False)
        elif number == EEXIST and operation in ("mkdir", "open", "symlink"):
            self._present(entry.key[0], 0, False)
        elif (number, operation) in ((EISDIR, "open"), (ENOTEMPTY, "rmdir")):
            self._present(entry.key[0], FOLDER)

    def see(self, node: Node, status: Status, snapshot: bytes | str | None = None) -> None:
        kind, size = status[MODE] & FORMAT, status[SIZE]
        if node.status is None and node.first and self.young and status[CHANGED] >= self.young and kind == REGULAR:
            node.first, self.surprised = None, True
        self._be(node, True, kind)
        first = None if node.modified else node.first
        node.status = status
        if first and first.status is None:
            first.status = status
        if kind != REGULAR:
            return
        content = node.content
        if content and content.size is not None and (size or node.modified):
            known = content.whole is not None
            if content.size != size or (known and snapshot is not None and not content.same_as(snapshot)):
                self.surprised |= not node.volatile
                node.first = first = content = None
        if content is None or content.size is None or (content.whole is None and snapshot is not None):
            node.content = Content(snapshot if size else b"", size)
            if first:
                first.content = node.content.copy()

    def _stat(self, status: Status, path: str) -> None:
        self.see(self.reach(path).node, status)

    def _lstat(self, status: Status, path: str) -> None:
        node = self.reach(path, False).node
        if status[MODE] & FORMAT != LINK or node.kind == LINK:
            return self.see(node, status)
        self._be(node, True)
        node.link_status = status
        if node.first:
            node.first.link_status = status

    def _readlink(self, target: str, path: str) -> None:
        node = self._present(path, 0, False).node
        node.target = target
        if node.first:
            node.first.target = target

    def _access(self, allowed: bool, path: str, mode: int, effective: bool, follow: bool) -> None:
        if allowed:
            self._present(path, 0, follow)
        elif not mode:
            self._be(walk(self.root, path, follow, strict=False).node, False)

    def _chdir(self, resolved: str, path: str) -> None:
        self._present(path, FOLDER)
        self._present(resolved, FOLDER)

    def _listdir(self, names: tuple[str, ...], path: str) -> None:
        self._scandir([(name, 0, 0) for name in names], path)

    def _scandir(self, rows: Any, path: str) -> None:
        folder = self._present(path, FOLDER).node
        listed = {}
        for name, kind, _ in rows:
            child = listed[name] = folder.child(name)
            self._be(child, True, kind << 12 if kind << 12 in (FOLDER, REGULAR) else 0)
            if kind << 12 == LINK and child.kind != LINK and not child.link_status:
                self._lstat((LINK | 0o777, *[0] * 12), f"{path}/{name}")
        for name, child in folder.children.items():
            if name not in listed:
                self._be(child, False)
        for node in (folder, folder.first):
            if node and not node.complete:
                # The order of a listing is part of it.
                node.children = {name: node.children[name] for name in listed if name in node.children} | node.children
                node.complete = True

    def _open(self, result: Any, path: str, flags: int, mode: int) -> None:
        _, status, snapshot, existed, _ = result
        self.opened += 1
        if flags & ANONYMOUS:
            node = made(REGULAR, Content(b"", 0))
            if not path.startswith("/memfd:"):
                self._present(path, FOLDER)
        elif not existed:
            node = self._vacant(path, True).put(made(REGULAR, Content(b"", 0)))
        else:
            node = self.reach(path).node
            if flags & O_TRUNC and status[MODE] & FORMAT == REGULAR:
                self._be(node, True, REGULAR)
                node.content, node.modified, node.volatile = Content(b"", 0), True, False
        self.cursors[self.opened] = Cursor(node, flags, snapshot)
        self.see(node, status, snapshot)

    def bytes_read(self, serial: int, packed: Any) -> bytes:
        if type(packed) is not tuple:
            return load(packed)
        cursor = self.cursors[serial]
        cursor.snapshot = whole = load(cursor.snapshot or b"")
        return whole[packed[0] : packed[0] + packed[1]]

    def _read(self, packed: Any, path: str, serial: int, size: int) -> None:
        cursor = self.cursors[serial]
        self._pread(packed, path, serial, size, cursor.offset)
        cursor.offset += packed[1] if type(packed) is tuple else len(load(packed))

    def _pread(self, packed: Any, path: str, serial: int, size: int, offset: int) -> None:
        node = self.cursors[serial].node
        if type(packed) is tuple and not node.modified:
            return  # it is in the snapshot
        data = self.bytes_read(serial, packed)
        content = node.content
        expected = content.read(offset, len(data)) if content else None
        if content is None or expected == data:
            return
        pseudo = path.startswith(_PSEUDO)
        grown = content.size is not None and offset + len(data) > content.size
        unaccounted = expected is None and node.first is None
        if not pseudo and (grown or unaccounted or not data.startswith(expected or b"")):
            self.inserted = _inserted(expected or b"", data)
            self.surprised |= not node.volatile
            node.first = None
        content.write(offset, data)
        if node.first and node.first.content and not node.modified:
            node.first.content.write(offset, data)

    def _write(self, count: int, path: str, serial: int, data: bytes) -> None:
        cursor = self.cursors[serial]
        if cursor.flags & O_APPEND and cursor.node.content:
            cursor.offset = cursor.node.content.size or 0
        self._pwrite(count, path, serial, cursor.offset, data)
        cursor.offset += count

    def _pwrite(self, count: int, path: str, serial: int, offset: int, data: bytes) -> None:
        node = self.cursors[serial].node
        node.modified = True
        if node.content:
            node.content.write(offset, data[:count])

    def _seek(self, position: int, path: str, serial: int, offset: int, whence: int) -> None:
        self.cursors[serial].offset = position

    def _fstat(self, status: Status, path: str, serial: int) -> None:
        self.see(self.cursors[serial].node, status)

    def _map(self, _: Any, path: str, serial: int, offset: int, length: int, writes_through: bool) -> None:
        self.cursors[serial].node.volatile |= writes_through

    def _ftruncate(self, _: None, path: str, serial: int, size: int) -> None:
        resize(self.cursors[serial].node, size)

    def _truncate(self, _: None, path: str, size: int) -> None:
        resize(self._present(path, REGULAR).node, size)

    def _fchmod(self, _: None, path: str, serial: int, mode: int, follow: bool = True) -> None:
        set_mode(self.cursors[serial].node, mode)

    def _chmod(self, _: None, path: str, mode: int, follow: bool) -> None:
        set_mode(self._present(path, 0, follow).node, mode)

    def _utime(self, _: None, path: str, times: Any, nanoseconds: Any, follow: bool) -> None:
        set_times(self._present(path, 0, follow).node, times, nanoseconds)

    def _mkdir(self, _: None, path: str, mode: int) -> None:
        self._vacant(path).put(made(FOLDER))

    def _mkfifo(self, _: None, path: str, mode: int) -> None:
        self._vacant(path).put(made(FIFO))

    def _mksocket(self, _: None, path: str) -> None:
        self._vacant(path).put(made(S_IFSOCK))

    def _symlink(self, _: None, path: str, target: str) -> None:
        self._vacant(path).put(made(LINK)).target = target

    def _link(self, _: None, source: str, target: str) -> None:
        self._vacant(target).put(self._present(source).node)

    def _unlink(self, _: None, path: str) -> None:
        self._present(path, 0, False).put(Node(False))

    def _rmdir(self, _: None, path: str) -> None:
        self._scandir((), path)
        self._unlink(None, path)

    def _rename(self, _: None, source: str, target: str) -> None:
        origin = self._present(source, 0, False)
        node = origin.node
        origin.put(Node(False))
        self.reach(target, False).put(node)

    def listing(self, path: str, names: tuple[str, ...] | None) -> None:
        if names is None:
            self._be(walk(self.root, path, strict=False).node, False)
        else:
            self._listdir(names, path)

    def database(self, path: str, existed: bool) -> None:
        """SQLite opened that file itself."""
        place = self._present(path, REGULAR) if existed else self._vacant(path, True)
        (place.node if existed else place.put(made(REGULAR, Content(b"", 0)))).volatile = True


def resize(node: Node, size: int) -> None:
    node.modified = True
    node.content = node.content or Content(None, None)
    node.content.resize(size)


def set_mode(node: Node, mode: int) -> None:
    if node.status:
        node.status = altered(node.status, {MODE: node.kind | mode & 0o7777})


def set_times(node: Node, times: Any, nanoseconds: Any) -> None:
    pair = nanoseconds or (times and [int(seconds * 1e9) for seconds in times])
    if node.status and pair:
        node.status = altered(node.status, {ACCESSED: pair[0], MODIFIED: pair[1]})
