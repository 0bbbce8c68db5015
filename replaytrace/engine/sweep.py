"""Runs and judges many forks of one recording without keeping them. Where possible they share one replay."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from replaytrace.engine import pool
from replaytrace.engine.changes import ForkChange, command, options
from replaytrace.engine.checkpoints.resume import checkpoints_at
from replaytrace.engine.detailed import scratch_recording
from replaytrace.engine.fork import Baseline, parent_with_steps
from replaytrace.engine.plan import Limits, Plan, Runner, make_plan
from replaytrace.engine.rerun import POLL_SECONDS
from replaytrace.engine.results import Judgement, Outcome, Trial
from replaytrace.errors import ReplaytraceError
from replaytrace.log.trace import Trace

type Experiment = Sequence[ForkChange]
type Progress = Callable[[int, int], None]


def sweep(
    trace: Trace,
    experiments: Sequence[Experiment],
    *,
    max_steps: int | None = None,
    timeout: float | None = None,
    budget: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> list[Trial]:
    """A trial for each experiment, in order. `max_steps` and `timeout` hold for each, `budget` seconds for all.

    An experiment whose change cannot be made, or that the budget or `cancel` cut off, has no outcome.
    """
    limits = Limits(max_steps, timeout)
    parent = parent_with_steps(trace, [change for changes in experiments for change in changes], cancel)
    with _until(budget, cancel) as over:
        state = _Sweep(trace, Baseline(parent), Runner(parent, limits, over), experiments, progress)
        if scheduler is None:
            state.run_here(workers or pool.local_workers())
        else:
            state.run_on_cluster(scheduler, budget)
    return [
        state.trials.get(index) or state.unjudged(index, "The sweep ended before this fork did.")
        for index in range(len(experiments))
    ]


@contextmanager
def _until(seconds: float | None, cancel: threading.Event | None) -> Iterator[threading.Event]:
    """An event that is set when the time is up, when the caller cancels, or on leaving."""
    over = threading.Event()
    deadline = math.inf if seconds is None else time.monotonic() + seconds

    def watch() -> None:
        while time.monotonic() < deadline and not (cancel and cancel.is_set()) and not over.wait(POLL_SECONDS):
            pass
        over.set()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield over
    finally:
        over.set()


class _Sweep:
    def __init__(
        self, trace: Trace, baseline: Baseline, runner: Runner, experiments: Sequence[Experiment], tell: Progress | None
    ) -> None:
        self.trials: dict[int, Trial] = {}
        self._trace = trace
        self._baseline = baseline
        self._runner = runner
        self._experiments = experiments
        self._tell = tell
        self._ended: set[int] = set()

    @property
    def _over(self) -> bool:
        return self._runner.cancel is not None and self._runner.cancel.is_set()

    def trial(self, index: int, judged: Judgement, outcome: Outcome | None) -> Trial:
        changes = self._experiments[index]
        words = tuple(options(self._baseline.trace, changes))
        return Trial(index, outcome, words, command(self._trace, changes), **vars(judged))

    def unjudged(self, index: int, reason: str) -> Trial:
        return self.trial(index, Judgement(verdict="inconclusive", reason=reason), None)

    def _count(self, *indexes: int) -> None:
        self._ended.update(indexes)
        if self._tell:
            self._tell(len(self._ended), len(self._experiments))

    @contextmanager
    def _refusals(self, index: int) -> Iterator[None]:
        try:
            yield
        except ReplaytraceError as error:
            if not self._over:
                self.trials[index] = self.unjudged(index, str(error))

    def run_here(self, workers: int) -> None:
        plans = {}
        for index, changes in enumerate(self._experiments):
            if not self._over:
                with self._refusals(index):
                    plans[index] = make_plan(self._runner, changes)
        self._count(*self.trials)
        steps = [plan.since for plan in plans.values() if plan.shares_prefix and plan.since is not None]
        in_order = sorted(plans.items(), key=lambda item: item[1].since or 0)
        with checkpoints_at(self._baseline.trace, steps):
            for number, _ in pool.run_all(self._alone, in_order, workers=workers):
                self._count(in_order[number][0])

    def _alone(self, item: tuple[int, Plan]) -> None:
        index, plan = item
        if self._over:
            return
        with scratch_recording() as folder, self._refusals(index):
            attempt = self._baseline.run(self._runner, plan, folder, keep_steps=bool(plan.sources))
            self.trials[index] = self.trial(index, attempt.judged, attempt.outcome)

    def run_on_cluster(self, scheduler: str, budget: float | None) -> None:
        """Each job is a small sweep of its own, so it still shares a replay. There are a few per slot, for balance."""
        size = max(1, math.ceil(len(self._experiments) / (2 * pool.cluster_slots(scheduler))))
        starts = range(0, len(self._experiments), size)
        folder, process, limits = self._trace.folder, self._trace.process, self._runner.limits
        batches = [_Batch(folder, process, self._experiments[n : n + size], limits, budget) for n in starts]
        for number, trials in pool.run_all(_run_batch, batches, scheduler=scheduler):
            for index, trial in enumerate(trials, starts[number]):
                here = command(self._trace, self._experiments[index])
                self.trials[index] = replace(trial, index=index, command=here)
            self._count(*self.trials)
            if self._over:
                break


@dataclass(frozen=True)
class _Batch:
    folder: str
    process: str
    experiments: Sequence[Experiment]
    limits: Limits
    budget: float | None


def _run_batch(batch: _Batch) -> list[Trial]:
    if not os.path.isdir(batch.folder):
        raise ReplaytraceError(f"A Dask worker cannot see {batch.folder}. Put the recording on a shared file system.")
    trace = Trace(batch.folder, batch.process)
    return sweep(trace, batch.experiments, **vars(batch.limits), budget=batch.budget, workers=1)
