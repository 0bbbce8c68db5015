"""Compares a recording with the user's checkout, which may be another than the one that was recorded.

`fork --edited` and `check` both find today's sources here.
"""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

from replaytrace.engine import syntax
from replaytrace.engine.patch import DELETED_MODULE, check_syntax
from replaytrace.errors import ReplaytraceError
from replaytrace.log.trace import Trace
from replaytrace.wire import files
from replaytrace.wire.status import SIZE

CACHES = ("/__pycache__/", "/.pytest_cache/")


def find_root(trace: Trace, start: Path | None = None) -> Path:
    """Return today's counterpart of the folder that the program ran in.

    It is the folder at or above `start` that has most of the recorded files. If that has fewer than half of those
    that the recorded folder still has, it is the recorded folder.
    """
    recorded = Path(trace.meta["cwd"])
    here = start or Path.cwd()
    names = [os.path.relpath(file, recorded) for file in _project_files([trace])]
    names = [name for name in names if not name.startswith("..")] or names

    def found(folder: Path) -> int:
        return sum(os.path.isfile(folder / name) for name in names)

    # A run recorded in a subfolder is often checked from the top of the checkout.
    below = [here.joinpath(*recorded.parts[-count:]) for count in range(1, len(recorded.parts))]
    candidates = [recorded] if recorded.is_relative_to(here) and here != here.parent else []
    nearest = max([*candidates, here, *below, *here.parents], key=found)
    # The user's checkout wins even if modules were renamed or deleted there, but not by one chance namesake.
    return nearest if found(nearest) and 2 * found(nearest) >= found(recorded) else recorded


def require_folder(root: str | os.PathLike[str] | None) -> None:
    """Raise if the user gave a `--root` that is not a folder."""
    if root is not None and not os.path.isdir(root):
        raise ReplaytraceError(f"{os.fspath(root)} is not a folder. --root names the one that the program runs in.")


