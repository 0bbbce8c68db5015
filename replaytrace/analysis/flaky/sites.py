"""Finds in the sources each expression that may touch shared state, for the action `observe` to watch."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from replaytrace.engine.syntax import parse_or_empty
from replaytrace.log.trace import Trace
from replaytrace.wire.flaky import CALL, ENTER, FILE, LOOP, READ, USE, WRITE

if TYPE_CHECKING:
    from replaytrace.wire.flaky import Observe, Path, Span, Watch

_WRITERS = {"append", "appendleft", "extend", "extendleft", "insert", "remove", "discard", "clear", "sort", "reverse"}
_WRITERS |= {"pop", "popleft", "popitem", "add", "update", "setdefault", "rotate", "move_to_end", "subtract"}
_WRITERS |= {"put", "put_nowait", "get_nowait", "write", "writelines", "seek", "read", "readline", "truncate", "close"}
_WRITERS |= {"execute", "commit", "rollback", "send", "sendall", "recv", "set_result", "cancel"}
_READERS = {
    "get",
    "empty",
    "full",
    "qsize",
    "keys",
    "values",
    "items",
    "copy",
    "getvalue",
    "fetchone",
    "fetchall",
    "done",
}
_KEYED = {"get", "pop", "setdefault", "add", "remove", "discard"}
_FILE_WRITERS = {"mkdir", "makedirs", "remove", "unlink", "rmdir", "rmtree", "rename", "touch"}
_FILE_WRITERS |= {"write_text", "write_bytes"}
_FILE_READERS = {"exists", "isdir", "isfile", "is_dir", "is_file", "listdir", "read_text", "read_bytes", "open"}
_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@dataclass(frozen=True)
class Site:
    """An expression that reads or writes something."""

    file: str
    line: int
    text: str
    """What it touches, such as `self.items`."""
    does: int
    handles_error: bool
    """Whether it stands in an `except` block."""


@dataclass(frozen=True)
class _Found:
    node: ast.expr
    """The expression whose instruction makes the access."""
    does: int
    touched: ast.expr
    key: ast.expr | None = None
    writes: bool | None = None


def find_sites(trace: Trace) -> tuple[list[Site], Observe]:
    """Return the sites by their numbers, and the action that watches them."""
    sites: list[Site] = []
    watched: dict[str, list[tuple[list[Span], bool, Watch]]] = {}
    for file in trace.sources:
        tree = parse_or_empty("\n".join(trace.source(file)))
        parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        private = _local_names(tree)
        handling = {node for one in parents if isinstance(one, ast.ExceptHandler) for node in ast.walk(one)}
        for node, parent in parents.items():
            for found in _accesses(node, parent) if isinstance(node, ast.expr) else ():
                if (path := _path(found.touched)) is None or (found.does in (READ, WRITE) and node in private):
                    continue
                watch = len(sites), found.does, path, _path(found.key) if found.key else None, found.writes
                is_stored = isinstance(parent, ast.AugAssign) and node is parent.target
                watched.setdefault(file, []).append((_spans(found.node, parents), is_stored, watch))
                sites.append(Site(file, found.node.lineno, ast.unparse(found.touched), found.does, node in handling))
    return sites, {"module": "observe", "sites": watched}


def _local_names(tree: ast.Module) -> set[ast.AST]:
    """The uses of variables that no other thread can assign."""
    shared = {name for node in ast.walk(tree) if isinstance(node, ast.Nonlocal) for name in node.names}
    found: set[ast.AST] = set()
    for function in (node for node in ast.walk(tree) if isinstance(node, _FUNCTIONS)):
        nodes = list(ast.walk(function))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        own = {name.id for name in names if not isinstance(name.ctx, ast.Load)}
        own |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        own -= shared | {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        found.update(name for name in names if name.id in own)
    return found


def _accesses(node: ast.expr, parent: ast.AST) -> Iterator[_Found]:
    if isinstance(node, ast.Call):
        yield from _of_call(node)
    if isinstance(parent, ast.For | ast.comprehension) and node is parent.iter:
        yield from (_Found(parent.target, LOOP, one) for one in _looped_over(node))
    if not isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
        return
    is_callee = isinstance(parent, ast.Call) and parent.func is node
    if not isinstance(node.ctx, ast.Load):
        if isinstance(parent, ast.AugAssign):
            yield _Found(node, READ, node)
        yield _Found(node, WRITE, node)
    elif not (is_callee and isinstance(node, ast.Attribute)):
        yield _Found(node, READ, node)
        if isinstance(parent, ast.withitem):
            yield _Found(node, ENTER, node)
        elif isinstance(parent, ast.Compare) and isinstance(parent.ops[0], ast.In | ast.NotIn):
            yield _Found(parent, USE, node, None if node is parent.left else parent.left)
        elif not is_callee and not (isinstance(parent, ast.Attribute | ast.Subscript) and parent.value is node):
            yield _Found(node, USE, node)


def _looped_over(node: ast.expr) -> Iterator[ast.expr]:
    """The containers that a loop reads as it goes, unlike those that it has copied first."""
    match node:
        case ast.Call(ast.Attribute(owner, "items" | "keys" | "values")):
            yield owner
        case ast.Call(ast.Name("enumerate" | "zip" | "reversed" | "iter" | "map" | "filter"), arguments):
            for argument in arguments:
                yield from _looped_over(argument)
        case _:
            yield node


def _of_call(call: ast.Call) -> Iterator[_Found]:
    receiver = call.func.value if isinstance(call.func, ast.Attribute) else None
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
    match call.args:
        case [owner, ast.Constant(str(attribute)), *_] if name in ("getattr", "hasattr", "setattr", "delattr"):
            yield _Found(call, WRITE if name in ("setattr", "delattr") else READ, ast.Attribute(owner, attribute))
    if name in _FILE_READERS | _FILE_WRITERS:
        modes = [one.value for one in call.args[-1:] if isinstance(one, ast.Constant) and name == "open"]
        writes = name in _FILE_WRITERS or any(str(mode)[:1] in ("w", "a", "x") for mode in modes)
        is_function = receiver is None or ast.unparse(receiver) in ("os", "os.path", "shutil")
        for path in call.args[:1] if is_function else filter(None, [receiver]):
            yield _Found(call, FILE, path, writes=writes)
    if receiver is not None and name == "acquire":
        yield _Found(call, ENTER, receiver)
    elif receiver is not None:
        key = call.args[0] if name in _KEYED and call.args else None
        yield _Found(call, CALL, receiver, key, True if name in _WRITERS else False if name in _READERS else None)


def _path(node: ast.expr) -> Path | None:
    match node:
        case ast.Name(name):
            return "name", name
        case ast.Constant(value):
            return "const", value
        case ast.Attribute(owner, name) if base := _path(owner):
            return ".", base, name
        case ast.Subscript(owner, key) if base := _path(owner):
            return "[", base, _path(key) or ("const", ...)
    return None


def _spans(node: ast.AST, parents: dict[ast.AST, ast.AST]) -> list[Span]:
    """The expression's place, and then those around it: two loads of locals in a row may be one instruction."""
    spans: list[tuple[int, int, int]] = []
    while isinstance(node, ast.expr | ast.keyword | ast.comprehension | ast.withitem) or not spans:
        if isinstance(node, ast.expr):
            spans.append((node.end_lineno or 0, node.col_offset, node.end_col_offset or 0))
        node = parents[node]
    return spans
