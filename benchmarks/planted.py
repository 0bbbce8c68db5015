"""Plant ten bugs in click, one at a time, and see where `localize` and Ochiai's measure rank each.

    python benchmarks/planted.py [--budget S] [NAME ...]

The library comes from PyPI as a source distribution, with its own tests. The bugs were written by a model, before any
was ranked, to cover different kinds of mistake; some are beyond what one of localize's mutations can undo.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import harness

from replaytrace.analysis.localize.outcomes import Survey
from replaytrace.log.trace import Trace

RELEASE = "click==8.1.8"
# These start other programs, which says nothing about localization. The warning is one that newer pytests give.
PYTEST = ("-m", "pytest", "-q", "--tb=no", "-W", "default", "-k", "not pager and not test_light_imports")


@dataclass(frozen=True)
class Bug:
    name: str
    file: str
    right: str
    wrong: str
    """Its lines are the ones to find. For missing code, they are the neighbours of the gap."""


BUGS = [
    Bug("off-by-one", "parser.py", "rv[spos + 1 :] = reversed(rv[spos + 1 :])", "rv[spos:] = reversed(rv[spos:])"),
    Bug("boundary", "utils.py", "if total_length > max_length:", "if total_length >= max_length:"),
    Bug("wrong-constant", "_termui_impl.py", "hours = t % 24", "hours = t % 60"),
    Bug(
        "wrong-variable",
        "types.py",
        "self._clamp(self.max, -1, self.max_open)",
        "self._clamp(self.max, -1, self.min_open)",
    ),
    Bug("missing-call", "core.py", '_{self.name.upper()}"\n            rv =', '_{self.name}"\n            rv ='),
    Bug("missing-term", "formatting.py", "min(widths[0], col_max) + col_spacing", "min(widths[0], col_max)"),
    Bug("missing-condition", "shell_completion.py", "if param.is_flag or param.count:", "if param.count:"),
    Bug(
        "missing-statement",
        "parser.py",
        "state.rargs.insert(0, arg[i:])\n                    stop = True\n\n                value =",
        "state.rargs.insert(0, arg[i:])\n\n                value =",
    ),
    Bug("wrong-table-entry", "termui.py", '"magenta": 35,', '"magenta": 53,'),
    Bug("wrong-method", "types.py", "norm = value.strip().lower()", "norm = value.strip().upper()"),
]


def fetch(folder: Path) -> Path:
    harness.run([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--no-binary", "click", RELEASE], folder)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder / "library", filter="data")
    return next((folder / "library").iterdir())


def ochiai_ranks(recording: Path, file: Path, lines: range) -> range:
    """The places that the best faulty line shares with its ties. Test code is left out, as `localize` leaves it."""
    survey = Survey(Trace(recording))
    ran = {line for test in survey.failing for line in test.lines if not survey.is_test_code(line[0])}
    scores = {line: survey.contrast({line})[0] for line in ran}
    best = max(scores.get((str(file), line), -1) for line in lines)
    above = sum(score > best for score in scores.values())
    return range(above + 1, above + 1 + sum(score == best for score in scores.values()))


def measure(bug: Bug, library: Path, budget: float) -> tuple[int, int | None, range, float]:
    file, recording = library / "src/click" / bug.file, library.parent / "recording"
    text = file.read_text()
    if text.count(bug.right) != 1:
        raise harness.Failed(f"{bug.name}: {bug.file} does not hold its text exactly once")
    first = text.count("\n", 0, text.index(bug.right)) + 1
    lines = range(first, first + 1 + (bug.wrong.count("\n") if bug.wrong.count("\n") < bug.right.count("\n") else 0))
    file.write_text(text.replace(bug.right, bug.wrong))
    try:
        harness.record(library, recording, *PYTEST, codes=(1,))
    finally:
        file.write_text(text)
    run = harness.run(
        [harness.REPLAYTRACE, "localize", recording, "--json", "--limit", 100, "--budget", budget], library
    )
    found = json.loads(run.stdout)
    hits = (n for n, each in enumerate(found["suspects"], 1) if each["file"] == str(file) and each["line"] in lines)
    return found["failing"], next(hits, None), ochiai_ranks(recording, file, lines), run.wall


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these bugs")
    parser.add_argument("--budget", type=float, default=30)
    args = parser.parse_args()
    bugs = [bug for bug in BUGS if bug.name in args.names or not args.names]
    if len(bugs) < len(args.names):
        parser.error(f"the bugs are {', '.join(bug.name for bug in BUGS)}")
    print(harness.machine(), end="\n\n")
    results = []
    with harness.scratch() as folder:
        library = fetch(folder)
        os.environ.update(PYTHONPATH=str(library / "src"), PYTHONDONTWRITEBYTECODE="1")
        table = harness.Table("Bug", "Failing tests", "localize", "Ochiai", "Seconds", first_width=18)
        for bug in bugs:
            failing, rank, tied, seconds = measure(bug, library, args.budget)
            shared = f"{tied[0]} to {tied[-1]}" if len(tied) > 1 else tied[0] if tied else "none"
            table.row(bug.name, failing, rank or "none", shared, f"{seconds:.0f}")
            results.append((rank, tied, seconds))
    print()
    for top in (1, 5):
        ours = sum(rank is not None and rank <= top for rank, _, _ in results)
        theirs = sum(sum(place <= top for place in tied) / len(tied) for _, tied, _ in results if tied)
        print(f"top-{top}: localize {ours} of {len(bugs)}, Ochiai {theirs:.1f} with ties shared")
    print(f"median {statistics.median(seconds for _, _, seconds in results):.0f} s")


if __name__ == "__main__":
    main()
