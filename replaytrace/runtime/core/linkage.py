"""Redirects the calls that native libraries make to libc, OpenSSL or each other, by patching the linker's table.

    def clock_gettime(real, clock, place):
        linkage.write(place, ...)
        return 0

    linkage.on_library(lambda path: linkage.redirect(path, {"clock_gettime": ("i:ip", clock_gettime)}))

A signature has a letter for the result, a colon, and a letter for each argument:

    i, l   an int, a long. As a result, -1 means failure: `real` raises OSError, and a handler may raise it too
    n, p   an int, a pointer or long. As a result, it is passed on as it is
    s      a C string, as bytes or None

A handler runs in runtime mode, with the GIL and the run lock, and only for calls that the program's own threads make.
Calls from threads that native code made, and calls from within the runtime, go straight to the real function. So does
the call of a handler that returns None. `real` takes ints, None, bytes and bytearrays.

A library that had released the GIL gives the run lock back after each handler. With `!` after the result's letter it
keeps the lock, which suits a library that does little between its calls and shares state with other threads.
"""

from __future__ import annotations

import sys

from replaytrace.runtime import _native, _objects
from replaytrace.runtime.core import hooks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    # A signature and its handler; or the address of a C function that replaces the import on every thread.
    Target = tuple[str, Callable[..., int | None]] | int

_C_LIBRARY = ("libc.", "libc-", "ld-", "libpthread", "libdl", "libm.", "librt", "libpython", "libasan", "libubsan")

read, write, read_int, write_int = _objects.read, _objects.write, _objects.read_int, _objects.write_int

_libraries: dict[str, None] = {}
_callbacks: list[Callable[[str], object]] = []


def on_library(callback: Callable[[str], object]) -> None:
    """Call back with the path of each shared library, now for those that are loaded and later for each new one.

    The C library and Python's own are left out. An extension module is seen before its body runs.
    """
    if not _callbacks:
        _native.swap(sys.modules["_imp"], "create_dynamic", _load)
        hooks.on_import("_ctypes", lambda module: _native.swap(module, "dlopen", _load))
        _find_new()
    _callbacks.append(callback)
    for path in list(_libraries):
        callback(path)


def _load(real: Callable[..., Any], *arguments: Any) -> Any:
    loaded = _native.call_original(real, *arguments)
    _find_new()
    return loaded


def _find_new() -> None:
    for path in _native.new_libraries():
        if path not in _libraries and not file_name(path).startswith(_C_LIBRARY):
            _libraries[path] = None
            for callback in _callbacks:
                callback(path)


def file_name(path: str) -> str:
    """Return the last part of a library's path."""
    return path.rpartition("/")[2]


def redirect(library: str, targets: dict[str, Target]) -> None:
    """Send a library's calls of these functions to their targets. Names that it does not call are skipped.

    If a function is redirected twice, the later handler is called first, and the earlier target is its `real`.
    """
    _native.redirect_calls(library, targets)


def function(wanted: str | int, result: str, library: str = "") -> Callable[..., Any]:
    """Return the C function at an address, or the one that a library finds by a name. `result` is a letter."""
    return _native.c_function(library, wanted, result)
