"""Simulates SQLite in a fork, on scratch copies of the recorded databases.

A fork gets a database's recorded results for as long as it makes the recorded requests. At the first other request,
the snapshot is copied to a scratch file, and every operation so far is repeated on the copy.
"""

from __future__ import annotations

from posix import O_CREAT, O_RDWR, getpid

from replaytrace.runtime import _native
from replaytrace.runtime.capture.files import handles, replacements
from replaytrace.runtime.capture.sqlite.snapshots import contents
from replaytrace.runtime.simulate.filesystem.tree import walk
from replaytrace.wire import sqlite
from replaytrace.wire.sqlite import UNCHANGED, UNKNOWN, OperationKey, Snapshot, database_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from replaytrace.runtime.capture.simulators import Invoke, Key
    from replaytrace.runtime.capture.sqlite.operations import Library
    from replaytrace.runtime.core.journal import Input
    from replaytrace.runtime.simulate.filesystem.simulator import SimulatedFileSystem
    from replaytrace.runtime.simulate.recording import Recording, Wait


class Database:
    """One database: the snapshot from which it starts, and the path of its scratch copy once there is one."""

    def __init__(self, label: str, snapshot: Any, wal: bytes | str) -> None:
        self.label = label
        self.snapshot = snapshot
        self.wal = wal
        self.copy: str | None = None
        self.unusable = "its file was too large to store" if snapshot is UNKNOWN else ""
        """Why no copy can answer for this database, if that is so."""


class Copy:
    """A connection to a scratch copy, which stands for one of the program's connections."""

    def __init__(self, database: Database, query: str, options: dict[str, Any]) -> None:
        self.database = database
        self.query = query
        self.options = options
        self.connection: Any = None
        self.cursors: dict[int, Any] = {}
        self.invoke: Invoke | None = None


