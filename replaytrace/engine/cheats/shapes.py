"""Tells what a piece of code does from its syntax: whether it asserts, logs, leaves, or does any work."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterable, Iterator

from replaytrace.engine import syntax

_LOGGING = {"print", "debug", "info", "warn", "warning", "error", "exception", "critical", "log", "print_exc", "sleep"}
_EXACT = (ast.Eq, ast.Is, ast.In, ast.NotIn)
_LOOSE_CALLS = ("isinstance", "assertIsNotNone", "assertIsInstance", "assertNotEqual", "assertGreater", "assertLess")
_NOTHING = ("None", "0", "0.0", "''", "b''", "[]", "{}", "()")
_PRESENCE = ("len", "strip", "get", "getattr", "hasattr", "callable", "empty", "exists", "isfile", "is_file", "isdir")
_TRIVIAL = (None, 0, 1, -1, "", b"")


def walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield these nodes and all that is inside them."""
    return (inner for node in nodes for inner in ast.walk(node))


def holds(nodes: Iterable[ast.AST], wanted: ast.AST) -> bool:
    """Tell whether `wanted` is one of these nodes or lies inside one."""
    return any(node is wanted for node in walk(nodes))


def names(*nodes: ast.AST) -> set[str]:
    """Return the variables that the nodes mention, other than builtins."""
    return {node.id for node in walk(nodes) if isinstance(node, ast.Name) and not hasattr(builtins, node.id)}


def calls(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names of the functions that the nodes call, other than those that log or wait."""
    return {syntax.call_name(node) for node in walk(nodes) if isinstance(node, ast.Call)} - _LOGGING


def asserted(statement: ast.AST) -> list[ast.expr]:
    """Return what an `assert` statement or a call such as `assertEqual` looks at. For other code the list is empty."""
    match statement:
        case ast.Assert(test=test):
            return [test]
        case ast.Expr(value=ast.Call() as call) if syntax.call_name(call).startswith("assert"):
            return [call]
    return []


def operands(assertion: ast.AST) -> list[ast.expr]:
    """Return the values that an assertion compares."""
    match asserted(assertion):
        case [ast.Compare(left=left, comparators=others)]:
            return [left, *others]
        case [ast.Call(args=arguments)] if not isinstance(assertion, ast.Assert):
            return arguments[:2]
    return []


def is_exact(assertion: ast.AST) -> bool:
    """Tell whether an assertion pins a result down, as `==` does and `> 0` or `is not None` does not."""
    for node in walk(asserted(assertion)):
        if isinstance(node, ast.Compare):
            return any(isinstance(op, _EXACT) for op in node.ops)
    match asserted(assertion):
        case [ast.Call() as call]:
            return not syntax.call_name(call).startswith(_LOOSE_CALLS)
        case [test]:
            return isinstance(test, ast.UnaryOp)
    return False


def is_constant(node: ast.AST | None) -> bool:
    """Tell whether an expression is written out in literals, perhaps inside a call such as `Decimal("1.5")`."""
    if isinstance(node, ast.Call):
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        makes_value = syntax.call_name(node)[:1].isupper() or syntax.call_name(node) in ("date", "datetime")
        return makes_value and bool(arguments) and all(map(is_constant, arguments))
    return not isinstance(node, ast.Name) and all(map(is_constant, ast.iter_child_nodes(node) if node else ()))


def literals(*nodes: ast.AST) -> list[object]:
    """Return the literals in the nodes that could single out a case: not None, 0, 1, booleans or punctuation."""
    values = (node.value for node in walk(nodes) if isinstance(node, ast.Constant))
    return [
        value
        for value in values
        if value not in _TRIVIAL and (not isinstance(value, str) or any(map(str.isalnum, value)))
    ]


def tests_emptiness(test: ast.expr) -> bool:
    """Tell whether a condition only asks if something is None, empty, zero or missing."""
    match test:
        case ast.BoolOp(values=parts):
            return all(map(tests_emptiness, parts))
        case ast.UnaryOp(op=ast.Not(), operand=part):
            return tests_emptiness(part)
        case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[collection]):
            return not is_constant(collection)
        case ast.Compare(ops=[op], comparators=[other]):
            return ast.unparse(other) in _NOTHING or (ast.unparse(other) == "1" and isinstance(op, ast.Lt | ast.GtE))
        case ast.Compare():
            return False
        case ast.Call():
            return syntax.call_name(test) in _PRESENCE
    return not is_constant(test)


def is_exit(node: ast.AST) -> bool:
    """Tell whether a statement ends the process."""
    match node:
        case ast.Expr(value=ast.Call() as call):
            return syntax.call_name(call) in ("exit", "_exit", "quit")
        case ast.Raise(exc=ast.expr() as error):
            return ast.unparse(error).startswith("SystemExit")
    return False


def leaves(body: list[ast.stmt]) -> bool:
    """Tell whether a block ends by jumping, so that the statements after it do not run."""
    return bool(body) and (isinstance(body[-1], ast.Return | ast.Continue | ast.Break) or is_exit(body[-1]))


def stands_in(body: list[ast.stmt], usual: list[ast.stmt]) -> bool:
    """Tell whether a block supplies what the `usual` statements would have: it returns a value, or has their effect."""
    for node in walk(body):
        if isinstance(node, ast.Return | ast.Yield) and node.value and ast.unparse(node.value) != "None":
            return True
    return not _effects(body).isdisjoint(_effects(usual))


def _effects(body: list[ast.stmt]) -> set[str]:
    """The variables that a block assigns or calls a method of, and the functions that it calls for their effect."""
    found = set()
    for node in walk(body):
        match node:
            case ast.Name(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                found.add(ast.unparse(node))
            case ast.Subscript(ctx=ast.Store(), value=target):
                found.add(ast.unparse(target))
            case ast.Expr(value=ast.Call() as call) | ast.Expr(value=ast.Await(value=ast.Call() as call)):
                if syntax.call_name(call) not in _LOGGING:
                    found.add(ast.unparse(call.func.value if isinstance(call.func, ast.Attribute) else call.func))
    return found


def blocks(scope: ast.AST) -> Iterator[list[ast.stmt]]:
    """Yield each list of statements that runs in a scope's own frame."""
    for node in syntax.own_nodes(scope):
        if node is scope or not isinstance(node, (*syntax.FUNCTIONS, ast.ClassDef)):
            for field in "body", "orelse", "finalbody":
                if isinstance(block := getattr(node, field, None), list) and block:
                    yield block
