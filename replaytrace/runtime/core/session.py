"""The traced process's own state: which log it writes, what it was asked to do, and how it ends or splits."""

from __future__ import annotations

import sys
from errno import EBADF
from posix import _exit, close, dup2, fstat, getpid, sysconf, urandom, write
from posixpath import realpath
from time import monotonic_ns, process_time_ns, time_ns

from replaytrace.runtime import _native
from replaytrace.runtime.core import blobs, command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any, NoReturn

    from replaytrace.wire.annotation import Start, StopReason
    from replaytrace.wire.job import Job, Recorded

STOPPED = 70  # the exit code of a rerun that we ended
INHERITED = ("folder", "detail", "include", "exclude", "max_size", "keep_newest", "chaos", "input_functions", "debug")

job: Job = {}
start: Start = {}  # the start annotation; in a rerun, the recorded one
folder = ""
process = ""  # the log being written
name = ""  # the process as it was first recorded, after which its children are named
pid = 0  # as the program knows it
scratch = ""
events_file = ""  # in a rerun: the recorded events of this process
input_names: set[str] = set()  # and the names of the inputs among them
rerun = False
echo = False
sources: dict[str, str] = {}  # file -> blob, as recorded
replaced_sources: dict[str, bytes] = {}
native_calls: list[tuple[Any, ...]] = []  # in a rerun: the recorded `native` annotations of this process
dependencies: dict[int, Any] = {}  # and by input id, what each call of a declared function depended on
own_descriptors: set[int] = set()

on_code: list[Callable[[CodeType], object]] = []
on_exit: list[Callable[[], object]] = []
on_stop: list[Callable[[], object]] = []  # the runtime is about to end a rerun
on_log: list[Callable[[], object]] = []  # a new log has been opened after os.fork
on_child: list[Callable[[], object]] = []
before_checkpoint: list[Callable[[], object]] = []
on_checkpoint: list[Callable[[], object]] = []

# In a rerun: the recorded processes still to replay, each an os.fork child of the one before it.
ancestors: list[Recorded] = []

_children = 0
_time_ns, _process_time_ns = _native.pinned(time_ns), _native.pinned(process_time_ns)
_uncounted_ns = 0
_executable = realpath(sys.executable)


def configure(given: Job) -> None:
    """Take in the job."""
    global folder, name, scratch, rerun
    job.update(given)
    folder, name, scratch, rerun = job["folder"], job["name"], job.get("scratch", ""), "ancestors" in job
    blobs.folders[:] = [f"{place}/blobs" for place in (folder, job.get("parent")) if place]
    if rerun:
        blobs.on_missing = lambda blob: stop("damaged", f"the stored file {blob} is missing")
        blobs.elsewhere.update(job["on_disk"])
        ancestors.extend(job["ancestors"])
        start.update(ancestors[0]["start"])
        sources.update(job["sources"])
        replaced_sources.update(job["replaced_sources"])


def _open_log(called: str, keep_steps: bool, from_zero: bool) -> None:
    global process
    process = called
    prefix = blobs.encode_path(f"{folder}/{called}")
    _native.keep_newest(job.get("keep_newest", 0))
    _native.open_log(prefix, job["max_size"], keep_steps, from_zero)


def begin_log(facts: Start) -> None:
    """Open this process's log. In a rerun, the recorded facts stand and the recorded events are replayed."""
    global pid, echo, events_file, input_names, native_calls, dependencies
    if not rerun:
        facts = {**facts, "name": name, "pid": getpid(), "clock": (_time_ns(), monotonic_ns())}
        _open_log(name, True, True)
    else:
        recorded = ancestors.pop(0)
        echo = job["echo"] and not ancestors
        facts = recorded["start"].copy()
        called = "parent-of-" * len(ancestors) + "main"
        if "forked_from" in facts:
            facts["forked_from"] = "parent-of-" + called
        events_file, native_calls = recorded["events"], recorded["native"]
        dependencies = dict(recorded["declared"])
        _open_log(called, job["keep_steps"] and not ancestors, True)
        _native.share_chunks(b"" if ancestors else job["parent_chunks"])
        input_names = recorded["input_names"]
        _native.follow(blobs.encode_path(events_file), blobs.read_file(recorded["identities"]))
    pid = facts["pid"]
    start.update(facts)
    _native.annotate("start", {**facts, "detail": job["detail"]})


def recorded_since(version: int) -> bool:
    """Return whether the run was first recorded in that format version or a later one.

    Hook a new kind of input only if so: an older recording lacks that input, and its replay would drift.
    """
    return start.get("format", 1) >= version


