"""`fork --database`: runs a fork's statements on a PostgreSQL server, in one transaction that is never committed.

The connection stays in this process. The fork, which is in the sandbox, can only ask for the methods of `Transaction`.
If this process is killed, the connection closes, and the server rolls back by itself.
"""

from __future__ import annotations

import marshal
import os
import select
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from replaytrace.errors import ReplaytraceError
from replaytrace.log.databases import conversations
from replaytrace.wire import postgres as pg
from replaytrace.wire import scratch, sql
from replaytrace.wire.commands import POSTGRES, bytes_of

if TYPE_CHECKING:
    from psycopg.pq.abc import PGconn, PGresult

    from replaytrace.log.trace import Trace

# A statement's text, values, types, formats, the formats of its columns, and the data for COPY.
type Given = tuple[str, tuple[bytes | None, ...], tuple[int, ...], tuple[int, ...], tuple[int, ...], bytes]
type Reply = tuple[bytes, list[bytes], bytes]

# A commit must read this cursor to its end, which fails. So the transaction cannot commit, whatever is sent.
_GUARD = b"BEGIN; DECLARE replaytrace_guard CURSOR WITH HOLD FOR SELECT 1 / (pg_catalog.random() * 0)::int"
_NOT_SETTINGS = ("user", "database", "options", "is_superuser", "session_authorization", "in_hot_standby")
_OF_THE_SERVER = ("server_", "integer_datetimes", "scram_", "_pq_.")
_FIELDS = b"SVCMDHPpqWstcdnFLR"


class _Refused(Exception):
    """The fork cannot go on. The argument says why."""


@dataclass
class Server:
    """The server of `--database`. `stands_for` is the recorded database of the same name, if there is one."""

    dsn: str = field(repr=False)
    stands_for: str | None
    was_asked: bool = False

    @classmethod
    def check(cls, dsn: str, trace: Trace) -> Server:
        """Make sure that the server can be reached and that the recording has a use for it."""
        recorded = {each.database for each in conversations(trace) if each.protocol == POSTGRES}
        try:
            connection = _connect(dsn, {})
        except _Refused as problem:
            raise ReplaytraceError(
                f"{str(problem).capitalize()[:1]}{str(problem)[1:]}. Give one like postgresql://USER:PASSWORD@HOST/NAME."
            ) from None
        name = connection.db.decode()
        connection.finish()
        return cls(dsn, name if name in recorded else None)

    @contextmanager
    def serving(self, folder: str) -> Iterator[None]:
        """Answer the requests of the rerun whose scratch folder this is, and roll back at the end."""
        paths = [os.path.join(folder, name) for name in (scratch.REQUESTS, scratch.REPLIES)]
        for path in paths:
            os.mkfifo(path, 0o600)
        requests, replies = (os.open(path, os.O_RDWR | os.O_NONBLOCK) for path in paths)
        transaction = Transaction(self.dsn)
        thread = threading.Thread(target=_serve, args=(transaction, requests, replies), daemon=True)
        thread.start()
        try:
            yield
        finally:
            transaction.stopping.set()
            thread.join()
            self.was_asked |= transaction.has_begun
            os.close(requests)
            os.close(replies)


def _connect(dsn: str, settings: dict[str, str]) -> PGconn:
    try:
        from psycopg import Error, conninfo, pq
    except ImportError:
        raise ReplaytraceError("--database needs psycopg. Run `pip install 'replaytrace[postgres]'`.") from None
    try:
        given = conninfo.conninfo_to_dict(dsn)
    except Error:  # its message quotes the text, which may hold a password
        raise _Refused("--database is not the address of a PostgreSQL database") from None
    chosen = [f"-c{name}={value}" for name, value in settings.items() if _is_setting(name)]
    escaped = [word.replace("\\", "\\\\").replace(" ", "\\ ") for word in chosen]
    given["options"] = " ".join([*escaped, settings.get("options", ""), str(given.get("options", ""))]).strip() or None
    given["client_encoding"] = settings.get("client_encoding", "UTF8").strip("'")
    connection = pq.PGconn.connect(conninfo.make_conninfo("", **{"connect_timeout": 10, **given}).encode())
    if connection.status != pq.ConnStatus.OK:
        problem = connection.error_message.decode(errors="replace").strip().splitlines()[0]
        connection.finish()
        raise _Refused(f"the server of --database cannot be reached: {problem}")
    return connection


