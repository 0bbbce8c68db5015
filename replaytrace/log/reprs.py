"""How each type's values are written, so that they read as `repr` would give them.

The program's own `__repr__` never runs. A special writer gets whatever a log holds, so it checks what it finds, and
returns False to have the value written in the general way.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from replaytrace.log._decoder import Form, Layout, Node, Style, Writer
from replaytrace.log.arrays import write_array, write_packed
from replaytrace.log.model import Type

type Special = Callable[[Writer, Node], bool]

_MISSING = object()
_NAMED = {
    "function": "<function {}>",
    "method": "<bound method {}>",
    "builtin_function_or_method": "<built-in function {}>",
    "module": "<module {!r}>",
    "generator": "<generator object {}>",
    "coroutine": "<coroutine object {}>",
    "async_generator": "<async_generator object {}>",
}


def style_for(kind: Type) -> Style:
    """Choose how the values of a type are written, so that the text matches their `repr`."""
    name = kind.name.rpartition(".")[2]
    package = kind.module.partition(".")[0]
    special = _BY_NAME.get((package, kind.name, kind.shape)) or _BY_SHAPE.get(kind.shape)

    def style(layout: Layout, opening: str, closing: str, empty: str = "", cycle: str = "") -> Style:
        has_extra = kind.shape in ("defaultdict", "bounded")
        empty, cycle = empty or opening + closing, cycle or f"{opening}...{closing}"
        return Style(kind, layout, opening, closing, empty, cycle, special, has_extra)

    match kind.shape:
        case "list":
            return style(Layout.ITEMS, "[", "]")
        case "set" if (package, name) == ("builtins", "set"):
            return style(Layout.ITEMS, "{", "}", "set()", "set(...)")
        case "set" | "frozenset":
            return style(Layout.ITEMS, name + "({", "})", name + "()", name + "(...)")
        case "bounded":
            return style(Layout.ITEMS, name + "([", "])", cycle="[...]")
        case "dict" if package == "collections" and name in ("OrderedDict", "Counter"):
            return style(Layout.PAIRS, name + "({", "})", name + "()", "...")
        case "frozendict":
            return style(Layout.PAIRS, name + "({", "})", name + "()", name + "({...})")
        case "dict" | "defaultdict":
            return style(Layout.PAIRS, "{", "}")
        case "tuple" if not kind.fields:
            return style(Layout.ITEMS, "(", ")")
        case "tuple" if package in ("time", "os", "posix", "sys", "pwd", "grp", "resource"):
            return style(Layout.ITEMS, f"{kind.module}.{name}(", ")")
        case "tuple" | "slice" | "exception":
            return style(Layout.ITEMS, name + "(", ")")
        case "dataclass":
            return style(Layout.ATTRIBUTES, kind.name + "(", ")", cycle="...")
        case "instance" | "enum":
            is_namespace = (package, name) == ("types", "SimpleNamespace")
            return style(Layout.ATTRIBUTES, "namespace(" if is_namespace else name + "(", ")")
        case "opaque":
            return style(Layout.OTHER, f"<{name} ", ">", f"<{name} object>")
        case _:
            return style(Layout.OTHER, name + "(", ")")


def _style(node: Node) -> Style:
    assert node.style is not None
    return node.style


def _attribute(node: Node, name: str) -> Any:
    return dict(zip(node.items[::2], node.items[1::2], strict=True)).get(name, _MISSING)


def _text(value: Any) -> tuple[str, bool] | None:
    """A string and whether it is cut."""
    if isinstance(value, Node) and value.form == Form.CUT_TEXT and isinstance(value.items[0], str):
        return value.items[0], True
    return (value, False) if isinstance(value, str) else None


def _verbatim(writer: Writer, node: Node) -> bool:
    found = _text(node.items[0]) if node.items else None
    if found is None:
        return False
    text, cut = found
    if _style(node).type.shape == "named":
        text = _NAMED.get(_style(node).type.name, "<class {!r}>").format(text)
    writer.put(text)
    if cut:
        writer.omit()
    # A description of a table leaves its cells out.
    writer.cut |= _style(node).type.shape == "described"
    return True


def _scalar(writer: Writer, node: Node) -> bool:
    if len(node.items) != 1:
        return False
    from_numpy = _style(node).type.module == "numpy"
    writer.put(f"np.{_style(node).name}(" if from_numpy else "")
    writer.write(node.items[0])
    writer.put(")" if from_numpy else "")
    return True


def _bytearray(writer: Writer, node: Node) -> bool:
    if len(node.items) != 1 or not isinstance(node.items[0], bytes):
        return False
    writer.put(_style(node).name + repr(bytearray(node.items[0])).removeprefix("bytearray"))
    if len(node.items[0]) < node.length:
        writer.omit(f"… ({node.length:,} bytes)")
    return True


def _enum(writer: Writer, node: Node) -> bool:
    name, value = _attribute(node, "_name_"), _attribute(node, "_value_")
    if value is _MISSING or not (name is None or isinstance(name, str)):
        return False
    if name and _style(node).type.module == "re":
        writer.put("|".join(f"re.{part}" for part in name.split("|")))
        return True
    writer.put(f"<{_style(node).name}{'' if name is None else '.' + name}: ")
    writer.write(value)
    writer.put(">")
    return True


def _defaultdict(writer: Writer, node: Node) -> bool:
    writer.put(_style(node).name + "(")
    if node.items or not node.length:
        writer.write(node.extra)
    else:
        writer.omit()
    writer.put(", {")
    writer.write_items(node)
    writer.put("})")
    return True


def _bounded(writer: Writer, node: Node) -> bool:
    if not isinstance(node.extra, int):
        return False
    writer.put(_style(node).opening)
    writer.write_items(node)
    writer.put(f"], maxlen={node.extra})")
    return True


def _counter(writer: Writer, node: Node) -> bool:
    pairs = list(zip(node.items[::2], node.items[1::2], strict=True))
    # Sorting a part would pass it off as the most common.
    if not 0 < len(pairs) == node.length or not all(isinstance(count, int | float) for _, count in pairs):
        return False
    writer.put("Counter({")
    writer.write_items(node, [part for pair in sorted(pairs, key=lambda pair: pair[1], reverse=True) for part in pair])
    writer.put("})")
    return True


def path_text(node: Node) -> str | None:
    """What `as_posix` gives, if the log holds all the parts."""
    from pathlib import PurePosixPath, PureWindowsPath

    flavour = PureWindowsPath if "Windows" in _style(node).name else PurePosixPath
    known, raw = _attribute(node, "_str"), _attribute(node, "_raw_paths")
    if isinstance(known, str):
        return flavour(known).as_posix()
    whole = isinstance(raw, Node) and raw.style is not None and len(raw.items) == raw.length
    return flavour(*raw.items).as_posix() if whole and all(isinstance(part, str) for part in raw.items) else None


def _path(writer: Writer, node: Node) -> bool:
    text, known = path_text(node), _attribute(node, "_str")
    writer.put(_style(node).opening)
    if text is None and known is _MISSING:
        known = _attribute(node, "_raw_paths")
        if isinstance(known, Node) and known.style is not None:
            writer.write_items(known)
        else:
            writer.omit()
    else:
        writer.write(known if text is None else text)
    writer.put(")")
    return True


def _uuid(writer: Writer, node: Node) -> bool:
    number = _attribute(node, "int")
    if not isinstance(number, int) or not 0 <= number < 1 << 128:
        return False
    writer.put(re.sub(r"(.{8})(.{4})(.{4})(.{4})(.*)", r"UUID('\1-\2-\3-\4-\5')", f"{number:032x}"))
    return True


def _made_of(template: str, *names: str) -> Special:
    """A type whose repr is `template` filled with those attributes."""

    def write(writer: Writer, node: Node) -> bool:
        values = [_attribute(node, name) for name in names]
        if any(value is _MISSING for value in values):
            return False
        first, *others = template.split("{}")
        writer.put(first)
        for value, text in zip(values, others, strict=True):
            writer.write(value)
            writer.put(text)
        return True

    return write


def _chain_map(writer: Writer, node: Node) -> bool:
    maps = _attribute(node, "maps")
    if not isinstance(maps, Node) or maps.style is None:
        return False
    writer.put("ChainMap(")
    writer.write_items(maps)
    writer.put(")")
    return True


_BY_SHAPE: dict[str, Special] = {
    "array": write_array,
    "bounded": _bounded,
    "bytearray": _bytearray,
    "defaultdict": _defaultdict,
    "described": _verbatim,
    "enum": _enum,
    "named": _verbatim,
    "packed": write_packed,
    "scalar": _scalar,
    "text": _verbatim,
}
_BY_NAME: dict[tuple[str, str, str], Special] = {
    ("collections", "ChainMap", "instance"): _chain_map,
    ("collections", "Counter", "dict"): _counter,
    ("collections", "UserDict", "instance"): _made_of("{}", "data"),
    ("collections", "UserList", "instance"): _made_of("{}", "data"),
    ("collections", "UserString", "instance"): _made_of("{}", "data"),
    ("fractions", "Fraction", "instance"): _made_of("Fraction({}, {})", "_numerator", "_denominator"),
    ("pathlib", "PosixPath", "instance"): _path,
    ("pathlib", "PurePosixPath", "instance"): _path,
    ("pathlib", "PureWindowsPath", "instance"): _path,
    ("uuid", "UUID", "instance"): _uuid,
}
