"""Hooks the functions of `posix` that take a path."""

from __future__ import annotations

from errno import EACCES
from posix import statvfs_result

from replaytrace.runtime import _native
from replaytrace.runtime.capture import simulators
from replaytrace.runtime.capture.files import calls, replacements
from replaytrace.runtime.capture.files.fileio import index
from replaytrace.runtime.capture.files.location import decode, encode, locate, passes, spelled
from replaytrace.runtime.core import hooks, journal, scope, session
from replaytrace.runtime.core.descriptors import error, lookup
from replaytrace.wire import files
from replaytrace.wire.status import Status, freeze, thaw

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Real = Callable[..., Any]

_FOLLOW: dict[str, object] = {"follow_symlinks": True}

# For each function: its name as an input, whether it changes anything, and its further parameters with their defaults.
_ONE_PATH: dict[str, tuple[str, bool, dict[str, object]]] = {
    "access": ("access", False, {"mode": None, "effective_ids": False, **_FOLLOW}),
    "readlink": ("readlink", False, {}),
    "statvfs": ("statvfs", False, {}),
    "pathconf": ("pathconf", False, {"name": None}),
    "getxattr": ("getxattr", False, {"attribute": None, **_FOLLOW}),
    "listxattr": ("listxattr", False, _FOLLOW),
    "setxattr": ("setxattr", True, {"attribute": None, "value": None, "flags": 0, **_FOLLOW}),
    "removexattr": ("removexattr", True, {"attribute": None, **_FOLLOW}),
    "mkdir": ("mkdir", True, {"mode": 0o777}),
    "mkfifo": ("mkfifo", True, {"mode": 0o666}),
    "mknod": ("mknod", True, {"mode": 0o600, "device": 0}),
    "rmdir": ("rmdir", True, {}),
    "unlink": ("unlink", True, {}),
    "remove": ("unlink", True, {}),
    "truncate": ("truncate", True, {"length": None}),
    "chmod": ("chmod", True, {"mode": None, **_FOLLOW}),
    "chown": ("chown", True, {"uid": None, "gid": None, **_FOLLOW}),
    "lchown": ("lchown", True, {"uid": None, "gid": None}),
    "utime": ("utime", True, {"times": None, "ns": None, **_FOLLOW}),
}


def intercept(operation: str, key: tuple[Any, ...], perform: Callable[[], Any], name: Any, other: Any = None) -> Any:
    """Make an input of an operation on the path `key[0]`. `name` and `other` are the paths as the program gave them."""

    def simulate() -> Any:
        return simulators.files.get().on_path(operation, key, name, other=other)

    return journal.intercept(files.PREFIX + operation, key, perform, simulate)


def _plain(value: Any) -> Any:
    if value is None or type(value) in (int, bool, str, bytes, float):
        return value
    if isinstance(value, tuple):
        return tuple([_plain(item) for item in value])
    if isinstance(value, (bytearray, memoryview)):
        return bytes(value)
    if isinstance(value, float):
        return float.__float__(value)
    name = spelled(value)
    return decode(name) if isinstance(name, (str, bytes)) else index(value)


def status_of(real: Real, name: Any, path: str, follow: bool, dir_fd: int | None = None) -> Any:
    """Return the status of `path`, as an input unless it is in a library. `real` is `os.stat`."""
    if scope.is_library(path):
        return real(path, follow_symlinks=follow)
    seen = None

    def perform() -> Status:
        nonlocal seen
        if dir_fd is None and follow:
            seen = real(name)
        else:
            seen = _native.call_hidden(real, name, dir_fd=dir_fd, follow_symlinks=follow)
        return freeze(seen)

    try:
        status = intercept("stat" if follow else "lstat", (path,), perform, name)
    except FileNotFoundError:
        status = replacements.source_status(path, None) if session.replaced_sources else None
        if status is None:
            raise
        return thaw(status)
    return seen or thaw((session.replaced_sources and replacements.source_status(path, status)) or status)


def _stat(real: Real, path: Any, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> Any:
    name = spelled(path)
    if isinstance(name, (str, bytes)):
        return status_of(real, name, locate(name, dir_fd), bool(follow_symlinks), dir_fd)
    return calls.fstat(real, name) if isinstance(name, int) else real(name)


def _one_path(operation: str, writing: bool, parameters: dict[str, object]) -> Real:
    def handler(real: Real, /, *args: Any, **kwargs: Any) -> Any:
        if args:
            name, args = spelled(args[0]), args[1:]
        else:
            name = spelled(kwargs.pop("path", "." if operation == "listxattr" else None))
        given = {**parameters, **dict(zip(parameters, args, strict=False)), **kwargs}
        arguments = tuple([_plain(given[parameter]) for parameter in parameters])

        def perform() -> Any:
            result = _native.call_hidden(real, name, *args, **kwargs)
            if operation == "readlink":
                return decode(result)
            return calls.volume(result) if operation == "statvfs" else result

        if isinstance(name, int):
            result = lookup(name).intercept("f" + operation, arguments, perform)
        elif not isinstance(name, (str, bytes)):
            return real(name, *args, **kwargs)
        elif passes(path := locate(name, kwargs.get("dir_fd")), writing):
            if writing and session.rerun:
                raise error(EACCES, name)
            return real(encode(path) if isinstance(name, bytes) else path, *args, **kwargs)
        else:
            result = intercept(operation, (path, *arguments), perform, name)
        if operation == "readlink" and isinstance(name, bytes):
            return encode(result)
        return statvfs_result(result) if operation == "statvfs" else result

    return handler


def _two_paths(operation: str) -> Real:
    def handler(real: Real, /, src: Any, dst: Any, *args: Any, **kwargs: Any) -> Any:
        src, dst = spelled(src), spelled(dst)
        if not (isinstance(src, (str, bytes)) and isinstance(dst, (str, bytes))):
            return real(src, dst, *args, **kwargs)
        if operation == "symlink":
            key = (locate(dst, kwargs.get("dir_fd")), decode(src))
        else:
            key = (locate(src, kwargs.get("src_dir_fd")), locate(dst, kwargs.get("dst_dir_fd")))
        if not passes(key[0], True):
            return intercept(operation, key, lambda: real(src, dst, *args, **kwargs), src, dst)
        if session.rerun:
            raise error(EACCES, src, dst)
        return real(src, dst, *args, **kwargs)

    return handler


def install(posix: Any) -> None:
    """Hook the path functions of `posix`."""
    stat = posix.stat

    def lstat(real: Real, path: Any, *, dir_fd: int | None = None) -> Any:
        name = spelled(path)
        return (
            status_of(stat, name, locate(name, dir_fd), False, dir_fd) if isinstance(name, (str, bytes)) else real(name)
        )

    hooks.swap_all(posix, {"stat": _stat, "lstat": lstat})
    hooks.swap_all(posix, {name: _one_path(*row) for name, row in _ONE_PATH.items()})
    for name in ("rename", "replace", "link", "symlink"):
        _native.swap(posix, name, _two_paths("rename" if name == "replace" else name))
