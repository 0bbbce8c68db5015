"""Tells from the source whether some lines may depend on the hash seed, which differs in each run of Python."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Mapping

_MAKERS = {"set", "frozenset", "WeakSet"}
_COMBINERS = {"union", "intersection", "difference", "symmetric_difference"}
_SET_OPERATORS = (ast.BitOr, ast.BitAnd, ast.BitXor, ast.Sub)
# Functions whose result is the same in any order, unless they are given a key, with which items can tie.
_ORDERLESS = {"len", "sorted", "sum", "any", "all", "min", "max", "bool", "isinstance", *_MAKERS, *_COMBINERS}
_ORDERLESS |= {"issubset", "issuperset", "isdisjoint", "assertEqual", "assertIn", "assertNotIn", "assertCountEqual"}
_HOLDERS = (ast.Return, ast.Compare, ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.If, ast.IfExp, ast.While, ast.Assert)


def hash_dependent(trees: Mapping[str, ast.Module], lines: Mapping[str, Collection[int]]) -> Iterator[tuple[str, int]]:
    """Yield those of these lines that call `hash`, or use a set in a way that can show its order.

    Sets are followed by name alone, and one that is passed to an unknown function counts. So the answer errs
    towards too many, which costs only some trials.
    """
    nodes = {file: list(ast.walk(tree)) for file, tree in trees.items()}
    names: set[str] = set()
    for _ in range(3):  # A set may be assigned, returned, and assigned again.
        names.update(name for each in nodes.values() for node in each for name in _named_sets(node, names))
    for file, each in nodes.items():
        parents = {child: node for node in each for child in ast.iter_child_nodes(node)}
        for node in each:
            if isinstance(node, ast.expr) and node.lineno in lines.get(file, ()):
                if isinstance(node, ast.Call) and _name(node.func) == "hash" and not _defines_hash(node, parents):
                    yield file, node.lineno
                if _is_set(node, names) and _shows_order(node, parents):
                    yield file, node.lineno


def _name(node: ast.AST) -> str | None:
    """The last name in `a`, `x.a`, `a[i]` or `a()`."""
    if isinstance(node, ast.Subscript | ast.Call):
        return _name(node.value if isinstance(node, ast.Subscript) else node.func)
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


def _is_set(node: ast.AST | None, names: set[str]) -> bool:
    if isinstance(node, ast.Set):
        return not all(isinstance(item, ast.Constant) and type(item.value) is int for item in node.elts)
    if isinstance(node, ast.BinOp) and isinstance(node.op, _SET_OPERATORS):
        return any(_is_set(side, names) or _name(side) in ("keys", "items") for side in (node.left, node.right))
    if isinstance(node, ast.Call):
        makes_sets = any(_name(argument) in _MAKERS for argument in [*node.args, *(k.value for k in node.keywords)])
        return _name(node) in names | _MAKERS | _COMBINERS or (makes_sets and _name(node) in ("defaultdict", "field"))
    is_read = isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Load)
    return isinstance(node, ast.SetComp) or (is_read and node is not None and _name(node) in names)


def _named_sets(node: ast.AST, names: set[str]) -> list[str]:
    """The variables that a statement gives a set, or the function's name if it returns one."""
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and _is_set(node.value, names):
        return list(filter(None, map(_name, node.targets if isinstance(node, ast.Assign) else [node.target])))
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        returns = (each.value for each in ast.walk(node) if isinstance(each, ast.Return))
        return [node.name] if any(_is_set(value, names) for value in returns) else []
    return []


def _shows_order(node: ast.AST, parents: dict[ast.AST, ast.AST]) -> bool:
    parent = parents[node]
    if isinstance(parent, ast.Attribute):
        return parent.attr in ("pop", "items", "values", "get", "setdefault")  # The others are of a dict of sets.
    if isinstance(parent, ast.Call):
        return node is not parent.func and (_name(parent.func) not in _ORDERLESS or bool(parent.keywords))
    if isinstance(parent, ast.comprehension) and node is parent.iter:
        return not isinstance(whole := parents[parent], ast.SetComp) and _feeds_order(whole, parents)
    if isinstance(parent, ast.Assign):
        return any(isinstance(target, ast.Tuple | ast.List) for target in parent.targets)
    return not isinstance(parent, (*_HOLDERS, ast.AnnAssign, ast.AugAssign, ast.NamedExpr, ast.Subscript, ast.Expr))


def _feeds_order(comprehension: ast.AST, parents: dict[ast.AST, ast.AST]) -> bool:
    return not isinstance(parents[comprehension], ast.Call) or _shows_order(comprehension, parents)


def _defines_hash(node: ast.AST, parents: dict[ast.AST, ast.AST]) -> bool:
    while node in parents and not isinstance(node, ast.FunctionDef):
        node = parents[node]
    return isinstance(node, ast.FunctionDef) and node.name == "__hash__"
