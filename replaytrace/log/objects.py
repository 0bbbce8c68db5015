"""Finds the changes of particular objects, whatever names they went by at the time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from replaytrace.log._decoder import Machine
from replaytrace.log.model import Change, Value
from replaytrace.log.process import ProcessLog
from replaytrace.log.steps import ATTRIBUTE, ITEM, MUTATED, Effects
from replaytrace.log.values import to_value


class Target(NamedTuple):
    """What to follow for one value."""

    objects: tuple[tuple[int, str], ...]
    """The id of the value and of each mutable object in it, with the path that leads there, such as `.items`."""
    slot: tuple[int, str] | None
    """The id of the object that holds the value, and the attribute or item: `.total`, `['disk']`."""


def object_changes(
    trace: ProcessLog, name: str, target: Target, start: int, stop: int | None, backwards: bool
) -> Iterator[Change]:
    """Yield the changes of a target in a range of steps, under the name that the user knows it by."""
    for index in trace.step_log.readable(start, stop, backwards):
        found = [
            c for c in _in_chunk(trace, index, name, target) if start <= c.step and (stop is None or c.step < stop)
        ]
        yield from reversed(found) if backwards else found


def object_value(trace: ProcessLog, target: Target, step: int) -> Value | None:
    """Return what a target holds as a step begins, or None if the log has no such object then."""
    steps = trace.step_log
    machine = steps.machine(steps.chunk_of(min(step, trace.steps - 1)), step)
    if target.slot:
        return _child(machine, *target.slot)
    node = machine.objects.get(target.objects[0][0])
    return None if node is None else to_value(node)


def _in_chunk(trace: ProcessLog, index: int, name: str, target: Target) -> Iterator[Change]:
    import numpy as np

    steps, paths = trace.step_log, dict(target.objects)
    holder, selector = target.slot or (-1, "")
    effects = Effects(steps, index)
    wanted = np.isin(effects.op, (MUTATED, ATTRIBUTE, ITEM)) & np.isin(effects.target, [*paths, holder])
    rows = [row for row in wanted.nonzero()[0].tolist() if effects.step[row] >= steps.boundaries[index]]
    machine = steps.machine(index, steps.boundaries[index]) if rows else None
    before: Value | None = None
    for row in rows:
        step, id, op = int(effects.step[row]), int(effects.target[row]), effects.op[row]
        assert machine is not None
        key = "" if op == MUTATED else f".{trace.names[effects.name[row]]}" if op == ATTRIBUTE else None
        key = f"[{effects.values(row)[0].text}]" if key is None else key
        if id not in paths and key not in ("", selector):
            continue
        with steps.reading(index):
            if machine.step <= step:
                machine.run_to(step)
                before = _child(machine, holder, selector)
                machine.run_to(step + 1)
        if id in paths:
            label, value = name + paths[id], to_value(machine.objects[id])
        else:
            # A value without objects in it is read from its own record, since the step may have stored another later.
            stored = effects.values(row)[-1] if key else None
            after = stored if stored and not stored.mutable else _child(machine, holder, selector) or stored
            if not key and (after and (after.id, after.text)) == (before and (before.id, before.text)):
                continue
            label, value = name, after or Value("(no longer there, or past the preview)", "", cut=True)
        here, place = trace.step(step), int(effects.place[row])
        block = here.block
        line = block.mutations[place][1] if 0 <= place < len(block.mutations) else block.line
        where = block.code.function, label, block.code.file, line
        yield Change(step, here.call_id, *where, "mutated", value.type, value.text, value.number, value.id, value.cut)


def _child(machine: Machine, holder: int, selector: str) -> Value | None:
    node = machine.objects.get(holder)
    return None if node is None else dict(to_value(node, limit=100).children).get(selector)
