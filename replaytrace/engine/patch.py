"""Turning a unified diff, or the files now on disk, into replacements for a recording's sources."""

from __future__ import annotations

import ast
import codecs
import difflib
import io
import os
import re
import tokenize
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from replaytrace.errors import ReplaytraceError

if TYPE_CHECKING:
    from replaytrace.log.trace import Trace

_HUNK = re.compile(r"@@ *(?:-(\d+)(?:,(\d+))? +\+\d+(?:,(\d+))?)?")
_NO_FILE = "/dev/null"


@dataclass
class Hunk:
    line: int
    lines: list[tuple[str, str]] = field(default_factory=list)
    """Each with its mark: a space, `-` or `+`."""


@dataclass
class FilePatch:
    old: str
    new: str
    hunks: list[Hunk] = field(default_factory=list)


def apply_patch(
    trace: Trace, diff: str | bytes, base: Mapping[str, bytes] | None = None, notices: list[str] | None = None
) -> dict[str, bytes]:
    """The new content of each file that the diff changes, on top of `base` or else of the recorded source."""
    changed: dict[str, bytes] = {}
    foreign = []
    for patch in parse(diff):
        path = _recorded_path(trace, patch) or _unrecorded_path(trace, patch)
        if path is None:
            foreign.append(patch.old if patch.new == _NO_FILE else patch.new)
            continue
        if patch.new == _NO_FILE:
            changed[path] = b"raise ModuleNotFoundError(f'No module named {__name__!r}', name=__name__)\n"
            continue
        old = changed.get(path) or (base or {}).get(path) or _content(trace, path)
        changed[path] = apply_hunks(b"" if patch.old == _NO_FILE else old, patch.hunks, trace.short(path))
        check_syntax(changed[path], trace.short(path))
    for name in foreign:
        _refuse_if_read(trace, name)
    if not changed:
        known = [trace.short(path) for path in trace.sources]
        near = difflib.get_close_matches(re.sub("^[ab]/", "", foreign[0]), known, 5, 0)
        raise ReplaytraceError(
            f"The patch changes {', '.join(foreign)}, which the recorded run did not load. "
            f"The nearest recorded sources are {', '.join(near)}."
        )
    if foreign and notices is not None:
        notices.append(f"Left out of the patch, because the run did not load it: {', '.join(foreign)}.")
    return changed


def edited_sources(trace: Trace, read: Callable[[str], bytes | None] | None = None) -> dict[str, bytes]:
    """The recorded sources that differ on disk, and the modules beside them that only the edited code imports."""
    read = read or _read
    changed = {}
    for path, blob in trace.sources.items():
        content = read(path) if os.path.isabs(path) else None
        if content is not None and content != trace.blob(blob):
            changed[path] = content
    pending = list(changed)
    while pending:
        path = pending.pop()
        for module in _imported(trace, path, check_syntax(changed[path], trace.short(path))):
            if module not in trace.sources and module not in changed and (content := read(module)) is not None:
                changed[module] = content
                pending.append(module)
    return changed


def decode(content: bytes) -> tuple[str, str]:
    """The text of a Python source, and its encoding."""
    try:
        encoding = tokenize.detect_encoding(io.BytesIO(content).readline)[0]
    except SyntaxError:
        encoding = "utf-8"
    return content.decode(encoding, "surrogateescape"), encoding


def split_lines(content: bytes) -> list[str]:
    return re.split(r"\r\n|\r|\n", decode(content)[0])


