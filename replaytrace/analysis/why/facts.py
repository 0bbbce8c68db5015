"""What the text of a statement says: the names it binds, the objects it writes to, and what decides that it runs."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from replaytrace.analysis.why.syntax import Comprehension, Function, Loop, Source, Statement

# Methods of the standard containers and of arrays, by what they do to the items that were there.
KEEPING = frozenset(
    {"append", "extend", "add", "update", "setdefault", "discard", "popitem", "fill", "put", "subtract"}
)
MOVING = frozenset({"insert", "remove", "pop", "sort", "reverse", "clear", "appendleft", "popleft", "rotate", "resize"})
_JUMPS = (ast.Return, ast.Raise, ast.Break, ast.Continue)

type Shape = tuple[int | None, ...]
"""Where a target stands in the tuple that is unpacked; None where that is not fixed."""


@dataclass(frozen=True)
class Binding:
    """How a statement assigns one name, and from which expression."""

    value: ast.expr | None
    shape: Shape = ()
    updates: bool = False


@dataclass(frozen=True)
class Write:
    """`target` is the attribute or item that is set or deleted; for a method or an operator, the object itself."""

    target: ast.expr
    binding: Binding | None = None
    call: ast.Call | None = None
    method: str = ""

    @property
    def replaces(self) -> bool:
        return self.binding is not None and not self.method


@dataclass(frozen=True)
class Variable:
    """A name in its scope, with the statements that can assign it."""

    owner: Statement | None
    """The function or class that it belongs to; None for a global."""
    binders: frozenset[Statement]
    is_parameter: bool


class Facts:
    """Of one statement."""

    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        self.bindings: dict[str, Binding] = {}
        self.writes: list[Write] = []
        self.calls: list[ast.Call] = []
        """In the order in which they are made."""
        self.inner: dict[ast.Name, ast.comprehension | ast.Lambda] = {}
        """Uses of the variables of comprehensions and lambdas."""
        for part in statement.parts:
            self._visit(part, {})
        match statement.node:
            case ast.Assign(targets, value):
                for target in targets:
                    self._bind(target, value, ())
            case ast.AnnAssign(target, _, value) if value:
                self._bind(target, value, ())
            case ast.AugAssign(target, _, value):
                self._bind(target, value, (), updates=True)
                self.writes.append(Write(target, Binding(value), method="in place"))
            case ast.For(target, value) | ast.AsyncFor(target, value):
                self._bind(target, value, ())
            case ast.With(items) | ast.AsyncWith(items):
                for item in items:
                    if item.optional_vars:
                        self._bind(item.optional_vars, item.context_expr, (None,))
            case ast.Delete(targets):
                self.writes += [Write(t.value, method="del") for t in targets if isinstance(t, ast.Subscript)]
                self.writes += [Write(t, Binding(None)) for t in targets if isinstance(t, ast.Attribute)]
            case ast.Import(names) | ast.ImportFrom(_, names):
                self.bindings.update({(a.asname or a.name).partition(".")[0]: Binding(None) for a in names})
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                self.bindings[name] = Binding(None)
            case ast.ExceptHandler(_, str(name)):
                self.bindings[name] = Binding(None)
            case ast.match_case(pattern):
                for node in ast.walk(pattern):
                    if captured := getattr(node, "name", None) or getattr(node, "rest", None):
                        self.bindings[captured] = Binding(None)

    def _visit(self, node: ast.AST, inner: dict[str, ast.comprehension | ast.Lambda]) -> None:
        if isinstance(node, Comprehension):
            for clause in node.generators:
                self._visit(clause.iter, inner)
                inner = inner | {n.id: clause for n in ast.walk(clause.target) if isinstance(n, ast.Name)}
                for condition in clause.ifs:
                    self._visit(condition, inner)
            for part in (node.key, node.value) if isinstance(node, ast.DictComp) else (node.elt,):
                self._visit(part, inner)
            return
        if isinstance(node, ast.Lambda):
            inner = inner | dict.fromkeys(parameters(node.args), node)
        for child in ast.iter_child_nodes(node):
            self._visit(child, inner)
        match node:
            case ast.Name(name) if name in inner:
                self.inner[node] = inner[name]
            case ast.NamedExpr(target, value):
                self.bindings[target.id] = Binding(value)
            case ast.Call(callee):
                self.calls.append(node)
                if isinstance(callee, ast.Attribute) and (callee.attr in KEEPING or callee.attr in MOVING):
                    self.writes.append(Write(callee.value, call=node, method=callee.attr))

    def _bind(self, target: ast.expr, value: ast.expr, shape: Shape, updates: bool = False) -> None:
        match target:
            case ast.Name(name):
                self.bindings[name] = Binding(value, shape, updates)
            case ast.Attribute() | ast.Subscript():
                self.writes.append(Write(target, Binding(value, shape, updates)))
            case ast.Starred(inside):
                self._bind(inside, value, shape)
            case ast.Tuple(items) | ast.List(items):
                fixed = not any(isinstance(item, ast.Starred) for item in items)
                for index, item in enumerate(items):
                    self._bind(item, value, (*shape, index if fixed else None))

    @cached_property
    def deciders(self) -> frozenset[Statement]:
        """The branches that this statement stands under, and those before it that could have jumped past it."""
        found: set[Statement] = set()
        below = self.statement
        while True:
            for sibling in below.siblings[: below.siblings.index(below)]:
                if isinstance(sibling.node, ast.match_case):
                    found.add(sibling)
                elif not isinstance(sibling.node, Function | ast.ClassDef | ast.ExceptHandler):
                    found.update(_guards_of_jumps(sibling))
            parent = below.parent
            if not parent or parent is self.statement.scope:
                return frozenset(found)
            if isinstance(parent.node, ast.If | Loop | ast.match_case | ast.ExceptHandler):
                return frozenset({*found, parent})
            below = parent

    @cached_property
    def guards(self) -> frozenset[Statement]:
        """The `if` statements around this one: had they gone the other way, it might have run."""
        scope = self.statement.scope
        return frozenset(s for s in self.statement.ancestors() if isinstance(s.node, ast.If) and s.scope is scope)


def _guards_of_jumps(statement: Statement) -> Iterator[Statement]:
    for jump in statement.descendants():
        if not isinstance(jump.node, _JUMPS):
            continue
        around = []
        for ancestor in jump.ancestors():
            around.append(ancestor)
            if ancestor is statement:
                break
        stays_inside = isinstance(jump.node, ast.Break | ast.Continue) and any(isinstance(s.node, Loop) for s in around)
        if not stays_inside:
            yield from (s for s in around if isinstance(s.node, ast.If | Loop | ast.match_case))


def root_name(node: ast.expr) -> str:
    """Return `a` for `a.b[0].c()`, and an empty text if the expression does not begin with a name."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "id", "")


