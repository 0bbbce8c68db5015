"""Lists the values that a variable took, replaying line by line where the log has merged several changes."""

from __future__ import annotations

import bisect
import collections
import contextlib
import dataclasses
import re
from collections.abc import Iterable, Iterator

from replaytrace.errors import ReplaytraceError
from replaytrace.log.changes import parse_name
from replaytrace.log.model import Change
from replaytrace.log.text import excerpts
from replaytrace.log.trace import Trace
from replaytrace.query.controls import LONG_REPLAY_MS, Controls
from replaytrace.wire.prefixes import common_length

_SHORT_RUN_STEPS = 200_000
_PATIENCE_SECONDS = 5
_FIRST_TAIL = 1000  # steps
_GROWTH = 8
_SEEN_AT_A_GLANCE = 60  # characters
_IN_PLACE = re.compile(r"(?:[-+*/|&^%@]|<<|>>)=")
_FROM_THE_LOG = (
    "the log has values cut and as each block ended, so it can merge changes, and miss those by a library or past a cut"
)


def history(
    trace: Trace,
    name: str,
    controls: Controls,
    last: int | None,
    *,
    function: str | None,
    call_id: int | None,
    first: int,
    end: int,
    replay: bool | None,
) -> Iterator[Change]:
    """Yield a variable's changes from step `first` up to `end`. A name that is only an attribute means `self.name`.

    The log has objects as they were at the ends of blocks. So for any value but a whole and immutable one, a run of
    few steps is replayed line by line; with `replay`, so is a long one. Failing that, a notice says what may be amiss.
    With `last`, only that many changes are given, from the end.
    """

    def read(source: Trace, first: int, end: int, call_id: int | None) -> Iterator[Change]:
        def named(name: str) -> Iterator[Change]:
            return source.history(
                name, function=function, call_id=call_id, start=first, stop=end, progress=controls.tick
            )

        found = False
        for change in named(name):
            found = True
            yield change
        if not found and name.isidentifier():
            with contextlib.suppress(ReplaytraceError):
                yield from named(f"self.{name}")
            controls.check()

    changes = read(trace, first, end, call_id)
    if replay is False or not (replay or is_short(trace)):
        if last is not None:
            changes = iter(_tail(trace, name, function, call_id, range(first, end), last) or _last(changes, last))
        return _from_the_log(trace, changes, controls, "--replay gives the exact history")
    logged = list(changes)
    if all(_is_plain(change) for change in logged) and name.isidentifier():
        return iter(_last(logged, last))
    with _by_line(trace, name, controls, patient=bool(replay)) as (fine, steps):
        if fine is None:
            advice = "the run could not be replayed line by line" + (
                "" if replay else " quickly; --replay waits longer"
            )
            return _from_the_log(trace, iter(_last(logged, last)), controls, advice)
        low, high = bisect.bisect_left(steps, first), bisect.bisect_left(steps, end)
        found = list(read(fine, low, high, None if call_id is None else bisect.bisect_left(steps, call_id)))
        if any(change.cut and change.type not in ("str", "bytes") for change in found):
            controls.tell(
                "a change past the `…` of a value shows only if your code stored that item or called a method."
            )
        return iter([_placed(trace, change, steps) for change in _last(_with_differences(found), last)])


def _last(changes: Iterable[Change], count: int | None) -> list[Change]:
    return list(collections.deque(changes, count))


def _tail(trace: Trace, name: str, function: str | None, call_id: int | None, steps: range, count: int) -> list[Change]:
    """Find the last changes in ever longer ends of the range. The list is empty if only the whole range can tell.

    A reading that begins midway knows the variables on the stacks, but not the objects that were `self` before, nor
    the globals of a module that has not changed any since. It also takes the first sight of an argument for news.
    """
    root = parse_name(trace.definitions, name)[0]
    size = _FIRST_TAIL
    while size * _GROWTH <= len(steps) and not (root == "self" and name.strip() != root):
        found = list(trace.history(name, function=function, call_id=call_id, start=steps.stop - size, stop=steps.stop))
        earlier, last = found[: max(len(found) - count, 0)], found[max(len(found) - count, 0) :]
        seen = {change.object_id for change in earlier if name.isidentifier()} - {None}
        may_be_global = root in trace.names and (function is None or "<module>" in function)
        knows_global = not may_be_global or any(change.function == "<module>" for change in earlier)
        news = [one for one in last if one.kind == "argument" and not _is_plain(one) and one.object_id not in seen]
        if earlier and knows_global and not news:
            return last
        size *= _GROWTH
    return []


