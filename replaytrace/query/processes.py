"""Chooses which process of a recording a question is about."""

from __future__ import annotations

import itertools

from replaytrace.errors import ReplaytraceError
from replaytrace.log.meta import read_meta
from replaytrace.log.moments import find_test
from replaytrace.log.places import resolve
from replaytrace.log.trace import Trace
from replaytrace.store.catalog import failing_process


def process_for(trace: Trace, at: object) -> Trace:
    """Return the process that holds a moment. A test or the failure may lie in a child process."""
    if not isinstance(at, str) or trace.process != "main" or len(trace.processes) == 1:
        return trace
    if at == "failure":
        return failing_process(trace)
    if "::" in at:
        best = trace
        for candidate in itertools.chain([trace], (Trace(trace.folder, name) for name in trace.processes[1:])):
            # The process that hands out tests hears of their outcomes too, but runs no step of them.
            test = find_test(candidate.tests, at.removesuffix("@start"))
            if test is not None and (test.step is not None or test.first_step < test.end_step):
                return candidate
            best = candidate if test is not None and best is trace else best
        return best
    return trace


def pair(first: str, second: str | None, process: str, *, alone: bool = False) -> tuple[Trace, Trace]:
    """Open the two runs that `diff` compares. A single fork is paired with its parent or, if `alone`, with itself."""
    folders = [resolve(name) for name in (first, second) if name is not None]
    if len(folders) == 1:
        other = folders[0] if alone else read_meta(folders[0]).get("parent")
        if other is None:
            raise ReplaytraceError(
                f"{first} is not a fork, so name a second recording, or two calls with --calls total@1 total@2."
            )
        folders.insert(0, resolve(other))
    processes = [process, process]
    for side in (0, 1):
        # The fork of a child process is a recording of that process alone.
        meta = read_meta(folders[side])
        forked = meta.get("fork", {}).get("process", "main")
        if forked != "main" and process in ("main", forked) and meta.get("parent") == folders[1 - side]:
            processes[side], processes[1 - side] = "main", forked
    return Trace(folders[0], processes[0]), Trace(folders[1], processes[1])
