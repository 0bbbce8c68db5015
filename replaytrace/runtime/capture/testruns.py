"""Annotates the log with each test that pytest or unittest runs, with its steps and its outcome."""

from __future__ import annotations

from replaytrace.runtime import _native
from replaytrace.runtime.core import errors, hooks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

on_result: list[Callable[[str, str, str], object]] = []  # Each gets a test's id, the phase and its outcome.

_first_step = 0
_outcome: tuple[str, dict[str, Any]] = "passed", {}
_item = 0  # the id of the test that pytest set up last
_is_retry = False


def _begin(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    global _first_step, _outcome
    _first_step, _outcome = _native.step() + 1, ("passed", {})
    return _native.call_caller(real, *args, **kwargs)


def _pytest_begin(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    global _item, _is_retry
    item, when = (*args, kwargs.get("when"), None)[:2]
    # Plugins such as pytest-rerunfailures set the same item up again, and only the last attempt counts.
    _is_retry = when == "setup" and id(item) == _item
    _item = id(item)
    return _begin(real, *args, **kwargs)


def _annotate(test: str, phase: str, outcome: str, failure: dict[str, Any]) -> None:
    steps = {"first_step": _first_step, "end_step": _native.step() + 1}
    _native.annotate("test", {"id": str(test), "phase": phase, "outcome": outcome, **steps, **failure})
    for callback in on_result:
        callback(str(test), phase, outcome)


def _pytest_reported(real: Callable[..., Any], call: Any, report: Any) -> Any:
    if report.when != "collect" or report.failed:
        error = call.excinfo.value if report.failed and call.excinfo else None
        if report.when == "collect" and error is not None:
            error = error.__cause__ or error
        details = errors.describe(error) if error is not None else {}
        _annotate(report.nodeid, report.when, report.outcome, details | ({"retry": True} if _is_retry else {}))
    return _native.call_caller(real, call, report)


def _watch_pytest(runner: Any) -> None:
    # Each phase of a test ends by asking whether its exception deserves a debugger, and gives both things we need.
    if hasattr(runner, "call_and_report") and hasattr(runner, "check_interactive_exception"):
        hooks.wrap(runner, "call_and_report", _pytest_begin)
        hooks.wrap(runner, "check_interactive_exception", _pytest_reported)


def _unittest_told(outcome: str) -> Callable[..., Any]:
    def told(real: Callable[..., Any], result: Any, test: Any, *details: Any, **named: Any) -> Any:
        global _outcome
        problem = details[-1] if details else None
        if outcome == "skipped":
            _outcome = outcome, {}
        elif type(problem) is tuple and isinstance(problem[1], BaseException) and _outcome[0] != outcome:
            _outcome = outcome, errors.describe(problem[1])
        return _native.call_caller(real, result, test, *details, **named)

    return told


def _unittest_stopped(real: Callable[..., Any], result: Any, test: Any) -> Any:
    method = getattr(test, "__dict__", {}).get("_testMethodName")
    if type(method) is str:
        _annotate(f"{type(test).__module__}::{type(test).__qualname__}::{method}", "call", *_outcome)
    return _native.call_caller(real, result, test)


def _watch_unittest(runner: Any) -> None:
    # The result class of the command-line runner, so that results which tests make for themselves do not count.
    result = runner.TextTestResult
    hooks.wrap(result, "startTest", _begin)
    hooks.wrap(result, "stopTest", _unittest_stopped)
    hooks.wrap(result, "addSkip", _unittest_told("skipped"))
    for name in ("addFailure", "addError", "addSubTest"):
        hooks.wrap(result, name, _unittest_told("failed"))


def install() -> None:
    """Hook the runners of pytest and unittest when the program imports them."""
    hooks.on_import("_pytest.runner", _watch_pytest)
    hooks.on_import("unittest.runner", _watch_unittest)
