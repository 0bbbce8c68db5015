"""Whether jobs on large recordings take the time and memory that they need, and no more. Each runs at two sizes.

python benchmarks/growth.py [JOB ...] [--scale 1] [--repeat 3] [--cpu]
"""

from __future__ import annotations

import argparse
import json
import os
import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from statistics import median

import harness
import scaling
from harness import REPLAYTRACE, Run, Table

STREAM = """\
import time
def main(rate):
    size = 0
    with open("data", "rb") as source:
        while piece := source.read(PIECE):
            size += len(piece)
    print(size * rate)
main(1)
"""
THREADS = """\
import sys, threading
def work(go, out):
    go.wait()
    for turn in range(10):
        out.append(turn)
def main(count):
    go, out = threading.Event(), []
    threads = [threading.Thread(target=work, args=(go, out)) for _ in range(count)]
    for thread in threads:
        thread.start()
    go.set()
    for thread in threads:
        thread.join()
main(int(sys.argv[1]))
"""
PRINTS = """\
import sys
def main(count, word):
    for i in range(count):
        print(word, i, flush=True)
main(int(sys.argv[1]), "old")
"""
# Each is what to prepare, and the loop to time. The file `data` holds as many bytes, or rows, as the loop needs.
INPUTS = {
    "clock calls": ("", "for _ in range(count): time.time()"),
    "sqlite rows": ("import sqlite3", "for _ in sqlite3.connect('rows').execute('select * from t'): pass"),
    "small reads": ("file = open('data', 'rb', 0)", "for _ in range(count): file.read(64)"),
    "MB read": ("file = open('data', 'rb')", "while file.read(1 << 20): pass"),
}
TIMED = """\
import sys, time
{}
def main(count):
    {}
began = time.process_time()
main(int(sys.argv[1]))
print(time.process_time() - began)
"""
ONE_MORE_READING = "{0} = {0} + 0 * int(__import__('time').time())"  # It makes a fork leave the recorded order.

type Rows = Iterator[tuple[str, Run]]


def record(folder: Path, program: str, size: int) -> Run:
    (folder / "app.py").write_text(program)
    return harness.record(folder, folder / "run", "app.py", size, codes=(0, 1))


def ask(folder: Path, verb: str, *arguments: object, expecting: str) -> Run:
    """Run a command on the recording. Its time counts only if its output shows that it did the work."""
    done = harness.run([REPLAYTRACE, verb, "run", *arguments, "--json"], folder, codes=(0, 1))
    scaling.require({f"{verb} says {expecting}": expecting in json.dumps(json.loads(done.stdout))})
    return done


def fork(folder: Path, at: str, change: str, verdict: str) -> Run:
    return ask(
        folder, "fork", "--at", at, "--set", change, "-o", "fork", "--force", expecting=f'"verdict": "{verdict}"'
    )


def replay(folder: Path) -> Run:
    return ask(folder, "replay", expecting='"identical": true')


def write_noise(folder: Path, megabytes: int) -> None:
    with open(folder / "data", "wb") as file:
        file.writelines(os.urandom(1 << 20) for _ in range(megabytes))


def stream(folder: Path, megabytes: int, piece: int = 1 << 20) -> Rows:
    write_noise(folder, megabytes)
    record(folder, STREAM.replace("PIECE", str(piece)), 0)
    (folder / "data").unlink()
    yield "replay", replay(folder)
    yield "fork", fork(folder, "main", "rate = 2", "changed")
    yield "fork that simulates", fork(folder, "main", ONE_MORE_READING.format("rate"), "same")


def threads(folder: Path, count: int) -> Rows:
    record(folder, THREADS, count)
    yield "replay", replay(folder)
    yield "fork that simulates", fork(folder, "main", ONE_MORE_READING.format("count"), "same")


def prints(folder: Path, count: int) -> Rows:
    record(folder, PRINTS, count)
    yield "replay", replay(folder)
    yield "fork", fork(folder, "main", "word = 'new'", "changed")


def history(folder: Path, rounds: int) -> Rows:
    record(folder, scaling.PROGRAM, rounds)
    yield "history --last 5", ask(folder, "history", "i", "--last", 5, expecting=f'"value": "{rounds - 1}"')


