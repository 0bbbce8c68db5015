"""Varies one source of chance after another, until one changes the outcome, and has that one explained."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from replaytrace.analysis.flaky import clocks, draws, orders, races
from replaytrace.analysis.flaky.lab import Lab, Sample
from replaytrace.analysis.flaky.result import Flaky
from replaytrace.engine.observed import outcome_of
from replaytrace.errors import ReplaytraceError, check_cancel
from replaytrace.log.trace import Trace

if TYPE_CHECKING:
    from replaytrace.wire.chance import Variation

_MOST_ROUNDS = 10  # A run that failed mostly needs one.


@dataclass(frozen=True)
class _Source:
    name: str
    probes: Callable[[Lab, int], list[Variation]]
    explain: Callable[[Lab, Sample, Flaky], Iterator[Flaky]]


_SCHEDULES = _Source("schedules", races.probes, races.explain)
_DRAWS = _Source("random draws", draws.probes, draws.explain)
_TIMES = _Source("times", clocks.probes, clocks.explain)
_HASHES = _Source("hash seeds", draws.hash_probes, draws.explain_hashes)


def flaky(
    trace: Trace,
    test: str | None = None,
    *,
    budget: float = 60.0,
    progress: Callable[[float, float], None] | None = None,
    cancel: threading.Event | None = None,
) -> Flaky:
    """Search for at most `budget` seconds, and return the best account by then."""
    if not 0 < budget < 1e9:
        raise ReplaytraceError("`flaky` needs a budget of more than 0 seconds.")
    outcome, stop, began = outcome_of(trace), threading.Event(), time.monotonic()
    if test is not None and test not in outcome.tests:
        raise ReplaytraceError(f"No test of this run has the id {test}. `replaytrace show` lists those that failed.")
    search = _Search(Lab(trace, outcome, cancel=stop, test=test, budget=budget, deadline=began + budget))
    with ThreadPoolExecutor(1) as thread:
        work = thread.submit(search.run)
        try:
            while not wait([work], 0.1).done and (spent := time.monotonic() - began) < budget:
                check_cancel(cancel)
                if progress:
                    progress(spent, budget)
        finally:
            is_over = work.done()
            stop.set()
    if is_over or not isinstance(work.exception(), ReplaytraceError):
        return work.result()
    found = search.best or search.nothing("The budget ran out before a cause was found.")
    notice = f"The budget of {budget:g} s ran out, so the answer is incomplete. Give a larger --budget."
    return replace(found, complete=False, notices=[*found.notices, notice])


class _Search:
    def __init__(self, lab: Lab) -> None:
        self.best: Flaky | None = None
        self._lab = lab
        self._start = Flaky(
            "none", "", recording=lab.trace.folder if lab.has_failed else None, moments_in=lab.trace.folder
        )
        self._tried: dict[str, int] = {}
        self._unjudged: dict[str, str] = {}
        self._unfinished: set[str] = set()  # the sources that have had less than half a round, for want of time
        self._otherwise: str | None = None  # how a variation failed, if it did in another way
        self._drifts = False  # whether the recorded luck itself passed

    def run(self) -> Flaky:
        """Return the first account that names the cause, or else the first that there is."""
        lab, vague = self._lab, None
        sources = [_SCHEDULES, _DRAWS] if races.waits_by_chance(lab) else [_DRAWS, _SCHEDULES]
        for number in range(_MOST_ROUNDS):
            accounts = [self._vary(source, number) for source in (*sources, _TIMES)]
            if not number:
                accounts += [orders.explain(lab, self._start, self._tried, self._unjudged), clocks.timer(lab)]
            for account in (*accounts, self._vary(_HASHES, number)):
                found = None
                for found in account:
                    self.best = found
                if found and found.kind in ("race", "task-order") and not found.object:
                    vague = vague or found
                elif found:
                    return replace(found, moments_in=found.moments_in or lab.trace.folder)
            if vague or not lab.has_time(0.5) or (lab.has_failed and not self._unfinished):
                break
        if vague and lab.of(Trace(vague.recording or lab.trace.folder)).timed_out:
            return replace(vague, kind="timing", summary="It fails if a wait times out before the work is done.")
        if vague:
            return vague
        if self._unjudged and not self._tried:
            name, why = next(iter(self._unjudged.items()))
            raise ReplaytraceError(f"Cannot tell, because no run with other {name} could be judged: {why}.")
        if self._drifts:
            raise ReplaytraceError(
                "Cannot tell, because a fork with all the luck of the recording did not fail in the same way. It may "
                "depend on how long something outside the program took. `replaytrace why` follows it in the recording."
            )
        if lab.has_failed and self._otherwise:
            return self.nothing(f"It failed every time, but chance decides how: {self._otherwise}.")
        if lab.has_failed:
            return self.nothing(
                "The failure does not depend on chance: with the recorded inputs, it failed every time."
            )
        return self.nothing("The run passed, and no failure could be provoked.")

    def nothing(self, summary: str) -> Flaky:
        """Return the answer `none`, with what was tried."""
        total, failed = sum(self._tried.values()), self._lab.has_failed
        tried = ", ".join(f"{name} ({number})" for name, number in self._tried.items())
        notices = [
            f"Other {name} could not be judged: {why}."
            for name, why in self._unjudged.items()
            if name not in self._tried
        ]
        summary += f" Tried other {tried}." * bool(total)
        return replace(
            self._start, summary=summary, rate=float(failed), failed=total * failed, trials=total, notices=notices
        )

    def _vary(self, source: _Source, number: int) -> Iterator[Flaky]:
        """Try a round of one source's variations, and yield its accounts if they change the outcome."""
        lab, is_schedule = self._lab, source is _SCHEDULES
        is_done = lab.has_failed and number and source.name not in self._unfinished
        self._unfinished.discard(source.name)
        if is_done or not (probes := source.probes(lab, number)):
            return
        control: list[Variation] = [{}] if lab.has_failed else []
        sample = lab.sample([*control, *probes], 0.12, details=is_schedule)
        # Of the variations that were drawn at random, if there are any.
        results = [(one, lab.fails(tried)) for one, tried in (*sample.failing, *sample.passing)]
        fair = [fails for one, fails in results if "serial" not in one and "delays" not in one]
        found = replace(self._start, failed=sum(fair), trials=len(fair), rate=sum(fair) / len(fair) if fair else None)
        if sample.otherwise and not self._otherwise:
            self._otherwise = f"with other {source.name} it may fail with {sample.otherwise[0][1].message}"
        if judged := len(results) + len(sample.otherwise):
            self._tried[source.name] = self._tried.get(source.name, 0) + judged
            if self._tried[source.name] + len(sample.unjudged) < len(probes) // 2:
                self._unfinished.add(source.name)
        elif sample.unjudged:
            self._unjudged[source.name] = sample.unjudged[0][1].message
        if not (sample.passing if lab.has_failed else sample.failing):
            return
        if is_schedule:
            yield from source.explain(lab, sample, found)
        elif lab.has_failed:
            self._drifts |= not sample.reproduced
            yield from source.explain(lab, sample, found) if sample.reproduced else ()
        else:
            yield from self._provoked(source, sample, found)

    def _provoked(self, source: _Source, sample: Sample, found: Flaky) -> Iterator[Flaky]:
        """Yield the accounts of a failure that came out of a run that passed."""
        lab, summary = self._lab, f"With other {source.name} it fails with {sample.failing[0][1].message}."
        yield (found := replace(found, kind="timing" if source is _TIMES else "random", summary=summary))
        if kept := lab.keep(sample.failing[0][0], f"Tried other {source.name} until it failed"):
            failing = lab.of(kept[0])
            yield (found := replace(found, recording=kept[0].folder, moments_in=kept[0].folder))
            sample = failing.sample([{}, *source.probes(failing, 0)])
            yield from source.explain(failing, sample, found) if sample.passing and sample.reproduced else ()
