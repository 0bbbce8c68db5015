"""Which code is the user's, and so is recorded."""

from __future__ import annotations

import sys
from posixpath import dirname, realpath

from replaytrace.runtime.core import session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType

PACKAGE = __file__.rpartition("/runtime/")[0] + "/"
_INSTALLED = ("/site-packages/", "/dist-packages/")

library_files: set[str] = set()  # a cache that the recorder reads
roots: tuple[str, ...] = ()

_commands: tuple[str, ...] = ()
_nested: set[int] = set()  # code inside recorded code that has no file; its owner keeps it alive


def library_folders() -> list[str]:
    """The entries of sys.path that belong to this Python or hold installed packages."""
    standard = tuple(f"{prefix}/{sys.platlibdir}/python" for prefix in (sys.base_prefix, sys.base_exec_prefix))
    return [entry for entry in sys.path if entry.startswith(standard) or f"{entry}/".endswith(_INSTALLED)]


def start(folders: list[str], executable: str) -> None:
    """Take these folders for those of libraries, and the folder of `executable` for that of installed commands."""
    global roots, _commands
    roots = (*dict.fromkeys(f"{form}/" for folder in folders for form in (folder, realpath(folder))), PACKAGE)
    _commands = (dirname(executable) + "/",)


def is_library(path: str) -> bool:
    """Whether the path is a library's. A rerun loads such files from the machine, so reading them is no input."""
    return f"{path}/".startswith(roots)


def is_users(file: str) -> bool:
    """Whether a file is the user's own, by where it lies and by `--include` and `--exclude`."""
    if file.startswith(PACKAGE) or _is_listed(file, session.job["exclude"]):
        return False
    installed = is_library(file) or file.startswith(_commands) or any(part in file for part in _INSTALLED)
    return not installed or _is_listed(file, session.job["include"])


def is_recorded(code: CodeType, called_by_recorded: bool) -> bool:
    """Whether to record the steps of a code object. The recorder asks once for each."""
    file = code.co_filename
    if file.startswith("/"):
        if not is_users(file):
            library_files.add(file)
        return file not in library_files
    if file.startswith("<frozen "):
        library_files.add(file)
        return False
    # Code without a file belongs to whoever runs it: the user's `exec` is theirs, and a dataclass's methods are not.
    is_theirs = id(code) in _nested or (called_by_recorded and code.co_name == "<module>")
    if (is_theirs or _is_listed(file, session.job["include"])) and not _is_listed(file, session.job["exclude"]):
        claim(code)
        return True
    return False


def claim(code: CodeType) -> None:
    """Count code that has no file, and all code inside it, as the user's."""
    _nested.add(id(code))
    for constant in code.co_consts:
        if type(constant) is type(code):
            claim(constant)


def _is_listed(file: str, patterns: list[str]) -> bool:
    """A pattern may name the whole path, its last parts, or a folder on it."""
    return any(
        matches(file, form)
        for pattern in patterns
        for form in (pattern, f"{pattern}/*", f"*/{pattern}", f"*/{pattern}/*")
    )


def matches(text: str, pattern: str) -> bool:
    """`*` stands for any characters, slashes too, and `?` for one. fnmatch would import `re` into the program."""
    at = used = 0
    retry: tuple[int, int] | None = None
    while at < len(text):
        wanted = pattern[used : used + 1]
        if wanted == "*":
            used += 1
            retry = at, used
        elif wanted in (text[at], "?"):
            at, used = at + 1, used + 1
        elif retry:
            at, used = retry = retry[0] + 1, retry[1]
        else:
            return False
    return not pattern[used:].strip("*")
