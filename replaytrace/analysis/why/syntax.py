"""A recorded source file as the statements that its lines belong to."""

import ast
import io
import re
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from replaytrace.engine.syntax import parse

Function = ast.FunctionDef | ast.AsyncFunctionDef
Loop = ast.For | ast.AsyncFor | ast.While
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_BODIES = ("body", "orelse", "finalbody", "handlers", "cases")
# Not str.splitlines, which also cuts at form feeds and other characters that Python's tokenizer does not.
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


def split_lines(text: str) -> list[str]:
    """Split source into lines as Python's parser does, keeping their endings."""
    return _LINE.findall(text)


@dataclass(eq=False)
class Statement:
    """A simple statement, or the header of a compound one, an `except` clause or a `case`."""

    node: ast.AST
    parent: "Statement | None"
    siblings: "list[Statement]" = field(repr=False)
    line: int
    last_line: int
    """Of the header alone."""
    children: "list[Statement]" = field(default_factory=list, repr=False)

    @property
    def parts(self) -> list[ast.AST]:
        return header_parts(self.node)

    def walk(self) -> Iterator[ast.AST]:
        """Yield the statement's own syntax nodes, without those of the statements nested in it."""
        return iter(self._nodes)

    @cached_property
    def _nodes(self) -> list[ast.AST]:
        return [node for part in self.parts for node in ast.walk(part)]

    def ancestors(self) -> "Iterator[Statement]":
        """Yield the statements that enclose this one, the innermost first."""
        parent = self.parent
        while parent:
            yield parent
            parent = parent.parent

    def descendants(self) -> "Iterator[Statement]":
        """The statements below this one that run in the same frame."""
        for child in self.children:
            yield child
            if not isinstance(child.node, Function | ast.ClassDef):
                yield from child.descendants()

    @cached_property
    def scope(self) -> "Statement | None":
        """The function or class whose frame runs this statement."""
        return next((s for s in self.ancestors() if isinstance(s.node, Function | ast.ClassDef)), None)

    @cached_property
    def outermost_function(self) -> "Statement | None":
        return next((s for s in reversed(list(self.ancestors())) if isinstance(s.node, Function)), None)


def header_parts(node: ast.AST) -> list[ast.AST]:
    parts: list[ast.AST] = []
    for name, value in ast.iter_fields(node):
        if name not in _BODIES and name not in ("annotation", "returns"):
            parts += [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, ast.AST)]
    return parts


class Source:
    """Raises SyntaxError or ValueError if the bytes are not Python that this interpreter can parse."""

    def __init__(self, file: str, data: bytes) -> None:
        self.file = file
        self.encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
        self.text = data.decode(self.encoding)
        self.lines = split_lines(self.text)
        self._starts = [0]
        for line in self.lines:
            self._starts.append(self._starts[-1] + len(line))
        self.tree = parse(self.text)
        self.statements: list[Statement] = []
        self._by_line: dict[int, list[Statement]] = {}
        self.top = self._add(self.tree.body, None)

    def _add(self, nodes: list[ast.stmt], parent: Statement | None) -> list[Statement]:
        siblings: list[Statement] = []
        for node in nodes:
            placed = [n for part in header_parts(node) for n in _placed(part)]
            compound = any(hasattr(node, name) for name in _BODIES)
            own = [node.lineno] if hasattr(node, "lineno") else []
            first = min(own + [n.lineno for n in placed])
            last = max(own + [n.end_lineno or 0 for n in placed]) if compound else node.end_lineno or first
            statement = Statement(node, parent, siblings, first, last)
            siblings.append(statement)
            self.statements.append(statement)
            for line in range(first, last + 1):
                self._by_line.setdefault(line, []).append(statement)
            for name in _BODIES:
                statement.children += self._add(getattr(node, name, []), statement)
        return siblings

    def at(self, line: int) -> list[Statement]:
        """More than one for `a = 1; b = 2` and `if a: b`."""
        return self._by_line.get(line, [])

    def offset(self, line: int, column: int = 0) -> int:
        """The parser counts columns in UTF-8 bytes; the result counts characters."""
        if column and not self.lines[line - 1].isascii():
            column = len(self.lines[line - 1].encode()[:column].decode())
        return self._starts[line - 1] + column

    def span(self, node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int]:
        """Return a node's start and end, as offsets in the text."""
        assert node.end_lineno is not None and node.end_col_offset is not None
        return self.offset(node.lineno, node.col_offset), self.offset(node.end_lineno, node.end_col_offset)

    def segment(self, node: ast.expr | ast.stmt | ast.keyword) -> str:
        """Return a node's source text."""
        start, end = self.span(node)
        return self.text[start:end]

    def line(self, number: int) -> str:
        """Return a line without surrounding space, or an empty text if there is no such line."""
        return self.lines[number - 1].strip() if 0 < number <= len(self.lines) else ""

    def indent(self, line: int) -> str:
        """Return the spaces and tabs at the start of a line."""
        text = self.lines[line - 1]
        return text[: len(text) - len(text.lstrip(" \t"))]

    @cached_property
    def newline(self) -> str:
        return "\r\n" if self.lines and self.lines[0].endswith("\r\n") else "\n"


def _placed(node: ast.AST) -> Iterator[ast.expr]:
    """The outermost nodes with a position: `arguments` and `withitem` have none of their own."""
    if hasattr(node, "lineno"):
        yield node  # type: ignore[misc]
    else:
        for child in ast.iter_child_nodes(node):
            yield from _placed(child)
