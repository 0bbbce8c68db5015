"""Hashes, addresses and the process id. csrc/recorder/identity.c does the work."""

from __future__ import annotations

import posix
import sys

from replaytrace.runtime import _native
from replaytrace.runtime.core import hooks, linkage, session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Types whose repr shows an address, by the name of the type or by the module that brings it.
_BUILTIN = frozenset(
    (
        *("object", "function", "generator", "coroutine", "async_generator", "code", "cell", "frame", "memoryview"),
        *("builtin_function_or_method", "method-wrapper", "ReferenceType", "ProxyType", "CallableProxyType"),
        *("lock", "RLock", "ContextVar", "Token", "PyCapsule"),
    )
)
_BY_MODULE = {"_hashlib": ("HASH", "HMAC"), "_ctypes": ("CFuncPtr",)}
_SINCE_FORMAT_2 = {"_elementtree": ("Element",), "_ctypes": ("_SimpleCData",)}


def install(gc: Any) -> None:
    """Make default hashes, `id()`, the addresses in reprs and `os.getpid()` repeat in a rerun."""
    _native.replace_hashes(session.start["seed"], gc.get_objects(), session.start.get("format", 1))
    _native.swap_native(sys.modules["builtins"], "id", "id")
    kinds: list[type] = [object, *object.__subclasses__()]
    for kind in kinds:
        is_native = type(vars(kind).get("__repr__")) is type(object.__repr__)
        if is_native and kind.__name__ in _BUILTIN:
            _native.swap_native(kind, "__repr__", "repr")
    _hook_reprs(_BY_MODULE)
    if session.recorded_since(2):
        _hook_reprs(_SINCE_FORMAT_2)
        linkage.on_library(_hook_extension)
    _native.swap(posix, "getpid", lambda real: session.pid)


def _hook_reprs(types: dict[str, Any]) -> None:
    def hook(module: Any) -> None:
        for name in types[module.__name__]:
            _native.swap_native(getattr(module, name), "__repr__", "repr")

    for module in types:
        hooks.on_import(module, hook)


def _hook_extension(path: str) -> None:
    """The standard library's modules are hooked by type instead, since another build may have them built in."""
    if "/lib-dynload/" not in path:
        linkage.redirect(path, {"PyUnicode_FromFormat": _native.address_formatter()})
