"""The log of a generated program must say what sys.settrace sees. Nothing here replays.

ORACLE_SEEDS=100:500 tries other programs.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from replaytrace.log.trace import Block, Moment, Trace
from tests.conftest import Workspace
from tests.recorder.generator import WATCHED, Generator

SEEDS = range(*map(int, os.environ.get("ORACLE_SEEDS", "0:20").split(":")))
ORACLE = Path(__file__).with_name("oracle.py")


def line_hits(trace: Trace, file: str) -> Iterator[tuple[int, Block, int, int]]:
    for step, number in enumerate(trace.columns().block):
        block = trace.blocks[number]
        if block.code.file == file:
            for offset, line in block.hits:
                yield step, block, offset, line


@pytest.mark.parametrize("detail", ["blocks", "lines"])
@pytest.mark.parametrize("seed", SEEDS)
def test_log_agrees_with_settrace(ws: Workspace, seed: int, detail: str) -> None:
    script = str(ws.write("app.py", Generator(seed).program()))
    ws.python(ORACLE, script, "seen.json", *WATCHED)
    seen = json.loads((ws.root / "seen.json").read_text())
    trace = Trace(ws.record(script, flags=["--detail", detail]))

    hits = list(line_hits(trace, script))
    assert [(line, block.code.function) for _, block, _, line in hits] == [(row[0], row[1]) for row in seen]

    compared = 0
    for (step, block, offset, line), (_, _, local, shared) in zip(hits, seen, strict=True):
        state = trace.state(Moment(step, offset))
        # Inside a block the log may lack a value, if it says so. With `lines` that is only a loop within one line.
        if state.approximate and offset != block.start and (detail == "blocks" or line == block.line):
            continue
        frame = state.stack[-1]
        where = f"{script}:{line}, step {step}"
        assert {name: value.text for name, value in frame.locals.items() if name in WATCHED} == local, where
        if block.code.function != "<module>":
            assert {name: value.text for name, value in frame.globals.items() if name in WATCHED} == shared, where
        compared += 1
    # Against a vacuous pass. With `blocks`, only the hits that begin a block are sure to be compared.
    assert compared > len(seen) // (5 if detail == "blocks" else 2)
