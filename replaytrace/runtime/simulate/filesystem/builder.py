"""Builds a tree of files from the inputs of a recording: what the program saw, and what it changed."""

from __future__ import annotations

from _stat import S_IFSOCK
from errno import EEXIST, EISDIR, ENOENT, ENOTEMPTY
from posix import O_APPEND, O_CREAT, O_RDWR, O_TRUNC

from replaytrace.runtime.capture.files.handles import load
from replaytrace.runtime.core import blobs
from replaytrace.runtime.simulate.filesystem.content import Content
from replaytrace.runtime.simulate.filesystem.tree import Node, OpenFile, Place, walk
from replaytrace.wire.files import ANONYMOUS, operation_of
from replaytrace.wire.native import is_writing
from replaytrace.wire.prefixes import common_length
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

    from replaytrace.runtime.core.journal import Input

_PSEUDO = ("/proc/", "/sys/")  # their files claim to be empty
_NOT_FOLLOWED = frozenset(("lstat", "readlink", "unlink", "rmdir", "mkdir", "symlink"))
_ABSENT_IF_FAILED = frozenset(("stat", "lstat", "open", "listdir", "scandir", "readlink", "unlink", "rmdir", "chdir"))


def error_number(entry: Input) -> int | None:
    """Return the `errno` with which an input failed, or None."""
    try:
        entry.value()
    except Exception as problem:
        return problem.errno if isinstance(problem, OSError) else None
    return None


def new_node(kind: int, content: Content | None = None) -> Node:
    """Return the node for a file, folder or link that the program has just created."""
    node = Node(True, kind)
    node.made = node.modified = node.complete = True
    node.content = content
    return node


def _inserted(old: bytes, new: bytes) -> bytes:
    head = common_length(old, new)
    return new[head : len(new) - len(old) + head]


