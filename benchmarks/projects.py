"""The test suites of real projects: the same results recorded as plain, an identical replay, and what it costs.

python benchmarks/projects.py [click] [jinja2] [more-itertools] [--sdists FOLDER] [--detail blocks] [--cpu]

pip fetches each source distribution. Jinja's tests need markupsafe and trio in this environment.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import sys
import tarfile
from pathlib import Path
from statistics import median

import harness

PROJECTS = ("click", "jinja2", "more-itertools")
PYTEST = ("-m", "pytest", "-q", "tests")


def unpack(project: str, sdists: Path, folder: Path) -> Path:
    pattern = f"{project.replace('-', '?')}-*.tar.gz"
    if not any(sdists.glob(pattern)):
        download = ("-m", "pip", "download", "--no-deps", "--no-binary", project, "--dest", sdists, project)
        harness.run([sys.executable, *download], folder)
    archive = max(sdists.glob(pattern))
    with tarfile.open(archive) as members:
        members.extractall(folder, filter="data")
    return folder / archive.name.removesuffix(".tar.gz")


def results(run: harness.Run) -> str:
    """pytest's last line, less the time."""
    return re.sub(r" in [\d.]+s.*", "", run.stdout.strip().splitlines()[-1]).strip("= ")


def measure(source: Path, options: argparse.Namespace, table: harness.Table) -> bool:
    recording = source.with_name(source.name + ".recording")
    os.environ["PYTHONPATH"] = str(source / "src" if (source / "src").is_dir() else source)
    plain, recorded = [], []
    harness.run([sys.executable, *PYTEST, "--collect-only"], source)  # writes the bytecode caches
    for _ in range(options.repeat):
        plain.append(harness.run([sys.executable, *PYTEST], source, codes=(0, 1)))
        recorded.append(harness.record(source, recording, *PYTEST, detail=options.detail, codes=(0, 1)))
    shutil.rmtree(source)
    replay = harness.run([harness.REPLAYTRACE, "replay", recording, "--json"], source.parent, codes=(0, 1))
    verdict = json.loads(replay.stdout)
    same = results(plain[-1]) == results(recorded[-1])
    base, cost = ([getattr(run, options.clock) for run in runs] for runs in (plain, recorded))
    table.row(
        source.name,
        f"{median(base):.1f}",
        f"{harness.ratio(cost, base):.2f}",
        f"{getattr(replay, options.clock) / median(cost):.2f}",
        f"{harness.count_steps(recording):,}",
        f"{harness.stored_bytes(recording) / 1e6:.1f}",
        "yes" if same else "no",
        "yes" if verdict["identical"] else "no",
        results(plain[-1]),
    )
    if not same:
        print(recorded[-1].stdout[-3000:], file=sys.stderr)
    if not verdict["identical"]:
        print(verdict["first_divergence"], file=sys.stderr)
    return same and verdict["identical"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("projects", nargs="*", default=PROJECTS, help="names on PyPI, with their tests in tests/")
    parser.add_argument("--sdists", type=Path, help="keep the downloads here, and use those that are there")
    parser.add_argument("--detail", default="blocks", choices=("inputs", "blocks", "lines"))
    harness.add_timing_options(parser, 1)
    options = parser.parse_args()
    print(harness.machine(), end="\n\n")
    headings = ("Plain s", "Record / plain", "Replay / record", "Steps", "MB", "Same results", "Identical", "Results")
    table = harness.Table("Project", *headings, first_width=22)
    with harness.scratch() as folder:
        sdists = (options.sdists or folder).resolve()
        return int(not all([measure(unpack(name, sdists, folder), options, table) for name in options.projects]))


if __name__ == "__main__":
    sys.exit(main())
