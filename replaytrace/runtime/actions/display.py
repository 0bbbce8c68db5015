"""Turning live values into bounded text. The text is that of `repr`, except for instances that have none."""

from __future__ import annotations

import sys

from replaytrace.runtime import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

MAX_DEPTH = 40
CHILD_WIDTH = 300
SCALARS = (type(None), bool, int, float, complex, str, bytes)
_Member: Any = type(type(lambda: None).__dict__["__globals__"])
_LEAVES: Any = (type, type(_native), type(lambda: None), type(len), type((lambda: None).__get__(0)), *SCALARS)
FROZENDICT: Any = frozendict if sys.version_info >= (3, 15) else dict  # type: ignore[name-defined]  # noqa: F821
_HEAP_TYPE = 1 << 9


class _Full(Exception):
    pass


class _Writer:
    def __init__(self, width: int, cautious: bool) -> None:
        self.parts: list[str] = []
        self.cut = False
        self._room = width
        self._cautious = cautious
        self._open: list[int] = []

    def put(self, text: str) -> None:
        """Add text, and raise `_Full` once there is no more room."""
        self.parts.append(text[: self._room])
        if len(text) > self._room:
            raise _Full
        self._room -= len(text)

    def value(self, value: Any) -> None:
        """Add the text of a value."""
        kind = type(value)
        method: object = kind.__repr__
        if kind is str or kind is bytes:
            self.put(repr(value[: self._room + 1]))
        elif kind is int and value.bit_length() > 14_000:
            self.cut = True
            self.put(f"<int of {value.bit_length()} bits…>")
        elif any(kind is scalar for scalar in SCALARS):
            self.put(repr(value))
        elif method is list.__repr__:
            self._nested(value, "[", (("", item) for item in list.__iter__(value)), "]")
        elif method is tuple.__repr__:
            close = ",)" if tuple.__len__(value) == 1 else ")"
            self._nested(value, "(", (("", item) for item in tuple.__iter__(value)), close)
        elif method is dict.__repr__:
            self._nested(value, "{", self._pairs(value), "}")
        elif method is FROZENDICT.__repr__ and FROZENDICT.__len__(value):
            self._nested(value, kind.__name__ + "({", self._pairs(value), "})")
        elif (kind is set or kind is frozenset) and value:
            edges = ("{", "}") if kind is set else ("frozenset({", "})")
            self._nested(value, edges[0], (("", item) for item in value), edges[1])
        elif self._cautious or (method is object.__repr__ and kind.__flags__ & _HEAP_TYPE):
            self._attributes(value)
        else:
            try:
                text = _native.call_program(repr, value)
            except BaseException as error:
                self._attributes(value)
                text = f" <its repr raised {type(error).__name__}>"
            self.put(str.__str__(text))

    def _pairs(self, mapping: dict[Any, Any]) -> Iterator[tuple[str, Any]]:
        for index, (key, value) in enumerate(pairs(mapping)):
            self.put(", " if index else "")
            self.value(key)
            yield ": ", value

    def _attributes(self, value: object) -> None:
        self._nested(value, f"{type(value).__name__}(", ((f"{n}=", v) for n, v in attributes(value).items()), ")")

    def _nested(self, owner: object, start: str, items: Iterable[tuple[str, Any]], close: str) -> None:
        self.put(start)
        if id(owner) in self._open:
            self.put("..." + close.lstrip(","))
            return
        if len(self._open) >= MAX_DEPTH:
            self.cut = True
            self.put("…" + close)
            return
        self._open.append(id(owner))
        for index, (label, item) in enumerate(items):
            self.put(label if label == ": " or not index else ", " + label)
            self.value(item)
        self._open.pop()
        self.put(close)


def text(value: object, width: int, cautious: bool = False) -> tuple[str, bool]:
    """The text and whether it is cut. When `cautious`, none of the program's code runs."""
    writer = _Writer(width, cautious)
    try:
        writer.value(value)
    except (_Full, RuntimeError):  # A repr may resize the container being walked, or meet the recursion limit.
        return "".join(writer.parts) + "…", True
    return "".join(writer.parts), writer.cut


def pairs(mapping: Any) -> Any:
    """The items of a dict or a frozendict, without asking a subclass."""
    return (dict if issubclass(type(mapping), dict) else FROZENDICT).items(mapping)


def attributes(value: object) -> dict[str, Any]:
    """What an instance stores, without running a property or `__getattr__`."""
    found = {}
    for base in reversed(type(value).__mro__):
        if "__slots__" in vars(base):
            for name, member in vars(base).items():
                if type(member) is _Member:
                    try:
                        found[name] = member.__get__(value)
                    except AttributeError:
                        continue
    try:
        stored = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return found
    return found | {name: item for name, item in stored.items() if type(name) is str}


def children(value: Any, start: int, count: int, cautious: bool) -> tuple[int | None, list[tuple[str, Any]]]:
    """How many children a value has, and some of them, each with the text that reaches it."""
    kind = type(value)
    if issubclass(kind, str | bytes):
        return (str if issubclass(kind, str) else bytes).__len__(value), []
    if issubclass(kind, _LEAVES):
        return None, []
    if issubclass(kind, dict | FROZENDICT):
        some = _slice(pairs(value), start, count)
        return len(pairs(value)), [(f"[{text(key, CHILD_WIDTH, cautious)[0]}]", item) for key, item in some]
    bases: tuple[Any, ...] = (list, tuple, set, frozenset)
    for base in bases:
        if issubclass(kind, base):
            items = enumerate(_slice(base.__iter__(value), start, count), start)
            return base.__len__(value), [(f"[{n}]" if base in (list, tuple) else "", item) for n, item in items]
    if (
        kind.__name__ in ("ndarray", "deque", "array", "bytearray")
        and getattr(value, "ndim", None) != 0
        and not cautious
    ):
        return len(value), [(f"[{n}]", value[n]) for n in range(start, min(start + count, len(value)))]
    stored = attributes(value)
    return len(stored) or None, [(f".{name}", item) for name, item in _slice(stored.items(), start, count)]


def _slice(items: Iterable[Any], start: int, count: int) -> list[Any]:
    return [item for index, item in zip(range(start + count), items, strict=False) if index >= start]


def node(value: Any, width: int, pages: tuple[int, ...] = (), start: int = 0, cautious: bool = False) -> dict[str, Any]:
    """Plain data for a `log.model.Value`. `pages` says how many children to give at each level below."""
    shown, cut = text(value, width, cautious)
    length, some = children(value, start, pages[0] if pages else 0, cautious)
    return {
        "text": shown,
        "type": type(value).__name__,
        "id": _native.object_id(value),
        "cut": cut,
        "length": length,
        "mutable": not issubclass(type(value), _LEAVES),
        "number": value if type(value) is float or (type(value) is int and value.bit_length() < 1000) else None,
        "children": [(label, node(item, CHILD_WIDTH, pages[1:], 0, cautious)) for label, item in some],
    }
