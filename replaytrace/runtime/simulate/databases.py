"""The scratch copies of databases on which a fork asks what its parent did not.

A fork is handed the recorded answers of a database for as long as it asks the recorded questions. At the first
other one, the snapshot is copied and everything done so far is done again on the copy.
"""

from __future__ import annotations

from posix import O_CREAT, O_RDWR, getpid

from replaytrace.runtime import _native
from replaytrace.runtime.capture.files import handles, replacements
from replaytrace.runtime.capture.sqlite.snapshots import UNCHANGED, UNKNOWN, contents
from replaytrace.runtime.core import journal, scheduler, session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from replaytrace.runtime.capture.sqlite.operations import Invoke, Library


class Database:
    """In a rerun: one database from a snapshot onwards."""

    def __init__(self, label: str, snapshot: Any, log: Any) -> None:
        self.label = label
        self.snapshot = snapshot
        self.log = log
        self.copy: str | None = None
        self.trouble = "its file was too large to store" if snapshot is UNKNOWN else ""


class Copy:
    """The counterpart, on a scratch copy, of one of the program's connections."""

    def __init__(self, workshop: ScratchDatabases, database: Database, query: str, options: dict[str, Any]) -> None:
        self.workshop = workshop
        self.database = database
        self.query = query
        self.options = options
        self.connection: Any = None
        self.cursors: dict[int, Any] = {}
        self.invoke: Invoke | None = None


