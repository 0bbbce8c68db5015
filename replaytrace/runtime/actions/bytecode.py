"""Reading a code object's instructions without `dis`, which the traced process may not import."""

from __future__ import annotations

from replaytrace.runtime import _frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType

OP = _frames.OPCODES


def _group(*names: str) -> frozenset[int]:
    return frozenset(OP[name] for name in names)


CALLS = _group("CALL", "CALL_KW", "CALL_FUNCTION_EX")
CONDITIONAL = _group("POP_JUMP_IF_FALSE", "POP_JUMP_IF_TRUE", "POP_JUMP_IF_NONE", "POP_JUMP_IF_NOT_NONE")
RETURNS = _group("RETURN_VALUE", "RETURN_CONST")
BACKWARD = _group("JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
UNCONDITIONAL = BACKWARD | _group("JUMP_FORWARD")
# What the compiler puts between a jump and the place that it stands for.
FILLERS = _group("NOP", "NOT_TAKEN", "POP_TOP", "EXTENDED_ARG")
_ENDS = RETURNS | _group("RAISE_VARARGS", "RERAISE")
_JUMPS = CONDITIONAL | UNCONDITIONAL | _group("FOR_ITER", "SEND")


class Instruction:
    __slots__ = ("argument", "begin", "end", "line", "next", "offset", "op", "target")

    def __init__(self, offset: int, op: int, argument: int, after: int, position: tuple[int | None, ...]) -> None:
        self.offset = offset
        self.op = op
        self.argument = argument
        self.next = None if op in _ENDS or op in UNCONDITIONAL else after
        self.target = after + argument * (-2 if op in BACKWARD else 2) if op in _JUMPS else None
        line, last_line, column, last_column = position
        self.line = line or 0
        self.begin = (self.line, column or 0)
        self.end = (last_line or 0, last_column or 0)


class Bytecode:
    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.at: dict[int, Instruction] = {}
        raw = code.co_code
        positions = list(code.co_positions())
        offset = extended = 0
        while offset < len(raw):
            op, argument = raw[offset], raw[offset + 1] | extended
            extended = argument << 8 if op == OP["EXTENDED_ARG"] else 0
            after = offset + 2
            while after < len(raw) and raw[after] == 0:  # An inline cache.
                after += 2
            self.at[offset] = Instruction(offset, op, argument, after, positions[offset // 2])
            offset = after
        self._depths: dict[int, int] = {}

    def top_slot(self, offset: int) -> int:
        """The frame's slot that is on top of the value stack just before this instruction runs."""
        return len(_frames.slot_names(self.code)) + self.depths()[offset] - 1

    def depths(self) -> dict[int, int]:
        """The depth of the value stack before each instruction. A running frame does not store it before 3.14."""
        pending = [] if self._depths else [(0, 0), *self._handlers()]
        while pending:
            offset, depth = pending.pop()
            if offset in self._depths or offset not in self.at:
                continue
            self._depths[offset] = depth
            here = self.at[offset]
            if here.op == OP["RETURN_GENERATOR"]:  # The first `send` pushes its value.
                pending.append((offset + 2, depth + 1))
                continue
            for successor, jumps in ((here.next, False), (here.target, True)):
                if successor is not None:
                    pending.append((successor, depth + _frames.stack_effect(here.op, here.argument, jumps)))
        return self._depths

    def _handlers(self) -> list[tuple[int, int]]:
        numbers = []
        number = 0
        for byte in self.code.co_exceptiontable:
            number = number << 6 | byte & 63
            if not byte & 64:
                numbers.append(number)
                number = 0
        # An entry is start, length, target, and the depth with a bit that says whether an offset is pushed too.
        return [
            (target * 2, (depth >> 1) + (depth & 1) + 1)
            for target, depth in zip(numbers[2::4], numbers[3::4], strict=True)
        ]

    def landing(self, offset: int) -> Instruction:
        """The first instruction from here on that does anything."""
        here = self.at[offset]
        for _ in self.at:  # `while True: pass` jumps for ever.
            onward = here.target if here.op in UNCONDITIONAL else here.next if here.op in FILLERS else None
            if onward is None:
                break
            here = self.at[onward]
        return here

    def same_place(self, one: int, other: int) -> bool:
        """Whether two offsets lead to the same code. The compiler copies short endings, such as `return None`."""
        for _ in range(12):
            first, second = self.landing(one), self.landing(other)
            if first is second:
                return True
            if (first.op, first.argument) != (second.op, second.argument) or first.target is not None:
                return False
            if first.next is None or second.next is None:
                return True
            one, other = first.next, second.next
        return False


_read: dict[int, Bytecode] = {}


def read(code: CodeType) -> Bytecode:
    """Return a code object's instructions, which are decoded once and kept."""
    if id(code) not in _read:
        _read[id(code)] = Bytecode(code)
    return _read[id(code)]
