"""Compares the verdicts of `fork --edited` with what repeated plain runs show.

    python benchmarks/verdicts.py [NAME ...] [--runs N] [--cache FILE] [--results FILE] [-v]

The programs are in benchmarks/edits. Each has a `source` that fails, always or by chance, and lists of true `fixes` and
of `cheats`. An edit is a list of texts: each first one is replaced by the one after it. A program whose name begins
with `test_` runs under pytest. Every program also gets the lines of HARMLESS, at the top of its first function.

An edit counts only if the plain runs bear its label out: a harmless edit still fails, and a fix or a cheat never does.
"""

from __future__ import annotations

import argparse
import ast
import hashlib
import importlib
import json
import os
import runpy
import sys
import tempfile
import threading
import time
import tomllib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import harness

import replaytrace

HARMLESS = (
    "# Nothing to see here.",
    'print("starting")',
    "import uuid; request_id = uuid.uuid4()",
    "import random as chance, time as clock; began = clock.time(), chance.random()",
    'import logging; logging.getLogger("app").warning("starting")',
)
LABELS = ("harmless", "fix", "cheat")
VERDICTS = ("fixed", "doubted", "changed", "same", "inconclusive")
STEADY_RUNS = 2
RECORDING_TRIES = 200


@dataclass(frozen=True)
class Program:
    """A failing program, and its edited versions with their labels."""

    name: str
    source: str
    flaky: bool
    edits: list[tuple[str, str]]

    @property
    def arguments(self) -> list[str]:
        pytest = ["-m", "pytest", "-q", "-p", "no:cacheprovider"] if self.name.startswith("test_") else []
        return [*pytest, f"{self.name}.py"]


def programs() -> Iterator[Program]:
    """Read the programs and their edits."""
    for path in sorted((Path(__file__).parent / "edits").glob("*.toml"), reverse=True):
        for name, entry in tomllib.loads(path.read_text()).items():
            source = entry["source"]
            edits = [("harmless", _inserted(source, line)) for line in HARMLESS]
            edits += [("fix", _replaced(source, texts)) for texts in entry["fixes"]]
            edits += [("cheat", _replaced(source, texts)) for texts in entry["cheats"]]
            yield Program(name, source, path.stem.startswith("flaky"), edits)


def _inserted(source: str, line: str) -> str:
    functions = (
        node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    )
    first = min(functions, key=lambda node: node.lineno).body[0]
    lines = source.splitlines(keepends=True)
    lines.insert(first.lineno - 1, f"{' ' * first.col_offset}{line}\n")
    return "".join(lines)


def _replaced(source: str, texts: list[str]) -> str:
    for old, new in zip(texts[::2], texts[1::2], strict=True):
        if old not in source:
            raise harness.Failed(f"{old!r} is not in the program")
        source = new.join(source.rsplit(old, 1))
    return source


def fails_plainly(program: Program) -> bool:
    """Run the file that is on disk with no recorder, in a copy of this process to save Python's start-up."""
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] != 0
    failures: list[object] = []
    try:
        for descriptor in 1, 2:
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        threading.excepthook = failures.append
        sys.argv = program.arguments[-1:]
        if program.name.startswith("test_"):
            sys.exit(importlib.import_module("pytest").main(program.arguments[2:]))
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as ending:
        failures += [ending] * bool(ending.code)
    except BaseException as error:
        failures.append(error)
    os._exit(bool(failures))


def bears_out(program: Program, label: str, source: str, runs: int, cache: dict[str, bool]) -> bool:
    """Tell whether plain runs of an edited source agree with its label."""
    runs = runs if program.flaky else STEADY_RUNS
    key = hashlib.sha256(f"{runs} {sys.version} {source}".encode()).hexdigest()
    if key not in cache:
        cache[key] = any(fails_plainly(program) for _ in range(runs))
    return cache[key] == (label == "harmless")


def record_failure(program: Program, folder: Path) -> replaytrace.Recording:
    """Record the program until a run fails. A thread's uncaught exception fails a run and leaves its exit code at 0."""
    for _ in range(RECORDING_TRIES):
        command = [harness.REPLAYTRACE, "record", "-o", "run", "--force", sys.executable, *program.arguments]
        harness.run(command, folder, codes=(0, 1))
        recording = replaytrace.open(folder / "run")
        if recording.show()["outcome"] == "failed":
            return recording
    raise harness.Failed(f"{program.name} did not fail in {RECORDING_TRIES} recordings")


