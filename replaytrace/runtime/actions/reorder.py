"""Runs the tests that pytest or unittest collected in other orders, each order in a copy of the process."""

from __future__ import annotations

import sys
from marshal import dumps
from posix import _exit, waitpid
from time import monotonic

from replaytrace.runtime import _frames, _native
from replaytrace.runtime.actions import trials_pytest
from replaytrace.runtime.core import blobs, hooks, journal, session
from replaytrace.runtime.core.monitoring import take_tool
from replaytrace.wire.flaky import ORDERS_FILE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import CodeType, FrameType
    from typing import Any, NoReturn

    from replaytrace.wire.flaky import Order, OrderResult, Reorder

    type Runner = Callable[[Any, Any], str]  # Takes a test and the one that follows, and returns the outcome.

_NO_LIMIT = 1 << 40  # steps


class _Cut(BaseException):
    pass


def install(action: Reorder) -> None:
    """Take over as the first test is about to run."""

    def with_pytest(real: object, item: Any, *args: object, **kwargs: object) -> None:
        tests = {each.nodeid: each for each in item.session.items}
        _serve(action, tests, lambda test, following: trials_pytest.run_one(test, following, _NO_LIMIT))

    def with_unittest(real: object, runner: object, suite: Any) -> None:
        tests = {f"{type(t).__module__}::{type(t).__qualname__}::{t._testMethodName}": t for t in _cases(suite)}
        _serve(action, tests, _unittest_runner())

    hooks.on_import("_pytest.runner", lambda runner: hooks.wrap(runner, "runtestprotocol", with_pytest))
    hooks.on_import("unittest.runner", lambda runner: hooks.wrap(runner.TextTestRunner, "run", with_unittest))


def _cases(suite: Any) -> Iterator[Any]:
    if hasattr(suite, "_testMethodName"):
        yield suite
    else:
        for part in suite:
            yield from _cases(part)


def _unittest_runner() -> Runner:
    unittest = sys.modules["unittest"]
    result = unittest.TestResult()
    result._testRunEntered = True  # As within one suite, a class is torn down only when the next begins.

    def run(test: Any, following: Any) -> str:
        failures, skipped = len(result.failures) + len(result.errors), len(result.skipped)
        _native.call_program(unittest.TestSuite([test]).run, result)
        if len(result.failures) + len(result.errors) > failures:
            return trials_pytest.FAILED
        return trials_pytest.SKIPPED if len(result.skipped) > skipped else trials_pytest.PASSED

    return run


def _serve(action: Reorder, tests: dict[str, Any], run: Runner) -> NoReturn:
    journal.simulate_now()
    deadline = monotonic() + action["seconds"]
    for index, order in enumerate(action["orders"]):
        pid = session.checkpoint(f"order-{index}")
        if pid == 0:
            _frames.die_after(action["copy_seconds"])
            journal.diverge()
            _run_order(index, order, tests, run)
        waitpid(pid, 0)
        if monotonic() > deadline:
            break
    session.stop("done", "every order has run")


def _run_order(index: int, order: Order, tests: dict[str, Any], run: Runner) -> NoReturn:
    result: OrderResult = {"index": index, "outcomes": {}, "events": 0, "stack": []}
    names = [name for name in order["tests"] if name in tests]
    for name, following in zip(names, [*names[1:], ""], strict=False):
        undo = _cut_at(order["cut"], result) if "cut" in order and following == names[-1] else None
        result["outcomes"][name] = run(tests[name], tests.get(following))
        if undo:
            undo()
    blobs.append_file(f"{session.folder}/{ORDERS_FILE}", dumps({**result}))
    _exit(0)


def _cut_at(cut: int, result: OrderResult) -> Callable[[], None] | None:
    """Raise an exception at that event, so that the test ends there and still cleans up. Return what undoes this."""
    monitoring, tool = sys.monitoring, take_tool("replaytrace flaky")
    if tool is None:
        return None
    runs: dict[tuple[str, int], int] = {}

    def lines_from(frame: FrameType | None) -> Iterator[tuple[str, int, int]]:
        while frame is not None:
            if _native.in_scope(frame.f_code):
                line = frame.f_code.co_filename, frame.f_lineno
                yield *line, runs.get(line, 1)
            frame = frame.f_back

    def count(frame: FrameType | None) -> None:
        result["events"] += 1
        if result["events"] == cut + 1:
            result["stack"] = list(lines_from(frame))
            raise _Cut

    def on_line(code: CodeType, line: int) -> None:
        runs[code.co_filename, line] = runs.get((code.co_filename, line), 0) + 1
        count(sys._getframe(1))

    def on_return(code: CodeType, offset: int, value: object) -> None:
        if any(lines_from(caller := sys._getframe(1).f_back)):
            count(caller)

    events = {monitoring.events.LINE: on_line, monitoring.events.PY_RETURN: on_return}

    def watch(code: CodeType) -> None:
        monitoring.set_local_events(tool, code, sum(events))

    def undo() -> None:
        for event in events:
            monitoring.register_callback(tool, event, None)

    for event, callback in events.items():
        monitoring.register_callback(tool, event, callback)  # type: ignore[arg-type]
    for code in _native.codes():
        watch(code)
    session.on_code.append(watch)
    return undo
