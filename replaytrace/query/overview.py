"""Summarizes a whole run in a fixed number of slices, for a strip or a chart of the run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from replaytrace.log.model import Steps
from replaytrace.log.steps import RAISE
from replaytrace.log.trace import Trace

_SLICES = 4096
_LANES = 64
_MANY_CHUNKS = 256


@dataclass(frozen=True)
class Overview:
    """The stack depth of each thread over a run, and the steps at which something happened."""

    steps: int
    depth: NDArray[np.int32]
    """The deepest stack of each thread in each slice; 0 where the thread did not run."""
    marks: dict[str, list[int]]
    """Steps by kind: `output`, `input`, `exception`, `failure`. An exception lies at its step or soon after."""

    @property
    def slices(self) -> int:
        return int(self.depth.shape[1])


class OverviewReader:
    """Builds an `Overview` by reading every step once.

    As a side effect the trace caches its hit counts, and which chunks a search can skip.
    """

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._slices = min(_SLICES, trace.steps)
        self._depth = np.zeros((_LANES, self._slices), np.int32)
        self._raised: list[int] = []

    def read(self) -> Iterator[None]:
        """Read the steps, yielding after each chunk so that the caller can pause, stop or show progress."""
        trace, log = self._trace, self._trace.step_log
        for index in log.readable():
            steps = log.columns(index)
            self._note_depths(steps)
            if log.summaries[index].raises:
                if len(log.chunks) > _MANY_CHUNKS:  # A chunk is then less than a column wide.
                    self._raised.append(steps.first)
                else:
                    effects = trace.effects(steps.first)
                    self._raised += self._thinned(
                        effects.step[(effects.op == RAISE) & (effects.target == effects.step)]
                    )
            yield

    def _note_depths(self, steps: Steps) -> None:
        """Store the deepest stack of each stretch of steps that lies in one slice and one thread."""
        low, high = self._slice(np.array([steps.first, steps.first + len(steps.depth) - 1])).tolist()
        begins = -(-np.arange(low + 1, high + 1) * self._trace.steps // self._slices) - steps.first
        switches = np.flatnonzero(steps.thread[1:] != steps.thread[:-1]) + 1
        starts = np.sort(np.concatenate([[0], begins, switches]))
        where = np.minimum(steps.thread[starts], _LANES - 1), self._slice(starts + steps.first)
        np.maximum.at(self._depth, where, np.maximum.reduceat(steps.depth, starts))

    def overview(self, events: bool) -> Overview:
        """Return the overview of the steps read so far; with `events`, also mark the inputs and the output."""
        trace = self._trace
        failures = [test.step for test in trace.tests if test.outcome == "failed"]
        failures += [trace.failure.step] if trace.failure else []
        marks = {
            "input": self._thinned(trace.input_steps()) if events else [],
            "output": self._thinned(np.array([each.step for each in trace.output], np.int64)) if events else [],
            "exception": list(self._raised),
            "failure": [step for step in failures if step is not None and 0 <= step < trace.steps],
        }
        lanes = int(np.flatnonzero(self._depth.any(axis=1)).max(initial=0)) + 1
        return Overview(trace.steps, self._depth[:lanes].copy(), marks)

    def _slice(self, steps: NDArray[np.int64]) -> NDArray[np.int64]:
        return steps * self._slices // self._trace.steps

    def _thinned(self, steps: NDArray[np.int64]) -> list[int]:
        """Keep only the first of the steps in each slice."""
        steps = np.clip(steps, 0, self._trace.steps - 1)
        return [int(step) for step in steps[np.unique(self._slice(steps), return_index=True)[1]]]
