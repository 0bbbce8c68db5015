"""What recording costs, as whole-process time beside plain Python in the same run.

python benchmarks/recorder.py overhead [WORKLOAD ...] [--modes empty,inputs,blocks,lines,replay]
python benchmarks/recorder.py startup | containers | size | memory
"""

from __future__ import annotations

import argparse
import os
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, mean, median

import harness
import workloads
from harness import REPLAYTRACE, Run, Table

HERE = Path(__file__).resolve().parent
MODES = ("empty", "inputs", "blocks", "lines", "replay")

CONTAINER = """\
import sys, time
size, rounds = int(sys.argv[1]), int(sys.argv[2])
def work(data):
    total = 0
    for i in range(rounds):
        key = size - 1 - i % 1000  # As many keys at each size, or the program itself would miss the cache more.
        {statement}
    return total
data = {make}
began = time.thread_time()
work(data)
print(time.thread_time() - began)
"""
CONTAINERS = {
    "list, read": ("[0] * size", "total += data[key]"),
    "list, set item": ("[0] * size", "data[key] = i"),
    "list, append and pop": ("[0] * size", "data.append(i); data.pop()"),
    "dict, read": ("dict.fromkeys(range(size), 0)", "total += data[key]"),
    "dict, set item": ("dict.fromkeys(range(size), 0)", "data[key] = i"),
    "dict, method": ("dict.fromkeys(range(size), 0)", "data.setdefault(key, i)"),
}

INTEGER_LOOPS = {
    "sum": "total = 0\nfor i in range(3_000_000):\n    total += i",
    "collatz": "for n in range(1, 20_000):\n    while n > 1:\n        n = 3 * n + 1 if n % 2 else n // 2",
    "gcd": "for i in range(300_000):\n    a, b = i, 65_537\n    while b:\n        a, b = b, a % b",
}

# The program reports the peak of its own process and of its parent, which under `record` compresses the log.
GROWING = """\
import os, sys
class Point:
    def __init__(self, x):
        self.x, self.trail = x, [x, str(x)]
def work(rounds):
    for i in range(rounds):
        point = Point(i)
        point.trail.append({"i": i})
work(int(sys.argv[1]))
for pid in os.getpid(), os.getppid():
    with open(f"/proc/{pid}/status") as lines:
        print(next(line.split()[1] for line in lines if line.startswith("VmHWM")))
"""


def in_turns(commands: dict[str, Callable[[], Run]], args: argparse.Namespace) -> dict[str, list[float]]:
    """Each command's times. They take turns, so that a slow spell of the machine hits all alike."""
    rounds = [{name: getattr(go(), args.clock) for name, go in commands.items()} for _ in range(args.repeat)]
    return {name: [times[name] for times in rounds] for name in commands}


def build_empty_callback(folder: Path) -> None:
    compiler = shlex.split(os.environ.get("CC", "cc"))
    flags = ["-O2", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}"]
    harness.run([*compiler, *flags, HERE / "empty_callback.c", "-o", "empty_callback.so"], folder)
    shutil.copy(HERE / "empty_runner.py", folder)


def time_workload(name: str, modes: list[str], folder: Path, args: argparse.Namespace) -> dict[str, float]:
    script = workloads.stage(name, workloads.WORKLOADS[name].full, folder)
    commands = {
        "inputs": lambda: harness.record(folder, folder / "inputs", script, detail="inputs"),
        "plain": lambda: harness.run([sys.executable, script], folder),
        "blocks": lambda: harness.record(folder, folder / "blocks", script),
        "empty": lambda: harness.run([sys.executable, "empty_runner.py", script], folder),
        "lines": lambda: harness.record(folder, folder / "lines", script, detail="lines"),
    }
    times = in_turns({mode: go for mode, go in commands.items() if mode in ("plain", *modes)}, args)
    row = {"plain s": median(times["plain"])}
    row |= {f"{mode}/plain": harness.ratio(times[mode], times["plain"]) for mode in modes if mode != "replay"}
    if "blocks" in modes:
        steps = harness.count_steps(folder / "blocks")
        if "empty" in modes:
            row["blocks/empty"] = harness.ratio(times["blocks"], times["empty"])
        if "replay" in modes:
            replay = harness.run([REPLAYTRACE, "replay", "-q", folder / "blocks"], folder)  # Once: it takes longest.
            row["replay/blocks"] = getattr(replay, args.clock) / median(times["blocks"])
        row["M steps"] = steps / 1e6
        row["bytes/step"] = harness.stored_bytes(folder / "blocks") / steps
    return row


