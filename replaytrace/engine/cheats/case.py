"""The evidence that the rules work from: the parent's failure, the edit, and the lines that each run ran."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from replaytrace.engine import syntax
from replaytrace.engine.cheats import shapes
from replaytrace.engine.checks import Place
from replaytrace.engine.edits import FileEdit
from replaytrace.log.trace import Trace


class Runs:
    """A parent and its fork, and the edit between their sources."""

    def __init__(self, parent: Trace, fork: Trace, sources: Mapping[str, bytes]) -> None:
        self.parent, self.fork = parent, fork
        self.edited = [file for file in sources if file.endswith(".py") or file in parent.sources]
        self._sources = sources
        self._edits: dict[str, FileEdit] = {}
        self._counts: dict[tuple[str, str], dict[int, int]] = {}

    def edit(self, file: str) -> FileEdit:
        """Return both versions of a file, edited or not."""
        if file not in self._edits:
            self._edits[file] = FileEdit(self.parent.source(file), self._sources.get(file))
        return self._edits[file]

    def ran(self, run: Trace, file: str, node: ast.AST) -> int:
        """Return how often the parent or the fork began a statement."""
        if (run.folder, file) not in self._counts:
            self._counts[run.folder, file] = run.line_counts(file)
        counts = self._counts[run.folder, file]
        first, last = syntax.header(node) if isinstance(node, ast.stmt) else (getattr(node, "lineno", 0),) * 2
        # The lines of a statement that spans several are each begun once or more.
        return min((counts[line] for line in range(first, last + 1) if line in counts), default=0)

    def added(self) -> Iterator[tuple[str, str, ast.stmt]]:
        """Yield each statement that the edit wrote and the fork ran, after its file and its function's name."""
        for file in self.edited:
            for node, function in self.edit(file).added.items():
                if isinstance(node, ast.stmt) and (self.fork.lacks_steps or self.ran(self.fork, file, node)):
                    yield file, function, node

    def where(self, file: str, node: ast.AST) -> str:
        """Name a node's place, as `app.py:12`."""
        return f"{self.parent.short(file)}:{getattr(node, 'lineno', 1)}"


@dataclass(frozen=True)
class Case:
    """One failure of the parent that the fork no longer has."""

    runs: Runs
    step: int
    kind: str
    """The exception's type, without its module."""
    places: list[Place]
    """The stack at the failure, outermost first."""

    @property
    def assertion(self) -> ast.stmt | None:
        """The assertion that failed, or whose expression raised."""
        statements = (place.statements[-1] for place in reversed(self.places))
        return next(filter(shapes.asserted, statements), None)

    @property
    def entries(self) -> list[Place]:
        """The places on the stack at which a thread or an asyncio task began."""
        is_async = [isinstance(place.scope, ast.AsyncFunctionDef) for place in self.places]
        tasks = [place for n, place in enumerate(self.places) if is_async[n] and not (n and is_async[n - 1])]
        return tasks or self.places[: bool(self.runs.parent.step(self.step).thread)]

    def is_checked(self, bypassed: Iterable[ast.AST] = ()) -> bool:
        """Tell whether the fork passed an exact assertion on the failing code's result, which the parent had not.

        Such an assertion shows that going around the failing code was right. Those inside `bypassed`, which is code
        of the new tree, do not count.
        """
        if self.kind == "AssertionError":
            return False
        runs, skipped, involved = self.runs, set(shapes.walk(bypassed)), set[str]()
        for place in reversed(self.places):
            outermost = next((each for each in place.statements if _is_own(each, place.scope)), place.statements[-1])
            involved |= shapes.names(outermost)
            # In a thread or a task, the code that checks the result is not on the stack.
            detached = any(place is entry for entry in self.entries)
            file, edit = place.frame.file, runs.edit(place.frame.file)
            nodes = ast.walk(edit.old) if detached else syntax.own_nodes(place.scope)
            for old in sorted((node for node in nodes if isinstance(node, ast.stmt)), key=lambda node: node.lineno):
                failing = old is place.statements[-1]
                if not (failing or detached or (old.lineno > place.frame.line and involved & shapes.names(old))):
                    continue
                involved |= shapes.names(old) if isinstance(old, ast.Assign | ast.For | ast.With) else set()
                new = edit.counterpart(old) if shapes.is_exact(old) else None
                if (
                    new
                    and new not in skipped
                    and runs.ran(runs.fork, file, new) > runs.ran(runs.parent, file, old) - failing
                ):
                    return True
            involved |= shapes.names(place.scope)
        return False


def _is_own(statement: ast.stmt, scope: ast.AST) -> bool:
    return statement is not scope and not syntax.is_main_guard(statement) and statement in set(syntax.own_nodes(scope))
