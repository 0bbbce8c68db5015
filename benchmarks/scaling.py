"""Whether record, index, diff, why and fork grow linearly with the number of steps, and what checkpoints save.

python benchmarks/scaling.py [--millions 10 30 100] [--checkpoints]
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shutil
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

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
    print(total / rate)  # fork late

main(int(sys.argv[1]))
"""
FORK_LINE = next(number for number, line in enumerate(PROGRAM.splitlines(), 1) if "# fork here" in line)
LAST_LINE = next(number for number, line in enumerate(PROGRAM.splitlines(), 1) if "# fork late" in line)


def server_seconds(folder: Path) -> float:
    """The processor time of the replay servers below a folder, with that of their copies which have ended."""
    ours, fields = set(), {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            fields[process.name] = (process / "stat").read_text().rpartition(")")[2].split()
            if os.fsencode(folder / "tmp") in (process / "cmdline").read_bytes():
                ours.add(process.name)
    ticks = sum(sum(map(int, each[11:15])) for pid, each in fields.items() if pid in ours or each[1] in ours)
    return ticks / os.sysconf("SC_CLK_TCK")


def checkpoints(rounds: int, folder: Path) -> None:
    """Print the times of questions after a first pass. Processor time includes the server's."""
    recording, fork = folder / "run", folder / "late"
    table = Table("command", "seconds", "CPU seconds", first_width=42)

    def ask(*arguments: object, codes: tuple[int, ...] = (0,)) -> tuple[Run, Any]:
        done = harness.run([REPLAYTRACE, *arguments, "--json"], folder, codes=codes)
        return done, json.loads(done.stdout)

    def timed(name: str, commands: list[list[object]], codes: tuple[int, ...] = (0,)) -> list[Any]:
        """Run commands of one kind, and print the median and the worst."""
        found, copies = [], []
        for command in commands:
            before = server_seconds(folder)
            found.append(ask(*command, codes=codes))
            copies.append(server_seconds(folder) - before)
        columns = [run.wall for run, _ in found], [run.cpu + more for (run, _), more in zip(found, copies, strict=True)]
        table.row(name, *(f"{median(each):.2f} ({max(each):.2f})" for each in columns))
        return [said for _, said in found]

    recorded = harness.record(folder, recording, "app.py", rounds, codes=(1,))
    table.row("record", f"{recorded.wall:.1f}", f"{recorded.cpu:.1f}")
    steps = harness.count_steps(recording)
    timed("first eval, at the end", [["eval", recording, "--at", steps - 3, "total"]])
    while not ask("servers", recording)[1]["servers"][0]["ready"]:
        time.sleep(0.2)
    harness.run([REPLAYTRACE, "show", recording, "--at", f"app.py:{LAST_LINE}", "--no-replay"], folder)
    laps = [rounds * n // 10 + 1 for n in (1, 3, 5, 7, 9)]
    values = timed("eval at FILE:LINE@N", [["eval", recording, "--at", f"app.py:11@{n}", "i"] for n in laps])
    timed("eval at a step", [["eval", recording, "--at", steps * n // 11, "locals()"] for n in range(1, 11, 2)])
    views = timed("show with exact values", [["show", recording, "--at", f"app.py:12@{n}"] for n in laps])
    change = ["--at", f"app.py:{LAST_LINE}", "--set", "rate=1", "-o", fork, "--force"]
    forks = timed("fork at the last line", [["fork", recording, *change]] * 3)
    diffs = timed("its diff", [["diff", recording, fork]] * 3, codes=(1,))
    (server,) = ask("servers", "--stop")[1]["servers"]
    sizes = [ask("show", each)[1]["size"] / 1e6 for each in (recording, fork)]
    print(f"\n{steps:,} steps in {sizes[0]:.1f} MB, and {sizes[1]:.2f} MB more for the fork.")
    print(f"{server['checkpoints']} checkpoints in at most {server['bytes'] / 1e6:.0f} MB.\n")
    require(
        {
            "eval is right": [each["results"][0]["value"] for each in values] == [str(n - 1) for n in laps],
            "the values are exact": all(each["replayed"] for each in views),
            "the fork fixes the run": forks[0]["verdict"] == "fixed",
            "diff matches every step": diffs[0]["steps"]["matched"] == steps,
        }
    )


def require(checks: dict[str, bool]) -> None:
    if missed := [claim for claim, holds in checks.items() if not holds]:
        raise harness.Failed(f"Not true: {'; '.join(missed)}")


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
    require(checks)
    return steps, runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--millions", type=float, nargs="+", default=[10, 30, 100], help="steps of each run")
    parser.add_argument("--checkpoints", action="store_true", help="measure questions after a first pass instead")
    args = parser.parse_args()
    print(f"{harness.machine()}\n")
    with harness.scratch() as folder:
        (folder / "tmp").mkdir()
        os.environ |= {"TMPDIR": str(folder / "tmp"), "XDG_CACHE_HOME": str(folder / "cache")}
        (folder / "app.py").write_text(PROGRAM)
        harness.record(folder, folder / "run", "app.py", 10_000, codes=(1,))
        steps_a_round = harness.count_steps(folder / "run") / 10_000
        if args.checkpoints:
            for millions in args.millions:
                checkpoints(int(millions * 1e6 / steps_a_round), folder)
            return
        os.environ["REPLAYTRACE_CHECKPOINT_MEMORY"] = "0"  # A server's pass would run beside the next command.
        headings = "command", "M steps", "seconds", "M steps/s", "time a step / first run", "peak MB"
        table = Table(*headings, first_width=18)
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
