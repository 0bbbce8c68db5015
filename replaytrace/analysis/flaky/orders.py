"""Failures that depend on the order of tests: names the test that pollutes, and its line.

The line is found by experiment too: the polluter is ended early, at one line after another, and still cleans up. So the
state may lie anywhere, such as in a library, a file or the environment.
"""

from __future__ import annotations

import io
import marshal
import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from replaytrace.analysis.flaky.lab import Lab, shrink
from replaytrace.analysis.flaky.result import Flaky, Place
from replaytrace.engine.detailed import scratch_recording
from replaytrace.engine.rerun import rerun
from replaytrace.errors import check_cancel
from replaytrace.wire.flaky import ORDERS_FILE

if TYPE_CHECKING:
    from replaytrace.wire.flaky import Order, OrderResult, Reorder

_CUTS, _SHUFFLES, _MOST_ALONE = 24, 20, 100


def _run(lab: Lab, orders: list[Order], share: float = 0.25) -> dict[int, OrderResult]:
    """Run orders for at most about that share of the budget. Return the results of those that ended, by index."""
    limit = 10 + 5 * float(lab.trace.meta.get("seconds") or 0)
    action: Reorder = {"module": "reorder", "orders": orders, "seconds": share * lab.budget, "copy_seconds": limit}
    with scratch_recording() as folder:
        timeout = lab.limits.seconds(lab.trace) + lab.budget
        rerun(lab.trace, folder, actions=[action], fork=True, timeout=timeout, keep_steps=False, cancel=lab.cancel)
        check_cancel(lab.cancel)
        path = Path(folder, ORDERS_FILE)
        data = path.read_bytes() if path.exists() else b""
    stream, results = io.BytesIO(data), list["OrderResult"]()
    while stream.tell() < len(data):
        results.append(marshal.load(stream))
    return {result["index"]: result for result in results}


def explain(lab: Lab, found: Flaky, tried: dict[str, int], unjudged: dict[str, str]) -> Iterator[Flaky]:
    """Yield ever better accounts of a test whose outcome depends on the tests before it, if there is one.

    `tried` gets the number of orders that ran, or `unjudged` the reason why they do not count.
    """
    tests = [test for test, outcome in lab.outcome.tests.items() if outcome != "skipped"]
    if len(tests) < 2 or (lab.has_failed and not lab.failed_tests):
        return
    orders = _probes(tests, next(iter(lab.failed_tests), None))
    outcomes = {index: result["outcomes"] for index, result in _run(lab, [{"tests": one} for one in orders]).items()}
    # The recorded order must give the recorded outcome, or the experiments show something else.
    victims = [test for test in lab.failed_tests or tests if outcomes.get(0, {}).get(test) == lab.outcome.tests[test]]
    if victims:
        tried["test orders"] = len(outcomes)
    else:
        unjudged["test orders"] = "the recorded order did not give the recorded outcome"
    for victim in victims:
        by_outcome: dict[str, list[list[str]]] = {"passed": [], "failed": []}
        for ended in outcomes.values():
            if ended.get(victim) in by_outcome:
                by_outcome[ended[victim]].append(list(ended)[: list(ended).index(victim)])
        if all(by_outcome.values()):
            shuffled = [ended.get(victim) for index, ended in outcomes.items() if index >= len(orders) - _SHUFFLES]
            failed, trials = shuffled.count("failed"), len(shuffled)
            found = replace(found, failed=failed, trials=trials, rate=failed / trials if trials else None)
            yield from _blame(lab, victim, by_outcome, replace(found, kind="test-order"))
            return


def _probes(tests: list[str], victim: str | None) -> list[list[str]]:
    """The recorded order, the orders that are likeliest to change the outcome, and then some at random."""
    if victim is not None:
        others = [test for test in tests if test != victim]
        orders = [tests[: tests.index(victim) + 1], [victim], [*others, victim]]
    else:
        orders = [tests, tests[::-1], *([test] for test in tests[:_MOST_ALONE])]
    shuffles = [random.Random(seed).sample(tests, len(tests)) for seed in range(_SHUFFLES)]
    return orders + [order[: order.index(victim) + 1] if victim else order for order in shuffles]


