"""Making the program's text safe and short enough to show."""

import os
import re

from replaytrace.wire.prefixes import common_length

ADDRESS = re.compile(r"\b0x[0-9a-fA-F]{8,16}\b")
"""A memory address, as in a default `repr`. It differs between any two runs."""


def printable(text: str, keep: str = "") -> str:
    """Spell out control characters, direction overrides and lone surrogates, except those in `keep`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text)


def encodable(text: str) -> str:
    """Spell out lone surrogates, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def shorten(text: str, width: int) -> str:
    """Cut text to `width` characters, and mark the cut with an ellipsis."""
    return text if len(text) <= width else text[: max(width - 1, 0)] + "…"


def short_path(path: str, base: str | None = None) -> str:
    """Relative to `base` (the current folder by default) if it lies below it."""
    return path.removeprefix((base or os.getcwd()).rstrip("/") + "/")


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as `1 step` or `2,000 steps`."""
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def size_text(size: float) -> str:
    """Return a number of bytes as text, such as `1.5 MB`."""
    for unit in ("B", "kB", "MB"):
        if size < 999.5:
            return f"{size:.0f} {unit}" if unit == "B" or size >= 10 else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def excerpts(a: str, b: str, width: int) -> tuple[str, str]:
    """Cut two texts to about `width` characters each, around the place where they first differ."""
    common = common_length(a, b)
    start = common - width // 3 if max(len(a), len(b)) > width and common > width // 2 else 0
    a, b = ("…" * (start > 0) + text[start : start + width] + "…" * (len(text) > start + width) for text in (a, b))
    return a, b
