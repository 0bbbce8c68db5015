"""What a sweep costs beside a plain replay, and how the time of a diff grows.

python benchmarks/forks.py [--seconds 5] [--forks 100] [--steps 1000000 4000000] [--cpu]
"""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

from harness import REPLAYTRACE, Failed, Table, count_steps, machine, record, run, scratch

MAX_REPLAYS = 5

LONG_RUN = """import sys
total, limit = 0, 0
for n in range(int(sys.argv[1])):
    total = (total + n * n) % 1_000_003
print(total, limit)
assert limit == 42
"""

# Every tenth iteration or so takes the other branch in the second run, and the total differs from then on.
BRANCHING = """import sys
def cost(n, edge):
    if n % 10 < edge:
        return n % 7
    return 1
total, edge = 0, int(sys.argv[2])
for n in range(int(sys.argv[1])):
    total += cost(n, edge)
print(total)
"""


def measure_sweep(folder: Path, seconds: float, forks: int, clock: str) -> float:
    (folder / "long.py").write_text(LONG_RUN)
    recording, rounds = folder / "long", 5_000_000
    # Scaled twice, because start-up weighs on the first, short run.
    for _ in range(2):
        rounds = int(rounds * seconds / getattr(record(folder, recording, "long.py", rounds, codes=(1,)), clock))
    recorded = record(folder, recording, "long.py", rounds, codes=(1,))
    replay = run([REPLAYTRACE, "replay", recording], folder)
    values = f"limit=range({forks})"
    sweep = run([REPLAYTRACE, "fork", recording, "--at", "long.py:5", "--sweep", values, "--json"], folder)
    verdicts = json.loads(sweep.stdout)["verdicts"]
    if "inconclusive" in verdicts or sum(verdicts.values()) != forks:
        raise Failed(f"the sweep's verdicts are {verdicts}")
    table = Table("Steps", "Record s", "Replay s", "Forks", "Sweep s", "Replays", first_width=11)
    ratio = getattr(sweep, clock) / getattr(replay, clock)
    cells = (
        f"{getattr(recorded, clock):.1f}",
        f"{getattr(replay, clock):.1f}",
        forks,
        f"{getattr(sweep, clock):.1f}",
        f"{ratio:.2f}",
    )
    table.row(f"{count_steps(recording):,}", *cells)
    return ratio


def measure_diff(folder: Path, sizes: list[int], clock: str) -> None:
    (folder / "branching.py").write_text(BRANCHING)
    table = Table("Steps", "Partings", "Diff s", "µs a step", "Peak MB", first_width=11)
    for size in sizes:
        for name, edge in (("a", 4), ("b", 5)):
            record(folder, folder / name, "branching.py", size // 4, edge)
        diff = run([REPLAYTRACE, "diff", "a", "b", "--json"], folder, codes=(1,))
        report = json.loads(diff.stdout)
        steps = report["steps"]["a"]
        partings = sum(each["count"] for each in report["divergences"] if each["kind"] == "branch")
        table.row(
            f"{steps:,}",
            f"{partings:,}",
            f"{getattr(diff, clock):.1f}",
            f"{getattr(diff, clock) / steps * 1e6:.1f}",
            int(diff.peak_mb),
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=5, help="about how long the swept run takes")
    parser.add_argument("--forks", type=int, default=100)
    parser.add_argument("--steps", type=int, nargs="*", default=[1_000_000, 4_000_000], help="sizes to diff")
    parser.add_argument(
        "--cpu", dest="clock", action="store_const", const="cpu", default="wall", help="compare processor time"
    )
    args = parser.parse_args()
    print(machine(), end="\n\n")
    with scratch() as folder:
        ratio = measure_sweep(folder, args.seconds, args.forks, args.clock)
        print()
        measure_diff(folder, args.steps, args.clock)
    return int(ratio > MAX_REPLAYS)


if __name__ == "__main__":
    sys.exit(main())
