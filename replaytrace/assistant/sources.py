"""Gives the recorded sources as text and as syntax trees, and finds them by a full or partial path."""

import ast
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import PurePath

from replaytrace.errors import ReplaytraceError
from replaytrace.query.patches import decode, parse_or_empty

Function = ast.FunctionDef | ast.AsyncFunctionDef
_TEST_FILE = re.compile(r"(?:^|/)(?:tests?/|(?:test_[^/]*|[^/]*_tests?|tests?|conftest)\.py$)")


@dataclass
class Source:
    """One recorded source file."""

    path: str
    name: str
    """The path, from the recorded working folder where it lies below that."""
    data: bytes

    @cached_property
    def raw_lines(self) -> list[str]:
        """The lines with their endings. Unlike `str.splitlines`, this splits only where Python does."""
        return io.StringIO(decode(self.data)[0], newline="").readlines()

    @cached_property
    def lines(self) -> list[str]:
        return [line.rstrip("\r\n") for line in self.raw_lines]

    @cached_property
    def tree(self) -> ast.Module:
        return parse_or_empty(self.data)

    @cached_property
    def functions(self) -> list[tuple[str, Function]]:
        """Qualified name and definition, each function before those inside it."""
        return list(_functions(self.tree, ""))

    @property
    def is_test(self) -> bool:
        return bool(_TEST_FILE.search(PurePath(self.name).name if os.path.isabs(self.name) else self.name))

    def line(self, number: int) -> str:
        """The text of a line, counted from 1, or "" if there is no such line."""
        return self.lines[number - 1] if 0 < number <= len(self.lines) else ""

    def function_at(self, line: int) -> tuple[str, Function] | None:
        """The innermost function that holds a line."""
        around = [(name, node) for name, node in self.functions if node.lineno <= line <= (node.end_lineno or 0)]
        return around[-1] if around else None

    def statement_at(self, line: int) -> ast.stmt | None:
        """The innermost statement that holds a line."""
        found = None
        for node in ast.walk(self.tree):
            if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0):
                found = node
        return found

    def in_test(self, line: int) -> bool:
        """Whether a line is test code, in a file of tests or in a test function beside the code."""
        return self.is_test or any(
            re.match(r"test(_|$|[A-Z])", node.name) and node.lineno <= line <= (node.end_lineno or 0)
            for _, node in self.functions
        )


class Sources:
    """The source files of a recording. Each is read when it is first needed."""

    def __init__(self, paths: Iterable[str], read: Callable[[str], bytes], cwd: str) -> None:
        self.cwd = cwd
        self.paths = list(paths)
        self._read = read
        self._loaded: dict[str, Source] = {}

    def __iter__(self) -> Iterator[Source]:
        return map(self.get, self.paths)

    def name(self, path: str) -> str:
        """Shorten a path that lies under the recorded working folder."""
        return path.removeprefix(self.cwd.rstrip("/") + "/")

    def find(self, name: str) -> Source | None:
        """The one recorded file that a path, or the end of one, can mean."""
        matches = self._matches(name)
        if len(matches) != 1:
            return None
        path = matches[0]
        if path not in self._loaded:
            self._loaded[path] = Source(path, self.name(path), self._read(path))
        return self._loaded[path]

    def get(self, name: str) -> Source:
        """Like `find`, but raise an error that names the nearest files."""
        if source := self.find(name):
            return source
        if matches := self._matches(name):
            raise ReplaytraceError(
                f"{name} could be any of {', '.join(map(self.name, matches[:5]))}. Give one of them."
            )
        known = [self.name(path) for path in self.paths]
        nearest = get_close_matches(name, known, 5, 0.4) or known[:5]
        raise ReplaytraceError(f"The recording has no file {name}. It has {', '.join(nearest) or 'no sources'}.")

    def _matches(self, name: str) -> list[str]:
        exact = [path for path in self.paths if path in (name, os.path.normpath(os.path.join(self.cwd, name)))]
        return exact[:1] or [path for path in self.paths if path.endswith("/" + name.removeprefix("./"))]


def _functions(node: ast.AST, prefix: str) -> Iterator[tuple[str, Function]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Function):
            yield prefix + child.name, child
            yield from _functions(child, f"{prefix}{child.name}.<locals>.")
        elif isinstance(child, ast.ClassDef):
            yield from _functions(child, f"{prefix}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from _functions(child, prefix)
