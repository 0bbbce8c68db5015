"""Speaks PostgreSQL's protocol to a fork, and answers each statement from the recording or from `--database`."""

from __future__ import annotations

from replaytrace.runtime.simulate.network.databases.answers import EXACT, UNTIMELY, Answers, Unanswerable
from replaytrace.runtime.simulate.network.databases.scratch import ScratchDatabase
from replaytrace.runtime.simulate.network.databases.server import DatabaseServer, in_order
from replaytrace.runtime.simulate.network.databases.sessions import ABORTED, FAILED, IDLE, Database, Session, nameless
from replaytrace.runtime.simulate.network.peers import Server
from replaytrace.wire import postgres as pg
from replaytrace.wire import sql
from replaytrace.wire.commands import Command, Conversation, Turn, text_of
from replaytrace.wire.databases import one_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from typing import Any

    from replaytrace.runtime.simulate.network.context import Context
    from replaytrace.runtime.simulate.network.databases.scratch import Link
    from replaytrace.wire.exchanges import Exchange

    # A part of the server's work, which is sent each message of the client that it waits for.
    type Steps[T] = Generator[None, tuple[bytes, bytes], T]

_REMEDY = "`fork --database DSN` runs the fork's statements on a server, and rolls them back."
_LOGGED_IN = pg.message(pg.AUTHENTICATION, bytes(4))


def _scratch(session: Session) -> ScratchDatabase | None:
    return session.database.mirror if isinstance(session.database.mirror, ScratchDatabase) else None


def _place(conversation: Conversation) -> object:
    return conversation.channel.peer, conversation.database


def _overlap(turns: list[tuple[int, Conversation, Turn]]) -> bool:
    """Whether a connection was used while another waited for a reply or was in a transaction."""
    for (_, one, turn), (next_id, other, _) in zip(turns, turns[1:], strict=False):  # noqa: RUF007
        is_idle = one.received.data.endswith(pg.message(pg.READY, IDLE), 0, turn.reply_end)
        if one is not other and (not is_idle or one.received.at(turn.reply_end - 1).id > next_id):
            return True
    return False


class Postgres:
    """The recorded PostgreSQL servers, and what the fork has done to them. `link` leads to that of `--database`."""

    def __init__(
        self, conversations: list[Conversation], context: Context, doubt: Callable[..., None], link: Link | None
    ) -> None:
        self.answers = Answers(one_line, doubt, _REMEDY)
        self.logins: list[tuple[Conversation | None, list[Exchange]]] = []
        self.descriptions: dict[object, bytes] = {}
        self._describing = {text: each for each in conversations for text, _ in each.descriptions}
        self.has_failed_commit = False
        self.known_to_differ: set[int] = set()
        """The statements that got a doubt of their own, or the server's answer. As writes, they need no further one."""
        turns = in_order(conversations)
        self._link, self._is_shared = link, _overlap(turns)
        self._databases: dict[object, Database] = {}
        for each in conversations:
            for (text, types), description in each.descriptions.items():
                statement = sql.parse(text)
                self.descriptions[each.database, nameless(statement), types] = description
                if statement.is_plain_write:
                    self.descriptions.setdefault((each.database, statement.shape, types), description)
        self._input_id = 0  # of the turn that is being indexed
        databases = {_place(each): self._recorded_database(_place(each)) for each in conversations}
        recorded = {id(each): Session(databases[_place(each)], each) for each in conversations}
        self._resumed = {id(each): self.session(each) for each in conversations}
        events: list[tuple[Any, Conversation, Turn | None]] = [
            (c.sent.at(turn.end - 1), c, turn) for _, c, turn in turns
        ]
        events += [(each.channel.closed, each, None) for each in conversations if each.channel.closed]
        for entry, conversation, happening in sorted(events, key=lambda each: each[0].id):
            self._input_id = entry.id
            self._follow(recorded[id(conversation)], happening, False)
            if context.replayed(entry):
                self._follow(self._resumed[id(conversation)], happening, True)

    def _recorded_database(self, place: object) -> Database:
        def on_commit(write: int, command: Command) -> bool:
            self.answers.omissions.expect(place, write, command, self._input_id)
            return True

        return Database(self._is_shared, on_commit)

    def session(self, conversation: Conversation) -> Session:
        """Begin a session of the fork, like that of a recorded connection."""
        place, omissions = _place(conversation), self.answers.omissions

        def on_commit(write: int, command: Command) -> bool:
            return omissions.made(place, write) or write in self.known_to_differ

        if place not in self._databases:
            scratch = ScratchDatabase(self._link, conversation.database, self.answers) if self._link else None
            self._databases[place] = Database(self._is_shared, on_commit, scratch)
        return Session(self._databases[place], conversation)

    def describing(self, text: str) -> Conversation | None:
        """Return a recorded connection on which the server gave the types of this statement's parameters."""
        return self._describing.get(text)

    def _follow(self, session: Session, turn: Turn | None, is_replayed: bool) -> None:
        """Apply a recorded turn to a session, or with None its end: to index it, or as the fork has replayed it."""
        if turn is None:
            session.close()
            return
        for command in turn.commands:
            statement = sql.parse(command.text)
            if session.status == FAILED and not statement.control:
                continue
            question = session.question(command)
            if is_replayed:
                self.answers.replay(command)
            elif not statement.control or (statement.control == sql.COMMIT and session.uncommitted):
                self.answers.add(question, command)
                self.has_failed_commit |= bool(statement.control) and command.failed
            if not statement.control:
                if scratch := _scratch(session):
                    scratch.answered(session, command, command)
                session.ran(command, question, command)
            elif statement.control == sql.COMMIT and command.failed:
                session.roll_back()
            else:
                session.control(statement)
        if turn.kind in (pg.QUERY, pg.SYNC) and session.status == IDLE:
            session.commit()

    def connection(self, conversation: Conversation, is_first: bool, *arguments: Any) -> DatabaseServer:
        """Make a connection in the place of a recorded one."""
        session = self._resumed[id(conversation)] if is_first else self.session(conversation)
        return _Connection(self, session, self.answers, conversation, is_first, *arguments)


