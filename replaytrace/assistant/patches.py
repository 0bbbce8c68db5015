"""Turns a model's diff or rewritten function into an exact patch, or refuses it with a reason.

Models miscount lines and see sources with their secrets masked, so their diffs are read leniently. The exact diff that
comes out is the one that is forked, saved and shown.
"""

import ast
import difflib
import hashlib
import re
import textwrap
import warnings
from collections.abc import Callable
from dataclasses import dataclass

from replaytrace.assistant.sources import Source, Sources
from replaytrace.errors import ReplaytraceError
from replaytrace.masking import MASK
from replaytrace.query.patches import Hunk, apply_hunks, parse_leniently

_NO_DIFF = "There is no unified diff: it needs `--- FILE` and `+++ FILE` lines, and a hunk after `@@`."


class PatchRefused(ReplaytraceError):
    """A patch that cannot be applied, or that breaks a rule."""


@dataclass(frozen=True)
class PatchLimits:
    """How many lines and files a patch may change."""

    lines: int = 25
    files: int = 1
    tests: bool = False
    """Whether tests and assertions may be changed."""


@dataclass(frozen=True)
class Edit:
    """One file before and after a patch."""

    old: Source
    new: Source

    def changes(self) -> list[tuple[int, int, int, int]]:
        """Old and new index ranges of the lines that differ."""
        matcher = difflib.SequenceMatcher(None, self.old.lines, self.new.lines, autojunk=False)
        return [(i, j, k, m) for kind, i, j, k, m in matcher.get_opcodes() if kind != "equal"]

    def touched(self) -> list[int]:
        """The old lines that change; for an insertion, the line before it."""
        return [line for i, j, _, _ in self.changes() for line in (range(i + 1, j + 1) or [max(i, 1)])]

    def diff(self) -> str:
        """Write the change as a unified diff."""
        name = self.old.name
        old, new = (name, name) if name.startswith("/") else (f"a/{name}", f"b/{name}")
        lines = difflib.unified_diff(self.old.raw_lines, self.new.raw_lines, old, new)
        return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


@dataclass(frozen=True)
class Patch:
    """A change to recorded sources, with one `Edit` for each file."""

    edits: tuple[Edit, ...]

    @property
    def diff(self) -> str:
        return "".join(edit.diff() for edit in self.edits)

    @property
    def sources(self) -> dict[str, bytes]:
        return {edit.new.path: edit.new.data for edit in self.edits}

    @property
    def fingerprint(self) -> str:
        """A hash that is the same for patches that differ only in comments and layout."""
        trees = sorted((edit.new.name, ast.dump(edit.new.tree)) for edit in self.edits)
        return hashlib.sha256(ascii(trees).encode()).hexdigest()[:16]


def read_patch(diff: str, sources: Sources, mask: Callable[[str], str], limits: PatchLimits) -> Patch:
    """Read a model's diff, or raise `PatchRefused`. The model saw the sources through `mask`."""
    by_path: dict[str, list[Hunk]] = {}
    for file in parse_leniently(diff, unsigned_context=True):
        if file.deleted:
            raise PatchRefused(f"It deletes {file.old}. Only changes to the recorded files can be tried.")
        by_path.setdefault(_source(file.new, sources).path, []).extend(file.hunks)
    if not by_path:
        raise PatchRefused(_NO_DIFF)
    return checked(Patch(tuple(edit_source(sources.get(path), hunks, mask) for path, hunks in by_path.items())), limits)


