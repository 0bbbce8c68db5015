"""Turns decoded values into `Value` trees, numbers, messages and plain data."""

from __future__ import annotations

import builtins
import collections
import types
from typing import Any

from replaytrace.log._decoder import Form, Layout, Node, render, survey, type_name
from replaytrace.log.arrays import array_parts, packed_value
from replaytrace.log.model import Children, Value
from replaytrace.log.reprs import path_text

TEXT_LIMIT = 20_000
_OBJECT_LIMIT = 500
_REBUILD_DEPTH = 48


def to_value(decoded: Any, changed: int = -1, limit: int = TEXT_LIMIT) -> Value:
    """Turn a decoded value into a Value, with its text and children."""
    text, cut = render(decoded, limit)
    value = Value(text, type_name(decoded), cut=cut, number=number_of(decoded), node=decoded)
    if isinstance(decoded, Node):
        value.mutable, mutated = survey(decoded, _OBJECT_LIMIT)
        changed = max(changed, mutated)
        value.id = decoded.id if decoded.id >= 0 else None
        shape = decoded.style.type.shape if decoded.style else None
        sized = decoded.style.layout != Layout.OTHER if decoded.style else decoded.form == Form.CUT_TEXT
        if (sized or shape in ("array", "bytearray")) and (decoded.items or not decoded.length):
            value.length = decoded.length
        value.parts = lambda: _children(decoded)
    elif isinstance(decoded, str | bytes):
        value.length = len(decoded)
    value.changed = changed if changed >= 0 else None
    return value


def _children(node: Node) -> Children:
    if node.style is None:
        return ()
    items, shape = node.items, node.style.type.shape
    if node.style.layout == Layout.ATTRIBUTES:
        labels, items = [f".{name}" for name in items[::2]], items[1::2]
    elif node.style.layout == Layout.PAIRS:
        labels, items = [f"[{render(key, 200)[0]}]" for key in items[::2]], items[1::2]
    elif shape in ("set", "frozenset"):
        labels = [""] * len(items)
    elif node.style.layout == Layout.ITEMS:
        fields = ("start", "stop", "step") if shape == "slice" else node.style.fields
        prefix = ".args" if shape == "exception" else ""
        labels = [f".{fields[i]}" if i < len(fields) else f"{prefix}[{i}]" for i in range(len(items))]
    else:
        return ()
    return tuple((label, to_value(item, limit=2000)) for label, item in zip(labels, items, strict=True))


def number_of(decoded: Any) -> int | float | None:
    """The value as a number, if it is one. A boolean is not."""
    if isinstance(decoded, Node) and decoded.style is not None and decoded.items:
        kind, first = decoded.style.type, decoded.items[0]
        if kind.shape == "scalar":
            decoded = first
        elif kind.shape == "packed" and (scalar := packed_value(decoded)) is not None:
            decoded = scalar.item()
        elif kind.name == "Decimal" and isinstance(first, str):
            try:
                return float(first.removeprefix("Decimal('").removesuffix("')"))
            except ValueError:
                return None
    return decoded if type(decoded) in (int, float) else None


def message_of(exception: Any) -> str:
    """What `str` gives for the built-in exceptions, from the arguments."""
    if not isinstance(exception, Node) or exception.style is None or not exception.items:
        return ""
    arguments, kind = exception.items, exception.style.type
    match arguments:
        case [str(text)] if kind.name != "KeyError":
            return text
        case [Node(form=Form.CUT_TEXT, items=[str(text)])] if kind.name != "KeyError":
            return text + "…"
        case [only]:
            return render(only, 1000)[0]
        case [int(number), str(text)] if kind.module in ("builtins", "socket", "ssl") and _is_os_error(kind.name):
            return f"[Errno {number}] {text}"
    return "(" + render(exception, 1000)[0].partition("(")[2]


def _is_os_error(name: str) -> bool:
    known = vars(builtins).get(name, OSError)
    return isinstance(known, type) and issubclass(known, OSError)


