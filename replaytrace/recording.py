"""The Python API: a recording, with a method for each command."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from replaytrace.log.places import resolve
from replaytrace.log.trace import Change, Trace

if TYPE_CHECKING:
    from replaytrace.store.query import Rows


class Recording:
    """One process of a recording. Get one from `replaytrace.open`."""

    def __init__(self, path: str | os.PathLike[str] = "last", process: str = "main") -> None:
        self.path = resolve(path)
        self.trace = Trace(self.path, process)

    def __repr__(self) -> str:
        return f"Recording({self.path!r}, process={self.trace.process!r})"

    @property
    def steps(self) -> int:
        return self.trace.steps

    @property
    def exit_code(self) -> int | None:
        return self.trace.exit_code

    @property
    def complete(self) -> bool:
        """False if the process was killed, or the recording is cut off."""
        return self.trace.complete

    def show(self, at: str | int | None = None, *, replay: bool | None = None) -> dict[str, Any]:
        """What `show --json` prints: a summary, or the stack and variables at a moment."""
        from replaytrace.analysis.looking import process_for, view_at
        from replaytrace.store.catalog import summarize

        return summarize(self.trace) if at is None else view_at(process_for(self.trace, str(at)), at, replay).to_json()

    def history(
        self,
        name: str,
        *,
        function: str | None = None,
        call_id: int | None = None,
        start: str | int | None = None,
        stop: str | int | None = None,
    ) -> list[Change]:
        """Every value that a variable took, between two moments."""
        from replaytrace.analysis.looking import history, with_steps

        return list(history(with_steps(self.trace), name, function, call_id, start, stop))

    def sql(self, query: str, *, limit: int | None = None, timeout: float | None = 60) -> Rows:
        """Run one read-only SELECT over the views, which cover every process."""
        from replaytrace.store.query import query as run

        return run(self.path, query, limit=limit, timeout=timeout)
