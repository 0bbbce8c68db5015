"""Serves the calls on paths that native code makes. Each is logged in the shape of the same call from Python."""

from __future__ import annotations

import posix
from errno import EACCES, ENOENT
from posix import O_ACCMODE, O_CLOEXEC, O_PATH, O_RDWR, O_TMPFILE, O_WRONLY, fstat, set_inheritable, stat
from posix import open as open_real
from posixpath import normpath, realpath

from replaytrace.runtime.capture import entropy, simulators
from replaytrace.runtime.capture.files import location
from replaytrace.runtime.capture.native import contents, opened, outside
from replaytrace.runtime.core import journal, linkage, machine, scope, session, unordered
from replaytrace.wire import files, native
from replaytrace.wire.status import FOLDER, FORMAT, MODE, REGULAR, freeze

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_WORKING_FOLDER = -100  # AT_FDCWD
_DEVICES = tuple([f"/dev/{name}/" for name in ("null", "zero", "full", "random", "urandom", "tty", "fd")])
_OUTPUTS = ("/dev/stdout", "/dev/stderr", "/dev/fd/1", "/dev/fd/2", "/dev/tty")
_REAL = dict(vars(posix))  # The program may replace the module's functions.

_machine: tuple[str, ...] = ()
_serial = 0


def machine_folders() -> tuple[str, ...]:
    """Return the files and folders that are read from the machine in every run, each with a slash at its end."""
    global _machine
    _machine = (*scope.roots, *[f"{path}/" for path in machine.SYSTEM_DATA], "/proc/", *_DEVICES)
    return _machine


def _locate(folder: int, name: bytes) -> tuple[str, str]:
    """Return a name's absolute path, and what to call it in a real call."""
    given = location.decode(name)
    if folder == _WORKING_FOLDER or given[:1] in ("/", ""):
        return location.locate(given), given
    path = f"{opened.table[folder].path}/{given}" if folder in opened.table else location.locate(given, folder)
    return path, f"/proc/self/fd/{folder}/{given}"


def _on_path(handler: Callable[..., int | None], changes: bool = False) -> Callable[..., int | None]:
    """Wrap a handler that takes the path, its name for a real call, a second path and two numbers."""

    def serve(folder: int, name: bytes, other: bytes | None, first: int, second: int) -> int | None:
        path, real = _locate(folder, name)
        if not f"{normpath(path)}/".startswith(_machine) and path not in _OUTPUTS:
            return handler(path, real, other, first, second)
        writes = changes or (handler is _open and native.is_writing(first))
        if not (session.rerun and writes) or path == "/dev/null":
            return None
        if handler is _open and path in _OUTPUTS:
            return open_real("/dev/null", O_WRONLY)
        if journal.diverged and "/__pycache__" not in path:
            journal.inconclusive(f"{outside.caller()} tried to change {path}, which the sandbox refuses")
        return -EACCES

    return serve


def _intercept(operation: str, key: tuple[Any, ...], perform: Callable[[], Any]) -> Any:
    return unordered.intercept(
        files.name(files.FILE, operation), key, perform, lambda: simulators.files.get().on_path(operation, key, key[0])
    )


def _kind(real: str) -> int:
    try:
        return stat(real).st_mode & FORMAT
    except OSError:
        return 0


def _new_serial() -> int:
    """Number a file that native code opens. A rerun's own numbers lie below all of its parent's."""
    global _serial
    if session.rerun and not _serial:
        calls = unordered.recorded()
        _serial = min([0, *[call.result[-1] for call in calls if call.name == files.OPEN and call.ok]])
    _serial -= 1
    return _serial


def _open(path: str, real: str, _: None, flags: int, mode: int) -> int | None:
    if flags & O_TMPFILE == O_TMPFILE:  # It has no name, so nothing else can see what it holds.
        return open_real(session.scratch, O_TMPFILE | O_RDWR, mode) if session.rerun else None
    before = 0 if session.rerun else _kind(real)
    if before not in (0, REGULAR, FOLDER):
        return outside.report(f"opens the device or pipe {path}")
    key = (path, flags & ~O_CLOEXEC, mode)

    def perform() -> tuple[Any, ...]:
        fd = open_real(real, flags, mode)
        status = freeze(fstat(fd))
        try:
            is_readable = flags & O_ACCMODE != O_WRONLY and not flags & (O_PATH | posix.O_DIRECT)
            stored = contents.store(fd, is_readable) if status[MODE] & FORMAT == REGULAR else None
        except OSError:  # The program may write this file, but not read it.
            stored = None
        return fd, status, stored, bool(before), False, _new_serial()

    def simulate() -> tuple[Any, ...]:
        serial, simulator = _new_serial(), simulators.files.get()
        status, stored, existed, _ = simulator.on_path("open", key, path, serial)
        if status[MODE] & FORMAT == REGULAR:
            stored = contents.compact(simulator.on_open_file("share", (path, serial), None)[0])
        elif status[MODE] & FORMAT != FOLDER:
            journal.inconclusive(f"{outside.caller()} opens the device or pipe {path}, which cannot be replayed")
        return -1, status, stored, existed, False, serial

    fd, status, stored, _, _, serial = unordered.intercept(files.OPEN, key, perform, simulate)
    fd = opened.enter(opened.OpenFile(path, serial, flags, status, stored or b""), fd)
    if not flags & (O_CLOEXEC | O_PATH):
        set_inheritable(fd, True)
    return fd


