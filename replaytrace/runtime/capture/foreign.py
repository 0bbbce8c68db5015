"""Handles the addresses in ctypes that differ in a rerun: a library's handle, C functions, and a thread's ident."""

from __future__ import annotations

import sys

from replaytrace.runtime import _native
from replaytrace.runtime.capture import threads
from replaytrace.runtime.core import hooks, session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_TAKING_AN_IDENT = frozenset(
    (
        *("PyThreadState_SetAsyncExc", "pthread_getname_np", "pthread_setname_np", "pthread_getattr_np"),
        *("pthread_getaffinity_np", "pthread_setaffinity_np", "pthread_getschedparam", "pthread_setschedparam"),
        *("pthread_setschedprio", "pthread_getcpuclockid"),
    )
)


def _handle(library: Any) -> Any:
    kept = vars(library).get("_handle", 0)
    return kept() if callable(kept) else kept


def _keep_handle(library: Any, handle: Any) -> None:
    """It is kept inside a method, where the steps do not show it. They would otherwise differ in every replay."""
    vars(library)["_handle"] = handle.__index__ if type(handle) is int else handle


def _unlist_addresses(module: Any) -> None:
    """Serve `_memmove_addr` and its like only by name, so that code which scans every module does not meet them."""
    names, unlisted = vars(module), type(sys)(module.__name__)
    for name in [name for name in names if name.endswith("_addr") or name == "__getattr__"]:
        setattr(unlisted, name, names.pop(name))
    names["__getattr__"] = unlisted.__getattribute__


def install(ctypes: Any) -> None:
    """Keep addresses out of the steps, and translate the thread idents that go to C."""

    def translated(ident: Any) -> Any:
        """The program knows a thread by its recorded ident. trio, for one, hands that to C to name the thread."""
        if isinstance(ident, (ctypes.c_long, ctypes.c_ulong, ctypes.c_void_p)):
            return type(ident)(translated(ident.value))
        return threads.real_idents.get(ident, ident) if type(ident) is int else ident

    def call(real: Callable[..., Any], function: Any, /, *args: Any) -> Any:
        return _native.call_caller(real, function, *map(translated, args[:1]), *args[1:])

    def look_up(real: Callable[..., Any], library: Any, name: Any) -> Any:
        function = _native.call_caller(real, library, name)
        if type(name) is str and name in _TAKING_AN_IDENT:
            kind: Any = type(function)
            kept = {"_flags_": kind._flags_, "_restype_": kind._restype_, "__module__": kind.__module__}
            function.__class__ = kind.__class__(kind.__name__, (kind,), kept)
            hooks.wrap(type(function), "__call__", call)
        return function

    hooks.wrap(ctypes.CDLL, "__getitem__", look_up)
    ctypes.CDLL._handle = property(_handle, _keep_handle)
    _keep_handle(ctypes.pythonapi, _handle(ctypes.pythonapi))
    if session.recorded_since(2):
        _unlist_addresses(ctypes)
        _unlist_addresses(sys.modules["_ctypes"])
