"""The files of a fork that simulates: what its parent saw of them, with the fork's own changes on top.

A replay needs none of this. It is built from the parent's inputs on first need, in two passes. The survey goes
through them all, to find out how the files were before the program started and what others did to them while it
ran. The second pass brings that first state up to the input at which the fork stopped following.
"""

from __future__ import annotations

from errno import EEXIST, EINVAL, EISDIR, ENOENT, ENOTDIR, ENOTEMPTY
from posix import readlink, stat

from replaytrace.runtime.capture import clock
from replaytrace.runtime.capture.files import handles, listings, mapping, replacements
from replaytrace.runtime.core import journal, scope, session
from replaytrace.runtime.simulate import children as script
from replaytrace.runtime.simulate.filesystem.answers import Answers
from replaytrace.runtime.simulate.filesystem.builder import FileTreeBuilder, failure_number
from replaytrace.runtime.simulate.filesystem.content import Content
from replaytrace.runtime.simulate.filesystem.tree import Node, Unknown, walk
from replaytrace.wire.status import FOLDER, FORMAT, MODE, REGULAR, SIZE, freeze

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The tree raises these by itself; any other error is repeated from the recording.
_MODELLED_ERRORS = frozenset((ENOENT, EEXIST, ENOTDIR, EISDIR, ENOTEMPTY, EINVAL, None))
_NO_EFFECT = frozenset(("fsync", "fdatasync", "posix_fadvise", "flock", "lockf", "fchown"))
_NEED_A_FILE = frozenset(("unlink", "rmdir", "rename", "link", "chmod", "utime", "truncate"))
_ON_OPEN_FILES = frozenset(("read", "pread", "fstat"))


class Surprise:
    """A change that someone else made, and when a fork should meet it."""

    def __init__(self, entry: Any, cause: int | None, looks: int, offset: int, data: bytes) -> None:
        self.entry = entry
        self.cause = cause
        """The input by which the parent last heard from a child, if it had not looked at the path since."""
        self.looks = looks
        """How often the parent had looked at the path before."""
        self.offset = offset
        self.data = data
        self.child: script.Child | None = None
        """The child that made it, if that is certain, by writing to an open file that it shared."""


