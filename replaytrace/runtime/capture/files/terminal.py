"""Records the descriptors that a process inherits, above all its standard streams, and restores them in a rerun."""

from __future__ import annotations

import _io
import sys
from errno import EINTR
from posix import close, dup, fstat, get_inheritable, isatty, listdir, lseek, pipe, write
from time import time_ns

from replaytrace.runtime import _native, _objects
from replaytrace.runtime.capture.files.streams import Stream
from replaytrace.runtime.core import journal, session
from replaytrace.runtime.core.descriptors import Resource, adopt, occupy, placeholder, table
from replaytrace.wire import files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_NAMES = ("stdin", "stdout", "stderr")

before_write: list[Callable[[], None]] = []
"""Called before each write to the terminal, so that what children wrote earlier is logged earlier."""
_echoes: dict[int, int] = {}


class Terminal(Resource):
    """The standard output or error that the process started with, under whatever number it has now."""

    kind = files.TERMINAL

    def __init__(self, stream: int, tty: bool, seekable: bool) -> None:
        self.label = _NAMES[stream]
        self.stream = stream
        self.tty = tty
        self.seekable = seekable
        self.copy: Callable[[int, bytes], None] | None = None
        """In a recorded child: passes each write on to the parent."""
        self.detour: int | None = None
        """Where the real stream is while a child's pipe stands in its place."""

    def write(self, fd: int, data: bytes) -> int:
        fd = fd if self.detour is None else self.detour
        for callback in before_write:
            callback()
        # No other thread runs meanwhile: it could only wait for the lock of sys.stdout, and the reader is outside.
        count: int = journal.intercept(
            files.OUTPUT_WRITE, self.stream, lambda: write(fd, data), lambda: len(data), None, data
        )
        if session.rerun:
            echo(self.stream, data[:count])
        elif self.copy:
            self.copy(self.stream, data[:count])
        return count

    def intercept(
        self, operation: str, arguments: tuple[Any, ...], perform: Callable[[], Any], sent: Any = None
    ) -> Any:
        if operation != "seek":
            return super().intercept(operation, arguments, perform, sent)
        return journal.intercept(files.TERMINAL_SEEK, (self.label, *arguments), perform, lambda: 0)


def echo(stream: int, data: bytes) -> None:
    """In a rerun, show the program's output to whoever started it, if they asked to see it."""
    while data and session.echo and stream in _echoes:
        try:
            data = data[write(_echoes[stream], data) :]
        except OSError as problem:
            if problem.errno != EINTR:
                del _echoes[stream]  # the reader has gone, which is no reason for the rerun to differ


def traits(fd: int) -> tuple[bool, bool, int]:
    """Return whether a descriptor is a terminal, whether it can seek, and its block size."""
    block_size = fstat(fd).st_blksize
    try:
        lseek(fd, 0, 1)
    except OSError:
        return isatty(fd), False, block_size
    return isatty(fd), True, block_size


def open_numbers() -> list[int]:
    """Return the program's open descriptors, without the runtime's own."""
    try:
        listed = [int(name) for name in listdir("/proc/self/fd" if sys.platform == "linux" else "/dev/fd")]
    except OSError:
        listed = list(range(256))
    return sorted([fd for fd in listed if fd not in session.own_descriptors and session.is_open(fd)])


def _settings(stream: Any) -> tuple[Any, ...] | None:
    if type(stream) is not _io.TextIOWrapper:
        return None
    buffered = type(stream.buffer) is not _io.FileIO
    return (stream.encoding, stream.errors, stream.line_buffering, stream.write_through, buffered)


def describe() -> dict[str, Any]:
    """Describe the inherited descriptors and the standard streams, for the `start` annotation."""
    return {
        "open": [(fd, *traits(fd)) for fd in open_numbers() if fd < 3 or get_inheritable(fd)],
        "streams": [_settings(getattr(sys, f"__{name}__")) for name in _NAMES],
        "time": time_ns(),
    }


