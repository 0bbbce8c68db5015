"""Reports whole copies of the arguments and results of chosen calls. `engine.copies` turns them into objects."""

from __future__ import annotations

import sys

from replaytrace.runtime import _native
from replaytrace.runtime.actions import display, stops
from replaytrace.runtime.core import session
from replaytrace.runtime.core.monitoring import take_tool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

    from replaytrace.wire.actions import Copies

MAX_ITEMS = 1_000_000
MAX_DEPTH = 50
_PLAIN = frozenset(map(id, (type(None), bool, int, float, str, bytes)))
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_BY_TEXT = {
    *(("builtins", "complex"), ("decimal", "Decimal"), ("fractions", "Fraction"), ("uuid", "UUID")),
    *(("datetime", "date"), ("datetime", "time"), ("datetime", "datetime")),
    *(("pathlib", "PosixPath"), ("pathlib", "PurePosixPath")),
}


def install(action: Copies) -> None:
    """`calls` holds a call id and the names of the arguments wanted, for each call in order."""
    monitoring = sys.monitoring
    upcoming = iter(action["calls"])
    running: dict[int, int] = {}
    held: dict[int, dict[str, object]] = {}
    unfinished = len(action["calls"])
    tool = take_tool("replaytrace copies")
    if tool is None:
        session.stop("inconclusive", "no sys.monitoring tool id is free")

    def advance() -> None:
        call, names = next(upcoming, (None, ()))
        if call is not None:
            stops.at(call, None, lambda frame: enter(frame, call, names))

    def enter(frame: FrameType, call: int, names: tuple[str, ...]) -> None:
        variables, copier = frame.f_locals, _Copier()
        session.report({"call": call, "arguments": {name: copier.copy(variables[name]) for name in names}})
        running[id(frame)] = call
        if action["after"]:
            held[call] = {name: variables[name] for name in names}
        monitoring.set_local_events(tool, frame.f_code, monitoring.events.PY_RETURN)
        advance()

    def leave(frame: FrameType, value: object) -> None:
        nonlocal unfinished
        call = running.pop(id(frame), None)
        if call is None:
            return
        if action["results"]:
            after = {name: _Copier().copy(argument) for name, argument in held.pop(call, {}).items()}
            session.report({"call": call, "result": _Copier().copy(value), "after": after})
        unfinished -= 1
        if not unfinished:
            session.stop("done", "every call was copied")

    def event(code: CodeType, offset: int, value: object) -> None:
        _native.call_runtime(leave, sys._getframe(1), value)

    monitoring.register_callback(tool, monitoring.events.PY_RETURN, event)
    monitoring.register_callback(tool, monitoring.events.PY_UNWIND, event)
    monitoring.set_events(tool, monitoring.events.PY_UNWIND)
    advance()


class _Copier:
    """A copy is a plain scalar, `("again", n)` for the nth object met, or kind, module, name, content, attributes."""

    def __init__(self) -> None:
        self._numbers: dict[int, int] = {}
        self._met: list[object] = []  # Keeps temporary objects, whose addresses would be used again.
        self._room = MAX_ITEMS

    def copy(self, value: Any, depth: int = 0) -> Any:
        """Return the value as plain data."""
        self._room -= 1
        kind = type(value)
        if id(kind) in _PLAIN:
            return value
        if id(value) in self._numbers:
            return "again", self._numbers[id(value)]
        self._numbers[id(value)] = len(self._met)
        self._met.append(value)
        module, name = str(kind.__module__), kind.__qualname__
        form, content = _take_apart(value) if depth < MAX_DEPTH else ("opaque", ())
        if len(content) > self._room:
            form, content = "opaque", ()
        items = [self.copy(item, depth + 1) for item in content]
        stored = display.attributes(value) if form in ("instance", "exception") else {}
        return form, module, name, items, {key: self.copy(item, depth + 1) for key, item in stored.items()}


def _take_apart(value: Any) -> tuple[str, tuple[Any, ...]]:
    """Only methods of the standard library and numpy are called, never the program's."""
    kind = type(value)
    family = [(str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__]
    if ("enum", "Enum") in family:
        return "enum", (value._name_, value._value_)
    if family[0] in _BY_TEXT:
        zone = type(getattr(value, "tzinfo", None)).__module__
        return ("text", (str(value),)) if zone in ("builtins", "datetime", "zoneinfo") else ("opaque", ())
    if family[0] == ("datetime", "timedelta"):
        return "timedelta", (value.days, value.seconds, value.microseconds)
    if kind is range:
        return "range", (value.start, value.stop, value.step)
    if family[0][0] == "numpy" and (("numpy", "generic") in family or family[0][1] == "ndarray"):
        fits = value.size <= MAX_ITEMS and value.dtype.kind in "biufcSU"
        return ("numpy", (value.dtype.str, value.tolist(), family[0][1] == "ndarray")) if fits else ("opaque", ())
    if issubclass(kind, dict):
        pairs = value.items() if family[0] == ("collections", "OrderedDict") else dict.items(value)
        return "dict", tuple([part for pair in pairs for part in pair])
    if issubclass(kind, display.FROZENDICT):
        return "frozendict", tuple([part for pair in display.pairs(value) for part in pair])
    if issubclass(kind, tuple) and type(getattr(kind, "_fields", None)) is tuple:
        return "namedtuple", (kind._fields, *tuple.__iter__(value))  # type: ignore[attr-defined]
    bases: tuple[Any, ...] = (list, tuple, set, frozenset, bytearray)
    for base in bases:
        if issubclass(kind, base):
            return base.__name__, tuple(base.__iter__(value))
    if family[0] == ("collections", "deque"):
        return "deque", (value.maxlen, *value)
    if issubclass(kind, BaseException):
        return "exception", value.args
    for base, convert in (int, int.__int__), (float, float.__float__), (str, str.__str__), (bytes, bytes.__bytes__):
        if issubclass(kind, base):
            return "scalar", (convert(value),)
    # An object with a base class written in C keeps state that its attributes do not show.
    if all(base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE for base in kind.__mro__[:-1]):
        return "instance", ()
    return "opaque", ()
