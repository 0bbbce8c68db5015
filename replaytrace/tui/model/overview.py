"""A whole run in a fixed number of slices, for the strip at the foot of the screen."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from replaytrace.log.trace import Trace

_SLICES = 4096
LANES = 64
"""Threads past this many share the last lane."""


@dataclass
class Overview:
    steps: int
    depth: NDArray[np.int32]
    """The deepest stack of each thread in each slice; 0 where the thread did not run."""
    marks: dict[str, list[int]] = field(default_factory=dict)
    """Steps by kind (`output`, `input`, `exception`, `failure`), at most one for each slice."""

    @property
    def slices(self) -> int:
        return int(self.depth.shape[1])


def survey(trace: Trace, cancel: threading.Event) -> Overview:
    """Read every step once. The result is partial if it is cancelled."""
    total = trace.steps
    slices = min(_SLICES, total)
    depth = np.zeros((LANES, slices), np.int32)
    for steps in trace.scan():
        if cancel.is_set():
            break
        where = np.arange(steps.first, steps.first + len(steps.depth)) * slices // total
        np.maximum.at(depth.reshape(-1), np.minimum(steps.thread, LANES - 1) * slices + where, steps.depth)

    def thinned(steps: NDArray[np.int64]) -> list[int]:
        steps = np.clip(steps, 0, total - 1)
        return [int(step) for step in steps[np.unique(steps * slices // total, return_index=True)[1]]]

    raised: list[int] = []
    start = 0
    while start < total and not cancel.is_set() and (found := next(iter(trace.exceptions(start)), None)):
        raised.append(found.step)
        start = max(found.step + 1, -(-(found.step * slices // total + 1) * total // slices))
    failures = [test.step for test in trace.tests if test.outcome == "failed"] + [trace.failure and trace.failure.step]
    marks = {
        "input": thinned(trace.input_steps()),
        "output": thinned(np.array([output.step for output in trace.output], np.int64)),
        "exception": raised,
        "failure": [step for step in failures if isinstance(step, int) and 0 <= step < total],
    }
    lanes = max(1, int(np.flatnonzero(depth.any(axis=1)).max(initial=0)) + 1)
    return Overview(total, depth[:lanes], marks)