def read_function(code: str, sources: Sources, mask: Callable[[str], str], limits: PatchLimits) -> Patch:
    """Make a patch from functions that a model rewrote. Tests and unchanged functions are ignored."""
    written = Source("", "", textwrap.dedent(code).encode(errors="replace"))
    hunks: dict[str, list[Hunk]] = {}
    for name, node in written.functions:
        known = [
            (source, old) for source in sources for full, old in source.functions if f".{full}".endswith(f".{name}")
        ]
        known = [(source, old) for source, old in known if not source.in_test(old.lineno)]
        if "<locals>" in name or not known:
            continue
        if len(known) > 1:
            raise PatchRefused(f"{len(known)} recorded functions are named {name}. Give a unified diff.")
        source, old = known[0]
        before = [mask(line) for line in source.lines[old.lineno - 1 : old.end_lineno]]
        text = textwrap.dedent("\n".join(written.lines[node.lineno - 1 : node.end_lineno]))
        after = textwrap.indent(text, _indentation(before[0])).split("\n")
        lines = [(line[0], line[2:]) for line in difflib.ndiff(before, after) if line[0] != "?"]
        if before != after:
            hunks.setdefault(source.path, []).append(Hunk(old.lineno, lines))
    if not hunks:
        raise PatchRefused("It is neither a unified diff nor a changed version of a recorded function.")
    return checked(Patch(tuple(edit_source(sources.get(path), its, mask) for path, its in hunks.items())), limits)


def checked(patch: Patch, limits: PatchLimits) -> Patch:
    """Return the patch if it is valid Python and within the limits. Otherwise raise `PatchRefused`."""
    if len(patch.edits) > limits.files:
        raise PatchRefused(f"It changes {len(patch.edits)} files, and the limit is {limits.files} (--max-patch-files).")
    size = sum(j - i + m - k for edit in patch.edits for i, j, k, m in edit.changes())
    if size > limits.lines:
        raise PatchRefused(f"It adds or removes {size} lines, and the limit is {limits.lines} (--max-patch-lines).")
    for edit in patch.edits:
        _check_edit(edit, tests=limits.tests)
    return patch


def replace_line(source: Source, line: int, text: str) -> Edit:
    """Put `text`, which may be several lines, in the place of one line and at its indentation."""
    old = source.line(line)
    new = text.strip("\n").split("\n")
    given, wanted = _indentation(new[0]), _indentation(old)
    added = [("+", wanted + one.removeprefix(given)) for one in new]
    return edit_source(source, [Hunk(line, [("-", old), *added])])


def _check_edit(edit: Edit, *, tests: bool) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(edit.new.data, edit.new.name, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise PatchRefused(f"The changed file is not valid Python: {error}.") from None
    if ast.dump(edit.old.tree) == ast.dump(edit.new.tree):
        raise PatchRefused(f"It leaves the code of {edit.old.name} as it is.")
    if tests:
        return
    if any(edit.old.in_test(line) for line in edit.touched()):
        raise PatchRefused(f"It changes test code in {edit.old.name}. Tests stay as they are (--allow-test-edits).")
    if _assertions(edit.old) - _assertions(edit.new):
        raise PatchRefused("It changes or removes an assertion. Checks stay as they are (--allow-test-edits).")


def edit_source(source: Source, hunks: list[Hunk], mask: Callable[[str], str] = str) -> Edit:
    """Apply a model's hunks, which may quote the source's lines as `mask` shows them."""
    if any(sign == "+" and MASK in text for hunk in hunks for sign, text in hunk.lines):
        raise PatchRefused(f"It would write {MASK} into the file. Leave the lines that hold secrets alone.")
    if any(not hunk.without("+") and (hunk.line is None or hunk.line > len(source.lines) + 1) for hunk in hunks):
        raise PatchRefused("A hunk has no line of context. Give the lines around the change.")
    try:
        return Edit(source, Source(source.path, source.name, apply_hunks(source.data, hunks, source.name, mask)))
    except ReplaytraceError as error:
        raise PatchRefused(str(error)) from None


def _source(name: str, sources: Sources) -> Source:
    try:
        return sources.find(name) or sources.get(re.sub(r"^[ab]/", "", name))
    except ReplaytraceError as error:
        raise PatchRefused(str(error)) from None


def _assertions(source: Source) -> set[str]:
    return {ast.dump(node.test) for node in ast.walk(source.tree) if isinstance(node, ast.Assert)}


def _indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]
