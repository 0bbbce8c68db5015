"""The rules of docs/architecture.md that import-linter cannot check."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "replaytrace"


@pytest.fixture(scope="module")
def modules():
    """The syntax tree of each module, by its dotted name."""
    return {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
            path.read_bytes()
        )
        for path in PACKAGE.rglob("*.py")
    }


def imported(tree, modules):
    """Every module of ours that the code imports, wherever the statement stands."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in modules)
        elif isinstance(node, ast.ImportFrom) and node.module in modules:
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else node.module for name in names)


@pytest.mark.slow
def test_no_module_lies_on_an_import_circle(modules):
    graph = {name: set(imported(tree, modules)) - {name} for name, tree in modules.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(modules)  # A circle raises, and is named.


def test_only_the_core_assigns_the_journals_state(modules):
    stores = [
        f"{name}:{node.lineno}"
        for name, tree in modules.items()
        if name.startswith("replaytrace.runtime") and not name.startswith("replaytrace.runtime.core")
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute | ast.Subscript)
        and not isinstance(node.ctx, ast.Load)
        and ast.unparse(node).startswith("journal.")
    ]
    assert stores == []


@pytest.mark.slow
def test_input_names_are_spelled_only_in_wire(modules):
    texts = {
        name: [node for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
        for name, tree in modules.items()
    }
    in_wire = {node.value for name in texts if name.startswith("replaytrace.wire") for node in texts[name]}
    kinds = {text.partition(".")[0] for text in in_wire if re.fullmatch(r"[a-z]+\.[a-z_]*", text)}
    assert {"clock", "file", "socket", "sqlite"} <= kinds
    spelled = [
        f"{name}:{node.lineno} {node.value}"
        for name in texts
        # Python's audit events, which the sandbox names, are spelled like some inputs.
        if not name.startswith(("replaytrace.wire", "replaytrace.runtime.core.sandbox"))
        for node in texts[name]
        if node.value in in_wire and node.value.rpartition(".")[0] in kinds
    ]
    assert spelled == []
