"""Hooks numpy where it reaches a file through the C library, and where it hands out memory that it has not cleared."""

from __future__ import annotations

import _io
from posix import O_CLOEXEC, O_CREAT, O_EXCL, O_RDWR, getpid, unlink
from posix import open as open_real

from replaytrace.runtime import _native, _objects
from replaytrace.runtime.capture.files import calls
from replaytrace.runtime.capture.files.fileio import index
from replaytrace.runtime.capture.files.location import spelled
from replaytrace.runtime.core import session
from replaytrace.runtime.core.descriptors import LIBRARY, lookup

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Real = Callable[..., Any]

_PREVIEW = 16
_CHUNK = 16 << 20

_program = _native.call_program


def _staging() -> Any:
    """Open a scratch file for numpy. Its bytes are copied to or from the program's file through the hooks."""
    path = f"{session.scratch if session.rerun else session.folder}/.array-{getpid()}"
    fd = open_real(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0o600)
    unlink(path)
    return _io.FileIO(fd, "r+")


def _with_file(file: Any, mode: str, work: Callable[[Any, int], Any]) -> Any:
    name = spelled(file)
    opened = _program(_io.open, name, mode) if isinstance(name, (str, bytes)) else None
    try:
        file = file if opened is None else opened
        _program(file.flush)
        return work(file, index(_program(file.fileno)))
    finally:
        if opened is not None:
            _program(opened.close)


def install(module: Any) -> None:
    """Hook `fromfile`, `tofile`, `empty` and `empty_like`."""

    def fromfile(
        real: Real, file: Any, dtype: Any = float, count: int = -1, sep: str = "", offset: int = 0, *, like: Any = None
    ) -> Any:
        if like is not None or not (hasattr(file, "flush") or isinstance(spelled(file), (str, bytes))):
            return _native.call_original(real, file, dtype, count, sep, offset, like=like)

        def work(file: Any, fd: int) -> Any:
            if lookup(fd) is LIBRARY or (sep and offset):
                return real(file, dtype, count, sep, offset)
            start = position = _program(file.tell) + index(offset)
            wanted = index(count) * module.dtype(dtype).itemsize if count >= 0 and not sep else 1 << 62
            with _staging() as staged:
                while wanted and (data := calls.read_at(fd, min(wanted, _CHUNK), position)):
                    staged.write(data)
                    wanted, position = wanted - len(data), position + len(data)
                staged.seek(0)
                array = _native.call_hidden(real, staged, dtype, count, sep)
                consumed = staged.tell()
            _program(file.seek, start + consumed)
            return array

        return _with_file(file, "rb", work)

    def tofile(real: Real, self: Any, /, file: Any = None, sep: str = "", format: str = "%s", fid: Any = None) -> None:
        file = fid if file is None else file
        if not (hasattr(file, "flush") or isinstance(spelled(file), (str, bytes))):
            real(self, file, sep, format)

        def work(file: Any, fd: int) -> None:
            resource = lookup(fd)
            position = _program(file.tell) if resource.seekable else None
            if position is not None:
                resource.seek(fd, position, 0)
            with _staging() as staged:
                real(self, staged, sep, format)
                size = staged.seek(0, 2)
                staged.seek(0)
                while data := staged.read(min(size, _CHUNK)):
                    while data:
                        data = data[resource.write(fd, data) :]
            if position is not None:
                _program(file.seek, position + size)

        _with_file(file, "wb", work)

    def empty(real: Real, /, *args: Any, **kwargs: Any) -> Any:
        """Clear the first items, whose leftover bytes would be in the recorded preview and would differ in a replay."""
        array = _native.call_original(real, *args, **kwargs)
        if isinstance(array, module.ndarray):
            plain = array if type(array) is module.ndarray else module.ndarray.view(array, module.ndarray)
            if not plain.dtype.hasobject and plain.dtype.kind != "T":
                _objects.zero_start(plain.view("i8") if plain.dtype.kind in "mM" else plain, _PREVIEW)
        return array

    _native.swap(module, "fromfile", fromfile)
    _native.swap(module.ndarray, "tofile", tofile)
    _native.swap(module, "empty", empty)
    _native.swap(module, "empty_like", empty)