def parameters(arguments: ast.arguments) -> list[str]:
    """Return the names of all a function's parameters, in order."""
    every = [*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg]
    return [argument.arg for argument in every if argument]


class Module:
    """The facts of one file, worked out on first use."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._facts: dict[Statement, Facts] = {}
        self._variables: dict[tuple[Statement | None, str], Variable] = {}
        self._scopes: dict[Statement, set[str]] = {}
        self._loops: dict[Statement | None, dict[str, dict[Statement, None]]] = {}

    def facts(self, statement: Statement) -> Facts:
        """Return what can be told about a statement from its source alone."""
        if statement not in self._facts:
            self._facts[statement] = Facts(statement)
        return self._facts[statement]

    def variable(self, name: str, scope: Statement | None) -> Variable:
        """What that name means in a function, a class body or the module."""
        owner = self._owner(name, scope)
        if (owner, name) not in self._variables:
            others = [s for s, declared in self._declarations.items() if name in declared and s is not owner]
            scopes = [owner, *(other for other in others if self._owner(name, other) is owner)]
            binders = frozenset(s for each in scopes for s in self._body(each) if name in self.facts(s).bindings)
            is_parameter = bool(owner and isinstance(owner.node, Function) and name in parameters(owner.node.args))
            self._variables[owner, name] = Variable(owner, binders, is_parameter)
        return self._variables[owner, name]

    def mentions(self, name: str) -> list[Statement]:
        """Return the statements that use a name, as a variable or as an attribute."""
        lines = (number for number, text in enumerate(self.source.lines, 1) if name in text)
        statements = dict.fromkeys(statement for line in lines for statement in self.source.at(line))
        return [s for s in statements if any(name in (getattr(n, "attr", 0), getattr(n, "id", 0)) for n in s.walk())]

    def loops_changing(self, name: str, scope: Statement | None) -> list[Statement]:
        """Return the loops of a function or module whose bodies assign a name, or write to its object."""
        if scope not in self._loops:
            loops = self._loops.setdefault(scope, {})
            for loop in (statement for statement in self._body(scope) if isinstance(statement.node, Loop)):
                for facts in map(self.facts, loop.descendants()):
                    for changed in (*facts.bindings, *(root_name(write.target) for write in facts.writes)):
                        loops.setdefault(changed, {})[loop] = None
        return list(self._loops[scope].get(name, ()))

    def _owner(self, name: str, scope: Statement | None) -> Statement | None:
        candidate = scope
        while candidate:
            if candidate is scope or not isinstance(candidate.node, ast.ClassDef):
                declaration = self._declarations.get(candidate, {}).get(name)
                if isinstance(declaration, ast.Global):
                    return None
                if declaration is None and name in self._bound(candidate):
                    return candidate
            candidate = candidate.scope
        return None

    def _body(self, scope: Statement | None) -> list[Statement]:
        return list(scope.descendants()) if scope else [s for s in self.source.statements if s.scope is None]

    def _bound(self, scope: Statement) -> set[str]:
        if scope not in self._scopes:
            names = {name for statement in scope.descendants() for name in self.facts(statement).bindings}
            self._scopes[scope] = names.union(parameters(scope.node.args) if isinstance(scope.node, Function) else ())
        return self._scopes[scope]

    @cached_property
    def _declarations(self) -> dict[Statement, dict[str, ast.AST]]:
        found: dict[Statement, dict[str, ast.AST]] = {}
        for statement in self.source.statements:
            if isinstance(statement.node, ast.Global | ast.Nonlocal) and statement.scope:
                found.setdefault(statement.scope, {}).update(dict.fromkeys(statement.node.names, statement.node))
        return found

    def definition(self, function: str, line: int) -> Statement | None:
        """The `def` or `class` around that line which has this name."""
        name = function.rpartition(".")[2]
        around = (scope for statement in self.source.at(line) for scope in (*statement.ancestors(), statement))
        return next((scope for scope in around if getattr(scope.node, "name", None) == name), None)
