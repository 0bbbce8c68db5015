"""The names and shapes of the inputs that come from files, pipes, devices and the terminal (see docs/format.md).

An input's name is `kind.operation`. The operations that are named here are those that some reader looks for. The rest
take the name of the `os` function that they stand for, through `name`.
"""

from __future__ import annotations

from replaytrace.wire.records import Record
from replaytrace.wire.status import Status

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FILE, PIPE, STDIN, DEVICE, TERMINAL, OUTPUT = "file", "pipe", "stdin", "device", "terminal", "output"
PREFIX = "file."

OPEN, READ, PREAD, WRITE, PWRITE, SEEK = (
    "file.open",
    "file.read",
    "file.pread",
    "file.write",
    "file.pwrite",
    "file.seek",
)
GETCWD, CHDIR = "file.getcwd", "file.chdir"
LISTINGS = ("file.listdir", "file.scandir")
CHECKS = ("file.stat", "file.lstat", "file.fstat", *LISTINGS)
READS, WRITES = (READ, PREAD), (WRITE, PWRITE)
CHANGES = ("file.mkdir", "file.unlink", "file.rmdir", "file.rename", "file.truncate", "file.symlink", "file.link")

PIPE_OPEN, PIPE_READ, PIPE_WRITE, PIPE_FSTAT = "pipe.open", "pipe.read", "pipe.write", "pipe.fstat"
STDIN_READ = "stdin.read"
OUTPUT_WRITE, OUTPUT_CHILDREN = OUTPUTS = "output.write", "output.children"
TERMINAL_SEEK, TERMINAL_LOGIN = "terminal.seek", "terminal.login"
CLOSE, DUP, DUP2, ISATTY = "descriptor.close", "descriptor.dup", "descriptor.dup2", "descriptor.isatty"
BLOCKING, FCNTL, IOCTL = "descriptor.blocking", "descriptor.fcntl", "descriptor.ioctl"
MEMORY_SENT, MEMORY_RECEIVED, MEMORY_PAGES = "memory.told", "memory.heard", "memory.pages"

ANONYMOUS = 0o20000000  # in the flags of an open: the file has no name (it sets O_TMPFILE apart from O_DIRECTORY)

Stored = bytes | str
"""Content as the log holds it: the bytes themselves, or the name of a blob."""


class Opened(Record):
    """The result of `file.open`. `snapshot` is the whole content, or None if the file was too large to store."""

    fd: int
    status: Status
    snapshot: Stored | None
    existed: bool
    tty: bool


def name(kind: str, operation: str) -> str:
    """Return the name of the input for that operation on that kind of thing."""
    return f"{kind}.{operation}"


def operation_of(input_name: str) -> str:
    """Return an input's name without its kind."""
    return input_name.partition(".")[2]


def path_of(key: Any) -> str:
    """Return the absolute path in the key of a `file` input, or the label in that of a pipe or a device."""
    path: str = key[0]
    return path


def serial_of(key: Any) -> int:
    """Return which open file an input is about: n stands for the n-th `file.open` that succeeded."""
    serial: int = key[1]
    return serial