def index(folder: Path, steps: int) -> Rows:
    record(folder, scaling.PROGRAM, steps // 4)
    yield "calls", ask(folder, "sql", "select count(*) from calls", expecting=str(steps // 4 + 2))
    (folder / "run" / "trace.duckdb").unlink()
    yield (
        "changes",
        ask(folder, "sql", "select max(number) from changes where name = 'i'", expecting=str(steps // 4 - 1)),
    )


def diff(folder: Path, steps: int) -> Rows:
    record(folder, scaling.PROGRAM, steps // 4)
    for what, change in {
        "in every chunk": "rate = 1",
        "in a number throughout": "total = 1000",
        "in a list throughout": "counts = [1] * 64",
    }.items():
        fork(folder, f"app.py:{scaling.FORK_LINE + 1}@1", change, "fixed" if "rate" in change else "same")
        yield f"differing {what}", ask(folder, "diff", "fork", expecting=f'"name": "{change.split()[0]}"')


JOBS: dict[str, tuple[Callable[[Path, int], Rows], int, str]] = {
    "stream": (stream, 500, "MB in reads of 1 MB"),
    "buffered": (lambda folder, size: stream(folder, size, 8192), 500, "MB in reads of 8 kB"),
    "threads": (threads, 1000, "threads"),
    "prints": (prints, 100_000, "flushed prints"),
    "history": (history, 10_000_000, "rounds"),
    "index": (index, 10_000_000, "steps"),
    "diff": (diff, 10_000_000, "steps"),
}


def recorded_inputs(folder: Path, scale: float, repeat: int) -> None:
    """Print the processor time of recording over that of plain Python, for the loop alone and for the whole process."""
    table = Table("inputs", "the loop", "whole process", "whole, without start-up", first_width=24)
    for name, (preparation, loop) in INPUTS.items():
        count = int(scale * (500 if name == "MB read" else 100_000))
        write_noise(folder, count if name == "MB read" else count * 64 // (1 << 20) + 1)
        if name == "sqlite rows":
            with closing(sqlite3.connect(folder / "rows")) as db, db:
                db.execute("create table t (id, name, price)")
                db.executemany("insert into t values (?, ?, ?)", ((n, f"item {n}", n / 8) for n in range(count)))
        ratios = []
        for _ in range(repeat):
            runs = []
            for body in (loop, "pass"):
                recorded = record(folder, TIMED.format(preparation, body), count)
                runs += [recorded, harness.run([sys.executable, "app.py", count], folder)]
            recorded, plain, idle, plain_idle = runs
            added = recorded.cpu - (idle.cpu - plain_idle.cpu)
            ratios.append((float(recorded.stdout) / float(plain.stdout), recorded.cpu / plain.cpu, added / plain.cpu))
        table.row(f"{count:,} {name}", *(f"{median(column):.1f}" for column in zip(*ratios, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)} and inputs (default: all)")
    parser.add_argument("--scale", type=float, default=1, help="a factor for every size")
    harness.add_timing_options(parser, repeat=3)
    args = parser.parse_args()
    if unknown := set(args.jobs) - {*JOBS, "inputs"}:
        parser.error(f"there is no job {', '.join(unknown)}")
    os.environ["REPLAYTRACE_CHECKPOINT_MEMORY"] = "0"  # A server's pass would run beside the next command.
    print(f"{harness.machine()}\n")
    with harness.scratch() as folder:
        table = Table("job", "seconds at a fifth", "seconds", "peak MB at a fifth", "peak MB", first_width=60)
        for job, size, unit in (JOBS[name] for name in args.jobs or JOBS if name in JOBS):
            size = int(size * args.scale)
            for (name, small), (_, large) in zip(list(job(folder, size // 5)), job(folder, size), strict=True):
                seconds = (f"{getattr(run, args.clock):.2f}" for run in (small, large))
                table.row(f"{size:,} {unit}: {name}", *seconds, f"{small.peak_mb:.0f}", f"{large.peak_mb:.0f}")
        if "inputs" in (args.jobs or ["inputs"]):
            print()
            recorded_inputs(folder, args.scale, args.repeat)


if __name__ == "__main__":
    try:
        main()
    except harness.Failed as error:
        sys.exit(str(error))
