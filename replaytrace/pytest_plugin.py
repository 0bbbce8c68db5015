"""`pytest --replaytrace`: starts the same command again under the recorder, and keeps the recording if it fails.

Without the flag this module adds its options and does nothing else. Every pytest run in the environment loads it, so
it imports nothing of ours, and keeps to what old versions of Python, pytest and pluggy know: `hookwrapper`, for one,
in place of `wrapper`. PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import os
import shlex
import sys
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from collections.abc import Generator

    from pluggy import Result

# Set by `cli.pytest_run` for the recorded process: the recording's path.
RECORDING = "REPLAYTRACE_PYTEST_RECORDING"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("replaytrace").addoption
    add("--replaytrace", action="store_true", help="record the run, and keep the recording if something fails")
    add("--replaytrace-report", metavar="DIR", help="record, and write a web page for each failed test into DIR")


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, None]:
    """This comes before capture and coverage start and before any conftest.py runs, so nothing happens twice."""
    options = early_config.known_args_namespace
    if _is_asked_for(options) and not (options.help or options.version or _is_recorded()):
        _restart(early_config, options.replaytrace_report or "")
    yield


def pytest_configure(config: pytest.Config) -> None:
    if _is_asked_for(config.option) and RECORDING in os.environ:
        config.pluginmanager.register(Hints(os.environ[RECORDING]))


class Hints:
    """Puts the command that opens a test under its failure. An xdist worker's report carries it to the terminal."""

    def __init__(self, recording: str) -> None:
        self.recording = recording

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Result[pytest.TestReport], None]:
        outcome = yield
        if outcome.excinfo is None and (report := outcome.get_result()).failed:
            command = shlex.join(["replaytrace", "tui", self.recording, "--at", report.nodeid])
            if hasattr(report.longrepr, "addsection"):
                report.longrepr.addsection("replaytrace", command)  # type: ignore[union-attr]
            else:
                report.sections.append(("replaytrace", command))


def _is_asked_for(options: object) -> bool:
    return bool(getattr(options, "replaytrace", False) or getattr(options, "replaytrace_report", None))


def _is_recorded() -> bool:
    """The recorder hides its tool id from the program, but answers to its name, which plain Python refuses."""
    try:
        return RECORDING in os.environ or bool(sys.monitoring.get_tool("replaytrace"))  # type: ignore[arg-type]
    except TypeError:
        return False


def _restart(config: pytest.Config, reports: str) -> None:
    """Become the recorder. The whole command line is kept, so a launcher such as `coverage run -m pytest` is too."""
    if list(config.invocation_params.args) != sys.argv[1:] or sys.argv[0] == "":
        raise pytest.UsageError(
            "--replaytrace starts the command again, which it cannot do from inside pytest.main(). "
            "Run `pytest --replaytrace`, or record the calling script with `replaytrace record python SCRIPT`."
        )
    sys.stdout.flush()
    sys.stderr.flush()
    command = [sys.executable, *sys.orig_argv[1:]]
    os.execv(sys.executable, [sys.executable, "-P", "-m", "replaytrace.cli.pytest_run", RECORDING, reports, *command])
