"""Reads unified diffs, and applies their hunks to the text of a Python source.

unidiff reads what git and diff write. A model, or a person with an editor, rarely gets the line counts in a hunk's
header right, so `parse_leniently` reads such a diff without them. `apply_hunks` serves both readers.
"""

import codecs
import difflib
import io
import os
import re
import tokenize
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from replaytrace.errors import ReplaytraceError

_NO_FILE = "/dev/null"
_HUNK_HEADER = re.compile(r"@@ *(?:-(\d{1,9})(?:,(\d{1,9}))?)?")
_GIT_PREFIXES = re.compile(r'diff --git "?([abciow12])/.* "?(?!\1)[abciow12]/')
_GIT_MOVE = re.compile(r"^(rename|copy) from (.*)\n\1 to (.*)", re.MULTILINE)
# `diff -N` gives a missing file this date, in the local time zone.
_EPOCH = ("1970-01-01", "1969-12-31")


@dataclass
class Hunk:
    """One run of changed lines, with the unchanged lines around it."""

    line: int | None
    """Where the hunk says that its old lines start. This is only a hint: `apply_hunks` finds them by their text."""
    lines: list[tuple[str, str]] = field(default_factory=list)
    """The sign (a space, `-` or `+`) and the text of each line."""

    def without(self, sign: str) -> list[str]:
        """The old lines if `sign` is `+`, and the new lines if it is `-`."""
        return [text for own, text in self.lines if own != sign]


@dataclass
class FilePatch:
    """What a diff does to one file. A renamed file is both `created` and `deleted`, and a copy only `created`."""

    old: str
    new: str
    """The same as `old` where the diff has `/dev/null` for one of the two."""
    hunks: list[Hunk] = field(default_factory=list)
    created: bool = False
    deleted: bool = False
    moved: bool = False
    """Whether `new` starts from the content of `old`, as in a rename or a copy."""
    from_git: bool = False
    """Whether git wrote the names, which then start at the top of the repository."""
    stripped: bool = False
    """Whether prefixes such as `a/` and `b/` were found and taken off the names."""


def parse(diff: str | bytes) -> list[FilePatch]:
    """Read a diff as a user saved it: in UTF-8 or UTF-16, with any line ends, in colour or not."""
    from unidiff.errors import UnidiffParseError

    if isinstance(diff, bytes):
        wide = diff.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        diff = diff.decode("utf-16", "replace") if wide else diff.decode("utf-8", "surrogateescape")
    if re.search(r"^\x1b\[[\d;]*m(diff|---) ", diff, re.MULTILINE):
        diff = re.sub(r"\x1b\[[\d;]*m", "", diff)
    diff = re.sub(r"\r+$|(?<=^[-+ ])\ufeff", "", diff.removeprefix("\ufeff"), flags=re.MULTILINE)
    patches = []
    for section in re.split(r"^(?=diff --git )", diff, flags=re.MULTILINE):
        try:
            found = _parse_strictly(section)
        except UnidiffParseError:
            found = parse_leniently(section)
            for hunk in (hunk for patch in found for hunk in patch.hunks):
                hunk.line = hunk.line or 1
        if found and section.startswith("diff --git "):
            _read_git_header(found[0], section)
        patches += found
    return patches


def parse_leniently(diff: str, *, unsigned_context: bool = False) -> list[FilePatch]:
    """Read a diff whose hunk headers may have wrong numbers, or none.

    A line with no sign ends its hunk. With `unsigned_context` it is an unchanged line that has lost its space.
    """
    lines = diff.replace("\r\n", "\n").split("\n")
    patches: list[FilePatch] = []
    hunk, old_lines_due = None, 0
    for before, line, after in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
        is_signature = line == "-- " and old_lines_due <= 0  # `git format-patch` ends with one.
        if is_signature or (line.startswith("--- ") and after.startswith("+++ ")):
            hunk = None
        elif line.startswith("+++ ") and hunk is None:
            patches.append(_file_patch((before if before.startswith("--- ") else line)[4:], line[4:]))
        elif patches and (header := _HUNK_HEADER.match(line)):
            old_lines_due = int(header[2] or 1)
            hunk = Hunk(int(header[1]) + (old_lines_due == 0) if header[1] else None)
            patches[-1].hunks.append(hunk)
        elif hunk is None or line.startswith("\\"):
            continue
        elif line[:1] in " +-":
            hunk.lines.append((line[:1] or " ", line[1:]))
            old_lines_due -= line[:1] != "+"
        elif unsigned_context and not re.match(r"diff --git |index \w+\.\.", line):
            hunk.lines.append((" ", line))
        else:
            hunk = None
    for hunk in (hunk for patch in patches for hunk in patch.hunks):
        while hunk.lines and hunk.lines[-1] == (" ", ""):
            hunk.lines.pop()
    return [patch for patch in patches if patch.hunks]


def apply_hunks(content: bytes, hunks: Sequence[Hunk], name: str, mask: Callable[[str], str] = str) -> bytes:
    """Apply hunks to a source, keeping its encoding, byte order mark and line ends.

    A hunk may quote a line as it is, or as `mask` shows it. `name` is for error messages.
    """
    text, encoding = decode(content)
    ending = "\r\n" if "\r\n" in text else "\n"
    lines = io.StringIO(text, newline="\n" if "\n" in text else "").readlines()
    forms = [(line.rstrip(), mask(line.rstrip("\r\n")).rstrip()) for line in lines]
    placed, offset = [], 0
    for given in hunks:
        hunk = Hunk(given.line, [(sign, _recode(line, encoding)) for sign, line in given.lines])
        start = _locate(hunk, forms, offset, name)
        offset = start + 1 - hunk.line if hunk.line else offset
        placed.append((start, hunk))
    result: list[str] = []
    done = 0
    for position, hunk in sorted(placed, key=lambda pair: pair[0]):
        for sign, line in hunk.lines:
            if sign != " ":
                if position < done:
                    raise ReplaytraceError(f"Two hunks overlap in {name}. Join them into one.")
                result += lines[done:position]
                done = position + (sign == "-")
            if sign == "+":
                result.append(line + ending)
            else:
                position += 1
    result += lines[done:]
    result[:-1] = [line if line.endswith(("\n", "\r")) else line + ending for line in result[:-1]]
    try:
        return "".join(result).encode(encoding, "surrogateescape")
    except UnicodeEncodeError as error:
        raise ReplaytraceError(
            f"The patch adds {error.object[error.start]!r}, which {name} cannot hold in {encoding}. Use an escape."
        ) from None


