"""Telling timings and addresses, which differ in any two runs, from differences that matter."""

from __future__ import annotations

import re

from replaytrace.log.trace import Trace
from replaytrace.wire.inputs import CLOCK, kind_of

_READS_CLOCK = re.compile(r"time|clock|now|today|perf_counter|monotonic", re.IGNORECASE)
_TAKES_ADDRESS = re.compile(r"\b(?:id|getpid|get_ident|get_native_id)\(")
_WORD = re.compile(r"[^\W\d]\w*")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e-?\d+)?")


class Noise:
    """Follows timings and addresses from the line that reads one to the lines that mention its name.

    This is by text, and not by data flow, so a branch that a timing decides is still reported.
    """

    def __init__(self, a: Trace, b: Trace) -> None:
        edited = [name for trace in (a, b) for name in trace.meta.get("fork", {}).get("inputs", ())]
        self.clock_matters = any(kind_of(name) == CLOCK for name in edited)
        self.ignored: list[str] = []
        self._trace = a
        self._clock_steps = set() if self.clock_matters else {each.step for each in a.inputs(CLOCK)}
        self._names: set[tuple[str, str]] = set()
        self._values: set[tuple[str, str]] = set()

    def explains(self, step: int, file: str, function: str, lines: list[int], values: tuple[str, str]) -> bool:
        """Whether two values made by these lines differ only in numbers that come from a clock or an address."""
        if values in self._values:
            return True
        source = self._trace.source(file)
        text = "\n".join(source[line - 1] for line in lines if 0 < line <= len(source))
        if len({_NUMBER.sub("0", value).replace(", 0", "") for value in values}) > 1:
            return False
        if _TAKES_ADDRESS.search(text) or (step in self._clock_steps and _READS_CLOCK.search(text)):
            return True
        return any((scope, word) in self._names for word in _WORD.findall(text) for scope in (function, ""))

    def learn(self, scope: str, name: str, values: tuple[str, str]) -> None:
        """`scope` is the function that owns a local, and empty for what outlives a call."""
        self._names.add((scope, name))
        self._values.add(values)
        self.ignored.append(name)
