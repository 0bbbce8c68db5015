"""Finds the loops and the multi-line asserts of a recorded source file, which stepping treats specially."""

from __future__ import annotations

import ast
import re
import warnings
from functools import lru_cache

from replaytrace.log.trace import Trace

_STATEMENTS = (ast.For, ast.AsyncFor, ast.While)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_ASSERT = re.compile(r"\s*assert\b")


def _nodes(trace: Trace, file: str) -> list[ast.AST]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(ast.walk(ast.parse("\n".join(trace.source(file)))))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


@lru_cache(maxsize=64)
def loops(trace: Trace, file: str) -> list[tuple[int, int]]:
    """Return the first and last line of each loop. A comprehension counts only if it is outside every loop."""
    nodes = _nodes(trace, file)
    spans = [(node.lineno, node.body[-1].end_lineno or node.lineno) for node in nodes if isinstance(node, _STATEMENTS)]
    inline = [(node.lineno, node.end_lineno or node.lineno) for node in nodes if isinstance(node, _COMPREHENSIONS)]
    return spans + [span for span in inline if not any(first <= span[0] <= last for first, last in spans)]


@lru_cache(maxsize=64)
def long_asserts(trace: Trace, file: str) -> dict[int, int]:
    """Map each line of every multi-line `assert` to the statement's first line."""
    if not any(map(_ASSERT.match, trace.source(file))):
        return {}
    return {
        line: node.lineno
        for node in _nodes(trace, file)
        if isinstance(node, ast.Assert) and node.end_lineno != node.lineno
        for line in range(node.lineno, (node.end_lineno or 0) + 1)
    }