class Checkout:
    """Today's files, under the paths that they had in the recording."""

    def __init__(self, trace: Trace, root: str | os.PathLike[str] | None = None, children: bool = False) -> None:
        """With `children`, the files that the process's children ran or read count too."""
        require_folder(root)
        self._trace = trace
        self._cwd = trace.meta["cwd"]
        self.root = find_root(trace) if root is None else Path(os.path.abspath(root))
        names = [name for name in trace.processes if children and name.startswith(f"{trace.process}.")]
        self._logs = [trace, *(Trace(trace.folder, name) for name in names)]
        self._recorded = {path: blob for log in reversed(self._logs) for path, blob in log.sources.items()}
        self._project = _project_files(self._logs)

    @cached_property
    def gone(self) -> list[str]:
        """The recorded sources that have been deleted or renamed."""
        return [path for path in self._project if self._read(path) is None]

    def sources(self) -> dict[str, bytes]:
        """Return the sources that differ today, and the new modules that today's code would load."""
        if self._project and self.gone == self._project:
            raise ReplaytraceError(
                f"Today's {self._trace.short(self._project[0])} is not in {self.root}. "
                "Run this in your checkout, or name the folder that the program runs in with --root."
            )
        today = {path: self._read(path) for path in self._project}
        changed = {
            path: content
            for path, content in today.items()
            if content is not None and content != self._trace.blob(self._recorded[path])
        }
        changed |= {path: content for path, content in self._appeared.items() if path.endswith(".py")}
        for path in self.gone:
            changed |= self._instead_of(path)
        pending = list(changed)
        while pending:
            path = pending.pop()
            for module in self._imported(path, check_syntax(changed[path], self._trace.short(path))):
                if module not in self._recorded and module not in changed and (new := self._read(module)) is not None:
                    changed[module] = new
                    pending.append(module)
        return changed

    def data(self, sources: Mapping[str, bytes]) -> dict[str, bytes | None]:
        """Return the data and settings files that differ today, with None for one that is gone.

        These are the files of the checkout that the run read or looked for and did not write itself, and new ones
        that the changed `sources` name.
        """
        changed: dict[str, bytes | None] = {}
        seen = {*self._recorded, *sources}
        for each in (each for log in self._logs for each in log.inputs(files.OPEN) if each.ok):
            path = os.path.normpath(files.path_of(each.key))
            if path not in seen and self._is_data(path) and not self._place(path).is_dir():
                seen.add(path)
                if not self._is_unchanged(path, files.Opened(*each.result)):
                    changed[path] = self._read(path)
        changed |= {path: content for path, content in self._appeared.items() if path not in seen}
        for path in self._named_in(sources):
            if path not in seen and self._is_data(path) and (content := self._read(path)) is not None:
                changed[path] = content
        return changed

    def _place(self, path: str) -> Path:
        """A file of the recorded checkout must not stand in for one that this checkout has lost."""
        moved = Path(os.path.normpath(self.root / os.path.relpath(path, self._cwd)))
        return moved if Path(path).is_relative_to(self._cwd) or os.path.isfile(moved) else Path(path)

    def _read(self, path: str) -> bytes | None:
        place = self._place(path)
        return place.read_bytes() if os.path.isfile(place) else None

    def _instead_of(self, path: str) -> dict[str, bytes]:
        """What to run in place of a recorded source that is gone."""
        folder, name = os.path.split(path)
        package = f"{path.removesuffix('.py')}/__init__.py"
        if (content := self._read(package)) is not None:
            return {path: DELETED_MODULE, package: content}
        if name == "__init__.py" and (content := self._read(f"{folder}.py")) is not None:
            return {path: content}
        # Nothing imports these by name, so a run without them raises no error.
        tests = {os.path.basename(test.id.partition("::")[0]) for test in self._trace.tests}
        optional = name in ("conftest.py", *tests) or (name == "__init__.py" and self._place(path).parent.is_dir())
        return {path: b"" if optional else DELETED_MODULE}

    @cached_property
    def _top(self) -> Path:
        return next((folder for folder in (self.root, *self.root.parents) if (folder / ".git").exists()), self.root)

    @cached_property
    def _written(self) -> set[str]:
        """The paths that any process of the recording wrote, made, moved or removed."""
        logs = (Trace(self._trace.folder, name) for name in self._trace.processes)
        keys = (each.key for log in logs for each in log.inputs(*files.WRITES, *files.CHANGES))
        return {os.path.normpath(part) for key in keys for part in key if isinstance(part, str)}

    def _is_data(self, path: str) -> bool:
        if not os.path.isabs(path) or any(cache in path for cache in CACHES) or path in self._written:
            return False
        return self._place(path).is_relative_to(self._top)

    def _is_unchanged(self, path: str, opened: files.Opened) -> bool:
        if not opened.existed:
            return True
        if opened.snapshot is None:  # Too large to have been stored, so only its size is known.
            return not os.path.isfile(self._place(path)) or self._place(path).stat().st_size == opened.status[SIZE]
        stored = opened.snapshot
        return self._read(path) == (stored if isinstance(stored, bytes) else self._trace.blob(stored))

    @cached_property
    def _appeared(self) -> dict[str, bytes]:
        """The files that the run looked for in vain, and that are there today."""
        asked = (each for log in self._logs for each in log.inputs(files.FILE) if isinstance(each.key, tuple))
        missing, present = set[str](), set(self._recorded)
        for each in asked:
            if each.key and isinstance(path := files.path_of(each.key), str):
                (present if each.ok else missing).add(os.path.normpath(path))
        today = {path: self._read(path) for path in sorted(missing - present) if self._is_data(path)}
        return {path: content for path, content in today.items() if content is not None}

    def _named_in(self, sources: Mapping[str, bytes]) -> Iterator[str]:
        """The paths that the new strings of the changed sources would stand for, if they are file names."""
        for path, content in sources.items():
            old = self._trace.blob(self._recorded[path]) if path in self._recorded else b""
            for name in sorted(_strings(content) - _strings(old)):
                if name.isprintable() and not name.endswith(".py"):
                    folders = self._cwd, os.path.dirname(path)
                    yield from (os.path.normpath(os.path.join(folder, name)) for folder in folders)

    @cached_property
    def _import_roots(self) -> list[str]:
        """The folders from which the user's own modules were imported."""
        roots = {self._cwd: None}
        entries = {os.path.normpath(os.path.join(self._cwd, entry)) for entry in self._trace.start.get("path", ())}
        for path in self._project:
            roots |= {entry: None for entry in entries if path.startswith(f"{entry}/")}
            folder = os.path.dirname(path)
            while f"{folder}/__init__.py" in self._recorded:
                folder = os.path.dirname(folder)
            roots[folder] = None
        return list(roots)

    def _imported(self, path: str, tree: ast.Module) -> Iterator[str]:
        """The paths at which a module's imports of the user's own code could be found."""
        for node in ast.walk(tree):
            folders = self._import_roots
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                names = [f"{node.module or ''}.{alias.name}".strip(".") for alias in node.names]
                if node.level:
                    folders = [os.path.join(path, *[".."] * node.level)]
            else:
                continue
            for parts in (name.split(".") for name in names):
                for stem in (os.path.join(folder, *parts[: n + 1]) for folder in folders for n in range(len(parts))):
                    yield os.path.normpath(stem + ".py")
                    yield os.path.normpath(stem + "/__init__.py")


def _strings(source: bytes) -> set[str]:
    constants = (node.value for node in ast.walk(syntax.parse_or_empty(source)) if isinstance(node, ast.Constant))
    return {value for value in constants if isinstance(value, str)}


def _project_files(logs: list[Trace]) -> list[str]:
    """The recorded sources, without those that the run made for itself or that never were files."""
    written = {files.path_of(each.key) for log in logs for each in log.inputs(files.WRITE)}
    paths = dict.fromkeys(path for log in logs for path in log.sources)
    return [path for path in paths if os.path.isabs(path) and path not in written]
