"""Trends over the kept recordings, for `replaytrace stats`."""

import os
from collections.abc import Sequence

from replaytrace.analysis.stats import trends
from replaytrace.analysis.stats.result import Grouping, Period, Stats
from replaytrace.analysis.stats.tables import PERIODS, Plot, Table, tables
from replaytrace.errors import ReplaytraceError
from replaytrace.log.places import HOME, find_home, is_recording
from replaytrace.query.controls import Progress

__all__ = ["PERIODS", "Period", "Plot", "Stats", "Table", "stats", "tables"]


def stats(
    folder: str | os.PathLike[str] | None = None,
    *,
    by: Grouping = "day",
    since: float | None = None,
    tags: Sequence[str] = (),
    progress: Progress | None = None,
) -> Stats:
    """Return what `stats --json` prints for the recordings in a folder, by default the usual one.

    `since` is a Unix time, and a recording counts only if it has all the `tags`.
    """
    if by not in ("day", "tag"):
        raise ReplaytraceError(f"Runs cannot be grouped by {by!r}. Give day or tag.")
    home = find_home() if folder is None else os.path.abspath(folder)
    if folder is not None and (not os.path.isdir(home) or is_recording(home)):
        raise ReplaytraceError(f"{folder} is not a folder of recordings. Name the folder that holds them, or none.")
    if os.path.isdir(os.path.join(home, HOME)):
        home = os.path.join(home, HOME)
    # A folder that has lost its meta.json is a damaged recording too, and deserves a notice.
    paths = [os.path.join(home, name) for name in sorted(os.listdir(home))] if os.path.isdir(home) else []
    found = [path for path in paths if is_recording(path) or os.path.isfile(os.path.join(path, "main.log"))]
    return trends.stats(found, home, by=by, since=since, tags=tags, progress=progress or (lambda done, total: None))