def _rebuild(fd: int, settings: tuple[Any, ...], seekable: bool, block_size: int) -> Any:
    """Make a standard stream that buffers as the recorded one did. A stand-in descriptor makes it seekable or not."""
    encoding, errors, line_buffering, write_through, buffered = settings
    real = dup(fd)
    if seekable:
        occupy(fd, placeholder())
    else:
        reading, writing = pipe()
        close(writing)
        occupy(fd, reading)
    raw = _io.FileIO(fd, "wb" if fd else "rb", closefd=False)
    raw.name = f"<{_NAMES[fd]}>"
    _objects.set_block_size(raw, _io.FileIO, block_size)
    if sys.version_info >= (3, 14):
        block_size = max(min(block_size, 8 << 20), _io.DEFAULT_BUFFER_SIZE)
    buffer: Any = (_io.BufferedWriter if fd else _io.BufferedReader)(raw, block_size) if buffered else raw
    stream: Any = _io.TextIOWrapper(buffer, encoding, errors, "\n", line_buffering, write_through)
    stream.mode = "w" if fd else "r"
    occupy(fd, real, True)
    return stream


def _restore(inherited: dict[str, Any]) -> None:
    recorded = {fd: rest for fd, *rest in inherited["open"]}
    for stream in (1, 2):
        if session.echo and session.is_open(stream):
            _echoes[stream] = session.keep_descriptor(dup(stream))
    for fd in recorded:
        if fd not in (1, 2) or not session.is_open(fd):
            occupy(fd, None, True)
    for fd, (name, settings) in enumerate(zip(_NAMES, inherited["streams"], strict=True)):
        rebuilt = _rebuild(fd, settings, *recorded[fd][1:]) if settings and fd in recorded else None
        setattr(sys, name, rebuilt)
        setattr(sys, f"__{name}__", rebuilt)


def _input(real: Callable[..., Any], prompt: object = "", /) -> Any:
    """Hook `input`, which on a terminal reads through the C library or readline instead of `sys.stdin`."""
    typed, shown = table.get(0), table.get(1)
    if not (
        typed and typed.tty and isinstance(shown, Terminal) and shown.tty and _is(sys.stdin, 0) and _is(sys.stdout, 1)
    ):
        return _native.call_original(real, prompt)
    text = _native.call_program(str, prompt)
    for stream in (sys.stderr, sys.stdout):
        if stream is not None:
            _native.call_program(stream.flush)

    def perform() -> bytes:
        try:
            line: str = _native.blocking(real, text)
        except EOFError:
            return b""
        return line.encode("utf-8", "surrogateescape") + b"\n"

    data = text.encode("utf-8", "surrogateescape")
    if data:
        journal.intercept(files.OUTPUT_WRITE, 1, lambda: len(data), lambda: len(data), None, data)
        echo(1, data)
    assert isinstance(typed, Stream)
    line = journal.intercept(typed.read_name, (typed.label, 1 << 20), perform, lambda: typed.simulate_read(1 << 20))
    if not line:
        raise EOFError
    return line.removesuffix(b"\n").decode("utf-8", "surrogateescape")


def _is(stream: Any, fd: int) -> bool:
    return type(stream) is _io.TextIOWrapper and stream in (sys.__stdin__, sys.__stdout__) and stream.fileno() == fd


def install() -> None:
    """Enter the inherited descriptors in the table. A rerun first recreates them."""
    inherited = session.start["descriptors"]
    if session.rerun:
        _restore(inherited)
    for fd, tty, seekable, block_size in inherited["open"]:
        resource: Resource
        if fd in (1, 2):
            resource = Terminal(fd, tty, seekable)
        else:
            resource = (
                Stream(f"descriptor {fd}", files.PIPE, tty, seekable)
                if fd
                else Stream("stdin", files.STDIN, tty, seekable)
            )
        resource.block_size = block_size
        adopt(fd, resource)
    if any(resource.tty for resource in table.values()):
        _native.swap(sys.modules["builtins"], "input", _input)
