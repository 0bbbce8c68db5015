"""Looks at a recording through its log where that is enough, and through a replay where it is not."""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from replaytrace.errors import ReplaytraceError
from replaytrace.log.meta import read_meta
from replaytrace.log.moments import find_test
from replaytrace.log.places import resolve
from replaytrace.log.process import StepsNotKeptError
from replaytrace.log.states import DIED
from replaytrace.log.trace import Change, Moment, State, Trace
from replaytrace.store.catalog import failing_process

type Notify = Callable[[str], None]

_LONG_REPLAY_MS = 2000
_SHORT_RUN_STEPS = 200_000


@dataclass(frozen=True, slots=True)
class View:
    trace: Trace
    """The one that the moment is in: a more detailed copy, if the recording lacks those steps."""
    state: State
    replayed: bool

    def to_json(self) -> dict[str, Any]:
        state, top = self.state, self.state.stack[-1]
        return {
            "step": state.moment.step,
            "file": top.file,
            "line": top.line,
            "function": top.function,
            "process": self.trace.process,
            "thread": state.thread,
            "stack": [
                {"function": f.function, "file": f.file, "line": f.line, "call_id": f.call_id} for f in state.stack
            ],
            "locals": {name: value.text for name, value in top.locals.items()},
            "cut": [name for name, value in top.locals.items() if value.cut],
            "raised": state.exception and state.exception.text,
            "approximate": state.approximate,
            "replayed": self.replayed,
        }


def process_for(trace: Trace, at: object) -> Trace:
    """The process that a test or the failure lies in, which need not be the first."""
    if not isinstance(at, str) or trace.process != "main" or len(trace.processes) == 1:
        return trace
    if at == "failure":
        return failing_process(trace)
    if "::" in at:
        best = trace
        for candidate in itertools.chain([trace], (Trace(trace.folder, name) for name in trace.processes[1:])):
            # The process that hands out tests hears of their outcomes too, but runs no step of them.
            test = find_test(candidate.tests, at.removesuffix("@start"))
            if test is not None and (test.step is not None or test.first_step < test.end_step):
                return candidate
            best = candidate if test is not None and best is trace else best
        return best
    return trace


def pair(first: str, second: str | None, process: str, *, alone: bool = False) -> tuple[Trace, Trace]:
    """The runs that `diff` compares. One recording stands for its parent and itself or, if `alone`, for itself."""
    folders = [resolve(name) for name in (first, second) if name is not None]
    if len(folders) == 1:
        other = folders[0] if alone else read_meta(folders[0]).get("parent")
        if other is None:
            raise ReplaytraceError(
                f"{first} is not a fork, so name a second recording, or two calls with --calls total@1 total@2."
            )
        folders.insert(0, resolve(other))
    processes = [process, process]
    for side in (0, 1):
        # The fork of a child process is a recording of that process alone.
        meta = read_meta(folders[side])
        forked = meta.get("fork", {}).get("process", "main")
        if forked != "main" and process in ("main", forked) and meta.get("parent") == folders[1 - side]:
            processes[side], processes[1 - side] = "main", forked
    return Trace(folders[0], processes[0]), Trace(folders[1], processes[1])


def with_steps(trace: Trace, notify: Notify | None = None) -> Trace:
    """The trace, or a replay of it that keeps every step."""
    if not trace.lacks_steps:
        return trace
    from replaytrace.engine.detailed import detailed

    if notify:
        notify("this recording does not hold all its steps, so a replay supplies them.")
    return detailed(trace)


def view_at(trace: Trace, at: str | int | Moment, replay: bool | None = None, notify: Notify | None = None) -> View:
    """With `replay` None, replay only if the log cannot vouch for a value. A failure is always quick to see."""
    try:
        moment = trace.resolve(at)
    except StepsNotKeptError:
        if replay is False:
            raise
        trace = with_steps(trace, notify)
        moment = trace.resolve(at)
    state = trace.state(moment)
    if replay is None:
        lacking = state.approximate or any(value.cut for value in state.stack[-1].locals.values())
        replay = bool(lacking) and state.exception is None and at != "failure" and state.approximate != DIED
    if not replay:
        return View(trace, state, replayed=False)
    from replaytrace.engine.evaluate import exact_state

    if notify and trace.millis(moment.step) > _LONG_REPLAY_MS:
        notify(
            f"replaying {trace.millis(moment.step) / 1000:.0f} s of the run for exact values; --no-replay skips this."
        )
    try:
        exact = exact_state(trace, moment)
    except ReplaytraceError as error:
        if state.approximate:
            state.approximate += f". The replay that would tell failed: {error}"
        elif notify:
            notify(f"cut values stay cut, because the replay failed: {error}")
        return View(trace, state, replayed=False)
    exact.exception = exact.exception or state.exception
    return View(trace, exact, replayed=True)


