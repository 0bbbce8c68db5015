"""The state of a PostgreSQL session that decides its answers: transaction, savepoints, settings and cursors.

Statements such as COMMIT and SAVEPOINT are carried out here and never looked up, so their names and number are free.
"""

from __future__ import annotations

from replaytrace.runtime.simulate.network.databases.answers import Question, Writes
from replaytrace.wire import postgres as pg
from replaytrace.wire import sql
from replaytrace.wire.commands import Command, Conversation, text_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Protocol

    class Mirror(Protocol):
        """What must follow the transactions of the sessions: the server of `--database`."""

        def undo(self, session: Session, kept: int) -> None: ...
        def commit(self, session: Session, ended_cursors: list[str]) -> bytes | None: ...
        def close_cursors(self, names: list[str]) -> None: ...


IDLE, OPEN, FAILED = b"I", b"T", b"E"
ABORTED = pg.error(
    pg.IN_FAILED_TRANSACTION, "current transaction is aborted, commands ignored until end of transaction block"
)
_CLOCKS = frozenset((
    "now", "'now'", "clock_timestamp", "current_timestamp", "statement_timestamp", "transaction_timestamp",
    "localtimestamp", "current_time", "localtime",
))  # fmt: skip
_VARYING = _CLOCKS | {"random", "gen_random_uuid", "uuid_generate_v4", "nextval"}
_SNAPSHOTS = ("repeatable", "serializable")  # the levels of isolation at which a transaction sees no later commit
_INERT = ("jit", "application_name")  # settings that change no answer. asyncpg turns the first off and on again.
_PLAIN_BEGIN = ("begin", "start", "transaction", "work", "set", ",", "read", "write")


class Database:
    """The committed writes to one database.

    Any write may change any answer, through a view, a trigger or a foreign key. But where connections were used at
    once (`is_shared`), their order is a matter of chance, and only writes to the tables that a statement names count,
    until one is committed that the recording lacks. `on_commit` gets each write, and returns False for such a one.
    """

    def __init__(
        self, is_shared: bool, on_commit: Callable[[int, Command], bool], mirror: Mirror | None = None
    ) -> None:
        self.writes, self.is_shared, self.on_commit, self.mirror = Writes(), is_shared, on_commit, mirror
        self.has_new_writes = False
        self.sessions = 0
        self.locks: dict[tuple[int, bool], int] = {}
        """A digest of the statements that took locks: by session, and by whether they end with its transaction."""


class _Mark:
    """What a rollback returns to."""

    def __init__(self, name: str | None, session: Session) -> None:
        self.name, self.writes, self.statements = name, len(session.uncommitted), session.statements
        self.settings, self.cursors = dict(session.settings), set(session.cursors)
        self.locks = session.database.locks.get((session.number, True))


class _Cursor:
    """A cursor of DECLARE. Its `key` tells its query and how far it has been read, and not its name."""

    def __init__(self, statement: sql.Statement, question: Question) -> None:
        self.tokens, self.key, self.digest = statement.tokens, question.key, question.digest
        self.is_held = ("with", "hold") in zip(statement.tokens[:9], statement.tokens[1:], strict=False)


def nameless(statement: sql.Statement) -> tuple[str, ...]:
    """Return a statement's tokens without the name of its cursor."""
    if statement.verb == "declare":
        return statement.tokens[:1] + statement.tokens[2:]
    return statement.tokens[:-1] if statement.verb in ("fetch", "move", "close") else statement.tokens