def report(data: object) -> None:
    """Log an action's answer, for the engine to read."""
    _native.annotate("report", data)


def doubt(kind: str, text: str, withdrawn: bool = False) -> None:
    """Log a doubt against this fork's verdict, or withdraw it: a short name for its kind, and a whole sentence."""
    _native.annotate("doubt", {"kind": kind, "text": text, "withdrawn": withdrawn})


def stop(reason: StopReason, message: str, **details: str) -> NoReturn:
    """End a rerun at once, and log why."""
    while on_stop:
        on_stop.pop(0)()
    _native.annotate("stop", {"reason": reason, "message": message, **details})
    _exit(STOPPED)


def warn(message: str) -> None:
    """Print a warning for the user while recording."""
    if not rerun:
        write(2, f"replaytrace: {message}\n".encode(errors="backslashreplace"))


def finish() -> None:
    """Run the `on_exit` callbacks. This is the last moment at which Python code can run."""
    while on_exit:
        on_exit.pop(0)()


def before_exec() -> None:
    """Annotate an exec. The log stays open: the tail keeps what was written, and the exec may fail."""
    _native.annotate("exec", None)


def keep_descriptor(fd: int) -> int:
    """Move one of the runtime's descriptors out of the program's way."""
    number = min(sysconf("SC_OPEN_MAX"), 1024) - 1
    while number in own_descriptors or is_open(number):
        number -= 1
    dup2(fd, number, inheritable=False)
    close(fd)
    own_descriptors.add(number)
    return number


def is_open(fd: int) -> bool:
    """Whether a real descriptor has this number."""
    try:
        fstat(fd)
    except OSError as problem:
        return problem.errno != EBADF
    return True


def checkpoint(called: str) -> int:
    """Copy a rerun with `os.fork`. The program's at-fork handlers do not run, because it must not notice."""
    global echo
    for callback in before_checkpoint:
        callback()
    child = _native.fork()
    if child < 0:
        raise OSError("cannot fork the replay")
    if child == 0:
        _native.die_with_parent()
        echo = False
        _open_log(called, False, False)
        _native.annotate("start", start)
        _native.intercept()
        for callback in on_log + on_checkpoint:
            callback()
    return child


def resume(given: Job, elapsed: int) -> bool:
    """In a copy of a checkpoint, take on a job of its own, and go on with the log in that job's folder."""
    global folder, scratch
    job.update(given)
    folder, scratch = job["folder"], job["scratch"]
    replaced_sources.update(job["replaced_sources"])
    blobs.folders.insert(0, f"{folder}/blobs")
    prefix = blobs.encode_path(f"{folder}/{process}")
    _native.intercept()
    return _native.resume_log(prefix, job["keep_steps"], elapsed) == 0


def processor_time() -> int:
    """Return the nanoseconds of work so far. They go on through a checkpoint, and leave out the making of it."""
    return _process_time_ns() - _uncounted_ns


def set_processor_time(nanoseconds: int) -> None:
    """Have `processor_time` go on from this reading."""
    global _uncounted_ns
    _uncounted_ns = _process_time_ns() - nanoseconds


def child_name() -> str:
    """Return the name of the next child's log."""
    global _children
    _children += 1
    return f"{name}.{_children}"


def child_command(child: str, argv: list[str], environ: dict[str, str]) -> tuple[list[str], dict[str, str]] | None:
    """Return the command and environment that record a child, or None if `argv[0]` does not run this Python."""
    if realpath(argv[0]) != _executable:
        argv = [*(_interpreter_of(argv[0]) or ["?"]), *argv]
    if realpath(argv[0]) != _executable or command.Command(argv[1:]).kind is None or command.BOOT in argv:
        return None
    inherited: Any = {key: value for key, value in job.items() if key in INHERITED}
    return command.recording_command(argv[0], argv[1:], environ, inherited | {"name": child}, urandom(4))


def _interpreter_of(path: str) -> list[str] | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return command.interpreter_of(file.read(1024))
    except OSError:
        return None


def leads_to(child: str) -> bool:
    """Whether this rerun must go on in that `os.fork` child to reach its target process."""
    return bool(ancestors) and ancestors[0]["start"]["name"] == child


def become_child(child: str) -> None:
    """In the child of `os.fork`, leave the log of the parent and begin a new one."""
    global name, _children
    parent, name, _children = process, child, 0
    if not rerun:
        _native.set_mode(0)
    begin_log({"forked_from": parent})
    _native.intercept()
    for callback in on_log + on_child:
        callback()
