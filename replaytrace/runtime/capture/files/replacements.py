"""Files whose content a fork has replaced: patched sources, and files edited as inputs."""

from __future__ import annotations

from posixpath import normpath

from replaytrace.runtime.core import journal, session
from replaytrace.wire.status import MODIFIED, REGULAR, SIZE, Status, altered

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

edited: dict[str, tuple[int, bytes]] = {}
"""By path: the id of the input that opens the file, and the content that it finds instead."""
databases: dict[str, Callable[[], bytes | None]] = {}
"""By path: what a database's file holds after the fork's statements, if that can be known."""


def any_replaced() -> bool:
    """Whether this fork has replaced any source or file."""
    return bool(session.replaced_sources or edited)


def content(path: str) -> bytes | None:
    """Return what the fork has put in place of a file's content by now, or None."""
    path = normpath(path)
    if path in edited and (journal.is_simulating() or journal.position >= edited[path][0]):
        return edited[path][1]
    return session.replaced_sources.get(path)


def source_status(path: str, status: Status | None) -> Status | None:
    """Return the status of a patched source, or None for another file. Its time moves, so that no cache matches it."""
    source = session.replaced_sources.get(normpath(path))
    if source is None:
        return None
    status = status or (REGULAR | 0o644, 1, 1, 1, 0, 0, 0, 0, 0, 0, 4096, 0, 0)
    later = (2 + hash(source) % 3600) * 1_000_000_000
    return altered(status, {SIZE: len(source), MODIFIED: status[MODIFIED] + later})


def added_entries(folder: str, names: set[str]) -> list[tuple[str, int, int]]:
    """Return the rows that a patch's new files add to a listing of that folder."""
    prefix = normpath(folder).rstrip("/") + "/"
    added = {}
    for path in session.replaced_sources:
        name, deeper, _ = path[len(prefix) :].partition("/")
        if path.startswith(prefix) and name not in names:
            added[name] = (name, 4 if deeper else 8, 1)
    return list(added.values())
