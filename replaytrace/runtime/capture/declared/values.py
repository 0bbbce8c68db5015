"""A declared function's result as plain data, and back.

Scalars and lists stand for themselves. All else is a tuple that starts with a tag. Decoding builds only the
standard types named here, and the program's enums, named tuples and dataclasses; it calls no constructor of the
program's.
"""

from __future__ import annotations

import sys

from replaytrace.runtime.core.hooks import find_loaded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_DEEPEST = 100
_SCALARS = (type(None), bool, int, float, str, bytes)
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}


class Unrecordable(Exception):
    """The argument names the type that cannot be recorded."""


def _text(value: Any) -> tuple[Any, ...]:
    return (str(value),)


def _clock(value: Any) -> tuple[Any, ...]:
    return value.hour, value.minute, value.second, value.microsecond, value.tzinfo


def _day(value: Any) -> tuple[Any, ...]:
    return value.year, value.month, value.day


# By module and name: the arguments from which the type's constructor makes an equal value.
_STANDARD: dict[tuple[str, str], Callable[[Any], tuple[Any, ...]]] = {
    ("builtins", "bytearray"): lambda value: (bytes(value),),
    ("builtins", "memoryview"): lambda value: (bytes(value),),
    ("builtins", "complex"): lambda value: (value.real, value.imag),
    ("builtins", "range"): lambda value: (value.start, value.stop, value.step),
    ("collections", "Counter"): lambda value: (dict(value),),
    ("collections", "OrderedDict"): lambda value: (list(value.items()),),
    ("collections", "deque"): lambda value: (list(value), value.maxlen),
    ("datetime", "date"): _day,
    ("datetime", "datetime"): lambda value: _day(value) + _clock(value),
    ("datetime", "time"): _clock,
    ("datetime", "timedelta"): lambda value: (value.days, value.seconds, value.microseconds),
    ("datetime", "timezone"): lambda value: value.__getinitargs__(),
    ("decimal", "Decimal"): _text,
    ("fractions", "Fraction"): lambda value: (value.numerator, value.denominator),
    ("pathlib", "PosixPath"): _text,
    ("pathlib", "PurePosixPath"): _text,
    ("uuid", "UUID"): _text,
    ("zoneinfo", "ZoneInfo"): lambda value: (value.key,),
    **{
        ("ipaddress", f"IPv{version}{what}"): _text
        for version in (4, 6)
        for what in ("Address", "Network", "Interface")
    },
}


def encode(value: Any, fallback: Callable[[Any], Any] | None = None, depth: int = 0) -> Any:
    """`fallback` gives what stands for a value that cannot be recorded; without one, that is an error."""
    kind = type(value)
    if kind in _SCALARS:
        return value

    def each(items: Any) -> list[Any]:
        return [encode(item, fallback, depth + 1) for item in items]

    module, name = kind.__module__, kind.__qualname__
    standard = (module.partition(".")[0], name)
    if depth < _DEEPEST:
        if kind is list:
            return each(value)
        if kind is dict:
            return "dict", each(value), each(value.values())
        if _COLLECTIONS.get(name) is kind:
            return name, each(value)
        if standard in _STANDARD:
            return "standard", *standard, each(_STANDARD[standard](value)), getattr(value, "fold", 0)
        if standard == ("types", "SimpleNamespace"):
            return "namespace", list(vars(value)), each(vars(value).values())
        if standard == ("numpy", "ndarray") and value.dtype.kind in "biufcSUmM":
            return "array", value.dtype.str, value.shape, value.tobytes()
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return "row", module, name, list(kind._fields), each(value)
        if find_loaded(module, name) is kind:
            if hasattr(kind, "_member_map_"):
                return "enum", module, name, each([value._value_])
            if hasattr(kind, "__dataclass_fields__") and _held_in_fields(value):
                names = [field for field in kind.__dataclass_fields__ if _is_set(value, field)]
                return "dataclass", module, name, names, each(getattr(value, field) for field in names)
    if fallback is None:
        raise Unrecordable(f"{module}.{name}" if depth < _DEEPEST else "value that is cyclic or too deeply nested")
    return fallback(value)


def _held_in_fields(value: Any) -> bool:
    return all(name in value.__dataclass_fields__ for name in getattr(value, "__dict__", ()))


def _is_set(value: Any, field: str) -> bool:
    return field in getattr(value, "__dict__", ()) or (
        type(getattr(type(value), field, None)).__name__ == "member_descriptor" and hasattr(value, field)
    )


def _need(module: str, name: str) -> Any:
    if module not in sys.modules:
        __import__(module)
    found = find_loaded(module, name)
    if found is None:
        raise Unrecordable(f"{module}.{name}")
    return found


def decode(data: Any) -> Any:
    """Rebuild a value from what `encode` made of it."""
    if type(data) is list:
        return [decode(item) for item in data]
    if type(data) is not tuple:
        return data
    tag, *parts = data
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](decode(parts[0]))
    if tag == "dict":
        return dict(zip(*decode(parts), strict=True))
    if tag == "namespace":
        return type(sys.implementation)(**dict(zip(*decode(parts), strict=True)))
    if tag == "array":
        return _need("numpy", "ndarray")(parts[1], parts[0], bytearray(parts[2])).copy()
    module, name, *parts = parts
    if tag == "standard" and (module, name) in _STANDARD:
        value = _need(module, name)(*decode(parts[0]))
        return value.replace(fold=1) if parts[1] else value
    if tag == "row":
        return tuple.__new__(_row_type(module, name, tuple(parts[0])), decode(parts[1]))
    kind = _need(module, name)
    if tag == "enum" and hasattr(kind, "_member_map_"):
        return kind(*decode(parts[0]))
    if tag == "dataclass" and hasattr(kind, "__dataclass_fields__"):
        value = object.__new__(kind)
        for field, item in zip(parts[0], decode(parts[1]), strict=True):
            object.__setattr__(value, field, item)
        return value
    raise Unrecordable(f"{module}.{name}")


_row_types: dict[tuple[Any, ...], type] = {}


def _row_type(module: str, name: str, fields: tuple[str, ...]) -> Any:
    """Database drivers make a named tuple for each query, which cannot be found by name and is made anew."""
    kind = find_loaded(module, name)
    if getattr(kind, "_fields", None) == fields:
        return kind
    if (module, name, fields) not in _row_types:
        make = _need("collections", "namedtuple")
        _row_types[module, name, fields] = make(name.rpartition(".")[2], fields, rename=True, module=module)
    return _row_types[module, name, fields]
