"""The names and shapes of the inputs that come from child processes and their semaphores (see docs/format.md)."""

from __future__ import annotations

from replaytrace.wire.records import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PROCESS = "process"
SPAWN, SYSTEM, FORK = STARTS = "process.spawn", "process.system", "process.fork"
WAIT, KILL, WATCH = "process.wait", "process.kill", "process.watch"
EXEC, EXEC_FAILURE = "process.exec", "process.exec_failure"
SEMAPHORE_OPEN, SEMAPHORE_VALUE = "semaphore.open", "semaphore.value"
SEMAPHORE_ACQUIRE, SEMAPHORE_RELEASE = "semaphore.acquire", "semaphore.release"


class Launch(Record):
    """The key of `process.spawn`, whose command is a tuple of words, and of `process.system`, whose command is text."""

    command: tuple[str, ...] | str
    cwd: str


class Started(Record):
    """The result of starting a child. For `process.system`, `pid` holds the wait status instead.

    `log` names the child's own log, if it has one. `given` lists what the child inherited: pipes by their labels, and
    open files by their serial numbers.
    """

    pid: int
    log: str | None
    given: tuple[str | int, ...]


class WaitKey(Record):
    """The key of `process.wait`. `function` is `waitpid`, `wait4` or `waitid`."""

    function: str
    pid: int
    options: int


class Waited(Record):
    """The result of `process.wait`. `pid` is 0 if no child had ended, and `extra` is the usage or the `siginfo`."""

    pid: int
    status: int
    extra: object


class KillKey(Record):
    """The key of `process.kill`. A negative `pid` is a process group."""

    pid: int
    signal: int


def started(result: Any) -> Started:
    """Name the fields of a start's result. That of `process.fork` has a fourth: the terminal's descriptor, or -1."""
    return Started(*result[:3])


def fork_warning(result: Any) -> str:
    """Return the fifth field of `process.fork`: the interpreter's warning about threads, or "". Format 1 lacks it."""
    return "".join(result[4:])


def command_text(name: str, key: Any) -> str:
    """Return the command of a start, for a message."""
    command = "os.fork()" if name == FORK else Launch(*key).command
    return command if isinstance(command, str) else " ".join(command)
