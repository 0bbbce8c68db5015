"""Runs modules of CPython's own test suite plain and recorded, with their code in scope, and compares each result.

    python benchmarks/cpython_suite.py [MODULE ...] [--python PATH] [--detail blocks] [--inputs]

The interpreter needs its `test` package: pyenv's builds have it, conda's and uv's do not. Exits 1 if a result differs.
"""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

import harness
from harness import REPLAYTRACE, Table

# Each test module is in scope, and so are the modules named beside it.
MODULES = {
    "test_asyncgen": [],
    "test_augassign": [],
    "test_class": [],
    "test_collections": ["collections"],
    "test_contextlib": ["contextlib"],
    "test_contextlib_async": ["contextlib"],
    "test_copy": ["copy"],
    "test_coroutines": [],
    "test_dataclasses": ["dataclasses"],
    "test_descr": [],
    "test_dict": [],
    "test_enum": ["enum"],
    "test_except_star": [],
    "test_exceptions": [],
    "test_fractions": ["fractions"],
    "test_functools": ["functools"],
    "test_generators": [],
    "test_grammar": [],
    "test_json": ["json"],
    "test_listcomps": [],
    "test_patma": [],
    "test_scope": [],
    "test_weakref": ["weakref"],
    "test_with": [],
    "test_yield_from": [],
}

# These exercise the hooks on inputs, so their own code need not be in scope.
INPUT_MODULES = (
    *("test_dbm_sqlite3", "test_epoll", "test_fcntl", "test_file", "test_fileio", "test_glob", "test_gzip", "test_io"),
    *("test_logging", "test_mmap", "test_os", "test_pathlib", "test_poll", "test_posix", "test_queue", "test_random"),
    *("test_select", "test_selectors", "test_shutil", "test_signal", "test_sqlite3", "test_tempfile"),
    *("test_subprocess", "test_threading", "test_time", "test_uuid"),
)

DRIVER = """\
import json, sys, unittest

class Result(unittest.TestResult):
    ran = []
    def startTest(self, test):
        self.ran.append(test.id())
        super().startTest(test)

if __name__ == "__main__":
    import test.support
    test.support.use_resources = []
    test.support.verbose = 0
    result = Result()
    unittest.defaultTestLoader.loadTestsFromName("test." + sys.argv[1]).run(result)
    outcomes = dict.fromkeys(result.ran, "passed")
    outcomes.update({case.id(): "skipped" for case, _ in result.skipped})
    outcomes.update({case.id(): "failed: " + text for case, text in result.failures + result.errors})
    with open(sys.argv[2], "w") as file:
        json.dump(outcomes, file)
"""


def compare(module: str, library: Path, args: argparse.Namespace, table: Table) -> list[str]:
    names = [] if args.inputs else [f"test/{module}", *MODULES.get(module, [])]
    scope = [word for name in names for end in (".py", "/*") for word in ("--include", f"{library}/{name}{end}")]
    with harness.scratch() as folder:
        (folder / "driver.py").write_text(DRIVER)
        program = [args.python, "driver.py", module]
        record = [REPLAYTRACE, "record", "-q", "-o", "run", "--detail", args.detail, *scope]
        try:
            plain = harness.run([*program, "plain.json"], folder, args.timeout)
            recorded = harness.run([*record, *program, "recorded.json"], folder, args.timeout)
        except harness.Failed as error:
            table.row(module, "", "all", "", "")
            return [str(error)]
        wanted, got = (json.loads((folder / f"{name}.json").read_text()) for name in ("plain", "recorded"))
        different = [
            f"{test}: {wanted.get(test, 'absent')[:7]} plain, but recorded {got.get(test, 'absent')}"
            for test in sorted(wanted | got)
            if wanted.get(test, "")[:6] != got.get(test, "")[:6]
        ]
        steps = harness.count_steps(folder / "run")
    table.row(module, len(wanted), len(different), f"{steps:,}", f"{recorded.wall / plain.wall:.1f}")
    return different


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("modules", nargs="*")
    parser.add_argument(
        "--inputs", action="store_true", help="the modules on files, sockets and the like, out of scope"
    )
    parser.add_argument("--python", default=sys.executable, help="of the same minor version as this one")
    parser.add_argument("--detail", default="blocks")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for one run (default: %(default)s)")
    args = parser.parse_args()
    probe = "import platform, test.test_json; print(platform.python_version(), test.__path__[0])"
    try:
        version, tests = harness.run([args.python, "-c", probe], Path.cwd()).stdout.strip().split(" ", 1)
    except (harness.Failed, OSError):
        sys.exit(f"{args.python} lacks CPython's test suite. Name an interpreter that has it with --python.")
    print(f"CPython {version}, --detail {args.detail}\n")
    table = Table("module", "tests", "results that differ", "steps recorded", "time/plain", first_width=21)
    modules = args.modules or (INPUT_MODULES if args.inputs else MODULES)
    different = [line for module in modules for line in compare(module, Path(tests).parent, args, table)]
    print("", *different, sep="\n")
    return 1 if different else 0


if __name__ == "__main__":
    sys.exit(main())
