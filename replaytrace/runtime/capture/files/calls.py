"""Hooks the functions of `posix` that take a descriptor."""

from __future__ import annotations

import sys
from _warnings import warn
from errno import EBADF, ENOTTY
from posix import close, pread, pwrite, terminal_size

from replaytrace.runtime import _native
from replaytrace.runtime.capture.files import location, pipes, terminal
from replaytrace.runtime.capture.files.fileio import as_bytes, index, writable_bytes
from replaytrace.runtime.capture.files.handles import File, open_anonymous, open_path
from replaytrace.runtime.capture.files.streams import Stream
from replaytrace.runtime.core import hooks, journal, session
from replaytrace.runtime.core.descriptors import LIBRARY, adopt, error, lookup, occupy, release, table
from replaytrace.wire import files
from replaytrace.wire.status import freeze, thaw

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Real = Callable[..., Any]

_COPY_CHUNK = 1 << 20

# Their results are plain data, and their first argument is the descriptor.
_PLAIN = (
    *("fchmod", "fchown", "ftruncate", "fpathconf", "posix_fadvise", "posix_fallocate"),
    *("ttyname", "tcgetpgrp", "tcsetpgrp", "grantpt", "unlockpt", "ptsname"),
    *("eventfd_write", "timerfd_settime", "timerfd_settime_ns", "timerfd_gettime", "timerfd_gettime_ns"),
)
_WAITING = ("fsync", "fdatasync", "lockf", "eventfd_read")
_TAKING_OBJECTS = ("fsync", "fdatasync", "fpathconf", "grantpt", "unlockpt", "ptsname", "eventfd", "timerfd")
_OPENING = ("openpty", "posix_openpt", "eventfd", "timerfd_create")


def number_of(file: Any) -> int:
    """Return the descriptor that an argument stands for: an integer, or an object with `fileno`."""
    if type(file) is bool and sys.version_info >= (3, 13):
        _native.call_program(warn, "bool is used as a file descriptor", RuntimeWarning)
    if isinstance(file, int):
        return index(file)
    fileno = _native.call_program(getattr, file, "fileno", None)
    if fileno is None:
        raise TypeError("argument must be an int, or have a fileno() method.")
    number = _native.call_program(fileno)
    if not isinstance(number, int):
        raise TypeError("fileno() returned a non-integer")
    return index(number)