class ScratchDatabases:
    """In a rerun: all that the program has done to its databases, and how much of it the copies have seen."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.databases: dict[str, Database] = {}
        self.copies: list[Copy] = []
        self.history: list[tuple[Copy, str, tuple[Any, ...], Any, list[Any], Any]] = []
        self.done = 0
        self.queues: dict[Any, list[Any]] = {}
        self.abandoned: list[Any] = []
        session.on_checkpoint.append(self._split)

    def _split(self) -> None:
        """The parent of a checkpoint goes on using its copies; even closing them here would disturb them."""
        for copy in self.copies:
            self.abandoned.append((copy.connection, copy.cursors))
            copy.connection, copy.cursors, copy.database.copy = None, {}, None
        self.done = 0

    def connect(self, label: str, found: tuple[Any, ...], query: str, options: dict[str, Any]) -> Copy:
        if found[1] is not UNCHANGED or label not in self.databases:
            self.databases[label] = Database(label, UNKNOWN if found[1] is UNCHANGED else found[1], found[2])
            if label[:1] == "/":
                replacements.databases[label] = lambda: self._file(label)
        self.copies.append(Copy(self, self.databases[label], query, options))
        return self.copies[-1]

    def recorded(self, name: str, key: tuple[Any, ...], sent: Any) -> Any:
        """The parent's next input of this database, if the fork has so far asked it the same things."""
        whose = key[:2] if key[0] == ":memory:" else key[:1]
        if whose not in self.queues:
            entries = journal.recorded("sqlite")[::-1]
            self.queues[whose] = [e for e in entries if e.id >= journal.position and e.key[: len(whose)] == whose]
        queue = self.queues[whose]
        if queue and _native.pack((queue[-1].name, queue[-1].key, queue[-1].sent)) == _native.pack((name, key, sent)):
            return queue.pop()
        queue.clear()
        return None

    def simulate_connect(self, key: tuple[Any, ...], query: str) -> Any:
        from replaytrace.runtime.simulate import filesystem as overlay
        from replaytrace.runtime.simulate.filesystem.tree import walk

        path, entry = key[0], self.recorded("sqlite.connect", key, None)
        if entry and not entry.ok:
            entry.value()
        if path[:1] != "/":
            return (False, UNCHANGED if path in self.databases and path != ":memory:" else b"", b"")
        files = overlay.current()
        try:
            node = walk(files.learner.root, path).node
            if node.volatile and path in self.databases:
                return entry.result if entry else (True, UNCHANGED, b"")
            earlier = [e.result for e in journal.recorded("sqlite.connect") if e.ok and e.key[0] == path]
            if entry and entry.result[0] and entry.result[1] is not UNCHANGED and not node.modified:
                found = entry.result
            elif node.exists and not node.modified and earlier:
                found = earlier[0]
            else:
                flags = O_RDWR if "mode=ro" in query or "mode=rw&" in query + "&" else O_RDWR | O_CREAT
                _, whole, existed, _ = overlay.answer("open", (path, flags, 0o644), path, 0)
                found = (existed, UNKNOWN if whole is None else whole, b"")
        except OSError:
            problem = self.library.module.OperationalError("unable to open database file")
            problem.sqlite_errorcode, problem.sqlite_errorname = 14, "SQLITE_CANTOPEN"
            raise problem from None
        files.learner.database(path, True)
        if entry and (UNKNOWN in (found[1], entry.result[1]) or entry.result[1] is UNCHANGED):
            same = found is entry.result
        else:
            same = entry and handles.load(found[1]) == handles.load(entry.result[1])
        if not same:
            self.queues[key[:1]].clear()
        return found

    def _file(self, label: str) -> bytes | None:
        self.catch_up()
        database = self.databases[label]
        return None if database.trouble else contents(self._path(database))

    def _path(self, database: Database) -> str:
        if database.copy is None:
            database.copy = f"{session.scratch}/database-{getpid()}-{id(database)}"
            for suffix, stored in (("", database.snapshot), ("-wal", database.log)):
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

    def _apply(self, copy: Copy, operation: str, key: tuple[Any, ...], sent: Any, invoke: Invoke) -> Any:
        what, number = key[2:]
        connection = self._open(copy)
        if operation == "forget_cursor":
            return copy.cursors.pop(number, None) and None
        if operation == "backup":
            other = self.copies[what[0] - 1]
            other.database.trouble = other.database.trouble or copy.database.trouble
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
        while self.done < len(self.history):
            copy, operation, key, sent, answers, result = self.history[self.done]
            self.done += 1
            if operation == "backup" and copy.database.trouble:
                self.copies[key[2][0] - 1].database.trouble = copy.database.trouble
            if _reaches_other_files(operation, key):
                copy.database.trouble = "it is attached to another file"
            if copy.database.trouble:
                continue
            try:
                again = self._apply(copy, operation, key, sent, _remembered(answers, None))
            except Exception:
                again = Exception
            if again != result:
                what = f"`{key[2]}`" if isinstance(key[2], str) else f"a {operation}"
                copy.database.trouble = (
                    f"{what} gives another answer on its snapshot"
                    " (random(), the time of day, or another process had a part in it)"
                )

    def simulate(
        self, copy: Copy, operation: str, key: tuple[Any, ...], sent: Any, answers: list[Any], program: Invoke
    ) -> Any:
        invoke = _remembered(answers, program)
        self.catch_up()
        trouble = copy.database.trouble or (_reaches_other_files(operation, key) and "it attaches another file")
        if trouble:
            journal.inconclusive(f"the fork asks {copy.database.label} something new, and {trouble}")
        if operation == "backup":
            # What the target then holds is no longer what it held in the parent.
            label = self.copies[key[2][0] - 1].database.label
            self.queues[(label, key[2][0]) if label == ":memory:" else (label,)] = []
        waited = 0.0
        while True:
            try:
                return self._apply(copy, operation, key, sent, invoke)
            except self.library.module.OperationalError as problem:
                busy = getattr(problem, "sqlite_errorname", "") == "SQLITE_BUSY"
                if not busy or operation == "executescript" or waited >= copy.options["timeout"]:
                    raise
            scheduler.wait(lambda: False, 0.01)
            waited += 0.01


def _reaches_other_files(operation: str, key: tuple[Any, ...]) -> bool:
    if not operation.startswith("execute") or ":memory:" in key[2]:
        return False
    statements = [statement.upper().split() for statement in key[2].split(";")]
    return any(words[:1] == ["ATTACH"] or (words[:1] == ["VACUUM"] and "INTO" in words) for words in statements)


def _remembered(answers: list[Any], otherwise: Invoke | None) -> Callable[..., Any]:
    """Callbacks that the program has already answered are not put to it twice."""
    answers = answers[::-1]

    def invoke(*call: Any) -> Any:
        if not answers and otherwise:
            return otherwise(*call)
        ok, value = answers.pop()
        if not ok:
            raise RuntimeError("the program's callback failed")
        return value

    return invoke
