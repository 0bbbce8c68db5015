"""The timeline's events for PostgreSQL's statements and Redis's commands."""

from __future__ import annotations

import json
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from replaytrace.analysis.timeline.events import Event
from replaytrace.log.databases import DatabaseCommand, decode
from replaytrace.log.text import count, shorten
from replaytrace.wire import databases
from replaytrace.wire.commands import POSTGRES, Conversation

_LINE = 200


def events(recorded: Conversation, steps: NDArray[np.int64]) -> Iterator[tuple[int, Event]]:
    """Yield the event of each command on a connection, after the id of the input at which it began."""
    for command in recorded.commands:
        decoded, first, last = decode(command), command.began, command.answered or recorded.channel.last
        assert first
        if recorded.protocol == POSTGRES:
            listed = ", ".join(map(repr, decoded.parameters))
            text = decoded.statement + f"\n-- parameters: {listed}" * bool(listed)
            given = f"with {shorten(listed, _LINE // 2)} → " * bool(listed)
            title = decoded.statement
        else:
            text = title = databases.command_text(command)
            given = ""
        yield (
            first.id,
            Event(
                kind="sql" if recorded.protocol == POSTGRES else "redis",
                step=int(steps[first.id]),
                end_step=int(steps[last.id]),
                start_ms=first.micros / 1000,
                duration_ms=max(last.micros - first.micros, 0) / 1000,
                title=shorten(" ".join(title[: 4 * _LINE].split()), _LINE),
                outcome=shorten(given + decoded.outcome, _LINE),
                ok=decoded.error is None,
                text=text,
                database=decoded,
            ),
        )


def details(event: Event, command: DatabaseCommand) -> list[tuple[str, str]]:
    """Return a command and its reply in full, as labelled text."""
    server = (
        "server",
        f"{command.system} at {command.server}" + (f", database {command.database}" if command.database else ""),
    )
    error = ("error", (command.error or "") + (f" (SQLSTATE {command.error_code})" if command.error_code else ""))
    if command.system != POSTGRES:
        return [server, ("command", event.text), ("reply", "" if command.error else repr(command.result)), error]
    rows = [", ".join(_shown(cell) for cell in row) for row in command.rows]
    more = [f"and {count(command.row_count - len(rows), 'more row')}"] * (command.row_count > len(rows))
    return [
        server,
        ("statement", command.statement),
        ("parameters", "\n".join(f"${n} = {_shown(value)}" for n, value in enumerate(command.parameters, 1))),
        ("columns", ", ".join(command.columns)),
        ("rows", "\n".join(rows + more)),
        ("copied", command.copied),
        ("result", command.result or ""),
        error,
    ]


def _shown(value: object) -> str:
    return "NULL" if value is None else repr(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
