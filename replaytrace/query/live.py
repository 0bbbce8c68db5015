"""Says which of the recorded run's writes a live fork may repeat, before the fork begins."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from replaytrace.analysis.timeline import timeline
from replaytrace.engine.suspects import native_suspects
from replaytrace.errors import ReplaytraceError
from replaytrace.log.text import shorten
from replaytrace.wire import inputs
from replaytrace.wire.databases import is_write

if TYPE_CHECKING:
    from replaytrace.engine.changes import ForkChange
    from replaytrace.log.trace import Trace

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_LISTED = 10


def repeated_writes(trace: Trace, changes: Sequence[ForkChange]) -> str | None:
    """Return a notice that lists the writes, or None if the recorded run made none that a live fork could repeat."""
    writes = Counter(_writes(trace, min((_first_step(trace, change) for change in changes), default=-1)))
    if not writes:
        return None
    lines = [f"  {shorten(what, 150)}{f' ({count} times)' * (count > 1)}" for what, count in writes.items()]
    more = [f"  and {len(lines) - _LISTED} more"] * (len(lines) > _LISTED)
    heading = "--live may repeat these writes of the recorded run. Each is made for real if the fork changes it at all:"
    return "\n".join([heading, *lines[:_LISTED], *more])


def _first_step(trace: Trace, change: ForkChange) -> int:
    """Return the first step that the change can affect, or -1 if that is not known."""
    at = getattr(change, "at", None)
    try:
        return -1 if at is None else trace.resolve(at).step
    except ReplaytraceError:
        return -1


def _writes(trace: Trace, since: int) -> Iterator[str]:
    # Files and SQLite databases are left out, because a live fork too changes only its own copies.
    for event in timeline(trace).events:
        if event.end_step < since:
            continue
        if event.http and not event.http.served and event.http.method not in _SAFE_METHODS:
            yield f"{event.http.method} {event.http.url}"
        elif event.database and is_write(event.database.system, event.database.statement):
            yield f"{event.database.system}: {event.title}"
        elif event.kind == "process":
            yield f"the command {event.text}"
    for each in trace.inputs():
        if each.name == inputs.DECLARED and each.step >= since:
            yield f"a call of {each.key[0]}"
    # These never pass through the recorder, so they are repeated from the program's start.
    yield from (f"all that {name} sends by itself, changed or not" for name in native_suspects(trace))
