"""Finds the loops and the multi-line asserts of a recorded source file, which stepping treats specially."""

from __future__ import annotations

import ast
import re
from functools import lru_cache

from replaytrace.engine.syntax import LOOPS, module
from replaytrace.log.trace import Trace

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_ASSERT = re.compile(r"\s*assert\b")


@lru_cache(maxsize=64)
def loops(trace: Trace, file: str) -> list[tuple[int, int]]:
    """Return the first and last line of each loop. A comprehension counts only if it is outside every loop."""
    nodes = list(ast.walk(module(trace, file)))
    spans = [(node.lineno, node.body[-1].end_lineno or node.lineno) for node in nodes if isinstance(node, LOOPS)]
    inline = [(node.lineno, node.end_lineno or node.lineno) for node in nodes if isinstance(node, _COMPREHENSIONS)]
    return spans + [span for span in inline if not any(first <= span[0] <= last for first, last in spans)]


@lru_cache(maxsize=64)
def long_asserts(trace: Trace, file: str) -> dict[int, int]:
    """Map each line of every multi-line `assert` to the statement's first line."""
    if not any(map(_ASSERT.match, trace.source(file))):
        return {}
    return {
        line: node.lineno
        for node in ast.walk(module(trace, file))
        if isinstance(node, ast.Assert) and node.end_lineno != node.lineno
        for line in range(node.lineno, (node.end_lineno or 0) + 1)
    }
