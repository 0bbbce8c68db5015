"""Makes paths absolute, and hooks the working folder. A rerun only tracks its name, and stays in a scratch folder."""

from __future__ import annotations

import sys
from errno import EBADF, ENOENT
from posix import fspath, getcwd

from replaytrace.runtime import _native
from replaytrace.runtime.capture import simulators
from replaytrace.runtime.core import hooks, journal, scope, session
from replaytrace.runtime.core.descriptors import LIBRARY, error, table
from replaytrace.wire import files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_ENCODING = sys.getfilesystemencoding()

cwd = "/"
library_folders: dict[int, str] = {}
"""The path of each descriptor that `os.open` gave for a library, should it be used as a `dir_fd`."""


def decode(name: str | bytes) -> str:
    """Return a path as an exact `str`, as `os.fsdecode` would."""
    if isinstance(name, str):
        return name if type(name) is str else str.__str__(name)
    return bytes.decode(name, _ENCODING, "surrogateescape")


def encode(name: str) -> bytes:
    """Return a path as `bytes`, as `os.fsencode` would."""
    return name.encode(_ENCODING, "surrogateescape")


def spelled(path: Any) -> Any:
    """Return the str or bytes of a path-like object. Anything else is returned as it is, for the real call to judge."""
    if type(path) is str or getattr(type(path), "__fspath__", None) is None:
        return path
    return _native.call_program(fspath, path)


def locate(name: str | bytes, dir_fd: int | None = None) -> str:
    """Return the absolute path for a name. `..` stays in it, since a link may come before."""
    path = name if type(name) is str else decode(name)
    if path[:1] == "/" or not path:
        return path
    base = cwd if dir_fd is None else folder_of(dir_fd)
    while path[:2] == "./":
        path = path[2:].lstrip("/")
    if path in (".", ""):
        return base
    return f"{base}/{path}" if base != "/" else "/" + path


def folder_of(fd: int) -> str:
    """Return the path of a descriptor that is used as a `dir_fd`."""
    resource = table.get(fd)
    if resource is LIBRARY and fd in library_folders:
        return library_folders[fd]
    if resource is not None and resource.kind == files.FILE:
        return resource.label
    return f"/proc/self/fd/{fd}"


def passes(path: str, writing: bool) -> bool:
    """Whether a call goes to the real disk and is no input: a read of a library, or a write to its bytecode cache."""
    return scope.is_library(path) and (not writing or "/__pycache__" in path)


def _getcwd(real: Callable[[], Any]) -> str:
    return journal.intercept(files.GETCWD, (), getcwd, lambda: cwd)


def _getcwdb(real: Callable[[], Any]) -> bytes:
    return encode(_getcwd(real))


def _chdir(real: Callable[..., Any], path: Any) -> None:
    global cwd
    name = spelled(path)
    if not isinstance(name, (str, bytes, int)):
        real(name)
    target = folder_of(name) if isinstance(name, int) else locate(name)

    def perform() -> str:
        real(name)
        try:
            return getcwd()
        except OSError:
            return target

    def simulate() -> Any:
        if isinstance(name, int) and name not in table:
            raise error(EBADF)
        if not target:
            raise error(ENOENT, name)
        return target if scope.is_library(target) else simulators.files.get().on_path("chdir", (target,), name)

    cwd = journal.intercept(files.CHDIR, (target,), perform, simulate)


def _fchdir(real: Callable[..., Any], fd: Any) -> None:
    _chdir(real, fd if isinstance(fd, int) else _native.call_program(fd.fileno))


def install(posix: Any) -> None:
    """Hook `getcwd` and `chdir`, starting from the recorded working folder."""
    global cwd
    cwd = session.start["cwd"]
    hooks.swap_all(posix, {"getcwd": _getcwd, "getcwdb": _getcwdb, "chdir": _chdir, "fchdir": _fchdir})
