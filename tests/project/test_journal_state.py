"""Only the runtime's core assigns the journal's state."""

import ast
from pathlib import Path

import replaytrace

RUNTIME = Path(replaytrace.__file__).parent / "runtime"


def test_no_module_assigns_the_journals_state_or_uses_its_private_names():
    uses = [
        (path, node)
        for path in RUNTIME.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "journal"
    ]
    assert len(uses) > 100
    wrong = [(path, node) for path, node in uses if isinstance(node.ctx, ast.Store) or node.attr.startswith("_")]
    assert [f"{path}:{node.lineno}" for path, node in wrong] == []
