"""Reads and changes a running frame, and tells which frame made an object.

A frame's slots are its locals, in the order of `slot_names`, then its stack.
"""

from collections.abc import Callable, MutableMapping
from types import CodeType, FrameType
from typing import Any

OPCODES: dict[str, int]

def slot_names(code: CodeType) -> tuple[str, ...]:
    """Return the names of a code object's local, cell and free variables, in the order of their slots."""

def peek(frame: FrameType, slot: int, empty: object) -> Any:
    """Return what a slot holds, or `empty`. A slot of the value stack must be in use."""

def exchange(frame: FrameType, slot: int, value: object) -> Any:
    """Put a value in a slot, and return what the slot held."""

def namespace(frame: FrameType) -> MutableMapping[str, Any] | None:
    """Return the mapping in which a module or class body keeps its variables."""

def stack_effect(opcode: int, argument: int, jump: bool) -> int:
    """Return by how much an instruction changes the depth of the value stack, as `dis.stack_effect` does."""

def stand_in(outcome: object, raises: bool) -> Callable[..., Any]:
    """A function that takes any arguments, and returns or raises `outcome`."""

def substitute(name: str, choose: Callable[[CodeType], CodeType | None] | None) -> None:
    """Until called with None, let `choose` give other code for each frame of that qualified name about to begin.

    The other code must have the same slots and the same instructions up to its RESUME, and needs one stack slot.
    """

def trace_allocations(files: frozenset[str], builtins: object) -> None:
    """From now on, note where each object is made: in one of `files` if it can be, and never under `builtins`."""

def allocation_site(value: object) -> tuple[CodeType, int] | None:
    """The code and the offset that made an object, if that was after `trace_allocations`."""

def die_after(seconds: float) -> None:
    """End this process with SIGALRM after that many seconds. Each call replaces the last, and zero cancels it."""