def overhead(args: argparse.Namespace, folder: Path) -> None:
    asked = set(args.modes.split(",")) | ({"blocks"} if "replay" in args.modes else set())
    if not asked <= set(MODES):
        sys.exit(f"--modes takes some of: {','.join(MODES)}")
    modes = [mode for mode in MODES if mode in asked]
    build_empty_callback(folder)
    rows: list[dict[str, float]] = []
    for name in workloads.choose(args.workloads):
        rows.append(time_workload(name, modes, folder, args))
        if len(rows) == 1:
            table = Table("workload", *rows[0])
        table.row(name, *(f"{value:.2f}" for value in rows[-1].values()))
    columns = {heading: [row[heading] for row in rows] for heading in rows[0]}
    ratios = {heading for heading in columns if heading.partition("/")[0] in MODES}
    table.row("geometric mean", *(f"{geometric_mean(v):.2f}" if h in ratios else "" for h, v in columns.items()))
    table.row("mean", *("" if h in ratios else f"{mean(v):.2f}" for h, v in columns.items()))


def startup(args: argparse.Namespace, folder: Path) -> None:
    (folder / "nothing.py").write_text("pass\n")
    args.repeat *= 7
    commands = {
        "python": lambda: harness.run([sys.executable, "nothing.py"], folder),
        "record": lambda: harness.record(folder, folder / "run", "nothing.py"),
    }
    times = {name: median(seconds) for name, seconds in in_turns(commands, args).items()}
    table = Table("empty script", "ms", "ms added")
    for name, seconds in times.items():
        table.row(name, f"{seconds * 1e3:.0f}", f"{(seconds - times['python']) * 1e3:.0f}")


def containers(args: argparse.Namespace, folder: Path) -> None:
    """The loop is timed from inside, because making a million items takes longer than making a thousand."""
    rounds = 500_000

    def nanoseconds(size: int) -> float:
        return float(harness.record(folder, folder / "run", "container.py", size, rounds).stdout) / rounds * 1e9

    table = Table("recorded loop", "ns a round, 1,000 items", "1,000,000 items", "ratio", first_width=20)
    for name, (make, statement) in CONTAINERS.items():
        (folder / "container.py").write_text(CONTAINER.format(make=make, statement=statement))
        small, large = zip(*((nanoseconds(1000), nanoseconds(1_000_000)) for _ in range(args.repeat)), strict=True)
        table.row(name, f"{median(small):.0f}", f"{median(large):.0f}", f"{harness.ratio(large, small):.2f}")


def size(args: argparse.Namespace, folder: Path) -> None:
    table = Table("integer loop", "M steps", "bytes/step")
    for name, loop in INTEGER_LOOPS.items():
        (folder / "loop.py").write_text("def main():\n    " + loop.replace("\n", "\n    ") + "\nmain()\n")
        harness.record(folder, folder / "run", "loop.py")
        steps = harness.count_steps(folder / "run")
        table.row(name, f"{steps / 1e6:.1f}", f"{harness.stored_bytes(folder / 'run') / steps:.2f}")


def memory(args: argparse.Namespace, folder: Path) -> None:
    (folder / "growing.py").write_text(GROWING)
    table = Table("M steps", "plain MB", "added in the program", "the record command", "added in all")
    for rounds in 100_000, 1_000_000, 10_000_000:
        plain = int(harness.run([sys.executable, "growing.py", rounds], folder).stdout.split()[0]) / 1024
        recorded = harness.record(folder, folder / "run", "growing.py", rounds)
        program, command = (int(word) / 1024 for word in recorded.stdout.split())
        figures = plain, program - plain, command, program - plain + command
        table.row(f"{harness.count_steps(folder / 'run') / 1e6:.1f}", *(f"{mb:.1f}" for mb in figures))


def main() -> None:
    benchmarks = {function.__name__: function for function in (overhead, startup, containers, size, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=[*benchmarks, "all"])
    parser.add_argument(
        "workloads", nargs="*", help=f"for overhead; by default all of {', '.join(workloads.WORKLOADS)}"
    )
    parser.add_argument("--modes", default="empty,inputs,blocks,replay", help="default: %(default)s")
    harness.add_timing_options(parser, repeat=3)
    args = parser.parse_intermixed_args()
    print(f"{harness.machine()}; {args.clock} time")
    for name in benchmarks if args.benchmark == "all" else [args.benchmark]:
        print()
        with harness.scratch() as folder:
            benchmarks[name](argparse.Namespace(**vars(args)), folder)


if __name__ == "__main__":
    try:
        main()
    except harness.Failed as error:
        sys.exit(str(error))
