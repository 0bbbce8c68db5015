"""Taking the other side of a branch, by replacing the tested value just before the jump looks at it."""

from __future__ import annotations

import sys

from replaytrace.runtime import _frames, _native
from replaytrace.runtime.actions import bytecode, expressions, stops
from replaytrace.runtime.actions.bytecode import CONDITIONAL, OP

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from replaytrace.runtime.actions.progress import Progress
    from replaytrace.wire.actions import Change

_HEAP_TYPE = 1 << 9


class Flip:
    """Follows one frame through one evaluation of a condition.

    `if a and b` has two jumps, and inverting either may still end on the same side. So the jump that would have
    settled the condition is inverted, and so is each later one that leads to the side first taken.
    """

    def __init__(self, frame: FrameType, change: Change, progress: Progress) -> None:
        self._frame = id(frame)
        self._code = bytecode.read(frame.f_code)
        self._progress = progress
        self._lines = change.get("lines")
        self._ops = {OP["FOR_ITER"]} if change.get("loop") else set(CONDITIONAL)
        if self._lines is None:
            self._ops.add(OP["FOR_ITER"])
        self._last = self._last_jump(change) if self._lines else None
        self._avoided: int | None = None
        self._cancel = stops.watch(frame.f_code, self._code.at, self._before)

    def _last_jump(self, change: Change) -> bytecode.Instruction | None:
        """The final jump of the condition, whose two edges are its two sides."""
        begin, end = tuple(change["span"][:2]), tuple(change["span"][2:])
        jumps = []
        for here in self._code.at.values():
            if here.offset < change["start"]:
                continue
            if self._outside(here):
                break
            if here.op in self._ops:
                jumps.append(here)
        inside = [jump for jump in jumps if begin <= jump.begin and jump.end <= end]
        if change.get("loop"):  # Any before it belong to comprehensions in the iterable.
            return next((jump for jump in jumps if jump.begin <= begin and end <= jump.end), None)
        # pytest rewrites an assert, and gives all of it one position.
        return inside[-1] if inside else jumps[0] if jumps else None

    def _outside(self, here: bytecode.Instruction) -> bool:
        if not here.line or here.op in bytecode.FILLERS or here.op in bytecode.UNCONDITIONAL:
            return False
        return self._lines is not None and not self._lines[0] <= here.line <= self._lines[1]

    def _before(self, frame: FrameType, offset: int) -> None:
        if id(frame) != self._frame:
            return
        here = self._code.at[offset]
        if self._outside(here) or here.op in bytecode.RETURNS:
            self._cancel()
            if self._avoided is None:
                self._progress.fail("no branch ran there")
        elif here.op in self._ops and here.op in CONDITIONAL:
            self._decide(frame, here)
        elif here.op in self._ops and self._last in (None, here):
            self._leave_loop(frame, here)

    def _decide(self, frame: FrameType, jump: bytecode.Instruction) -> None:
        assert jump.next is not None and jump.target is not None
        slot = self._code.top_slot(jump.offset)
        # What the tested value must be for the jump to be taken, and for it not to be.
        if jump.op in (OP["POP_JUMP_IF_NONE"], OP["POP_JUMP_IF_NOT_NONE"]):
            answers: tuple[object, object] = (None, True) if jump.op == OP["POP_JUMP_IF_NONE"] else (True, None)
            taken = (_frames.peek(frame, slot, None) is None) == (answers[0] is None)
        else:
            answers = (True, False) if jump.op == OP["POP_JUMP_IF_TRUE"] else (False, True)
            try:
                taken = _native.call_program(bool, _frames.peek(frame, slot, None)) is answers[0]
            except BaseException:  # The jump raises it again, for the program.
                return
        edge = jump.target if taken else jump.next
        last = self._last or jump
        sides = [side for side in (last.next, last.target) if side is not None]
        if self._avoided is None and any(self._code.same_place(edge, side) for side in sides):
            self._avoided = edge
            self._progress.begin()
            self._progress.done()
        if self._avoided is not None and self._code.same_place(edge, self._avoided):
            taken = not taken
            edge = jump.target if taken else jump.next
        expressions.release([_frames.exchange(frame, slot, answers[0] if taken else answers[1])])
        if self._avoided is not None and (jump is last or any(self._code.same_place(edge, side) for side in sides)):
            self._cancel()

    def _leave_loop(self, frame: FrameType, loop: bytecode.Instruction) -> None:
        self._cancel()
        slot, index = self._code.top_slot(loop.offset), None
        if sys.version_info >= (3, 15):  # A loop keeps a builtin sequence and its index, or an iterator and nothing.
            slot, index = slot - 1, _frames.peek(frame, slot, None)
        if _is_exhausted(_frames.peek(frame, slot, None), index):
            self._progress.fail("the loop has no more items there, so it has no other side; flip an earlier hit")
        self._progress.begin()
        expressions.release([_frames.exchange(frame, slot, iter(()) if index is None else ())])
        self._progress.done()


def _is_exhausted(source: Any, index: int | None) -> bool:
    """Whether a loop is known to have no more items. None of the program's code runs."""
    if index is not None:
        return index >= len(source)
    kind = type(source)
    remaining = None if kind.__flags__ & _HEAP_TYPE else getattr(kind, "__length_hint__", None)
    return remaining is not None and remaining(source) == 0
