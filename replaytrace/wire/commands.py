"""The commands that a program gave a database server, with their replies. `postgres` and `redis` read them."""

from __future__ import annotations

from replaytrace.wire.traffic import Channel, Segment

POSTGRES, REDIS = "PostgreSQL", "Redis"


class Stream:
    """The bytes that went one way on a channel, and the input that carried each."""

    def __init__(self, channel: Channel, outgoing: bool) -> None:
        self.segments = [segment for segment in channel.segments if segment.outgoing is outgoing]
        self.data = b"".join([segment.data for segment in self.segments])
        self._starts = [0]
        for segment in self.segments:
            self._starts.append(self._starts[-1] + len(segment.data))

    def _index(self, offset: int) -> int:
        low, high = 0, len(self.segments)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self._starts[middle] <= offset else (low, middle)
        return low

    def at(self, offset: int) -> Segment:
        """Return the segment that holds the byte at this offset."""
        return self.segments[self._index(offset)]

    def between(self, start: int, end: int) -> list[Segment]:
        """Return the segments that hold a range of the bytes, cut to that range."""
        indexes = range(self._index(start), self._index(end - 1) + 1) if start < end else ()
        starts = self._starts
        return [self.segments[n].holding(self.data[max(start, starts[n]) : min(end, starts[n + 1])]) for n in indexes]


class Command:
    """One SQL statement with its parameters, or one Redis command with its arguments; and the reply.

    The reply is kept as the server's own messages: `description` of the columns, `rows` and the like, and `ending`,
    which is empty if the reply never came to an end. A Redis reply is all `ending`.
    """

    def __init__(self, text: str, values: tuple[bytes | None, ...] = ()) -> None:
        self.text = text
        self.values = values
        self.types: tuple[int, ...] = ()  # the OID of each value's type, or 0
        self.formats: tuple[int, ...] = ()  # 1 for each value that is binary
        self.result_formats: tuple[int, ...] = ()  # empty if every column is text
        self.copied = b""  # what the client sent to COPY
        self.description = b""
        self.rows: list[bytes] = []
        self.ending = b""
        self.failed = False
        self.is_unprepared = False  # whether it failed before the client gave it any parameters
        self.is_fatal = False  # whether the server hung up after its error
        self.passing = False  # whether it met a passing trouble, such as a deadlock, which a second try might not
        self.later: list[tuple[int, Segment]] = []  # what the server then sent unasked, with its offset in the stream
        # The inputs that carried the start and the end of the request, and the end of the reply.
        self.began: Segment | None = None
        self.asked: Segment | None = None
        self.answered: Segment | None = None
        self.conversation: Conversation | None = None

    @property
    def ends_connection(self) -> bool:
        """Whether the connection was of no use after it."""
        return self.is_fatal or not self.ending

    @property
    def delay(self) -> int:
        """How long the reply took, in microseconds."""
        return max(self.answered.micros - self.asked.micros, 0) if self.asked and self.answered else 0


class Turn:
    """One message of the client and the server's reply to it. `end` and `reply_end` are offsets in the two streams."""

    __slots__ = ("answered", "body", "commands", "end", "kind", "reply_end", "rows_sent", "skipping")

    def __init__(self, kind: bytes, body: bytes, end: int) -> None:
        self.kind, self.body, self.end = kind, body, end
        self.reply_end = 0
        self.commands: list[Command] = []
        self.answered = True
        self.skipping = False  # whether the server now ignores messages, as it does after an error until a Sync
        self.rows_sent = 0  # of the portal that the message executes


class Conversation:
    """What was said on one connection to a database. The turns begin after the login, which ends at two offsets."""

    def __init__(self, protocol: str, channel: Channel) -> None:
        self.protocol, self.channel = protocol, channel
        self.sent, self.received = Stream(channel, True), Stream(channel, False)
        self.login_end = self.login_reply_end = 0
        self.settings: dict[str, str] = {}  # those that the client asked for as it logged in
        self.reported: dict[str, str] = {}  # those that the server reported then
        self.refusal: Command | None = None  # a login that failed
        self.is_closed_by_client = False
        self.turns: list[Turn] = []
        self.commands: list[Command] = []
        # The reply to a Describe: by a statement's text and the types of its parameters,
        # or by a DECLARE and `postgres.CURSOR`.
        self.descriptions: dict[tuple[str, tuple[int, ...]], bytes] = {}

    def add(self, command: Command, start: int, end: int) -> Command:
        """Add a command whose request lies between two offsets."""
        command.began, command.asked, command.conversation = self.sent.at(start), self.sent.at(end - 1), self
        self.commands.append(command)
        return command

    @property
    def database(self) -> str:
        """The name of the PostgreSQL database."""
        return self.settings.get("database") or self.settings.get("user", "")


def text_of(data: bytes) -> str:
    """Decode text so that `bytes_of` gives the same bytes back, whatever the encoding was."""
    return data.decode("utf-8", "surrogateescape")


def bytes_of(text: str) -> bytes:
    """Undo `text_of`."""
    return text.encode("utf-8", "surrogateescape")
