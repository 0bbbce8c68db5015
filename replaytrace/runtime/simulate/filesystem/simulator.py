"""Simulates the file system in a fork: what the parent saw of it, with the fork's own changes on top.

The file system is built from the parent's inputs, in two passes. The first goes through them all, to find how the
files were before the program started and what other processes did to them while it ran. The second brings that initial
state up to the input at which the fork stopped replaying. A plain replay needs none of this.
"""

from __future__ import annotations

from errno import EEXIST, EINVAL, EISDIR, ENOENT, ENOTDIR, ENOTEMPTY
from posix import readlink, stat

from replaytrace.runtime.capture.files import handles, listings, mapping, replacements
from replaytrace.runtime.core import machine, session
from replaytrace.runtime.simulate.filesystem.aliases import Aliases
from replaytrace.runtime.simulate.filesystem.builder import FileTreeBuilder, error_number
from replaytrace.runtime.simulate.filesystem.content import Content
from replaytrace.runtime.simulate.filesystem.operations import FileOperations
from replaytrace.runtime.simulate.filesystem.tree import Node, Unknown, walk
from replaytrace.wire import files, sqlite
from replaytrace.wire.files import Opened, operation_of, path_of, serial_of
from replaytrace.wire.native import SAVE, is_writing
from replaytrace.wire.records import Record
from replaytrace.wire.status import FOLDER, FORMAT, MODE, REGULAR, freeze

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from replaytrace.runtime.capture.simulators import Key
    from replaytrace.runtime.core.blobs import Span
    from replaytrace.runtime.core.journal import Input
    from replaytrace.runtime.simulate.children import SimulatedChildren
    from replaytrace.runtime.simulate.children.recorded import Child
    from replaytrace.runtime.simulate.recording import Recording

# The tree raises these by itself; any other error is repeated from the recording.
_MODELLED_ERRORS = frozenset((ENOENT, EEXIST, ENOTDIR, EISDIR, ENOTEMPTY, EINVAL, None))
_NO_EFFECT = frozenset(("fsync", "fdatasync", "posix_fadvise", "flock", "lockf", "fchown"))
_NEED_A_FILE = frozenset(("unlink", "rmdir", "rename", "link", "chmod", "utime", "truncate"))
_SHOW_A_FILE = ("open", "stat")
_ON_OPEN_FILES = frozenset(("read", "pread", "fstat"))


class Start(Record):
    """What the recording knows of the process's start: `listings` of import folders, and blobs of `sources`."""

    cwd: str
    time_ns: int
    user: int
    group: int
    listings: dict[str, tuple[str, ...] | None]
    sources: dict[str, str]


class OutsideChange:
    """A change that another process made to a file, and the point at which the fork should see it."""

    def __init__(self, entry: Input, cause: int | None, uses: int, offset: int, data: bytes | Span) -> None:
        self.entry = entry
        self.cause = cause
        """The last input that the parent got from a child, if it had not used the path since."""
        self.uses = uses
        """How many operations the parent had made on the path before."""
        self.offset = offset
        self.data = data
        self.child: Child | None = None
        """The child that made the change, if that is certain because it inherited the open file."""


