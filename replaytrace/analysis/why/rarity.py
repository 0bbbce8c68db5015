"""Tells which links set a failing test apart from the passing ones, so that a short chain keeps them."""

import ast
import math

import numpy as np
from numpy.typing import NDArray

from replaytrace.analysis.why.runs import Runs
from replaytrace.analysis.why.slicer import Node

_MOST_STEPS = 2_000_000
_FOR_NEARNESS, _FOR_WORK = 1.5, 0.7
_WORK = ast.Call | ast.Compare | ast.BoolOp | ast.BinOp | ast.UnaryOp | ast.IfExp | ast.JoinedStr


def distinctive(runs: Runs, step: int, nodes: list[Node]) -> list[Node]:
    """Return the nodes that ran in the test around a step, with those first that are likeliest to be at fault.

    Such a node is near, computes or decides something, and is seldom reached by passing tests.
    """
    test = next((test for test in runs.trace.tests if test.first_step <= step < test.end_step), None)
    if test is None:
        return []
    passing = _passing_tests(runs, step)

    def weight(node: Node) -> float:
        run, decides = node.demand.run, node.demand.kind == "branch"
        times = passing[runs.blocks_of(run.statement)].max(initial=0)
        if decides and (taken := runs.following(run.end, run.call, frozenset({run.statement}))):
            times = min(times, passing[runs.at(taken.step)[0].id])
        works = decides or any(isinstance(part, _WORK) for part in run.statement.walk())
        return _FOR_NEARNESS / (1 + node.distance / 8) + _FOR_WORK * works - math.log1p(times)

    # No other test runs a test's own lines, or what ran at import, so that does not make them rare.
    own = test.id.partition("::")[0]
    during = (node for node in nodes if node.demand.run.end.step >= test.first_step)
    return sorted((node for node in during if not node.demand.run.code.file.endswith(own)), key=weight, reverse=True)


def _passing_tests(runs: Runs, step: int) -> NDArray[np.int64]:
    """For each block, how many passing tests ran it. Of a long run, the tests nearest to `step` are counted."""
    counts = np.zeros(len(runs.trace.blocks), np.int64)
    reach = _MOST_STEPS // 2
    for test in runs.trace.tests:
        if test.outcome == "passed" and step - reach <= test.first_step < test.end_step <= step + reach:
            runs.check()
            ran = np.zeros(len(counts), np.bool_)
            for part in runs.trace.scan(test.first_step, test.end_step):
                ran[part.block] = True
            counts += ran
    return counts