def decode(content: bytes) -> tuple[str, str]:
    """The text of a Python source, and its encoding."""
    try:
        encoding = tokenize.detect_encoding(io.BytesIO(content).readline)[0]
    except SyntaxError:
        encoding = "utf-8"
    return content.decode(encoding, "surrogateescape"), encoding


def _parse_strictly(text: str) -> list[FilePatch]:
    from unidiff.errors import UnidiffParseError
    from unidiff.patch import PatchSet

    files = PatchSet(text)
    # unidiff takes a malformed hunk header, and the lines past a count that is too low, for comments.
    lines = text.split("\n")
    ends = [max((line.diff_line_no or 0 for line in hunk), default=0) for file in files for hunk in file]
    after = (next((line for line in lines[end:] if line[:1] not in "\\"), "") for end in ends)
    if len(ends) != sum(line.startswith("@@") for line in lines) or any(
        re.match(r"(?!--- |-- $)[-+ ]", line) for line in after
    ):
        raise UnidiffParseError("Some lines belong to no hunk")
    patches = []
    for file in files:
        patch = _file_patch(file.source_file, file.target_file)
        patch.created |= file.is_added_file and (file.source_timestamp or "").startswith(_EPOCH)
        patch.deleted |= file.is_removed_file and (file.target_timestamp or "").startswith(_EPOCH)
        for hunk in file:
            body = [(line.line_type, line.value.removesuffix("\n")) for line in hunk if line.diff_line_no]
            start = hunk.source_start + (hunk.source_length == 0)  # An empty range names the line before it.
            patch.hunks.append(Hunk(start, [line for line in body if line[0] != "\\"]))
        patches.append(patch)
    return patches


def _file_patch(old_header: str, new_header: str) -> FilePatch:
    old, new = _path(old_header), _path(new_header)
    created, deleted = old == _NO_FILE, new == _NO_FILE
    patch = FilePatch(new if created else old, old if deleted else new, created=created, deleted=deleted)
    if (old[:2], new[:2]) == ("a/", "b/") or ((created or deleted) and patch.old.startswith(("a/", "b/"))):
        _strip_prefixes(patch)
    return patch


def _read_git_header(patch: FilePatch, section: str) -> None:
    patch.from_git = True
    if move := _GIT_MOVE.search(section):
        patch.old, patch.new = _path(move[2]), _path(move[3])
        patch.moved = patch.created = patch.stripped = True
        patch.deleted = move[1] == "rename"
    elif not patch.stripped and _GIT_PREFIXES.match(section):
        _strip_prefixes(patch)


def _strip_prefixes(patch: FilePatch) -> None:
    patch.old, patch.new, patch.stripped = patch.old[2:], patch.new[2:], True


def _path(header: str) -> str:
    text = header.partition("\t")[0].strip()
    if len(text) > 1 and text[0] == text[-1] == '"':  # Git quotes a name with accents, and spells them in octal.
        return os.fsdecode(os.fsencode(text[1:-1]).decode("unicode_escape").encode("latin-1", "replace"))
    return re.sub(r" +\d{4}-\d\d-\d\d \d\d:\d\d.*", "", text)


def _recode(line: str, encoding: str) -> str:
    """Decode a line again if it was not UTF-8, since a diff holds the bytes of the file that it was made from."""
    if not re.search("[\udc80-\udcff]", line):
        return line
    raw = line.encode("utf-8", "surrogateescape")
    return raw.decode("cp1252" if encoding.startswith("utf-8") else encoding, "surrogateescape")


def _locate(hunk: Hunk, forms: list[tuple[str, str]], offset: int, name: str) -> int:
    """The index of a hunk's old lines. Of several places, take the nearest to the hunk's line plus `offset`."""

    def places(wanted: list[str]) -> list[int]:
        wanted = [line.rstrip() for line in wanted]
        starts = range(len(forms) - len(wanted) + 1)
        return [start for start in starts if all(line in forms[start + i] for i, line in enumerate(wanted))]

    old, new = hunk.without("+"), hunk.without("-")
    found = places(old)
    if hunk.line is None and len(found) > 1:
        raise ReplaytraceError(f"A hunk fits {len(found)} places in {name}. Give more context, or its line number.")
    if found:
        return min(found, key=lambda start: abs(start + 1 - offset - (hunk.line or 0)))
    problem = f"{name} has its lines, but not together in that order."
    missing = next((line for line in old if not any(line.rstrip() in pair for pair in forms)), None)
    if missing is not None:
        problem = f"{name} has no line {missing!r}."
        present = [shown for _, shown in forms]
        for near in difflib.get_close_matches(missing, present, 1, 0.5):
            problem += f" The nearest is line {present.index(near) + 1}: {near!r}."
    if new and places(new):
        problem += " The file already has the change. Is the patch reversed?"
    raise ReplaytraceError(f"{f'The hunk at line {hunk.line}' if hunk.line else 'A hunk'} does not apply: {problem}")