class FileTreeBuilder:
    """Updates a tree to agree with each input in turn. The method for `file.stat` is `_stat`, and so on.

    A fact that was unknown before is also written to the node's `initial`, if it has one, since it must have held from
    the start. A fact that contradicts the tree shows a change by another process.
    """

    def __init__(self, root: Node) -> None:
        self.root = root
        self.open_files: dict[int, OpenFile] = {}
        self.opened = 0
        self.contradicted = False
        self.inserted = b""
        """After a read that contradicted the tree: the bytes that it held in addition to those expected."""
        self.children_since: int | None = None
        """Once a child has run: the time from which a changed file may be that child's work."""

    def inherit(self, opened: int, snapshots: dict[int, bytes | str | None]) -> None:
        """Begin with the files that a child of `os.fork` got open. Their content is unknown: its parent shares them."""
        self.opened = opened
        for serial, snapshot in snapshots.items():
            node = new_node(REGULAR, Content(None, None))
            node.volatile = True
            self.open_files[serial] = OpenFile(node, O_RDWR, snapshot)

    def apply(self, entry: Input) -> bool:
        """Update the tree from one input, and return whether the input contradicted it."""
        self.contradicted = False
        operation = operation_of(entry.name)
        try:
            if not entry.ok:
                self._failed(operation, entry)
            elif method := getattr(self, "_" + operation, None):
                method(entry.stored, *entry.key, **({} if entry.sent is None else {"data": entry.sent}))
        except (OSError, ValueError):
            pass  # a path that cannot be walked tells nothing
        return self.contradicted

    def _set_exists(self, node: Node, exists: bool, kind: int = 0) -> None:
        """Record whether a node exists, and its kind. A contradiction drops all that was known of the node."""
        if node.exists is None and node.initial:
            node.initial.exists = exists
        elif node.exists is not None and (node.exists != exists or (kind and node.kind and node.kind != kind)):
            self.contradicted |= not node.volatile
            Node.__init__(node, exists)
        node.exists = exists
        if kind and not node.kind:
            node.kind = kind
            if node.initial:
                node.initial.kind = kind

    def reach(self, path: str, follow: bool = True) -> Place:
        """Walk to a path that the program has used, marking each node on the way as a folder."""
        place = walk(self.root, path, follow, strict=False)
        for folder in place.folders:
            if folder.kind != FOLDER:
                self._set_exists(folder, True, FOLDER)
                # If it was taken to be something else, all that lay below it has been forgotten.
                return self.reach(path, follow)
        return place

    def _existing(self, path: str, kind: int = 0, follow: bool = True) -> Place:
        place = self.reach(path, follow)
        self._set_exists(place.node, True, kind)
        return place

    def _missing(self, path: str, follow: bool = False) -> Place:
        place = self.reach(path, follow)
        self._set_exists(place.node, False)
        return place

    def _failed(self, operation: str, entry: Input) -> None:
        number, path = error_number(entry), entry.key[0]
        follow = operation not in _NOT_FOLLOWED
        if number == ENOENT and (operation == "mkdir" or (operation == "open" and entry.key[1] & O_CREAT)):
            self._set_exists(walk(self.root, path, follow).folders[-1], False)
        elif number == ENOENT and operation in _ABSENT_IF_FAILED:
            node = walk(self.root, path, follow, strict=False).node
            if not node.link_status:
                self._set_exists(node, False)
        elif number == EEXIST and operation in ("mkdir", "open", "symlink"):
            self._existing(path, 0, False)
        elif (number, operation) in ((EISDIR, "open"), (ENOTEMPTY, "rmdir")):
            self._existing(path, FOLDER)

    def observe_status(self, node: Node, status: Status, snapshot: bytes | str | None = None) -> None:
        """Update a node from a status that the program saw, and from the snapshot taken with it."""
        kind, size = status[MODE] & FORMAT, status[SIZE]
        if (
            node.status is None
            and node.initial
            and self.children_since
            and status[CHANGED] >= self.children_since
            and kind == REGULAR
        ):
            node.initial, self.contradicted = None, True
        self._set_exists(node, True, kind)
        initial = None if node.modified else node.initial
        node.status = status
        if initial and initial.status is None:
            initial.status = status
        if kind != REGULAR:
            return
        content = node.content
        if content and content.size is not None and (size or node.modified):
            known = content.whole is not None
            if content.size != size or (known and snapshot is not None and not content.same_as(snapshot)):
                self.contradicted |= not node.volatile
                node.initial = initial = content = None
        if content is None or content.size is None or (content.whole is None and snapshot is not None):
            node.content = Content(snapshot if size else b"", size)
            if initial:
                initial.content = node.content.copy()
            elif snapshot is not None and size and not node.modified:
                self.contradicted |= not node.volatile  # the content that goes with a change which a status showed

    def _stat(self, status: Status, path: str) -> None:
        self.observe_status(self.reach(path).node, status)

    def _lstat(self, status: Status, path: str) -> None:
        node = self.reach(path, False).node
        if status[MODE] & FORMAT != LINK or node.kind == LINK:
            return self.observe_status(node, status)
        self._set_exists(node, True)
        node.link_status = status
        if node.initial:
            node.initial.link_status = status

    def _readlink(self, target: str, path: str) -> None:
        node = self._existing(path, 0, False).node
        node.target = target
        if node.initial:
            node.initial.target = target

    def _access(self, allowed: bool, path: str, mode: int, effective: bool, follow: bool) -> None:
        if allowed:
            self._existing(path, 0, follow)
        elif not mode:
            self._set_exists(walk(self.root, path, follow, strict=False).node, False)

    def _chdir(self, resolved: str, path: str) -> None:
        self._existing(path, FOLDER)
        self._existing(resolved, FOLDER)

    def _listdir(self, names: tuple[str, ...], path: str) -> None:
        self._scandir([(name, 0, 0) for name in names], path)

    def _scandir(self, rows: Any, path: str) -> None:
        folder = self._existing(path, FOLDER).node
        listed = {}
        for name, kind, _ in rows:
            child = listed[name] = folder.child(name)
            self._set_exists(child, True, kind << 12 if kind << 12 in (FOLDER, REGULAR) else 0)
            if kind << 12 == LINK and child.kind != LINK and not child.link_status:
                self._lstat((LINK | 0o777, *[0] * 12), f"{path}/{name}")
        for name, child in folder.children.items():
            if name not in listed:
                self._set_exists(child, False)
        for node in (folder, folder.initial):
            if node and not node.complete:
                # The order of a listing is part of it.
                node.children = {name: node.children[name] for name in listed if name in node.children} | node.children
                node.complete = True

    def _open(self, result: Any, path: str, flags: int, mode: int) -> None:
        """An open by native code has its own serial number after the usual fields, and may write unseen."""
        _, status, snapshot, existed, _, *native = result
        self.opened += not native
        if flags & ANONYMOUS:
            node = new_node(REGULAR, Content(b"", 0))
            if not path.startswith("/memfd:"):
                self._existing(path, FOLDER)
        elif not existed:
            node = self._missing(path, True).put(new_node(REGULAR, Content(b"", 0)))
        else:
            node = self.reach(path).node
            if flags & O_TRUNC and status[MODE] & FORMAT == REGULAR:
                self._set_exists(node, True, REGULAR)
                node.content, node.modified, node.volatile = Content(b"", 0), True, False
        self.open_files[native[0] if native else self.opened] = OpenFile(node, flags, snapshot)
        self.observe_status(node, status, snapshot)
        node.volatile |= bool(native) and is_writing(flags)

    def _share(self, whole: Any, path: str, serial: int) -> None:
        if file := self.open_files.get(serial):
            node = file.node
            node.content = Content(*whole[:2])
            if node.initial and not node.modified:
                node.initial.content = node.content.copy()
            node.volatile |= is_writing(file.flags)

    def _save(self, whole: Any, path: str, serial: int) -> None:
        if file := self.open_files.get(serial):
            file.node.content, file.node.modified, file.node.volatile = Content(*whole[:2]), True, False

    def bytes_read(self, serial: int, packed: Any) -> bytes | blobs.Span:
        """Return the bytes of a read, which the log holds directly, as a blob, or as a range of the snapshot."""
        if type(packed) is not tuple:
            return blobs.span(packed) if type(packed) is str else packed
        file = self.open_files[serial]
        file.snapshot = whole = load(file.snapshot or b"")
        return whole[packed[0] : packed[0] + packed[1]]

    def _read(self, packed: Any, path: str, serial: int, size: int) -> None:
        file = self.open_files[serial]
        self._pread(packed, path, serial, size, file.offset)
        file.offset += packed[1] if type(packed) is tuple else len(self.bytes_read(serial, packed))

    def _pread(self, packed: Any, path: str, serial: int, size: int, offset: int) -> None:
        node = self.open_files[serial].node
        if type(packed) is tuple and not node.modified:
            return  # it is in the snapshot
        data = self.bytes_read(serial, packed)
        content = node.content
        expected = content.read(offset, len(data)) if content else None
        if content is None or (expected is not None and expected == bytes(data)):
            return
        pseudo = path.startswith(_PSEUDO)
        grown = content.size is not None and offset + len(data) > content.size
        unaccounted = expected is None and node.initial is None
        if not pseudo and (grown or unaccounted or (expected and not bytes(data).startswith(expected))):
            self.inserted = _inserted(expected or b"", bytes(data))
            self.contradicted |= not node.volatile
            node.initial = None
        content.write(offset, data)
        if node.initial and node.initial.content and not node.modified:
            node.initial.content.write(offset, data)

    def _write(self, count: int, path: str, serial: int, data: bytes) -> None:
        file = self.open_files[serial]
        if file.flags & O_APPEND and file.node.content:
            file.offset = file.node.content.size or 0
        self._pwrite(count, path, serial, file.offset, data)
        file.offset += count

    def _pwrite(self, count: int, path: str, serial: int, offset: int, data: bytes) -> None:
        node = self.open_files[serial].node
        node.modified = True
        if node.content:
            node.content.write(offset, data[:count])

    def _seek(self, position: int, path: str, serial: int, offset: int, whence: int) -> None:
        self.open_files[serial].offset = position

    def _fstat(self, status: Status, path: str, serial: int) -> None:
        self.observe_status(self.open_files[serial].node, status)

    def _map(self, _: Any, path: str, serial: int, offset: int, length: int, writes_through: bool) -> None:
        self.open_files[serial].node.volatile |= writes_through

    def _ftruncate(self, _: None, path: str, serial: int, size: int) -> None:
        resize(self.open_files[serial].node, size)

    def _truncate(self, _: None, path: str, size: int) -> None:
        resize(self._existing(path, REGULAR).node, size)

    def _fchmod(self, _: None, path: str, serial: int, mode: int, follow: bool = True) -> None:
        set_mode(self.open_files[serial].node, mode)

    def _chmod(self, _: None, path: str, mode: int, follow: bool) -> None:
        set_mode(self._existing(path, 0, follow).node, mode)

    def _utime(self, _: None, path: str, times: Any, nanoseconds: Any, follow: bool) -> None:
        set_times(self._existing(path, 0, follow).node, times, nanoseconds)

    def _mkdir(self, _: None, path: str, mode: int) -> None:
        self._missing(path).put(new_node(FOLDER))

    def _mkfifo(self, _: None, path: str, mode: int) -> None:
        self._missing(path).put(new_node(FIFO))

    def _mksocket(self, _: None, path: str) -> None:
        self._missing(path).put(new_node(S_IFSOCK))

    def _symlink(self, _: None, path: str, target: str) -> None:
        self._missing(path).put(new_node(LINK)).target = target

    def _link(self, _: None, source: str, target: str) -> None:
        self._missing(target).put(self._existing(source).node)

    def _unlink(self, _: None, path: str) -> None:
        self._existing(path, 0, False).put(Node(False))

    def _rmdir(self, _: None, path: str) -> None:
        self._scandir((), path)
        self._unlink(None, path)

    def _rename(self, _: None, source: str, target: str) -> None:
        origin = self._existing(source, 0, False)
        node = origin.node
        origin.put(Node(False))
        self.reach(target, False).put(node)

    def listing(self, path: str, names: tuple[str, ...] | None) -> None:
        """Record a folder's names, or with None that the folder is missing."""
        if names is None:
            self._set_exists(walk(self.root, path, strict=False).node, False)
        else:
            self._listdir(names, path)

    def database(self, path: str, existed: bool) -> None:
        """Record that SQLite opened this file, which then changes without any write in the log."""
        place = self._existing(path, REGULAR) if existed else self._missing(path, True)
        (place.node if existed else place.put(new_node(REGULAR, Content(b"", 0)))).volatile = True


def resize(node: Node, size: int) -> None:
    """Truncate or extend a file."""
    node.modified = True
    node.content = node.content or Content(None, None)
    node.content.resize(size)


def set_mode(node: Node, mode: int) -> None:
    """Set a node's permission bits, if its status is known."""
    if node.status:
        node.status = altered(node.status, {MODE: node.kind | mode & 0o7777})


def set_times(node: Node, times: Any, nanoseconds: Any) -> None:
    """Set a node's times from the arguments of `os.utime`, if its status is known."""
    pair = nanoseconds or (times and [int(seconds * 1e9) for seconds in times])
    if node.status and pair:
        node.status = altered(node.status, {ACCESSED: pair[0], MODIFIED: pair[1]})
