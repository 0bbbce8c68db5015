"""Runs and judges many forks of one recording without keeping them. Where possible they share one replay."""

from __future__ import annotations

import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from replaytrace.engine import pool
from replaytrace.engine.changes import ForkChange, command, options
from replaytrace.engine.checks import failure_site_action
from replaytrace.engine.detailed import scratch_recording
from replaytrace.engine.fork import Baseline, parent_with_steps
from replaytrace.engine.observed import Observed
from replaytrace.engine.plan import Limits, Plan, Runner, first_threaded_step, make_plan
from replaytrace.engine.rerun import POLL_SECONDS, rerun
from replaytrace.engine.results import Judgement, Outcome, Trial
from replaytrace.errors import ReplaytraceError
from replaytrace.log.trace import Trace

if TYPE_CHECKING:
    from replaytrace.wire.actions import Sweep, SweepFork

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

    def _judge(self, index: int, plan: Plan, after: Outcome, observed: Observed) -> None:
        self.trials[index] = self.trial(index, self._baseline.judge(self._runner, plan, after, observed), after)

    def run_here(self, workers: int) -> None:
        plans = {}
        for index, changes in enumerate(self._experiments):
            if not self._over:
                with self._refusals(index):
                    plans[index] = make_plan(self._runner, changes)
        self._count(*self.trials)
        threaded_from = first_threaded_step(self._baseline.trace)
        shared = {
            index: plan
            for index, plan in plans.items()
            if plan.shares_prefix and plan.since is not None and plan.since <= threaded_from
        }
        if len(shared) > 1:
            self._from_checkpoints(shared, workers)
        rest = [(index, plan) for index, plan in plans.items() if index not in self.trials]
        for number, _ in pool.run_all(self._alone, rest, workers=workers):
            self._count(rest[number][0])

    def _alone(self, item: tuple[int, Plan]) -> None:
        index, plan = item
        if self._over:
            return
        with scratch_recording() as folder, self._refusals(index):
            attempt = self._baseline.run(self._runner, plan, folder, keep_steps=bool(plan.sources))
            self.trials[index] = self.trial(index, attempt.judged, attempt.outcome)

    def _from_checkpoints(self, plans: dict[int, Plan], workers: int) -> None:
        trace, limits = self._baseline.trace, self._runner.limits
        experiments: list[SweepFork] = [
            {
                "name": f"trial-{index}",
                "step": plan.since or 0,
                "actions": [*plan.new_actions, *failure_site_action(self._baseline.checks(plan), plan.since)],
                "max_steps": limits.last_step(trace, plan.since),
                "timeout": limits.seconds(trace),
            }
            for index, plan in sorted(plans.items(), key=lambda item: item[1].since or 0)
        ]
        with scratch_recording() as folder, ThreadPoolExecutor(1) as thread:
            ledger = os.path.join(folder, "ended")
            action: Sweep = {"module": "sweep", "experiments": experiments, "workers": workers, "progress": ledger}
            cancel = self._runner.cancel
            job = thread.submit(rerun, trace, folder, actions=[action], keep_steps=False, cancel=cancel)
            try:
                while not wait([job], POLL_SECONDS).done:
                    self._count(*_read_ledger(ledger))
            except BaseException:
                assert cancel is not None
                cancel.set()
                raise
            job.result()
            for index, status in _read_ledger(ledger).items():
                plan = plans[index]
                with self._refusals(index):
                    own = Observed.read(Trace(folder, f"trial-{index}"))
                    if refusal := plan.refusal(own.payloads("report")):
                        raise ReplaytraceError(refusal)
                    observed = self._baseline.observed.then(plan.since or 0, own)
                    self._judge(index, plan, observed.outcome(status, status == -signal.SIGALRM), observed)
            self._count(*self.trials)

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


def _read_ledger(path: str) -> dict[int, int]:
    """The exit status of each experiment that has ended."""
    with suppress(FileNotFoundError), open(path, encoding="ascii") as file:
        ended = [line.split() for line in file if line.endswith("\n")]
        return {int(name.removeprefix("trial-")): int(status) for name, status in ended}
    return {}
