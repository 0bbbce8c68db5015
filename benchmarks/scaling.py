"""Whether record, index, diff, why and fork grow linearly with the number of steps.

python benchmarks/scaling.py [--millions 10 30 100]
"""

from __future__ import annotations

import argparse
import json
import shutil
import sys
from pathlib import Path

import harness
from harness import REPLAYTRACE, Run, Table

# The failure depends on `rate`, set before the loop, so `why` has to reach across the whole run. The fork changes
# `rate` there, so it runs the whole loop again. No chunk of it has the same bytes as the recording's, so `diff` has to
# align both runs and compare every value to their ends.
PROGRAM = """\
import sys

def fee(amount):
    return amount // 100 if amount > 500 else 0

def main(rounds):
    rate = 0
    counts = [0] * 64
    total = 0  # fork here
    for i in range(rounds):
        amount = i * 7919 % 1000
        total += fee(amount)
        counts[amount % 64] += 1
    print(total / rate)

main(int(sys.argv[1]))
"""
FORK_LINE = next(number for number, line in enumerate(PROGRAM.splitlines(), 1) if "# fork here" in line)


def measure(rounds: int, folder: Path) -> tuple[int, dict[str, Run]]:
    recording, fork = folder / "run", folder / "fork"
    shutil.rmtree(fork, ignore_errors=True)

    def command(verb: str, *arguments: object, codes: tuple[int, ...] = (0,)) -> Run:
        return harness.run([REPLAYTRACE, verb, recording, *arguments, "--json"], folder, codes=codes)

    runs = {"record": harness.record(folder, recording, "app.py", rounds, codes=(1,))}
    runs["show"] = command("show")
    runs["show --at failure"] = command("show", "--at", "failure")
    runs["why"] = command("why")
    runs["fork"] = command("fork", "--at", f"app.py:{FORK_LINE}", "--set", "rate=1", "-o", fork)
    runs["diff"] = command("diff", fork, codes=(1,))
    for index in recording.glob("trace.duckdb*"):
        index.unlink()
    runs["index"] = command("sql", "select count(*) from steps")

    steps = json.loads(runs["show"].stdout)["steps"]
    said = {name: json.loads(runs[name].stdout) for name in ("index", "fork", "diff", "why")}
    checks = {
        "the index holds every step": said["index"]["rows"] == [[steps]],
        "the fork fixes the run": said["fork"]["verdict"] == "fixed",
        "diff matches every step": said["diff"]["steps"]["matched"] == steps,
        "why reaches the start": any(link["name"] == "rate" for link in said["why"]["chain"]),
    }
    if missed := [claim for claim, holds in checks.items() if not holds]:
        raise harness.Failed(f"Not true: {'; '.join(missed)}")
    return steps, runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--millions", type=float, nargs="+", default=[10, 30, 100], help="steps of each run")
    args = parser.parse_args()
    print(f"{harness.machine()}\n")
    table = Table("command", "M steps", "seconds", "M steps/s", "time a step / first run", "peak MB", first_width=18)
    with harness.scratch() as folder:
        (folder / "app.py").write_text(PROGRAM)
        harness.record(folder, folder / "run", "app.py", 10_000, codes=(1,))
        steps_a_round = harness.count_steps(folder / "run") / 10_000
        first: dict[str, float] = {}
        for millions in args.millions:
            steps, runs = measure(int(millions * 1e6 / steps_a_round), folder)
            for name, run in runs.items():
                growth = run.wall / steps / first.setdefault(name, run.wall / steps)
                figures = steps / 1e6, run.wall, steps / 1e6 / run.wall, growth
                table.row(name, *(f"{figure:.2f}" for figure in figures), f"{run.peak_mb:.0f}")


if __name__ == "__main__":
    try:
        main()
    except harness.Failed as error:
        sys.exit(str(error))
