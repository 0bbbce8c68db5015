"""The commands that a process gave PostgreSQL and Redis, decoded from its socket inputs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from replaytrace.log.text import printable, shorten
from replaytrace.wire import databases, postgres, redis
from replaytrace.wire.commands import POSTGRES, Command, Conversation
from replaytrace.wire.network import CONNECT, CONNECT_EX, TRAFFIC_KINDS, label
from replaytrace.wire.postgres_values import cells
from replaytrace.wire.traffic import Traffic, error_name

if TYPE_CHECKING:
    from replaytrace.log.trace import Trace

MOST_ROWS = 1000
_COPY_SHOWN = 100_000  # bytes


@dataclass(frozen=True)
class DatabaseCommand:
    """A PostgreSQL statement or a Redis command, and its reply. Passwords are hidden.

    `rows` has the first `MOST_ROWS` of `row_count`. `result` is PostgreSQL's tag, such as `UPDATE 2`, or Redis's reply.
    `error_code` is an SQLSTATE. `copied` is the start of the data of a COPY, in either direction.
    """

    system: str
    server: str
    database: str | None
    statement: str
    parameters: tuple[Any, ...] = ()
    columns: tuple[str, ...] = ()
    rows: tuple[tuple[Any, ...], ...] = ()
    row_count: int = 0
    result: Any = None
    error: str | None = None
    error_code: str | None = None
    copied: str = ""

    @property
    def outcome(self) -> str:
        """The reply in a few words."""
        if self.error:
            return self.error.partition("\n")[0]
        if self.system != POSTGRES:
            return shorten(repr(self.result), 400)
        rows = ", ".join(shorten(repr(row), 400).replace(",)", ")") for row in self.rows[:20])
        return f"{self.result}: {rows}" if rows else str(self.result)


def conversations(trace: Trace) -> list[Conversation]:
    """Return the process's connections to databases."""
    if not any(trace.inputs(CONNECT, CONNECT_EX)) and "forked_from" not in trace.start:
        return []
    channels = Traffic(trace.inputs(*TRAFFIC_KINDS)).channels.values()
    return [found for channel in channels if (found := databases.conversation(channel))]


def decode(command: Command, most_rows: int = MOST_ROWS) -> DatabaseCommand:
    """Turn the messages of a command and its reply into plain values."""
    recorded = command.conversation
    assert recorded
    server, missing = label(recorded.channel.peer or "an inherited socket"), None
    if not command.ending:
        cause = recorded.channel.timed_out or recorded.channel.end
        missing = "no reply" if cause is None else "the connection closed" if cause.ok else error_name(cause)
    if recorded.protocol != POSTGRES:
        reply = _plain((redis.value_at(command.ending, 0) or [None])[0])
        result, error = (None, reply) if command.failed else (reply, missing)
        arguments = tuple(databases.arguments(command))
        return DatabaseCommand(recorded.protocol, server, None, command.text, arguments, result=result, error=error)
    columns, fields = postgres.columns(command.description), postgres.error_fields(command.ending)
    rows = [row for row in command.rows if row[:1] == postgres.ROW]
    types, formats = [oid for _, oid in columns], postgres.column_formats(command.description)
    copied = command.copied or b"".join(row[5:] for row in command.rows if row[:1] == postgres.COPY_DATA)
    return DatabaseCommand(
        system=POSTGRES,
        server=server,
        database=recorded.database,
        statement=_valid(databases.statement_text(command)),
        parameters=tuple(databases.parameters(command, recorded)),
        columns=tuple(_valid(name) for name, _ in columns),
        rows=tuple(tuple(cells(row, types, formats)) for row in rows[:most_rows]),
        row_count=len(rows),
        result=None if fields or missing else postgres.outcome(command),
        error=_valid("\n".join(fields[letter] for letter in "MDH" if letter in fields)) or missing,
        error_code=fields.get("C"),
        copied=shorten(copied[: _COPY_SHOWN + 1].decode("utf-8", "backslashreplace"), _COPY_SHOWN),
    )


def _valid(text: str) -> str:
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, float) and value - value:  # JSON has no infinity
        return str(value)
    return (
        value.decode("utf-8", "backslashreplace")
        if isinstance(value, bytes)
        else _valid(value)
        if isinstance(value, str)
        else value
    )


@lru_cache(maxsize=2)
def summaries(trace: Trace) -> dict[int, str]:
    """Return a line for each input that began a database command or ended its reply, by the input's id."""
    found: dict[int, str] = {}
    for recorded in conversations(trace):
        asked: dict[int, list[Command]] = {}
        answered: dict[int, list[Command]] = {}
        for command in recorded.commands:
            for place, segment in ((asked, command.began), (answered, command.answered)):
                if segment:
                    place.setdefault(segment.id, []).append(command)
        server = f"{recorded.protocol} at {label(recorded.channel.peer or 'an inherited socket')}"
        for number, commands in asked.items():
            found[number] = _line(f"{server} was sent", map(databases.one_line, commands[:8]), len(commands))
        for number, commands in answered.items():
            found[number] = _line(
                f"{server} answered", (decode(each, 20).outcome for each in commands[:8]), len(commands)
            )
    return found


def _line(start: str, texts: Iterable[str], count: int) -> str:
    several = f" {count:,} commands:" if count > 8 else ""
    return printable(shorten(_valid(f"{start}{several} {'; '.join(texts)}"), 400))
