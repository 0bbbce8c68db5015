"""Pure-Python workloads of pyperformance, staged as a user's script so that all their code is in scope."""

from __future__ import annotations

import importlib.util
import re
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Workload:
    full: str  # About 0.7 s of plain Python.
    small: str | None = None  # A few milliseconds, for tools that are thousands of times slower.


_CHAOS = "thickness=0.25, width=256, height=256, iterations=20_000, rng_seed=1234, filename=None"

WORKLOADS = {
    "chaos": Workload(f"main(pyperf.Runner(), pyperf.Options({_CHAOS}))"),
    "deltablue": Workload("for _ in range(90): delta_blue(100)", "delta_blue(100)"),
    "fannkuch": Workload("fannkuch(9)", "fannkuch(7)"),
    "float": Workload("for _ in range(3): benchmark(100_000)", "benchmark(4000)"),
    "generators": Workload("bench_generators(7)", "list(tree(range(2000)))"),
    "go": Workload("for _ in range(2): versus_cpu()", "GAMES = 3; versus_cpu()"),
    "hexiom": Workload("main(70, 25)"),
    "nbody": Workload("bench_nbody(3, 'sun', 20_000)", "bench_nbody(1, 'sun', 300)"),
    "nqueens": Workload("for _ in range(4): bench_n_queens(8)", "bench_n_queens(6)"),
    "raytrace": Workload("bench_raytrace(1, 125, 125, None)", "bench_raytrace(1, 10, 10, None)"),
    "richards": Workload("assert Richards().run(6)"),
    "spectral_norm": Workload("bench_spectral_norm(3)", "DEFAULT_N = 22; bench_spectral_norm(1)"),
}

# Importing the real pyperf would add the same 50 ms to both sides of every ratio, and flatter the recorder.
_PYPERF = """\
from time import perf_counter
from types import SimpleNamespace as Options


class Runner:
    metadata = {}

    def bench_func(self, name, function, *arguments):
        function(*arguments)
"""


def stage(name: str, call: str, folder: Path) -> str:
    """Write the workload with `call` in place of its main block. Returns the script's name."""
    package = importlib.util.find_spec("pyperformance")
    if package is None or package.origin is None:
        sys.exit('The workloads come from pyperformance. Install it with: pip install ".[benchmarks]"')
    path = Path(package.origin).parent / "data-files" / "benchmarks" / f"bm_{name}" / "run_benchmark.py"
    definitions = re.split(r"^if __name__ ==", path.read_text(encoding="utf-8"), flags=re.MULTILINE)[0]
    (folder / "pyperf.py").write_text(_PYPERF)
    (folder / f"bm_{name}.py").write_text(f"{definitions}{call}\n", encoding="utf-8")
    return f"bm_{name}.py"


def choose(names: list[str]) -> list[str]:
    unknown = [name for name in names if name not in WORKLOADS]
    if unknown:
        sys.exit(f"No workload is called {unknown[0]}. Choose from: {', '.join(WORKLOADS)}")
    return names or list(WORKLOADS)
