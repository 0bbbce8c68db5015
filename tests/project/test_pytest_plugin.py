"""`pytest --replaytrace`."""

import ast
import re
import shlex
import shutil
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest

import replaytrace
from tests.conftest import BIN, Workspace

PACKAGE = Path(replaytrace.__file__).parent
ALWAYS_LOADED = [PACKAGE / name for name in ("__init__.py", "errors.py", "pytest_plugin.py")]


@pytest.fixture
def project(ws: Workspace) -> Workspace:
    ws.write("cart.py", "def total(prices):\n    return sum(prices[1:])\n")
    ws.write("conftest.py", "with open('imports.txt', 'a') as file:\n    file.write('x')\n")
    tests = """
        import pytest
        from cart import total

        def test_empty():
            assert total([]) == 0

        @pytest.mark.parametrize("prices", [[1, 2], [5, 5]], ids=["two items", "a::b"])
        def test_total(prices):
            amount = total(prices)
            assert amount == sum(prices)
    """
    ws.write("test_cart.py", tests)
    return ws


def recordings(ws: Workspace) -> list[Path]:
    return sorted(ws.root.glob(".replaytrace/*/"))


def opened_tests(ws: Workspace, report: str) -> list[str]:
    """Follows each hint in a report, with `show` in place of the TUI."""
    hints = [shlex.split(line) for line in re.findall(r"^replaytrace tui .* --at .*", report, re.MULTILINE)]
    return sorted(ws.json("show", *hint[2:])["locals"]["prices"] for hint in hints)


@pytest.mark.slow
def test_failing_run_is_kept_and_each_failure_opens(project: Workspace) -> None:
    report = project.command(BIN / "pytest", "--replaytrace", code=1).stdout
    assert "2 failed, 1 passed" in report
    assert opened_tests(project, report) == ["[1, 2]", "[5, 5]"]
    assert (project.root / "imports.txt").read_text() == "x"
    (recording,) = recordings(project)
    assert project.json("replay", recording)["identical"]


@pytest.mark.slow
def test_passing_run_is_not_kept(project: Workspace) -> None:
    project.write("pytest.ini", "[pytest]\naddopts = --replaytrace\n")
    assert "1 passed" in project.python("-m", "pytest", "-k", "empty").stdout
    assert recordings(project) == []


@pytest.mark.slow
def test_xdist(project: Workspace) -> None:
    report = project.command(BIN / "pytest", "--replaytrace", "-n", 2, code=1).stdout
    assert len(recordings(project)) == 1
    assert opened_tests(project, report) == ["[1, 2]", "[5, 5]"]


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [["-m", "pytest", "--cov=cart"], ["-m", "coverage", "run", "-m", "pytest"]])
def test_beside_coverage(project: Workspace, launcher: list[str]) -> None:
    report = project.python(*launcher, "--replaytrace", code=1).stdout
    assert re.search(r"cart.py +2 +0 +100%", project.python("-m", "coverage", "report").stdout)
    assert opened_tests(project, report) == ["[1, 2]", "[5, 5]"]


@pytest.mark.slow
def test_flag_under_record_does_not_record_twice(project: Workspace) -> None:
    project.run("record", "pytest", "--replaytrace", code=1)
    (recording,) = recordings(project)
    assert [log.name for log in recording.glob("*.log")] == ["main.log"]


def test_nothing_is_loaded_without_the_flag(ws: Workspace) -> None:
    test = """
        import sys
        def test_modules():
            ours = {name for name in sys.modules if name.partition(".")[0] == "replaytrace"}
            assert ours <= {"replaytrace", "replaytrace.errors", "replaytrace.pytest_plugin"}
            assert not any(map(sys.monitoring.get_tool, range(6)))
    """
    ws.write("test_cost.py", test)
    ws.command(BIN / "pytest")
    assert recordings(ws) == []


def test_a_broken_installation_leaves_other_runs_alone(ws: Workspace) -> None:
    """Nothing but three files is whole, and `hookimpl` is pluggy 1.0's. `.ci/run old_pytest` tries the real one."""
    ws.write(f"replaytrace/runtime/_native{EXTENSION_SUFFIXES[0]}", b"not a library")
    for path in ALWAYS_LOADED:
        shutil.copy(path, ws.root / "replaytrace")
    script = """
        import sys, pytest
        current = pytest.hookimpl
        def old(function=None, hookwrapper=False, optionalhook=False, tryfirst=False, trylast=False, specname=None):
            return current(function, hookwrapper, optionalhook, tryfirst, trylast, specname)
        before = set(sys.modules)
        pytest.hookimpl = old
        del sys.monitoring
        import replaytrace.pytest_plugin
        pytest.hookimpl = current
        print(replaytrace.__file__, *sorted(set(sys.modules) - before))
        sys.exit(pytest.main(["-q", "-W", "error", "-p", "replaytrace.pytest_plugin"]))
    """
    ws.write("run.py", script)
    ws.write("test_one.py", "def test_one(pytestconfig):\n    assert not pytestconfig.getoption('replaytrace')\n")
    printed = ws.python("run.py", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}).stdout
    source, *imported = printed.splitlines()[0].split()
    assert Path(source).is_relative_to(ws.root)
    assert imported == ["replaytrace", "replaytrace.errors", "replaytrace.pytest_plugin"]
    assert "1 passed" in printed


def test_importing_the_package_before_pytest_causes_no_warning(ws: Workspace) -> None:
    ws.write("test_one.py", "def test_one():\n    pass\n")
    script = "import replaytrace, pytest; raise SystemExit(pytest.main(['-W', 'error', '-p', 'replaytrace']))"
    assert "1 passed" in ws.python("-c", script, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}).stdout


@pytest.mark.parametrize("path", ALWAYS_LOADED, ids=lambda path: path.name)
def test_an_old_python_can_parse_what_every_run_loads(path: Path) -> None:
    assert ast.parse(path.read_text(), feature_version=(3, 8)).body
