"""From an expression to the statements that produced what it read."""

import ast
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from replaytrace.analysis.why.calls import Calls, Exit, called_name
from replaytrace.analysis.why.checks import captured_output
from replaytrace.analysis.why.demands import ADDRESS, DATA, IDENTITY, OTHER_ITEM, PASSING, Demand, Path
from replaytrace.analysis.why.facts import Binding
from replaytrace.analysis.why.heap import Heap
from replaytrace.analysis.why.names import Names
from replaytrace.analysis.why.runs import Run, Runs
from replaytrace.analysis.why.syntax import Comprehension
from replaytrace.analysis.why.values import ANY, SEQUENCES, Values, child, index_of, type_name
from replaytrace.log.model import GENERATOR, RESUMABLE

type Edges = Iterator[tuple[Demand, float]]

_FRESH = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp, ast.BinOp)
_EMPTY = ("[]", "{}", "set()")
_COPIES = ("list", "tuple", "dict", "copy", "deepcopy")


@dataclass(frozen=True)
class Context:
    """The run of a statement in which an expression is being followed."""

    run: Run
    wide: bool = False
    observer: Run | None = None
    """When the contents were read, if later than the run: a loop reads its list long after it named it."""
    item: tuple[Comprehension, str] | None = None
    """Within the element of a comprehension: the selector of the one item that is wanted."""