class Session:
    """One connection's state. `statements` counts those that its transaction has run and not undone."""

    def __init__(self, database: Database, conversation: Conversation) -> None:
        self.database, self.conversation = database, conversation
        self.place = conversation.channel.peer, conversation.database, conversation.settings.get("user")
        self.number = database.sessions = database.sessions + 1
        self.status = IDLE
        self.statements = 0
        self.uncommitted: list[tuple[tuple[str, ...], int, Command]] = []
        self.settings: dict[tuple[object, bool], Command] = {}  # by the name, and whether it ends with the transaction
        self.cursors: dict[str, _Cursor] = {}
        self._marks = [_Mark(None, self)]
        self._snapshot: Writes | None = None
        self._view: tuple[int, int, Writes] | None = None  # after so many writes of the database and of this session

    @property
    def at_mark(self) -> bool:
        """Whether a rollback may return to this point."""
        return self.statements == self._marks[-1].statements

    def _visible(self) -> Writes:
        committed = self._snapshot or self.database.writes
        if not self.uncommitted:
            return committed
        if self._view is None or self._view[0] != committed.total:
            self._view = committed.total, 0, committed.copy()
        total, known, view = self._view
        for tables, write, _ in self.uncommitted[known:]:
            view.add(tables, write)
        self._view = total, len(self.uncommitted), view
        return view

    def question(self, command: Command) -> Question:
        """Return how a statement is matched in this state."""
        statement = sql.parse(command.text)
        if statement.control:  # a COMMIT, which fails or not by what it commits
            return Question((self.place, sql.COMMIT, hash(tuple([each[1] for each in self.uncommitted]))), 0)
        if command.is_unprepared:
            return Question((self.place, statement.tokens), self._visible().digest(()))
        given = command.values, command.types, command.formats, command.result_formats, command.copied
        key: Any = self.place, nameless(statement), given
        if statement.verb in ("fetch", "move") and (cursor := self.cursors.get(statement.name)):
            return Question(hash((key, cursor.key)), cursor.digest)
        shape = (self.place, statement.shape, command.result_formats) if statement.is_plain_write else None
        varies = sql.ANY_TABLE in statement.tables or not _VARYING.isdisjoint(statement.words)
        is_timed = not _CLOCKS.isdisjoint(statement.words) and (not statement.tables or "where" in statement.words)
        return Question(key, self._digest(command, statement), shape, varies, is_timed)

    def _digest(self, command: Command, statement: sql.Statement) -> int:
        """Digest the writes, settings and locks that a statement's answer depends on."""
        database, digest = self.database, 0
        if "pg_type" in statement.words:  # a driver looks up a type on first meeting it, whatever was written by then
            return self._visible().digest(())
        if statement.reads_data:
            visible = self._visible()
            digest = visible.digest(statement.words) + database.has_new_writes if database.is_shared else visible.total
        is_ping = all(token == "select" or token.isdigit() for token in statement.tokens)
        if statement.reads_data or (statement.verb == "select" and not (is_ping or setting_of(command))):
            digest += sum([hash((sql.parse(each.text).tokens, each.values)) for each in self.settings.values()])
        if database.locks and (statement.tries_locks or (not database.is_shared and statement.takes_locks)):
            digest += sum([held for (number, _), held in database.locks.items() if number != self.number])
        return digest

    def _lock(self, statement: sql.Statement, key: object) -> None:
        locks, advisory = self.database.locks, statement.advisory
        if "pg_advisory_unlock_all" in advisory:
            locks.pop((self.number, False), None)
        elif advisory or statement.takes_locks:
            holder = self.number, all("_xact_" in name for name in advisory)
            locks[holder] = hash((locks.get(holder), key))

    def ran(self, command: Command, question: Question, reply: Command) -> None:
        """Apply a statement that is not one like COMMIT, and that got the reply of `reply`."""
        if reply.failed or not reply.ending:
            self.fail()
            return
        statement = sql.parse(command.text)
        self.statements += 1
        self._lock(statement, question.key)
        if self.status == OPEN and not self._snapshot and not setting_of(command):
            modes = " ".join([each.text.lower() for each in self.settings.values()])
            self._snapshot = self.database.writes.copy() if any(word in modes for word in _SNAPSHOTS) else None
        if statement.tables:
            self.uncommitted.append((statement.tables, hash(question.key), command))
        if statement.verb == "declare":
            self.cursors[statement.name] = _Cursor(statement, question)
        elif statement.verb == "close":
            self.cursors.pop(statement.name, None)
        elif statement.verb in ("fetch", "move") and statement.name in self.cursors:
            self.cursors[statement.name].key = question.key
        elif (setting := setting_of(command)) and setting[0] not in _INERT:
            if statement.verb in ("reset", "discard"):
                self.settings = {key: n for key, n in self.settings.items() if setting[0] not in ("all", key[0])}
            else:
                self.settings.pop(setting, None)
                self.settings[setting] = command

    def fail(self) -> None:
        """Apply an error, which ends a transaction that the program did not begin."""
        if self.status == IDLE:
            self.roll_back()
        else:
            self.status = FAILED

    def _return_to(self, index: int) -> None:
        mark = self._marks[index]
        if self.database.mirror and self.statements > mark.statements:
            self.database.mirror.undo(self, mark.statements)
        del self._marks[index + 1 :], self.uncommitted[mark.writes :]
        self.statements, self.settings, self._view = mark.statements, dict(mark.settings), None
        self.cursors = {name: cursor for name, cursor in self.cursors.items() if name in mark.cursors}
        self.database.locks.pop((self.number, True), None)
        if mark.locks is not None:
            self.database.locks[self.number, True] = mark.locks

    def roll_back(self) -> None:
        """End the transaction, and undo it."""
        self._return_to(0)
        self.status, self._snapshot = IDLE, None

    def close(self) -> None:
        """End the session, which undoes its transaction and frees its locks."""
        self.roll_back()
        self.database.locks.pop((self.number, False), None)

    def commit(self) -> bytes | None:
        """End the transaction, and keep its writes. Return the error if a real server refuses."""
        ended = [name for name, cursor in self.cursors.items() if not cursor.is_held]
        if self.database.mirror and self.statements and (error := self.database.mirror.commit(self, ended)):
            self.roll_back()
            return error
        for tables, write, command in self.uncommitted:
            self.database.writes.add(tables, write)
            self.database.has_new_writes |= not self.database.on_commit(write, command)
        self.database.locks.pop((self.number, True), None)
        self.status, self.statements, self.uncommitted, self._view, self._snapshot = IDLE, 0, [], None, None
        self.settings = {key: value for key, value in self.settings.items() if not key[1]}
        self.cursors = {name: cursor for name, cursor in self.cursors.items() if cursor.is_held}
        self._marks = [_Mark(None, self)]
        return None

    def control(self, statement: sql.Statement) -> bytes:
        """Carry out a statement such as BEGIN or RELEASE, and return the end of its reply."""
        kind = statement.control
        if kind in (sql.COMMIT, sql.ROLLBACK):
            return self._end(statement)
        if kind == sql.EMPTY:
            return pg.message(pg.EMPTY)
        if self.status == FAILED and kind != sql.ROLLBACK_TO:
            return ABORTED
        if kind in (sql.SAVEPOINT, sql.RELEASE, sql.ROLLBACK_TO):
            return self._savepoint(statement)
        if kind in (sql.BEGIN, sql.SET_TRANSACTION):
            self.status = OPEN if kind == sql.BEGIN else self.status
            if modes := tuple([token for token in statement.tokens if token not in _PLAIN_BEGIN]):
                self.settings[sql.BEGIN, True] = Command(" ".join(modes))
        elif kind == sql.CLOSE_ALL:
            if self.database.mirror and self.cursors:
                self.database.mirror.close_cursors(list(self.cursors))
            self.cursors = {}
        elif kind == sql.DEALLOCATE and statement.name == "all":
            return pg.complete("DEALLOCATE ALL")
        return pg.complete("START TRANSACTION" if statement.verb == "start" else str(kind))

    def _end(self, statement: sql.Statement) -> bytes:
        modes = self.settings.get((sql.BEGIN, True))
        if statement.control == sql.COMMIT and self.status != FAILED:
            ending = self.commit() or pg.complete("COMMIT")
        else:
            self.roll_back()
            ending = pg.complete("ROLLBACK")
        if statement.tokens[-2:] == ("and", "chain") and ending[:1] != pg.ERROR:
            self.status = OPEN
            self.settings |= {(sql.BEGIN, True): modes} if modes else {}
        return ending

    def _savepoint(self, statement: sql.Statement) -> bytes:
        kind, name = statement.control, statement.name
        if self.status == IDLE:
            self.fail()
            what = {sql.RELEASE: "RELEASE ", sql.ROLLBACK_TO: "ROLLBACK TO "}.get(str(kind), "")
            return pg.error("25P01", f"{what}SAVEPOINT can only be used in transaction blocks")
        if kind == sql.SAVEPOINT:
            self._marks.append(_Mark(name, self))
            return pg.complete("SAVEPOINT")
        index = next((n for n in range(len(self._marks) - 1, 0, -1) if self._marks[n].name == name), None)
        if index is None:
            self.fail()
            return pg.error("3B001", f'savepoint "{name}" does not exist')
        if kind == sql.RELEASE:
            del self._marks[index:]
            return pg.complete("RELEASE")
        self._return_to(index)
        self.status = OPEN
        return pg.complete("ROLLBACK")


def setting_of(command: Command) -> tuple[object, bool] | None:
    """Return the setting that a statement changes, and whether only for the transaction; or None."""
    statement = sql.parse(command.text)
    tokens = statement.tokens
    if statement.verb in ("set", "reset", "discard"):
        words = [token for token in tokens[1:] if token not in ("local", "session")]
        end = next((n for n, word in enumerate(words) if word in ("to", "=") or sql.is_value(word)), len(words))
        return None if tokens[1:2] == ("constraints",) else ("".join(words[:end]), tokens[1:2] == ("local",))
    if statement.verb == "select" and "set_config" in tokens[:-2]:
        name = tokens[tokens.index("set_config") + 2]
        name = text_of(command.values[0] or b"") if command.values and name == "$1" else name.strip("'")
        return name.lower(), "true" in tokens
    return None
