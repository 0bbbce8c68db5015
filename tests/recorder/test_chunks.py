"""How chunks get from the running program into the finalized log: the queue, the codecs and long inputs."""

import hashlib
import os
import random
import signal
import struct
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from replaytrace.log._decoder import from_deltas, to_deltas
from replaytrace.log.chunks import DELTAS, SHARED, STEPS, Log, read_chunks
from replaytrace.log.trace import Trace
from tests.conftest import BIN, Workspace

# Each line of its input makes it write about 2 MB of steps.
BURSTS = """
    import sys
    def burst(first):
        for number in range(first, first + 20_000):
            row = [number, "a text that makes a step longer", None, "and another one, just as long"]
        return number + 1
    done = 0
    for line in sys.stdin:
        done = burst(done)
        if line:  # A step is in the log once the next has begun.
            print(done, flush=True)
"""


def check_steps(recording: Path) -> None:
    chunks = [chunk for chunk in read_chunks(recording) if chunk.stream == STEPS]
    assert chunks[0].first_step == 0
    assert all(one.end_step == next_one.first_step for one, next_one in pairwise(chunks))
    assert all(len(chunk.payload()) == chunk.size for chunk in chunks)


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_steps_that_record_took_from_the_queue_are_all_there(ws: Workspace, ending: str) -> None:
    ws.write("app.py", BURSTS)
    recording = ws.new_path()
    command = [BIN / "replaytrace", "record", "-o", recording, sys.executable, "app.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, cwd=ws.root, env=ws.env, process_group=0, **pipes) as process:
        done = 0
        while not done or not any(chunk.codec == SHARED for chunk in Log(recording).own):
            process.stdin.write(b"\n")
            done = int(process.stdout.readline())
        check_steps(recording)
        if ending == "kill":
            os.killpg(process.pid, signal.SIGKILL)
    check_steps(recording)
    assert ws.json("show", recording, "--at", "end")["locals"]["done"] == str(done)
    if ending == "exit":
        assert {path.name for path in recording.glob("main.*")} == {"main.log"}
        assert ws.json("replay", recording)["identical"]


def test_a_program_does_not_wait_for_a_record_that_has_stopped(ws: Workspace) -> None:
    ws.write("app.py", BURSTS)
    recording = ws.new_path()
    command = [BIN / "replaytrace", "record", "-o", recording, sys.executable, "app.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, cwd=ws.root, env=ws.env, process_group=0, **pipes) as process:
        while not (recording / "main.shared-0").exists() or not (recording / "main.shared-0").stat().st_size:
            process.stdin.write(b"\n")
            process.stdout.readline()
        process.send_signal(signal.SIGSTOP)
        try:
            for _ in range(8):  # More than twice round the ring.
                process.stdin.write(b"\n")
                assert process.stdout.readline()
            check_steps(recording)
        finally:
            process.send_signal(signal.SIGCONT)
    check_steps(recording)
    assert ws.json("replay", recording)["identical"]


def test_a_chunk_that_outgrows_its_room_keeps_its_values(ws: Workspace) -> None:
    source = """
        row = (None, True, False) * 5
        list(map(globals().__setitem__, ["rows"] * 60_000, [(row, row, row), (row, row)] * 30_000))
    """
    row = repr((None, True, False) * 5)
    seen = {change.value for change in Trace(ws.record_source(source)).history("rows")}
    assert seen == {f"({row}, {row})", f"({row}, {row}, {row})"}


def test_growing_ids_are_stored_as_deltas(ws: Workspace) -> None:
    source = """
        def main():
            for _ in range(150_000):
                pair = [[], {}]
        main()
    """
    recording = ws.record_source(source)
    assert any(chunk.codec == DELTAS for chunk in read_chunks(recording))
    check_steps(recording)


@pytest.mark.parametrize("size", [0, 1, 71, 72, 73, 135, 136, 50_000])
def test_any_bytes_come_back_from_deltas(size: int) -> None:
    chance = random.Random(size)
    data = bytes(chance.choices([0, 0, 0, 1, 0xFF, 0xFF, *range(0xCA, 0xD4)], k=size))
    assert from_deltas(to_deltas(data)) == data
    assert to_deltas(from_deltas(data)) == data


def test_deltas_are_those_that_recordings_of_format_2_hold() -> None:
    rows = [(0xCE, n % 3, 0xCE, 70_000 + 2 * n, 0xCD, 7 * n, 0xCB, n / 3, 0xD2, 90_000 + n % 5) for n in range(500)]
    data = b"".join(struct.pack(">BIBIBHBdBI", *row) for row in rows)
    assert hashlib.sha256(to_deltas(data)).hexdigest().startswith("a3733ab0346cc7b7")


def test_long_reads_of_any_length_replay(ws: Workspace) -> None:
    ws.write("data", random.Random(0).randbytes(4_000_000))
    source = """
        import zlib
        with open("data", "rb", 0) as file:
            print([zlib.crc32(file.read(size)) for size in [*range(65_535, 65_570), 1 << 20]])
    """
    recording = ws.record_source(source)
    (ws.root / "data").unlink()
    assert ws.json("replay", recording)["identical"]
