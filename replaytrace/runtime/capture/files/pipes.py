"""Pipes. In a fork, one that stays in the process works as a pipe, and one that a child holds follows the recording."""

from __future__ import annotations

from errno import EAGAIN, EBADF, EPIPE
from posix import O_CLOEXEC, O_NONBLOCK

from replaytrace.runtime import _native
from replaytrace.runtime.capture.files.streams import Stream
from replaytrace.runtime.core import journal, scheduler, session
from replaytrace.runtime.core.descriptors import adopt, error, occupy, placeholder
from replaytrace.wire.status import FIFO

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

_made = 0
by_label: dict[str, Pipe] = {}
"""In a rerun, every pipe made so far."""

before_telling: list[Callable[[], None]] = []
after_hearing: list[Callable[[], None]] = []
"""Called wherever this process may pass a turn to another or get one back, for the sake of shared memory."""


def _script() -> ModuleType:
    from replaytrace.runtime.simulate import children as script

    return script


class Pipe:
    def __init__(self, label: str) -> None:
        self.label = label
        self.open_ends = {False, True}
        self.held = bytearray()
        self.written = 0


class End(Stream):
    def __init__(self, pipe: Pipe, writing: bool, blocking: bool) -> None:
        super().__init__(pipe.label, "pipe")
        self.pipe = pipe
        self.writing = writing
        self.blocking = blocking

    def read(self, fd: int, size: int) -> bytes:
        data = super().read(fd, size)
        if session.rerun:
            del self.pipe.held[: len(data)]
        for callback in after_hearing:
            callback()
        return data

    def write(self, fd: int, data: bytes) -> int:
        for callback in before_telling:
            callback()
        count = super().write(fd, data)
        if session.rerun:
            self.pipe.written += count
            if False in self.pipe.open_ends:
                self.pipe.held += data[:count]
        return count

    def feed(self, data: bytes) -> None:
        self.pipe.held += data

    def close(self) -> None:
        self.pipe.open_ends.discard(self.writing)

    def readable(self) -> bool:
        if self.writing:
            return False
        outside = _script().outside(self.pipe)
        return outside.readable() if outside else bool(self.pipe.held) or True not in self.pipe.open_ends

    def writable(self) -> bool:
        return self.writing

    def invent(self, size: int) -> bytes:
        if self.writing:
            raise error(EBADF)
        if size and not self.readable():
            if not self.blocking:
                raise error(EAGAIN)
            scheduler.wait(self.readable, None, real_time=journal.live)
        outside = _script().outside(self.pipe)
        return outside.read(size) if outside else bytes(self.pipe.held[:size])

    def _accept(self, data: bytes) -> int:
        if not self.writing:
            raise error(EBADF)
        outside = _script().outside(self.pipe)
        if outside:
            count: int = outside.write(data)
            return count
        if False not in self.pipe.open_ends:
            raise error(EPIPE)
        return len(data)

    def intercept(
        self, operation: str, arguments: tuple[Any, ...], perform: Callable[[], Any], sent: Any = None
    ) -> Any:
        if operation != "fstat":
            return super().intercept(operation, arguments, perform, sent)
        status = (FIFO | 0o600, 1, 1, 1, 0, 0, 0, 0, 0, 0, 4096, 0, 0)
        return journal.intercept("pipe.fstat", (self.label,), perform, lambda: status)


def _open_pipe(perform: Callable[[], Any], flags: int) -> tuple[int, int]:
    global _made

    def apply_on_replay(ends: tuple[int, int]) -> None:
        for fd in ends:
            occupy(fd, None, not flags & O_CLOEXEC)

    reading, writing = journal.intercept(
        "pipe.open", (flags,), perform, lambda: (placeholder(), placeholder()), apply_on_replay
    )
    _made += 1
    pipe = Pipe(f"pipe {_made}")
    blocking = not flags & O_NONBLOCK
    if session.rerun:
        by_label[pipe.label] = pipe
    return adopt(reading, End(pipe, False, blocking)), adopt(writing, End(pipe, True, blocking))


def install(posix: Any) -> None:
    _native.swap(posix, "pipe", lambda real: _open_pipe(real, O_CLOEXEC))
    if hasattr(posix, "pipe2"):
        _native.swap(posix, "pipe2", lambda real, flags: _open_pipe(lambda: real(flags), flags))
