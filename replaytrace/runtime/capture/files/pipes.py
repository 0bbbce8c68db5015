"""Hooks pipes. In a fork, a pipe within the process is a buffer, and one to a child goes to the child's simulator."""

from __future__ import annotations

from errno import EAGAIN, EBADF, EPIPE
from posix import O_CLOEXEC, O_NONBLOCK

from replaytrace.runtime import _native
from replaytrace.runtime.capture import simulators
from replaytrace.runtime.capture.files.streams import Stream, wait_as_child_did
from replaytrace.runtime.core import hooks, journal, scheduler, session
from replaytrace.runtime.core.descriptors import adopt, error, occupy, placeholder
from replaytrace.wire import files
from replaytrace.wire.status import FIFO

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_made = 0
by_label: dict[str, Pipe] = {}
"""In a rerun, every pipe made so far."""

has_children = False
before_send: list[Callable[[], None]] = []
after_receive: list[Callable[[], None]] = []
"""Called before this process lets another go on, and after it has waited for one. Shared memory is logged there."""


class Pipe:
    """The state that the two ends of a pipe share. `held` and `written` are kept only in a rerun."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.has_reader = self.has_writer = True
        self.held = bytearray()
        self.written = 0
        self.inherited = False
        """Whether this process is a child of `os.fork` that got the pipe from its parent, which may hold it open."""


class End(Stream):
    """The reading or the writing end of a pipe."""

    def __init__(self, pipe: Pipe, writing: bool, blocking: bool) -> None:
        super().__init__(pipe.label, files.PIPE)
        self.pipe = pipe
        self.writing = writing
        self.blocking = blocking

    def read(self, fd: int, size: int) -> bytes:
        data = super().read(fd, size)
        if session.rerun:
            del self.pipe.held[: len(data)]
        for callback in after_receive:
            callback()
        return data

    def write(self, fd: int, data: bytes) -> int:
        for callback in before_send:
            callback()
        count = super().write(fd, data)
        if session.rerun:
            self.pipe.written += count
            if self.pipe.has_reader:
                self.pipe.held += data[:count]
        return count

    def feed(self, data: bytes) -> None:
        self.pipe.held += data

    def close(self) -> None:
        if self.writing:
            self.pipe.has_writer = False
        else:
            self.pipe.has_reader = False

    def readable(self) -> bool:
        if self.writing:
            return False
        far_end = simulators.children.get().far_end(self.label)
        return far_end.readable() if far_end else bool(self.pipe.held) or not self.pipe.has_writer

    def writable(self) -> bool:
        return self.writing

    def simulate_read(self, size: int) -> bytes:
        if self.writing:
            raise error(EBADF)
        if self.pipe.inherited and self.blocking and simulators.children.get().is_used_up(self.label):
            wait_as_child_did()
        if size and not self.readable():
            if not self.blocking:
                raise error(EAGAIN)
            scheduler.wait(self.readable, None, real_time=journal.live)
        far_end = simulators.children.get().far_end(self.label)
        return far_end.read(size) if far_end else bytes(self.pipe.held[:size])

    def _simulate_write(self, data: bytes) -> int:
        if not self.writing:
            raise error(EBADF)
        far_end = simulators.children.get().far_end(self.label)
        if far_end:
            return far_end.write(data)
        if not self.pipe.has_reader and not self.pipe.inherited:
            raise error(EPIPE)
        return len(data)

    def intercept(
        self, operation: str, arguments: tuple[Any, ...], perform: Callable[[], Any], sent: Any = None
    ) -> Any:
        if operation != "fstat":
            return super().intercept(operation, arguments, perform, sent)
        status = (FIFO | 0o600, 1, 1, 1, 0, 0, 0, 0, 0, 0, 4096, 0, 0)
        return journal.intercept(files.PIPE_FSTAT, (self.label,), perform, lambda: status)


def open_pipe(perform: Callable[[], Any], flags: int) -> tuple[int, int]:
    """Make a pipe as an input, and return its two descriptors. `perform` makes the real one."""
    global _made

    def apply_on_replay(ends: tuple[int, int]) -> None:
        for fd in ends:
            occupy(fd, None, not flags & O_CLOEXEC)

    reading, writing = journal.intercept(
        files.PIPE_OPEN, (flags,), perform, lambda: (placeholder(), placeholder()), apply_on_replay
    )
    _made += 1
    pipe = Pipe(f"pipe {_made}")
    blocking = not flags & O_NONBLOCK
    if session.rerun:
        by_label[pipe.label] = pipe
    return adopt(reading, End(pipe, False, blocking)), adopt(writing, End(pipe, True, blocking))


def install(posix: Any) -> None:
    """Hook `pipe` and `pipe2`."""
    _native.swap(posix, "pipe", lambda real: open_pipe(real, O_CLOEXEC))
    hooks.swap_all(posix, {"pipe2": lambda real, flags: open_pipe(lambda: real(flags), flags)})
