"""Every module says what it is for, and so does every class and function that another module uses."""

import ast
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def names_used(tree):
    """The names that a module imports, and the attributes that it calls."""
    imported = {alias.name for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) for alias in node.names}
    calls = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
    return imported | {callee.attr for callee in calls if isinstance(callee, ast.Attribute)}


def inherits_docstring(owner, name, classes):
    bases = [each for base in owner.bases for each in classes.get(ast.unparse(base).split("[")[0].split(".")[-1], ())]
    return any(
        any(isinstance(node, FUNCTIONS) and node.name == name and ast.get_docstring(node) for node in base.body)
        or inherits_docstring(base, name, classes)
        for base in bases
        if base is not owner
    )


def undocumented():
    trees = {
        path: ast.parse(path.read_bytes())
        for path in sorted((ROOT / "replaytrace").rglob("*.py*"))
        if path.suffix in (".py", ".pyi")
    }
    used = {path: names_used(tree) for path, tree in trees.items()}
    users = Counter(name for names in used.values() for name in names)
    classes = {}
    for node in (node for tree in trees.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        classes.setdefault(node.name, []).append(node)
    for path, tree in trees.items():
        if not ast.get_docstring(tree):
            yield f"{path.relative_to(ROOT)}:1 the module"
        for owner in (tree, *(node for node in tree.body if isinstance(node, ast.ClassDef))):
            for node in owner.body:
                if not isinstance(node, (*FUNCTIONS, ast.ClassDef)) or node.name[0] == "_" or ast.get_docstring(node):
                    continue
                is_property = any(
                    ast.unparse(each).endswith(("property", "setter", "overload")) for each in node.decorator_list
                )
                if is_property or (owner is not tree and inherits_docstring(owner, node.name, classes)):
                    continue
                if users[node.name] > (node.name in used[path]):
                    yield f"{path.relative_to(ROOT)}:{node.lineno} {node.name}"


@pytest.mark.slow
def test_what_other_modules_use_has_a_docstring():
    assert list(undocumented()) == []


if __name__ == "__main__":
    print(*undocumented(), sep="\n")
