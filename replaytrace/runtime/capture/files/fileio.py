"""Hooks `FileIO`, the raw file under every `open()`. Its system calls go to the descriptor's `Resource` instead."""

from __future__ import annotations

from _io import FileIO
from errno import EISDIR
from posix import close

from replaytrace.runtime import _native, _objects
from replaytrace.runtime.capture.files import location, terminal
from replaytrace.runtime.capture.files.handles import File, open_path
from replaytrace.runtime.capture.files.streams import Stream
from replaytrace.runtime.core import descriptors, hooks, journal, session
from replaytrace.runtime.core.descriptors import LIBRARY, Resource, adopt, error, lookup, release, table
from replaytrace.wire import files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Real = Callable[..., Any]

_fileno, _readable, _writable = FileIO.fileno, FileIO.readable, FileIO.writable
_closed, _closefd, _mode = (vars(FileIO)[name].__get__ for name in ("closed", "closefd", "mode"))


def _resource_for(fd: int, name: object) -> Resource:
    """Return the resource of a descriptor that a file object is about to wrap, making one if it is new to us."""
    resource = table.get(fd)
    if resource is None:
        # Native code opened it, or nothing did.
        tty, seekable, block_size = lookup(fd).intercept("traits", (), lambda: terminal.traits(fd))
        if session.rerun and not session.is_open(fd):
            descriptors.occupy(fd)
        resource = Stream(f"descriptor {fd}", files.DEVICE, tty, seekable)
        resource.block_size = block_size
        adopt(fd, resource)
    elif type(resource) is File and resource.folder:
        if name is not fd:
            release(fd)
            close(fd)
        raise error(EISDIR, name)
    return resource


def _init(real: Real, self: FileIO, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
    def open_through_hooks(name: Any, flags: int) -> Any:
        if opener is None:
            fd = open_path(location.spelled(name), flags, 0o666)
        else:
            fd = _native.call_program(opener, name, flags)
        if isinstance(fd, int) and fd >= 0:
            _resource_for(fd, name)
        return fd

    if isinstance(file, int) and 0 <= file < 1 << 31:
        _resource_for(file, file)
    _native.call_hidden(real, self, file, mode, closefd, open_through_hooks)
    fd = _fileno(self)
    resource = lookup(fd)
    if resource is LIBRARY:
        return
    if session.rerun:
        _objects.set_block_size(self, FileIO, resource.block_size)
    if _mode(self)[0] == "a" and resource.seekable:
        resource.seek(fd, 0, 2)


def _read(real: Real, self: FileIO, size: Any = -1, /) -> Any:
    fd = _fileno(self)
    resource = lookup(fd)
    if resource is LIBRARY or not _readable(self):
        return real(self, size)
    size = -1 if size is None else index(size)
    try:
        return resource.read_all(fd) if size < 0 else resource.read(fd, size)
    except BlockingIOError:
        return None


def _readall(real: Real, self: FileIO) -> Any:
    fd = _fileno(self)
    resource = lookup(fd)
    return real(self) if resource is LIBRARY else resource.read_all(fd)


def _readinto(real: Real, self: FileIO, buffer: Any, /) -> Any:
    fd = _fileno(self)
    resource = lookup(fd)
    view = writable_bytes(buffer)
    if view is None:
        return real(self, buffer)
    with view:
        if resource is LIBRARY or not _readable(self):
            return real(self, buffer)
        try:
            data = resource.read(fd, len(view))
        except BlockingIOError:
            return None
        view[: len(data)] = data
    return len(data)


def _write(real: Real, self: FileIO, buffer: Any, /) -> Any:
    fd = _fileno(self)
    resource = lookup(fd)
    if resource is LIBRARY or not _writable(self):
        return real(self, buffer)
    try:
        return resource.write(fd, as_bytes(buffer))
    except BlockingIOError:
        return None


def _seek(real: Real, self: FileIO, offset: Any, whence: int = 0, /) -> int:
    fd = _fileno(self)
    return lookup(fd).seek(fd, index(offset), index(whence))


def _tell(real: Real, self: FileIO) -> int:
    fd = _fileno(self)
    return lookup(fd).seek(fd, 0, 1)


def _truncate(real: Real, self: FileIO, size: Any = None, /) -> Any:
    fd = _fileno(self)
    if not _writable(self):
        return real(self, size)
    resource = lookup(fd)
    size = resource.seek(fd, 0, 1) if size is None else index(size)
    resource.intercept("ftruncate", (size,), lambda: real(self, size))
    return size


def _close(real: Real, self: FileIO) -> None:
    fd = -1 if _closed(self) or not _closefd(self) else _fileno(self)
    try:
        # The real one calls `flush`, which a subclass may define, and may warn of an unclosed file.
        (_native.call_hidden if type(self) is FileIO else _native.call_original)(real, self)
    finally:
        release(fd)


def index(value: Any) -> int:
    """Convert an argument to an exact `int`, as a C function would. An `__index__` runs as the program's code."""
    if type(value) is int:
        return value
    if isinstance(value, int):
        return int.__index__(value)
    number: int = _native.call_program(range, value).stop
    return number


def as_bytes(buffer: Any) -> bytes:
    """Copy a bytes-like argument to `bytes`, or raise the TypeError that a C function would."""
    if type(buffer) is bytes:
        return buffer
    try:
        view = memoryview(buffer)
    except TypeError:
        raise TypeError(f"a bytes-like object is required, not '{type(buffer).__name__}'") from None
    with view:
        return view.tobytes()


def writable_bytes(buffer: Any) -> memoryview | None:
    """Return a flat view to read into, or None if the real function would refuse the object or have nothing to do."""
    try:
        view = memoryview(buffer)
    except TypeError:
        return None
    with view:
        return None if view.readonly or not view.c_contiguous or not view.nbytes else view.cast("B")


def install(io: Any) -> None:
    """Hook the methods of `FileIO`."""
    handlers: dict[str, Real] = {
        "__init__": _init,
        "readall": _readall,
        "write": _write,
        "seek": _seek,
        "tell": _tell,
        "truncate": _truncate,
        "close": _close,
        "seekable": lambda real, self: lookup(_fileno(self)).seekable,
        "isatty": lambda real, self: lookup(_fileno(self)).tty,
        "_isatty_open_only": lambda real, self: lookup(_fileno(self)).tty,
    }
    hooks.swap_all(FileIO, handlers)
    journal.swap(FileIO, "read", _read, "read", table)
    journal.swap(FileIO, "readinto", _readinto, "read_into", table)
