"""replaytrace beside other Python tools that record a run, on the same workloads.

    python benchmarks/peers.py [WORKLOAD ...] [--plot docs/images/peers.svg]

Run it with CPython 3.12, which retracesoftware needs. The peers are installed from PyPI into a scratch environment.

Tools that are hundreds of times slower than plain Python get a scaled-down workload, where start-up would swamp the
work. So for every tool the figure is: (whole process with the work - whole process without it) / the work under plain
Python. Writing the tool's output counts.
"""

from __future__ import annotations

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import harness
import workloads
from harness import REPLAYTRACE, Table

PACKAGES = ["viztracer==1.1.1", "PySnooper==1.2.3", "py-tt-debug==0.8.0", "retracesoftware==0.2.30"]
DEFAULT_WORKLOADS = ["deltablue", "float", "generators", "nbody", "nqueens", "spectral_norm"]

SNOOP = """\
import sys, pysnooper
script = compile(open(sys.argv[1]).read(), sys.argv[1], "exec")
with open("snoop.log", "w") as log, pysnooper.snoop(log, depth=1000, color=False):
    exec(script, {"__name__": "__main__"})
"""


@dataclass(frozen=True)
class Tool:
    name: str
    records: str
    scaled_down: bool
    command: list[object]  # The script's name is added.


def tools(peers: Path) -> list[Tool]:
    ours: list[object] = [REPLAYTRACE, "record", "-q", "-o", "run", "--detail"]
    viztracer = ["--log_var", ".*", "--log_attr", ".*", "--log_func_args", "--log_func_retval", "-o", "viz.json"]
    found = [
        Tool("replaytrace inputs", "inputs", False, [*ours, "inputs", sys.executable]),
        Tool("replaytrace blocks", "inputs, blocks, calls, changed values", False, [*ours, "blocks", sys.executable]),
        Tool("viztracer", "calls, and the repr of each assignment", True, [peers / "viztracer", *viztracer]),
        Tool("PySnooper", "lines and the repr of changed locals, as text", True, [peers / "python", "snoop.py"]),
        # Its checkpoints are forked processes that serve navigation, so they are left out of the cost of recording.
        Tool("py-tt-debug", "lines with their locals", True, [peers / "pyttd", "record", "--checkpoint-interval", 0]),
    ]
    if sys.version_info[:2] == (3, 12):
        retrace: list[object] = [peers / "python", "-m", "retracesoftware", "--recording", "run.retrace", "--"]
        found.insert(1, Tool("retracesoftware", "inputs", False, retrace))
    return found


def install_peers(folder: Path) -> Path:
    packages = [name for name in PACKAGES if sys.version_info[:2] == (3, 12) or not name.startswith("retrace")]
    harness.run([sys.executable, "-m", "venv", folder / "peers"], folder)
    harness.run([folder / "peers/bin/python", "-m", "pip", "install", "-q", *packages], folder)
    return folder / "peers/bin"


def run_once(command: list[object], name: str, call: str, timeout: float, retries: int = 3) -> harness.Run:
    try:
        with harness.scratch() as folder:
            (folder / "snoop.py").write_text(SNOOP)
            return harness.run([*command, workloads.stage(name, call, folder)], folder, timeout)
    except harness.Failed as error:
        # py-tt-debug now and then fails on its own database.
        if not retries or "sqlite3.DatabaseError" not in str(error):
            raise
        return run_once(command, name, call, timeout, retries - 1)


def slowdown(tool: Tool, name: str, args: argparse.Namespace) -> float:
    workload = workloads.WORKLOADS[name]
    call = workload.small if tool.scaled_down else workload.full
    if call is None:
        raise harness.Failed(f"{name} cannot be scaled down")
    repeat = 1 if tool.scaled_down else args.repeat

    def seconds(command: list[object], call: str, repeat: int) -> float:
        return min(getattr(run_once(command, name, call, args.timeout), args.clock) for _ in range(repeat))

    if tool.scaled_down:  # A few milliseconds would be lost in the noise of starting a process.
        timed = f"import time as _time\n_began = _time.thread_time()\n{call}\nprint(_time.thread_time() - _began)"
        plain = min(float(run_once([sys.executable], name, timed, args.timeout).stdout) for _ in range(5))
    else:
        plain = seconds([sys.executable], call, repeat) - seconds([sys.executable], "", repeat)
    return (seconds(tool.command, call, repeat) - seconds(tool.command, "", repeat)) / plain


def times(ratio: float) -> str:
    return f"{ratio:,.0f}" if ratio >= 20 else f"{ratio:.2f}"


def plot(results: dict[str, dict[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.5 * len(results) + 1.2), layout="constrained")
    axes = figure.subplots()
    for row, (tool, ratios) in enumerate(results.items()):
        middle = geometric_mean(ratios.values())
        axes.barh(row, middle, color="#1f77b4" if tool.startswith("replaytrace") else "#b0b0b0")
        axes.plot(list(ratios.values()), [row] * len(ratios), "k.", markersize=4)
        axes.text(max(ratios.values()) * 1.2, row, f"{times(middle)}\N{MULTIPLICATION SIGN}", va="center")
    axes.set_yticks(range(len(results)), list(results))
    axes.set(xscale="log", xlabel="time over plain Python (bar: geometric mean; dots: workloads)")
    axes.set_xlim(0.5, 4 * max(max(ratios.values()) for ratios in results.values()))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=DEFAULT_WORKLOADS)
    parser.add_argument("--plot", type=Path, help="write a bar chart (.svg or .png)")
    parser.add_argument("--peers", type=Path, help="the bin folder of an environment that already has the peers")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one run (default: %(default)s)")
    harness.add_timing_options(parser, repeat=3)
    args = parser.parse_args()
    names = workloads.choose(args.workloads)
    results: dict[str, dict[str, float]] = {}
    problems = []
    with harness.scratch() as folder:
        peers = args.peers.resolve() if args.peers else install_peers(folder)
        print(f"{harness.machine()}; {args.clock} time over plain Python\n")
        table = Table("tool", *names, "geometric mean", "records", first_width=18)
        for tool in tools(peers):
            ratios = {}
            for name in names:
                try:
                    ratios[name] = slowdown(tool, name, args)
                except harness.Failed as error:
                    problems.append(f"{tool.name} on {name}: {error}")
            cells = [times(ratios[name]) if name in ratios else "none" for name in names]
            table.row(tool.name, *cells, times(geometric_mean(ratios.values())) if ratios else "none", tool.records)
            if ratios:
                results[tool.name] = ratios
    print("", *problems, sep="\n")
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
