"""Arrays and numpy scalars, which a log holds as a buffer format and raw bytes."""

from __future__ import annotations

import array
import math
import re
from typing import Any

from replaytrace.log._decoder import Node, Writer

# Nothing else may reach numpy: a format such as `O` would have it take the bytes for pointers.
_FORMAT = re.compile(r"([@=<>!]?)(?:([?bBhHiIlLqQefd])|Z([fd])|([1-9][0-9]{0,2})?([sw]))")
_MAX_AXES = 32


def _items(format: Any, data: Any) -> Any:
    """The bytes as a flat numpy array, or None."""
    match = _FORMAT.fullmatch(format) if isinstance(format, str) else None
    if match is None or not isinstance(data, bytes):
        return None
    import numpy as np

    order, simple, parts, size, text = match.groups()
    if order not in ("", "@"):
        simple = {"l": "i", "L": "I"}.get(simple, simple)
    code = simple or (parts.upper() if parts else f"{'S' if text == 's' else 'U'}{size or 1}")
    order = {"!": ">", "@": "=", "": "="}.get(order, order)
    dtype = np.dtype(order + code)
    if len(data) % dtype.itemsize or (text == "w" and (np.frombuffer(data, order + "u4") > 0x10FFFF).any()):
        return None
    return np.frombuffer(data, dtype)


def packed_value(node: Node) -> Any:
    """The numpy scalar, or None."""
    items = _items(*node.items) if len(node.items) == 2 else None
    return items[0] if items is not None and len(items) == 1 else None


def write_packed(writer: Writer, node: Node) -> bool:
    """Write the text of a value whose numbers the log stores as packed bytes."""
    value = packed_value(node)
    if value is not None:
        writer.put(repr(value))
    return value is not None


def array_parts(node: Node) -> tuple[Any, tuple[int, ...]] | None:
    """The first items (None if their type is unknown) and the shape."""
    if len(node.items) != 3 or not isinstance(node.items[1], Node):
        return None
    shape = tuple(node.items[1].items)
    if len(shape) > _MAX_AXES or not all(type(size) is int and size >= 0 for size in shape):
        return None
    return _items(node.items[0], node.items[2]), shape


def write_array(writer: Writer, node: Node) -> bool:
    """Write the text of a numpy array."""
    assert node.style is not None
    parts = array_parts(node)
    if parts is None:
        return False
    items, shape = parts
    if node.style.type.module.startswith("numpy.ma"):
        items = None  # The log has no mask, and the bare data would show what the mask hides.
    name = "array" if node.style.name == "ndarray" else node.style.name
    whole = items is not None and len(items) == math.prod(shape) and math.prod(filter(None, shape)) < 1 << 40
    first = "" if items is None else ", ".join(map(repr, items.tolist()))
    if node.style.type.module == "array" and items is not None and node.items[0] in array.typecodes:
        if whole and node.items[0] in "uw":
            writer.put(f"{name}({node.items[0]!r}, {''.join(items.tolist())!r})")
        elif whole:
            writer.put(f"{name}({node.items[0]!r}, [{first}])" if first else f"{name}({node.items[0]!r})")
        else:
            writer.omit(f"{name}({node.items[0]!r}, [{first}, … {node.length - len(items):,} more])")
    elif whole:
        writer.put(name + repr(items.reshape(shape)).removeprefix("array"))
    elif items is None:
        writer.omit(f"{name}(…, shape={shape})")
    else:
        writer.omit(f"{name}([{first}, … {node.length - len(items):,} more], shape={shape}, dtype={items.dtype})")
    return True