def rebuild(value: Value) -> Any:
    """Plain data that equals the value. An instance becomes a SimpleNamespace of its attributes.

    Raises ValueError if the log does not hold all of it.
    """
    if value.node is None and value.text != "None":
        raise ValueError("the value does not come from a log")
    try:
        return _rebuild(value.node, {}, 0)
    except (TypeError, ArithmeticError) as error:
        raise ValueError(f"{value.type} cannot be rebuilt from the log") from error


def _rebuild(node: Any, made: dict[int, Any], depth: int) -> Any:
    if not isinstance(node, Node):
        return node
    if node.id in made:
        return made[node.id]
    if node.style is None or depth > _REBUILD_DEPTH:
        raise ValueError("the log holds only a part of the value")
    if node.style.layout == Layout.OTHER or node.style.type.module.partition(".")[0] in _STANDARD:
        standard = _rebuild_standard(node)
        if standard is not None:
            return standard
    if node.style.layout == Layout.OTHER or node.shown() < node.length:
        raise ValueError(f"the log holds only a part of this {node.style.name}")
    shape = node.style.type.shape
    items = (_rebuild(item, made, depth + 1) for item in node.items)
    result: Any
    if node.style.layout == Layout.ATTRIBUTES:
        result = made[node.id] = types.SimpleNamespace()
        vars(result).update(zip(items, items, strict=True))
    elif shape == "frozendict":
        result = vars(builtins).get("frozendict", dict)(zip(items, items, strict=True))
    elif node.style.layout == Layout.PAIRS:
        result = made[node.id] = {}
        result.update(zip(items, items, strict=True))
    elif shape in ("list", "bounded"):
        result = made[node.id] = [] if shape == "list" else collections.deque()
        result.extend(items)
    elif node.style.fields:
        result = collections.namedtuple("Row", node.style.fields, rename=True)(*items)
    elif shape == "exception":
        result = types.SimpleNamespace(args=tuple(items))
    else:
        result = slice(*items) if shape == "slice" else {"set": set, "frozenset": frozenset}.get(shape, tuple)(items)
    return result


_STANDARD = ("pathlib", "fractions", "uuid")


def _rebuild_standard(node: Node) -> Any:
    import decimal
    import fractions
    import pathlib
    import uuid

    assert node.style is not None
    text, cut = render(node, TEXT_LIMIT)
    name, shape = node.style.name, node.style.type.shape
    inside = text.partition("(")[2].removesuffix(")")
    if cut:
        return None
    if shape == "scalar" and node.items and not isinstance(node.items[0], Node):
        return node.items[0]
    if shape == "bytearray" and node.items and isinstance(node.items[0], bytes):
        return bytearray(node.items[0])
    if shape == "packed":
        return packed_value(node)
    if shape == "array" and (parts := array_parts(node)) and parts[0] is not None:
        return parts[0].reshape(parts[1])
    if shape == "instance" and name.endswith("PosixPath") and (path := path_text(node)):
        return pathlib.PurePosixPath(path)
    match name:
        case "Decimal":
            return decimal.Decimal(inside.strip("'"))
        case "UUID":
            return uuid.UUID(inside.strip("'"))
        case "Fraction":
            numerator, denominator = map(int, inside.split(","))
            return fractions.Fraction(numerator, denominator)
        case "complex":
            return complex(text)
        case "range":
            return range(*map(int, inside.split(",")))
        case "date" | "time" | "datetime" | "timedelta" if shape == "text":
            return _rebuild_time(name, inside)
    return None


def _rebuild_time(name: str, arguments: str) -> Any:
    import datetime

    numbers, named = [], dict[str, Any]()
    for argument in arguments.split(", "):
        key, _, text = argument.rpartition("=")
        if key:
            named[key] = datetime.UTC if text == "datetime.timezone.utc" else int(text)
        else:
            numbers.append(int(text))
    return getattr(datetime, name)(*numbers, **named)