def _stat(path: str, real: str, _: None, follow: int, address: int) -> int:
    status = _intercept(
        "stat" if follow else "lstat", (path,), lambda: freeze(stat(real, follow_symlinks=bool(follow)))
    )
    return opened.write_status(address, status)


def _access(path: str, real: str, _: None, mode: int, __: int) -> int:
    def allows(mode: int) -> bool:
        return bool(_intercept("access", (path, mode, False, True), lambda: _REAL["access"](real, mode)))

    return 0 if allows(mode) else -EACCES if mode and allows(0) else -ENOENT


def _readlink(path: str, real: str, _: None, address: int, room: int) -> int:
    target = _intercept("readlink", (path,), lambda: _REAL["readlink"](real))
    return linkage.write(address, location.encode(target)[:room])


def _realpath(path: str, real: str, _: None, address: int, room: int) -> int:
    def perform() -> str:
        stat(real)
        return realpath(real)

    def simulate() -> str:
        known = [call.result for call in unordered.recorded() if (call.name, call.key, call.ok) == asked]
        simulators.files.get().on_path("stat", (known[-1] if known else path,), path)
        return str(known[-1]) if known else normpath(path)

    asked = (native.REALPATH, (path,), True)
    _intercept("access", (path, 0, False, True), lambda: _REAL["access"](real, 0))  # so that a fork knows the name
    return linkage.write(address, location.encode(unordered.intercept(*asked[:2], perform, simulate))[:room])


def _getcwd(address: int, room: int) -> int:
    return linkage.write(address, location.encode(location.cwd)[:room])


def _chdir(folder: int, name: bytes, *_: object) -> int:
    path, real = _locate(folder, name)
    location.cwd = _intercept("chdir", (path,), lambda: _REAL["chdir"](real) or _REAL["getcwd"]())
    return 0


def _name(pattern: bytes, address: int, suffix: int) -> int | None:
    """Put random letters in place of the XXXXXX in the name of a temporary file."""
    end = len(pattern) - suffix
    if not pattern[:end].endswith(b"XXXXXX"):
        return None
    waiting = unordered.unused(native.NAME, (pattern,)) if session.rerun else None
    if waiting:
        letters = unordered.recorded()[waiting.pop()].result
    else:
        random = entropy.invent(6) if session.rerun else _REAL["urandom"](6)
        letters = bytes([b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"[n % 62] for n in random])
    unordered.log(native.NAME, (pattern,), letters)
    return linkage.write(address + end - 6, letters)


def _change(operation: str, count: int, *fixed: object) -> Callable[..., int | None]:
    """Return the handler of a change to one path, which takes `count` numbers. The key ends with `fixed`."""

    def handler(path: str, real: str, _: None, *numbers: int) -> int:
        _intercept(operation, (path, *numbers[:count], *fixed), lambda: _REAL[operation](real, *numbers[:count]))
        return 0

    return _on_path(handler, True)


def _move(operation: str) -> Callable[..., int | None]:
    def handler(path: str, real: str, other: bytes, other_folder: int, _: int) -> int:
        target, real_target = _locate(other_folder, other)
        _intercept(operation, (path, target), lambda: _REAL[operation](real, real_target))
        return 0

    return _on_path(handler, True)


def _symlink(path: str, real: str, target: bytes, *_: int) -> int:
    _intercept("symlink", (path, location.decode(target)), lambda: _REAL["symlink"](target, location.encode(real)))
    return 0


HANDLERS: dict[str, Any] = {
    "open": _on_path(_open),
    "stat": _on_path(_stat),
    "access": _on_path(_access),
    "readlink": _on_path(_readlink),
    "realpath": _on_path(_realpath),
    "getcwd": _getcwd,
    "chdir": _chdir,
    "name": _name,
    "mkdir": _change("mkdir", 1),
    "unlink": _change("unlink", 0),
    "rmdir": _change("rmdir", 0),
    "truncate": _change("truncate", 1),
    "chmod": _change("chmod", 1, True),
    "rename": _move("rename"),
    "link": _move("link"),
    "symlink": _on_path(_symlink, True),
}
