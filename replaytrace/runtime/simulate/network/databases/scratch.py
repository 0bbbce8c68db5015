"""Runs a fork's statements on the server of `--database`, through the engine, which alone holds the connection.

The recording answers for as long as it can do so exactly. At the first statement that it cannot, the server catches up
with all that the fork has run, and answers from then on. So a fork meets the recorded data for as long as possible.
"""

from __future__ import annotations

import marshal
import posix

from replaytrace.runtime.simulate.network.databases.answers import Answers, Unanswerable
from replaytrace.runtime.simulate.network.databases.sessions import Session, setting_of
from replaytrace.wire import postgres as pg
from replaytrace.wire import scratch, sql
from replaytrace.wire.commands import Command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The SQLSTATEs of a statement that cannot run inside a transaction, or that tries to end it.
_NEEDS_OWN_TRANSACTION = ("25001", "2D000", "55006", "55P04")


class Link:
    """The two named pipes in `folder` that lead to the engine.

    `database` is the recorded one that the server stands for. If None, it is the first that needs the server.
    """

    def __init__(self, folder: str, database: str | None) -> None:
        self._folder, self.database = folder, database
        self.is_taken = False

    def ask(self, *request: Any) -> Any:
        """Have the engine call a method of its transaction, and return the result."""
        # They are opened for each request, because the program may close or count every descriptor.
        out = posix.open(f"{self._folder}/{scratch.REQUESTS}", posix.O_WRONLY)
        back = posix.open(f"{self._folder}/{scratch.REPLIES}", posix.O_RDONLY)
        data, pid = marshal.dumps((posix.getpid(), *request)), None
        left = memoryview(len(data).to_bytes(8) + data)
        while left:
            left = left[posix.write(out, left) :]
        while pid != posix.getpid():  # an earlier trial may have been ended before it read its reply
            pid, problem, result = marshal.loads(_read(back, int.from_bytes(_read(back, 8))))
        posix.close(out)
        posix.close(back)
        if problem:
            raise Unanswerable(problem)
        return result


