"""Times `minimize` on a large CSV file, and `heap` on a web app that leaks. docs/benchmarks.md has the results."""

from __future__ import annotations

import argparse
import json
import shutil
from pathlib import Path

import harness

PROGRAMS = Path(__file__).with_name("programs")
OBJECTS_A_REQUEST = 400


def minimize(folder: Path, rows: int, table: harness.Table) -> None:
    """Shrink a file in which only a row near the start and one near the end clash."""
    orders = [f"A{number}" for number in range(rows)]
    orders[rows * 9 // 10] = orders[rows // 7]
    lines = [f"{order},customer {number % 977},{number % 9 + 1},4.50\n" for number, order in enumerate(orders)]
    (folder / "orders.csv").write_text("".join(["order,customer,count,price\n", *lines]))
    harness.record(folder, folder / "orders", shutil.copy(PROGRAMS / "unique_orders.py", folder), codes=(1,))
    replay = harness.run([harness.REPLAYTRACE, "replay", "orders"], folder)
    run = harness.run([harness.REPLAYTRACE, "minimize", "orders", "--budget", 600, "--json"], folder)
    found = json.loads(run.stdout)
    if len(left := Path(folder, found["path"]).read_text().splitlines()) != 3:
        raise harness.Failed(f"minimize left {len(left)} lines, not the heading and two rows")
    row(table, f"minimize, {rows:,} rows", run, replay, f"2 rows, by {found['forks']} forks")


def heap(folder: Path, objects: int, table: harness.Table) -> None:
    """Ask what has grown since the tenth request, and what is alive at the end."""
    program = shutil.copy(PROGRAMS / "leaky_shop.py", folder)
    harness.record(folder, folder / "shop", program, objects // OBJECTS_A_REQUEST)
    replay = harness.run([harness.REPLAYTRACE, "replay", "shop"], folder)
    for options in (["--since", "cart@10"], []):
        run = harness.run([harness.REPLAYTRACE, "heap", "shop", *options, "--budget", 600, "--json"], folder)
        found = json.loads(run.stdout)
        items = next(one for one in found["types"] if one["type"] == "__main__.Item")
        if not items["kept_by"].startswith("__main__.AUDIT") or items["sites"][0]["file"] != program:
            raise harness.Failed(f"heap did not find the leak: {items}")
        row(table, " ".join(["heap", *options]), run, replay, f"{found['count']:,} objects")


def row(table: harness.Table, command: str, run: harness.Run, replay: harness.Run, result: str) -> None:
    table.row(command, f"{run.wall:.1f}", f"{run.cpu:.1f}", f"{replay.wall:.1f}", f"{run.peak_mb:.0f}", result)


def main() -> None:
    """Run the benchmarks that are asked for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="0 leaves `minimize` out (default: %(default)s)")
    parser.add_argument("--objects", type=int, default=1_000_000, help="0 leaves `heap` out (default: %(default)s)")
    args = parser.parse_args()
    print(harness.machine())
    table = harness.Table("Command", "Seconds", "CPU seconds", "A replay", "Peak MB", "Result", first_width=24)
    with harness.scratch() as folder:
        if args.rows:
            minimize(folder, args.rows, table)
        if args.objects:
            heap(folder, args.objects, table)


if __name__ == "__main__":
    main()
