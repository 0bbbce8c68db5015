"""Exceptions as plain data. Nothing here runs the program's code."""

from __future__ import annotations

from replaytrace.runtime import _native
from replaytrace.runtime.core import hooks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PLAIN = (str, int, float, bytes, bool, type(None))
_SLOT: object = type(BaseException.__init__)
_MISTAKES = (KeyError, IndexError, AttributeError, NameError, UnboundLocalError, ZeroDivisionError)
_RAISE = compile("raise", "", "exec").co_code[-2]
_FIELDS = ("errno", "strerror", "filename", "filename2", "characters_written")


def _is_plain(value: object, levels: int = 3) -> bool:
    if type(value) is tuple or type(value) is list:
        return levels > 0 and all(_is_plain(item, levels - 1) for item in value)
    return any(type(value) is kind for kind in _PLAIN)


def _arguments(error: BaseException) -> tuple[Any, ...]:
    given: tuple[Any, ...] = vars(BaseException)["args"].__get__(error)
    return tuple([item if _is_plain(item) else f"<{type(item).__qualname__}>" for item in given])


def encode(error: BaseException) -> tuple[str, str, tuple[Any, ...], dict[str, Any]]:
    """Return the module and name of the type, the arguments, and the attributes that are plain data."""
    attributes = dict(vars(error))
    if isinstance(error, OSError):
        attributes |= {name: value for name in _FIELDS if (value := getattr(error, name, None)) is not None}
    plain = {name: value for name, value in attributes.items() if _is_plain(value)}
    return type(error).__module__, type(error).__qualname__, _arguments(error), plain


def decode(data: tuple[str, str, tuple[Any, ...], dict[str, Any]]) -> BaseException:
    """Rebuild an exception from what `encode` made. A type that is not loaded gets a stand-in of its name."""
    module, qualname, arguments, attributes = data
    kind = hooks.find_loaded(module, qualname) or hooks.find_loaded("_" + module, qualname)
    if kind is None and module == "builtins":  # The interpreter is shutting down, and has emptied `sys.modules`.
        kind = globals()["__builtins__"].get(qualname)
    if not (isinstance(kind, type) and issubclass(kind, BaseException)):
        kind = type(qualname, (Exception,), {"__module__": module})
    error: BaseException = kind.__new__(kind, *arguments)
    error.args = arguments
    if type(kind.__init__) is _SLOT:
        try:  # noqa: SIM105 - contextlib is not ours to import
            kind.__init__(error, *arguments)
        except TypeError:
            pass  # One of its arguments was not plain data.
    for name, value in attributes.items():
        setattr(error, name, value)
    return error


def describe(error: BaseException) -> dict[str, Any]:
    """Return the fields that the `uncaught` and `test` annotations share."""
    arguments = _arguments(error)
    if type(type(error).__str__) is _SLOT and _is_plain(vars(BaseException)["args"].__get__(error)):
        message = str(error)
    else:
        message = ", ".join(map(str, arguments))
    frames = []
    entry = error.__traceback__
    while entry:
        frames.append((entry.tb_frame.f_code.co_filename, entry.tb_lineno, entry.tb_frame.f_code.co_qualname))
        entry = entry.tb_next
    return {
        "type": type(error).__qualname__,
        "message": message[:4000],
        "step": _native.origin_step(error),
        "traceback": frames[-100:],
    }


def as_our_bug(error: BaseException) -> str | None:
    """Describe an exception if it shows a mistake in the runtime itself, and otherwise return None.

    The runtime raises errors for the program with `raise`. A look-up that fails in its own code is never meant.
    """
    entry = error.__traceback__
    while entry and entry.tb_next:
        entry = entry.tb_next
    if entry is None or type(error) not in _MISTAKES or entry.tb_frame.f_builtins is not globals()["__builtins__"]:
        return None
    code = entry.tb_frame.f_code
    if code.co_code[entry.tb_lasti] == _RAISE:
        return None
    return f"{error!r} at {code.co_filename.rpartition('/replaytrace/')[2]}:{entry.tb_lineno}"


def annotate_uncaught(error: BaseException) -> None:
    """Log that this exception has ended the current thread."""
    _native.hide_frames(error)
    _native.annotate("uncaught", {**describe(error), "thread": _native.thread_number()})
