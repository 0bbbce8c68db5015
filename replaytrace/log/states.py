"""The stack and the variables at a moment, as far as the log knows them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from replaytrace.log._decoder import UNBOUND, Machine, Node, Scope
from replaytrace.log.chunks import DamagedError
from replaytrace.log.model import OPEN, Block, Frame, Moment, State, Value
from replaytrace.log.steps import StepLog
from replaytrace.log.values import TEXT_LIMIT, to_value

_OUTER_TEXT_LIMIT = 2000
MID_BLOCK = "the moment is in the middle of a block, and objects are recorded at its ends"
DIED = "the process died on this line or a later one of the same block, and these are the values as it began"
AS_LAST_SEEN = "objects are as the recorder last saw them, and library code may have changed them since"


def line_at(block: Block, moment: Moment) -> int:
    """Return the line that a moment within this block is on."""
    if moment.after:
        return block.last_line
    return _hits_before(block, moment)[1]


def _hits_before(block: Block, moment: Moment) -> tuple[set[int], int]:
    """The lines that have run by that moment, and the line that it is on."""
    if moment.offset is None:
        return set(), block.line
    ran = [block.line] if not block.hits or block.hits[0][0] != block.start else []
    for offset, line in block.hits:
        if offset == moment.offset:
            return set(ran) - {line}, line
        ran.append(line)
    # An instruction within a line.
    earlier = [line for offset, line in block.hits if offset < moment.offset] or [block.line]
    return set(earlier[:-1]), earlier[-1]


def _viewer_at(steps: StepLog, block: Block, moment: Moment) -> _Viewer:
    index = steps.chunk_of(moment.step)
    machine = steps.machine(index, moment.step)
    with steps.reading(index):
        if moment.after:
            machine.finish_step()
        elif moment.offset is not None:
            machine.finish_step(_hits_before(block, moment)[0])
    return _Viewer(steps, index, machine)


def innermost_frame(steps: StepLog, moment: Moment) -> Frame:
    """Rebuild only the variables of the running frame, which costs far less than a state if the stack is deep."""
    viewer = _viewer_at(steps, steps.step(moment.step).block, moment)
    machine = viewer.machine
    # The frame keeps its viewer to read the globals later, so the viewer gets a machine without the stacks.
    viewer.machine = Machine(steps.definitions)
    viewer.machine.namespaces.update(machine.namespaces)
    return viewer.frame(machine.stacks[machine.thread][-1], True)


def state_at(steps: StepLog, moment: Moment) -> State:
    """Rebuild the stacks and variables at a moment from the log alone."""
    block = steps.step(moment.step).block
    viewer = _viewer_at(steps, block, moment)
    machine = viewer.machine
    stacks = {thread: viewer.stack(thread) for thread, scopes in machine.stacks.items() if scopes}
    state = State(moment, machine.thread, stacks.pop(machine.thread), threads=stacks)
    top = state.stack[-1]
    top.line = line_at(block, moment)
    if moment.after and machine.exception is not UNBOUND:
        # The recorder looks at every variable of a frame that raises.
        state.exception, top.line = to_value(machine.exception), machine.stacks[machine.thread][-1].line
    elif moment.after and block.flags & OPEN:
        state.approximate = DIED
    elif moment.offset is not None and not moment.after:
        state.approximate = MID_BLOCK
    elif any(value.mutable for value in top.locals.values()):
        state.approximate = AS_LAST_SEEN
    return state


class _Viewer:
    def __init__(self, steps: StepLog, index: int, machine: Machine) -> None:
        self.steps, self.index, self.machine = steps, index, machine
        self._globals: dict[int, _Globals] = {}
        self._written: dict[Node, Value] = {}

    def stack(self, thread: int) -> list[Frame]:
        """Return a thread's frames, outermost first."""
        # Innermost first, so that an object which many frames share is written at its full length.
        scopes = self.machine.stacks[thread]
        return [self.frame(scope, scope is scopes[-1]) for scope in reversed(scopes)][::-1]

    def frame(self, scope: Scope, innermost: bool) -> Frame:
        """Return one frame of a stack."""
        code, limit = scope.code, TEXT_LIMIT if innermost else _OUTER_TEXT_LIMIT
        line = scope.line if scope.block < 0 else self.steps.definitions.blocks[scope.block].last_line
        own = self.machine.namespaces.get(scope.namespace)
        variables = self.variables(own.variables, limit) if own else {}
        slots = {
            code.slots[slot]: scope.variables[slot] for slot in sorted(scope.variables) if 0 <= slot < len(code.slots)
        }
        variables |= self.variables(slots, limit)
        if scope.globals not in self._globals:
            self._globals[scope.globals] = _Globals(self, scope.globals)
        return Frame(
            scope.call, code.file, line, code.function, variables, self._globals[scope.globals], code, scope.globals
        )

    def variables(self, variables: Mapping[str, Any], limit: int) -> dict[str, Value]:
        """Turn decoded variables into Values, each with at most `limit` characters of text."""
        return {
            name: self._value(variable.value, variable.changed, limit)
            for name, variable in variables.items()
            if variable.value is not UNBOUND
            and not name.startswith((".", "@"))  # Made up by the compiler, or by pytest.
        }

    def _value(self, decoded: Any, changed: int, limit: int) -> Value:
        if not isinstance(decoded, Node):
            return to_value(decoded, changed)
        if decoded not in self._written:
            self._written[decoded] = to_value(decoded, limit=limit)
        value = self._written[decoded]
        return dataclasses.replace(value, changed=changed) if changed > (value.changed or -1) else value


class _Globals(Mapping[str, Value]):
    """Read on first use, because they may have to be sought in an earlier chunk."""

    def __init__(self, viewer: _Viewer, namespace: int) -> None:
        self._viewer, self._namespace = viewer, namespace

    @cached_property
    def _values(self) -> dict[str, Value]:
        steps = self._viewer.steps
        scope = self._viewer.machine.namespaces.get(self._namespace)
        for index in steps.readable(steps.first, 0 if scope else steps.boundaries[self._viewer.index], backwards=True):
            if self._namespace in steps.decoded(index).namespaces:
                try:
                    scope = steps.machine(index, steps.count).namespaces.get(self._namespace)
                except DamagedError as error:
                    steps.report(error.problem)
                break
        return self._viewer.variables(scope.variables, _OUTER_TEXT_LIMIT) if scope else {}

    def __getitem__(self, name: str) -> Value:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
