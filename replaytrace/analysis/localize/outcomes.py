"""What failed and what passed in a recording, and which lines each of them ran."""

import ast
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath

import numpy as np

from replaytrace.analysis.why.calls import called_name
from replaytrace.analysis.why.checks import raised_again
from replaytrace.analysis.why.explain import failure_step
from replaytrace.analysis.why.runs import Run, Runs
from replaytrace.analysis.why.values import Values
from replaytrace.errors import ReplaytraceError
from replaytrace.log.model import BRANCHES, Block, Moment
from replaytrace.log.text import count

type Line = tuple[str, int]

# An endless loop is read only until it has settled, and for this many steps more.
_SETTLED_STEPS = 300
_TAIL_STEPS = 200_000
_MOST_CALLS = 60
_TO_TEXT = ("repr", "str", "format", "ascii")
_SCALARS = ("NoneType", "bool", "int", "float", "str", "bytes")


@dataclass(eq=False)
class Episode:
    """A test, a call or the whole run."""

    name: str
    start: int
    stop: int
    failed: bool
    anchor: int | None = None
    """The step at which it failed."""
    endless: bool = False
    failed_by: int | None = None
    """The step from which on the failure is only being reported."""
    blocks: set[int] = field(default_factory=set)
    edges: set[tuple[int, int]] = field(default_factory=set)
    """Each block that ends in a branch, with a block that it led to."""
    lines: set[Line] = field(default_factory=set)


