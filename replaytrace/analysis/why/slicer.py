"""The backward slice itself: demands are answered nearest first, and each answer makes more."""

import ast
import heapq
import itertools
import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from replaytrace.analysis.why.checks import expected_exception, raised_again
from replaytrace.analysis.why.demands import (
    ADDRESS,
    CONTROL,
    DATA,
    IDENTITY,
    MOST_RUNS,
    OTHER_ITEM,
    PASSING,
    Demand,
    Path,
)
from replaytrace.analysis.why.inputs import Inputs, Owned
from replaytrace.analysis.why.reads import Context, Edges, Reads
from replaytrace.analysis.why.runs import OutOfWorkError, Place, Run, Runs
from replaytrace.analysis.why.syntax import Statement
from replaytrace.analysis.why.values import ANY, index_of
from replaytrace.log.model import ITERATES

_LONGEST_PATH = 6


@dataclass(eq=False)
class Node:
    """One member of a slice, with its distance from the start and the node that led to it."""

    demand: Demand
    distance: float
    parent: "Node | None"
    direct: bool
    """The value itself flowed from here; it did not merely decide a branch or an index."""
    origin: bool = False
    input: Owned | None = None


@dataclass
class Slice:
    """The runs of statements that a value depends on."""

    nodes: list[Node] = field(default_factory=list)
    """Nearest first."""
    crowded: set[Statement] = field(default_factory=set)
    """Statements that ran too often to be followed run by run."""
    complete: bool = True


