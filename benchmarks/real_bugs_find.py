"""Find real bugs for real_bugs.py in consecutive source releases of a library, and print them as JSON lines.

    python benchmarks/real_bugs_find.py CACHE PACKAGE SOURCE TESTS VERSION VERSION... [--requires R ...] [--most N]

A candidate is a test of the newer release that fails on the older source. Its fix is a smallest set of the hunks
between the releases that makes the test pass. A candidate is dropped if that fix is large or adds an interface,
because it is then a feature. The tests run in a network namespace of their own, which needs root on Linux.
"""

import argparse
import ast
import difflib
import gc
import hashlib
import importlib
import json
import os
import re
import signal
import sys
import time
from pathlib import Path

from real_bugs import PYTEST, Project, library

RUNNER = "pytest==8.3.5"
MOST_HUNKS, MOST_LINES, MOST_CANDIDATES, MOST_SECONDS, MOST_SEARCHED = 3, 20, 5, 3, 16
NEW_INTERFACE = re.compile(r"ImportError|ModuleNotFound|unexpected keyword|positional argument|DID NOT WARN|Warning")


class Reports:
    """A pytest plugin that keeps each test's error or None, each file's processor time, and the lines that ran."""

    def __init__(self, covers):
        self.covers = covers
        self.errors, self.seconds, self.clock, self.lines = {}, {}, 0, set()

    def pytest_collection_finish(self):
        self.clock = time.process_time()
        sys.monitoring.use_tool_id(3, "reports")
        sys.monitoring.register_callback(3, sys.monitoring.events.LINE, self.on_line)
        sys.monitoring.set_events(3, sys.monitoring.events.LINE * self.covers)

    def on_line(self, code, line):
        self.lines.add((code.co_filename, line))
        return sys.monitoring.DISABLE

    def pytest_runtest_logreport(self, report):
        file = report.nodeid.partition("::")[0]
        before, self.clock = self.clock, time.process_time()
        self.seconds[file] = self.seconds.get(file, 0) + self.clock - before
        if report.when == "call" and not report.skipped:
            crash = getattr(report.longrepr, "reprcrash", None)
            self.errors[report.nodeid] = getattr(crash, "message", "failed") if report.failed else None


def run_tests(project, *targets, timeout=3, covers=False):
    """Run pytest in a copy of this process, which has pytest imported already."""
    import pytest

    answer = project.root / "reports.json"
    answer.unlink(missing_ok=True)
    if not (child := os.fork()):
        try:
            os.unshare(os.CLONE_NEWNET)
            os.chdir(project.root)
            signal.setitimer(signal.ITIMER_PROF, timeout)
            signal.alarm(30 * timeout)
            for descriptor in range(3):
                os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            sys.path[:0] = [str(project.root), *project.env["PYTHONPATH"].split(os.pathsep)]
            reports = Reports(covers)
            options = ["--tb=line", "--assert=plain", "--continue-on-collection-errors"]
            pytest.main([*PYTEST[3:], *options, *targets], plugins=[reports])
            answer.write_text(json.dumps([reports.errors, reports.seconds, list(reports.lines)]))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    return json.loads(answer.read_text()) if answer.exists() else ({}, {}, [])


def all_hunks(project):
    """Every hunk between the two releases, in the files that both have."""
    source = project.old / project.bug["source"]
    for file in sorted(source.rglob("*.py")) if source.is_dir() else [source]:
        name = file.relative_to(project.old)
        if project.is_source(name) and (project.new / name).exists():
            old, new = ((side / name).read_bytes().splitlines() for side in (project.old, project.new))
            for kind, a, b, c, d in difflib.SequenceMatcher(None, old, new).get_opcodes():
                if kind != "equal":
                    yield {"file": str(name), "old": [a + 1, b - a], "new": [c + 1, d - c]}


def passes(project, test, hunks, covered=None):
    project.bug["hunks"] = hunks
    project.set_fixed(True)
    try:
        errors, _, lines = run_tests(project, test, covers=covered is not None)
    finally:
        project.set_fixed(False)
    if covered is not None:
        covered.update(map(tuple, lines))
    return errors.get(test, "not run") is None


def hunks_that_matter(project, test, hunks):
    """Return hunks with which the test passes: those that it runs if they suffice, or else all if they are few."""
    covered = set()
    if not passes(project, test, hunks, covered):
        return []
    run = []
    for hunk in hunks:
        (start, count), file = hunk["new"], str(project.root / hunk["file"])
        run += [hunk] * any((file, line) in covered for line in range(start - 1, start + count + 1))
    if run and len(run) <= MOST_SEARCHED and passes(project, test, run):
        return run
    return hunks if len(hunks) <= MOST_SEARCHED else []


def smallest_fix(project, test, hunks):
    """Find the needed hunks one at a time, each by bisecting for the shortest prefix that passes."""
    if len(hunks) == 1:
        return hunks
    needed = []
    while not (needed and passes(project, test, needed)):
        if len(needed) == MOST_HUNKS or not hunks:
            return None
        low, high = 0, len(hunks)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if passes(project, test, needed + hunks[:middle]) else (middle, high)
        needed, hunks = [hunks[low], *needed], hunks[:low]
    return needed


