"""Questions about many recordings: finding, listing, grouping, querying and deleting them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from replaytrace.errors import ReplaytraceError
from replaytrace.log.chunks import processes
from replaytrace.log.meta import read_meta
from replaytrace.log.places import (
    ASSISTANT,
    DECISIONS,
    HOME,
    PROPOSAL,
    collection,
    is_recording,
    recordings_in,
    resolve,
)
from replaytrace.log.trace import Trace
from replaytrace.query.controls import Controls
from replaytrace.store.catalog import Entry, called, delete, entries, entry, group, to_prune

if TYPE_CHECKING:
    from replaytrace.store.query import Rows

__all__ = [
    "ASSISTANT",
    "DECISIONS",
    "HOME",
    "PROPOSAL",
    "called",
    "called_tool",
    "collection",
    "delete",
    "entries",
    "entry",
    "group",
    "is_recording",
    "listed",
    "read_meta",
    "recordings_in",
    "resolve",
    "sql",
    "to_prune",
]


def listed(folder: str | None) -> list[Entry]:
    """Return the recordings in a folder that the user named, or else in the usual one, newest first."""
    if folder is None:
        return entries()
    if not os.path.isdir(folder) or is_recording(folder):
        raise ReplaytraceError(f"{folder} is not a folder of recordings. Name the folder that holds them, or none.")
    return sorted(map(entry, collection(folder)), key=lambda found: found.created, reverse=True)


def called_tool(recording: Entry, name: str) -> bool:
    """Return whether a model called this tool in any process of the recording."""
    from replaytrace.analysis.timeline import timeline

    try:
        traces = (Trace(recording.path, process) for process in processes(recording.path))
        return any(
            event.tool is not None and event.tool.name == name for trace in traces for event in timeline(trace).events
        )
    except ReplaytraceError:
        return False


def sql(
    names: Sequence[str], query: str, controls: Controls, *, every: bool, limit: int | None, timeout: float | None
) -> Rows:
    """Run one read-only SELECT over the named recordings or folders of them. `every` adds all that `list` shows."""
    from replaytrace.store.query import query as run

    found, spanning = recordings_in() if every else [], every
    for name in names or ([] if every else ["last"]):
        inside = collection(name)
        spanning |= bool(inside)
        found += inside or [resolve(name)]
    readable = []
    for folder in found:
        try:
            read_meta(folder)
            readable.append(folder)
        except ReplaytraceError as error:
            controls.tell(f"left out: {error}")
    if not readable:
        raise ReplaytraceError("There is no recording to query. Make one with `replaytrace record python app.py`.")
    progress, cancel = controls.progress, controls.cancel
    return run(readable, query, limit=limit, timeout=timeout, progress=progress, cancel=cancel, spanning=spanning)
