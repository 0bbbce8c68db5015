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
_VARYING = frozenset((
    "random", "now", "clock_timestamp", "current_timestamp", "statement_timestamp", "gen_random_uuid",
    "uuid_generate_v4", "nextval",
))  # fmt: skip
_INERT = ("jit", "application_name")  # settings that change no answer. asyncpg turns the first off and on again.
_PLAIN_BEGIN = ("begin", "start", "transaction", "work", "set", ",", "read", "write")


class Database:
    """The committed writes to one database.

    Any write may change any answer, through a view, a trigger or a foreign key. But where connections were used at
    once (`is_shared`), their order is a matter of chance, and only writes to the tables that a statement names count.
    """

    def __init__(self, is_shared: bool, mirror: Mirror | None = None) -> None:
        self.writes, self.is_shared, self.mirror = Writes(), is_shared, mirror
        self.sessions = 0


class _Mark:
    """What a rollback returns to."""

    def __init__(self, name: str | None, session: Session) -> None:
        self.name, self.writes, self.statements = name, len(session.uncommitted), session.statements
        self.settings, self.cursors = dict(session.settings), set(session.cursors)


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
        self.uncommitted: list[tuple[tuple[str, ...], int]] = []
        self.settings: dict[tuple[object, bool], Command] = {}  # by the name, and whether it ends with the transaction
        self.cursors: dict[str, _Cursor] = {}
        self._marks = [_Mark(None, self)]
        self._view: tuple[int, int, Writes] | None = None  # after so many writes of the database and of this session

    @property
    def at_mark(self) -> bool:
        """Whether a rollback may return to this point."""
        return self.statements == self._marks[-1].statements

    def _visible(self) -> Writes:
        committed = self.database.writes
        if not self.uncommitted:
            return committed
        if self._view is None or self._view[0] != committed.total:
            self._view = committed.total, 0, committed.copy()
        total, known, view = self._view
        for write in self.uncommitted[known:]:
            view.add(*write)
        self._view = total, len(self.uncommitted), view
        return view

    def question(self, command: Command) -> Question:
        """Return how a statement is matched in this state."""
        statement = sql.parse(command.text)
        if statement.control:  # a COMMIT, which fails or not by what it commits
            return Question((self.place, sql.COMMIT, hash(tuple(self.uncommitted))), 0)
        if command.is_unprepared:
            return Question((self.place, statement.tokens), self._visible().digest(()))
        given = command.values, command.types, command.formats, command.result_formats, command.copied
        key: Any = self.place, nameless(statement), given
        if statement.verb in ("fetch", "move") and (cursor := self.cursors.get(statement.name)):
            return Question(hash((key, cursor.key)), cursor.digest)
        digest = 0
        if (
            "pg_type" in statement.words
        ):  # a driver looks up a type when it first meets it, whatever was written by then
            digest = self._visible().digest(())
        elif statement.reads_data:
            visible = self._visible()
            digest = visible.digest(statement.words) if self.database.is_shared else visible.total
            digest += sum([hash((sql.parse(each.text).tokens, each.values)) for each in self.settings.values()])
        shape = (self.place, statement.shape, command.result_formats) if statement.is_plain_write else None
        return Question(
            key, digest, shape, sql.ANY_TABLE in statement.tables or not _VARYING.isdisjoint(statement.words)
        )

    def ran(self, command: Command, question: Question, reply: Command) -> None:
        """Apply a statement that is not one like COMMIT, and that got the reply of `reply`."""
        if reply.failed or not reply.ending:
            self.fail()
            return
        statement = sql.parse(command.text)
        self.statements += 1
        if statement.tables:
            self.uncommitted.append((statement.tables, hash(question.key)))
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

    def roll_back(self) -> None:
        """End the transaction, and undo it."""
        self._return_to(0)
        self.status = IDLE

    def commit(self) -> bytes | None:
        """End the transaction, and keep its writes. Return the error if a real server refuses."""
        ended = [name for name, cursor in self.cursors.items() if not cursor.is_held]
        if self.database.mirror and self.statements and (error := self.database.mirror.commit(self, ended)):
            self.roll_back()
            return error
        for write in self.uncommitted:
            self.database.writes.add(*write)
        self.status, self.statements, self.uncommitted, self._view = IDLE, 0, [], None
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
