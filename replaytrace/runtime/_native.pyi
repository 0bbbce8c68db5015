"""The compiled core of the traced process.

Code is either the program's or the runtime's. In *runtime mode* swapped functions act as the originals,
nothing is recorded, `id()` is the real address, and no other thread takes over unless the runtime lets it.
"""

from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeVar

_T = TypeVar("_T")

def pack(value: object) -> bytes:
    """Encode None, bool, int, float, str, bytes-like, tuple, list and dict; anything else is a TypeError."""

def unpack(data: bytes) -> Any: ...
def swap(owner: object, name: str, handler: Callable[..., Any]) -> None:
    """Send the program's calls of a C function, method or slot to `handler(real, *args, **kwargs)`.

    `owner` is a module or a type. `name` is a function, method or class method, or one of `__init__`, `__new__`
    and `__next__`. The handler runs in runtime mode, and gets `self` or the class as its first argument after `real`.
    """

def blocking(function: Callable[..., _T], /, *args: Any, **kwargs: Any) -> _T:
    """Call a C function that may block, letting other threads and signal handlers run meanwhile."""

def call_hidden(function: Callable[..., _T], /, *args: Any, **kwargs: Any) -> _T:
    """Call in runtime mode with the runtime's frames hidden, so that warnings name the program's line."""

def call_program(function: Callable[..., _T], /, *args: Any, **kwargs: Any) -> _T:
    """Call back into the program: it is recorded, its inputs are intercepted, and our frames are hidden."""

def call_runtime(function: Callable[..., _T], /, *args: Any, **kwargs: Any) -> _T:
    """Enter runtime mode for one call. Wrap any callback that the program or sys.monitoring will invoke."""

def program_frame() -> FrameType | None:
    """The innermost frame of the program."""

def step() -> int:
    """The number of the current step; -1 before the first."""

def stop_at(step: int, callback: Callable[[FrameType], object] | None) -> None:
    """Call back once, in runtime mode, as that step begins, with its frame. An exception goes to the program."""

def watch_instructions(code: CodeType, callback: Callable[[CodeType, int], object] | None) -> None:
    """Call back, in runtime mode, before each instruction of a recorded code object. It may return DISABLE."""

def refresh() -> None:
    """Record the variables of every frame of this thread anew, after a probe changed some."""

def in_scope(code: CodeType) -> bool: ...
def object_id(value: object) -> int | None:
    """The id that the log gives this mutable object, if it has met it."""

def origin_step(error: BaseException) -> int:
    """The step at which recorded code first met this exception, or -1."""

def limit_steps(last: int) -> None:
    """Stop the run with reason `budget` when it passes that step."""
