"""Questions about source text: the user's expressions, and what stands on a line of the program."""

from __future__ import annotations

import ast
import functools
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from replaytrace.errors import ReplaytraceError

if TYPE_CHECKING:
    from replaytrace.log.trace import Trace

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
_PURE_CALLS = {
    "abs",
    "all",
    "any",
    "bool",
    "float",
    "int",
    "len",
    "max",
    "min",
    "repr",
    "round",
    "sorted",
    "str",
    "sum",
}
_PURE_NODES = (
    *(ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Constant, ast.Subscript, ast.Slice),
    *(ast.Tuple, ast.List, ast.JoinedStr, ast.FormattedValue, ast.operator, ast.boolop, ast.unaryop, ast.cmpop),
    ast.Load,
)


def expression(text: object, option: str) -> ast.expr:
    """Parse an expression that the user gave. An error names the option that it came from."""
    if not isinstance(text, str):
        raise ReplaytraceError(f"{option} takes an expression as text. Give {repr(text)!r}, not {text!r}.")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text.strip(), mode="eval")
            compile(tree, "<expression>", "eval")  # Finds `yield` and `await`, which only the compiler refuses.
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        problem = error.msg if isinstance(error, SyntaxError) else str(error)
        raise ReplaytraceError(
            f"{option} takes a Python expression, and {text!r} is not one: {problem}. "
            "Text needs quotes of its own inside the shell's, as in \"'some text'\"."
        ) from None
    return tree.body


def assignment(text: str) -> tuple[list[ast.expr], bool, str]:
    """The targets of `TARGET=EXPR`, whether the value is unpacked into them, and the expression."""
    try:
        body = parse(text.strip()).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        problem = error.msg if isinstance(error, SyntaxError) else str(error)
    else:
        problem = "it is not one assignment"
        match body:
            case [ast.Assign(targets=[target], value=value)]:
                unpacks = isinstance(target, ast.Tuple | ast.List)
                targets = target.elts if isinstance(target, ast.Tuple | ast.List) else [target]
                if all(isinstance(each, ast.Name | ast.Attribute | ast.Subscript) for each in targets):
                    return targets, unpacks, ast.unparse(expression(ast.unparse(value), "--set"))
            case [ast.AugAssign(target=target, op=op, value=value)]:
                return [target], False, ast.unparse(expression(ast.unparse(ast.BinOp(target, op, value)), "--set"))
    raise ReplaytraceError(
        f"--set takes TARGET=EXPR, and {text!r} is not that: {problem}. "
        "Examples are total=0, \"user.name='Ada'\" and \"prices['tea']=3\"."
    )


def purity(tree: ast.expr) -> dict[str, Any]:
    """What an expression reads and calls, if on built-in data it can have no effect; otherwise `reads` is None."""
    reads: list[list[str]] = []
    calls: list[str] = []

    def pure(node: ast.AST) -> bool:
        path: list[str] = []
        while isinstance(node, ast.Attribute):
            path.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name):
            reads.append([node.id, *path])
            return True
        if path or isinstance(node, ast.Pow | ast.LShift):  # These two can run for hours.
            return False
        if isinstance(node, ast.Call):
            if not isinstance(node.func, ast.Name) or node.func.id not in _PURE_CALLS or node.keywords:
                return False
            calls.append(node.func.id)
            return all(map(pure, node.args))
        return isinstance(node, _PURE_NODES) and all(map(pure, ast.iter_child_nodes(node)))

    return {"reads": reads if pure(tree) else None, "calls": calls}


def module(trace: Trace, file: str) -> ast.Module:
    """A recorded file's tree; empty if the recording lacks the text."""
    return parse_or_empty("\n".join(trace.source(file)))