class _Connection(DatabaseServer):
    def __init__(self, servers: Postgres, session: Session, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._servers, self._session = servers, session
        self._login = list(self._script)
        self._names = pg.Names()
        self._skipping = False
        self._steps = self._work()
        next(self._steps)

    def restore(self, turns: list[Turn]) -> None:
        for turn in turns:
            self._names.take(turn.kind, turn.body)
            self._skipping = turn.skipping
            if turn.kind == pg.EXECUTE and (portal := self._names.portals.get(turn.body.partition(b"\0")[0])):
                portal.command = turn.commands[0] if turn.commands else portal.command
                portal.reply, portal.rows_sent = portal.command, turn.rows_sent

    def close(self) -> None:
        super().close()
        if not self.direct:
            self._session.close()

    def topics(self, data: bytes) -> list[object]:
        return [_place(self.conversation)]

    def serve(self) -> bool:
        if self._script:
            return self._log_in()
        if (end := pg.message_end(self._pending, 0)) is None:
            return False
        data = bytes(self._pending[:end])
        del self._pending[:end]
        self._steps.send((data[:1], data[5:]))
        return True

    def _log_in(self) -> bool:
        """Follow the login of this connection's recorded one, or of another that began with the same messages."""
        done = [exchange.request.data for exchange in self._login[: len(self._login) - len(self._script)]]
        for conversation, login in [(self.conversation, self._login), *self._servers.logins]:
            rest = login[len(done) :]
            if not (
                rest and self.channel and rest[0].channel.peer == self.channel.peer and rest[0].secure == self.secure
            ):
                continue
            data = rest[0].request.data
            if done == [each.request.data for each in login[: len(done)]] and data.startswith(
                self._pending[: len(data)]
            ):
                if login is not self._login:
                    self._login, self._script, self.channel, self._fate = login, rest, rest[0].channel, False
                    self.conversation = conversation or self.conversation
                    self._session = self._servers.session(self.conversation)
                return Server._match(self)
        # A client that draws another nonce cannot be given the recorded proof, so it is let in without one.
        reply = self._login[-1].reply.data
        if self._pending.startswith(b"SCRAM-", 5) and _LOGGED_IN in reply and not self.conversation.refusal:
            self._pending.clear()
            self._script.clear()
            self.send(reply[reply.index(_LOGGED_IN) :])
            return True
        raise Unanswerable("the recording has no login to PostgreSQL with this user, password, database and settings")

    def _work(self) -> Steps[None]:
        while True:
            kind, body = yield
            if kind == pg.TERMINATE:
                self.hang_up()
            elif kind == pg.SYNC:
                self._skipping = False
                self._ready()
            elif self._skipping or kind in (pg.FLUSH, pg.COPY_DATA, pg.COPY_DONE, pg.COPY_FAIL):
                continue
            elif kind == pg.QUERY:
                yield from self._query(text_of(body[:-1]))
            elif kind == pg.EXECUTE:
                name, _, limit = body.partition(b"\0")
                self._skipping = yield from self._execute(self._portal(name), int.from_bytes(limit))
            elif kind == pg.DESCRIBE:
                self._describe(body[:1], body[1:-1])
            elif kind in (pg.PARSE, pg.BIND, pg.CLOSE):
                self._names.take(kind, body)
                self.send(pg.message({pg.PARSE: pg.PARSED, pg.BIND: pg.BOUND, pg.CLOSE: pg.CLOSED}[kind]))
            else:
                raise Unanswerable("a fork cannot answer PostgreSQL's fast-path calls, which large objects use")

    def _portal(self, name: bytes) -> pg.Portal:
        return self._names.portals.get(name) or pg.Portal(Command(f'FETCH ALL FROM "{text_of(name)}"'))

    def _ready(self) -> None:
        if self._session.status == IDLE and (error := self._failed_commit() or self._session.commit()):
            self.send(error)
        if not self._stuck:
            self.send(pg.message(pg.READY, self._session.status))

    def _query(self, whole: str) -> Steps[None]:
        texts = sql.split(whole)
        if len(texts) > 1 and self.answers.find(self._session.question(Command(whole))):
            texts = [whole]  # it was refused for its syntax
        for text in texts:
            if (yield from self._execute(pg.Portal(Command(text)), 0, describes=True)):
                break
        self._ready()

    def _describe(self, what: bytes, name: bytes) -> None:
        session, scratch = self._session, _scratch(self._session)
        if what == b"P" and name in self._names.portals:
            portal = self._names.portals[name]
            reply = None if sql.parse(portal.command.text).copies_in else self._run(portal, 0)
            self.send((reply and reply.description) or pg.message(pg.NO_COLUMNS))
            return
        cursor = session.cursors.get(text_of(name)) if what == b"P" else None
        text, types = (" ".join(cursor.tokens), pg.CURSOR) if cursor else self._names.statements.get(name, ("", ()))
        statement, known, database = sql.parse(text), self._servers.descriptions, self.conversation.database
        described = known.get((database, nameless(statement), types))
        if what == b"P" and not cursor:
            described = pg.error("34000", f'portal "{text_of(name)}" does not exist')
        elif statement.control:
            described = pg.message(pg.PARAMETERS, bytes(2)) + pg.message(pg.NO_COLUMNS)
        elif session.status == FAILED:
            described = ABORTED
        elif scratch and (scratch.is_running or (not described and scratch.start(session))):
            described = scratch.describe(session, text_of(name) if cursor else text, types)
        elif not (described := described or known.get((database, statement.shape, types))):
            if not (found := self._unprepared(text)):
                raise self.answers.refusal(Command(text))
            self.answers.weigh(Command(text), found[1])
            described = found[0].ending
        self.send(described)
        if described[:1] == pg.ERROR:
            self._skipping = True
            session.fail()

    def _unprepared(self, text: str) -> tuple[Command, int] | None:
        """Find the error with which the recorded server refused to prepare a statement."""
        command = Command(text)
        command.is_unprepared = True
        return self.answers.find(self._session.question(command))

    def _execute(self, portal: pg.Portal, limit: int, describes: bool = False) -> Steps[bool]:
        """Send at most `limit` rows of a portal, or all of them. Return whether its statement failed."""
        command = portal.command
        if portal.reply is None and sql.parse(command.text).copies_in and self._session.status != FAILED:
            self.send(pg.message(pg.COPY_IN, bytes(["binary" in command.text.lower(), 0, 0])))
            pieces = []
            while (asked := (yield))[0] in (pg.COPY_DATA, pg.SYNC, pg.FLUSH):
                pieces.append(asked[1])
            command.copied = b"".join(pieces)
            if asked[0] != pg.COPY_DONE:
                self.send(pg.error("57014", f"COPY from stdin failed: {text_of(asked[1][:-1])}"))
                self._session.fail()
                return True
        reply, start = self._run(portal, limit), portal.rows_sent
        left = limit or len(reply.rows) + 1
        while left and portal.rows_sent < len(reply.rows):
            left -= reply.rows[portal.rows_sent][:1] == pg.ROW
            portal.rows_sent += 1
        if left and reply.ending[:1] == pg.SUSPENDED:
            raise self.answers.refusal(command, "no more rows of")
        self.send(reply.description * describes + b"".join(reply.rows[start : portal.rows_sent]))
        if not left:
            self.send(pg.message(pg.SUSPENDED))
            return False
        self.end_reply(reply)
        return reply.failed or not reply.ending

    def _run(self, portal: pg.Portal, limit: int) -> Command:
        """Run a portal's statement unless it has run, and return the command that holds the reply."""
        if portal.reply is not None:
            return portal.reply
        command, session, scratch = portal.command, self._session, _scratch(self._session)
        statement = sql.parse(command.text)
        portal.reply = command
        lost = self.lost_command()
        if lost and scratch and scratch.is_running:
            self.answers.doubt("database", command, "ran on the server, where the recorded connection was lost.")
            lost = None
        if lost:
            self.begin_reply(lost)
            session.close()
            portal.reply = lost
        elif statement.control == sql.TWO_PHASE:
            raise Unanswerable(f"a fork cannot make a two-phase commit, as in {self.answers.name(command)}")
        elif statement.control or session.status == FAILED:
            failure = self._failed_commit() if statement.control == sql.COMMIT and session.status != FAILED else None
            command.ending = failure or (session.control(statement) if statement.control else ABORTED)
            command.failed = command.ending[:1] == pg.ERROR
        else:
            portal.reply = self._answer_to(command, limit)
        return portal.reply

    def _answer_to(self, command: Command, limit: int) -> Command:
        session, scratch = self._session, _scratch(self._session)
        command.conversation = self._servers.describing(command.text)
        question = session.question(command)
        found = self.answers.find(question, lambda each: each.ending[:1] != pg.SUSPENDED or 0 < limit <= len(each.rows))
        found = found or self._unprepared(command.text)
        if found and not self.answers.is_on_time(found[0], self.context.now()) and question.is_timed:
            found = found[0], found[1] or UNTIMELY
        exact = found[0] if found and found[1] == EXACT else None
        if not exact:
            self._servers.known_to_differ.add(hash(question.key))
        # Among several connections, the digest leaves out the writes that only a view or a trigger would bring in.
        told = exact.asked.id if exact and exact.asked and session.database.is_shared else 0
        told *= sql.parse(command.text).reads_data
        is_sure = exact and not self.answers.omissions.before(_place(self.conversation), told)
        if scratch and (scratch.is_running or (not is_sure and scratch.start(session))):
            reply = scratch.run(session, command, exact)
        elif found:
            reply = found[0]
            self.answers.weigh(command, found[1])
            self.answers.omissions.told(self.topics(b""), told)
            self.begin_reply(reply)
            if scratch:
                scratch.answered(session, command, reply)
        else:
            raise self.answers.refusal(command)
        session.ran(command, question, reply)
        return reply

    def _failed_commit(self) -> bytes | None:
        """Return the error with which the recorded server refused to commit these writes, and undo them; or None."""
        session, scratch = self._session, _scratch(self._session)
        if not (self._servers.has_failed_commit and session.uncommitted) or (scratch and scratch.is_running):
            return None
        command = Command("COMMIT")
        if not (found := self.answers.find(session.question(command))):
            if not (scratch and scratch.start(session)):
                text = f"was taken to succeed with these writes, although a recorded one failed. {_REMEDY}"
                self.answers.doubt("changed-write", command, text)
            return None
        self.answers.use(found[0])
        if not found[0].failed:
            return None
        session.roll_back()
        return found[0].ending