def _open(real: Real, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> Any:
    name = location.spelled(path)
    if not isinstance(name, (str, bytes)):
        return real(name, flags)
    return open_path(name, index(flags), index(mode), dir_fd)


def _close(real: Real, fd: int) -> None:
    fd = index(fd)
    if fd in table:
        release(fd)
        real(fd)
    elif fd in session.own_descriptors and not session.recorded_since(2):
        raise error(EBADF)
    else:

        def perform() -> None:
            if fd in session.own_descriptors:  # an input all the same, because a rerun has other ones
                raise error(EBADF)
            real(fd)

        def close_here(result: None = None) -> None:
            if session.is_open(fd) and fd not in session.own_descriptors:
                real(fd)

        journal.intercept(files.CLOSE, (fd,), perform, perform, close_here)


def _closerange(real: Real, low: int, high: int, /) -> None:
    for fd in terminal.open_numbers():
        if low <= fd < high:
            release(fd)
            close(fd)


def duplicate(fd: int, perform: Callable[[], int], inheritable: bool = False) -> int:
    """Make another descriptor for the same resource. `perform` makes it, for real, in a rerun too."""
    resource = table.get(fd)
    if resource is LIBRARY:
        return adopt(perform(), LIBRARY)

    def apply_on_replay(number: int) -> None:
        occupy(number, perform() if session.is_open(fd) else None, inheritable)

    number: int = journal.intercept(files.DUP, (fd,), perform, perform, apply_on_replay)
    return number if resource is None else adopt(number, resource)


def _dup(real: Real, fd: int, /) -> int:
    return duplicate(index(fd), lambda: real(fd))


def _dup2(real: Real, fd: int, fd2: int, inheritable: bool = True) -> int:
    fd, fd2 = index(fd), index(fd2)
    if fd2 in session.own_descriptors:
        raise error(EBADF)
    if fd in table:
        return adopt(real(fd, fd2, inheritable), table[fd])

    def perform() -> Any:
        return real(fd, fd2, inheritable)

    journal.intercept(
        files.DUP2, (fd, fd2), perform, perform, lambda _: perform() if session.is_open(fd) else occupy(fd2)
    )
    release(fd2)
    return fd2


def _read(real: Real, fd: int, length: int, /) -> Any:
    fd, length = index(fd), index(length)
    return real(fd, length) if length < 0 else lookup(fd).read(fd, length)


def _write(real: Real, fd: int, data: Any, /) -> int:
    fd = index(fd)
    return lookup(fd).write(fd, as_bytes(data))


def read_at(fd: int, length: int, offset: int) -> bytes:
    """Read at an offset, as `os.pread` does."""
    resource = lookup(fd)
    if type(resource) is File:
        return resource.read_at(fd, length, offset)
    data: bytes = resource.intercept("pread", (length, offset), lambda: pread(fd, length, offset))
    return data


def write_at(fd: int, data: bytes, offset: int) -> int:
    count: int = lookup(fd).intercept("pwrite", (offset,), lambda: pwrite(fd, data, offset), data)
    return count


def _scatter(buffers: Any, read: Callable[[int], bytes]) -> int:
    views = []
    try:
        for buffer in buffers:
            if (view := writable_bytes(buffer)) is not None:
                views.append(view)
            elif memoryview(buffer).nbytes:
                raise BufferError("Object is not writable.")
        data = read(sum([len(view) for view in views]))
        start = 0
        for view in views:
            part = data[start : start + len(view)]
            view[: len(part)] = part
            start += len(part)
        return start
    finally:
        for view in views:
            view.release()


def _readv(real: Real, fd: int, buffers: Any, /) -> int:
    return _scatter(buffers, lambda length: lookup(fd).read(fd, length))


def _preadv(real: Real, fd: int, buffers: Any, offset: int, flags: int = 0, /) -> int:
    return _scatter(buffers, lambda length: read_at(fd, length, offset))


def _gather(buffers: Any) -> bytes:
    return b"".join([as_bytes(buffer) for buffer in buffers])


def _copy(source: int, target: int, count: int, source_offset: int | None, target_offset: int | None) -> int:
    """Turn a copy within the kernel into a read and a write, so that the bytes are logged. Both may stop short."""
    if count < 0:
        raise ValueError("negative value not allowed")
    origin, count = lookup(source), min(count, _COPY_CHUNK)
    data = origin.read(source, count) if source_offset is None else read_at(source, count, source_offset)
    can_stop = source_offset is not None or origin.seekable  # otherwise what was read cannot be put back
    done = 0
    try:
        while done < len(data) and not (done and can_stop):
            if target_offset is None:
                done += lookup(target).write(target, data[done:])
            else:
                done += write_at(target, data[done:], target_offset + done)
    finally:
        if done < len(data) and source_offset is None and can_stop:
            origin.seek(source, done - len(data), 1)
    return done


def _sendfile(real: Real, out_fd: int, in_fd: int, offset: int | None, count: int) -> int:
    return _copy(in_fd, out_fd, count, offset, None)


def _copy_range(
    real: Real, src: int, dst: int, count: int, offset_src: Any = None, offset_dst: Any = None, flags: int = 0
) -> int:
    return _copy(src, dst, count, offset_src, offset_dst)


def fstat(real: Real, fd: int) -> Any:
    """Return a descriptor's status, as an input. `real` is `os.fstat` or `os.stat`."""
    fd = index(fd)
    resource = lookup(fd)

    def perform() -> Any:
        if fd in session.own_descriptors:
            raise error(EBADF)
        return freeze(real(fd))

    return real(fd) if resource is LIBRARY else thaw(resource.intercept("fstat", (), perform))


def _isatty(real: Real, fd: int, /) -> Any:
    fd = index(fd)
    if fd in table:
        return table[fd].tty
    return journal.intercept(files.ISATTY, (fd,), lambda: real(fd), lambda: False)


def _terminal_size(real: Real, fd: int = 1, /) -> Any:
    resource = lookup(fd)
    if fd in table and not resource.tty:
        raise error(ENOTTY)
    return terminal_size(resource.intercept("size", (), lambda: tuple(real(fd))))


def _device_encoding(real: Real, fd: int) -> Any:
    resource = lookup(fd)
    return resource.intercept("encoding", (), lambda: real(fd)) if resource.tty else None


def _get_blocking(real: Real, fd: int, /) -> Any:
    resource = lookup(fd)
    return journal.intercept(files.BLOCKING, (fd,), lambda: real(fd), lambda: resource.blocking)


def set_blocking(real: Real, fd: int, blocking: bool, /) -> None:
    """Set whether a descriptor blocks, on its resource and on the real descriptor."""
    resource = lookup(fd)
    # In a rerun our real output belongs to whoever started it.
    if not session.rerun or (resource.kind != files.TERMINAL and (fd in table or session.is_open(fd))):
        real(fd, blocking)
    if resource is not LIBRARY:
        resource.blocking = bool(blocking)


def _plain(name: str, waits: bool) -> Real:
    number = number_of if name.startswith(_TAKING_OBJECTS) else index

    def handler(real: Real, /, *args: Any, **kwargs: Any) -> Any:
        if not args and "fd" not in kwargs:
            return real(**kwargs)
        fd, args = (number(args[0]), args[1:]) if args else (number(kwargs.pop("fd")), ())
        arguments = tuple([index(value) if isinstance(value, int) else value for value in (*args, *kwargs.values())])
        if waits:
            return lookup(fd).intercept(name, arguments, lambda: _native.blocking(real, fd, *args, **kwargs))
        return lookup(fd).intercept(name, arguments, lambda: real(fd, *args, **kwargs))

    return handler


def _opening(name: str) -> Real:
    """Return the hook for a function that makes descriptors of a kind that a fork cannot simulate."""

    def handler(real: Real, /, *args: Any, **kwargs: Any) -> Any:
        def perform() -> Any:
            made = real(*args, **kwargs)
            return tuple([(fd, *terminal.traits(fd)) for fd in (made if type(made) is tuple else (made,))])

        def simulate() -> Any:
            journal.inconclusive(f"the fork calls os.{name}, which only a replay can follow")

        made = journal.intercept(
            files.name(files.DEVICE, name), (), perform, simulate, lambda made: [occupy(row[0]) for row in made]
        )
        for fd, tty, seekable, block_size in made:
            table[adopt(fd, Stream(f"{name} {fd}", files.DEVICE, tty, seekable))].block_size = block_size
        return tuple([row[0] for row in made]) if len(made) > 1 else made[0][0]

    return handler


def _login_tty(real: Real, fd: int, /) -> None:
    resource = lookup(fd)
    journal.intercept(files.TERMINAL_LOGIN, (fd,), lambda: real(fd), lambda: None)
    for number in range(3):
        adopt(number, resource)
    if fd > 2:
        release(fd)
        if session.rerun:
            close(fd)


def _memfd_create(real: Real, name: Any, flags: int = 1) -> int:
    name = location.spelled(name)
    return open_anonymous("/memfd:" + location.decode(name), lambda: real(name, flags))


def install(posix: Any) -> None:
    """Hook the descriptor and pipe functions of `posix`."""
    handlers: dict[str, Real] = {
        "open": _open,
        "close": _close,
        "closerange": _closerange,
        "dup": _dup,
        "dup2": _dup2,
        "readinto": lambda real, fd, buffer: _readv(real, fd, [buffer]),
        "readv": _readv,
        "pread": lambda real, fd, length, offset: read_at(fd, index(length), index(offset)),
        "preadv": _preadv,
        "write": _write,
        "writev": lambda real, fd, buffers: lookup(fd).write(fd, _gather(buffers)),
        "pwrite": lambda real, fd, data, offset: write_at(fd, as_bytes(data), index(offset)),
        "pwritev": lambda real, fd, buffers, offset, flags=0: write_at(fd, _gather(buffers), index(offset)),
        "lseek": lambda real, fd, offset, whence: lookup(fd).seek(fd, index(offset), index(whence)),
        "sendfile": _sendfile,
        "copy_file_range": _copy_range,
        "splice": _copy_range,
        "fstat": fstat,
        "fstatvfs": lambda real, fd: posix.statvfs_result(
            lookup(fd).intercept("fstatvfs", (), lambda: volume(real(fd)))
        ),
        "isatty": _isatty,
        "get_terminal_size": _terminal_size,
        "device_encoding": _device_encoding,
        "get_blocking": _get_blocking,
        "set_blocking": set_blocking,
        "login_tty": _login_tty,
        "memfd_create": _memfd_create,
        **{name: _plain(name, name in _WAITING) for name in _PLAIN + _WAITING},
        **{name: _opening(name) for name in _OPENING},
    }
    hooks.swap_all(posix, handlers)
    journal.swap(posix, "read", _read, "read", table)
    pipes.install(posix)


def volume(status: Any) -> tuple[int, ...]:
    """Return the result of `statvfs` as plain data."""
    return (*status, status.f_fsid)
