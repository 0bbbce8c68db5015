"""Hooks what `_native.swap` cannot: modules as they load, and functions written in Python."""

from __future__ import annotations

import sys

from replaytrace.runtime import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_METHOD = type((lambda: None).__get__(0))
_FROZEN = ""  # the key that marks a frozen struct sequence

_waiting: dict[str, list[Callable[[Any], object]]] = {}
on_extension: list[Callable[[], object]] = []


def load_privately(name: str) -> Any:
    """A copy of a C module, or None. Whether the program finds it loaded must not depend on us."""
    bootstrap = sys.modules["_frozen_importlib"]
    spec = bootstrap._find_spec(name, None)
    if spec is None:
        return None
    module = bootstrap.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def find_loaded(module: str, qualname: str) -> Any:
    """Return what a loaded module holds under a dotted name, or None. Nothing is imported."""
    found = sys.modules.get(module)
    for part in qualname.split("."):
        found = getattr(found, part, None)
    return found


def on_import(name: str, callback: Callable[[Any], object]) -> None:
    """Call back with the module, now if it is loaded, and whenever it is loaded afresh."""
    _waiting.setdefault(name, []).append(callback)
    if name in sys.modules:
        callback(sys.modules[name])


def swap_all(owner: Any, handlers: dict[str, Callable[..., Any]]) -> None:
    """Hook each of these C functions of a module or a type with `_native.swap`, skipping those that it lacks here."""
    for name, handler in handlers.items():
        if name in vars(owner):
            _native.swap(owner, name, handler)


def wrap(owner: Any, name: str, handler: Callable[..., Any]) -> None:
    """Send calls of a Python function to `handler(real, ...)` in runtime mode. No frame of ours shows."""
    entry = wrapped(getattr(owner, name), handler)
    setattr(owner, name, _native.as_method(entry) if isinstance(owner, type) else entry)


def wrapped(real: Callable[..., Any], handler: Callable[..., Any]) -> Any:
    """Return a callable that calls `handler(real, ...)` in runtime mode."""
    return _METHOD(_METHOD(_native.call_runtime, handler), real)


def _load(real: Callable[[Any], Any], spec: Any) -> Any:
    module = _native.call_caller(real, spec)
    if type(spec.origin) is str and spec.origin.endswith(".so"):
        _native.annotate("module", {"name": spec.name, "file": spec.origin})
        for refresh in on_extension:
            refresh()
    for callback in _waiting.get(spec.name, ()):
        callback(module)
    return module


def install() -> None:
    """Hook the import system, so that the callbacks of `on_import` run."""
    wrap(sys.modules["_frozen_importlib"], "_load_unlocked", _load)


def freeze(value: Any) -> Any:
    """A struct sequence, such as a stat result, as plain data. Anything else stays as it is."""
    if not hasattr(value, "n_sequence_fields"):
        return value
    kind, (fields, extra) = value.__reduce__()
    return {_FROZEN: (kind.__module__, kind.__name__, fields, extra)}


def thaw(data: Any) -> Any:
    """Rebuild a struct sequence from what `freeze` made. Anything else stays as it is."""
    if type(data) is not dict or _FROZEN not in data:
        return data
    module, name, fields, extra = data[_FROZEN]
    return getattr(sys.modules[{"os": "posix", "signal": "_signal"}.get(module, module)], name)(fields, extra)