def _blame(lab: Lab, victim: str, before: dict[str, list[list[str]]], found: Flaky) -> Iterator[Flaky]:
    """`before` has the tests that ran before the victim in each order, by the victim's outcome."""
    yield (found := replace(found, summary=f"The tests that run before {victim} decide whether it passes."))

    def outcome(result: OrderResult | None) -> str | None:
        return result["outcomes"].get(victim) if result else None

    alone = next((name for name, orders in before.items() if [] in orders), None)
    changed = "passed" if (alone or outcome(_run(lab, [{"tests": [victim]}]).get(0))) == "failed" else "failed"

    def holding(candidates: list[list[str]]) -> list[list[str]]:
        # One test is nearly always enough, so the larger candidates run only if no small one holds.
        small = [one for one in candidates if len(one) <= len(candidates[0]) + len(candidates[-1]) // 8]
        for some in filter(None, (small, candidates[len(small) :])):
            results = _run(lab, [{"tests": [*one, victim]} for one in some])
            if held := [one for index, one in enumerate(some) if outcome(results.get(index)) == changed]:
                return held
        return []

    causes = shrink(min(before[changed], key=len), holding)
    names = " and ".join(causes) if len(causes) < 4 else f"{len(causes)} tests, the last of which is {causes[-1]}"
    if changed == "failed":
        found = replace(found, polluter=causes[-1], summary=f"{victim} passes alone, and fails after {names}.")
    else:
        found = replace(found, summary=f"{victim} fails alone, and passes only after {names}.")
    ending = lab.failure_places() if lab.has_failed else []
    yield replace(found, places=ending)

    low, high, stack = 0, None, None  # The last cut that leaves the victim as it is alone lies in this range.
    while high is None or high - low > 1:
        width = _CUTS if high is None else high - low
        cuts = sorted({low + width * n // _CUTS for n in range(_CUTS)})
        whole: list[Order] = [{"tests": [*causes, victim], "cut": -2}] if high is None else []
        partial: list[Order] = [{"tests": [*causes, victim], "cut": cut} for cut in cuts]
        results = _run(lab, whole + partial)
        events = results[0]["events"] if whole and 0 in results else high or 0
        harmless = [
            (cut, result)
            for index, cut in enumerate(cuts, len(whole))
            if (result := results.get(index)) and result["stack"] and outcome(result) != changed
        ]
        if not harmless:
            break
        low, stack = harmless[-1][0], harmless[-1][1]["stack"]
        high = next((cut for cut in cuts if cut > low), events)
    what = (
        f"leaves state behind that {'breaks' if changed == 'failed' else 'is needed by'} {victim.rpartition('::')[2]}"
    )
    yield replace(found, places=[*_places(lab, causes[-1], stack or [], what), *ending])


def _places(lab: Lab, test: str, stack: list[tuple[str, int, int]], what: str) -> list[Place]:
    """The innermost line of the stack, and the test's own line that led there, at their moments in the recording."""
    trace, runs = lab.whole, lab.whole.tests
    position = next(n for n, run in enumerate(runs) if run.id == test)
    start, end = runs[position - 1].end_step if position else 0, runs[position].end_step
    places: list[Place] = []
    own = [one for one in stack[1:] if trace.short(one[0]) == test.partition("::")[0]] or stack[1:2]
    for file, line, nth in [*stack[:1], *own[-1:]]:
        step, blocks = None, trace.blocks_at(file, line)
        for _ in range(nth if blocks else 0):
            following = trace.find_step(start - 1 if step is None else step, blocks=blocks)
            step = following if following is not None and following < end else step
        places.append(lab.place((file, line), end if step is None else step, "leads there" if places else what))
    return places
