"""Scores `replaytrace flaky` on the programs of flaky_programs/. docs/benchmarks.md has the results.

A program's docstring begins with its kind, and `# cause` marks its faulty lines. An answer is right if it comes within
a minute, has that kind, and names every marked line among at most five places.
"""

from __future__ import annotations

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

import harness

PROGRAMS = Path(__file__).with_name("flaky_programs")
MOST_PLACES, SECONDS = 5, 60


def score(program: Path, folder: Path, tries: int) -> bool:
    """Record a program until it fails, or else take a run that passed. Print the answer, and return if it is right."""
    text = program.read_text()
    kind = text.removeprefix('"""').partition(":")[0]
    causes = {number for number, line in enumerate(text.splitlines(), 1) if line.endswith("# cause")}
    shutil.copy(program, folder)
    with_pytest = program.name.startswith("test_") and "unittest" not in text
    command = [sys.executable, *(["-m", "pytest", "-q"] if with_pytest else []), program.name]
    for _ in range(tries):
        record = [harness.REPLAYTRACE, "record", "-o", "run", "--force", *command]
        harness.run(record, folder, SECONDS, codes=(0, 1))
        if failed := json.loads(Path(folder, "run", "meta.json").read_text())["exit_code"] != 0:
            break
    try:
        run = harness.run([harness.REPLAYTRACE, "flaky", "run", "--json"], folder, 2 * SECONDS)
    except harness.Failed as error:
        print(f"{program.stem:24} WRONG  {error}", flush=True)
        return False
    found = json.loads(run.stdout)
    lines = [place["line"] for place in found["places"]]
    is_right = found["kind"] == kind and causes <= set(lines) and len(lines) <= MOST_PLACES and run.wall <= SECONDS
    print(
        f"{program.stem:24} {'right' if is_right else 'WRONG'}  from a run that {'failed' if failed else 'passed'}  "
        f"{run.wall:4.1f} s, {run.cpu:4.1f} CPU-s  {found['kind']} {lines}  {found['summary']}",
        flush=True,
    )
    return is_right


def main() -> None:
    """Score the programs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="programs to score, such as `two_pools` (default: all)")
    parser.add_argument("--tries", type=int, default=5, help="recordings to make in search of a failure (default: 5)")
    args = parser.parse_args()
    programs = [PROGRAMS / f"{name}.py" for name in args.names] or sorted(PROGRAMS.glob("*.py"))
    right = 0
    for program in programs:
        with tempfile.TemporaryDirectory() as folder:
            right += score(program, Path(folder), args.tries)
    print(f"{right} of {len(programs)} right")


if __name__ == "__main__":
    main()
