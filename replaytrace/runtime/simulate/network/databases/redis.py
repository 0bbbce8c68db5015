"""Answers a fork's Redis commands from the recorded ones."""

from __future__ import annotations

from replaytrace.runtime.simulate.network.databases.answers import (
    EXACT,
    UNTIMELY,
    Answers,
    Question,
    Unanswerable,
    Writes,
)
from replaytrace.runtime.simulate.network.databases.server import DatabaseServer, in_order
from replaytrace.wire import redis
from replaytrace.wire.commands import REDIS, Command, Conversation
from replaytrace.wire.databases import command_text, is_write
from replaytrace.wire.sql import ANY_TABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from replaytrace.runtime.simulate.network.context import Context

_REMEDY = "To ask the real server, record the changed program."
_NOTHING = (b"*-1\r\n", b"$-1\r\n", b"_\r\n")
_SILENT_WRITES = ("GETSET", "EVAL", "EVALSHA", "FCALL")
_OPTIONS = (b"NX", b"XX", b"GET")  # that change a write's reply
_UNQUEUED = ("EXEC", "DISCARD", "MULTI", "WATCH", "QUIT")
_TIMED = ("TIME", "TTL", "PTTL")
_AWAITED = ("PUBLISH", "LPUSH", "RPUSH", "XADD", "ZADD")  # the writes that a subscriber or a blocked reader hears of
_BLOCKING = ("BLPOP", "BRPOP", "BLMPOP", "BZPOPMIN", "BZPOPMAX", "BZMPOP", "XREAD", "XREADGROUP")
_UNITS = {"SETEX": 10**6, "PSETEX": 1000, "EXPIRE": 10**6, "PEXPIRE": 1000, "EX": 10**6, "PX": 1000}  # in microseconds


def _writes(command: Command) -> bool:
    return is_write(REDIS, command.text)


def _did_nothing(command: Command, reply: Command) -> bool:
    """Whether a nil reply shows that nothing was written. That of a script, or a key's old value, does not."""
    gets_old = command.text == "SET" and b"GET" in [(each or b"").upper() for each in command.values[2:]]
    return reply.ending in _NOTHING and not gets_old and command.text not in _SILENT_WRITES


def _keys(command: Command) -> tuple[bytes | None, ...]:
    """Return the arguments that may be keys."""
    if command.text in redis.PLAIN_WRITES:
        return command.values[::2] if command.text == "MSET" else command.values[:1]
    return () if command.text in redis.SESSION else command.values


def _shape(command: Command) -> object:
    if command.text not in redis.PLAIN_WRITES:
        return command.text, command.values
    return command.text, _keys(command), tuple([each for each in command.values[1:] if each in _OPTIONS])


def _lifetime(command: Command) -> int | None:
    """Return for how many microseconds a command lets its key live, or None if it does not say."""
    words = [command.text, *[(each or b"")[:20].decode("latin-1").upper() for each in command.values[1:]]]
    options = words[2:] if command.text == "SET" else words[1:] if command.text == "GETEX" else words[:2]
    pairs = zip(options, options[1:], strict=False)  # noqa: RUF007
    return next((int(count) * _UNITS[unit] for unit, count in pairs if unit in _UNITS and count.isdecimal()), None)


class _Data:
    """What the writes of a run have done: their digest, and when each key expires. `on_write` is told of each."""

    def __init__(self, on_write: Callable[[Command], object]) -> None:
        self.writes, self.on_write = Writes(), on_write
        self.expiries: dict[object, int] = {}