def _is_setting(name: str) -> bool:
    return name not in (*_NOT_SETTINGS, "client_encoding") and not name.startswith(_OF_THE_SERVER)


def _serve(transaction: Transaction, requests: int, replies: int) -> None:
    def read(size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            transaction.wait(requests)
            data += os.read(requests, min(size - len(data), 1 << 20))
        return bytes(data)

    try:
        while True:
            pid, method, *arguments = marshal.loads(read(int.from_bytes(read(8))))
            outcome: tuple[str | None, Any]
            try:
                outcome = None, getattr(transaction, scratch.METHODS[scratch.METHODS.index(method)])(*arguments)
            except _Refused as problem:
                outcome = str(problem), None
            except Exception as problem:
                outcome = f"the server of --database could not be used: {' '.join(str(problem).split())}", None
            data = marshal.dumps((pid, *outcome))
            left = memoryview(len(data).to_bytes(8) + data)
            while left:
                transaction.wait(replies, writing=True)
                left = left[os.write(replies, left) :]
    except _Refused:  # the rerun has ended
        pass
    finally:
        transaction.end()


@dataclass
class _Done:
    """A statement that may have to be undone, or run again. `marked` ones begin with a savepoint that is kept."""

    session: int | None  # None once it is committed
    marked: bool
    given: Given
    settings: list[Given]
    reply: Reply


class Transaction:
    """The one real transaction, within which each session of the fork seems to have its own.

    A session's rollback returns to a savepoint, and then repeats what other sessions did since.
    """

    def __init__(self, dsn: str) -> None:
        self._dsn = dsn
        self._connection: PGconn | None = None
        self._done: list[_Done] = []
        self._settings: list[Given] | None = []  # the statements whose settings hold now, or None if not known
        self._has_settings = self._redone_otherwise = False
        self._notices: list[bytes] = []
        self.has_begun = False
        self.stopping = threading.Event()

    def wait(self, fd: int, writing: bool = False) -> None:
        """Wait until a descriptor is ready. Raise once the rerun has ended."""
        poller = select.poll()
        poller.register(fd, select.POLLOUT if writing else select.POLLIN)
        while not poller.poll(50):
            if self.stopping.is_set():
                raise _Refused("the fork has ended")

    @property
    def _server(self) -> PGconn:
        assert self._connection
        return self._connection

    def end(self) -> None:
        """Roll everything back, by hanging up."""
        if self._connection:
            with suppress(Exception):
                if self._connection.is_busy():
                    self._connection.get_cancel().cancel()
                self._connection.exec_(b"ROLLBACK")  # so that the locks are free by the time that we return
            self._connection.finish()
        self._connection, self._done, self._settings = None, [], []

    def start(self, settings: dict[str, str]) -> None:
        """Begin afresh, with the settings under which the program logged in."""
        self.end()
        self._connection, self.has_begun = _connect(self._dsn, settings), True
        self._server.notice_handler = lambda notice: self._notices.append(_report(pg.NOTICE, notice))
        self._own(_GUARD)

    def _result(self) -> PGresult | None:
        while self._server.is_busy():
            self.wait(self._server.socket)
            self._server.consume_input()
        return self._server.get_result()

    def _last_result(self) -> PGresult:
        *_, last = iter(self._result, None)
        return last

    def _try(self, text: bytes) -> bytes | None:
        """Run statements of our own, and return the error if there is one."""
        self._server.send_query(text)
        result = self._last_result()
        return _report(pg.ERROR, result) if result.error_field(ord("S")) else None

    def _own(self, text: bytes) -> None:
        if error := self._try(text):
            raise _Refused(f"the server of --database failed: {pg.error_fields(error).get('M')}")

    def _execute(self, given: Given) -> Reply:
        """Run one statement of the program. The extended protocol lets no second one come with it."""
        from psycopg.pq import ExecStatus

        text, values, types, formats, wanted, copied = given
        if sql.parse(text).control:
            raise _Refused(f"--database does not pass on {text!r}")
        self._notices.clear()
        self._server.send_query_params(bytes_of(text), values, types, formats, int(wanted == (1,)))
        result, rows = self._result(), list[bytes]()
        assert result
        if result.status == ExecStatus.COPY_IN:
            self._server.put_copy_data(copied)
            self._server.put_copy_end()
            result = self._last_result()
        elif result.status == ExecStatus.COPY_OUT:
            columns = b"".join(result.fformat(n).to_bytes(2) for n in range(result.nfields))
            rows.append(pg.message(pg.COPY_OUT, bytes([result.binary_tuples]) + result.nfields.to_bytes(2) + columns))
            while (piece := self._server.get_copy_data(0))[0] > 0:
                rows.append(pg.message(pg.COPY_DATA, bytes(piece[1])))
            rows.append(pg.message(pg.COPY_DONE))
            result = self._last_result()
        else:
            list(iter(self._result, None))
        rows[:0] = self._notices
        if result.status == ExecStatus.FATAL_ERROR:
            return b"", rows, _report(pg.ERROR, result)
        description = _description(result) if result.status == ExecStatus.TUPLES_OK else b""
        for number in range(result.ntuples):
            cells = [result.get_value(number, column) for column in range(result.nfields)]
            rows.append(pg.row(self._mixed(result, cells, wanted) if len(wanted) > 1 else cells))
        description = pg.in_formats(description, wanted) if len(wanted) > 1 else description
        return description, rows, pg.message(pg.COMPLETE, (result.command_status or b"") + b"\0")

    def _mixed(self, result: PGresult, cells: list[bytes | None], wanted: tuple[int, ...]) -> list[bytes | None]:
        """Have the server convert some cells to binary, because libpq asks for one format for all columns."""
        chosen = [column for column, binary in enumerate(wanted) if binary]
        text = "SELECT " + ", ".join(f"${n + 1}" for n in range(len(chosen)))
        made = self._server.exec_params(
            text.encode(), [cells[n] for n in chosen], list(map(result.ftype, chosen)), None, 1
        )
        if not made.ntuples:
            raise _Refused("--database cannot give this statement's columns in a mix of text and binary")
        return [made.get_value(0, chosen.index(n)) if n in chosen else cell for n, cell in enumerate(cells)]

    def _under(self, settings: list[Given]) -> None:
        """Put a session's settings in force."""
        self._has_settings |= bool(settings)
        if settings != self._settings:
            self._own(b"RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL")
            for given in settings:
                if error := pg.error_fields(self._execute(given)[2]):
                    raise _Refused(f"the server of --database refuses {given[0]!r}: {error.get('M')}")
            self._settings = settings

    def _step(self, session: int | None, marked: bool, given: Given, settings: list[Given]) -> Reply:
        self._under(settings)
        name = b"replaytrace_%d" % len(self._done)
        self._own(b"SAVEPOINT " + name)
        reply = self._execute(given)
        if reply[2][:1] == pg.ERROR:
            self._own(b"ROLLBACK TO %s; RELEASE %s" % (name, name))
            return reply
        if not marked:
            self._own(b"RELEASE " + name)
        self._done.append(_Done(session, marked, given, settings, reply))
        return reply

    def run(self, session: int, marked: bool, given: Given, settings: list[Given], sets: bool) -> tuple[Any, ...]:
        """Run a statement under a session's settings. `sets` says that it changes one.

        Return its reply, and whether statements that were repeated since the last call had other results.
        """
        reply = self._step(session, marked, given, settings)
        if sets:
            self._settings, self._has_settings = None, True
        redone_otherwise, self._redone_otherwise = self._redone_otherwise, False
        return *reply, redone_otherwise

    def describe(self, text: str, types: tuple[int, ...], settings: list[Given]) -> bytes:
        """Return the reply to a Describe of a statement, or of the cursor with this name."""
        self._under(settings)
        self._own(b"SAVEPOINT replaytrace")
        if types == pg.CURSOR:
            result = self._server.describe_portal(bytes_of(text))
        else:
            self._server.send_prepare(b"", bytes_of(text), types)
            result = self._last_result()
            result = result if result.error_field(ord("S")) else self._server.describe_prepared(b"")
        self._own(b"ROLLBACK TO replaytrace; RELEASE replaytrace")
        if result.error_field(ord("S")):
            return _report(pg.ERROR, result)
        oids = b"".join(result.param_type(n).to_bytes(4) for n in range(result.nparams))
        parameters = b"" if types == pg.CURSOR else pg.message(pg.PARAMETERS, result.nparams.to_bytes(2) + oids)
        return parameters + (_description(result) if result.nfields else pg.message(pg.NO_COLUMNS))

    def undo(self, session: int, kept: int) -> None:
        """Undo a session's uncommitted statements, except for the first `kept`."""
        own = [index for index, each in enumerate(self._done) if each.session == session][kept:]
        if not own:
            return
        start = next(index for index in range(own[0], -1, -1) if self._done[index].marked or not index)
        self._own(b"ROLLBACK TO replaytrace_%d; RELEASE replaytrace_%d" % (start, start))
        dropped = set(own)
        again = [each for index, each in enumerate(self._done) if index >= start and index not in dropped]
        del self._done[start:]
        self._settings = None if self._has_settings else []
        for each in again:
            reply = self._step(each.session, each.marked or not self._done, each.given, each.settings)
            self._redone_otherwise |= bool(sql.parse(each.given[0]).tables) and reply != each.reply
            self._settings = None if self._has_settings else []
        self._release()

    def commit(self, session: int, has_written: bool) -> bytes | None:
        """Check the deferred constraints, and return their error. If there is none, keep the session's statements."""
        if has_written:
            error = self._try(b"SAVEPOINT replaytrace; SET CONSTRAINTS ALL IMMEDIATE")
            self._own(b"ROLLBACK TO replaytrace; RELEASE replaytrace")
            if error:
                return error
        for each in self._done:
            each.session = None if each.session == session else each.session
        self._release()
        return None

    def _release(self) -> None:
        """Drop the savepoints once no session can roll back to one."""
        if all(each.session is None for each in self._done):
            first = next((index for index, each in enumerate(self._done) if each.marked), None)
            if first is not None:
                self._own(b"RELEASE replaytrace_%d" % first)
            self._done.clear()

    def close_cursors(self, names: list[str]) -> None:
        """Close cursors, as the end of their transaction would."""
        for name in names:
            text = 'CLOSE "{}"'.format(name.replace('"', '""'))
            self._step(None, False, (text, (), (), (), (), b""), self._settings or [])


def _description(result: PGresult) -> bytes:
    sizes = ((result.ftable, 4), (result.ftablecol, 2), (result.ftype, 4), (result.fsize, 2), (result.fmod, 4))
    body = result.nfields.to_bytes(2)
    for n in range(result.nfields):
        body += (result.fname(n) or b"") + b"\0"
        body += b"".join((get(n) % 256**size).to_bytes(size) for get, size in (*sizes, (result.fformat, 2)))
    return pg.message(pg.COLUMNS, body)


def _report(kind: bytes, result: PGresult) -> bytes:
    """Frame the error or notice that a result holds."""
    fields = [bytes([code]) + value + b"\0" for code in _FIELDS if (value := result.error_field(code))]
    if not fields:
        raise _Refused("the connection to the server of --database was lost")
    return pg.message(kind, b"".join(fields) + b"\0")
