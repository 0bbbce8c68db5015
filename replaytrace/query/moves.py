"""Stepping: finds the moment that each debugger command, such as step into or step out, leads to.

Every function returns a moment, or raises `NoSuchMomentError` with the reason. A step is one run of a basic block, and
may cover several lines. When stepping by block, every step is a stop. When stepping by line, the stops are the places
where a line begins to run, and the place in a caller where a call returns.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Collection
from typing import Literal

from replaytrace.errors import ReplaytraceError
from replaytrace.log.event_lines import calling_lines, likely_lines
from replaytrace.log.model import CONTINUES, ITERATES, RESUMABLE, Block, Change, Moment, Raised, Step
from replaytrace.log.trace import Trace
from replaytrace.query import outline

type Stepping = Literal["into", "over", "out", "iteration"]

_AWAITS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class NoSuchMomentError(ReplaytraceError):
    """The run has no moment that the command could move to."""


def rank(trace: Trace, moment: Moment) -> tuple[int, int]:
    """Return a key that sorts moments in time: the step, and the index of the line reached within the step.

    The index is -1 for the rest of a line that began in an earlier step.
    """
    block = trace.step(moment.step).block
    if moment.after:
        return moment.step, len(block.hits)
    if moment.offset is None:
        return moment.step, 0 if _starts_a_line(block) else -1
    offsets = [offset for offset, _ in block.hits]
    if moment.offset in offsets:
        return moment.step, offsets.index(moment.offset)
    return moment.step, max((index for index, offset in enumerate(offsets) if offset <= moment.offset), default=-1)


def into(trace: Trace, moment: Moment, backwards: bool = False, by_line: bool = True) -> Moment:
    """Step into: return the next or previous stop of this thread, in whatever function."""
    if found := _within_step(trace, moment, backwards, by_line, returns=True):
        return found
    here = trace.step(moment.step)
    step: int | None = moment.step
    while step is not None and (step := trace.find_step(step, backwards, thread=here.thread)) is not None:
        if stops := _stops(trace, step, by_line, returns=True):
            return stops[-1 if backwards else 0]
    return _edge(trace, moment, backwards)


def over(trace: Trace, moment: Moment, backwards: bool = False, by_line: bool = True) -> Moment:
    """Step over: return this call's next or previous stop, across `await` and `yield`, or else the caller."""
    if found := along_call(trace, moment, backwards, by_line):
        return found
    here = trace.step(moment.step)
    if here.depth > 1:
        return out(trace, moment, backwards)
    step = trace.find_step(moment.step, backwards, thread=here.thread, max_depth=1)
    if step is None:
        return _edge(trace, moment, backwards)
    return last_line_of(trace, step) if backwards and by_line else Moment(step)


def along_call(trace: Trace, moment: Moment, backwards: bool = False, by_line: bool = True) -> Moment | None:
    """Return the next or previous stop of this call, or None if the call has no more."""
    if found := _within_step(trace, moment, backwards, by_line, returns=False):
        return found
    step: int | None = moment.step
    while step is not None and (step := _adjacent_in_call(trace, step, backwards)) is not None:
        if stops := _stops(trace, step, by_line, returns=False):
            return stops[-1 if backwards else 0]
    return None


def out(trace: Trace, moment: Moment, backwards: bool = False) -> Moment:
    """Step out: return the moment in the caller when this call returns or, backwards, is about to be made.

    If the caller was not recorded, as with a test or a callback, return the call's own end or start.
    """
    here = trace.step(moment.step)
    start = moment.step
    if here.depth == 1 or here.block.code.flags & _AWAITS:
        # A coroutine's caller runs at each suspension too, but has its answer only at the end.
        start = here.call_id if backwards else trace.call(here.call_id).last_step
        here = trace.step(start)
    if here.depth > 1:
        step = trace.find_step(start, backwards, thread=here.thread, max_depth=here.depth - 1)
        if step is not None:
            return last_line_of(trace, step) if backwards else Moment(step)
        start = here.call_id if backwards else trace.call(here.call_id).last_step
    edge = Moment(start) if backwards else end_of(trace, start)
    if rank(trace, edge) == rank(trace, moment):
        raise NoSuchMomentError(
            f"This is the {'start' if backwards else 'end'} of the call, and its caller was not recorded."
        )
    return edge


def hit(trace: Trace, moment: Moment, lines: Collection[tuple[str, int]], backwards: bool = False) -> Moment:
    """Return the next or previous moment at which one of `lines`, each a file and a number, is about to run."""
    if found := find_hit(trace, moment, lines, backwards):
        return found
    if not any(trace.blocks_at(file, line) for file, line in lines):
        raise NoSuchMomentError("That line never ran.")
    raise NoSuchMomentError(f"That line {'did not run before' if backwards else 'does not run after'} this moment.")


