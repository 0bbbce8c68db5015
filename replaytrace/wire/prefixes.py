"""Finds where two texts begin to differ, for the runtime's messages and for its readers'."""

from __future__ import annotations


def common_length(a: str | bytes, b: str | bytes) -> int:
    """Return the length of the prefix that two texts share."""
    return next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
