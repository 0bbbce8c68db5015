"""Reads a recorded connection to PostgreSQL, by pairing each message of the client with the server's reply to it."""

from __future__ import annotations

from replaytrace.wire import postgres as pg
from replaytrace.wire import sql
from replaytrace.wire.commands import POSTGRES, Command, Conversation, Turn, text_of
from replaytrace.wire.traffic import Channel

_UNASKED = (pg.NOTIFICATION, pg.NOTICE, pg.SETTING)
_ENDINGS = (pg.COMPLETE, pg.EMPTY, pg.SUSPENDED)
_LAST_OF_REPLY = {
    pg.PARSE: (pg.PARSED,),
    pg.BIND: (pg.BOUND,),
    pg.CLOSE: (pg.CLOSED,),
    pg.DESCRIBE: (pg.COLUMNS, pg.NO_COLUMNS),
}


def read(channel: Channel) -> Conversation | None:
    """Return what was said on a channel, or None if the program was not a client of PostgreSQL there."""
    first = next((s.data for s in channel.segments[:6] if s.outgoing and s.data not in pg.ENCRYPTION_REQUESTS), b"")
    if first[4:6] != b"\0\x03" or int.from_bytes(first[:4]) != len(first) or b"user\0" not in first:
        return None
    reader = _Reader(Conversation(POSTGRES, channel))
    try:
        if reader.login():
            reader.turns()
    except ValueError:  # a message that is not well formed
        return None
    return None if "replication" in reader.found.settings else reader.found


