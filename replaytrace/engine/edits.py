"""Compares two versions of a source file by their syntax trees, so that layout, comments and renames are no edits."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cached_property

from replaytrace.engine import syntax
from replaytrace.engine.lines import LineMap
from replaytrace.engine.patch import split_lines

_WORD = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\w+|\S""")


def heading(node: ast.AST) -> str:
    """Return a node as normalized text, without the statements inside it or an assertion's message."""
    if isinstance(node, ast.Assert):
        return f"assert {ast.unparse(node.test)}"
    if isinstance(node, ast.If):
        return f"if {ast.unparse(node.test)}"
    if isinstance(node, (*syntax.FUNCTIONS, ast.ClassDef)):
        return f"def {node.name}"
    return ast.unparse(node).partition("\n")[0]


def scopes(tree: ast.AST, name: str = "<module>") -> Iterator[tuple[str, ast.AST]]:
    """Yield a module and each function and class in it, with the qualified name that its code object has."""
    yield name, tree
    prefix = "" if name == "<module>" else f"{name}." if isinstance(tree, ast.ClassDef) else f"{name}.<locals>."
    for node in syntax.own_nodes(tree):
        if node is not tree and isinstance(node, (*syntax.FUNCTIONS, ast.ClassDef)):
            yield from scopes(node, prefix + node.name)


class FileEdit:
    """A source file before and after an edit. The two may be equal."""

    def __init__(self, old: list[str], new: bytes | None) -> None:
        """`old` has the recorded lines, and `new` is None if the file was not edited."""
        lines = old if new is None else split_lines(new)
        self.old, self.new = syntax.parse_or_empty("\n".join(old)), syntax.parse_or_empty("\n".join(lines))
        self.lines = LineMap(old, lines)
        self.old_scopes, self.new_scopes = dict(scopes(self.old)), dict(scopes(self.new))

    def counterpart[T: ast.stmt](self, statement: T) -> T | None:
        """Return an old statement as it stands in the new tree, or None if it was edited or removed."""
        if self.old is self.new:
            return statement
        name, text = self._scope_of[statement], heading(statement)
        if line := self.lines.kept(statement.lineno):
            places: list[ast.AST] = list(syntax.enclosing(self.new, line))
        else:
            places = []
        old_twins = sum(type(node) is type(statement) and heading(node) == text for node in self._old_nodes(name))
        for nodes in places, list(syntax.own_nodes(self.new_scopes.get(name, self.new))):
            alike = [node for node in nodes if isinstance(node, type(statement)) and self._same(text, heading(node))]
            # Of two equal statements, the one that is left does not stand for the one that was removed.
            if alike and (nodes is places or len(alike) >= old_twins):
                near = self.lines.follow(statement.lineno) or statement.lineno
                return min(alike, key=lambda node: abs(node.lineno - near))
        return None

    def replacement(self, statement: ast.stmt) -> ast.stmt | None:
        """Return an old statement's counterpart, or else the new statement that begins where it stood."""
        if found := self.counterpart(statement):
            return found
        line = self.lines.follow(statement.lineno)
        there = [each for each in syntax.enclosing(self.new, line or 0) if each.lineno == line]
        return there[-1] if there else None

    @cached_property
    def added(self) -> dict[ast.AST, str]:
        """The new tree's statements and `except` clauses that the old one lacks, each with the name of its scope."""
        if self.old is self.new:
            return {}
        found = {}
        for name, scope in self.new_scopes.items():
            old = [heading(node) for node in self._old_nodes(name) if isinstance(node, ast.stmt | ast.ExceptHandler)]
            nodes = [node for node in syntax.own_nodes(scope) if isinstance(node, ast.stmt | ast.ExceptHandler)]
            for node in sorted(nodes, key=lambda node: node.lineno not in self._kept_lines):
                if (text := heading(node)) in old:
                    old.remove(text)
                elif node is not scope:
                    found[node] = name
        return dict(sorted(found.items(), key=lambda item: item[0].lineno))

    @cached_property
    def _kept_lines(self) -> set[int | None]:
        return {self.lines.kept(getattr(node, "lineno", 0)) for node in ast.walk(self.old)}

    def _old_nodes(self, scope: str) -> Iterator[ast.AST]:
        """A function that is new may have been renamed or split off, so it is compared with the whole old file."""
        return syntax.own_nodes(self.old_scopes[scope]) if scope in self.old_scopes else ast.walk(self.old)

    @cached_property
    def _scope_of(self) -> dict[ast.AST, str]:
        return {node: name for name, scope in scopes(self.old) for node in syntax.own_nodes(scope)}

    @cached_property
    def _words(self) -> tuple[set[str], set[str]]:
        old, new = (set(re.findall(r"\w+", " ".join(_names(tree)))) for tree in (self.old, self.new))
        return old, new

    def _same(self, before: str, after: str) -> bool:
        """Whether two texts are equal but for renames: a name that has left the file, for one that it never had."""
        if before == after:
            return True
        (old, new), was, now = self._words, _WORD.findall(before), _WORD.findall(after)
        return len(was) == len(now) and all(
            a == b or (a in old - new and b in new - old and b in self._bound) for a, b in zip(was, now, strict=True)
        )

    @cached_property
    def _bound(self) -> set[str]:
        """The names that the new file defines or imports, or reads from an imported module."""
        imported = {(node.asname or node.name) for node in ast.walk(self.new) if isinstance(node, ast.alias)}
        found = {part for name in imported for part in name.split(".")}
        for node in ast.walk(self.new):
            match node:
                case ast.Name(id=name, ctx=ast.Store()) | ast.Attribute(attr=name, ctx=ast.Store()) | ast.arg(arg=name):
                    found.add(name)
                case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                    found.add(name)
                case ast.Attribute(attr=name, value=ast.Name(id=module)) if module in imported:
                    found.add(name)
        return found


def _names(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        for field in "id", "attr", "name", "asname", "arg":
            if isinstance(name := getattr(node, field, None), str):
                yield name
