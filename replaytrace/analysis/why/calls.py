"""Ties the calls written in a statement to the recorded frames that they ran, in both directions."""

import ast
import inspect
import itertools
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from replaytrace.analysis.why.demands import MOST_RUNS
from replaytrace.analysis.why.facts import Binding
from replaytrace.analysis.why.runs import Place, Run, Runs
from replaytrace.analysis.why.syntax import Function, Statement
from replaytrace.analysis.why.values import Values, type_name
from replaytrace.log.model import RESUMABLE, Code
from replaytrace.log.steps import RETURN, YIELD

_CONSTRUCTORS = ("__init__", "__new__", "__post_init__")


@dataclass(frozen=True)
class Exit:
    """A recorded frame handed a value back."""

    step: int
    call: int
    code: Code
    yielded: bool
    crowded: bool = False
    """It stands for earlier ones too."""

    @property
    def name(self) -> str:
        return self.code.function.rpartition(".")[2]

    @property
    def constructs(self) -> bool:
        return self.name in _CONSTRUCTORS


def called_name(node: ast.expr) -> str:
    """Return the last part of a callee's name: `get` for `requests.get(url)`. Empty if it has none."""
    node = node.func if isinstance(node, ast.Call) else node
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


class Calls:
    """Connects recorded calls with the statements and expressions that made them."""

    def __init__(self, runs: Runs, values: Values) -> None:
        self.runs = runs
        self.values = values
        self.matched = lru_cache(maxsize=4096)(self._match)
        self._exits_of_chunk = lru_cache(maxsize=16)(self._read_exits)

    def _read_exits(self, chunk: int) -> tuple[np.ndarray, np.ndarray]:
        effects = self.runs.trace.effects(self.runs.trace.boundaries[chunk])
        rows = np.flatnonzero((effects.op == RETURN) | (effects.op == YIELD))
        return effects.step[rows], effects.op[rows] == YIELD

    def result(self, step: int) -> str:
        """What the frame of that step returned or yielded as the step ended."""
        effects = self.runs.trace.effects(step)
        low, high = np.searchsorted(effects.step, [step, step + 1])
        rows = [row for row in range(low, high) if effects.op[row] in (RETURN, YIELD)]
        value = effects.values(rows[0])[0] if rows else None
        if value and value.mutable and effects.op[rows[0]] == RETURN:
            value = self.runs.trace.call(self.runs.at(step)[1]).result or value
        return value.text if value else ""

    def exits(self, run: Run) -> list[Exit]:
        """Of the frames directly below the run, oldest first. Of very many, only the newest from each block."""
        if run.end.step - run.start.step < 2:
            return []
        _, _, depth, thread = self.runs.at(run.start.step)
        found: list[Exit] = []
        stop = run.end.step
        seen: set[int] = set()
        while stop > run.start.step + 1:
            chunk = self.runs.chunk_of(stop - 1)
            steps, yields = self._exits_of_chunk(chunk)
            low, high = np.searchsorted(steps, [max(run.start.step + 1, self.runs.trace.boundaries[chunk]), stop])
            columns = self.runs.columns(chunk)
            rows = steps[low:high] - columns.first
            direct = np.flatnonzero((columns.depth[rows] == depth + 1) & (columns.thread[rows] == thread))[::-1]
            room = max(0, MOST_RUNS - len(found))
            _, firsts = np.unique(columns.block[rows[direct[room:]]], return_index=True)
            stop = self.runs.trace.boundaries[chunk]
            for number in [*range(min(room, len(direct))), *sorted((room + firsts).tolist())]:
                step = int(steps[low + direct[number]])
                block, call, _, _ = self.runs.at(step)
                if not block.code.flags & RESUMABLE:
                    stop = min(stop, call)
                if (number < room or block.id not in seen) and self._is_below(step, run, depth, thread):
                    found.append(Exit(step, call, block.code, bool(yields[low + direct[number]]), number >= room))
                    seen.update([block.id] * (number >= room))
        return found[::-1]

    def nth_return(self, run: Run, code: Code, index: int) -> tuple[Exit | None, int]:
        """One of the returns of that function directly below the run, counted from 0, and how many there are."""
        _, _, depth, thread = self.runs.at(run.start.step)
        wanted = self.runs.mask_of(block.id for block in self.runs.trace.blocks if block.code is code)
        ends = self.runs.trace.boundaries
        found, count = None, 0
        for chunk in self.runs.trace.step_log.indexes(run.start.step + 1, run.end.step):
            steps, columns = self._exits_of_chunk(chunk)[0], self.runs.columns(chunk)
            steps = steps[(steps >= max(run.start.step + 1, ends[chunk])) & (steps < run.end.step)]
            rows = steps - columns.first
            steps = steps[
                wanted[columns.block[rows]] & (columns.depth[rows] == depth + 1) & (columns.thread[rows] == thread)
            ]
            if count <= index < count + len(steps):
                step = int(steps[index - count])
                found = Exit(step, self.runs.at(step)[1], code, yielded=False)
            count += len(steps)
        return found, count

    def finished(self, node: ast.Call, origin: Run, stop: int, pooled: bool = False) -> list[Exit]:
        """The returns, before `stop`, of coroutines that a call in `origin` may have made and a task then ran.

        With `pooled`, those of a plain function that an executor called in one of its threads.
        """
        name, ends = called_name(node), self.runs.trace.boundaries
        wanted = self.runs.mask_of(
            block.id
            for block in self.runs.trace.blocks
            if bool(block.code.flags & inspect.CO_COROUTINE) != pooled
            and block.code.function.rpartition(".")[2] == name
        )
        found: list[Exit] = []
        start = origin.start.step
        for chunk in range(self.runs.chunk_of(start), self.runs.chunk_of(stop) + 1) if wanted.any() else ():
            steps, yields = self._exits_of_chunk(chunk)
            steps = steps[~yields & (steps >= max(start, ends[chunk])) & (steps < min(stop, ends[chunk + 1]))]
            columns = self.runs.columns(chunk)
            for step in steps[wanted[columns.block[steps - columns.first]]].tolist():
                block, call, depth, _ = self.runs.at(step)
                if (
                    call > start
                    and (depth == 1 or not pooled)
                    and not self._contradicts(node, origin, call, block.code)
                ):
                    found.append(Exit(step, call, block.code, yielded=False))
                if len(found) == MOST_RUNS:
                    return found
        return found

    def _is_below(self, step: int, run: Run, depth: int, thread: int) -> bool:
        """While a coroutine waits, other tasks run at its depth."""
        if not run.code.flags & RESUMABLE:
            return True
        caller = self._step_above(step, depth + 1, thread)
        return caller is not None and self.runs.at(caller)[1] == run.call

    def _step_above(self, step: int, depth: int, thread: int) -> int | None:
        return next((int(batch[-1]) for batch in self.runs.matching(0, step, above=(depth, thread))), None)

    def _match(self, run: Run) -> dict[ast.expr | None, list[Exit]]:
        """The exits of each call or property that the statement names. Under None, those that it does not name."""
        matched: dict[ast.expr | None, list[Exit]] = {}
        by_code: dict[Code, list[Exit]] = {}
        for each in self.exits(run):
            # A coroutine's yields only pass control to the event loop.
            if not (each.yielded and each.code.flags & inspect.CO_COROUTINE):
                by_code.setdefault(each.code, []).append(each)
        by_nodes: dict[tuple[ast.expr | None, ...], list[Exit]] = {}
        for code, exits in by_code.items():
            by_nodes.setdefault(tuple(self._naming(run, code)) or (None,), []).extend(exits)
        for nodes, exits in by_nodes.items():
            calls = sorted({each.call for each in exits})
            for index, node in enumerate(nodes):
                own = [each for each in exits if len(calls) != len(nodes) or each.call == calls[index]]
                matched.setdefault(node, []).extend(own)
        return matched

    def _naming(self, run: Run, code: Code) -> list[ast.expr]:
        *outer, name = code.function.split(".")
        calls = run.facts.calls
        found: list[ast.expr] = [call for call in calls if called_name(call) == name]
        if name in _CONSTRUCTORS and outer:
            found += [call for call in calls if called_name(call) in (outer[-1], "cls")]
        if not found:
            for call in calls:
                callee = self.values.of(call.func, run)
                if callee and (
                    f" {code.function}" in callee.text or (name in _CONSTRUCTORS and type_name(callee) == "type")
                ):
                    found.append(call)
        if not found and name in _CONSTRUCTORS:
            found += [call for call in calls if called_name(call)[:1].isupper()]
        return found or [n for n in run.statement.walk() if isinstance(n, ast.Attribute) and n.attr == name]

    def caller(self, call: int) -> Run | None:
        """The run of the statement during which that call began."""
        _, _, depth, thread = self.runs.at(call)
        step = self._step_above(call, depth, thread) if depth > 1 else None
        return None if step is None else self.runs.last_of_step(step)

    def site(self, call: int, code: Code) -> tuple[Run, list[ast.expr]] | None:
        """Where the call's arguments were given, and the expressions there that may be the call."""
        run = self.caller(call)
        nodes = self._naming(run, code) if run else []
        if run and (nodes or not code.flags & RESUMABLE):
            if len(nodes) > 1:
                before = {each.call for each in self.exits(run) if each.code == code and each.call != call}
                simple = not any(
                    isinstance(n, ast.comprehension | ast.IfExp | ast.BoolOp) for n in run.statement.walk()
                )
                nodes = [nodes[len(before)]] if simple and len(before) < len(nodes) else nodes
            return run, nodes
        # A generator, a task or a thread begins to run some time after it was set up.
        name = code.function.rpartition(".")[2]
        mentions = frozenset(
            statement
            for module in self.runs.modules(name)
            for statement in module.source.statements
            if self.runs.blocks_of(statement) and any(self._mentions(c, name) for c in module.facts(statement).calls)
        )
        places = self.runs.places(mentions, Place(call, 0), None)
        sites = [self.runs.run(place) for place in itertools.islice(places, MOST_RUNS)]
        for candidate in sites:
            nodes = [node for node in candidate.facts.calls if called_name(node) == name]
            if not any(self._contradicts(node, candidate, call, code) for node in nodes) or len(nodes) > 1:
                return candidate, nodes
        return (sites[0], []) if sites else None

    def _mentions(self, call: ast.Call, name: str) -> bool:
        return any(called_name(part) == name for part in (call, *call.args, *(k.value for k in call.keywords)))

    def _contradicts(self, node: ast.expr, run: Run, call: int, code: Code) -> bool:
        module = self.runs.module(code.file)
        function = module.definition(code.function, self.runs.at(call)[0].line) if module else None
        for name in code.slots[: code.argument_count] if function else ():
            assert function is not None
            binding = argument(node, function, name)
            given = self.values.of(binding.value, run) if binding and binding.value else None
            taken = self.values.variable(name, call, False)
            if given and taken and (given.id, given.id or given.text) != (taken.id, taken.id or taken.text):
                return True
        return False