class Slicer:
    """Builds a backward slice by following dependencies, the nearest first."""

    def __init__(self, runs: Runs, thorough: bool = False) -> None:
        self.runs = runs
        self.reads = Reads(runs, thorough)
        self.values = self.reads.values
        self.calls = self.reads.calls
        self.inputs = Inputs(runs)

    def follow(
        self, start: Iterable[tuple[Demand, float]], most: int, work: float = math.inf, runs_each: int = MOST_RUNS
    ) -> Slice:
        """Return a slice of at most `most` nodes, for which about `work` bytes of the log are decoded at most."""
        found = Slice()
        self.runs.allowance = work
        try:
            with suppress(OutOfWorkError):
                self._grow(found, start, most, runs_each)
        finally:
            self.runs.allowance = math.inf
        return found

    def _grow(self, into: Slice, start: Iterable[tuple[Demand, float]], most: int, runs_each: int) -> None:
        order = itertools.count()
        queue: list[tuple[float, int, Node]] = []
        answered: set[object] = set()
        followed: Counter[tuple[Statement, str]] = Counter()
        into.complete = False

        def add(demand: Demand, distance: float, parent: Node | None, direct: bool) -> None:
            heapq.heappush(queue, (distance, next(order), Node(demand, distance, parent, direct)))

        for demand, distance in start:
            add(demand, distance, None, distance < CONTROL)
        while queue and len(into.nodes) < most:
            self.runs.check()
            node = heapq.heappop(queue)[2]
            demand = node.demand = replace(node.demand, path=node.demand.path[:_LONGEST_PATH])
            statement, family = demand.run.statement, (demand.run.statement, demand.kind + _stem(demand))
            key: object = (family, demand.run.start, demand.name, demand.callee, demand.binding, demand.path)
            if key in answered and not demand.wide:
                continue
            if demand.wide or followed[family] >= runs_each:
                demand = node.demand = replace(demand, wide=True, path=_widened(demand.path), resolved=False)
                key = (family, demand.path == (IDENTITY,))
                if key in answered:
                    continue
                into.crowded.update([statement] * (followed[family] >= runs_each))
            answered.add(key)
            followed[family] += 1
            into.nodes.append(node)
            edges = list(self._data(demand))
            node.input = self._input(demand)
            node.origin = demand.kind != "branch" and not node.input and all(cost >= CONTROL for _, cost in edges)
            for found, cost in [*edges, *self._control(demand)]:
                # Another turn of the same loop is no further from the question.
                again = followed[found.run.statement, found.kind + _stem(found)] and cost < CONTROL
                add(found, node.distance + (0.01 if again else cost), node, node.direct and cost < CONTROL)
        into.complete = not queue and not self.reads.heap.cut_short

    def _input(self, demand: Demand) -> Owned | None:
        if demand.kind == "call":
            return None
        return self.inputs.of(demand.run, lambda: self.value_of(demand))

    def _data(self, demand: Demand) -> Edges:
        run, binding, write = demand.run, demand.binding, demand.write
        node, at = run.statement.node, Context(run, demand.wide)
        path = demand.path
        if binding:
            path = (*(ANY if index is None else f"[{index}]" for index in binding.shape), *path)
        if demand.kind == "call":
            return
        if demand.kind == "failure":
            yield from expected_exception(self.runs, demand)
            if again := raised_again(self.runs, self.values, run.end.step):
                yield replace(demand, run=again), PASSING
        if isinstance(node, ast.For | ast.AsyncFor) and demand.kind in ("assignment", "mutation", "branch"):
            yield from self._turn(run, node, (IDENTITY,) if demand.kind == "branch" else path, demand.wide)
            return
        if isinstance(node, ast.ExceptHandler):
            raised = next(self.runs.trace.exceptions(0, run.start.step + 1, backwards=True), None)
            if raised and (origin := self.runs.last_of_step(raised.step)) and origin.start < run.start:
                yield Demand(origin, "failure", raised.type, note=raised.message), DATA
            return
        if isinstance(node, ast.match_case) and run.statement.parent:
            subject = self.runs.last(frozenset({run.statement.parent}), run.start, run.call)
            yield from self.reads.of(subject.statement.parts[0], Context(subject, demand.wide)) if subject else ()
        if isinstance(node, ast.With | ast.AsyncWith):
            path = ()
        if binding and binding.value:
            updates = binding.updates or bool(write and write.method)
            yield from self.reads.of(
                binding.value, at, () if updates else path, 0, demand.resolved and not binding.shape
            )
            if binding.updates and demand.target:
                yield from self.reads.of(demand.target, at, path, 0, demand.resolved)
        elif write and write.call:
            single = write.method == "append" and len(write.call.args) == 1
            for given in (*write.call.args, *write.call.keywords):
                yield from self.reads.of(given, at, path if single else ())
        elif not binding:
            parts = [node.test] if isinstance(node, ast.Assert) else run.statement.parts
            yield from (edge for part in parts for edge in self.reads.of(part, at))
        if write:
            yield from self._address(write.target, at, write.replaces)
        # Operators, properties and callbacks run recorded code that the statement does not name.
        if demand.kind != "argument" or not binding or not isinstance(binding.value, ast.Name | ast.Constant):
            # pytest shows the operands of a failed assertion.
            aside = ("__exit__", "__repr__") if isinstance(node, ast.Assert) else ("__exit__",)
            unnamed = [each for each in self.calls.matched(run).get(None, []) if each.name not in aside]
            one_item = bool(path and index_of(path[0]) is not None) or bool(
                binding and isinstance(binding.value, ast.Subscript)
            )
            doubt = OTHER_ITEM if one_item and len({each.call for each in unnamed}) > 1 else ""
            yield from ((replace(each, doubt=doubt), far) for each, far in self.reads.results(unnamed, (), 0))

    def _address(self, target: ast.expr, at: Context, replaces: bool) -> Edges:
        """What decided which object, and which item of it, was written."""
        if replaces and isinstance(target, ast.Subscript):
            yield from self.reads.of(target.slice, at, (), ADDRESS - DATA)
        base = target.value if replaces and isinstance(target, ast.Attribute | ast.Subscript) else target
        yield from self.reads.of(base, at, (IDENTITY,))

    def _turn(self, run: Run, node: ast.For | ast.AsyncFor, path: Path, wide: bool) -> Edges:
        """One turn of a `for` loop: the item that it got, and the expression, which ran once before the first."""
        loop = frozenset({run.statement, *run.statement.descendants()})
        outside = next(self.runs.places(loop, run.start, run.call, others=True), None)
        start = self.runs.following(outside or Place(run.call, -1), run.call)
        first = self.runs.whole(start) if start and self.runs.statement_at(start) is run.statement else run
        produced = [each for each in self.calls.exits(run) if each.yielded or each.name in ("__next__", "__anext__")]
        if produced:
            plain = not isinstance(node.iter, ast.Call) or node.iter in self.calls.matched(first)
            for each in produced:
                yield from self.reads.results([each], ((ANY, *path) if each.yielded else path) if plain else (), 0)
            if not plain or not isinstance(node.iter, ast.Call):
                yield from self.reads.of(node.iter, Context(first, wide), (IDENTITY,))
            return
        number = None
        if not wide and not any(isinstance(part, ast.comprehension) for part in ast.walk(node.iter)):
            blocks = (self.runs.trace.blocks[block] for block in self.runs.blocks_of(run.statement))
            turns = self.runs.mask_of(
                block.id
                for block in blocks
                if block.flags & ITERATES and self.runs.sequence(block)[-1] is run.statement
            )
            number = self.runs.total(first.start.step, run.start.step, turns, run.call)
        yield from self.reads.iterated(node.iter, Context(first, wide, run), number, path)

    def _control(self, demand: Demand) -> Edges:
        run = demand.run
        # What led to a `raise` is the whole explanation of it.
        decisive = demand.kind == "failure" and isinstance(run.statement.node, ast.Raise)
        constant = demand.kind == "return" and bool(demand.binding) and not self._varies(demand)
        deciders = frozenset() if run.anonymous else run.facts.deciders
        groups = [frozenset({each}) for each in deciders] if demand.wide else [deciders]
        branches = [branch for group in groups if (branch := self.runs.last(group, run.start, run.call))]
        for branch in branches:
            yield Demand(branch, "branch", "", wide=demand.wide), DATA if decisive or constant else CONTROL
        if not branches and run.statement.scope and (caller := self.calls.caller(run.call)):
            yield Demand(caller, "call", f"{run.code.function}()", callee=run.call), CONTROL + 2 * DATA

    def _varies(self, demand: Demand) -> bool:
        value = demand.binding.value if demand.binding else None
        return value is not None and any(isinstance(node, ast.Name) for node in ast.walk(value))

    def value_of(self, demand: Demand) -> str:
        """The text of what the run produced."""
        run = demand.run
        if demand.kind in ("return", "yield"):
            return self.calls.result(run.end.step if demand.callee is None else demand.callee)
        if demand.kind == "branch":
            return self._outcome(run)
        value = None
        if demand.kind == "argument" and demand.callee is not None:
            value = self.values.variable(demand.name, demand.callee, False)
        elif demand.target:
            value = self.values.after(demand.target, run)
            binding, write = demand.binding, demand.write
            if binding and write and (later := self.reads.heap.overwriters(run, write)):
                if stored := self.reads.heap.stored_by(run, write):
                    return stored.text
                return f"{value.text} (as of line {later[-1][0].statement.line})" if value else ""
            if not value and binding and binding.value and not binding.shape and not binding.updates:
                value = self.values.of(binding.value, run)
            value = value or self.reads.heap.item_written(run)
            if value and value.mutable and (line := self.reads.heap.changed_later(value, run)):
                return f"{value.text} (as of line {line})"
        return value.text if value else ""

    def _outcome(self, run: Run) -> str:
        node = run.statement.node
        following = self.runs.following(run.end, run.call, frozenset({run.statement}))
        if following is None and not self.runs.trace.complete and run.end.step == self.runs.trace.steps - 1:
            return ""
        entered = following is not None and self.runs.statement_at(following) is run.statement.children[0]
        if isinstance(node, ast.For | ast.AsyncFor):
            return "not exhausted" if entered else "exhausted"
        return "caught" if isinstance(node, ast.ExceptHandler) else str(entered)


def _stem(demand: Demand) -> str:
    """The name without the index, which differs from run to run."""
    return demand.name.partition("[")[0]


def _widened(path: Path) -> Path:
    return path if path == (IDENTITY,) else ()
