"""Answers a fork's Redis commands from the recorded ones."""

from __future__ import annotations

from replaytrace.runtime.simulate.network.databases.answers import EXACT, Answers, Question, Unanswerable, Writes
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


class Session:
    """The state of one connection: its database, its version of the protocol, and its open transaction."""

    def __init__(self, peer: Any, writes: Writes) -> None:
        self._peer, self._writes = peer, writes
        self._database: object = (b"0",)
        self._version: object = (b"2",)
        self.queued: list[Command] | None = None

    def queues(self, command: Command) -> bool:
        """Whether the server would only queue this command."""
        return self.queued is not None and command.text not in _UNQUEUED

    def _run_by(self, command: Command) -> list[Command]:
        return [] if self.queues(command) else self.queued or [] if command.text == "EXEC" else [command]

    def question(self, command: Command) -> Question:
        """Return how a command is matched in this state."""
        run = self._run_by(command)
        place = self._peer, self._database, self._version, self.queues(command), command.text
        key = place, command.values, tuple([(each.text, each.values) for each in run])
        if any(each.text in redis.OVER_ALL_KEYS for each in run):
            digest = self._writes.total
        else:
            names = [(self._peer, self._database, name) for each in run for name in _keys(each)]
            digest = self._writes.digest(names) if names else 0
        is_plain = any(each.text in redis.PLAIN_WRITES for each in run)
        varies = any(
            each.text in redis.VARYING or (_writes(each) and each.text not in redis.PLAIN_WRITES) for each in run
        )
        return Question(key, digest, (place, *map(_shape, run)) if is_plain else None, varies)

    def ran(self, command: Command, reply: Command) -> None:
        """Apply a command that got the reply of `reply`."""
        if self.queued is not None and self.queues(command):
            self.queued.append(command)
            return
        if not reply.failed and reply.ending and not _did_nothing(command, reply):
            for each in filter(_writes, self._run_by(command)):
                names = [(self._peer, self._database, name) for name in _keys(each)]
                self._writes.add([ANY_TABLE] if each.text.startswith("FLUSH") else names, (each.text, each.values))
            if command.text == "SELECT":
                self._database = command.values
            elif command.text == "HELLO":
                self._version = command.values[:1] or self._version
        if command.text in ("MULTI", "EXEC", "DISCARD"):
            self.queued = [] if command.text == "MULTI" else None


class Redis:
    """The recorded Redis servers, and the writes that the fork has made to them."""

    def __init__(self, conversations: list[Conversation], context: Context, doubt: Callable[[str, str], None]) -> None:
        self.answers = Answers(command_text, doubt, _REMEDY)
        self._writes, recorded_writes = Writes(), Writes()
        recorded = {id(each): Session(each.channel.peer, recorded_writes) for each in conversations}
        self._resumed = {id(each): Session(each.channel.peer, self._writes) for each in conversations}
        for _, conversation, turn in in_order(conversations):
            command, session = turn.commands[0], recorded[id(conversation)]
            self.answers.add(session.question(command), command)
            session.ran(command, command)
            if context.replayed(command.asked):
                self.answers.use(command)
                self._resumed[id(conversation)].ran(command, command)

    def connection(self, conversation: Conversation, is_first: bool, *arguments: Any) -> DatabaseServer:
        """Make a connection in the place of a recorded one."""
        session = self._resumed[id(conversation)] if is_first else Session(conversation.channel.peer, self._writes)
        return _Connection(session, self.answers, conversation, is_first, *arguments)


class _Connection(DatabaseServer):
    def __init__(self, session: Session, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._session = session

    def serve(self) -> bool:
        try:
            asked = redis.command_at(self._pending, 0)
        except ValueError:
            raise Unanswerable("the fork sent Redis something that is no command") from None
        if asked is None:
            return False
        command, session = asked[0], self._session
        del self._pending[: asked[1]]
        lost = self.lost_command()
        if found := (lost, EXACT) if lost else self.answers.find(session.question(command)):
            recorded = found[0]
            self.answers.weigh(self._whole(command), found[1])
            self.begin_reply(recorded)
        elif session.queues(command) or (command.text == "PING" and not command.values):
            recorded = command
            command.ending = b"+QUEUED\r\n" if session.queues(command) else b"+PONG\r\n"
        else:
            if command.text == "EXEC":
                command = next((each for each in session.queued or () if not self._was_queued(each)), command)
            raise self.answers.refusal(command)
        self.end_reply(recorded)
        session.ran(command, recorded)
        return True

    def _whole(self, command: Command) -> Command:
        """Return the command to name in a doubt. An EXEC is named by what it runs."""
        queued = self._session.queued
        return Command("; ".join(map(command_text, queued))) if command.text == "EXEC" and queued else command

    def _was_queued(self, command: Command) -> bool:
        return any(_shape(each) == _shape(command) for each in self.answers.commands if each.text == command.text)