def faulty_lines(project, fix):
    """The lines of code that the fix rewrites. For an insertion, the statements before and after it in its scope."""
    rewritten, beside, outside = {}, {}, {}
    for hunk in fix:
        text = (project.old / hunk["file"]).read_bytes()
        lines, (at, count), tree = text.splitlines(), hunk["old"], ast.parse(text)
        code = {n for n, line in enumerate(lines, 1) if line.strip() and not line.strip().startswith(b"#")}
        scope = None
        for node in ast.walk(tree):
            is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
            if is_text or isinstance(node, ast.Import | ast.ImportFrom):
                code -= set(range(node.lineno, node.end_lineno + 1))
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.lineno < at <= node.end_lineno + 1:
                scope = set(range(node.body[0].lineno, node.end_lineno + 1))
        if changed := code & set(range(at, at + count)):
            rewritten.setdefault(hunk["file"], set()).update(changed)
        elif not count or scope:
            near = code & scope if scope else code
            around = {max((n for n in near if n < at), default=0), min((n for n in near if n >= at), default=0)}
            (beside if scope else outside).setdefault(hunk["file"], set()).update(around - {0})
    files = rewritten.keys() | beside.keys()
    found = {file: rewritten.get(file, set()) | beside.get(file, set()) for file in files} or outside
    return {file: sorted(lines) for file, lines in sorted(found.items()) if lines}


def is_small_repair(project, fix):
    if sum(max(hunk["old"][1], hunk["new"][1]) for hunk in fix) > MOST_LINES:
        return False
    names = {"old": set(), "new": set()}
    for hunk in fix:
        for side, found in names.items():
            at, count = hunk[side]
            lines = (getattr(project, side) / hunk["file"]).read_bytes().splitlines()[at - 1 : at - 1 + count]
            found.update(re.findall(rb"^\s*(?:def|class) ([a-zA-Z]\w*|__\w+)", b"\n".join(lines), re.MULTILINE))
    return names["new"] <= names["old"]


def bugs_between(project, tests):
    project.build()
    hunks = list(all_hunks(project))
    errors, seconds, _ = run_tests(project, tests, timeout=15) if hunks else ({}, {}, [])
    candidates = {}
    for test, error in errors.items():
        if error and not NEW_INTERFACE.search(error) and seconds[test.partition("::")[0]] < MOST_SECONDS:
            candidates.setdefault(test.partition("[")[0], test)
    fixes = []
    print(
        project.bug["new"], len(hunks), "hunks,", len(errors), "tests,", len(candidates), "candidates", file=sys.stderr
    )
    for test in list(candidates.values())[:MOST_CANDIDATES]:
        searched = hunks_that_matter(project, test, hunks)
        if any(fix[0] in searched and passes(project, test, fix) for fix in fixes):
            continue
        if not (fix := smallest_fix(project, test, searched)):
            continue
        is_new = not any(hunk in earlier for earlier in fixes for hunk in fix)
        fixes.append(fix)
        if is_new and is_small_repair(project, fix) and (faulty := faulty_lines(project, fix)):
            wrong_value = errors[test].startswith(("AssertionError", "assert", "Failed"))
            facts = {"test": test, "test_file": test.partition("::")[0], "faulty": faulty, "hunks": fix}
            yield project.bug | facts | {"failure": "wrong value" if wrong_value else "crash"}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cache", type=Path, help="a folder for downloads and work")
    parser.add_argument("package")
    parser.add_argument("source", help="the library's folder or file inside a release")
    parser.add_argument("tests", help="the tests' folder or file inside a release")
    parser.add_argument("versions", nargs="+", help="consecutive releases, oldest first")
    parser.add_argument("--requires", nargs="*", default=[], help="pinned packages that the tests need")
    parser.add_argument("--most", type=int, default=4, help="stop after this many bugs")
    args = parser.parse_args()
    cache, found = args.cache.resolve(), 0
    sys.path.insert(0, str(library(cache, RUNNER)))
    # An empty session imports what pytest needs, once for all the runs.
    (empty := cache / "empty").mkdir(exist_ok=True)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    importlib.import_module("pytest").main([*PYTEST[4:], "-p", "no:terminal", "--assert=plain", str(empty)])
    gc.disable()
    for old, new in zip(args.versions, args.versions[1:], strict=False):
        facts = {"id": f"finding-{args.package}", "package": args.package, "old": old, "new": new}
        project = Project(facts | {"requires": [RUNNER, *args.requires], "source": args.source}, cache)
        for bug in bugs_between(project, args.tests):
            found += 1
            name = f"{args.package}-{found}"
            held_out = hashlib.sha256(name.encode()).digest()[0] % 3 == 0
            print(json.dumps(bug | {"id": name, "held_out": held_out}), flush=True)
            if found == args.most:
                return


if __name__ == "__main__":
    main()
