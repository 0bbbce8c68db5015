"""Kill recording, compression and indexing at random moments, and check that nothing committed is lost.

python benchmarks/kills.py [--kills 200] [--seed 1]
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import harness
from harness import REPLAYTRACE, Failed, Table

from replaytrace.log import chunks
from replaytrace.log.trace import Trace
from replaytrace.store.query import query

# What reaches stdout is a witness from outside the recording: the run got at least that far.
PROGRAM = """\
import os

def square(n):
    return n * n

def main():
    os.write(1, b"%d\\n" % os.getpid())
    total = i = 0
    while True:
        i += 1
        total += square(i)
        if i % 2000 == 0:
            os.write(1, b"%d\\n" % i)

main()
"""
SEAL = """\
import sys, zstandard, replaytrace.log._decoder
from replaytrace.log.finalize import Finalizer
print(flush=True)
Finalizer(sys.argv[1]).finish()
"""
INDEX = """\
import sys, replaytrace.store.index
from replaytrace.store.query import query
print(flush=True)
query(sys.argv[1], "select count(*) from steps, (from calls limit 1)")
"""


def start(command: Sequence[object], folder: Path) -> tuple[subprocess.Popen[bytes], bytes]:
    """Start a command in a group of its own, and wait for its first line."""
    words = [str(word) for word in command]
    child = subprocess.Popen(words, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, process_group=0)
    assert child.stdout
    return child, child.stdout.readline()


def kill_recording(folder: Path, output: Path, seconds: float, with_recorder: bool) -> None:
    shutil.rmtree(output, ignore_errors=True)
    child, pid = start([REPLAYTRACE, "record", "-q", "-o", output, sys.executable, "app.py"], folder)
    time.sleep(seconds)
    if with_recorder:
        child.kill()
    with contextlib.suppress(ProcessLookupError):
        os.kill(int(pid), signal.SIGKILL)
    assert child.stdout
    witnessed = [int(line) for line in child.stdout.read().split()]
    child.wait()

    trace = Trace(output)
    scanned = sum(len(columns.block) for columns in trace.scan())
    if trace.complete or trace.problems or scanned != trace.steps:
        raise Failed(f"{scanned} of {trace.steps} steps can be read; complete={trace.complete}, {trace.problems}")
    frames = [frame for frame in trace.state(trace.resolve("end")).stack if frame.function == "main"]
    i, total = (frames[0].locals[name].number if name in frames[0].locals else 0 for name in ("i", "total"))
    if witnessed and (i < witnessed[-1] or total not in [n * (n + 1) * (2 * n + 1) // 6 for n in (i, i - 1)]):
        raise Failed(f"the run reached i={witnessed[-1]}, and the recording ends with i={i}, total={total}")
    logged = [int(line) for line in "".join(piece.text for piece in trace.output).split()[1:]]
    if logged not in (witnessed, witnessed[:-1]):
        raise Failed(f"the run wrote {len(witnessed)} lines, and the recording holds {len(logged)}")


def kill_script(script: str, original: Path, copy: Path, seconds: float | None) -> tuple[float, bool]:
    """Run a script on a copy of the recording. Gives how long it ran, and whether the kill caught it at work."""
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(original, copy)
    child, _ = start([sys.executable, "-c", script, copy], copy.parent)
    began = time.perf_counter()
    if seconds is not None:
        time.sleep(seconds)
        child.kill()
    child.communicate()
    if child.returncode not in (0, -signal.SIGKILL):
        raise Failed(f"the script exited {child.returncode}")
    return time.perf_counter() - began, child.returncode != 0


def streams(recording: Path) -> list[bytes]:
    found = chunks.read_chunks(recording)
    return [b"".join(chunk.payload() for chunk in found if chunk.stream == stream) for stream in range(chunks.END)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    chance = random.Random(args.seed)
    done = collections.Counter[str]()
    with harness.scratch() as folder:
        (folder / "app.py").write_text(PROGRAM)
        unsealed, copy = folder / "unsealed", folder / "copy"
        kill_recording(folder, unsealed, 0.05, with_recorder=True)
        expected, steps = streams(unsealed), Trace(unsealed).steps
        sealing, indexing = (kill_script(script, unsealed, copy, None)[0] for script in (SEAL, INDEX))
        while (number := done.total()) < args.kills:
            print(f"{number} of {args.kills}", end="\r", file=sys.stderr, flush=True)
            if number % 4 < 2:
                kill_recording(folder, copy, chance.uniform(0, 0.4), with_recorder=bool(number % 4))
                done["the program and `record`" if number % 4 else "the program"] += 1
            elif number % 4 == 2:
                caught = kill_script(SEAL, unsealed, copy, chance.uniform(0, sealing))[1]
                if streams(copy) != expected:
                    raise Failed("a kill during compression changed the log")
                done["compression"] += caught
            else:
                caught = kill_script(INDEX, unsealed, copy, chance.uniform(0, indexing))[1]
                if query(copy, "select count(*) from steps").rows != [[steps]] or any(copy.glob("index-*/*.duckdb")):
                    raise Failed("a kill during indexing left a wrong index or a draft of one")
                done["indexing"] += caught
    table = Table("killed", "times", first_width=26)
    for phase, times in done.items():
        table.row(phase, times)
    print(f"\nAll {done.total()} recordings opened and held all that was committed.")


if __name__ == "__main__":
    main()
