"""The Python API: a recording, with a method for each command.

These signatures are frozen, and those behind them are not, which is why each is spelled out here.
"""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any

from replaytrace.errors import ReplaytraceError
from replaytrace.log.places import resolve
from replaytrace.log.trace import Change, Trace
from replaytrace.settings import DETAILS

if TYPE_CHECKING:
    from collections.abc import Iterable

    from replaytrace.analysis.check.result import Checked
    from replaytrace.analysis.diff.result import Diff
    from replaytrace.analysis.export import Exported
    from replaytrace.analysis.localize.result import Localization
    from replaytrace.analysis.timeline import Timeline
    from replaytrace.analysis.why.result import Explanation
    from replaytrace.engine.replay import Replayed
    from replaytrace.engine.results import Evaluated, Forked, Trial
    from replaytrace.store.query import Rows

type StrPath = str | os.PathLike[str]


class Recording:
    """One process of a recording. Get one from `replaytrace.open`."""

    def __init__(self, path: StrPath = "last", *, process: str = "main") -> None:
        self.path = resolve(path)
        self._trace = Trace(self.path, process)

    def __repr__(self) -> str:
        return f"Recording({self.path!r}, process={self._trace.process!r})"

    @property
    def steps(self) -> int:
        return self._trace.steps

    @property
    def exit_code(self) -> int | None:
        return self._trace.exit_code

    @property
    def complete(self) -> bool:
        """False if the process was killed, or the recording is cut off."""
        return self._trace.complete

    def _holding(self, at: str | int | None) -> Trace:
        """A test, or the failure, may lie in a child process."""
        from replaytrace.analysis.looking import process_for

        return process_for(self._trace, at)

    def show(self, at: str | int | None = None, *, replay: bool | None = None) -> dict[str, Any]:
        """What `show --json` prints: a summary, or the stack and variables at a moment."""
        from replaytrace.analysis.looking import view_at
        from replaytrace.store.catalog import summarize

        return summarize(self._trace) if at is None else view_at(self._holding(at), at, replay).to_json()

    def history(
        self,
        name: str,
        *,
        function: str | None = None,
        call_id: int | None = None,
        start: str | int | None = None,
        stop: str | int | None = None,
        replay: bool | None = None,
    ) -> list[Change]:
        """Every value that a variable took, between two moments."""
        from replaytrace.analysis.looking import history

        return list(
            history(self._trace, name, function=function, call_id=call_id, start=start, stop=stop, replay=replay)
        )

    def sql(self, query: str, *, limit: int | None = None, timeout: float | None = 60) -> Rows:
        """Run one read-only SELECT over the views, which cover every process."""
        from replaytrace.store.query import query as run

        return run(self.path, query, limit=limit, timeout=timeout)

    def replay(self, *, detail: str | None = None, output: StrPath | None = None) -> Replayed:
        """Run it again and compare. With `output`, or another `detail`, the replay is kept as a recording."""
        from replaytrace.engine.replay import replay

        if detail not in (None, *DETAILS):
            raise ReplaytraceError(f"There is no detail {detail!r}. Give one of {', '.join(DETAILS)}.")
        return replay(self._trace, detail=detail, output=output)

    def eval(
        self, expression: str, at: str | int, *, condition: str | None = None, limit: int | None = None
    ) -> list[Evaluated]:
        """The expression's value at a moment, or at each hit of `app.py:12@all` where the condition holds."""
        from replaytrace.engine.evaluate import evaluate

        limit = sys.maxsize if limit is None else limit
        return evaluate(self._holding(at), at, expression, condition=condition, limit=limit)

    def fork(
        self,
        at: str | int | None = None,
        *,
        set: str | Iterable[str] = (),
        flip: bool = False,
        returns: str | None = None,
        raises: str | None = None,
        call: str | None = None,
        input: str | Iterable[str] = (),
        patch: StrPath | None = None,
        edited: bool = False,
        schedule: int | None = None,
        output: StrPath | None = None,
        live: bool = False,
        max_steps: int | None = None,
        timeout: float | None = None,
    ) -> Forked:
        """Change something in the past. The result's `recording` is a path that `replaytrace.open` takes."""
        from replaytrace.analysis.diff.compare import with_first_divergence
        from replaytrace.engine.changes import from_options
        from replaytrace.engine.fork import fork

        changes = from_options(at, set=set, flip=flip, returns=returns, raises=raises, call=call, schedule=schedule)
        changes = from_options(input=input, patch=patch, edited=edited) + changes
        trace = self._holding(at)
        forked = fork(trace, changes, output=output, live=live, max_steps=max_steps, timeout=timeout)
        return with_first_divergence(trace, forked)

    def sweep(
        self,
        at: str | int | None = None,
        values: str | None = None,
        *,
        schedules: Iterable[int] | None = None,
        max_steps: int | None = None,
        timeout: float | None = None,
        scheduler: str | None = None,
    ) -> list[Trial]:
        """Fork once for each of `values`, such as `"limit=range(10)"`, with each of the `schedules`."""
        from replaytrace.engine.changes import Schedule, alternatives
        from replaytrace.engine.sweep import sweep

        choices = [[change] for change in alternatives(values, at)] if values else [[]]
        if schedules is not None:
            choices = [[*choice, Schedule(seed, at)] for seed in schedules for choice in choices]
        return sweep(self._holding(at), choices, max_steps=max_steps, timeout=timeout, scheduler=scheduler)

    def diff(
        self,
        other: Recording | StrPath | None = None,
        *,
        calls: tuple[str | int, str | int] | None = None,
    ) -> Diff:
        """Where this run and another part; without another, where this fork left its parent, or two `calls` differ."""
        from replaytrace.analysis.diff.compare import diff
        from replaytrace.analysis.looking import pair

        if isinstance(other, Recording):
            return diff(self._trace, other._trace, calls=calls)
        second = None if other is None else os.fspath(other)
        return diff(*pair(self.path, second, self._trace.process, alone=bool(calls)), calls=calls)

    def why(self, name: str | None = None, at: str | int | None = None, *, limit: int | None = 12) -> Explanation:
        """The chain behind a value, or behind the failure. `limit=None` gives the whole slice."""
        from replaytrace.analysis.why.explain import why

        return why(self._holding(at), name, at, limit=limit)

    def localize(self, *, budget: float = 30.0, limit: int = 10, trials: int | None = None) -> Localization:
        """Rank the lines that may be at fault, by at most `trials` experiments in about `budget` seconds."""
        from replaytrace.analysis.localize.search import localize

        return localize(self._trace, budget=budget, trials=trials, limit=limit)

    def timeline(self) -> Timeline:
        """Model calls, tool calls, HTTP, SQL and subprocesses, in order."""
        from replaytrace.analysis.timeline import timeline

        return timeline(self._trace)

    def check(self, *, contracts: StrPath | None = None, root: StrPath | None = None) -> Checked:
        """Replay against today's sources. `root` is today's counterpart of the folder that the program ran in."""
        from replaytrace.analysis.check.run import check, make_options

        return check(self.path, make_options(root=root, contracts=contracts))

    def export(
        self,
        output: StrPath,
        format: str | None = None,
        *,
        at: str | int | None = None,
        limit: int | None = None,
        force: bool = False,
    ) -> Exported:
        """Write a `bundle`, `parquet`, `perfetto`, `mermaid` or `pytest` export."""
        from replaytrace.analysis.export import export

        return export(self._holding(at), output, format, at=at, limit=limit, force=force)