def _is_plain(change: Change) -> bool:
    """Return whether only an assignment can change the value, and the log holds all of it."""
    if change.cut or not change.name.isidentifier():
        return False
    holds_others = change.type in ("tuple", "frozenset", "frozendict")
    return change.object_id is None and not holds_others and change.kind != "mutated"


def _from_the_log(trace: Trace, changes: Iterator[Change], controls: Controls, advice: str) -> Iterator[Change]:
    """Pass the log's changes on, and say where they may not be exact."""
    told = False
    for change in changes:
        if not _is_plain(change):
            if not told:
                controls.tell(f"{_FROM_THE_LOG}; {advice}.")
            told = True
            if line := _merged_up_to(trace, change):
                change = dataclasses.replace(change, approximate=f"as of line {line}")
        yield change


def _merged_up_to(trace: Trace, change: Change) -> int | None:
    """Return the last later line of the block that may have changed the value too."""
    if change.kind in ("argument", "deleted") or not 0 <= change.step < trace.steps:
        return None
    if change.type in ("str", "bytes") and change.name.isidentifier():
        return None
    block = trace.step(change.step).block
    source = trace.source(block.code.file)
    in_place = [line for _, line in block.stores if _IN_PLACE.search("".join(source[line - 1 : line]))]
    return max((n for n in (*in_place, *(line for _, line in block.mutations)) if n > change.line), default=None)


def _with_differences(changes: list[Change]) -> Iterator[Change]:
    """Note what is new in a long text, where a row that is cut to fit a screen would hide that."""
    for before, change in zip([None, *changes], changes, strict=False):
        is_text = change.type in ("str", "bytes") and not change.note
        if before and is_text and _SEEN_AT_A_GLANCE < common_length(before.value, change.value) < len(change.value):
            change = dataclasses.replace(change, note=excerpts(before.value, change.value, _SEEN_AT_A_GLANCE)[1])
        yield change


def _placed(trace: Trace, change: Change, steps: list[int]) -> Change:
    """Give a change from the line-by-line replay the step, call and moment that it has in `trace`."""
    step = steps[change.step]
    moment = str(step) if change.kind == "argument" else trace.step(step).block.moment(step, change.line)
    return dataclasses.replace(change, step=step, call_id=steps[change.call_id], moment=moment)


def is_short(trace: Trace) -> bool:
    """Return whether a run is short enough to be replayed line by line without the user's asking."""
    return trace.steps <= _SHORT_RUN_STEPS and trace.complete


@contextlib.contextmanager
def _by_line(trace: Trace, name: str, controls: Controls, patient: bool) -> Iterator[tuple[Trace | None, list[int]]]:
    """Replay with a step for each line, and check the variable after each.

    Yield the replay, and for each of its steps the enclosing step of `trace`.
    """
    from replaytrace.engine.detailed import scratch_recording
    from replaytrace.engine.rerun import rerun

    root = parse_name(trace.definitions, name)[0]
    # A replay does not wait, so a slow run may well replay quickly. One that computes for long is given up.
    seconds = 60 if trace.millis(trace.steps) <= LONG_REPLAY_MS else _PATIENCE_SECONDS
    with scratch_recording() as folder:
        try:
            rerun(
                trace,
                folder,
                detail="lines",
                actions=[{"module": "follow", "names": [root, "self"] if root == name else [root]}],
                cancel=controls.cancel,
                timeout=None if patient else seconds,
            )
            fine = Trace(folder)
            steps = _enclosing_steps(trace, fine)
        except ReplaytraceError:
            steps = []
        controls.check()
        yield fine if steps else None, steps


def _enclosing_steps(coarse: Trace, fine: Trace) -> list[int]:
    """Map each step of `fine` to the step of `coarse` that contains it. The list is empty if the two runs differ."""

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
