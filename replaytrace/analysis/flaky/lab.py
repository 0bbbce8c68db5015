"""Runs the experiments of `flaky` on one recording, and sorts their results into failing and passing."""

from __future__ import annotations

import math
import os
import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any

from replaytrace.analysis.flaky.result import Place
from replaytrace.engine.detailed import detailed, scratch_recording
from replaytrace.engine.luck import Replays, Tried
from replaytrace.engine.observed import outcome_of
from replaytrace.engine.pool import local_workers
from replaytrace.engine.rerun import rerun
from replaytrace.engine.results import Judgement
from replaytrace.errors import check_cancel
from replaytrace.log.meta import read_meta, write_meta
from replaytrace.log.places import new_folder
from replaytrace.log.trace import Trace
from replaytrace.temporary import unfinished_folder
from replaytrace.wire.chance import LEDGER_FILE, LUCK_FILE
from replaytrace.wire.flaky import SEEN_FILE

if TYPE_CHECKING:
    from collections.abc import Mapping

    from replaytrace.log.model import Failure
    from replaytrace.wire.actions import Action
    from replaytrace.wire.chance import Chance, Line, Variation
    from replaytrace.wire.flaky import Seen

type Result = tuple[Variation, Tried]

_WORTH_A_PROCESS = 12  # variations
_WORKING_FILES = shutil.ignore_patterns(LEDGER_FILE, f"*.{LUCK_FILE}", f"*.{SEEN_FILE}")


@dataclass
class Sample:
    """The results of some variations. Those that failed in another way are neither failing nor passing."""

    failing: list[Result]
    passing: list[Result]
    unjudged: list[Result]
    otherwise: list[Result]
    reproduced: bool
    """Whether the recording's own luck failed too, if that was among them."""


