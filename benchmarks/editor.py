"""Times the debug adapter's steps on a long recording, from the request to the stack that an editor then asks for."""

import argparse
import statistics
import sys
import time
from pathlib import Path

import harness
from tui import make_recording

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.dap.client import Client

STEPS = ("stepIn", "next", "stepBack", "stepIn", "stepOut", "stepBack")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000_000)
    parser.add_argument("--places", type=int, default=20, help="how many places in the run to step at")
    args = parser.parse_args()
    times: dict[str, list[float]] = {request: [] for request in STEPS}
    with harness.scratch() as folder:
        recording = make_recording(folder, args.steps)
        steps = harness.count_steps(recording)
        print(f"{steps:,} steps; {harness.machine()}")
        client = Client([harness.REPLAYTRACE, "dap"], cwd=folder)
        client.start(recording=str(recording))
        for place in range(1, args.places + 1):
            client.move("evaluate", expression=f":go {steps * place // (args.places + 1)}", context="repl")
            for request in STEPS:
                began = time.perf_counter()
                client.move(request)
                client.frames()
                times[request].append(1000 * (time.perf_counter() - began))
        client.close()
    table = harness.Table("request", "median, ms", "95th percentile, ms")
    for request, taken in (*times.items(), ("all", [one for each in times.values() for one in each])):
        table.row(request, f"{statistics.median(taken):.0f}", f"{statistics.quantiles(taken, n=20)[-1]:.0f}")


if __name__ == "__main__":
    main()