class Overlay:
    def __init__(self) -> None:
        self.entries = [entry for entry in journal.recorded("file") if entry.key]
        self.entries += [entry for entry in journal.recorded("sqlite.connect") if entry.ok and entry.key[0][:1] == "/"]
        self.entries.sort(key=lambda entry: entry.id)
        self.surprises: dict[str, list[Surprise]] = {}
        self.refused: dict[tuple[str, Any], list[Any]] = {}
        self.child_writes: list[tuple[script.Child, int, bytes]] = []
        self.looks: dict[str, int] = {}
        self.written: dict[str, bytearray] = {}
        self.planted: dict[str, bytes] = {}
        self.learned = 0
        root = Node(True, FOLDER)
        self._survey(FileTreeBuilder(Node(True, FOLDER, root)))
        self.learner = FileTreeBuilder(root)
        self.answers = Answers(root, self.learner.cursors, clock.peek_time_ns)
        self.learner.reach(session.start["cwd"] + "/-")
        for path, blob in session.sources.items():
            if not _made_later(root, path):
                self._fill(path, lambda blob=blob: handles.load(blob))  # type: ignore[misc]

    def _fill(self, path: str, read: Callable[[], bytes], overrule: bool = False) -> None:
        node = self.learner.reach(path).node if path[:1] == "/" else Node(False)
        if overrule or (node.exists is not False and (node.content is None or node.content.whole is None)):
            data = read()
            node.exists, node.kind, node.content = True, REGULAR, Content(data, len(data))

    def _survey(self, learner: FileTreeBuilder) -> None:
        for path, names in session.start["descriptors"]["listings"].items():
            learner.listing(path, names)
        heard = script.contacts()[::-1]
        last_heard = -1
        last_look: dict[str, tuple[int, int]] = {}
        for entry in self.entries:
            while heard and heard[-1] < entry.id:
                last_heard = heard.pop()
                learner.young = session.start["descriptors"]["time"]
            path = entry.key[0]
            cursor = learner.cursors.get(entry.key[1]) if entry.name in ("file.read", "file.pread") else None
            offset = 0 if cursor is None else cursor.offset if entry.name == "file.read" else entry.key[3]
            looked, looks = last_look.get(path, (-1, 0))
            if _learn(learner, entry):
                data = learner.bytes_read(entry.key[1], entry.result) if cursor else b""
                surprise = Surprise(entry, last_heard if last_heard > looked else None, looks, offset, data)
                self.surprises.setdefault(path, []).append(surprise)
                if cursor and (child := script.writer_of(entry.key[1], entry.id)):
                    surprise.child = child
                    self.child_writes.append((child, entry.key[1], learner.inserted))
            last_look[path] = (entry.id, looks + 1)
            if not entry.ok and failure_number(entry) not in _MODELLED_ERRORS:
                self.refused[entry.name, entry.key] = []
        if self.refused:
            for entry in self.entries:
                if (entry.name, entry.key) in self.refused:
                    self.refused[entry.name, entry.key].append(entry)

    def catch_up(self) -> None:
        entries, changes = self.entries, mapping.changes
        while True:
            upcoming = entries[self.learned].id if self.learned < len(entries) else journal.position
            if changes and changes[0][0] <= upcoming:
                _, serial, offset, data = changes.pop(0)
                if content := self.learner.cursors[serial].node.content:
                    content.write(offset, data)
            elif upcoming < journal.position:
                entry = entries[self.learned]
                _learn(self.learner, entry)
                self.looks[entry.key[0]] = self.looks.get(entry.key[0], 0) + 1
                self.learned += 1
            else:
                return

    def _meet_surprises(self, path: str, serial: int | None) -> None:
        looks = self.looks[path] = self.looks.get(path, 0) + 1
        waiting = self.surprises.get(path)
        while waiting:
            surprise = waiting[0]
            entry = surprise.entry
            if entry.id >= journal.position and not (surprise.child and surprise.child.end >= journal.position):
                if looks <= surprise.looks if surprise.cause is None else script.progress() < surprise.cause:
                    return
                if entry.name[5:] in _ON_OPEN_FILES:
                    if serial is None or entry.key[1] != serial:
                        return
                    if content := self.learner.cursors[serial].node.content:
                        content.write(surprise.offset, surprise.data)
                else:
                    self._observe(entry)
            del waiting[0]

    def _let_children_write(self) -> None:
        """They write where the fork's own file stands, which need not be where the parent's did."""
        waiting, self.child_writes = self.child_writes, []
        for child, serial, data in waiting:
            if child.started and journal.position <= child.end <= script.progress():
                self.answers.write("", child.files.get(serial, serial), data)
            elif child.end >= journal.position:
                self.child_writes.append((child, serial, data))

    def _observe(self, entry: Any) -> None:
        """Take from an input what it saw, and leave what it did."""
        operation, path = entry.name[5:], entry.key[0]
        if not entry.ok or operation in ("stat", "lstat", "listdir", "scandir", "access", "readlink", "chdir"):
            self.learner.learn(entry)
        elif operation == "open" and entry.result[3]:
            self.learner.see(self.learner.reach(path).node, *entry.result[1:3])
        elif operation in ("open", "mkdir", "symlink"):
            self.learner.reach(path, False).put(Node(False))
        elif operation in _NEED_A_FILE and not (place := self.learner.reach(path, False)).node.exists:
            place.put(Node(True, {"rmdir": FOLDER, "rename": 0}.get(operation, REGULAR)))

    def _plant(self) -> None:
        for path in (*session.replaced_sources, *replacements.edited):
            content = replacements.content(path)
            if content is not None and self.planted.get(path) is not content:
                self.planted[path] = content
                self.surprises.pop(path, None)
                for folder in walk(self.learner.root, path, strict=False).folders:
                    folder.complete |= not folder.exists
                    folder.exists, folder.kind = True, FOLDER
                self._fill(path, lambda content=content: content, True)  # type: ignore[misc]

    def _look_for_real(self, path: str) -> None:
        """With --live, the disk fills in what the recording lacks. Changes still stay in the overlay."""
        for place in (path.rpartition("/")[0] or "/", path):
            node = walk(self.learner.root, place, strict=False).node
            if node.made and node.content is None:
                continue
            try:
                status = freeze(stat(place))
            except FileNotFoundError:
                node.exists = node.exists or False
                continue
            self.learner.reach(place)
            node.exists, node.kind, node.status = True, status[MODE] & FORMAT, node.status or status
            if node.kind == REGULAR and (node.content is None or node.content.whole is None):
                with open(place, "rb") as file:
                    node.content = Content(file.read(), status[SIZE])
            elif node.kind == FOLDER and place == path:
                for name, kind, _ in listings.scan(place):
                    child = node.children.setdefault(name, Node(None))
                    if child.exists is not False:
                        child.exists = True
                        child.kind = child.kind or (
                            stat(f"{place}/{name}").st_mode & FORMAT if kind == 10 else kind << 12
                        )
                node.complete = True

    def perform(self, operation: str, key: tuple[Any, ...], extra: tuple[Any, ...], serial: int | None) -> Any:
        name, path = "file." + operation, key[0]
        self.catch_up()
        if replacements.any_replaced():
            self._plant()
        self._let_children_write()
        self._meet_surprises(path, serial)
        if outcomes := self.refused.get((name, key)):
            while len(outcomes) > 1 and outcomes[0].id < journal.position:
                del outcomes[0]
            outcome = outcomes.pop(0) if len(outcomes) > 1 else outcomes[0]
            if not outcome.ok:
                outcome.value()
        if path in replacements.databases and operation in ("open", "stat", "lstat"):
            node = walk(self.learner.root, path).node
            if node.volatile and (data := replacements.databases[path]()) is not None:
                node.content = Content(data, len(data))
        if operation in ("write", "pwrite"):
            self.written.setdefault(path, bytearray()).extend(extra[0])
        method = getattr(self.answers, operation, None)
        if method is None:
            return None if operation in _NO_EFFECT else self._repeat(name, key)
        try:
            return method(*key, *extra)
        except Unknown:
            if operation in ("stat", "lstat", "readlink") and _leads_to_library(path):
                return (
                    readlink(path)
                    if operation == "readlink"
                    else freeze(stat(path, follow_symlinks=operation == "stat"))
                )
            if not journal.live:
                journal.inconclusive(_unknown(operation, path))
        for unknown in key[:2] if operation in ("rename", "link") else key[:1]:
            self._look_for_real(unknown)
        try:
            return method(*key, *extra)
        except Unknown:
            journal.inconclusive(_unknown(operation, path))

    def _repeat(self, name: str, key: tuple[Any, ...]) -> Any:
        if name in ("file.statvfs", "file.fstatvfs"):
            alike = [entry for entry in journal.recorded(name) if entry.ok]
            if alike and all(entry.key != key for entry in alike):
                return alike[-1].result
        return journal.recorded_answer(name, key)

    def differing(self, until: int) -> list[str]:
        """The files that the fork has written otherwise than its parent had, by that input."""
        theirs: dict[str, bytearray] = {}
        for entry in self.entries[self.learned :]:
            if entry.id < until and entry.name in ("file.write", "file.pwrite"):
                theirs.setdefault(entry.key[0], bytearray()).extend(entry.sent)
        return [path for path in {**theirs, **self.written} if theirs.get(path) != self.written.get(path)]


