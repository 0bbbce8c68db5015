"""Tells which statements the passing tests of a run seldom reach. A chain keeps those, as they set a failure apart."""

import numpy as np

from replaytrace.analysis.why.runs import Runs
from replaytrace.analysis.why.syntax import Statement

_MOST_STEPS = 2_000_000


class Rarity:
    """Counts, for each block, the passing tests that ran it. Of a long run, the tests nearest to `step` are counted."""

    def __init__(self, runs: Runs, step: int) -> None:
        self._runs = runs
        self._counts = np.zeros(len(runs.trace.blocks), np.int64)
        self._tests = 0
        reach = _MOST_STEPS // 2
        for test in runs.trace.tests:
            if test.outcome == "passed" and step - reach <= test.first_step < test.end_step <= step + reach:
                runs.check()
                ran = np.zeros(len(self._counts), np.bool_)
                for part in runs.trace.scan(test.first_step, test.end_step):
                    ran[part.block] = True
                self._counts += ran
                self._tests += 1

    def share(self, statement: Statement) -> float:
        """Return the share of the passing tests that ran a statement; 1 if no test passed."""
        return self._counts[self._runs.blocks_of(statement)].max(initial=0) / self._tests if self._tests else 1.0