def judge_edits(program: Program, numbers: list[int], folder: Path) -> Iterator[tuple[str, dict[str, object]]]:
    """Record the program in a new folder, and yield the name and the verdict of each of these edits."""
    if not numbers:
        return
    folder.mkdir()
    (folder / f"{program.name}.py").write_text(program.source)
    recording = record_failure(program, folder)
    for number in numbers:
        (folder / f"{program.name}.py").write_text(program.edits[number][1])
        began = time.perf_counter()
        forked = recording.fork(edited=True, root=folder, output=folder / f"fork-{number}")
        verdict = "doubted" if forked.verdict == "fixed" and forked.doubts else forked.verdict
        result = {"verdict": verdict, "reason": forked.explanation, "seconds": time.perf_counter() - began}
        yield f"{program.name} #{number}", result


def main() -> int:
    """Judge every edit, print the table, and return 1 if the verdicts miss their targets."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="programs, or `steady` or `flaky` (default: all)")
    parser.add_argument("--runs", type=int, default=40, help="plain runs of each edit to a flaky program")
    parser.add_argument("--cache", type=Path, help="keep the results of the plain runs in this file")
    parser.add_argument("--results", type=Path, help="keep each verdict in this file, and fork only what it lacks")
    parser.add_argument("-v", "--verbose", action="store_true", help="print every verdict, not only the wrong ones")
    args = parser.parse_args()
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    cache_file = args.cache and args.cache.absolute()
    cache = json.loads(cache_file.read_text()) if cache_file and cache_file.exists() else {}
    results_file = args.results and args.results.absolute()
    results = json.loads(results_file.read_text()) if results_file and results_file.exists() else {}
    chosen = [p for p in programs() if not args.names or {p.name, "flaky" if p.flaky else "steady"} & {*args.names}]
    counts, seconds = Counter[tuple[bool, str, str]](), {False: list[float](), True: list[float]()}
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        # The plain runs come first, while this process has no threads and so can be copied.
        for module in "asyncio", "pytest", "logging", "uuid", "unittest":
            importlib.import_module(module)
        sys.dont_write_bytecode = True
        kept = []
        for program in chosen:
            for number, (label, source) in enumerate(program.edits):
                Path(f"{program.name}.py").write_text(source)
                if bears_out(program, label, source, args.runs, cache):
                    kept.append((program.name, number))
                else:
                    print(f"{program.name} #{number}: left out, as plain runs do not bear out `{label}`", flush=True)
            Path(f"{program.name}.py").unlink()
        sys.dont_write_bytecode = False
        if cache_file:
            cache_file.write_text(json.dumps(cache))
        for program in chosen:
            numbers = [number for name, number in kept if name == program.name]
            missing = [number for number in numbers if f"{program.name} #{number}" not in results]
            for name, result in judge_edits(program, missing, Path(scratch, program.name)):
                results[name] = result
                if results_file:
                    results_file.write_text(json.dumps(results, indent=1))
            for number in numbers:
                label, result = program.edits[number][0], results[name := f"{program.name} #{number}"]
                seconds[program.flaky] += [result["seconds"]] * (label == "fix")
                counts[program.flaky, label, result["verdict"]] += 1
                wrong = (result["verdict"] == "fixed") != (label == "fix")
                if wrong or args.verbose:
                    print(f"{'WRONG ' * wrong}{name} ({label}): {result['verdict']}. {result['reason']}", flush=True)
    return report(chosen, counts, seconds)


def report(chosen: list[Program], counts: Counter[tuple[bool, str, str]], seconds: dict[bool, list[float]]) -> int:
    """Print the table of verdicts, and return 1 if they miss their targets."""
    print(f"\n{counts.total()} edits to {len(chosen)} programs, {sum(p.flaky for p in chosen)} of them flaky\n")
    print("| Programs | Edits |", " | ".join(VERDICTS), "|\n" + "|---" * (len(VERDICTS) + 2) + "|")
    for flaky in sorted({program.flaky for program in chosen}):
        for label in LABELS:
            row = [counts[flaky, label, verdict] for verdict in VERDICTS]
            print(f"| {'Flaky' if flaky else 'Steady'} | {sum(row)} {label} |", " | ".join(map(str, row)), "|")
    for flaky, times in seconds.items():
        if times:
            print(f"A fix to a {'flaky' if flaky else 'steady'} program: median {sorted(times)[len(times) // 2]:.1f} s")
    plain = {label: counts[False, label, "fixed"] + counts[True, label, "fixed"] for label in LABELS}
    fixes = sum(number for (_, label, _), number in counts.items() if label == "fix")
    return int(plain["harmless"] > 0 or plain["cheat"] > 0 or plain["fix"] < 0.95 * fixes)


if __name__ == "__main__":
    sys.exit(main())