class SimulatedFileSystem:
    """Answers a fork's file operations from memory. `clock` gives the time of day in nanoseconds.

    `native` has the parent's calls from native code, and `served` tells how many of them this run has come past.
    """

    def __init__(
        self,
        recording: Recording,
        clock: Callable[[], int],
        start: Start,
        children: SimulatedChildren,
        umask: Callable[[], int],
        inherited: tuple[int, dict[int, bytes | str | None]] | None = None,
        native: Sequence[Input] = (),
        served: Callable[[], int] = int,
    ) -> None:
        self.recording, self.children = recording, children
        self.native_places, self.served = {id(entry): place for place, entry in enumerate(native)}, served
        self.entries = [entry for entry in native if entry.name.startswith(files.PREFIX)]
        self.entries += [entry for entry in recording.recorded(files.FILE) if entry.key]
        self.entries += [e for e in recording.recorded(sqlite.CONNECT) if e.ok and sqlite.database_of(e.key)[:1] == "/"]
        self.entries.sort(key=lambda entry: entry.id)
        self.outside_changes: dict[str, list[OutsideChange]] = {}
        self.failures: dict[tuple[str, Key], list[Input]] = {}
        self.child_writes: list[tuple[Child, int, bytes]] = []
        self.uses: dict[str, int] = {}
        self.simulated_uses: dict[str, int] = {}
        """Native code's calls are simulated while the rest still replays. These are counted in `uses` already."""
        self.written: dict[str, bytearray] = {}
        self.replaced: dict[str, bytes] = {}
        self.aliases = Aliases()
        self.applied = 0
        root = Node(True, FOLDER)
        survey, self.builder = FileTreeBuilder(Node(True, FOLDER, root)), FileTreeBuilder(root)
        if inherited:
            survey.inherit(*inherited)
            self.builder.inherit(*inherited)
        self._find_initial_state(survey, start)
        self.aliases.restart()
        self.operations = FileOperations(root, self.builder.open_files, clock, start.user, start.group, umask)
        self.builder.reach(start.cwd + "/-")
        for path, blob in start.sources.items():
            if not _made_later(root, path):
                self._fill(path, lambda blob=blob: handles.load(blob))  # type: ignore[misc]

    def _fill(self, path: str, read: Callable[[], bytes], overrule: bool = False) -> None:
        node = self.builder.reach(path).node if path[:1] == "/" else Node(False)
        if overrule or (node.exists is not False and (node.content is None or node.content.whole is None)):
            data = read()
            node.exists, node.kind, node.content = True, REGULAR, Content(data, len(data))

    def _find_initial_state(self, builder: FileTreeBuilder, start: Start) -> None:
        for path, names in start.listings.items():
            builder.listing(path, names)
        contacts = self.children.contacts()[::-1]
        last_contact = -1
        last_use: dict[str, tuple[int, int]] = {}
        last_open: dict[str, int] = {}
        for entry in self.entries:
            while contacts and contacts[-1] < entry.id:
                last_contact = contacts.pop()
                builder.children_since = start.time_ns
            path = path_of(entry.key)
            serial = serial_of(entry.key) if entry.name in files.READS else 0
            file = builder.open_files.get(serial)
            offset = 0 if file is None else file.offset if entry.name == files.READ else entry.key[3]
            used_at, uses = last_use.get(path, (-1, 0))
            if entry.name == files.OPEN:  # A status in between need not have shown the new content.
                used_at, last_open[path] = last_open.get(path, -1), entry.id
            shows_file = entry.ok and operation_of(entry.name) in _SHOW_A_FILE and path[:1] == "/"
            if shows_file:  # What the program wrote by another path is no change from outside.
                self.aliases.update(builder.root, path)
            if _apply(builder, entry):
                data = builder.bytes_read(serial, entry.stored) if file else b""
                change = OutsideChange(entry, last_contact if last_contact > used_at else None, uses, offset, data)
                self.outside_changes.setdefault(path, []).append(change)
                if file and (child := self.children.writer_of(serial, entry.id)):
                    change.child = child
                    self.child_writes.append((child, serial, builder.inserted))
            last_use[path] = (entry.id, uses + 1)
            if shows_file:
                self.aliases.meet(builder.root, path)
            if entry.ok:
                self._note_change(entry.name, entry.key)
            if not entry.ok and error_number(entry) not in _MODELLED_ERRORS:
                self.failures[entry.name, entry.key] = []
        if self.failures:
            for entry in self.entries:
                if (entry.name, entry.key) in self.failures:
                    self.failures[entry.name, entry.key].append(entry)

    def _note_change(self, name: str, key: Key) -> None:
        operation = operation_of(name)
        if operation in ("unlink", "rename", "truncate") or (operation == "open" and is_writing(key[1])):
            for path in key[: 1 + (operation == "rename")]:
                self.aliases.change(path)

    def catch_up(self) -> None:
        """Apply the parent's inputs, and the writes through maps, up to the point that the fork has replayed."""
        entries, changes = self.entries, mapping.changes
        while True:
            upcoming = entries[self.applied].id if self.applied < len(entries) else self.recording.position
            if changes and changes[0][0] <= upcoming:
                _, serial, offset, data = changes.pop(0)
                if content := self.builder.open_files[serial].node.content:
                    content.write(offset, data)
            elif upcoming < self.recording.position or self._is_served():
                entry = entries[self.applied]
                _apply(self.builder, entry)
                if entry.ok:
                    self._note_change(entry.name, entry.key)
                path = path_of(entry.key)
                if id(entry) in self.native_places and self.simulated_uses.get(path):
                    self.simulated_uses[path] -= 1
                else:
                    self.uses[path] = self.uses.get(path, 0) + 1
                self.replaced.pop(path, None)  # The parent saw the old content, so put the new back.
                self.applied += 1
            else:
                return

    def _is_served(self) -> bool:
        """Whether the next entry is a native call that this run has made since its last input."""
        upcoming = self.entries[self.applied : self.applied + 1]
        return any(self.native_places.get(id(entry), 1 << 62) < self.served() for entry in upcoming)

    def _apply_outside_changes(self, path: str, serial: int | None) -> None:
        """Let the fork see the changes that the parent had seen by the same use of this path."""
        uses = self.uses[path] = self.uses.get(path, 0) + 1
        self.simulated_uses[path] = self.simulated_uses.get(path, 0) + 1
        waiting = self.outside_changes.get(path)
        while waiting:
            change = waiting[0]
            entry = change.entry
            if entry.id >= self.recording.position and not (
                change.child and change.child.end >= self.recording.position
            ):
                if uses <= change.uses if change.cause is None else self.children.progress() < change.cause:
                    return
                if operation_of(entry.name) in _ON_OPEN_FILES:
                    if serial is None or serial_of(entry.key) != serial:
                        return
                    if content := self.builder.open_files[serial].node.content:
                        content.write(change.offset, change.data)
                else:
                    self._observe(entry)
            del waiting[0]

    def _apply_child_writes(self) -> None:
        """Add what ended children wrote to inherited files, at the fork's offset, which may not be the parent's."""
        waiting, self.child_writes = self.child_writes, []
        for child, serial, data in waiting:
            if child.started and self.recording.position <= child.end <= self.children.progress():
                self.operations.write("", child.files.get(serial, serial), data)
            elif child.end >= self.recording.position:
                self.child_writes.append((child, serial, data))

    def _observe(self, entry: Input) -> None:
        """Apply what one of the parent's inputs shows of the file system, without the change that the input made."""
        operation, path = operation_of(entry.name), path_of(entry.key)
        if not entry.ok or operation in ("stat", "lstat", "listdir", "scandir", "access", "readlink", "chdir"):
            self.builder.apply(entry)
        elif operation == "open" and (opened := Opened(*entry.result[:5])).existed:
            self.builder.observe_status(self.builder.reach(path).node, opened.status, opened.snapshot)
        elif operation in ("open", "mkdir", "symlink"):
            self.builder.reach(path, False).put(Node(False))
        elif operation in _NEED_A_FILE and not (place := self.builder.reach(path, False)).node.exists:
            place.put(Node(True, {"rmdir": FOLDER, "rename": 0}.get(operation, REGULAR)))

    def _apply_replacements(self) -> None:
        """Put patched sources and edited files into the tree."""
        for path in (*session.replaced_sources, *replacements.edited):
            content = replacements.content(path)
            if content is not None and self.replaced.get(path) is not content:
                self.replaced[path] = content
                self.outside_changes.pop(path, None)
                for folder in walk(self.builder.root, path, strict=False).folders:
                    folder.complete |= not folder.exists
                    folder.exists, folder.kind = True, FOLDER
                self._fill(path, lambda content=content: content, True)  # type: ignore[misc]

    def _read_from_disk(self, path: str) -> None:
        """Fill in from the disk what the recording lacks: system data, or with --live anything. Nothing is written."""
        for place in (path.rpartition("/")[0] or "/", path):
            node = walk(self.builder.root, place, strict=False).node
            if node.made and node.content is None:
                continue
            try:
                status = freeze(stat(place))
            except FileNotFoundError:
                node.exists = node.exists or False
                continue
            self.builder.reach(place)
            node.exists, node.kind, node.status = True, status[MODE] & FORMAT, node.status or status
            if node.kind == REGULAR and (node.content is None or node.content.whole is None):
                with open(place, "rb") as file:
                    node.content = Content(data := file.read(), len(data))
            elif node.kind == FOLDER and place == path:
                for name, kind, _ in listings.scan(place):
                    child = node.children.setdefault(name, Node(None))
                    if child.exists is not False:
                        child.exists = True
                        child.kind = child.kind or (
                            stat(f"{place}/{name}").st_mode & FORMAT if kind == listings.IS_LINK else kind << 12
                        )
                node.complete = True

    def on_path(self, operation: str, key: Key, name: object, *extra: int, other: object = None) -> Any:
        """Return the result of an operation on a path. An error names the paths as the program spelled them."""
        try:
            return self._perform(operation, key, extra, None)
        except OSError as problem:
            problem.filename = name
            if other is not None:
                problem.filename2 = other
            raise

    def on_open_file(self, operation: str, key: Key, sent: bytes | None) -> Any:
        """Return the result of an operation on an open file. `sent` holds the bytes of a write."""
        return self._perform(operation, key, () if sent is None else (sent,), serial_of(key))

    def _perform(self, operation: str, key: Key, extra: tuple[Any, ...], serial: int | None) -> Any:
        name, path = files.name(files.FILE, operation), path_of(key)
        self.catch_up()
        if replacements.any_replaced():
            self._apply_replacements()
        self._apply_child_writes()
        if operation != "share" or (serial or 0) > 0:  # Native code's open takes a share too, and is logged as one use.
            self._apply_outside_changes(path, serial)
        if outcomes := self.failures.get((name, key)):
            while len(outcomes) > 1 and outcomes[0].id < self.recording.position:
                del outcomes[0]
            outcome = outcomes.pop(0) if len(outcomes) > 1 else outcomes[0]
            if not outcome.ok:
                outcome.value()
        if path in replacements.databases and operation in ("open", "stat", "lstat"):
            node = walk(self.builder.root, path).node
            if node.volatile and (data := replacements.databases[path]()) is not None:
                node.content = Content(data, len(data))
        if name in files.WRITES:
            self.written.setdefault(path, bytearray()).extend(extra[0])
        elif name == SAVE:
            self.written.setdefault(path, bytearray()).extend(repr(key[2]).encode())
        if operation in _SHOW_A_FILE and (other := self.aliases.update(self.builder.root, path)):
            self.recording.inconclusive(
                f"the fork has changed {other}, and the recording cannot tell if {path} leads to it"
            )
        self._note_change(name, key)
        method = getattr(self.operations, operation, None)
        if method is None:
            return None if operation in _NO_EFFECT else self._recorded_answer(name, key)
        try:
            return method(*key, *extra)
        except Unknown:
            if operation in ("stat", "lstat", "readlink") and machine.has_public_status(path):
                return (
                    readlink(path)
                    if operation == "readlink"
                    else freeze(stat(path, follow_symlinks=operation == "stat"))
                )
            if not (self.recording.live or machine.is_system_data(path)):
                self.recording.inconclusive(_unknown(operation, path))
        for unknown in key[:2] if operation in ("rename", "link") else key[:1]:
            self._read_from_disk(unknown)
        try:
            return method(*key, *extra)
        except Unknown:
            self.recording.inconclusive(_unknown(operation, path))

    def _recorded_answer(self, name: str, key: tuple[Any, ...]) -> Any:
        if operation_of(name) in ("statvfs", "fstatvfs"):
            alike = [entry for entry in self.recording.recorded(name) if entry.ok]
            if alike and all(entry.key != key for entry in alike):
                return alike[-1].result
        return self.recording.recorded_answer(name, key)

    def changed_files(self, until: int) -> list[str]:
        """Return the files that the fork has replaced, or has written otherwise than its parent had by that input."""
        self.catch_up()
        theirs: dict[str, bytearray] = {}
        for entry in self.entries[self.applied :]:
            if entry.id < until and entry.name in files.WRITES:
                theirs.setdefault(path_of(entry.key), bytearray()).extend(entry.sent)
            elif entry.id <= until and entry.name == SAVE:
                theirs.setdefault(path_of(entry.key), bytearray()).extend(repr(entry.result[0]).encode())
        written = [path for path in {**theirs, **self.written} if theirs.get(path) != self.written.get(path)]
        return [*written, *replacements.edited, *session.replaced_sources]


def _made_later(root: Node, path: str) -> bool:
    """Whether a folder on the way is known to have been missing when the program started."""
    return path[:1] == "/" and any(folder.exists is False for folder in walk(root, path, strict=False).folders)


def _unknown(operation: str, path: str) -> str:
    what = {
        "read": "that part of",
        "pread": "that part of",
        "share": "all of",
        "listdir": "a listing of",
        "scandir": "a listing of",
    }
    return f"the fork needs {what.get(operation, f'({operation})')} {path}, which the recording does not hold"


def _apply(builder: FileTreeBuilder, entry: Input) -> bool:
    if entry.name != sqlite.CONNECT:
        return builder.apply(entry)
    builder.database(sqlite.database_of(entry.key), sqlite.Snapshot(*entry.result).existed)
    return False
