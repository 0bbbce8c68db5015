"""Tells from the source whether a value goes nowhere but into the program's output, as a duration in a log does."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable

_PRINTERS = {"print", "debug", "info", "warning", "error", "exception", "critical"}
# What may be called on the way there. Anything else could keep the value, or fail on it.
_HARMLESS = {"str", "repr", "round", "int", "float", "format", "isoformat", "strftime", "total_seconds", "now", "today"}
_HARMLESS |= {"time", "monotonic", "perf_counter", "process_time", "time_ns", "monotonic_ns", "perf_counter_ns"}
_HARMLESS |= {"uuid4", "token_hex", "random", "randint", "uniform"}
_PLAIN = (
    *(ast.Name, ast.Constant, ast.Attribute, ast.JoinedStr, ast.FormattedValue, ast.keyword, ast.Tuple),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.expr_context),
)
_READS_OUTPUT = re.compile(r"capsys|capfd|caplog|redirect_std|assertLogs|StringIO|sys\.std(out|err) *=|doctest")


def reads_output(source: Iterable[str]) -> bool:
    """Return whether a file may read back what the program prints or logs."""
    return any(map(_READS_OUTPUT.search, source))


def only_prints(tree: ast.Module, line: int) -> bool:
    """Return whether what a line computes is only printed or logged, at once or through local variables."""
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}

    def around(node: ast.AST, kinds: tuple[type, ...]) -> ast.AST:
        while not isinstance(node, kinds):
            node = parents[node]
        return node

    pending = [around(node, (ast.stmt,)) for node in parents if isinstance(node, ast.Call) and node.lineno == line]
    seen = set(pending)
    while pending:
        match statement := pending.pop():
            case ast.Expr(ast.Call(function, arguments, [])) if _name(function) in _PRINTERS:
                if not all(map(_is_plain, arguments)):
                    return False
            case ast.Assign([ast.Name(name)], value) if _is_plain(value):
                scope = around(statement, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Module))
                nodes = list(ast.walk(scope))
                uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == name]
                is_shared = any(isinstance(node, ast.Global | ast.Nonlocal) for node in nodes)
                # A variable that its scope never reads is there for another module.
                if is_shared or isinstance(scope, ast.ClassDef) or len(uses) < 2:
                    return False
                readers = {around(node, (ast.stmt,)) for node in uses if isinstance(node.ctx, ast.Load)}
                pending += readers - seen
                seen |= readers
            case _:
                return False
    return bool(seen)


def _name(node: ast.expr) -> str | None:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


def _is_plain(expression: ast.expr) -> bool:
    nodes = ast.walk(expression)
    return all(_name(n.func) in _HARMLESS if isinstance(n, ast.Call) else isinstance(n, _PLAIN) for n in nodes)