def check_syntax(content: bytes, name: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(content, name)
    except (SyntaxError, ValueError) as error:
        where = f"{name}:{error.lineno}: {error.msg}" if isinstance(error, SyntaxError) else f"{name}: {error}"
        raise ReplaytraceError(f"The changed source is not valid Python: {where}. Mend it and fork again.") from None


def parse(diff: str | bytes) -> list[FilePatch]:
    """Counts in hunk headers are taken as hints only, because patches written by hand rarely have them right."""
    if isinstance(diff, bytes):
        wide = diff.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        diff = diff.decode("utf-16", "replace") if wide else diff.decode("utf-8", "surrogateescape")
    lines = [line.rstrip("\r") for line in diff.removeprefix("\ufeff").split("\n")]
    patches: list[FilePatch] = []
    hunk = None
    owed = 0
    for number, line in enumerate(lines):
        following = [*lines[number + 1 : number + 3], "", ""]
        if line.startswith("--- ") and following[0].startswith("+++ ") and following[1].startswith("@@"):
            patches.append(FilePatch(_header_path(line), _header_path(following[0])))
            hunk = None
        elif patches and (header := _HUNK.match(line)):
            start, owed = int(header[1] or 1), int(header[2] or 1)
            hunk = Hunk(start + (owed == 0))  # An empty range names the line before it.
            patches[-1].hunks.append(hunk)
        elif hunk is None or line.startswith("\\"):
            continue
        elif line[:1] in " +-" and not (line == "-- " and owed <= 0):  # `git format-patch` ends with a signature.
            hunk.lines.append((line[:1] or " ", line[1:].removeprefix("\ufeff")))
            owed -= line[:1] != "+"
        else:
            hunk = None
    for patch in patches:
        for hunk in patch.hunks:
            while hunk.lines and hunk.lines[-1] == (" ", ""):
                hunk.lines.pop()
    if not any(mark != " " for patch in patches for hunk in patch.hunks for mark, _ in hunk.lines):
        raise ReplaytraceError(
            "The patch changes nothing, or is not a unified diff: it needs `--- FILE`, `+++ FILE` and `@@` lines. "
            "Make one with `git diff` or `diff -u`."
        )
    return patches


def apply_hunks(content: bytes, hunks: list[Hunk], name: str) -> bytes:
    """Keeps the file's encoding, byte order mark and line ends."""
    text, encoding = decode(content)
    ending = "\r\n" if "\r\n" in text else "\n"
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    if lines and not lines[-1].endswith("\n"):
        lines[-1] += ending
    shift = 0
    for hunk in hunks:
        marked = [(mark, _recode(line, encoding)) for mark, line in hunk.lines]
        old = [line for mark, line in marked if mark != "+"]
        start = _locate(lines, old, hunk.line - 1 + shift, name, [line for mark, line in marked if mark != "-"])
        present = iter(lines[start : start + len(old)])
        new = []
        for mark, line in marked:
            kept = line + ending if mark == "+" else next(present)
            if mark != "-":
                new.append(kept)
        lines[start : start + len(old)] = new
        shift = start + len(new) - (hunk.line - 1 + len(old))
    try:
        return "".join(lines).encode(encoding, "surrogateescape")
    except UnicodeEncodeError as error:
        raise ReplaytraceError(
            f"The patch adds {error.object[error.start]!r}, which {name} cannot hold in {encoding}. Use an escape."
        ) from None


def _recode(line: str, encoding: str) -> str:
    """A diff of a file that is not UTF-8 holds that file's own bytes."""
    if not re.search("[\udc80-\udcff]", line):
        return line
    raw = line.encode("utf-8", "surrogateescape")
    return raw.decode("cp1252" if encoding.startswith("utf-8") else encoding, "surrogateescape")


def _locate(lines: list[str], old: list[str], hint: int, name: str, new: list[str]) -> int:
    present = [line.rstrip() for line in lines]

    def places(wanted: list[str]) -> list[int]:
        wanted = [line.rstrip() for line in wanted]
        return [n for n in range(len(present) - len(wanted) + 1) if present[n : n + len(wanted)] == wanted]

    if found := places(old):
        return min(found, key=lambda start: abs(start - hint))
    if new and places(new):
        raise ReplaytraceError(f"The recorded {name} already has the patch's change. Is the patch reversed?")
    missing = next((line for line in old if line.rstrip() not in present), None)
    detail = "its lines are there, but not together in that order"
    if missing is not None:
        detail = f"it expects {missing!r}"
        for near in difflib.get_close_matches(missing, present, 1, 0.5):
            detail += f", and the nearest is line {present.index(near) + 1}: {near!r}"
    raise ReplaytraceError(
        f"The hunk at line {hint + 1} does not apply to the recorded {name}: {detail}. "
        "Make the patch against the source as it was recorded, or use --edited."
    )


def _header_path(line: str) -> str:
    text = line[4:].partition("\t")[0].strip()
    if len(text) > 1 and text[0] == text[-1] == '"':  # Git quotes a name with accents, and spells them in octal.
        return os.fsdecode(os.fsencode(text[1:-1]).decode("unicode_escape").encode("latin-1", "replace"))
    return re.sub(r" +\d{4}-\d\d-\d\d \d\d:\d\d.*", "", text)


def _spellings(patch: FilePatch) -> list[str]:
    names = [name for name in (patch.new, patch.old) if name != _NO_FILE]
    names += [name.replace("\\", "/") for name in names if "\\" in name]
    stripped = [name.partition("/")[2] for name in names if "/" in name and not os.path.isabs(name)]
    prefixed = patch.old.startswith("a/") and patch.new.startswith("b/")
    prefixed = prefixed or (_NO_FILE in (patch.old, patch.new) and names[0].startswith(("a/", "b/")))
    return stripped if prefixed else names + stripped


def _recorded_path(trace: Trace, patch: FilePatch) -> str | None:
    spellings = _spellings(patch)
    for name in spellings:
        if (path := os.path.normpath(os.path.join(_cwd(trace), name))) in trace.sources:
            return path
    if patch.old == _NO_FILE or os.path.exists(os.path.join(_cwd(trace), spellings[0])):
        return None
    for name in spellings:
        found = [path for path in trace.sources if path.endswith("/" + os.path.normpath(name))]
        if len(found) > 1:
            raise ReplaytraceError(
                f"{name} in the patch could be {' or '.join(map(trace.short, found))}. Give more of its path."
            )
        if found:
            return found[0]
    return None


def _unrecorded_path(trace: Trace, patch: FilePatch) -> str | None:
    """A module that the patch adds, or one on disk that the patched code may be the first to import."""
    path = os.path.normpath(os.path.join(_cwd(trace), _spellings(patch)[0]))
    return path if path.endswith(".py") and (patch.old == _NO_FILE or os.path.isfile(path)) else None


def _refuse_if_read(trace: Trace, name: str) -> None:
    path = os.path.normpath(os.path.join(_cwd(trace), re.sub("^[ab]/", "", name)))
    for found in trace.inputs("file.open"):
        if found.ok and found.key and found.key[0] == path:
            raise ReplaytraceError(
                f"The patch changes {trace.short(path)}, which the run read as data. "
                f"Change that with --input {found.id}=EXPR, where `old` is its content."
            )


def _imported(trace: Trace, path: str, tree: ast.Module) -> Iterator[str]:
    """Where the user's own modules that this one imports could be."""
    entries = [os.path.join(_cwd(trace), entry) for entry in trace.start.get("path", ())]
    roots = [entry for entry in [_cwd(trace), *entries] if path.startswith(os.path.normpath(entry) + "/")]
    for node in ast.walk(tree):
        folders = [*roots, os.path.dirname(path)]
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


def _cwd(trace: Trace) -> str:
    return str(trace.meta.get("cwd") or os.getcwd())


def _content(trace: Trace, path: str) -> bytes:
    return trace.blob(trace.sources[path]) if path in trace.sources else _read(path) or b""


def _read(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None