def nearest_hit(trace: Trace, moment: Moment, line: tuple[str, int], call_id: int) -> Moment:
    """Return the hit of a line that the user most likely means: preferably in this call, and in the past."""
    for call in (call_id, None):
        for backwards in (True, False):
            if found := find_hit(trace, moment, {line}, backwards, call):
                return found
    if not trace.blocks_at(*line):
        raise NoSuchMomentError("That line never ran.")
    return moment


def find_hit(
    trace: Trace, moment: Moment, lines: Collection[tuple[str, int]], backwards: bool, call_id: int | None = None
) -> Moment | None:
    """Like `hit`, but return None if there is no such moment. `call_id` limits the search to one call."""

    def hits(step: int) -> list[tuple[int, Moment]]:
        block = trace.step(step).block
        found = [(i, _at(step, block, i)) for i, (_, line) in enumerate(block.hits) if (block.code.file, line) in lines]
        return found[::-1] if backwards else found

    _, reached = rank(trace, moment)
    for index, candidate in hits(moment.step):
        if index < reached if backwards else index > reached:
            return candidate
    blocks = {block for file, line in lines for block in trace.blocks_at(file, line)}
    step = trace.find_step(moment.step, backwards, blocks=blocks, call_id=call_id) if blocks else None
    return None if step is None else hits(step)[0][1]


def iteration(trace: Trace, moment: Moment, backwards: bool = False) -> Moment:
    """Return this line in the innermost loop's next or previous iteration.

    If that iteration skips the line, return the iteration's first line.
    """
    where = trace.location(moment)
    here = trace.step(moment.step)
    around = [
        span
        for span in outline.loops(trace, where.file)
        if span[0] <= where.line <= span[1] and span[0] >= here.block.code.first_line
    ]
    if not around:
        raise NoSuchMomentError("This line is not in a loop. Select the caller's frame, whose line may be.")
    head, last = max(around)
    none_left = NoSuchMomentError(f"This is the loop's {'first' if backwards else 'last'} iteration.")

    def header(start: Moment, backwards: bool) -> Moment | None:
        return find_hit(trace, start, {(where.file, head)}, backwards, here.call_id)

    def neighbour(start: Moment, backwards: bool) -> Moment | None:
        found = along_call(trace, start, backwards)
        return found if found and head <= trace.location(found).line <= last else None

    if backwards:
        current = moment if where.line == head else header(moment, True)
        begin = header(current, True) if current and neighbour(current, True) else None
    else:
        begin = header(moment, False)
        # After a `break`, the next run of the header belongs to another run of the loop.
        begin = begin if begin and neighbour(begin, True) else None
    first = begin and neighbour(begin, False)
    if begin is None or first is None:
        raise none_left
    if where.line == head:
        return begin
    same, end = find_hit(trace, begin, {(where.file, where.line)}, False, here.call_id), header(begin, False)
    return same if same and (end is None or rank(trace, same) < rank(trace, end)) else first


def exception(trace: Trace, moment: Moment, backwards: bool = False) -> tuple[Moment, Raised]:
    """Return the next or previous exception, handled or not, and the moment at which it is raised."""
    start = moment.step + moment.after
    found = trace.exceptions(0, moment.step, True) if backwards else trace.exceptions(start)
    for raised in found:
        return end_of(trace, raised.step), raised
    raise NoSuchMomentError(f"No exception {'was raised before' if backwards else 'is raised after'} this moment.")


def of_change(trace: Trace, found: Change) -> Moment:
    """Return the moment at the line that makes a change to a variable."""
    return Moment(found.step) if found.kind == "argument" else on_line(trace, found.step, found.line)


def on_line(trace: Trace, step: int, line: int | None = None) -> Moment:
    """Return the moment at which a step reaches `line`, or the step's start if the step has no such line."""
    step = max(0, min(step, trace.steps - 1))
    block = trace.step(step).block
    return next((_at(step, block, i) for i, (_, at) in enumerate(block.hits) if at == line), Moment(step))


def at_rank(trace: Trace, step: int, index: int) -> Moment:
    """Return the moment at a step's line number `index`, counted from 0, or at its last line if it has fewer."""
    block = trace.step(step).block
    index = min(index, len(block.hits) - 1)
    return Moment(step) if index < 0 else _at(step, block, index)


def last_line_of(trace: Trace, step: int) -> Moment:
    """Return the moment at which a step's last line is about to run."""
    return at_rank(trace, step, sys.maxsize)


def end_of(trace: Trace, step: int) -> Moment:
    """Return the moment just after a step has run."""
    return Moment(step, last_line_of(trace, step).offset, after=True)


def statement_start(trace: Trace, moment: Moment) -> Moment:
    """Return the moment at which the line of `moment` began to run, however many steps the line took."""
    here, line = trace.step(moment.step), trace.location(moment).line
    asserts = outline.long_asserts(trace, here.block.code.file)
    start = Moment(moment.step, moment.offset)
    while earlier := along_call(trace, moment, True):
        other = trace.location(earlier).line
        if other != line and (line not in asserts or asserts.get(other) != asserts[line]):
            break
        start = moment = earlier
        if other == line and trace.step(earlier.step).block.flags & ITERATES:
            break  # A loop on one line begins the line anew in each round.
    return start


