"""Keeps what differs between the memory of a recording and of its replay away from recorded code.

That is a buffer which nobody has cleared, and the interpreter's and the runtime's own objects in `gc.get_objects()`.
"""

from __future__ import annotations

import _io
import sys

from replaytrace.runtime import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_CLEARED = 1 << 16  # bytes; a step's preview is much shorter
_CONTAINERS = (dict, list, tuple, set, frozenset)
# Objects of these modules' types are listed only if the program's data holds them.
_INTERNAL = frozenset(
    (
        *("builtins", "weakref", "_weakrefset", "_abc", "_io", "_thread", "os", "posix", "sys", "codecs", "encodings"),
        *("_frozen_importlib", "_frozen_importlib_external", "importlib", "zipimport", "_sitebuiltins", "ast"),
        *("replaytrace", "_distutils_hack", "_virtualenv", "__future__"),
    )
)
_RUNNING = ("generator", "coroutine", "async_generator")
_module_of = vars(type)["__module__"].__get__
_name_of = vars(type)["__qualname__"].__get__


class _Clearing(_io._RawIOBase):
    """Clears the buffer that `RawIOBase.read` allocates, and passes it on to the program's `readinto`."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def readinto(self, buffer: Any) -> Any:
        count = min(len(buffer), _CLEARED)
        buffer[:count] = bytes(count)
        return _native.call_program(_native.call_program(getattr, self.stream, "readinto"), buffer)


def _read(real: Callable[..., Any], stream: Any, size: Any = -1, /) -> Any:
    if isinstance(size, int) and size > 0:
        return real(_Clearing(stream), size)
    return _native.call_original(real, stream, size)


def _full_name(kind: type) -> tuple[str, str]:
    try:
        module = _module_of(kind)
    except AttributeError:
        module = ""
    return module if type(module) is str else "", _name_of(kind)


def _is_always_listed(module: str, name: str) -> bool:
    is_function = name == "cython_function_or_method"
    return name in _RUNNING or not (is_function or module.partition(".")[0] in _INTERNAL)


def _held_by_program(gc: Any, objects: list[Any], names: dict[int, tuple[str, str]]) -> set[int]:
    """Return the ids of what recorded modules, frames and instances hold, directly or through plain containers."""
    files = {code.co_filename for code in _native.codes()}
    modules = {name: vars(one) for name, one in sys.modules.items() if type(one) is type(sys) and type(name) is str}
    modules = {
        name: space for name, space in modules.items() if type(at := space.get("__file__")) is str and at in files
    }
    waiting = [value for space in modules.values() for name, value in space.items() if str(name)[:2] != "__"]
    waiting += gc.get_referents(*[one for one in objects if names[id(type(one))][0] in modules])
    frame = _native.program_frame()
    while frame and sys.version_info >= (3, 13):  # Before, reading a frame's locals keeps them alive.
        if _native.in_scope(frame.f_code) and frame.f_locals is not frame.f_globals:
            waiting += frame.f_locals.values()
        frame = frame.f_back
    held = set()
    while waiting:
        one = waiting.pop()
        if id(one) not in held:
            held.add(id(one))
            if any(type(one) is kind for kind in _CONTAINERS):
                waiting += gc.get_referents(one)
    return held


def _program_objects(gc: Any, objects: list[Any]) -> list[Any]:
    """Return the objects that a replay is sure to have as well, grouped by type."""
    names = {key: _full_name(kind) for key, kind in {id(type(one)): type(one) for one in objects}.items()}
    listed = {key for key, name in names.items() if _is_always_listed(*name)}
    held = _held_by_program(gc, objects, names)
    kept = [one for one in objects if id(one) in held or (id(type(one)) in listed and not issubclass(type(one), type))]
    return sorted(kept, key=lambda one: names[id(type(one))])


def install(gc: Any) -> None:
    """Hook `RawIOBase.read` and `gc.get_objects`."""

    def get_objects(real: Callable[..., list[Any]], *args: Any, **kwargs: Any) -> list[Any]:
        objects, caller = real(*args, **kwargs), _native.program_frame()
        return _program_objects(gc, objects) if caller and _native.in_scope(caller.f_code) else objects

    _native.swap(_io._RawIOBase, "read", _read)
    _native.swap(gc, "get_objects", get_objects)