def history(
    trace: Trace,
    name: str,
    *,
    function: str | None = None,
    call_id: int | None = None,
    start: str | int | None = None,
    stop: str | int | None = None,
    replay: bool | None = None,
    notify: Notify | None = None,
    progress: Callable[[float, float], None] | None = None,
) -> Iterator[Change]:
    """A variable's changes between two moments. A name that is only ever an attribute stands for `self.name`.

    The log has objects as they were at the ends of blocks. Where that may merge the changes of several lines, a short
    run is replayed line by line; with `replay`, so is a long one.
    """
    if replay or (replay is None and not trace.steps):
        trace = with_steps(trace, notify)
    trace.resolve(0)
    if trace.lacks_steps and notify:
        notify(f"the recording holds only its first {trace.steps:,} steps; --replay supplies the rest.")
    first = 0 if start is None else trace.resolve(start).step
    end = trace.steps if stop is None else trace.resolve(stop).step + 1

    def read(source: Trace, first: int, end: int, call_id: int | None) -> Iterator[Change]:
        options: dict[str, Any] = {"call_id": call_id, "start": first, "stop": end, "progress": progress}
        found = False
        for change in source.history(name, function=function, **options):
            found = True
            yield change
        if not found and name.isidentifier():
            with contextlib.suppress(ReplaytraceError):
                yield from source.history(f"self.{name}", **options)

    changes = read(trace, first, end, call_id)
    is_short = trace.steps <= _SHORT_RUN_STEPS and trace.millis(trace.steps) <= _LONG_REPLAY_MS and trace.complete
    if replay is False or not (replay or is_short) or trace.meta.get("detail") == "lines":
        return changes
    logged = list(changes)
    if not any(_may_be_merged(trace, change) for change in logged):
        return iter(logged)
    with _by_line(trace) as (fine, steps):
        if fine is None:
            if notify:
                notify("the run could not be replayed line by line, so changes within one block show as one.")
            return iter(logged)
        low, high = bisect.bisect_left(steps, first), bisect.bisect_left(steps, end)
        found = read(fine, low, high, None if call_id is None else bisect.bisect_left(steps, call_id))
        return iter([dataclasses.replace(c, step=steps[c.step], call_id=steps[c.call_id]) for c in found])


def _may_be_merged(trace: Trace, change: Change) -> bool:
    if change.kind == "argument" or not 0 <= change.step < trace.steps:
        return False
    if change.number is not None and change.name.isidentifier():
        return False
    block = trace.step(change.step).block
    return block.line != block.last_line and (change.kind == "mutated" or bool(block.mutations))


@contextlib.contextmanager
def _by_line(trace: Trace) -> Iterator[tuple[Trace | None, list[int]]]:
    """A replay with a step for each line, and for each of those the step of `trace` that it is a part of."""
    from replaytrace.engine.detailed import scratch_recording
    from replaytrace.engine.rerun import rerun

    with scratch_recording() as folder:
        try:
            rerun(trace, folder, detail="lines", timeout=None if trace.steps > _SHORT_RUN_STEPS else 60)
            fine = Trace(folder)
            steps = _enclosing_steps(trace, fine)
        except ReplaytraceError:
            steps = []
        yield fine if steps else None, steps


def _enclosing_steps(coarse: Trace, fine: Trace) -> list[int]:
    """Lines only cut blocks further, so a block is over at the line that ends where it does. Empty if they differ."""

    def ends(trace: Trace) -> Iterator[tuple[str, int, int]]:
        known = [(block.code.function, block.code.first_line, block.end) for block in trace.blocks]
        return (known[block] for columns in trace.scan() for block in columns.block.tolist())

    wanted = ends(coarse)
    steps, step, end = [], 0, next(wanted, None)
    for found in ends(fine):
        if end is None or found[:2] != end[:2]:
            return []
        steps.append(step)
        if found == end:
            step, end = step + 1, next(wanted, None)
    return steps if end is None else []
