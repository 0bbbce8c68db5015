"""The strict comparison that checks a replay against its recording."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from replaytrace.log import steps as ops
from replaytrace.log._decoder import Heap, Node, render, split_records
from replaytrace.log.model import OPEN, Block, Difference, Moment
from replaytrace.log.text import excerpts

if TYPE_CHECKING:
    from replaytrace.log.trace import Trace

_WIDTH = 400
_ENDED = "the run ended"


class _Record(NamedTuple):
    step: int
    op: int
    numbers: list[int]
    values: list[Any]
    meaning: tuple[Any, ...]
    """What is compared: ids of definitions give way to what they define."""


def identical_chunks(a: Trace, b: Trace) -> int:
    """How many chunks of steps, from the first on, are the same in both runs."""
    index = 0
    for x, y in zip(a.step_log.chunks, b.step_log.chunks, strict=False):
        if x.key != y.key:
            break
        index += 1
    # Ids are given in order of first use, so two runs that go different ways can still write the same bytes.
    parted = _first_unlike_definition(a, b, a.first_step) if index else None
    return index if parted is None else min(index, parted)


def identical_ranges(a: Trace, b: Trace) -> list[range]:
    """Return the ranges of steps whose chunks are the same in both runs, without decoding those."""
    theirs = {chunk.key for chunk in b.step_log.chunks}
    same = [(index, chunk) for index, chunk in enumerate(a.step_log.chunks) if chunk.key in theirs]
    parted = _first_unlike_definition(a, b, _common_steps(a, b)) if same else None
    found: list[range] = []
    for index, chunk in same:
        if parted is None or index < parted:
            goes_on = found and found[-1].stop == chunk.first_step
            found.append(range(found.pop().start if goes_on else chunk.first_step, chunk.end_step))
    return found


def _common_steps(a: Trace, b: Trace) -> int:
    """Return how many steps two runs have in common because one is a fork of the other, or both of a third."""
    if a.start.get("clock") is None or a.start["clock"] != b.start.get("clock"):
        return 0
    ours, theirs = (
        {trace.meta.get("parent"): trace.meta.get("fork", {}).get("step") or 0, trace.folder: trace.steps}
        for trace in (a, b)
    )
    return max((min(ours[run], theirs[run]) for run in ours.keys() & theirs.keys()), default=0)


def first_difference(recorded: Trace, replayed: Trace) -> Difference | None:
    """Where the steps first differ. Past the end of an incomplete `recorded`, nothing is a difference."""
    index = identical_chunks(recorded, replayed)
    # The last step of a run that was cut short may have been recorded only in part.
    limit = recorded.steps - 1 if not recorded.complete else recorded.steps if recorded.lacks_end else None
    if replayed.lacks_end:
        limit = replayed.steps if limit is None else min(limit, replayed.steps)
    left, right = _records(recorded, index), _records(replayed, index)
    while True:
        one, other = next(left, None), next(right, None)
        either = one or other
        if either is None or (limit is not None and either.step >= limit):
            return None
        if one is None or other is None or one.meaning != other.meaning:
            return _explain(recorded, replayed, one, other)


def _block_meaning(block: Block) -> tuple[Any, ...]:
    return block.code.function, block.code.first_line, block.start, block.end, block.line, block.last_line


def _first_unlike_definition(recorded: Trace, replayed: Trace, start: int) -> int | None:
    """The first chunk that may use an id which the two logs define differently. None is used before step `start`."""
    if recorded.definition_sums == replayed.definition_sums:
        return None
    a, b = recorded.definitions, replayed.definitions
    step = None
    for x, y in zip(a.blocks, b.blocks, strict=False):
        if _block_meaning(x) != _block_meaning(y) and not (x.flags | y.flags) & OPEN:
            step = recorded.find_step(start - 1, blocks=[x.id])
            break
    if step is not None:
        return recorded.step_log.chunk_of(step)
    shared = zip([*a.types[: len(b.types)], *a.names], [*b.types[: len(a.types)], *b.names], strict=False)
    return 0 if any(x != y for x, y in shared) else None


def _value_meaning(value: Any) -> Any:
    if not isinstance(value, Node):
        return repr(value)
    kind = value.style and (value.style.type.module, value.style.type.name)
    return value.form, value.id, kind, value.length, _value_meaning(value.extra), [*map(_value_meaning, value.items)]


def _records(trace: Trace, first: int) -> Iterator[_Record]:
    steps, known = trace.step_log, trace.definitions
    for index in range(first, len(steps.chunks)):
        steps.decoded(index)
        step, entering, heap = steps.boundaries[index] - 1, True, Heap(known)
        with steps.reading(index) as payload:
            for offset in memoryview(split_records(payload)).cast("q")[1:-2:2]:
                op, numbers, values = heap.record_at(payload, offset)
                named: list[Any] = list(numbers)
                if op == 0:
                    step, entering, named[0] = step + 1, False, _block_meaning(known.blocks[numbers[0]])
                elif op in (ops.CALL, ops.RESUME, ops.FRAME):
                    entering, named[0] = True, known.codes[numbers[0]].function
                elif op in (ops.NAME, ops.NAME_DELTA, ops.ATTRIBUTE) and 0 <= numbers[1] < len(known.names):
                    named[1] = known.names[numbers[1]]
                elif op in (ops.OBJECT, ops.MUTATED):
                    named[1] = None
                yield _Record(step + entering, op, numbers, values, (op, named, [*map(_value_meaning, values)]))


def _explain(recorded: Trace, replayed: Trace, one: _Record | None, other: _Record | None) -> Difference:
    step = min(record.step for record in (one, other) if record)
    trace = recorded if step < recorded.steps else replayed
    step = max(min(step, trace.steps - 1), 0)
    place = trace.location(step)
    if one and other:
        # A variable with both its values says more than the records, which may hold differences or bare ids.
        ours, theirs = list(recorded.changes(step, step + 1)), list(replayed.changes(step, step + 1))
        if _same_place(recorded, replayed, step):
            for change in ours + theirs:
                key = change.name, change.call_id
                a, b = (
                    [c.value + (f" with {c.note}" if c.note else "") for c in side if (c.name, c.call_id) == key]
                    for side in (ours, theirs)
                )
                if a != b:
                    before = _unchanged(replayed if a else recorded, step, change.name) if not (a and b) else ""
                    texts = [side[-1] if side else before for side in (a, b)]
                    return Difference(
                        step, change.file or place.file, change.line, change.name, *excerpts(texts[0], texts[1], _WIDTH)
                    )
    what = "the path taken"
    if one and other and one.op == other.op:
        what = {ops.RETURN: "the result", ops.YIELD: "the value yielded", ops.RAISE: "the exception"}.get(
            one.op, "a value" if one.values else what
        )
    return Difference(
        step, place.file, place.line, what, *excerpts(_tell(recorded, one), _tell(replayed, other), _WIDTH)
    )


def _same_place(recorded: Trace, replayed: Trace, step: int) -> bool:
    if step >= min(recorded.steps, replayed.steps):
        return False
    return _block_meaning(recorded.step(step).block)[:3] == _block_meaning(replayed.step(step).block)[:3]


def _unchanged(trace: Trace, step: int, name: str) -> str:
    frame = trace.state(Moment(step)).stack[-1]
    value = frame.locals.get(name) or frame.globals.get(name)
    return value.text if value else "unchanged"


def _tell(trace: Trace, record: _Record | None) -> str:
    if record is None:
        return _ENDED
    if record.op == 0:
        block = trace.blocks[record.numbers[0]]
        lines = f"line {block.line}" if block.line == block.last_line else f"lines {block.line} to {block.last_line}"
        return f"ran {lines} of {block.code.function}"
    if record.op in (ops.CALL, ops.RESUME, ops.FRAME):
        return f"entered {trace.codes[record.numbers[0]].function}"
    if record.op == ops.THREAD:
        return f"switched to thread {record.numbers[0]}"
    verb = {ops.RETURN: "returned ", ops.YIELD: "yielded ", ops.RAISE: "raised "}.get(record.op, "")
    if record.values:
        return verb + ": ".join(render(value, 10_000)[0] for value in record.values)
    return "left by an exception" if record.op == ops.UNWIND else "changed a variable"
