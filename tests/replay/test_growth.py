"""Large recordings must not need memory in proportion, and the quick ways to an answer must give the same answer."""

import random
import sys

import pytest

from replaytrace.analysis.diff import compare, values, window
from replaytrace.log.changes import changes
from replaytrace.log.trace import Trace
from replaytrace.query import Session
from tests.conftest import BIN, Workspace

STREAMING = """
    import zlib
    def main(piece):
        total = 0
        with open("data", "rb") as source:
            while data := source.read(piece):
                total = zlib.crc32(data, total)
        print(total)
    main(int(__import__("sys").argv[1]))
"""
PEAK = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss >> 10)"


@pytest.mark.slow
@pytest.mark.parametrize("piece", [8192, 3 << 20])
def test_a_streamed_file_is_not_held_in_memory(ws: Workspace, piece: int) -> None:
    ws.write("data", random.Random(1).randbytes(10 << 20) * 10)
    recording = ws.record_source(STREAMING, piece)
    (ws.root / "data").unlink()

    def said(*arguments: object) -> str:
        *lines, peak = ws.command(sys.executable, "-c", PEAK, BIN / "replaytrace", *arguments).stdout.splitlines()
        assert int(peak) < 90
        return "".join(lines)

    assert '"identical": true' in said("replay", recording, "--json")
    assert '"verdict": "same"' in said("fork", recording, "--at", "main", "--set", "piece = 100_001", "--json")


LOOP = """
    class Account:
        def __init__(self):
            self.balance, self.notes = 0, {}
        def add(self, amount):
            self.balance += amount
            self.notes[amount % 20] = amount
            return amount // 2

    def numbers(count):
        for number in range(count):
            yield number

    def look(items):
        return len(items)

    def main(count, offset, label, scale, first):
        global latest
        total, account, items, pair = offset, Account(), [first] * 30, (first, [])
        for i in numbers(count):
            total += account.add(i * scale)
            items[i % 29 + 1] = latest = i
            text = label * (i % 70)
            if i % 1000 == 0:
                seen.append(look(items))
                alias = pair if i % 2000 else items

    seen, latest = [], None
    main(12_000, 0, "ab", 1, 0)
"""


@pytest.fixture(scope="module")
def loop(make_ws):
    ws = make_ws()
    return ws, ws.record_source(LOOP)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["offset = 10**12", "label = 'xyz'", "scale = 2", "first = 1", "count = 11_990"])
def test_digests_hide_no_difference(loop, monkeypatch, change: str) -> None:
    ws, recording = loop
    fork = ws.json("fork", recording, "--at", "main", "--set", change, code=None)["recording"]
    monkeypatch.setattr(window, "STEPS", 30_000)
    monkeypatch.setattr(window, "_LEAD", 2000)
    found = []
    for least in (1000, 1 << 40):
        monkeypatch.setattr(values, "_WORTH_NARROWING", least)
        found.append(compare.diff(Trace(recording), Trace(fork)))
    assert found[0].divergences
    assert (found[0].divergences, found[0].matched) == (found[1].divergences, found[1].matched)


@pytest.mark.parametrize("name", ["total", "latest", "seen", "items", "items[3]", "amount", "self.balance", "offset"])
def test_the_last_changes_are_the_end_of_the_history(loop, name: str) -> None:
    session = Session(loop[1])
    assert list(session.history(name, replay=False, last=3)) == list(session.history(name, replay=False))[-3:]


def test_the_last_changes_need_no_early_chunk(loop, monkeypatch) -> None:
    session = Session(loop[1])
    monkeypatch.setattr(session.trace.step_log.chunks[0], "checksum", 0)
    assert [change.value for change in session.history("latest", replay=False, last=2)] == ["11998", "11999"]
    assert not session.trace.problems


def test_a_change_to_a_shared_list_is_compared_once_and_not_for_each_frame(ws: Workspace) -> None:
    source = """
        def descend(depth, seen, step):
            seen.append(depth)
            if depth:
                descend(depth - 1, seen, step)
            seen[0] += step  # after
        descend(200, [], int(input()))
    """
    a, b = (Trace(ws.record_source(source, stdin=step)) for step in "12")
    assert sum(change.name == "seen" for change in changes(a.step_log, 0, None, own_only=True)) == 3 * 201
    counts = {
        each.name: each.count for each in compare.diff(a, b).divergences if each.line == ws.line("app.py", "after")
    }
    assert counts == {"seen": 201}
