"""Which line of a step an input or a write came from. The log has only the step, so the names of its calls decide."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from replaytrace.wire import files, network, processes
from replaytrace.wire.inputs import CLOCK, ENTROPY

if TYPE_CHECKING:
    from replaytrace.log.trace import Trace

_SENDS = "open|create|get|post|put|request|fetch|send|recv|connect|stream|invoke|complet"
_CALLED = {
    files.OUTPUT: "print|write|echo|log|debug|info|warn|error|flush",
    files.FILE: "open|read|load|write|dump",
    files.READ: "read|load",
    files.WRITE: "write|dump",
    files.STDIN: "input|read",
    CLOCK: "time|now|today|counter|monotonic|sleep",
    ENTROPY: "random|uuid|token|seed|rng",
    processes.PROCESS: "run|call|check_output|open|system|start",
    "sql": "execute|commit|query",
    **dict.fromkeys(("model", "http", "redis", *network.TRAFFIC_KINDS), _SENDS),
}


def calling_lines(trace: Trace, step: int) -> list[int]:
    """The lines of a step that may make a call, in the order they ran."""
    block = trace.step(step).block
    source = trace.source(block.code.file)
    lines = dict.fromkeys([block.line, *(line for _, line in block.hits)])
    return [line for line in lines if 0 < line <= len(source) and "(" in source[line - 1]]


def likely_lines(trace: Trace, step: int, kind: str) -> list[int]:
    """Those of them whose calls are named as for an event of that kind, such as `output`, `http` or `file.open`."""
    source, calling = trace.source(trace.step(step).block.code.file), calling_lines(trace, step)
    family, _, operation = kind.partition(".")
    for names in (_CALLED.get(kind, re.escape(operation)), _CALLED.get(family)):
        if names and (likely := [line for line in calling if re.search(rf"(?:{names})\w*\(", source[line - 1])]):
            return likely
    return []
