"""`Session`: the questions that can be asked of one process of a recording.

Each method imports what it needs when it is called, so that a command loads only the analysis that it uses.
"""

from __future__ import annotations

import copy
import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from replaytrace.errors import ReplaytraceError
from replaytrace.log.meta import read_meta
from replaytrace.log.model import Moment
from replaytrace.log.places import resolve
from replaytrace.log.steps import StepsNotKeptError
from replaytrace.log.trace import Trace
from replaytrace.query.controls import Controls, Notify, Progress
from replaytrace.query.history import history, is_short
from replaytrace.query.views import ExactStates, View
from replaytrace.store import catalog

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from threading import Event

    from replaytrace.engine.changes import ForkChange
    from replaytrace.query import moves, results
    from replaytrace.query.calls import CallTree
    from replaytrace.query.output import Transcript
    from replaytrace.query.watch import History, Watch

type StrPath = str | os.PathLike[str]
type When = str | int | Moment


class Session:
    """One process of one recording, with a method for each question. Several threads may share a Session.

    `notify` receives notices for the user, `progress` receives (done, total), and setting `cancel` makes the running
    question raise ReplaytraceError. With `replays` False, the program's code runs only for questions that are replays
    by nature, such as `eval` and `fork`, and never just to refine what the log says.

    A moment that names a test or the failure may lie in a child process. The question is then put to that process,
    which `for_moment` returns.
    """

    def __init__(
        self,
        recording: StrPath | Trace = "last",
        process: str = "main",
        *,
        notify: Notify | None = None,
        progress: Progress | None = None,
        cancel: Event | None = None,
        replays: bool = True,
    ) -> None:
        self.trace = recording if isinstance(recording, Trace) else Trace(resolve(recording), process)
        """The log as it was recorded. Front ends read plain facts from it, such as `steps`, `tests` and `source`."""
        self.folder, self.process = self.trace.folder, self.trace.process
        self.controls = Controls(notify, progress, cancel)
        self.replays = replays
        self._exact = ExactStates()
        self._detailed: list[Trace] = []

    # Related sessions

    def using(
        self, *, notify: Notify | None = None, progress: Progress | None = None, cancel: Event | None = None
    ) -> Session:
        """Return this session with other callbacks, for one request. The two share everything that is cached."""
        other, old = copy.copy(self), self.controls
        other.controls = Controls(notify or old.notify, progress or old.progress, cancel or old.cancel)
        return other

    def open(self, recording: StrPath | Trace, process: str = "main") -> Session:
        """Open another recording or process, with this session's callbacks."""
        if recording is self.trace:
            return self
        other = Session(recording, process, replays=self.replays)
        other.controls = self.controls
        return other

    def for_moment(self, at: object) -> Session:
        """Return the session of the process that holds a moment, such as "failure" or a test id."""
        return self.open(catalog.process_for(self.trace, at))

    def pair(self, other: Session | StrPath | None = None, *, alone: bool = False) -> tuple[Session, Session]:
        """Return the two runs to compare: this one and `other`, or else this fork's parent and this fork.

        With `alone` and no `other`, both are this run, for a comparison of two of its calls.
        """
        if isinstance(other, Session):
            return self, other
        first, second = catalog.pair(
            self.folder, None if other is None else os.fspath(other), self.process, alone=alone
        )
        return self.open(first), self.open(second)

    @classmethod
    def compared(cls, first: str, second: str | None, process: str, *, alone: bool) -> tuple[Session, Session]:
        """Open the two runs that `pair` would, by name. `first` need not have that process, if it is a fork of it."""
        a, b = catalog.pair(first, second, process, alone=alone)
        return cls(a), cls(b)

    def detailed(self) -> Trace:
        """Return a log with every step: `trace`, or a replay of it if the recording left steps out."""
        if not self.trace.lacks_steps or not self.replays:
            return self.trace
        if not self._detailed:
            from replaytrace.engine.detailed import detailed

            self.controls.tell("this recording does not hold all its steps, so a replay supplies them.")
            self._detailed.append(detailed(self.trace, self.controls.cancel))
        return self._detailed[0]

    # Questions that the log answers, with a replay where the log is not enough

    def summary(self) -> catalog.Summary:
        """Return what `show --json` prints: the command, the outcome, the failure and counts."""
        return catalog.summarize(self.trace)

    def outcome(self) -> tuple[str, str]:
        """Return the outcome (`passed`, `failed`, `incomplete` or `running`), and how the run ended in a few words."""
        return catalog.outcome(self.trace, self.for_moment("failure").trace.failure)

    def command(self) -> str:
        """Return the recorded command as one would type it."""
        return catalog.command_text(self.trace)

    def requirements(self) -> str:
        """Return the recorded environment as the text of a requirements file."""
        from replaytrace.query.requirements import requirements

        return requirements(self.trace)

    def moment(self, at: When) -> Moment:
        """Resolve a step, `app.py:12@3`, `total@2`, a test id, `failure` or `end` in this process."""
        return self._locate(at, None)[1]

    def _locate(self, at: When, replay: bool | None) -> tuple[Trace, Moment]:
        try:
            return self.trace, self.trace.resolve(at)
        except StepsNotKeptError:
            if replay is False:
                raise
        trace = self.detailed()
        return trace, trace.resolve(at)

    def view(self, at: When, *, replay: bool | None = None) -> View:
        """Return the stack and variables at a moment. If a replay fails, the log's values come with a warning.

        By default a replay supplies values that the log has cut or cannot vouch for, except at an exception or the
        failure, which are always quick to see. `replay` forces or forbids the replay.
        """
        session = self.for_moment(at)
        trace, moment = session._locate(at, replay)
        if replay is None and (str(at).partition("@")[0] == "failure" or not self.replays):
            replay = False
        return session._exact.view(trace, moment, replay, self.controls)

    def exact_state(self, at: When) -> results.State:
        """Replay for the exact stack and variables at a moment. Raise ReplaytraceError if the replay fails."""
        session = self.for_moment(at)
        return session._exact.get(*session._locate(at, True), self.controls)

    def brief_states(self, moments: list[Moment]) -> list[results.State]:
        """Replay once for the exact locals, as short text, at moments that are in order and not at a step's end."""
        from replaytrace.engine.evaluate import brief_states

        return brief_states(self.detailed(), moments, self.controls.cancel)

    def history(
        self,
        name: str,
        *,
        function: str | None = None,
        call_id: int | None = None,
        start: When | None = None,
        stop: When | None = None,
        replay: bool | None = None,
        last: int | None = None,
    ) -> Iterator[results.Change]:
        """Yield every value that a variable took between two moments, or the `last` few, oldest first.

        A replay supplies the steps that the recording left out. If it fails, the kept steps answer, with a notice.
        """
        replay = replay if self.replays else False
        try:
            trace = self.trace if replay is False or self._holds_from(start) else self.detailed()
        except ReplaytraceError as error:
            self.controls.check()
            if replay or not self.trace.steps:
                raise
            self.controls.tell(str(error))
            trace = self.trace
        trace.resolve(trace.first_step)
        if trace.lacks_end or (trace.first_step and start is None):
            edge = "begins" if trace.first_step else "ends"
            self.controls.tell(f"the recording holds {trace.held_steps}, so the history {edge} there.")
        first = trace.first_step if start is None else trace.resolve(start).step
        end = trace.steps if stop is None else trace.resolve(stop).step + 1
        return history(
            trace, name, self.controls, last, function=function, call_id=call_id, first=first, end=end, replay=replay
        )

    def _holds_from(self, start: When | None) -> bool:
        """Whether the recording's own steps run from that moment to the end."""
        with suppress(StepsNotKeptError):
            return start is not None and not self.trace.lacks_end and bool(self.trace.resolve(start))
        return False

    def sql(self, query: str, *, limit: int | None = None, timeout: float | None = 60) -> results.Rows:
        """Run one read-only SELECT over the views, which cover every process of the recording."""
        from replaytrace.store.query import query as run

        progress, cancel = self.controls.progress, self.controls.cancel
        return run(self.folder, query, limit=limit, timeout=timeout, progress=progress, cancel=cancel)

    def why(self, name: str | None = None, at: When | None = None, *, limit: int | None = 12) -> results.Explanation:
        """Follow a value, or else the failure, back to where it came from. `limit=None` gives the whole slice."""
        from replaytrace.analysis.why.explain import why

        return why(self.for_moment(at).trace, name, at, limit=limit, cancel=self.controls.cancel)

    def diff(self, other: Session, *, calls: tuple[When, When] | None = None) -> results.Diff:
        """Align this run with another, or two `calls` in them, and list the divergences. `pair` finds the runs."""
        from replaytrace.analysis.diff.compare import diff

        return diff(self.trace, other.trace, calls=calls, cancel=self.controls.cancel, progress=self.controls.progress)

    def timeline(self) -> results.Timeline:
        """List the model calls, tool calls, HTTP requests, SQL and subprocesses, in order."""
        from replaytrace.analysis.timeline import timeline

        return timeline(self.trace)

    def processes(self) -> list[Session]:
        """Return this session and, if it is of the main process, one for each other process of the recording."""
        return [self.open(trace) for trace in catalog.family(self.trace)]

    def export(
        self,
        output: StrPath,
        format: str | None = None,
        *,
        at: str | int | None = None,
        limit: int | None = None,
        force: bool = False,
    ) -> results.Exported:
        """Write the recording as a `bundle`, `parquet`, `perfetto`, `mermaid` or `pytest` export."""
        from replaytrace.analysis.export.write import export

        return export(self.for_moment(at).trace, output, format, at=at, limit=limit, force=force)

    # Moving through the run. `query.run.open_run` keeps a position, and `query.breakpoints` finds where to stop.

    def move(self, how: moves.Stepping, start: Moment, backwards: bool = False, by_line: bool = True) -> Moment:
        """Step `into`, `over`, `out` or to another `iteration`. Raise moves.NoSuchMomentError at the run's edge."""
        from replaytrace.query import moves

        if how in ("into", "over"):
            return (moves.into if how == "into" else moves.over)(self.detailed(), start, backwards, by_line)
        return (moves.out if how == "out" else moves.iteration)(self.detailed(), start, backwards)

    def changes_around(self, watch: Watch, step: int) -> History:
        """Return a variable's changes, to read in pages before and after a step.

        A short run gives the answer of `history`. A long one is read from the log, only as far as it is paged.
        """
        from replaytrace.query.watch import History

        trace = self.detailed()
        if not is_short(trace):
            return History(watch.changes(trace, 0, step, True), watch.changes(trace, step, None, False))
        by_name = self.history(watch.name, function=watch.function, call_id=watch.call_id)
        changes = list(watch.with_objects(trace, by_name, 0, None, False))
        return History((c for c in reversed(changes) if c.step < step), (c for c in changes if c.step >= step))

    def call_tree(self) -> CallTree:
        """Return an empty tree of the calls, whose methods read it a page at a time."""
        from replaytrace.query.calls import CallTree

        return CallTree(self.detailed())

    def transcript(self) -> Transcript:
        """Return the program's output as lines, each of which leads to the moment that printed it."""
        from replaytrace.query.output import Transcript

        return Transcript(self.detailed())

    # Questions that run the program again

    def replay(
        self,
        *,
        detail: str | None = None,
        output: StrPath | None = None,
        force: bool = False,
        echo: bool = False,
        timeout: float | None = None,
        python: str | None = None,
    ) -> results.Replayed:
        """Run the program again and compare. With `output`, or another `detail`, the replay is kept as a recording."""
        from replaytrace.engine.workers import replay_all

        cancel = self.controls.cancel
        return replay_all(
            self.trace,
            detail=detail,
            output=output,
            force=force,
            echo=echo,
            timeout=timeout,
            python=python,
            cancel=cancel,
        )

    def eval(
        self,
        expression: str,
        at: When | Sequence[Moment],
        *,
        condition: str | None = None,
        frame: int = -1,
        limit: int | None = None,
        timeout: float | None = None,
    ) -> list[results.Evaluated]:
        """Evaluate an expression at a moment, or at each hit of `app.py:12@all` where the condition holds.

        `frame` indexes the stack, whose innermost frame is -1. `timeout` is the seconds that one evaluation may take.
        """
        from replaytrace.engine.evaluate import evaluate

        trace, cancel = self.for_moment(at).trace, self.controls.cancel
        limit = sys.maxsize if limit is None else limit
        return evaluate(
            trace, at, expression, condition=condition, frame=frame, limit=limit, timeout=timeout, cancel=cancel
        )

    def expand(self, expression: str, at: When, start: int = 0, count: int = 100, *, frame: int = -1) -> results.Page:
        """Return a page of a value's items or attributes, however far past the recorded preview they lie."""
        from replaytrace.engine.evaluate import expand

        return expand(self.for_moment(at).trace, at, expression, start, count, frame=frame, cancel=self.controls.cancel)

    def fork(
        self,
        changes: Sequence[ForkChange],
        *,
        output: StrPath | None = None,
        force: bool = False,
        live: bool = False,
        database: str | None = None,
        max_steps: int | None = None,
        timeout: float | None = None,
        compare: bool = True,
    ) -> results.Forked:
        """Run this process with changes, and judge the result. `compare` also finds the first divergence."""
        from replaytrace.analysis.diff.compare import with_first_divergence
        from replaytrace.engine.workers import fork_all
        from replaytrace.query.live import repeated_writes

        trace, cancel = self.trace, self.controls.cancel
        if live and (writes := repeated_writes(trace, changes)):
            self.controls.tell(writes)
        forked = fork_all(
            trace,
            changes,
            output=output,
            force=force,
            live=live,
            database=database,
            max_steps=max_steps,
            timeout=timeout,
            cancel=cancel,
        )
        if compare and (process := read_meta(forked.recording)["fork"]["process"]) != self.process:
            trace = Trace(self.folder, process)
        return with_first_divergence(trace, forked, cancel) if compare else forked

    def sweep(
        self,
        experiments: Sequence[Sequence[ForkChange]],
        *,
        max_steps: int | None = None,
        timeout: float | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
    ) -> list[results.Trial]:
        """Fork this process once for each list of changes, and keep only the verdicts."""
        from replaytrace.engine.sweep import sweep

        progress, cancel = self.controls.progress, self.controls.cancel
        return sweep(
            self.trace,
            experiments,
            max_steps=max_steps,
            timeout=timeout,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
            cancel=cancel,
        )

    def localize(
        self,
        *,
        at: str | int | Moment | None = None,
        budget: float = 30.0,
        trials: int | None = None,
        limit: int = 10,
        interim: Callable[[results.Localization], None] | None = None,
    ) -> results.Localization:
        """Rank the lines that may be at fault, by at most `trials` experiments in about `budget` seconds.

        `at` picks one failure, or a moment at which the state is wrong. `interim` gets each ranking on the way.
        """
        from replaytrace.analysis.localize.search import localize

        progress, cancel = self.controls.progress, self.controls.cancel
        return localize(
            self.trace,
            at=at,
            budget=budget,
            trials=trials,
            limit=limit,
            progress=progress,
            interim=interim,
            cancel=cancel,
        )

    def flaky(self, test: str | None = None, *, budget: float = 60.0) -> results.Flaky:
        """Find by experiment what chance the failure, or that of one `test`, depends on. The run may have passed."""
        from replaytrace.analysis.flaky.search import flaky

        trace = self.for_moment(test or "failure").trace
        return flaky(trace, test, budget=budget, progress=self.controls.progress, cancel=self.controls.cancel)

    def minimize(
        self, input: str | None = None, *, output: StrPath | None = None, force: bool = False, budget: float = 60.0
    ) -> results.Minimized:
        """Shrink a file, standard input or an HTTP body to the smallest that fails in the same way."""
        from replaytrace.analysis.minimize.search import minimize

        trace, progress, cancel = self.for_moment("failure").trace, self.controls.progress, self.controls.cancel
        return minimize(trace, input, output=output, force=force, budget=budget, progress=progress, cancel=cancel)

    def heap(
        self, at: When = "end", since: When | None = None, *, limit: int = 20, budget: float = 120.0
    ) -> results.Heap:
        """Count the objects that are alive at a moment by type, with their growth `since` an earlier one."""
        from replaytrace.engine.heap import heap

        progress, cancel = self.controls.progress, self.controls.cancel
        return heap(self.for_moment(at).trace, at, since, limit=limit, budget=budget, progress=progress, cancel=cancel)

    def check(self, *, contracts: StrPath | None = None, root: StrPath | None = None) -> results.Checked:
        """Replay against today's sources. `root` is today's counterpart of the folder that the program ran in."""
        from replaytrace.analysis.check.run import check, make_options

        return check(self.folder, make_options(root=root, contracts=contracts))
