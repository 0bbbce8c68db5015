"""Records what children write to the standard output and error that they inherit.

The output is collected in a side file in the recording, one for each real stream. A recorded child appends to that
file itself. Any other child writes to a pipe that leads to a relay, unless the stream is a terminal, which the child
could tell from a pipe. The parent logs what is new before each of its own writes, after a wait, and at its end.
"""

from __future__ import annotations

import sys
from posix import (
    O_APPEND,
    O_CLOEXEC,
    O_CREAT,
    O_RDWR,
    close,
    dup,
    dup2,
    fstat,
    get_inheritable,
    pipe,
    pread,
    set_blocking,
    unlink,
    write,
)
from posix import open as open_real

from replaytrace.runtime import _objects
from replaytrace.runtime.capture import simulators
from replaytrace.runtime.capture.files import terminal
from replaytrace.runtime.capture.files.location import encode
from replaytrace.runtime.capture.files.terminal import Terminal
from replaytrace.runtime.capture.processes import relay
from replaytrace.runtime.core import journal, session
from replaytrace.runtime.core.descriptors import table
from replaytrace.wire import files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_PYTHON = sys.executable


class SideFile:
    """The side file of one real stream, and the relay that feeds it."""

    def __init__(self, path: str, flags: int) -> None:
        self.path = path
        self.created = bool(flags)
        self.fd = session.keep_descriptor(open_real(path, O_RDWR | O_APPEND | O_CLOEXEC | flags, 0o600))
        self.offset = fstat(self.fd).st_size
        self.relay: tuple[int, int, int, int] | None = None

    def append(self, stream: int, data: bytes) -> None:
        """Add one write of this process to the file."""
        try:  # noqa: SIM105 - contextlib is not ours to import
            write(self.fd, relay.entry(session.process, stream, data))
        except OSError:
            pass  # a full disk must not harm the program

    def pipe(self, fd: int, stream: int) -> int:
        """Return the writing end of the relay's pipe, starting the relay if need be."""
        if self.relay is None:
            reading, writing, real = map(session.keep_descriptor, (*pipe(), dup(fd)))
            set_blocking(reading, False)
            command = [_PYTHON, "-IS", relay.__file__, session.process + ".0", str(stream)]
            _objects.spawn_detached([*map(encode, command)], real, self.fd, reading)
            self.relay = (reading, writing, real, stream)
        return self.relay[1]

    def read_new(self) -> list[tuple[int, bytes]]:
        """Return what this process's descendants have written since the last call, as pairs of stream and bytes."""
        if self.relay:
            reading, _, real, stream = self.relay
            try:  # noqa: SIM105 - contextlib is not ours to import
                relay.drain(reading, real, self.fd, session.process + ".0", stream)
            except OSError:
                pass  # the program will meet the broken stream by itself
        data = pread(self.fd, fstat(self.fd).st_size - self.offset, self.offset)
        ours, start, found = session.process.encode() + b".", 0, []
        while start + relay.HEADER <= len(data):
            body = start + relay.HEADER + int.from_bytes(data[start + 4 : start + 7], "little")
            end = body + int.from_bytes(data[start : start + 4], "little")
            if end > len(data):
                break
            if data.startswith(ours, start + relay.HEADER, body):
                found.append((data[start + 7], data[body:end]))
            start = end
        self.offset += start
        return found


_sides: dict[str, SideFile] = {}
_delivered = 0


def _terminals() -> list[tuple[int, Terminal]]:
    return [(fd, resource) for fd, resource in sorted(table.items()) if type(resource) is Terminal]


def _side(fd: int, create: bool) -> SideFile | None:
    status = fstat(fd)
    path = f"{session.folder}/.output-{status.st_dev}-{status.st_ino}"
    for flags in (0, O_CREAT) if create else (0,):
        try:
            return _sides.get(path) or _sides.setdefault(path, SideFile(path, flags))
        except OSError:
            continue
    return None


def prepare() -> None:
    """Create the side files. Call this while recording, before a recorded child starts."""
    for fd, resource in _terminals():
        if resource.detour is None:
            _side(fd, True)


def relayed(start: Callable[[], Any]) -> Any:
    """While recording, start an unrecorded child while the relay's pipes stand in for the real streams."""
    moved = []
    try:
        for fd, resource in _terminals():
            side = None if resource.tty or resource.detour is not None else _side(fd, True)
            if side:
                moved.append((fd, resource, side.pipe(fd, resource.stream), session.keep_descriptor(dup(fd))))
    except OSError:
        pass  # no processes or descriptors left: the child's output then goes unrecorded
    for fd, resource, substitute, real in moved:
        dup2(substitute, fd, get_inheritable(fd))
        resource.detour = real
    try:
        return start()
    finally:
        for fd, resource, _, real in moved:
            dup2(real, fd, get_inheritable(fd))
            resource.detour = None
            session.own_descriptors.discard(real)
            close(real)


def watch() -> None:
    """Begin to collect children's output. Call this after a child has started, in a rerun too."""
    if collect not in terminal.before_write:
        terminal.before_write.append(collect)


def collect(everything: bool = False) -> None:
    """Log the children's new output as an input. `everything` is true at the process's end."""
    global _delivered
    if collect not in terminal.before_write:
        return

    def perform() -> tuple[tuple[int, bytes], ...]:
        return tuple([part for side in _sides.values() for part in side.read_new()])

    def simulate() -> tuple[tuple[int, bytes], ...]:
        return tuple(simulators.children.get().output(everything)[_delivered:])

    for stream, data in journal.intercept(files.OUTPUT_CHILDREN, (), perform, simulate):
        _delivered += 1
        terminal.echo(stream, data)


def _attach() -> None:
    for fd, resource in _terminals():
        if side := _side(fd, False):
            resource.copy = side.append


def become_child() -> None:
    """Drop the parent's side files in the child of `os.fork`, which has no children yet."""
    terminal.before_write.clear()
    for side in _sides.values():
        for fd in (side.fd, *(side.relay or ())[:3]):
            session.own_descriptors.discard(fd)
            close(fd)
    _sides.clear()
    if not session.rerun:
        _attach()


def _finish() -> None:
    collect(True)
    for side in _sides.values():
        if side.created:
            try:  # noqa: SIM105 - contextlib is not ours to import
                unlink(side.path)
            except OSError:
                pass


def install() -> None:
    """Collect output at exit, and in a recorded child copy each write to the parent's side file."""
    session.on_exit.append(_finish)
    if not session.rerun and session.process != "main":
        _attach()