class Survey:
    """The failing and passing tests or calls of a recording, and the lines that each of them ran.

    With `at`, a step, only the failure there counts: that of the test around it, or else whatever happened at it.
    """

    def __init__(self, runs: Runs, at: int | None = None) -> None:
        self.trace = trace = runs.trace
        anchor = failure_step(trace) if at is None else at
        if anchor is None:
            raise ReplaytraceError(
                "Nothing failed in this run, so there is nothing to localize. For a wrong value, add an assertion "
                "and record again, or name the moment at which it is wrong with --at."
            )
        self.endless = bool(trace.meta.get("timed_out"))
        self.horizon = trace.steps
        self.loop: set[int] = set()
        """The blocks of the loop that never ended."""
        self.first_steps = np.full(len(trace.blocks), -1, np.int64)
        self.tests = list(self._tests())
        if self.endless:
            self._find_loop()
        for test in self.tests:
            if test.endless:
                test.stop, test.anchor = self.horizon, self.horizon - 1
        others = [test for test in self.tests if at is not None and test.failed and not test.start <= at < test.stop]
        self.every_failure = not others
        self.tests = [test for test in self.tests if test not in others]
        self.has_tests = any(test.failed for test in self.tests)
        self.judged = self.has_tests or anchor == failure_step(trace)
        """Whether the run's outcome shows this failure, so that an experiment can show it to be gone."""
        self.endless &= self.judged
        if not self.has_tests:
            self.tests = []
            anchor = self.horizon - 1 if self.endless else anchor
        self.by_pytest = self.has_tests and any(note.payload["phase"] == "setup" for note in trace.annotations("test"))
        self.whole = Episode("the run", 0, self.horizon if self.has_tests else anchor + 1, True, anchor, self.endless)
        self.calls = [] if self.has_tests else self._contrasting_calls(anchor)
        values = Values(runs)
        for test in self.tests:
            test.failed_by = _start_of_report(runs, values, test) if test.failed and not test.endless else None
        self._cover([self.whole, *self.tests, *self.calls])
        self.failing = [test for test in self.tests if test.failed] or [self.whole]
        self.passing = [test for test in self.tests if not test.failed]
        self.failure = next((each for each in trace.failures if each.step == self.failing[0].anchor), None)

    @cached_property
    def alike(self) -> list[Episode]:
        """The passing tests or calls, with those first whose coverage is most like the failure's."""
        suspect = set().union(*(each.blocks for each in self.tests or self.calls if each.failed))
        passing = self.passing or self.calls[1:]
        return sorted(passing, key=lambda each: -len(each.blocks & suspect) / max(1, len(each.blocks | suspect)))

    def checking(self, runs: Runs, episode: Episode) -> Run | None:
        """Return the run of the test's own statement during which an episode failed."""
        step = episode.anchor
        if step is not None and self.has_tests:
            stack = self.trace.state(Moment(step)).stack
            call = next((frame.call_id for frame in stack if self.is_test_code(frame.file)), None)
            step = next((int(batch[-1]) for batch in runs.matching(0, step + 1, call=call)), step)
        return None if step is None else runs.last_of_step(step)

    def describe(self) -> str:
        """Describe the failure in one phrase."""
        failure, first = self.trace.failure, self.failing[0]
        if self.has_tests:
            ending = "did not end" if first.endless else "failed"
            return f"{first.name} {ending}" + (f", and {len(self.failing) - 1:,} more" if self.failing[1:] else "")
        if not self.judged:
            assert first.anchor is not None
            raised = next(self.trace.exceptions(first.anchor, first.anchor + 1), None)
            return f"{raised.type}: {raised.message}" if raised else f"the state at step {first.anchor}"
        if self.endless:
            return f"the run was cut off after {count(self.trace.steps, 'step')}"
        if failure:
            return f"{failure.type}: {failure.message}".removesuffix(": ")
        return f"exit code {self.trace.exit_code}"

    def _tests(self) -> Iterator[Episode]:
        phases: dict[str, dict[str, dict[str, int]]] = {}
        for note in self.trace.annotations("test"):
            phases.setdefault(note.payload["id"], {})[note.payload["phase"]] = note.payload
        last = next(reversed(phases), None)
        for test in self.trace.tests:
            own = phases.get(test.id, {})
            start = min([test.first_step, *(phase["first_step"] for phase in own.values())])
            if test.id == last and not self.trace.complete and own.keys() == {"setup"} and test.outcome != "failed":
                yield Episode(test.id, start, self.trace.steps, True, self.trace.steps - 1, self.endless)
            elif test.outcome in ("passed", "failed") and "collect" not in own:
                anchor = test.step if test.step is not None else own.get("call", {}).get("end_step", 0) - 1
                yield Episode(
                    test.id, start, test.end_step, test.outcome == "failed", anchor if anchor >= start else None
                )

    def _find_loop(self) -> None:
        trace = self.trace
        tail = trace.columns(max(0, trace.steps - _TAIL_STEPS))
        if trace.steps <= 2 * _TAIL_STEPS:
            tail = trace.columns(trace.steps - max(1, trace.steps // 4))
        looping = np.zeros(len(trace.blocks), np.bool_)
        looping[tail.block] = True
        self.loop = set(np.flatnonzero(looping).tolist())
        onset = int(tail.call[tail.depth.argmin()])
        for part in trace.scan(onset):
            others = np.flatnonzero(~looping[part.block])
            onset = part.first + int(others[-1]) + 1 if len(others) else onset
            if part.first + len(part.block) - onset >= _TAIL_STEPS:
                break
        self.horizon = min(trace.steps, onset + _SETTLED_STEPS + 3 * len(self.loop))

    def _contrasting_calls(self, anchor: int) -> list[Episode]:
        """The outermost failing call whose function had returned before, and those earlier calls."""
        for frame in self.trace.state(Moment(anchor)).stack[1:]:
            earlier = self.trace.calls(max(0, frame.call_id - 2_000_000), frame.call_id, function=frame.function)
            returned = (c for c in earlier if c.ok and c.code.file == frame.file and c.last_step < frame.call_id)
            passing = [
                Episode(frame.function, c.call_id, c.last_step + 1, False)
                for c in itertools.islice(returned, _MOST_CALLS)
            ]
            if passing:
                return [Episode(frame.function, frame.call_id, anchor + 1, True, anchor), *passing]
        return []

    def _cover(self, episodes: list[Episode]) -> None:
        waiting = sorted(episodes, key=lambda episode: -episode.start)
        active: list[Episode] = []
        size = len(self.trace.blocks)
        branches = np.array([bool(block.flags & BRANCHES) for block in self.trace.blocks])
        for part in self.trace.scan(0, max(episode.stop for episode in episodes)):
            stop = part.first + len(part.block)
            new = np.flatnonzero(self.first_steps[part.block] < 0)
            blocks, rows = np.unique(part.block[new], return_index=True)
            self.first_steps[blocks] = part.first + new[rows]
            while waiting and waiting[-1].start < stop:
                active.append(waiting.pop())
            for episode in active:
                end = episode.failed_by or episode.stop
                own = part.block[max(0, episode.start - part.first) : max(0, end - part.first)]
                if episode is not self.whole:
                    rows = np.flatnonzero(branches[own[:-1]])
                    pairs = np.unique(own[rows].astype(np.int64) * size + own[rows + 1])
                    episode.edges.update(divmod(pair, size) for pair in pairs.tolist())
                episode.blocks.update(np.flatnonzero(np.bincount(own)).tolist())
            active = [episode for episode in active if episode.stop > stop]
        lines = [lines_of(block) for block in self.trace.blocks]
        for episode in episodes:
            episode.lines.update(*(lines[block] for block in episode.blocks))

    def contrast(self, lines: set[Line]) -> tuple[float, int, int]:
        """Ochiai's measure for a statement with these lines, and how many failing and passing outcomes ran it."""
        episodes = self.tests or self.calls
        failing = sum(not lines.isdisjoint(each.lines) for each in episodes if each.failed)
        passing = sum(not lines.isdisjoint(each.lines) for each in episodes if not each.failed)
        return self._ochiai(failing, passing), failing, passing

    def branch_contrast(self, blocks: list[int]) -> float:
        """Return Ochiai's measure for the most suspect way that a branch in one of these blocks went."""
        return max((self._edges.get(block, 0.0) for block in blocks), default=0.0)

    @cached_property
    def _edges(self) -> dict[int, float]:
        episodes = self.tests or self.calls
        failing = Counter(edge for each in episodes if each.failed for edge in each.edges)
        passing = Counter(edge for each in episodes if not each.failed for edge in each.edges & failing.keys())
        scored = sorted((self._ochiai(times, passing[edge]), edge[0]) for edge, times in failing.items())
        return {block: score for score, block in scored}

    def _ochiai(self, failing: int, passing: int) -> float:
        return failing / math.sqrt(len(self.failing) * (failing + passing)) if failing else 0.0

    def is_test_code(self, file: str) -> bool:
        """Changing a test can always make it pass, which shows nothing."""
        path = PurePath(self.trace.short(file))
        named = path.name.startswith("test_") or path.stem.endswith(("_test", "_tests", "conftest"))
        return named or path.stem in ("test", "tests") or (self.has_tests and path.parent.name in ("test", "tests"))


def _start_of_report(runs: Runs, values: Values, test: Episode) -> int | None:
    """pytest and unittest show the operands of a failed check, and so call `__repr__` before they raise."""
    if test.anchor is None or not (run := runs.last_of_step(test.anchor)):
        return None
    if again := raised_again(runs, values, test.anchor):
        return again.end.step + 1
    checks = isinstance(run.statement.node, ast.Assert) or any(
        called_name(c).startswith("assert") for c in run.facts.calls
    )
    depth = runs.at(test.anchor)[2]
    # The check's own conversions to text come first. That of a built-in value runs no recorded code.
    converted = [node.value for node in run.statement.walk() if isinstance(node, ast.FormattedValue)]
    converted += [call.args[0] for call in run.facts.calls if called_name(call) in _TO_TEXT and call.args]
    own = sum(not (value := values.of(node, run)) or value.type not in _SCALARS for node in converted)
    for part in runs.trace.scan(run.start.step, run.end.step + 1) if checks else ():
        entered = (part.depth == depth + 1) & (part.call == np.arange(part.first, part.first + len(part.call)))
        for row in np.flatnonzero(entered).tolist():
            name = runs.trace.blocks[part.block[row]].code.function.rpartition(".")[2]
            if name == "__repr__" and own <= 0:
                return int(part.first + row)
            own -= name in ("__repr__", "__str__", "__format__")
    return test.anchor + 1


def lines_of(block: Block) -> set[Line]:
    return {(block.code.file, line) for line in (block.line, *(line for _, line in block.hits))}
