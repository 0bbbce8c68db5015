"""Run parts of real projects' test suites plain, recorded and replayed, and print a table.

    python benchmarks/projects.py benchmarks/projects.jsonl CACHE [--only NAME ...] [--replaytrace COMMAND]

Each line of the list has `package`, `version`, `requirements` and `arguments` (pytest's), and may have a `name`.
Run this with the Python minor version that replaytrace is installed for. It needs pip, `unshare` and `ip`, and uses uv
if that is there. Sdists come from pip's configured index and are installed editable, so their code is recorded.
Every run is in a network namespace of its own. Output and recordings stay in CACHE/runs/NAME.
The exit code is 1 if any row has other results when recorded, or does not replay identically.
"""

import argparse
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from xml.etree import ElementTree

LIMIT = 600  # seconds for one run
COLUMNS = ["Suite", "Version", "Tests", "Same results", "Plain CPU s", "Record", "Replay", "Size MB", "Verdict"]


def prepare(suite, cache):
    """Return the unpacked sdist and its environment, making them on first use."""
    package, version = suite["package"], suite["version"]
    stem = f"{package.replace('-', '_')}-{version}"
    source, venv, archive = cache / stem, cache / f"{stem}-venv", cache / "sdists" / f"{stem}.tar.gz"
    pip, uv = [sys.executable, "-m", "pip"], shutil.which("uv")
    if not archive.exists():
        wanted = ["--no-deps", "--no-binary", package, f"{package}=={version}"]
        subprocess.run([*pip, "download", "-q", "-d", archive.parent, *wanted], check=True)
    if not source.exists():
        with tarfile.open(archive) as tar:
            tar.extractall(cache, filter="data")
    if not venv.exists():
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    stamp, wanted = venv / "requirements.txt", set(suite["requirements"])
    have = set(stamp.read_text().split()) if stamp.exists() else set()
    if not wanted <= have:
        python = venv / "bin" / "python"
        install = [uv, "pip", "install", "--python", python] if uv else [*pip, "--python", python, "install"]
        subprocess.run([*install, "-q", "-e", source, *sorted(wanted)], check=True)
        stamp.write_text("\n".join(sorted(have | wanted)))
    return source, venv


def run(command, source, venv, log):
    """Run a command with only a loopback network; return the CPU seconds that it and its children took."""
    namespace = ["unshare", "-n" if os.geteuid() == 0 else "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    environment = {**os.environ, "PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    for name in ("PYTEST_ADDOPTS", "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"):  # compiling would flatter the ratio
        environment.pop(name, None)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with open(f"{log}.out", "wb") as out, open(f"{log}.err", "wb") as err:
        command = ["timeout", "-k", "5", str(LIMIT), *namespace, *command]
        subprocess.run(command, cwd=source, env=environment, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def outcomes(report):
    if not report.exists():
        return {}
    found = {}
    for case in ElementTree.parse(report).iter("testcase"):
        # Some ids hold the time of day.
        test = re.sub(r"\d\d:\d\d:\d\d", "TIME", f"{case.get('classname')}::{case.get('name')}")
        kinds = sorted({child.tag for child in case} & {"failure", "error", "skipped"}) or ["passed"]
        found[test] = sorted([*found.get(test, []), "+".join(kinds)])
    return found


def verdict(log):
    try:
        result = json.loads(Path(f"{log}.out").read_text())
    except ValueError:
        return "no answer: " + Path(f"{log}.err").read_text(errors="replace").strip()[-120:]
    if result["identical"]:
        return "identical"
    drift = result["first_divergence"]
    return f"drifted at {os.path.basename(drift['file'] or '?')}:{drift['line']} ({drift['what']})"


def measure(suite, name, cache, replaytrace):
    source, venv = prepare(suite, cache)
    runs = cache / "runs" / name
    shutil.rmtree(runs, ignore_errors=True)
    runs.mkdir(parents=True)
    pytest, recording = ["pytest", "-q", *suite["arguments"]], runs / "recording"
    run([*pytest, "--collect-only"], source, venv, runs / "warm")  # writes the .pyc files
    plain = run([*pytest, f"--junitxml={runs / 'plain.xml'}"], source, venv, runs / "plain")
    record = [replaytrace, "record", "-o", recording, *pytest, f"--junitxml={runs / 'recorded.xml'}"]
    recorded = run(record, source, venv, runs / "recorded")
    size = sum(path.stat().st_size for path in recording.rglob("*") if path.is_file())
    replayed, verdicts = 0, {}
    for process in processes(suite):
        log = runs / f"replay-{process}"
        replayed += run([replaytrace, "replay", "--json", "--process", process, recording], source, venv, log)
        verdicts[process] = verdict(log)
    a, b = outcomes(runs / "plain.xml"), outcomes(runs / "recorded.xml")
    different = sorted(test for test in a.keys() | b.keys() if a.get(test) != b.get(test))
    (runs / "different.txt").write_text("".join(f"{test}: {a.get(test)} -> {b.get(test)}\n" for test in different))
    same = "no tests ran" if not a else f"no: {len(different)} differ" if different else "yes"
    drifts = "; ".join(f"{process} {text}" for process, text in verdicts.items() if text != "identical")
    figures = [f"{plain:.1f}", f"{recorded / plain:.2f}x", f"{replayed / plain:.2f}x", f"{size / 1e6:.1f}"]
    return [name, suite["version"], str(sum(map(len, a.values()))), same, *figures, drifts or "identical"]


def processes(suite):
    """The main process, and xdist's workers, which are its first children."""
    arguments = suite["arguments"]
    workers = int(arguments[arguments.index("-n") + 1]) if "-n" in arguments else 0
    return ["main", *(f"main.{n + 1}" for n in range(workers))]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("list", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--replaytrace", default="replaytrace", metavar="COMMAND")
    options = parser.parse_args()
    replaytrace = shutil.which(options.replaytrace) or parser.error(f"{options.replaytrace} was not found")
    print("| " + " | ".join(COLUMNS) + " |\n" + "|---" * len(COLUMNS) + "|", flush=True)
    failed = []
    for line in filter(str.strip, options.list.read_text().splitlines()):
        suite = json.loads(line)
        name = suite.get("name", suite["package"])
        if options.only and name not in options.only:
            continue
        row = measure(suite, name, options.cache.resolve(), os.path.abspath(replaytrace))
        failed += [name] * (row[3] != "yes" or row[-1] != "identical")
        print("| " + " | ".join(" ".join(cell.replace("|", "/").split()) for cell in row) + " |", flush=True)
    print(f"{len(failed)} suites fall short", *failed)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
