"""The Python API: a recording, with a method for each command.

These signatures are frozen, and those behind them are not, which is why each is spelled out here.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from replaytrace.errors import ReplaytraceError
from replaytrace.query import Session
from replaytrace.settings import DETAILS

if TYPE_CHECKING:
    from collections.abc import Iterable

    from replaytrace.query.results import (
        Change,
        Checked,
        Diff,
        Evaluated,
        Explanation,
        Exported,
        Flaky,
        Forked,
        Heap,
        Localization,
        Minimized,
        Replayed,
        Rows,
        Timeline,
        Trial,
    )


type StrPath = str | os.PathLike[str]


class Recording:
    """One process of a recording. Get one from `replaytrace.open`."""

    def __init__(self, path: StrPath = "last", *, process: str = "main") -> None:
        self._session = Session(path, process)
        self.path = self._session.folder

    def __repr__(self) -> str:
        return f"Recording({self.path!r}, process={self._session.trace.process!r})"

    @property
    def steps(self) -> int:
        return self._session.trace.steps

    @property
    def exit_code(self) -> int | None:
        return self._session.trace.exit_code

    @property
    def complete(self) -> bool:
        """False if the process was killed, or the recording is cut off."""
        return self._session.trace.complete

    def show(self, at: str | int | None = None, *, replay: bool | None = None) -> dict[str, Any]:
        """What `show --json` prints: a summary, or the stack and variables at a moment."""
        return dict(self._session.summary() if at is None else self._session.view(at, replay=replay).to_json())

    def requirements(self) -> str:
        """The recorded environment as the text of a requirements file."""
        return self._session.requirements()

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
        return list(
            self._session.history(name, function=function, call_id=call_id, start=start, stop=stop, replay=replay)
        )

    def sql(self, query: str, *, limit: int | None = None, timeout: float | None = 60) -> Rows:
        """Run one read-only SELECT over the views, which cover every process."""
        return self._session.sql(query, limit=limit, timeout=timeout)

    def replay(self, *, detail: str | None = None, output: StrPath | None = None) -> Replayed:
        """Run it again and compare. With `output`, or another `detail`, the replay is kept as a recording."""
        if detail not in (None, *DETAILS):
            raise ReplaytraceError(f"There is no detail {detail!r}. Give one of {', '.join(DETAILS)}.")
        return self._session.replay(detail=detail, output=output)

    def eval(
        self, expression: str, at: str | int, *, condition: str | None = None, limit: int | None = None
    ) -> list[Evaluated]:
        """The expression's value at a moment, or at each hit of `app.py:12@all` where the condition holds."""
        return self._session.eval(expression, at, condition=condition, limit=limit)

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
        root: StrPath | None = None,
        data: bool = False,
        database: str | None = None,
    ) -> Forked:
        """Change something in the past. The result's `recording` is a path that `replaytrace.open` takes."""
        from replaytrace.query.changes import from_options

        changes = from_options(at, set=set, flip=flip, returns=returns, raises=raises, call=call, schedule=schedule)
        changes = from_options(input=input, patch=patch, edited=edited, root=root, data=data) + changes
        session = self._session.for_moment(at)
        return session.fork(changes, output=output, live=live, database=database, max_steps=max_steps, timeout=timeout)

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
        from replaytrace.query.changes import Schedule, alternatives

        choices = [[change] for change in alternatives(values, at)] if values else [[]]
        if schedules is not None:
            choices = [[*choice, Schedule(seed, at)] for seed in schedules for choice in choices]
        return self._session.for_moment(at).sweep(choices, max_steps=max_steps, timeout=timeout, scheduler=scheduler)

    def diff(
        self,
        other: Recording | StrPath | None = None,
        *,
        calls: tuple[str | int, str | int] | None = None,
    ) -> Diff:
        """Where this run and another part; without another, where this fork left its parent, or two `calls` differ."""
        first, second = self._session.pair(other._session if isinstance(other, Recording) else other, alone=bool(calls))
        return first.diff(second, calls=calls)

    def why(self, name: str | None = None, at: str | int | None = None, *, limit: int | None = 12) -> Explanation:
        """The chain behind a value, or behind the failure. `limit=None` gives the whole slice."""
        return self._session.why(name, at, limit=limit)

    def localize(
        self, *, budget: float = 30.0, limit: int = 10, trials: int | None = None, at: str | int | None = None
    ) -> Localization:
        """Rank the lines that may be at fault, by at most `trials` experiments in about `budget` seconds.

        `at` picks one failure, such as a test's id, or any moment at which the state is wrong.
        """
        return self._session.localize(at=at, budget=budget, trials=trials, limit=limit)

    def flaky(self, test: str | None = None, *, budget: float = 60.0) -> Flaky:
        """What chance the failure, or that of one `test`, depends on: a race, test order, a draw or the clock."""
        return self._session.flaky(test, budget=budget)

    def minimize(
        self,
        input: str | int | None = None,
        *,
        output: StrPath | None = None,
        force: bool = False,
        budget: float = 60.0,
    ) -> Minimized:
        """Shrink an input, named by its file or id, to the smallest that fails in the same way."""
        return self._session.minimize(None if input is None else str(input), output=output, force=force, budget=budget)

    def heap(
        self, at: str | int = "end", since: str | int | None = None, *, limit: int = 20, budget: float = 120.0
    ) -> Heap:
        """What is alive at a moment, by type, and what has grown `since` an earlier one."""
        return self._session.heap(at, since, limit=limit, budget=budget)

    def timeline(self) -> Timeline:
        """Model calls, tool calls, HTTP, SQL and subprocesses, in order."""
        return self._session.timeline()

    def check(self, *, contracts: StrPath | None = None, root: StrPath | None = None) -> Checked:
        """Replay against today's sources. `root` is today's counterpart of the folder that the program ran in."""
        return self._session.check(root=root, contracts=contracts)

    def export(
        self,
        output: StrPath,
        format: str | None = None,
        *,
        at: str | int | None = None,
        limit: int | None = None,
        force: bool = False,
    ) -> Exported:
        """Write a `bundle`, `parquet`, `perfetto`, `mermaid`, `pytest` or `html` export."""
        from replaytrace.pages.export import export

        return export(self._session, output, format, at=at, limit=limit, force=force)