class Session:
    """The state of one connection: its database, its version of the protocol, and its open transaction."""

    def __init__(self, peer: Any, data: _Data) -> None:
        self._peer, self._data = peer, data
        self._database: object = (b"0",)
        self._version: object = (b"2",)
        self.queued: list[Command] | None = None

    def queues(self, command: Command) -> bool:
        """Whether the server would only queue this command."""
        return self.queued is not None and command.text not in _UNQUEUED

    def _run_by(self, command: Command) -> list[Command]:
        return [] if self.queues(command) else self.queued or [] if command.text == "EXEC" else [command]

    def question(self, command: Command, now: int) -> Question:
        """Return how a command is matched in this state, and at this time."""
        run = self._run_by(command)
        place = self._peer, self._database, self._version, self.queues(command), command.text
        key = place, command.values, tuple([(each.text, each.values) for each in run])
        if any(each.text in redis.OVER_ALL_KEYS for each in run):
            digest, names = self._data.writes.total, list(self._data.expiries)
        else:
            names = [(self._peer, self._database, name) for each in run for name in _keys(each)]
            digest = self._data.writes.digest(names) if names else 0
        digest += sum([hash(name) for name in names if self._data.expiries.get(name, now) < now])
        is_plain = any(each.text in redis.PLAIN_WRITES for each in run)
        varies = any(
            each.text in redis.VARYING or (_writes(each) and each.text not in redis.PLAIN_WRITES) for each in run
        )
        return Question(key, digest, (place, *map(_shape, run)) if is_plain else None, varies, command.text in _TIMED)

    def ran(self, command: Command, reply: Command, now: int) -> None:
        """Apply a command that got the reply of `reply`."""
        if self.queued is not None and self.queues(command):
            self.queued.append(command)
            return
        if not reply.failed and reply.ending and not _did_nothing(command, reply):
            for each in filter(_writes, self._run_by(command)):
                self._write(each, now)
            if command.text == "SELECT":
                self._database = command.values
            elif command.text == "HELLO":
                self._version = command.values[:1] or self._version
        if command.text in ("MULTI", "EXEC", "DISCARD"):
            self.queued = [] if command.text == "MULTI" else None

    def _write(self, command: Command, now: int) -> None:
        data, names = self._data, [(self._peer, self._database, name) for name in _keys(command)]
        data.writes.add([ANY_TABLE] if command.text.startswith("FLUSH") else names, (command.text, command.values))
        if names and (lifetime := _lifetime(command)) is not None:
            data.expiries[names[0]] = now + lifetime
        elif names and command.text in ("SET", "DEL", "PERSIST") and b"KEEPTTL" not in command.values:
            data.expiries.pop(names[0], None)
        if names and command.text in _AWAITED:
            data.on_write(command)


class Redis:
    """The recorded Redis servers, and the writes that the fork has made to them."""

    def __init__(self, conversations: list[Conversation], context: Context, doubt: Callable[..., None]) -> None:
        self.answers = Answers(command_text, doubt, _REMEDY)
        omissions, input_id = self.answers.omissions, 0
        self._data = _Data(lambda write: omissions.made(write.values[0], write.text))
        recorded_data = _Data(lambda write: omissions.expect(write.values[0], write.text, write, input_id))
        recorded = {id(each): Session(each.channel.peer, recorded_data) for each in conversations}
        self._resumed = {id(each): Session(each.channel.peer, self._data) for each in conversations}
        for _, conversation, turn in in_order(conversations):
            command, session, asked = turn.commands[0], recorded[id(conversation)], conversation.sent.at(turn.end - 1)
            input_id, now = asked.id, asked.micros
            self.answers.add(session.question(command, now), command)
            session.ran(command, command, now)
            if context.replayed(asked):
                self.answers.replay(command)
                self._resumed[id(conversation)].ran(command, command, now)

    def connection(self, conversation: Conversation, is_first: bool, *arguments: Any) -> DatabaseServer:
        """Make a connection in the place of a recorded one."""
        session = self._resumed[id(conversation)] if is_first else Session(conversation.channel.peer, self._data)
        return _Connection(session, self.answers, conversation, is_first, *arguments)


class _Connection(DatabaseServer):
    def __init__(self, session: Session, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._session = session

    def topics(self, data: bytes) -> list[bytes]:
        return data.split(b"\r\n")  # among which are the channels and keys that they name

    def serve(self) -> bool:
        try:
            asked = redis.command_at(self._pending, 0)
        except ValueError:
            raise Unanswerable("the fork sent Redis something that is no command") from None
        if asked is None:
            return False
        command, session, now = asked[0], self._session, self.context.now()
        del self._pending[: asked[1]]
        lost, question = self.lost_command(), session.question(command, now)
        if found := (lost, EXACT) if lost else self.answers.find(question):
            recorded, fit = found
            if not self.answers.is_on_time(recorded, now) and question.is_timed:
                fit = fit or UNTIMELY
            self.answers.weigh(self._whole(command), fit)
            if command.text in _BLOCKING and recorded.answered:
                self.answers.omissions.told(self.topics(recorded.ending), recorded.answered.id)
            self.begin_reply(recorded)
        elif session.queues(command) or (command.text == "PING" and not command.values):
            recorded = command
            command.ending = b"+QUEUED\r\n" if session.queues(command) else b"+PONG\r\n"
        else:
            if command.text == "EXEC":
                command = next((each for each in session.queued or () if not self._was_queued(each)), command)
            raise self.answers.refusal(command)
        self.end_reply(recorded)
        session.ran(command, recorded, now)
        return True

    def _whole(self, command: Command) -> Command:
        """Return the command to name in a doubt. An EXEC is named by what it runs."""
        queued = self._session.queued
        return Command("; ".join(map(command_text, queued))) if command.text == "EXEC" and queued else command

    def _was_queued(self, command: Command) -> bool:
        return any(_shape(each) == _shape(command) for each in self.answers.commands if each.text == command.text)