def argument(node: ast.expr, function: Statement, name: str) -> Binding | None:
    """What a call gives for a parameter. Its value is None if the default was used; the result, if it is unclear."""
    definition = function.node
    if not isinstance(definition, Function):
        return None
    if isinstance(node, ast.Attribute):
        return Binding(node.value)
    if not isinstance(node, ast.Call) or any(isinstance(given, ast.Starred) for given in node.args):
        return None
    names = [each.arg for each in (*definition.args.posonlyargs, *definition.args.args)]
    given: list[ast.expr | None] = list(node.args)
    decorators = {called_name(decorator) for decorator in definition.decorator_list}
    if function.scope and isinstance(function.scope.node, ast.ClassDef) and "staticmethod" not in decorators:
        receiver = (
            node.func.value if isinstance(node.func, ast.Attribute) and called_name(node) == definition.name else None
        )
        through_class = (
            isinstance(receiver, ast.Name)
            and receiver.id[:1].isupper()
            and len(given) >= len(names) - len(definition.args.defaults)
        )
        if not through_class or "classmethod" in decorators:
            given.insert(0, receiver or (node.func if definition.name == "__call__" else None))
            if isinstance(receiver, ast.Call) and called_name(receiver) == "super":
                given[0] = ast.Name(names[0], ast.Load())
    if name in names and names.index(name) < len(given):
        return Binding(given[names.index(name)] or ast.Constant(None))
    for keyword in node.keywords:
        if keyword.arg == name:
            return Binding(keyword.value)
    own = {*names, *(each.arg for each in definition.args.kwonlyargs)}
    if definition.args.vararg and name == definition.args.vararg.arg:
        return Binding(ast.Tuple([each for each in given[len(names) :] if each], ast.Load()))
    if definition.args.kwarg and name == definition.args.kwarg.arg:
        rest = [keyword for keyword in node.keywords if keyword.arg not in own]
        return Binding(ast.Dict([ast.Constant(k.arg) if k.arg else None for k in rest], [k.value for k in rest]))
    return Binding(None) if all(keyword.arg for keyword in node.keywords) else None


def default_of(function: Statement, name: str) -> ast.expr | None:
    """Return the expression of a parameter's default, if it has one."""
    assert isinstance(function.node, Function)
    arguments = function.node.args
    positional = zip(reversed([*arguments.posonlyargs, *arguments.args]), reversed(arguments.defaults), strict=False)
    keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return next((default for each, default in (*positional, *keywords) if each.arg == name), None)
