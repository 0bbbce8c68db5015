"""Hooks `listdir` and `scandir`. A folder is listed whole at the call, and its entries are made from that list."""

from __future__ import annotations

from _warnings import warn
from posix import DirEntry, listdir, scandir, stat
from posixpath import abspath

from replaytrace.runtime import _native, _objects
from replaytrace.runtime.capture.files import paths, replacements
from replaytrace.runtime.capture.files.location import decode, encode, folder_of, locate, spelled
from replaytrace.runtime.core import hooks, scope, session
from replaytrace.wire.status import FOLDER, FORMAT, REGULAR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Real = Callable[..., Any]

# The values of `d_type`, which are the format bits of a mode. OTHER stands for sockets, pipes and devices alike.
OTHER, IS_FOLDER, IS_FILE, IS_LINK = 1, 4, 8, 10

_pending: dict[int, list[Any]] = {}
"""By the id of an iterator, the entries that it has yet to give, last first."""
_folders: dict[int, int] = {}
"""By the id of an entry, the descriptor that was listed, if one was."""


def _where(name: Any) -> str | None:
    if isinstance(name, int):
        return folder_of(name)
    return locate(name) if isinstance(name, (str, bytes)) else None


def _listdir(real: Real, path: Any = None) -> Any:
    name = "." if path is None else spelled(path)
    folder = _where(name)
    if folder is None:
        return real(name)
    if scope.is_library(folder):
        names = real(folder)
    else:
        names = list(paths.intercept("listdir", (folder,), lambda: tuple(map(decode, real(name))), name))
        if session.replaced_sources:
            names += [row[0] for row in replacements.added_entries(folder, set(names))]
    return [encode(entry) for entry in names] if isinstance(name, bytes) else names


def _kind(entry: Any) -> int:
    if entry.is_symlink():
        return IS_LINK
    return IS_FOLDER if entry.is_dir() else IS_FILE if entry.is_file() else OTHER


def scan(name: Any) -> tuple[tuple[str, int, int], ...]:
    """List a real folder as rows of name, `d_type` and inode."""
    with scandir(name) as entries:
        return tuple([(decode(entry.name), _kind(entry), entry.inode()) for entry in entries])


def _scandir(real: Real, path: Any = None) -> Any:
    name = "." if path is None else spelled(path)
    folder = _where(name)
    if folder is None:
        return real(name)
    rows = scan(folder) if scope.is_library(folder) else paths.intercept("scandir", (folder,), lambda: scan(name), name)
    if session.replaced_sources:
        rows = (*rows, *replacements.added_entries(folder, {row[0] for row in rows}))
    prefix = "" if isinstance(name, int) else decode(name).removesuffix("/") + "/"
    spell: Any = encode if isinstance(name, bytes) else str
    entries = [_objects.new_entry(DirEntry, spell(n), spell(prefix + n), kind, inode) for n, kind, inode in rows]
    if isinstance(name, int):
        _folders.update(dict.fromkeys(map(id, entries), name))
    iterator = _empty_iterator()
    _pending[id(iterator)] = entries[::-1]
    return iterator


def _empty_iterator() -> Any:
    iterator = scandir(__file__.rpartition("/")[0])
    iterator.close()
    return iterator


def _next(real: Real, self: Any) -> Any:
    entries = _pending.get(id(self))
    return entries.pop() if entries else _close(real, self)


def _close(real: Real, self: Any, *args: Any) -> Any:
    _pending.pop(id(self), None)
    return real(self, *args)


def _iterator_freed(address: int) -> None:
    if _pending.pop(address, None) is not None:
        _native.call_program(warn, "unclosed scandir iterator", ResourceWarning)


def _stat(real: Real | None, self: Any, *, follow_symlinks: bool = True) -> Any:
    follow = bool(follow_symlinks) and self.is_symlink()
    status = _objects.entry_status(self, follow)
    if status is None:
        dir_fd = _folders.get(id(self))
        status = paths.status_of(stat, self.path, locate(self.path, dir_fd), follow, dir_fd)
        _objects.entry_status(self, follow, status)
    return status


def _is(kind: int) -> Real:
    def handler(real: Real, self: Any, *, follow_symlinks: bool = True) -> Any:
        if not (follow_symlinks and self.is_symlink()):
            return real(self, follow_symlinks=False)
        try:
            return _stat(None, self).st_mode & FORMAT == kind
        except FileNotFoundError:
            return False

    return handler


def describe(import_path: list[str]) -> dict[str, tuple[str, ...] | None]:
    """List the user's folders on the import path (None for a missing one), so that a fork can import new modules."""
    found: dict[str, tuple[str, ...] | None] = {}
    libraries = scope.library_folders()
    for entry in import_path:
        try:
            if entry not in libraries:
                found[abspath(entry)] = tuple(listdir(entry or "."))
        except FileNotFoundError:
            found[abspath(entry)] = None
        except OSError:
            continue
    return found


def install(posix: Any) -> None:
    """Hook `listdir`, `scandir`, the iterator of `scandir`, and `DirEntry`."""
    iterator = type(_empty_iterator())
    hooks.swap_all(posix, {"listdir": _listdir, "scandir": _scandir})
    hooks.swap_all(iterator, {"__next__": _next, "close": _close, "__exit__": _close})
    hooks.swap_all(DirEntry, {"stat": _stat, "is_dir": _is(FOLDER), "is_file": _is(REGULAR)})
    _objects.on_dealloc(iterator, (_native.call_runtime, _iterator_freed))
    _objects.forget_on_dealloc(DirEntry, _folders)
