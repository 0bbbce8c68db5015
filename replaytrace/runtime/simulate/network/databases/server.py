"""What the connections to every kind of database share: the login, delays, notifications and a lost connection."""

from __future__ import annotations

from replaytrace.runtime.simulate.network.connections import Arrival
from replaytrace.runtime.simulate.network.databases.answers import Answers, Unanswerable
from replaytrace.runtime.simulate.network.peers import MARGIN, Server
from replaytrace.wire.commands import Command, Conversation, Turn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from replaytrace.runtime.simulate.network.context import Context
    from replaytrace.wire.traffic import Segment


def in_order(conversations: Iterable[Conversation]) -> list[tuple[int, Conversation, Turn]]:
    """Return the turns of several connections in the order they were sent, each after the id of that input."""
    turns = [(each.sent.at(turn.end - 1).id, each, turn) for each in conversations for turn in each.turns]
    return sorted(turns, key=lambda entry: entry[0])


def replayed_turns(context: Context, conversation: Conversation) -> list[Turn]:
    """Return the turns whose request the fork sent whole before it began to simulate."""
    return [turn for turn in conversation.turns if context.replayed(conversation.sent.at(turn.end - 1))]


class DatabaseServer(Server):
    """A connection to a recorded database. Its script is only the login; `serve` answers what follows.

    `conversation` is the recorded connection whose place this one takes. Only the first to do so shares its `fate`.
    """

    def __init__(self, answers: Answers, conversation: Conversation, fate: bool, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.answers, self.conversation = answers, conversation
        self._fate = fate and conversation.channel.end is not None and not conversation.is_closed_by_client
        self._commands = 0  # how many this connection has carried
        self._busy_until = 0
        self._unasked: list[Arrival] = []

    def begin(self) -> None:
        """A database says nothing until it is spoken to."""

    def serve(self) -> bool:
        """Answer the first message among the pending bytes. Return whether there was a whole one."""
        raise NotImplementedError

    def restore(self, turns: list[Turn]) -> None:
        """Put the session in the state that these recorded turns left it in."""

    def topics(self, data: bytes) -> Iterable[object]:
        """Return the topics of the writes that may have made the server send these bytes."""
        raise NotImplementedError

    def _send_unasked(self, segment: Segment, shift: int = 0, start: int = 0) -> None:
        """Queue a notification, a published message or the server's last words, as late as it came plus `shift`."""
        self._unasked.append(Arrival(segment.micros + shift, segment.data[start:]))
        self.answers.omissions.told(self.topics(segment.data), segment.id)

    def _match(self) -> bool:
        try:
            return self.serve()
        except Unanswerable as problem:
            # The fork ends at the next read, so that the whole request is in its log.
            self.gap, self._stuck = (self.context.now(), str(problem)), True
            return False

    def resume(self) -> None:
        recorded, context = self.conversation, self.context
        sent, seen = (len(context.seen(stream.segments)) for stream in (recorded.sent, recorded.received))
        if sent < recorded.login_end or recorded.channel is not self.channel or recorded.refusal:
            super().resume()
            return
        self._script.clear()
        turns = replayed_turns(context, recorded)
        self.restore(turns)
        end, reply_end = (
            (turns[-1].end, turns[-1].reply_end) if turns else (recorded.login_end, recorded.login_reply_end)
        )
        commands = [command for turn in turns for command in turn.commands]
        self._commands = len(commands)
        if sent > end and not (recorded.is_closed_by_client and len(turns) == len(recorded.turns)):
            self.write(recorded.sent.data[end:sent], None)  # the start of a message, or of a COPY
            if seen > reply_end:
                self.arrivals.clear()
        elif sent > end:
            self.hang_up()
        self.arrivals[:0] = [Arrival(each.micros, each.data) for each in recorded.received.between(seen, reply_end)]
        for offset, segment in (each for command in commands for each in command.later):
            if offset >= reply_end and offset + len(segment.data) > seen:
                self._send_unasked(segment, 0, max(seen - offset, 0))
        if turns and not turns[-1].answered:
            self._break_off(commands[-1] if commands else Command(""), recorded, 0)
        elif self._fate and len(turns) == len(recorded.turns):
            self._drop(0, max(seen, reply_end))

    def send(self, data: bytes, delay: int = 0) -> None:
        """Queue a reply, `delay` microseconds from now and after those before it."""
        due = self._busy_until = max(self._busy_until, self.context.now() + delay)
        if self.arrivals and self.arrivals[-1].due >= due:
            self.arrivals[-1].data += data
        elif data:
            self.arrivals.append(Arrival(due, data))

    def lost_command(self) -> Command | None:
        """Count a command. Return the one at which the recorded connection was lost, if this one has got as far."""
        self._commands += 1
        recorded = self.conversation.commands
        if not (self._fate and recorded and self._commands >= len(recorded)):
            return None
        if recorded[-1].ends_connection:
            return recorded[-1]
        assert recorded[-1].asked
        self._drop(self.context.now() - recorded[-1].asked.micros, self.conversation.turns[-1].reply_end)
        return None

    def _drop(self, shift: int, offset: int) -> None:
        """Hang up as the recorded server did while the connection was idle, after its last words."""
        recorded, self._fate = self.conversation, False
        known = (at + len(segment.data) for command in recorded.commands for at, segment in command.later)
        last_words = recorded.received.between(max([offset, *known]), len(recorded.received.data))
        for segment in last_words:
            self._send_unasked(segment, shift)
        assert recorded.channel.end
        self.hang_up(recorded.channel.end.micros + shift, recorded.channel.end)

    def begin_reply(self, recorded: Command) -> None:
        """Wait as long as a recorded command took. On its first use, also queue the notifications that followed it."""
        assert recorded.asked
        self.send(b"", recorded.delay)
        if self.answers.use(recorded):
            for _, segment in recorded.later:
                self._send_unasked(segment, self.context.now() - recorded.asked.micros)
        if recorded.is_fatal and recorded.answered:
            self.answers.omissions.told(self.topics(recorded.ending), recorded.answered.id)

    def end_reply(self, recorded: Command) -> None:
        """Send the end of a reply, or break off as the recorded one did."""
        self.send(recorded.ending)
        if recorded.ends_connection and recorded.asked and recorded.conversation:
            self._break_off(recorded, recorded.conversation, self.context.now() - recorded.asked.micros)

    def _break_off(self, command: Command, recorded: Conversation, shift: int) -> None:
        channel, self._stuck = recorded.channel, True
        if channel.end or command.ending:
            self.hang_up((channel.end or channel.last).micros + shift, channel.end)
        else:
            what = self.answers.name(command)
            message = f"the recorded program stopped waiting for the reply to {what}, and this fork waits longer"
            self.gap = channel.last.micros + shift + MARGIN, message

    def refresh(self) -> None:
        super().refresh()
        now = self.context.now()
        if self._unasked and not (self.arrivals and self.arrivals[-1].due > now):
            self.arrivals += [each for each in self._unasked if each.due <= now]
            self._unasked = [each for each in self._unasked if each.due > now]

    def due(self) -> int | None:
        due = super().due()
        if self._unasked and not self.arrivals:
            first = min(each.due for each in self._unasked)
            return first if due is None else min(first, due)
        return due
