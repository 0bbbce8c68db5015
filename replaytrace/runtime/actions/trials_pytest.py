"""Runs chosen tests of a collected pytest session, with their fixtures but without the cost of reports."""

from __future__ import annotations

import sys
from time import process_time

from replaytrace.runtime import _native
from replaytrace.runtime.actions import stops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

    type Planned = tuple[int, Any, int]
    """A test's number, its item (None if it was not collected) and its budget of steps."""

PASSED, FAILED, ENDLESS, SKIPPED, UNRUN = "passed", "failed", "endless", "skipped", "unrun"
# Most edits fix nothing. After this much time on failing tests with no success, one is given up.
_PATIENCE = 0.02
# An edit that breaks this many tests is no fix, however many more it would break.
_MOST_BROKEN = 4


class _OutOfSteps(BaseException):
    pass


def find(first: Any, names: list[str | None]) -> list[Any]:
    """Return the collected tests with these ids. None asks for the next test that the recording never reached."""
    collected = first.session.items
    items = {item.nodeid: item for item in collected}
    reached = max((index for index, item in enumerate(collected) if item.nodeid in names), default=-1)
    later = (item for item in collected[reached + 1 :] if not item.get_closest_marker("xfail"))
    # Explaining a failed comparison can take longer than the test.
    util = sys.modules.get("_pytest.assertion.util")
    if util:
        util._reprcompare = None  # type: ignore[attr-defined]
    return [items.get(name) if name else next(later, None) for name in names]


def run(failing: list[Planned], passing: list[Planned], thorough: bool, tell: Callable[[dict[int, str]], None]) -> None:
    """Run the tests that had failed, and then the others if one of those now passes. `tell` gets the outcomes.

    A test may hang inside C code until the process is killed, so each is reported as endless before it begins.
    """
    stops.forget()
    order = [test for test in failing + passing if test[1] is not None]
    numbers = {number for number, _, _ in failing}
    untold = {number: UNRUN for number, _, _ in order if thorough}
    began, hopeful, broken = process_time(), thorough, 0
    for position, (number, item, budget) in enumerate(order):
        if position and not hopeful and (number not in numbers or process_time() - began > _PATIENCE):
            break
        tell({**untold, number: ENDLESS})
        untold = {number: run_one(item, order[position + 1][1] if position + 1 < len(order) else None, budget)}
        hopeful = hopeful or untold[number] == PASSED
        broken += number not in numbers and untold[number] in (FAILED, ENDLESS)
        if broken == _MOST_BROKEN and not thorough:
            break
    tell(untold)


def run_one(item: Any, following: Any, budget: int) -> str:
    """Run one test for at most `budget` steps, and tear down what the `following` one does not need."""
    ran_out = False

    def interrupt(frame: FrameType) -> None:
        nonlocal ran_out
        ran_out = True
        # Again soon, in case the program catches it.
        stops.at(_native.step() + 100, None, interrupt)
        raise _OutOfSteps

    stops.at(_native.step() + budget, None, interrupt)
    hooks = item.ihook
    outcome = _phase(hooks.pytest_runtest_setup, item=item)
    if outcome == PASSED:
        outcome = _phase(hooks.pytest_runtest_call, item=item)
    # unittest keeps a test's errors for the report, and does not raise them.
    if outcome == PASSED and getattr(item, "_excinfo", None):
        outcome = FAILED
    stops.forget()
    if _phase(hooks.pytest_runtest_teardown, item=item, nextitem=following) == FAILED:
        outcome = FAILED
    return ENDLESS if ran_out else outcome


def _phase(hook: Callable[..., object], **arguments: object) -> str:
    try:
        _native.call_program(hook, **arguments)
    except BaseException as error:
        return SKIPPED if type(error).__name__ in ("Skipped", "XFailed", "SkipTest") else FAILED
    return PASSED
