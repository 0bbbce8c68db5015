"""Runs the forks of `minimize`, and keeps the smallest input as a file and a recording."""

from __future__ import annotations

import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import batched
from pathlib import Path

from replaytrace.analysis.export.files import claim
from replaytrace.analysis.minimize.choose import choose
from replaytrace.analysis.minimize.result import Minimized
from replaytrace.analysis.minimize.shrink import shrink
from replaytrace.analysis.minimize.symptom import Symptom, symptom_of
from replaytrace.engine.changes import EditInput
from replaytrace.engine.detailed import detailed, scratch_recording
from replaytrace.engine.fork import fork
from replaytrace.engine.plan import Limits, Runner, make_plan
from replaytrace.engine.pool import local_workers
from replaytrace.errors import ReplaytraceError, check_cancel
from replaytrace.log.trace import Trace


class _OutOfTime(Exception):
    pass


def minimize(
    trace: Trace,
    name: str | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    budget: float = 60.0,
    progress: Callable[[float, float], None] | None = None,
    cancel: threading.Event | None = None,
) -> Minimized:
    """Shrink one input for at most `budget` seconds. `output` names the file for the result."""
    if not 0 < budget < 1e9:
        raise ReplaytraceError("`minimize` needs a budget of more than 0 seconds.")
    path = None if output is None else claim(Path(output), force)
    whole, notices = detailed(trace, cancel), list[str]()
    if (symptom := symptom_of(whole)) is None:
        raise ReplaytraceError("No exception, test or `sys.exit` failed this run, so there is no failure to keep.")
    chosen = choose(whole, name, notices)
    # A smaller input that runs far longer than the whole one did has met an endless loop.
    limits = Limits(max_steps=3 * whole.steps + 1_000_000, timeout=10 + 5 * float(trace.meta.get("seconds") or 0))
    search = _Search(Runner(whole, limits, cancel), chosen.id, symptom, time.monotonic() + budget, budget, progress)
    original = search.best = search.original(chosen.title)
    complete = True
    try:
        shrink(original, search.first_failing)
        if symptom.messages and len(search.best) > max(200, len(original) // 2):
            notices.append("The error's message seems to quote the input, so it was allowed to change.")
            search.symptom = replace(symptom, messages=())
            shrink(search.best, search.first_failing)
    except _OutOfTime:
        complete = False
        notices.append(f"The budget of {budget:g} s ran out, so a smaller input may exist. Minimize the new recording.")
    if stops := [why for size, why in search.unjudged if size < len(search.best)]:
        notices.append(f"A smaller input may exist, since {len(stops)} of the tries had to be stopped: {stops[0]}.")
    forked = fork(trace, [EditInput(str(chosen.id), search.best)], cancel=cancel)
    if not search.matches(Trace(forked.recording)):
        raise ReplaytraceError("The same input failed in two ways, so the failure depends on chance. Try `flaky`.")
    path = path or Path(forked.recording, "minimized", chosen.file_name)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(search.best)
    sizes, failure = (len(original), len(search.best)), forked.outcome.exception or _ending(trace, symptom)
    return Minimized(
        chosen.title, chosen.id, str(path), *sizes, forked.recording, failure, search.forks, complete, notices
    )


def _ending(trace: Trace, symptom: Symptom) -> str:
    return f"exit code {trace.exit_code}" if symptom.type == "SystemExit" else symptom.type


@dataclass
class _Search:
    runner: Runner
    input_id: int
    symptom: Symptom
    deadline: float
    budget: float
    progress: Callable[[float, float], None] | None
    best: bytes = b""
    unjudged: list[tuple[int, str]] = field(default_factory=list)
    """The size of each try that we stopped before it failed, and why."""
    _seen: dict[bytes, Symptom | None] = field(default_factory=dict)

    @property
    def forks(self) -> int:
        return len(self._seen) + 2

    def original(self, title: str) -> bytes:
        """Return the recorded content, having checked that a fork which is given it fails as the recording did."""
        plan = make_plan(self.runner, [EditInput(f"{self.input_id}=old")])
        plan.steps[0].action["report_old"] = True
        with scratch_recording() as folder:
            reports = self.runner.run(plan, folder).reports
            old = next((report["old"] for report in reports if isinstance(report, dict) and "old" in report), None)
            if not isinstance(old, bytes):
                raise ReplaytraceError(f"{title} is not a file, standard input or an HTTP body, so it cannot shrink.")
            if not self.matches(Trace(folder)):
                raise ReplaytraceError(
                    f"A fork does not fail the same way even on all of {title}. Try `replaytrace replay`."
                )
        return old

    def matches(self, trace: Trace) -> bool:
        """Return whether a run fails in the way that is to be kept."""
        return self._is_same(symptom_of(trace))

    def _is_same(self, found: Symptom | None) -> bool:
        return found is not None and self.symptom == (found if self.symptom.messages else replace(found, messages=()))

    def first_failing(self, candidates: Iterator[bytes]) -> int | None:
        """Fork with each candidate, one for each core at a time, and return the position of the first that fails."""
        workers = local_workers()
        with ThreadPoolExecutor(workers) as pool:
            for batch in batched(enumerate(candidates), workers):
                left = self.deadline - time.monotonic()
                if left <= 0:
                    raise _OutOfTime
                if self.progress:
                    self.progress(self.budget - left, self.budget)
                for (position, content), found in zip(
                    batch, pool.map(self._try, (one for _, one in batch)), strict=True
                ):
                    if self._is_same(found):
                        self.best = min(content, self.best, key=len)
                        return position
        return None

    def _try(self, content: bytes) -> Symptom | None:
        check_cancel(self.runner.cancel)
        key = hashlib.sha256(content).digest()
        if key not in self._seen:
            with scratch_recording() as folder:
                run = self.runner.run(make_plan(self.runner, [EditInput(str(self.input_id), content)]), folder)
                made = Trace(folder)
                # A fork that we stopped may have failed first, as a test suite or a server does, and that counts.
                self._seen[key] = symptom_of(made) if not run.stop or made.failure else None
                if run.stop and not made.failure:
                    self.unjudged.append((len(content), run.stop["message"].rstrip(".")))
        return self._seen[key]
