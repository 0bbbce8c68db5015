"""Turns a unified diff into replacements for a recording's sources."""

from __future__ import annotations

import ast
import contextlib
import difflib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from replaytrace.engine import syntax
from replaytrace.engine.unified_diff import FilePatch, Hunk, apply_hunks, decode, parse
from replaytrace.errors import ReplaytraceError
from replaytrace.wire.files import OPEN, path_of

if TYPE_CHECKING:
    from replaytrace.log.trace import Trace

DELETED_MODULE = b"raise ModuleNotFoundError(f'No module named {__name__!r}', name=__name__)\n"


def apply_patch(
    trace: Trace, diff: str | bytes, base: Mapping[str, bytes] | None = None, notices: list[str] | None = None
) -> dict[str, bytes]:
    """The new content of each file that the diff changes, on top of `base` or else of the recorded source."""
    patches = parse(diff)
    signs = {sign for patch in patches for hunk in patch.hunks for sign, _ in hunk.lines}
    if signs <= {" "} and not any(patch.created or patch.deleted for patch in patches):
        raise ReplaytraceError(
            "The patch changes nothing, or is not a unified diff: it needs `--- FILE`, `+++ FILE` and `@@` lines. "
            "Make one with `git diff` or `diff -u`."
        )
    finder = _FileFinder(trace, patches)
    changed: dict[str, bytes] = {}
    left_out = []
    for patch in patches:
        old, new = finder.paths(patch)
        content = {**(base or {}), **changed}.get(old)
        if patch.created and not patch.moved:
            content = b""
        elif content is None:
            content = _content(trace, old)
        # A module that the run did not load still counts, since the patched code may be the first to import it.
        if content is None or not (old in trace.sources or new.endswith(".py")):
            left_out.append(old)
            continue
        if patch.deleted:
            changed[old] = DELETED_MODULE
        if patch.created or not patch.deleted:
            changed[new] = _apply(content, patch.hunks, trace.short(old))
    for path, content in changed.items():
        check_syntax(content, trace.short(path))
    for path in left_out:
        _refuse_if_read(trace, path)
    if not any(path in trace.sources or Path(path).is_relative_to(_cwd(trace)) for path in changed):
        names = [trace.short(path) for path in [*left_out, *changed]]
        near = difflib.get_close_matches(names[0], [trace.short(path) for path in trace.sources], 5, 0)
        raise ReplaytraceError(
            f"The patch changes {', '.join(names)}, which the recorded run did not load. "
            f"The nearest recorded sources are {', '.join(near)}."
        )
    if left_out and notices is not None:
        names = [trace.short(path) for path in left_out]
        notices.append(f"Left out of the patch, because the run did not load it: {', '.join(names)}.")
    return changed


def split_lines(content: bytes) -> list[str]:
    """The lines of a Python source, numbered as Python numbers them."""
    return re.split(r"\r\n|\r|\n", decode(content)[0])


def check_syntax(content: bytes, name: str) -> ast.Module:
    """Parse a changed source, or raise an error that says where it is not valid Python."""
    try:
        return syntax.parse(content, name)
    except (SyntaxError, ValueError) as error:
        where = f"{name}:{error.lineno}: {error.msg}" if isinstance(error, SyntaxError) else f"{name}: {error}"
        raise ReplaytraceError(f"The changed source is not valid Python: {where}. Correct it and fork again.") from None