def of_event(trace: Trace, step: int, kind: str, nth: int = 0) -> Moment:
    """Return the moment at the line that caused a step's `nth` event of a kind, such as `output` or `file.open`."""
    step = max(0, min(step, trace.steps - 1))
    calling = likely_lines(trace, step, kind) or calling_lines(trace, step)
    return on_line(trace, step, calling[min(nth, len(calling) - 1)] if calling else None)


def in_caller(trace: Trace, moment: Moment, call_id: int) -> Moment:
    """Return the last moment, up to `moment`, at which the outer call `call_id` was the innermost frame."""
    if trace.step(moment.step).call_id == call_id:
        return moment
    step = trace.find_step(moment.step, True, call_id=call_id)
    if step is None:
        raise NoSuchMomentError("That call has no recorded step before this moment.")
    return last_line_of(trace, step)


def in_thread(trace: Trace, moment: Moment, thread: int) -> Moment:
    """Return where another thread stands at this moment, or the thread's first step if it has not begun."""
    if trace.step(moment.step).thread == thread:
        return moment
    if (step := trace.find_step(moment.step, True, thread=thread)) is not None:
        return last_line_of(trace, step)
    if (step := trace.find_step(moment.step, thread=thread)) is not None:
        return Moment(step)
    raise NoSuchMomentError("That thread ran none of the recorded code.")


def in_task(trace: Trace, moment: Moment, call_id: int) -> Moment:
    """Return where a suspended task waits: in the innermost coroutine that its call `call_id` awaits."""
    here = trace.step(in_caller(trace, moment, call_id).step)
    # A suspension passes up the chain of awaits, with a step in each.
    while (step := trace.find_step(here.step, True, thread=here.thread)) is not None:
        inner = trace.step(step)
        if inner.depth != here.depth + 1 or not inner.block.code.flags & _AWAITS:
            break
        if (call := trace.call(inner.call_id)).ok is not None and call.last_step == step:
            break
        here = inner
    return last_line_of(trace, here.step)


def _starts_a_line(block: Block) -> bool:
    return bool(block.hits) and not block.flags & CONTINUES and block.hits[0][1] == block.line


def _at(step: int, block: Block, index: int) -> Moment:
    return Moment(step) if index == 0 and _starts_a_line(block) else Moment(step, block.hits[index][0])


def _stops(trace: Trace, step: int, by_line: bool, returns: bool) -> list[Moment]:
    if not by_line:
        return [Moment(step)]
    here = trace.step(step)
    stops = [_at(step, here.block, i) for i in range(len(here.block.hits)) if not _within_assert(trace, here, i)]
    if returns and not _starts_a_line(here.block):
        before = trace.find_step(step, True, thread=here.thread)
        if before is not None and trace.step(before).depth > here.depth:
            stops.insert(0, Moment(step))
    return stops


def _within_assert(trace: Trace, here: Step, index: int) -> bool:
    """Whether a hit only goes on with an `assert`. As pytest rewrites it, one of several lines has dozens of hits."""
    block = here.block
    statements = outline.long_asserts(trace, block.code.file)
    statement = statements.get(block.hits[index][1])
    if statement is None:
        return False
    if index or not _starts_a_line(block):
        return statements.get(block.hits[index - 1][1] if index else block.line) == statement
    before = _adjacent_in_call(trace, here.step, True)
    return before is not None and statements.get(trace.step(before).block.last_line) == statement


def _within_step(trace: Trace, moment: Moment, backwards: bool, by_line: bool, returns: bool) -> Moment | None:
    now = rank(trace, moment)
    stops = _stops(trace, moment.step, by_line, returns)
    if backwards:
        return next((stop for stop in reversed(stops) if rank(trace, stop) < now), None)
    return next((stop for stop in stops if rank(trace, stop) > now), None)


def _adjacent_in_call(trace: Trace, step: int, backwards: bool) -> int | None:
    here = trace.step(step)
    if backwards and step == here.call_id:
        return None
    if backwards or here.block.code.flags & RESUMABLE:
        return trace.find_step(step, backwards, call_id=here.call_id)
    # Searching by depth ends with the call, where searching by its id would go on to the end of the run.
    found = trace.find_step(step, thread=here.thread, max_depth=here.depth)
    return found if found is not None and trace.step(found).call_id == here.call_id else None


def _edge(trace: Trace, moment: Moment, backwards: bool) -> Moment:
    thread = trace.step(moment.step).thread
    if not backwards and not moment.after:
        last = trace.find_step(trace.steps, True, thread=thread)
        return end_of(trace, moment.step if last is None else last)
    what = "this thread. Switch to another thread to go further" if len(trace.threads) > 1 else "the recording"
    raise NoSuchMomentError(f"This is the {'start' if backwards else 'end'} of {what}.")