@functools.lru_cache(32)
def parse_or_empty(source: str | bytes) -> ast.Module:
    """Parse a module, or return an empty one if it is not valid Python. The tree is shared, so do not change it."""
    try:
        return parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def parse(code: str | bytes, file: str = "<unknown>") -> ast.Module:
    """Parse Python code without printing its warnings."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(code, file)


def span(node: ast.expr | ast.stmt | ast.pattern) -> list[int]:
    """Return a node's first line and column, then its last line and column."""
    return [node.lineno, node.col_offset, node.end_lineno or node.lineno, node.end_col_offset or 0]


def enclosing(tree: ast.AST, line: int) -> list[ast.stmt]:
    """The statements that hold a line, outermost first."""
    for node in _statements(tree):
        if node.lineno <= line <= (node.end_lineno or node.lineno):
            return [node, *enclosing(node, line)]
    return []


def within_frame(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Of the statements that hold a line, return those inside the innermost function or class around it."""
    definitions = (n for n, each in enumerate(statements[:-1], 1) if isinstance(each, (*FUNCTIONS, ast.ClassDef)))
    return statements[max(definitions, default=0) :]


def _statements(tree: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(tree):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from _statements(child)


def header(statement: ast.stmt) -> tuple[int, int]:
    """The first and last line of a statement, without the statements inside it."""
    if next(_statements(statement), None) is None:
        return statement.lineno, statement.end_lineno or statement.lineno
    parts = [child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr | ast.withitem)]
    ends = [getattr(node, "end_lineno", 0) for part in parts for node in ast.walk(part)]
    return statement.lineno, max([statement.lineno, *ends])


def is_main_guard(node: ast.AST) -> bool:
    """Tell whether a node is an `if` that tests `__name__`."""
    return isinstance(node, ast.If) and any(getattr(part, "id", "") == "__name__" for part in ast.walk(node.test))


def own_nodes(tree: ast.AST) -> Iterator[ast.AST]:
    """What runs in the same frame as this node, outermost first."""
    pending = [tree]
    for node in pending:
        yield node
        if node is tree or not isinstance(node, (*FUNCTIONS, ast.Lambda, ast.ClassDef)):
            pending += ast.iter_child_nodes(node)


def condition_on(tree: ast.Module, line: int) -> tuple[ast.expr | ast.pattern, bool] | None:
    """What the outermost branch on a line tests, and whether it is a `for` loop's iterable."""
    for node in ast.walk(tree):
        tested: ast.expr | ast.pattern | None = None
        if isinstance(node, ast.If | ast.While | ast.Assert | ast.IfExp):
            tested = node.test
        elif isinstance(node, ast.For):
            tested = node.iter
        elif isinstance(node, ast.comprehension) and node.ifs:
            tested = node.ifs[0]
        elif isinstance(node, ast.match_case):
            tested = node.guard or node.pattern
        elif isinstance(node, ast.ExceptHandler):
            tested = node.type
        elif isinstance(node, ast.BoolOp):
            tested = node
        if tested is None or (isinstance(tested, ast.Constant) and not isinstance(node, ast.For)):
            continue
        first = node.lineno if isinstance(node, ast.stmt) else tested.lineno
        if first <= line <= (tested.end_lineno or first):
            return tested, isinstance(node, ast.For)
    return None


def calls_on(tree: ast.Module, line: int) -> tuple[list[ast.Call], tuple[int, int]]:
    """The calls that a line's statement makes, outermost first, and the statement's lines."""
    statements = [each for each in enclosing(tree, line) if header(each)[0] <= line <= header(each)[1]]
    if not statements or isinstance(statements[-1], (*FUNCTIONS, ast.ClassDef)):
        return [], (line, line)
    first, last = header(statements[0])
    calls = [node for node in own_nodes(statements[0]) if isinstance(node, ast.Call) and node.lineno <= last]
    return [call for call in calls if call.lineno <= line <= (call.end_lineno or line)] or calls, (first, last)


def call_name(call: ast.Call) -> str:
    """`get` for `requests.get(url)`."""
    return getattr(call.func, "attr", None) or getattr(call.func, "id", None) or ast.unparse(call.func)
