"""`replaytrace.contract`, and the loading of a file that uses it."""

from __future__ import annotations

import ast
import inspect
import os
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replaytrace.errors import ReplaytraceError

EXAMPLE = '@contract("total")\ndef is_never_negative(result):\n    return result >= 0'


@dataclass
class Rule:
    """One contract: a condition that every call of a function must meet."""

    name: str
    function: str
    condition: Callable[..., object]
    parameters: tuple[str, ...]
    only_asserts: bool = False
    """Whether None is a pass. From a condition that returns a value, such as that of `re.match`, it is not."""


_loading: ContextVar[list[Rule]] = ContextVar("loading")


def contract[Condition: Callable[..., object]](function: str) -> Callable[[Condition], Condition]:
    """Make the decorated function a condition on every call of `function`, such as `total` or `Cart.total`.

    Its parameters say what it needs: any argument of the call by name, `arguments`, `result`, `exception`,
    `duration_ms` or `earlier`. It fails by returning something false or by a failed `assert`.
    """
    if not isinstance(function, str):
        raise TypeError('@contract takes the name of a function, as in @contract("Cart.total")')

    def register(condition: Condition) -> Condition:
        parameters = tuple(inspect.signature(condition).parameters)
        _loading.get([]).append(Rule(condition.__name__, function, condition, parameters))
        return condition

    return register


def load(path: str | os.PathLike[str]) -> list[Rule]:
    """Run a file of contracts, which is the user's own code."""
    name = os.fspath(path)
    try:
        source = Path(name).read_bytes()
    except OSError as error:
        raise ReplaytraceError(f"Cannot read the contracts in {name}: {error.strerror}. Check the path.") from None
    rules: list[Rule] = []
    token = _loading.set(rules)
    try:
        tree = ast.parse(source.decode("utf-16") if source[:2] in (b"\xff\xfe", b"\xfe\xff") else source, name)
        namespace: dict[str, Any] = {"__name__": "contracts", "__file__": name}
        exec(compile(tree, name, "exec", dont_inherit=True, optimize=0), namespace)
    except (Exception, SystemExit) as error:
        raise ReplaytraceError(f"The contracts cannot be loaded: {describe(error, name)}. Mend that line.") from None
    finally:
        _loading.reset(token)
    if not rules:
        raise ReplaytraceError(
            f"{name} states no contract. After `from replaytrace import contract`, write:\n{EXAMPLE}"
        )
    asserting = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and not _gives_value(node)}
    for rule in rules:
        if inspect.isgeneratorfunction(rule.condition) or inspect.iscoroutinefunction(rule.condition):
            raise ReplaytraceError(f"The contract {rule.name} in {name} would never run. Make it a plain function.")
        rule.only_asserts = rule.name in asserting
    return rules


def _gives_value(node: ast.AST) -> bool:
    if isinstance(node, ast.Return):
        return node.value is not None
    return any(_gives_value(child) for child in ast.iter_child_nodes(node) if not isinstance(child, ast.FunctionDef))


def describe(error: BaseException, file: str) -> str:
    """An error of the user's code, with the line of `file` where it happened."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    place = f" ({os.path.basename(file)}, line {lines[-1]})" if lines else ""
    return f"{type(error).__name__}: {error}{place}"
