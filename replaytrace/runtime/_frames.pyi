"""Changing a running frame. A frame's slots are its locals, in the order of `slot_names`, and then its value stack."""

from collections.abc import Callable, MutableMapping
from types import CodeType, FrameType
from typing import Any

OPCODES: dict[str, int]

def slot_names(code: CodeType) -> tuple[str, ...]: ...
def peek(frame: FrameType, slot: int, empty: object) -> Any:
    """What a slot holds, or `empty`. A slot of the value stack must be in use."""

def exchange(frame: FrameType, slot: int, value: object) -> Any:
    """Fill a slot, and give what it held."""

def namespace(frame: FrameType) -> MutableMapping[str, Any] | None:
    """Where a module or class body keeps its variables."""

def stack_effect(opcode: int, argument: int, jump: bool) -> int: ...
def stand_in(outcome: object, raises: bool) -> Callable[..., Any]:
    """A function that takes any arguments, and returns or raises `outcome`."""

def substitute(name: str, choose: Callable[[CodeType], CodeType | None] | None) -> None:
    """Until called with None, let `choose` give other code for each frame of that qualified name about to begin.

    The other code must have the same slots and the same instructions up to its RESUME, and needs one stack slot.
    """

def die_after(seconds: float) -> None:
    """End this process with SIGALRM unless it calls again in time. Zero calls it off."""