class Reads:
    """Finds the variables, items and calls that an expression's value depends on."""

    def __init__(self, runs: Runs, thorough: bool) -> None:
        self.runs = runs
        self.values = Values(runs)
        self.calls = Calls(runs, self.values)
        self.names = Names(runs, self.values, self.calls)
        self.heap = Heap(runs, self.values, thorough)

    def of(self, node: ast.AST, at: Context, path: Path = (), cost: float = 0, resolved: bool = False) -> Edges:
        """`cost` is added to the distance of all that is found."""
        match node:
            case ast.Name():
                yield from self._name(node, at, path, cost, resolved)
            case ast.Attribute(base) if exits := self.calls.matched(at.run).get(node):
                yield from self.results(exits, path, cost)
            case ast.Attribute(base):
                yield from self._attribute(node, at, path, cost)
            case ast.Subscript(base, ast.Slice(lower, _, stride) as bounds):
                start = None if stride or at.wide else self.values.integer(lower, at.run) if lower else 0
                index = index_of(path[0]) if path else None
                shifted = ANY if start is None or start < 0 or index is None or index < 0 else f"[{start + index}]"
                yield from self.of(base, at, (shifted, *path[1:]), cost)
                yield from self.of(bounds, at, (), cost + DATA)
            case ast.Subscript(base, key):
                yield from self.of(base, at, (ANY if at.wide else self.values.selector(node, at.run), *path), cost)
                yield from self.of(key, at, (), cost + DATA)
            case ast.Call():
                yield from self._call(node, at, path, cost, resolved)
            case ast.Await(inner):
                yield from self.of(inner, at, path, cost, resolved)
                yield from self._tasks(inner, at, path, cost)
            case ast.NamedExpr(_, inner) | ast.YieldFrom(inner):
                yield from self.of(inner, at, path, cost, resolved)
            case ast.IfExp(test, body, orelse):
                taken = None if at.wide else self.values.truth(test, at.run)
                for side in [body, orelse] if taken is None else [body if taken else orelse]:
                    yield from self.of(side, at, path, cost, resolved)
                yield from self.of(test, at, (), cost + DATA)
            case ast.BoolOp(operator, operands):
                for operand in operands:
                    yield from self.of(operand, at, (), cost)
                    if not at.wide and self.values.truth(operand, at.run) == isinstance(operator, ast.Or):
                        break
            case ast.List() | ast.Tuple() | ast.Dict() | ast.Set() if path:
                yield from self._display(node, at, path, cost)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                yield from self._comprehension(node, at, path, cost)
            case _:
                for part in ast.iter_child_nodes(node):
                    yield from self.of(part, at, (), cost)

    def results(self, exits: list[Exit], path: Path, cost: float) -> Edges:
        """Yield the dependencies of an expression on the results of recorded calls."""
        for each in exits:
            run = self.runs.last_of_step(each.step)
            if run is None or each.constructs:
                continue
            if not each.yielded and not run.anonymous and not isinstance(run.statement.node, ast.Return):
                # A `with` or a `finally` runs between the `return` and the frame's end.
                body = run.statement.scope.descendants() if run.statement.scope else ()
                returns = frozenset(statement for statement in body if isinstance(statement.node, ast.Return))
                run = self.runs.last(returns, run.end, run.call) or run
            name = f"{each.code.function.rpartition('<locals>.')[2]}()"
            if run.anonymous:
                kind = ast.Lambda if each.name == "<lambda>" else ast.GeneratorExp
                for node in (n for n in run.statement.walk() if isinstance(n, kind)):
                    value = node.body if isinstance(node, ast.Lambda) else node.elt
                    if each.yielded or kind is ast.Lambda:
                        yield Demand(run, "return", name, (), Binding(value), wide=each.crowded), cost + PASSING
            elif each.yielded:
                for part in (n for n in run.statement.walk() if isinstance(n, ast.Yield | ast.YieldFrom)):
                    given = Binding(part.value if isinstance(part, ast.Yield) else part)
                    yield Demand(run, "yield", name, path[1:], given, wide=each.crowded), cost + DATA
            elif not each.code.flags & GENERATOR or isinstance(run.statement.node, ast.Return):
                last = run.statement.node
                binding = Binding(last.value) if isinstance(last, ast.Return) else None
                note = "" if binding else "the function ended here without a return statement"
                yield (
                    Demand(run, "return", name, path, binding, callee=each.step, wide=each.crowded, note=note),
                    cost + DATA,
                )

    def _tasks(self, node: ast.expr, at: Context, path: Path, cost: float) -> Edges:
        """What was returned by the coroutines that ran as tasks for an expression, and so not below it."""
        origins: list[tuple[ast.expr, Run]] = [(node, at.run)]
        if isinstance(node, ast.Name):
            found = (demand for demand, _ in self.names.definitions(node.id, at.run, at.wide))
            origins = [(each.binding.value, each.run) for each in found if each.binding and each.binding.value]
        for made, origin in origins:
            if not isinstance(made, ast.Call) or self.calls.matched(origin).get(made):
                continue
            if called_name(made) == "submit" and made.args:
                submitted = ast.Call(made.args[0], made.args[1:], made.keywords)
                yield from self._of_tasks(self.calls.finished(submitted, origin, at.run.end.step, True), path, cost)
                continue
            parts, index = made.args, index_of(path[0]) if path else None
            spread = any(isinstance(part, ast.Starred) for part in parts)
            if called_name(made) == "gather" and not spread and index is not None and 0 <= index < len(parts):
                parts = [parts[index]]
            for call in (n for part in parts for n in ast.walk(part) if isinstance(n, ast.Call)):
                if not self.calls.matched(origin).get(call):
                    yield from self._of_tasks(self.calls.finished(call, origin, at.run.end.step), (), cost)

    def _of_tasks(self, exits: list[Exit], path: Path, cost: float) -> Edges:
        doubt = "several tasks ran this function meanwhile" if len(exits) > 1 else ""
        return ((replace(each, doubt=doubt), far) for each, far in self.results(exits, path, cost))

    def _name(self, node: ast.Name, at: Context, path: Path, cost: float, resolved: bool) -> Edges:
        run = at.run
        owner = run.facts.inner.get(node)
        if isinstance(owner, ast.comprehension):
            shaped = path if isinstance(owner.target, ast.Name) and not isinstance(owner.iter, ast.Call) else ()
            yield from self.of(owner.iter, at, (ANY, *shaped), cost)
            return
        if owner:
            yield from self.names.lambda_argument(node.id, run, cost)
            return
        if not isinstance(node.ctx, ast.Load) and not isinstance(run.statement.node, ast.AugAssign):
            return
        found = list(self.names.definitions(node.id, run, at.wide))
        value = self.values.of(node, run) if found else None
        if value and value.mutable and not resolved:
            changes, path = self.heap.changes(node.id, value, path, at.observer or run, _creation(found))
            yield from ((change, cost + DATA) for change in changes)
        if value and path != (IDENTITY,):
            yield from ((change, cost + DATA) for change in self.names.hidden_changes(node.id, value, run))
        if path == (IDENTITY,):
            cost += ADDRESS - DATA
        for demand, distance in found:
            if demand.kind != "branch":
                demand = replace(demand, path=path, resolved=bool(value and value.mutable))
            yield demand, cost + distance

    def _attribute(self, node: ast.Attribute, at: Context, path: Path, cost: float) -> Edges:
        yield from ((write, cost + far) for write, far in captured_output(self.runs, node, at.run))
        selector = self.values.selector(node, at.run)
        owner = self.values.of(node.value, at.run)
        if (held := child(owner, selector)) and held.text in _EMPTY and path != (IDENTITY,):
            yield from ((branch, cost + far) for branch, far in self.names.left_empty(node.attr, at.run))
        if owner and all(label != selector for label, _ in owner.children):
            shared = list(self.names.shared_attribute(node.attr, owner, at.run))
            for demand in shared:
                value = self.values.after(demand.target, demand.run) if demand.target else None
                changes, rest = self.heap.changes(ast.unparse(node), value, path, at.run, 0) if value else ([], path)
                yield from ((change, cost + DATA) for change in changes)
                yield replace(demand, path=rest), cost + DATA
            if not shared and not owner.children:
                hidden = self.names.hidden_attribute(node.attr, owner, at.run)
                yield from ((replace(demand, path=path), cost + DATA) for demand in hidden)
            if not owner.cut or shared:
                yield from self.of(node.value, at, (IDENTITY,) if shared else (), cost)
                return
        yield from self.of(node.value, at, (selector, *path), cost)

    def _call(self, node: ast.Call, at: Context, path: Path, cost: float, resolved: bool) -> Edges:
        exits = self.calls.matched(at.run).get(node, [])
        name, callee = called_name(node), node.func
        recorded = [each for each in exits if self.runs.module(each.code.file)]
        if recorded and not all(each.name == "__post_init__" for each in recorded):
            own = self._call_for_item(node, at, recorded) if at.item and len(recorded) > 1 else recorded
            for demand, distance in self.results(own or recorded, path, cost):
                yield (demand if own else replace(demand, doubt=OTHER_ITEM)), distance
            if isinstance(callee, ast.Name):
                yield from self.of(callee, at, (IDENTITY,), cost)
            return
        if path == (IDENTITY,) and name[:1].isupper():
            return
        yield from ((write, cost + far) for write, far in captured_output(self.runs, node, at.run))
        receiver = callee.value if isinstance(callee, ast.Attribute) else None
        held = self.values.of(receiver, at.run) if receiver else None
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        if receiver and held and name in ("get", "pop", "setdefault") and node.args and "ict" in held.type:
            key = ANY if at.wide else self.values.key(node.args[0], receiver, at.run)
            yield from self.of(receiver, at, (key, *path), cost)
            yield from (edge for given in arguments for edge in self.of(given, at, (), cost + DATA))
        elif receiver and held and name == "result" and type_name(held) in ("Task", "Future"):
            yield from self._tasks(receiver, at, path, cost)
            yield from self.of(receiver, at, (IDENTITY,), cost)
        elif not receiver and name in ("list", "tuple") and (item := self._yield_of(arguments, at, path)):
            yield from self.results([item], path, cost)
        elif name in _COPIES and len(arguments) == 1 and self._is_plain(arguments[0], at.run, name):
            yield from self.of(arguments[0], at, () if path == (IDENTITY,) else path, cost)
        elif path and (given := self.names.field_argument(node, path[0])):
            yield from self.of(given, at, path[1:], cost)
        else:
            yield from (edge for part in (receiver or callee, *arguments) for edge in self.of(part, at, (), cost))

    def _call_for_item(self, node: ast.Call, at: Context, exits: list[Exit]) -> list[Exit]:
        """The call that made the wanted item of a comprehension, if each item took exactly one; otherwise none."""
        assert at.item is not None
        (whole, selector), run, code = at.item, at.run, exits[0].code
        parts = (whole.key, whole.value) if isinstance(whole, ast.DictComp) else (whole.elt,)
        unsure = ast.IfExp | ast.BoolOp | ast.Lambda | ast.Await | Comprehension
        if any(isinstance(n, unsure) and node in ast.walk(n) for part in parts for n in ast.walk(part)):
            return []
        if any(isinstance(n, Comprehension) and n is not whole and whole in ast.walk(n) for n in run.statement.walk()):
            return []
        alone = sum(called_name(call) == called_name(node) for call in run.facts.calls) == 1
        if not alone or code.flags & RESUMABLE or any(each.code is not code for each in exits):
            return []
        count = self.calls.nth_return(run, code, -1)[1]
        index = index_of(selector) if isinstance(whole, ast.ListComp) else None
        if isinstance(whole, ast.DictComp):
            # A dict keeps the order of its keys. If none came twice, their places count the calls.
            names = [name for name, binding in run.facts.bindings.items() if binding.value is whole]
            made = self.values.after(ast.Name(names[0], ast.Load()), run) if names else None
            labels = [label for label, _ in made.children] if made and made.length == count else []
            index = labels.index(selector) if selector in labels else None
        found = None if index is None else self.calls.nth_return(run, code, index + count * (index < 0))[0]
        return [found] if found else []

    def _yield_of(self, arguments: list[ast.expr], at: Context, path: Path) -> Exit | None:
        """The yield that gave the wanted item, where a sequence is made of all that one generator gave."""
        index = index_of(path[0]) if path and not at.wide and len(arguments) == 1 else None
        if index is None:
            return None
        exits = self.calls.matched(at.run).get(arguments[0], [])
        if len({each.call for each in exits}) != 1 or any(each.crowded for each in exits):
            return None
        yields = [each for each in exits if each.yielded]
        return yields[index] if 0 <= index < len(yields) else None

    def _is_plain(self, node: ast.expr, run: Run, copier: str) -> bool:
        """Whether a copy of it has the same items under the same keys."""
        value = self.values.of(node, run)
        return bool(value and ("copy" in copier or (type_name(value) in SEQUENCES) == (copier != "dict")))

    def _display(self, node: ast.List | ast.Tuple | ast.Dict | ast.Set, at: Context, path: Path, cost: float) -> Edges:
        if path[0] == IDENTITY:
            return
        if isinstance(node, ast.Dict):
            for key, value in zip(node.keys, node.values, strict=True):
                label = self.values.key(key, node, at.run) if key and not at.wide else ANY
                if ANY in (label, path[0]) or label == path[0]:
                    yield from self.of(value, at, path[1:] if key else path, cost)
                if key:
                    yield from self.of(key, at, (), cost + DATA)
            return
        index = index_of(path[0])
        if index is not None and 0 <= index < len(node.elts) and not any(isinstance(e, ast.Starred) for e in node.elts):
            yield from self.of(node.elts[index], at, path[1:], cost)
        else:
            yield from (edge for item in node.elts for edge in self.of(item, at, path[1:], cost))

    def _comprehension(self, node: Comprehension, at: Context, path: Path, cost: float) -> Edges:
        if path == (IDENTITY,):
            return
        one_item = path and path[0] != ANY and not at.wide and isinstance(node, ast.ListComp | ast.DictComp)
        inside = replace(at, item=(node, path[0])) if one_item else at
        for part in (node.key, node.value) if isinstance(node, ast.DictComp) else (node.elt,):
            yield from self.of(part, inside, path[1:] if part is not getattr(node, "key", None) else (), cost)
        for clause in node.generators:
            yield from self.of(clause.iter, at, (ANY, IDENTITY), cost + DATA)
            yield from (edge for condition in clause.ifs for edge in self.of(condition, at, (), cost + DATA))

    def iterated(self, node: ast.expr, at: Context, number: int | None, path: Path) -> Edges:
        """The item that a loop over the expression got on that turn, counted from 0."""
        match node:
            case ast.Call(ast.Name("enumerate"), [inner, *rest]):
                if path[:1] != ("[0]",):
                    yield from self.iterated(inner, at, number, path[1:])
                yield from (edge for given in itertools.chain(rest, node.keywords) for edge in self.of(given, at))
                return
            case ast.Call(ast.Name("zip"), inners) if path and (index := index_of(path[0])) is not None:
                if index < len(inners) and not any(isinstance(inner, ast.Starred) for inner in inners):
                    yield from self.iterated(inners[index], at, number, path[1:])
                    return
        value = self.values.of(node, at.run)
        if (value and type_name(value) in SEQUENCES) or isinstance(node, ast.List | ast.Tuple):
            yield from self.of(node, at, (ANY if number is None else f"[{number}]", *path))
        else:
            yield from self.of(node, at)


def _creation(definitions: list[tuple[Demand, float]]) -> int:
    """A step before which the object cannot have existed."""
    bound = [demand for demand, _ in definitions if demand.kind != "branch"]
    if len(bound) != 1 or not (binding := bound[0].binding) or bound[0].kind != "assignment":
        return 0
    fresh = isinstance(binding.value, _FRESH) and not binding.shape and not binding.updates
    return bound[0].run.start.step if fresh and isinstance(bound[0].run.statement.node, ast.Assign) else 0
