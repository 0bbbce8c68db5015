"""Replays to a moment, and takes a census of the objects that are alive there."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass
from time import monotonic
from typing import TYPE_CHECKING, Any

from replaytrace.engine.changes import When
from replaytrace.engine.describe import place
from replaytrace.engine.detailed import holding, scratch_recording
from replaytrace.engine.rerun import POLL_SECONDS, rerun
from replaytrace.errors import ReplaytraceError, check_cancel
from replaytrace.log.model import Moment
from replaytrace.log.trace import Trace

if TYPE_CHECKING:
    from replaytrace.wire import actions

_START_SECONDS = 10


@dataclass(frozen=True)
class Site:
    """A line that made some of the objects that are still alive."""

    file: str
    line: int
    count: int


@dataclass(frozen=True)
class LiveType:
    """The live objects of one type. `bytes` leaves out the objects that they hold."""

    type: str
    count: int
    bytes: int
    growth: int | None
    """How many more there are than at the earlier moment, if one was given."""
    bytes_growth: int | None
    kept_by: str
    """The commonest of the shortest paths from a module or a running function to the newer ones."""
    sites: list[Site]


@dataclass(frozen=True)
class Heap:
    """What is alive at a moment. `count` and `bytes` cover every type, and `types` the largest or most grown."""

    step: int
    since: int | None
    count: int
    bytes: int
    types: list[LiveType]

    def to_json(self) -> dict[str, Any]:
        """Return what `heap --json` prints."""
        return asdict(self)


def heap(
    trace: Trace,
    at: When,
    since: When | None,
    *,
    limit: int,
    budget: float,
    progress: Callable[[float, float], None] | None = None,
    cancel: threading.Event | None = None,
) -> Heap:
    """Count the live objects at a moment. `budget` is the seconds that this may take beyond a plain replay."""
    if limit < 1 or not 0 < budget < 1e9:
        raise ReplaytraceError("`heap` needs a limit and a budget above 0.")
    trace = holding(trace, [at] if since is None else [at, since], cancel)
    moment, earlier = trace.resolve(at), None if since is None else trace.resolve(since)
    if earlier is not None and earlier.after:
        earlier = Moment(earlier.step + 1)
    if earlier is not None and earlier.step >= moment.step + moment.after and not _is_before(trace, earlier, moment):
        raise ReplaytraceError(f"--since must name a moment before --at, and `{since}` is not before `{at}`.")
    seconds = budget + trace.millis(moment.step) / 1000

    def census(moment: Moment) -> actions.HeapReport:
        action: actions.Heap = {
            "module": "heap",
            "at": (moment.step, place(trace, moment)["offset"]),
            "after": moment.after,
            "since": (earlier.step, place(trace, earlier)["offset"]) if earlier else None,
            "limit": limit,
            "seconds": seconds,
        }
        began = monotonic()
        with scratch_recording() as folder, ThreadPoolExecutor(1) as thread:
            job = thread.submit(
                rerun,
                trace,
                folder,
                actions=[action],
                keep_steps=False,
                timeout=seconds + _START_SECONDS,
                cancel=cancel,
            )
            while progress and not wait([job], POLL_SECONDS).done:
                progress(monotonic() - began, seconds)
            run = job.result()
        check_cancel(cancel)
        answer: actions.HeapReport | None = next(
            (r["heap"] for r in run.reports if isinstance(r, dict) and "heap" in r), None
        )
        if answer:
            return answer
        if monotonic() - began >= seconds:
            raise ReplaytraceError(f"The count took more than {budget:g} s. Raise --budget, or give a late --since.")
        if moment.after and not run.stop:  # The process died in that step, so its last line is as near as one can get.
            return census(Moment(moment.step, moment.offset))
        if run.stop and run.stop["reason"] == "done":
            raise ReplaytraceError("The objects could not be counted: the process that counted them failed or died.")
        why = run.stop["message"] if run.stop else run.stderr.strip()[-500:] or "the run ended first"
        raise ReplaytraceError(f"The objects could not be counted: {why.rstrip('.')}. Try `replaytrace replay`.")

    found = census(moment)
    types = [LiveType(**{**one, "sites": [Site(**site) for site in one["sites"]]}) for one in found["types"]]  # type: ignore[arg-type]
    return Heap(moment.step, earlier.step if earlier else None, found["count"], found["bytes"], types)


def _is_before(trace: Trace, first: Moment, second: Moment) -> bool:
    """Compare two moments of one step."""
    order = [None, *(offset for offset, _ in trace.step(second.step).block.hits)]
    return (
        first.step == second.step
        and {first.offset, second.offset} <= {*order}
        and order.index(first.offset) < order.index(second.offset)
    )