class _FileFinder:
    """Works out which files the names in a diff mean. A diff does not say which folder its names start from."""

    def __init__(self, trace: Trace, patches: list[FilePatch]) -> None:
        self._trace = trace
        self._cwd = _cwd(trace)
        self._upwards = [self._cwd, *map(str, Path(self._cwd).parents)]
        self._repository = next((folder for folder in self._upwards if os.path.exists(f"{folder}/.git")), self._cwd)
        # A new file goes under the folder in which the diff's other files were found.
        found = (self._existing(patch) for patch in patches if patch.moved or not patch.created)
        self._top = next((one[0] for one in found if one and not os.path.isabs(one[1])), None)

    def paths(self, patch: FilePatch) -> tuple[str, str]:
        """The path of the file before the patch and after it. They differ for a rename or a copy."""
        found = self._existing(patch) if patch.moved or not patch.created else None
        if found is None:
            top = self._top or (self._repository if patch.from_git else self._cwd)
            found = top, patch.old if patch.moved else _new_name(patch)
        return _join(*found), _join(found[0], patch.new) if patch.moved else _join(*found)

    def _existing(self, patch: FilePatch) -> tuple[str, str] | None:
        """The folder and the name in it of the file that a patch starts from."""
        sources = self._trace.sources
        names = [patch.old] if patch.moved else [patch.new, patch.old]
        names += [name.replace("\\", "/") for name in names if "\\" in name]
        renamed_on_disk = patch.moved and os.path.isfile(_join(self._repository, patch.new))
        if patch.from_git and (renamed_on_disk or self._fits(patch, _join(self._repository, names[0]))):
            return self._repository, names[0]
        on_disk = (self._cwd, names[0]) if os.path.isfile(_join(self._cwd, names[0])) else None
        if on_disk and patch.old == patch.new:
            return on_disk
        if not patch.stripped:
            names += [name.partition("/")[2] for name in names if "/" in name and not os.path.isabs(name)]
        for name in names:
            for folder in self._upwards:
                if _join(folder, name) in sources and _join(folder, name).startswith(self._cwd):
                    return folder, name
        if on_disk:
            return on_disk
        for name in map(os.path.normpath, names):
            found = [path for path in sources if path.endswith(f"/{name}")]
            if len(found) > 1:
                raise ReplaytraceError(
                    f"{name} in the patch could be {' or '.join(map(self._trace.short, found))}. Give more of its path."
                )
            if found:
                return found[0].removesuffix(name), name
        return None

    def _fits(self, patch: FilePatch, path: str) -> bool:
        """Whether the patch was made from this file. With `git diff --relative` it may be from a namesake."""
        content = _content(self._trace, path)
        if content is None:
            return False
        if not os.path.isfile(_join(self._cwd, patch.old)):
            return True
        undo = {"+": "-", "-": "+", " ": " "}
        backwards = [Hunk(hunk.line, [(undo[sign], text) for sign, text in hunk.lines]) for hunk in patch.hunks]
        for hunks in (patch.hunks, backwards):
            with contextlib.suppress(ReplaytraceError):
                apply_hunks(content, hunks, path)
                return True
        return False


def _apply(content: bytes, hunks: list[Hunk], name: str) -> bytes:
    with contextlib.suppress(ReplaytraceError):
        return apply_hunks(content, hunks, name)
    try:
        for hunk in hunks:  # In a diff written by hand, a hunk may build on the one before it.
            content = apply_hunks(content, [hunk], name)
    except ReplaytraceError as error:
        raise ReplaytraceError(f"{error} Make the patch against the recorded source, or use --edited.") from None
    return content


def _new_name(patch: FilePatch) -> str:
    """The name of a file that the patch adds, without the folder that `diff -rN old new` puts before it."""
    endings = (patch.new.split("/", depth)[-1] for depth in range(patch.new.count("/") + 1))
    return next((name for name in endings if f"/{patch.old}".endswith(f"/{name}")), patch.new)


def _refuse_if_read(trace: Trace, path: str) -> None:
    for found in trace.inputs(OPEN):
        if found.ok and found.key and path_of(found.key) == path:
            raise ReplaytraceError(
                f"The patch changes {trace.short(path)}, which the run read as data. "
                f"Change that with --input {found.id}=EXPR, where `old` is its content."
            )


def _cwd(trace: Trace) -> str:
    return str(trace.meta.get("cwd") or os.getcwd())


def _join(folder: str, name: str) -> str:
    return os.path.normpath(os.path.join(folder, name))


def _content(trace: Trace, path: str) -> bytes | None:
    return trace.blob(trace.sources[path]) if path in trace.sources else _read(path)


def _read(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None