@dataclass
class Lab(Replays):
    """The recording that is asked about, or a failing run that the search has made of it."""

    test: str | None = None
    budget: float = 60.0
    deadline: float = math.inf
    sought: str | None = field(default=None, init=False)
    """The failure in question, as `Tried` names it. For a run that passed, it is the first that turns up."""

    def __post_init__(self) -> None:
        self.sought = self.judge([self.trace], self.trace.exit_code, bool(self.trace.meta.get("timed_out"))).failure
        self.has_failed = self.sought is not None or (self.outcome.failed and not self.test)

    @cached_property
    def failed_tests(self) -> list[str]:
        return [self.test] if self.test else super().failed_tests[:1]

    @cached_property
    def whole(self) -> Trace:
        """The recording with all its steps."""
        return detailed(self.trace, self.cancel)

    @cached_property
    def failure(self) -> Failure | None:
        return next((one for one in self.whole.failures if one.test in self.failed_tests), self.whole.failure)

    @property
    def timed_out(self) -> bool:
        """Whether the failure is that a wait ended by its time-out."""
        return self.failure is not None and ("Timeout" in self.failure.type or self.failure.type.endswith("Empty"))

    def has_time(self, share: float) -> bool:
        """Return whether more than this share of the budget is left."""
        return self.deadline - time.monotonic() > share * self.budget

    def keeping(self, sources: Mapping[str, bytes], own_time: bool = False) -> Chance:
        """Keep the clock readings exactly: with the same sources, a measured difference in work is only noise."""
        return {**super().keeping(sources, own_time), "pace": False}

    def sample(
        self, variations: Sequence[Variation], share: float = 0.1, more: Sequence[Action] = (), details: bool = False
    ) -> Sample:
        """Try variations on every core, for at most about that share of the budget. The first is always tried."""
        deadline = time.monotonic() + share * self.budget
        groups = [list(group) for _, group in groupby(variations, lambda one: one.get("hash_seed"))]
        if len(groups) == 1:
            parts = min(local_workers(), len(variations) // _WORTH_A_PROCESS) or 1
            groups = [groups[0][start::parts] for start in range(parts)]

        def run(group: list[Variation]) -> list[Result]:
            results: list[Result] = []
            while (rest := group[len(results) :]) and (time.monotonic() < deadline or rest[0] is variations[0]):
                tried = self.vary(rest, deadline - time.monotonic(), details=details or bool(more), more=more)
                results += zip(rest, tried, strict=False)
            return results

        with ThreadPoolExecutor(local_workers()) as pool:
            by_id = {id(result[0]): result for results in pool.map(run, groups) for result in results}
        results = [by_id[id(one)] for one in variations if id(one) in by_id]
        self.sought = self.sought or next((tried.failure for _, tried in results if tried.failure), None)
        failing = [result for result in results if self.fails(result[1])]
        return Sample(
            [result for result in failing if result[0]],
            [result for result in results if result[0] and result[1].judged and not result[1].failure],
            [result for result in results if not result[1].judged],
            [result for result in results if result[0] and result[1].failure and not self.fails(result[1])],
            any(not variation for variation, _ in failing),
        )

    def fails(self, tried: Tried) -> bool:
        """Return whether a trial failed in the way in question."""
        return tried.failure is not None and tried.failure == self.sought

    def observe(self, action: Action) -> Seen:
        """Replay the recording itself with the action `observe`."""
        with scratch_recording() as folder:
            survey: Chance = {**self.noticing(), "survey": True}
            run = rerun(self.trace, folder, actions=[survey, action], cancel=self.cancel)
            check_cancel(self.cancel)
            return self.judge([Trace(folder)], run.exit_code, False).seen or {"accesses": [], "drawn": []}

    def keep(self, variation: Variation, change: str, more: Sequence[Action] = ()) -> tuple[Trace, Tried] | None:
        """Record a variation as a fork of its own, if it fails when it is run alone."""
        with scratch_recording() as draft:
            tried = self.vary([variation], 0, more=more, into=draft)[0]
            if not self.fails(tried):
                return None
            with unfinished_folder(folder := new_folder()):
                shutil.copytree(draft, folder, dirs_exist_ok=True, ignore=_WORKING_FILES)
                verdict = "same" if self.has_failed else "broke"
                about = {"probes": [], "sources": {}, **read_meta(folder).get("fork", {}), "options": [], "inputs": []}
                about |= {"process": self.trace.process, "step": 0, "changes": [change], "live": False}
                about |= Judgement(verdict=verdict, reason=f"It fails with {tried.message}.").judgement_json()
                write_meta(folder, {**read_meta(folder), "id": os.path.basename(folder), "fork": about})
        return Trace(folder), tried

    def of(self, trace: Trace) -> Lab:
        """Return the lab for another run of the program, which fails in the way in question."""
        outcome = outcome_of(trace)
        test = next((test for test in outcome.tests if (self.sought or "").startswith(f"{test} ")), None)
        return Lab(trace, outcome, self.limits, self.cancel, test=test, budget=self.budget, deadline=self.deadline)

    def place(self, line: Line, step: int | None, what: str) -> Place:
        """Return a place whose moment is a run of the line at that step, or else the last before it."""
        trace, moment = self.whole, None
        blocks = [
            block.id
            for block in trace.blocks
            if block.code.file == line[0] and any(run[1] == line[1] for run in block.line_runs)
        ]
        start = trace.steps if step is None else min(step + 1, trace.steps)
        if blocks and (found := trace.find_step(start, True, blocks=blocks)) is not None:
            moment = trace.step(found).block.moment(found, line[1])
        return Place(*line, moment, what)

    def failure_places(self) -> list[Place]:
        """Return the line that raised the failure, if one did."""
        if self.failure is None or self.failure.step is None:
            return []
        lines = [(one.file, one.line) for one in self.failure.traceback if one.file in self.whole.sources]
        return [self.place(line, self.failure.step, f"raises {self.failure.type}") for line in lines[-1:]]

    def source(self, line: Line) -> str:
        """Return the text of a line, without its indentation."""
        return "".join(self.whole.source(line[0])[line[1] - 1 : line[1]]).strip()


def shrink[T](parts: list[T], holding: Callable[[list[list[T]]], list[list[T]]], width: int = 16) -> list[T]:
    """Return few of the parts, in order, for which something still holds. `holding` filters a batch of candidates.

    This is delta debugging with many candidates in a round, since a round costs a start of the program.
    """
    count = width
    while len(parts) > 1:
        size = -(-len(parts) // min(count, len(parts)))
        starts = range(0, len(parts), size)
        candidates = [parts[at : at + size] for at in reversed(starts)]
        if len(starts) > 2:
            # Many parts may go at once from either end, and then each by itself.
            candidates += [cut for at in islice(starts, 2, None) for cut in (parts[:at], parts[-at:])]
            candidates += [parts[:at] + parts[at + size :] for at in starts]
        if found := holding(sorted(candidates, key=len)):
            # What each of them can do without can often go all at once.
            kept = set.intersection(*({id(part) for part in some} for some in found))
            common, parts = [part for part in parts if id(part) in kept], min(found, key=len)
            if 0 < len(common) < len(parts) and holding([common]):
                parts = common
        elif size == 1:
            break
        else:
            count *= 4
    return parts


def by_variation(lab: Lab, vary: Callable[[list[Any]], Variation], passes: bool = False) -> Callable[..., Any]:
    """Return a filter for `shrink` that keeps the candidates whose variations fail, or else those that pass."""

    def holding(candidates: list[list[Any]]) -> list[list[Any]]:
        variations = list(map(vary, candidates))
        sample = lab.sample(variations, 0.05)
        held = {id(variation) for variation, _ in (sample.passing if passes else sample.failing)}
        return [one for one, variation in zip(candidates, variations, strict=True) if id(variation) in held]

    return holding