def _made_later(root: Node, path: str) -> bool:
    """Whether a folder on the way is known to have been missing when the program started."""
    return path[:1] == "/" and any(folder.exists is False for folder in walk(root, path, strict=False).folders)


def _leads_to_library(path: str) -> bool:
    """Resolving a library's path looks at each folder above it, and those belong to the machine as it does."""
    return any(root.startswith(path + "/") for root in scope.roots)


def _unknown(operation: str, path: str) -> str:
    what = {"read": "that part of", "pread": "that part of", "listdir": "a listing of", "scandir": "a listing of"}
    return f"the fork needs {what.get(operation, f'({operation})')} {path}, which the recording does not hold"


def _learn(learner: FileTreeBuilder, entry: Any) -> bool:
    if entry.name != "sqlite.connect":
        return learner.learn(entry)
    learner.database(entry.key[0], entry.result[0])
    return False


_overlay: Overlay | None = None


def current() -> Overlay:
    global _overlay
    if _overlay is None:
        _overlay = Overlay()
    _overlay.catch_up()
    return _overlay


def answer(operation: str, key: tuple[Any, ...], name: Any, *extra: Any, other: Any = None) -> Any:
    """The result of an operation on a path, which the program called `name`."""
    try:
        return current().perform(operation, key, extra, None)
    except OSError as problem:
        problem.filename = name
        if other is not None:
            problem.filename2 = other
        raise


def answer_open_file(operation: str, key: tuple[Any, ...], sent: bytes | None) -> Any:
    return current().perform(operation, key, () if sent is None else (sent,), key[1])
