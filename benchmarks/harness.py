"""What the benchmarks share: timing whole processes, reading a recording's size, and printing tables."""

from __future__ import annotations

import argparse
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

REPLAYTRACE = Path(sys.executable).with_name("replaytrace")


class Failed(Exception):
    """A measured command did not do its work, so its time means nothing."""


class TimedOut(Failed):
    pass


@dataclass(frozen=True)
class Run:
    wall: float
    cpu: float
    peak_mb: float  # Of the largest process in the tree.
    stdout: str


def run(command: Sequence[object], cwd: Path, timeout: float = 3600, codes: Sequence[int] = (0,)) -> Run:
    """Time a command from its start to its exit."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        began = time.perf_counter()
        child = subprocess.Popen(words, cwd=cwd, stdin=subprocess.DEVNULL, stdout=out, stderr=err, process_group=0)
        timer = threading.Timer(timeout, os.killpg, (child.pid, signal.SIGKILL))
        timer.start()
        try:
            _, status, usage = os.wait4(child.pid, 0)
        except KeyboardInterrupt:
            os.killpg(child.pid, signal.SIGKILL)
            raise
        finally:
            timer.cancel()
        wall = time.perf_counter() - began
        child.returncode = os.waitstatus_to_exitcode(status)
        if wall >= timeout:
            raise TimedOut(f"{' '.join(words)} took more than {timeout:g} s")
        out.seek(0)
        err.seek(0)
        if child.returncode not in codes:
            raise Failed(f"{' '.join(words)} exited {child.returncode}: {err.read().decode(errors='replace')[-1500:]}")
        return Run(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, out.read().decode(errors="replace"))


def record(folder: Path, output: Path, *arguments: object, detail: str = "blocks", codes: Sequence[int] = (0,)) -> Run:
    shutil.rmtree(output, ignore_errors=True)
    # The limit is out of reach, so that a long run is never measured with its steps switched off.
    flags = ["-q", "-o", output, "--detail", detail, "--max-size", 1 << 40]
    return run([REPLAYTRACE, "record", *flags, sys.executable, *arguments], folder, codes=codes)


def count_steps(recording: Path) -> int:
    return int(json.loads(run([REPLAYTRACE, "show", recording, "--json"], recording.parent).stdout)["steps"])


def stored_bytes(recording: Path) -> int:
    return sum(path.stat().st_size for path in recording.rglob("*") if path.is_file() and path.suffix != ".duckdb")


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="replaytrace-benchmark-") as folder:
        yield Path(folder).resolve()


def ratio(times: Sequence[float], base: Sequence[float]) -> float:
    """The median over rounds. A shared core can halve its speed for seconds, so only neighbours in time are compared.

    The best time of each would not do: a short run fits into a fast spell more often than a long one.
    """
    return median(one / other for one, other in zip(times, base, strict=True))


def add_timing_options(parser: argparse.ArgumentParser, repeat: int) -> None:
    parser.add_argument("--repeat", type=int, default=repeat, help="rounds (default: %(default)s)")
    parser.add_argument(
        "--cpu",
        dest="clock",
        action="store_const",
        const="cpu",
        default="wall",
        help="compare processor time, which a busy machine disturbs less than wall time",
    )


def machine() -> str:
    with open("/proc/cpuinfo") as lines:
        model = next((line.split(":")[1].strip() for line in lines if "model name" in line), platform.machine())
    return f"CPython {platform.python_version()}, {os.cpu_count()} cores of {model}, load {os.getloadavg()[0]:.1f}"


class Table:
    """A Markdown table that prints each row as soon as it is known."""

    def __init__(self, *headings: str, first_width: int = 16) -> None:
        self.widths = [max(len(heading), 7 if column else first_width) for column, heading in enumerate(headings)]
        self.row(*headings)
        self.row(*("-" * (width - 1) + (":" if column else "-") for column, width in enumerate(self.widths)))

    def row(self, *cells: object) -> None:
        padded = [
            str(cell).rjust(width) if column else str(cell).ljust(width)
            for column, (cell, width) in enumerate(zip(cells, self.widths, strict=True))
        ]
        print(f"| {' | '.join(padded)} |", flush=True)