def _read(fd: int, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (piece := posix.read(fd, size - len(data))):
            raise Unanswerable("the link to the server of --database is gone")
        data += piece
    return bytes(data)


def _given(command: Command) -> tuple[Any, ...]:
    return command.text, command.values, command.types, command.formats, command.result_formats, command.copied


def _settings(session: Session) -> list[tuple[Any, ...]]:
    return [_given(command) for (name, _), command in session.settings.items() if name != sql.BEGIN]


class ScratchDatabase:
    """One recorded database, for which the server may stand in."""

    def __init__(self, link: Link, name: str, answers: Answers) -> None:
        self._link, self._name, self._answers = link, name, answers
        self.is_running = False
        self._backlog: list[tuple[tuple[Any, ...], Command | None, Command | None]] = []
        self._writers: dict[int, Session] = {}

    def start(self, session: Session) -> bool:
        """Have the server catch up with the fork. Return False if it stands for another database."""
        if self._link.database not in (None, self._name) or self._link.is_taken:
            return False
        self._link.is_taken = self.is_running = True
        self._link.ask(scratch.START, session.conversation.reported | session.conversation.settings)
        for request, command, recorded in self._backlog:
            result = self._link.ask(*request)
            if command and recorded:
                self._compare(command, self._reply(command, result), recorded, True)
            elif request[0] == scratch.COMMIT and result:
                self._answers.doubt("database", Command("COMMIT"), f"now fails: {pg.error_fields(result).get('M')}.")
                self._link.ask(scratch.UNDO, request[1], 0)
        self._backlog.clear()
        return True

    def _tell(self, *request: object) -> Any:
        if self.is_running:
            return self._link.ask(*request)
        self._backlog.append((request, None, None))
        return None

    def _request(self, session: Session, command: Command) -> tuple[Any, ...]:
        self._writers[id(session)] = session
        return (
            scratch.RUN,
            session.number,
            session.at_mark,
            _given(command),
            _settings(session),
            bool(setting_of(command)),
        )

    def _reply(self, command: Command, result: tuple[bytes, list[bytes], bytes, bool]) -> Command:
        reply = Command(command.text)
        reply.description, reply.rows, reply.ending, is_redone_otherwise = result
        error = pg.error_fields(reply.ending)
        reply.failed = bool(error)
        if error.get("C") in _NEEDS_OWN_TRANSACTION:
            raise Unanswerable(
                f"{self._answers.name(command)} cannot run in the transaction of --database: {error['M']}"
            )
        if is_redone_otherwise:
            text = (
                "ran after one connection's rollback had made --database repeat another's writes, with other results."
            )
            self._answers.doubt("database", command, text)
        return reply

    def answered(self, session: Session, command: Command, recorded: Command) -> None:
        """Note a statement that the recording answered, so that the server can catch up with it."""
        if not (recorded.passing or recorded.is_unprepared) and self._link.database in (None, self._name):
            self._backlog.append((self._request(session, command), command, recorded))

    def run(self, session: Session, command: Command, recorded: Command | None) -> Command:
        """Run a statement on the server. `recorded` has the reply that is to be expected, if one is."""
        self._check_isolation(session, command)
        reply = self._reply(command, self._link.ask(*self._request(session, command)))
        if recorded and self._answers.use(recorded) and not recorded.passing:
            self._compare(command, reply, recorded, False)
        return reply

    def _check_isolation(self, session: Session, command: Command) -> None:
        self._writers = {number: each for number, each in self._writers.items() if each.uncommitted}
        written = {
            table
            for each in self._writers.values()
            if each is not session
            for tables, _, _ in each.uncommitted
            for table in tables
        }
        if not written.isdisjoint(sql.parse(command.text).words):
            text = "could see another connection's uncommitted writes, because --database has one transaction for all."
            self._answers.doubt("database", command, text)

    def _compare(self, command: Command, now: Command, recorded: Command, is_earlier: bool) -> None:
        statement = sql.parse(command.text)
        before, after = ([row for row in each.rows if row[:1] in (pg.ROW, pg.COPY_DATA)] for each in (recorded, now))
        endings = [pg.error_fields(each.ending).get("C") or each.ending for each in (recorded, now)]
        if recorded.ending[:1] == pg.SUSPENDED and not now.failed:
            after, endings = after[: len(before)], [b"", b""]
        if "order" not in statement.tokens:
            before, after = sorted(before), sorted(after)
        # The rows of `SELECT now()` say nothing of the data, and a new row's serial number is the program's to use.
        ignores_rows = not statement.reads_data or (bool(statement.tables) and not is_earlier)
        if endings[0] == endings[1] and (before == after or ignores_rows):
            return
        was, has = (pg.outcome(each) for each in (recorded, now))
        difference = "with other values" if was == has else f"{has}, where the recording has {was}"
        self._answers.doubt("database", command, f"is answered differently by the server now: {difference}.")

    def describe(self, session: Session, text: str, types: tuple[int, ...]) -> bytes:
        """Return the server's description of a statement, or of the cursor with this name."""
        return bytes(self._link.ask(scratch.DESCRIBE, text, types, _settings(session)))

    def undo(self, session: Session, kept: int) -> None:
        """Undo all but the first `kept` statements of a session's transaction."""
        self._tell(scratch.UNDO, session.number, kept)

    def close_cursors(self, names: list[str]) -> None:
        """Close some of a session's cursors."""
        self._tell(scratch.CLOSE, names)

    def commit(self, session: Session, ended_cursors: list[str]) -> bytes | None:
        """Keep a session's statements until the fork ends. Return the error of a deferred constraint, if one fails."""
        if ended_cursors:
            self.close_cursors(ended_cursors)
        error: bytes | None = self._tell(scratch.COMMIT, session.number, bool(session.uncommitted))
        return error