class _Reader:
    def __init__(self, found: Conversation) -> None:
        self.found = found
        self._sent, self._received = found.sent.data, found.received.data
        self._start = self._asked = self._read = 0  # of the client's present message; after it; after the server's
        self._names = pg.Names()
        self._last: Command | None = None  # the last statement that was not one like COMMIT
        self._error = b""  # that made the server skip messages, until a command takes it
        self._parsed: tuple[str, int] | None = None  # a statement that was not run yet, and its offset

    def _next_sent(self) -> tuple[bytes, bytes] | None:
        if (end := pg.message_end(self._sent, self._asked)) is None:
            return None
        start, self._asked = self._asked, end
        return self._sent[start : start + 1], self._sent[start + 5 : end]

    def _next_received(self) -> bytes:
        if (end := pg.message_end(self._received, self._read)) is None:
            return b""
        start, self._read = self._read, end
        return self._received[start:end]

    def login(self) -> bool:
        """Read the settings of both sides, and return whether the login succeeded."""
        found = self.found
        while self._sent.startswith(pg.ENCRYPTION_REQUESTS, self._asked):
            self._asked, self._read = self._asked + 8, self._read + 1
        start, self._asked = self._asked, self._asked + int.from_bytes(self._sent[self._asked : self._asked + 4])
        words = text_of(self._sent[start + 8 : self._asked]).split("\0")
        found.settings = {name: value for name, value in zip(words[::2], words[1::2], strict=False) if name}
        while self._sent.startswith(pg.PASSWORD, self._asked) and self._next_sent():
            pass
        while (reply := self._next_received())[:1] not in (pg.READY, pg.ERROR, b""):
            if reply[:1] == pg.SETTING:
                name, value, _ = text_of(reply[5:]).split("\0")
                found.reported[name] = value
        found.login_end, found.login_reply_end = self._asked, self._read
        if reply[:1] == pg.ERROR:
            login = Command(f"log in to {found.database} as {found.settings.get('user')}")
            found.refusal = self._end(found.add(login, 0, self._asked), reply)
        return reply[:1] == pg.READY

    def turns(self) -> None:
        """Read all that follows the login."""
        skipping = False
        while (asked := self._next_sent()) and asked[0] != pg.TERMINATE:
            turn = Turn(*asked, self._asked)
            self._start = self._asked - 5 - len(turn.body)
            self._unasked(self.found.sent.at(self._start).id)
            self._names.take(*asked)
            if turn.kind == pg.PARSE and not skipping:
                self._parsed = text_of(turn.body.split(b"\0")[1]), self._start
            if turn.kind == pg.QUERY:
                self._query(turn)
            elif turn.kind == pg.EXECUTE:
                skipping = self._execute(turn, skipping)
            elif turn.kind in (pg.SYNC, pg.FUNCTION_CALL):
                self._ready(turn)
                skipping = False
            elif turn.kind in _LAST_OF_REPLY and not skipping:
                skipping = self._prepare(turn)
            turn.end, turn.reply_end, turn.skipping = self._asked, self._read, skipping
            self.found.turns.append(turn)
        self.found.is_closed_by_client = asked is not None
        self._unasked(None)

    def _unasked(self, before: int | None) -> None:
        """Read the notifications that came while the connection was idle, before the input with this id."""
        while self._received.startswith(_UNASKED, start := self._read):
            segment = self.found.received.at(start)
            if (before is not None and segment.id > before) or not (data := self._next_received()):
                return
            if self._last:
                self._last.later.append((start, segment.holding(data)))

    def _end(self, command: Command, ending: bytes) -> Command:
        command.ending, command.failed = ending, ending[:1] == pg.ERROR
        fields = pg.error_fields(ending)
        command.is_fatal = fields.get("V", fields.get("S")) in ("FATAL", "PANIC")
        command.passing = not ending or fields.get("C", "").startswith(pg.PASSING_ERRORS)
        command.answered = self.found.received.at(self._read - 1) if ending else None
        return command

    def _result(self, command: Command) -> None:
        """Read the reply to one statement."""
        is_control = sql.parse(command.text).control
        while (reply := self._next_received())[:1] not in (*_ENDINGS, pg.ERROR, b""):
            if reply[:1] == pg.COLUMNS:
                command.description = reply
            elif reply[:1] == pg.COPY_IN:
                self._copy_in(command)
            elif is_control:
                self._keep_notification(reply)
            else:
                command.rows.append(reply)
        self._end(command, reply)
        self._last = self._last if is_control else command

    def _keep_notification(self, reply: bytes) -> None:
        if reply[:1] in (pg.NOTIFICATION, pg.SETTING) and self._last:
            start = self._read - len(reply)
            self._last.later.append((start, self.found.received.at(start).holding(reply)))

    def _copy_in(self, command: Command) -> None:
        pieces = []
        while (asked := self._next_sent()) and asked[0] in (pg.COPY_DATA, pg.SYNC, pg.FLUSH):
            pieces.append(asked[1])
        if asked and asked[0] not in (pg.COPY_DONE, pg.COPY_FAIL):  # the client gave up on hearing of an error
            self._asked -= 5 + len(asked[1])
        command.copied, command.asked = b"".join(pieces), self.found.sent.at(self._asked - 1)

    def _query(self, turn: Turn) -> None:
        whole = text_of(turn.body[:-1])
        for text in sql.split(whole):
            turn.commands.append(command := self.found.add(Command(text), self._start, self._asked))
            self._result(command)
            if pg.error_fields(command.ending).get("C") == pg.SYNTAX_ERROR and len(turn.commands) == 1:
                command.text = whole  # the server parses all the statements before it runs any
            if command.failed or not command.ending:
                break
        self._ready(turn)

    def _ready(self, turn: Turn) -> None:
        if self._error and self._parsed:  # a statement that could not be prepared, and so was never run
            turn.commands.append(self.found.add(Command(self._parsed[0]), self._parsed[1], self._asked))
            self._end(turn.commands[-1], self._error).is_unprepared = True
        self._error, self._parsed = b"", None
        while (reply := self._next_received())[:1] not in (pg.READY, b""):
            if reply[:1] == pg.ERROR:  # from the commit that ends a request outside any transaction
                turn.commands.append(self._end(self.found.add(Command("COMMIT"), self._start, self._asked), reply))
            self._keep_notification(reply)
        turn.answered = bool(reply)

    def _prepare(self, turn: Turn) -> bool:
        """Read the reply to a message that runs nothing. Return whether it was an error."""
        parameters = b""
        while (reply := self._next_received())[:1] not in (*_LAST_OF_REPLY[turn.kind], pg.ERROR, b""):
            parameters = reply if reply[:1] == pg.PARAMETERS else parameters
            self._keep_notification(reply)
        turn.answered = bool(reply)
        if reply[:1] == pg.ERROR:
            self._error = reply
        elif reply and turn.kind == pg.DESCRIBE:
            name = turn.body[1:-1]
            if turn.body[:1] == b"S":
                self.found.descriptions[self._names.statements.get(name, ("", ()))] = parameters + reply
            elif reply[:1] == pg.COLUMNS and name in self._names.portals:
                self._names.portals[name].command.description = reply
            elif self._last and name not in self._names.portals:  # a cursor that DECLARE has just made
                self.found.descriptions[self._last.text, pg.CURSOR] = reply
        return reply[:1] == pg.ERROR

    def _execute(self, turn: Turn, skipping: bool) -> bool:
        """Read the reply to an Execute. Return whether the server skips the messages that follow."""
        if skipping and not self._error:
            return True
        name = turn.body.partition(b"\0")[0]
        portal = self._names.portals.setdefault(name, pg.Portal(Command(f'FETCH FROM "{text_of(name)}"')))
        command, is_over = portal.command, portal.reply and portal.command.ending[:1] != pg.SUSPENDED
        if not portal.reply:
            turn.commands.append(self.found.add(command, self._start, self._asked))
            if not command.description:
                described = self._described(command)
                command.description = described and pg.in_formats(described, command.result_formats)
        if skipping:
            self._end(command, self._error)
        else:
            self._result(Command(command.text) if is_over else command)
        portal.reply, self._error, self._parsed = command, b"", None
        turn.answered, turn.rows_sent = bool(command.ending), len(command.rows)
        return command.failed

    def _described(self, command: Command) -> bytes:
        """Return the columns that the server gave when the client asked it to describe the statement."""
        known = self.found.descriptions
        reply = known.get((command.text, ())) or known.get((command.text, command.types), b"")
        rest = reply[pg.message_end(reply, 0) :]
        return rest if rest[:1] == pg.COLUMNS else b""