class ScratchDatabases:
    """Keeps the history of a rerun's SQLite operations, and answers new ones. `folder` gives the copies' place."""

    def __init__(
        self,
        recording: Recording,
        wait: Wait,
        library: Library,
        files: Callable[[], SimulatedFileSystem],
        folder: Callable[[], str],
    ) -> None:
        self.recording, self.wait, self.library, self.files, self.folder = recording, wait, library, files, folder
        self.databases: dict[str, Database] = {}
        self.copies: dict[int, Copy] = {}
        """By the number of the program's connection."""
        self.history: list[tuple[str, OperationKey, object, list[Any], object]] = []
        self.done = 0
        self.queues: dict[Key, list[Input]] = {}
        self.abandoned: list[Any] = []

    def abandon_copies(self) -> None:
        """Start afresh after a checkpoint. The original process still uses the copies, so they are not even closed."""
        for copy in self.copies.values():
            self.abandoned.append((copy.connection, copy.cursors))
            copy.connection, copy.cursors, copy.database.copy = None, {}, None
        self.done = 0

    def connect(self, key: Key, found: Key, options: dict[str, object]) -> None:
        """Register a new connection, given the key and the result of its `sqlite.connect`."""
        (label, number, query), (_, content, wal) = key, Snapshot(*found)
        if content is not UNCHANGED or label not in self.databases:
            self.databases[label] = Database(label, UNKNOWN if content is UNCHANGED else content, wal)
            if label[:1] == "/":
                replacements.databases[label] = lambda: self._file(label)
        self.copies[number] = Copy(self.databases[label], query, options)

    def remember(
        self, operation: str, key: Key, sent: object, answers: list[Any], result: object, applied: bool
    ) -> None:
        """Add an operation to the history, with its callbacks' answers. `applied` is true if `simulate` ran it."""
        self.history.append((operation, OperationKey(*key), sent, answers, result))
        self.done += applied

    def recorded(self, name: str, key: Key, sent: object) -> Input | None:
        """Return the parent's next input of this database, if the fork has so far made the same requests of it."""
        whose = key[:2] if key[0] == ":memory:" else key[:1]
        if whose not in self.queues:
            entries = self.recording.recorded(sqlite.SQLITE)[::-1]
            self.queues[whose] = [
                e for e in entries if e.id >= self.recording.position and e.key[: len(whose)] == whose
            ]
        queue = self.queues[whose]
        if queue and _native.pack((queue[-1].name, queue[-1].key, queue[-1].sent)) == _native.pack((name, key, sent)):
            return queue.pop()
        queue.clear()
        return None

    def simulate_connect(self, key: Key) -> Any:
        """Return the fields of the `Snapshot` that a new connection finds in the simulated file system."""
        (path, _, query), entry = key, self.recorded(sqlite.CONNECT, key, None)
        if entry and not entry.ok:
            entry.value()
        if path[:1] != "/":
            return (False, UNCHANGED if path in self.databases and path != ":memory:" else b"", b"")
        files = self.files()
        files.catch_up()
        theirs = Snapshot(*entry.result) if entry else None
        try:
            node = walk(files.builder.root, path).node
            if node.volatile and path in self.databases:
                return entry.result if entry else (True, UNCHANGED, b"")
            earlier = [e.result for e in self.recording.recorded(sqlite.CONNECT) if e.ok and database_of(e.key) == path]
            if entry and theirs and theirs.existed and theirs.content is not UNCHANGED and not node.modified:
                found = entry.result
            elif node.exists and not node.modified and earlier:
                found = earlier[0]
            else:
                flags = O_RDWR if "mode=ro" in query or "mode=rw&" in query + "&" else O_RDWR | O_CREAT
                _, whole, existed, _ = files.on_path("open", (path, flags, 0o644), path, 0)
                found = (existed, UNKNOWN if whole is None else whole, b"")
        except OSError:
            problem = self.library.module.OperationalError("unable to open database file")
            problem.sqlite_errorcode, problem.sqlite_errorname = 14, "SQLITE_CANTOPEN"
            raise problem from None
        files.builder.database(path, True)
        content = Snapshot(*found).content
        if entry and theirs and (UNKNOWN in (content, theirs.content) or theirs.content is UNCHANGED):
            same = found is entry.result
        else:
            same = theirs is not None and handles.load(content) == handles.load(theirs.content)
        if not same:
            self.queues[key[:1]].clear()
        return found

    def _file(self, label: str) -> bytes | None:
        self.catch_up()
        database = self.databases[label]
        return None if database.unusable else contents(self._path(database))

    def _path(self, database: Database) -> str:
        if database.copy is None:
            database.copy = f"{self.folder()}/database-{getpid()}-{id(database)}"
            for suffix, stored in (("", database.snapshot), ("-wal", database.wal)):
                if stored or not suffix:
                    with open(database.copy + suffix, "wb") as file:
                        file.write(handles.load(stored))
        return database.copy

    def _open(self, copy: Copy) -> Any:
        if copy.connection is None:
            label = copy.database.label
            target = f"file:{self._path(copy.database)}" if label[:1] == "/" else label
            address = f"{target}?{copy.query}" if copy.query else target
            options = {**copy.options, "timeout": 0, "uri": True, "check_same_thread": False}
            copy.connection = self.library.Connection(address, **options)
        return copy.connection

    def _apply(self, operation: str, key: OperationKey, sent: object, invoke: Invoke) -> Any:
        copy, what, number = self.copies[key.connection], key.request, key.cursor
        connection = self._open(copy)
        if operation == "forget_cursor":
            return copy.cursors.pop(number, None) and None
        if operation == "backup":
            other = self.copies[what[0]]
            other.database.unusable = other.database.unusable or copy.database.unusable
            return connection.backup(self._open(other), name=what[1])
        if number and number not in copy.cursors:
            copy.cursors[number] = self.library.Cursor(connection)
        copy.invoke = invoke
        return self.library.perform(
            connection,
            copy.cursors.get(number),
            operation,
            what,
            sent,
            lambda *call: copy.invoke(*call),  # type: ignore[misc]
        )

    def catch_up(self) -> None:
        """Repeat on the copies the operations that they lack. A result that differs makes a copy unusable."""
        while self.done < len(self.history):
            operation, key, sent, answers, result = self.history[self.done]
            copy = self.copies[key.connection]
            self.done += 1
            if operation == "backup" and copy.database.unusable:
                self.copies[key.request[0]].database.unusable = copy.database.unusable
            if _reaches_other_files(operation, key):
                copy.database.unusable = "it is attached to another file"
            if copy.database.unusable:
                continue
            try:
                again = self._apply(operation, key, sent, _remembered(answers, None))
            except Exception:
                again = Exception
            if again != result:
                what = f"`{key.request}`" if isinstance(key.request, str) else f"a {operation}"
                copy.database.unusable = (
                    f"{what} gives another answer on its snapshot"
                    " (random(), the time of day, or another process had a part in it)"
                )

    def simulate(self, operation: str, key: Key, sent: object, answers: list[Any], program: Invoke) -> Any:
        """Run a new operation on the copy. Callbacks use up `answers` first, and then call `program`."""
        key = OperationKey(*key)
        copy, invoke = self.copies[key.connection], _remembered(answers, program)
        self.catch_up()
        unusable = copy.database.unusable or (_reaches_other_files(operation, key) and "it attaches another file")
        if unusable:
            self.recording.inconclusive(f"the fork asks {copy.database.label} something new, and {unusable}")
        if operation == "backup":
            # What the target then holds is no longer what it held in the parent.
            label = self.copies[key.request[0]].database.label
            self.queues[(label, key.request[0]) if label == ":memory:" else (label,)] = []
        waited = 0.0
        while True:
            try:
                return self._apply(operation, key, sent, invoke)
            except self.library.module.OperationalError as problem:
                busy = getattr(problem, "sqlite_errorname", "") == "SQLITE_BUSY"
                if not busy or operation == "executescript" or waited >= copy.options["timeout"]:
                    raise
            self.wait(lambda: False, 0.01)
            waited += 0.01


def _reaches_other_files(operation: str, key: OperationKey) -> bool:
    if not operation.startswith("execute") or ":memory:" in key.request:
        return False
    statements = [statement.upper().split() for statement in key.request.split(";")]
    return any(words[:1] == ["ATTACH"] or (words[:1] == ["VACUUM"] and "INTO" in words) for words in statements)


def _remembered(answers: list[Any], otherwise: Invoke | None) -> Callable[..., Any]:
    """Return an `Invoke` that uses up `answers` first, so that none of the program's callbacks runs twice."""
    answers = answers[::-1]

    def invoke(*call: Any) -> Any:
        if not answers and otherwise:
            return otherwise(*call)
        ok, value = answers.pop()
        if not ok:
            raise RuntimeError("the program's callback failed")
        return value

    return invoke
