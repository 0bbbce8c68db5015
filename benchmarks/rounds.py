"""Fresh rounds of recording and replaying programs whose outcome depends on threads, asyncio and signals.

python benchmarks/rounds.py [PROGRAM.py ...] [--rounds 50] [--busy]
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import harness

PROGRAMS = [Path(__file__).with_name("programs") / name for name in ("threads.py", "tasks.py", "signals.py")]


@contextmanager
def busy_cores(count: int) -> Iterator[None]:
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"
    spinners = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(count)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def play(program: Path, rounds: int) -> tuple[int, int]:
    """How many rounds replayed as identical, and how many different outputs the recordings had."""
    identical, outputs = 0, set()
    with harness.scratch() as folder:
        shutil.copy(program, folder)
        recording = folder / "recording"
        for number in range(1, rounds + 1):
            try:
                printed = harness.record(folder, recording, program.name).stdout
                outputs.add(printed)
                if harness.run([harness.REPLAYTRACE, "replay", recording], folder, timeout=300).stdout != printed:
                    raise harness.Failed("the replay printed something else")
                identical += 1
            except harness.Failed as problem:
                print(f"{program.name}, round {number}: {problem}", file=sys.stderr)
    return identical, len(outputs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", nargs="*", type=Path, default=PROGRAMS)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--busy", action="store_true", help="keep every core busy meanwhile")
    args = parser.parse_args()
    print(harness.machine())
    table = harness.Table("program", "identical", "different outputs")
    held = True
    with busy_cores((os.cpu_count() or 1) if args.busy else 0):
        for program in args.programs:
            identical, outputs = play(program, args.rounds)
            table.row(program.name, f"{identical} of {args.rounds}", outputs)
            held &= identical == args.rounds
    return int(not held)


if __name__ == "__main__":
    sys.exit(main())
