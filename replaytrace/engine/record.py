"""Runs a program under the recorder. It is on the path of every recorded start, so it imports little."""

from __future__ import annotations

import os
import sys
import time

from replaytrace.engine.debug import debug_request
from replaytrace.engine.programs import resolve
from replaytrace.engine.supervise import Supervised
from replaytrace.errors import ReplaytraceError
from replaytrace.log.meta import write_meta
from replaytrace.log.places import new_folder
from replaytrace.runtime.core.command import recording_command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from replaytrace.log.finalize import Finalizer
    from replaytrace.wire.job import Job

MAX_SIZE = 4 << 30  # of one process's log before compression
TIMED_OUT = 124  # as timeout(1) has it


class Recorded:
    """`exit_code` is negative for a signal. `problem` says why the recording stops early, if it does."""

    def __init__(self, folder: str, exit_code: int, timed_out: bool, interrupted: bool, problem: str | None) -> None:
        from replaytrace.log.chunks import END, STEPS, processes, read_chunks

        self.interrupted = interrupted
        self.folder, self.exit_code, self.timed_out, self.problem = folder, exit_code, timed_out, problem
        chunks = read_chunks(folder)
        self.complete = any(chunk.stream == END for chunk in chunks)
        self.processes = len(processes(folder))
        if not self.complete and exit_code:
            from replaytrace.log.trace import Trace

            self.complete = Trace(folder).shut_down
        self.steps = max((chunk.end_step for chunk in chunks if chunk.stream == STEPS), default=0)
        self.first_step = min((chunk.first_step for chunk in chunks if chunk.stream == STEPS), default=0)
        self.steps_run = max((chunk.end_step for chunk in chunks), default=0)

    @property
    def status(self) -> int:
        """The exit code as a shell gives it."""
        return TIMED_OUT if self.timed_out else self.exit_code if self.exit_code >= 0 else 128 - self.exit_code


def describe(folder: str, command: list[str], executable: str, detail: str, tags: Iterable[str]) -> dict[str, Any]:
    """A new recording's meta.json."""
    return {
        "id": os.path.basename(folder),
        "created": time.time(),
        "command": command,
        "cwd": os.getcwd(),
        "python": ".".join(map(str, sys.version_info[:3])),
        "executable": executable,
        "detail": detail,
        "tags": list(tags),
    }


def record(
    command: Iterable[str],
    *,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    detail: str = "blocks",
    include: Iterable[str] = (),
    exclude: Iterable[str] = (),
    timeout: float | None = None,
    max_size: int | None = None,
    keep_steps: int | None = None,
    chaos: bool = False,
    tags: Iterable[str] = (),
    input_functions: Iterable[str] = (),
) -> Recorded:
    """Run a command under the recorder, wait for it, and finalize its recording."""
    command, input_functions = list(command), list(input_functions)
    for name in input_functions:
        if name.count(":") != 1 or not all(part.isidentifier() for part in name.replace(":", ".").split(".")):
            raise ReplaytraceError(f"An input function is named MODULE:NAME, such as shop.db:query, not {name!r}.")
    executable, called, arguments = resolve(command)
    debug = debug_request()
    folder = new_folder(output, force)
    meta = describe(folder, command, os.path.abspath(executable), detail, tags)
    if keep_steps:
        meta["keep_steps"] = keep_steps
    job: Job = {
        "folder": folder,
        "name": "main",
        "detail": detail,
        "include": [pattern(text) for text in include],
        "exclude": [pattern(text) for text in exclude],
        "max_size": max_size or MAX_SIZE,
        "keep_newest": keep_steps or 0,
        "chaos": chaos,
        "input_functions": list(input_functions),
        "debug": debug,
    }
    if called is None:
        from replaytrace.engine import launchers

        meta |= {"launcher": True, "executable": sys.executable}
        argv, environ = launchers.launcher_command(executable, arguments, job)
    else:
        job["called"] = called
        argv, environ = recording_command(executable, arguments, dict(os.environ), job, os.urandom(4))
    try:
        os.mkdir(os.path.join(folder, "blobs"))
    except FileExistsError:
        raise ReplaytraceError(f"Another recording has just begun in {folder}. Name another place with -o.") from None
    except OSError as error:
        _discard(folder)
        raise ReplaytraceError(f"Cannot write to {folder}: {error.strerror}. Name another place with -o.") from None
    began = time.monotonic()
    try:
        with Supervised(argv, environ) as program:
            finalizer = _prepare(folder, meta)
            exit_code, timed_out, interrupted = program.wait(timeout, finalizer.advance)
    except (FileNotFoundError, PermissionError) as error:
        _discard(folder)
        raise ReplaytraceError(f"Cannot run {command[0]}: {error.strerror}. Check its first line.") from None
    if called is None:
        launchers.remove_claims(folder)
    if not os.path.exists(os.path.join(folder, "main.log")):
        _discard(folder)
        if called is None:
            raise ReplaytraceError(launchers.NOTHING_RECORDED.format(command[0]))
        raise NotRecordedError(exit_code)
    outcome = {"exit_code": exit_code, "seconds": time.monotonic() - began, "timed_out": timed_out}
    from replaytrace.log.chunks import write_failure

    problem = write_failure(folder)
    finalizer.finish()
    try:
        write_meta(folder, {**meta, **outcome})
    except OSError as error:
        problem = problem or error.strerror
    return Recorded(folder, exit_code, timed_out, interrupted, problem)


def _prepare(folder: str, meta: dict[str, Any]) -> Finalizer:
    """Work that can wait until the program's interpreter is starting, on another core."""
    try:  # noqa: SIM105 - contextlib is one more import
        write_meta(folder, meta)
    except OSError:
        pass  # It is written again at the end, and a failure is reported then.
    from replaytrace.log.finalize import Finalizer

    __import__("zstandard")
    return Finalizer(folder, meta.get("keep_steps", 0), uses_queue=True)


class NotRecordedError(ReplaytraceError):
    """The interpreter ended before the recorder started, and has said why."""

    def __init__(self, exit_code: int) -> None:
        super().__init__("Nothing was recorded, for the reason given above.")
        self.exit_code = exit_code


def pattern(text: str) -> str:
    """Normalize an include or exclude pattern. A path that starts with `.` or `..` becomes absolute."""
    return os.path.abspath(text) if text in (".", "..") or text.startswith(("./", "../")) else text.rstrip("/") or text


def _discard(folder: str) -> None:
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
