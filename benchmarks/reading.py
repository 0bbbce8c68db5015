"""How quickly a long recording is shown and indexed.

python benchmarks/reading.py [--millions 100] [--costly-millions 10] [--cpu]
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import harness
from harness import REPLAYTRACE, Table
from scaling import PROGRAM


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--millions", type=float, default=100, help="steps for show and for the steps view")
    parser.add_argument("--costly-millions", type=float, default=10, help="steps for history and the other views")
    harness.add_timing_options(parser, repeat=1)
    args = parser.parse_args()
    print(f"{harness.machine()}\n")
    table = Table("command", "M steps", "seconds", "M steps/s", "time / record", "peak MB", first_width=38)
    with harness.scratch() as folder:
        (folder / "app.py").write_text(PROGRAM)
        recording = folder / "run"
        harness.record(folder, recording, "app.py", 10_000, codes=(1,))
        steps_a_round = harness.count_steps(recording) / 10_000
        quick = [("show",), ("show", "--at", "failure"), ("sql", "select count(*) from steps")]
        views = ("calls", "changes", "exceptions", "inputs", "output")
        costly = [("history", "rate"), *(("sql", f"select count(*) from {view}") for view in views)]
        for millions, commands in ((args.millions, quick), (args.costly_millions, costly)):
            recorded = harness.record(folder, recording, "app.py", int(millions * 1e6 / steps_a_round), codes=(1,))
            steps = harness.count_steps(recording)
            for command in commands:
                best = min((cold(recording, command, steps) for _ in range(args.repeat)), key=lambda run: run.wall)
                seconds = getattr(best, args.clock)
                figures = steps / 1e6, seconds, steps / 1e6 / seconds, seconds / getattr(recorded, args.clock)
                table.row(" ".join(command), *(f"{figure:.2f}" for figure in figures), f"{best.peak_mb:.0f}")


def cold(recording: Path, command: tuple[str, ...], steps: int) -> harness.Run:
    (recording / "trace.duckdb").unlink(missing_ok=True)
    is_sql = command[0] == "sql"
    run = harness.run([REPLAYTRACE, command[0], recording, *command[1:], *["--json"] * is_sql], recording.parent)
    if command[-1].endswith("steps") and json.loads(run.stdout)["rows"] != [[steps]]:
        raise harness.Failed("the index lacks steps")
    return run


if __name__ == "__main__":
    main()
