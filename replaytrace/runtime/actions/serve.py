"""Parks checkpoints along a replay, and turns a copy of one into the rerun that a client asks for.

`wire/checkpoints.py` describes the exchange, and `engine/checkpoints/` has the other side.
"""

from __future__ import annotations

import marshal
import sys
from posix import (
    O_APPEND,
    O_CLOEXEC,
    O_CREAT,
    O_NONBLOCK,
    O_RDONLY,
    O_WRONLY,
    WNOHANG,
    _exit,
    chdir,
    close,
    dup2,
    fstat,
    get_inheritable,
    getpid,
    listdir,
    lseek,
    open,
    read,
    readlink,
    stat,
    waitpid,
    waitstatus_to_exitcode,
    write,
)
from posixpath import samestat
from time import process_time, sleep

from replaytrace.runtime import _native, actions
from replaytrace.runtime.actions import stops
from replaytrace.runtime.capture.files import terminal
from replaytrace.runtime.core import blobs, descriptors, journal, sandbox, session
from replaytrace.wire import checkpoints as names
from replaytrace.wire.status import CHARACTER, FORMAT, REGULAR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    from replaytrace.wire.actions import Serve
    from replaytrace.wire.job import Job

    type Reopened = list[tuple[int, str | None, int]]  # a descriptor, its path (None for stderr) and its offset

# Loaded before the program starts, as they are in a rerun from the start.
_ACTIONS = ("change", "copies", "failure_site", "file_edit", "heap", "look", "trials")
_PREPARED_BYTES = 32 << 20  # of inputs, up to which the simulators are built once for all copies
_NO_LIMIT = (1 << 63) - 1

_process_time, _sleep = _native.pinned(process_time), _native.pinned(sleep)


def install(action: Serve) -> None:
    """Arrange for the first checkpoint."""
    _native.call_uncounted(lambda: __import__("replaytrace.runtime.actions", fromlist=_ACTIONS))
    _Pass(action).go_on()


class _Pass:
    def __init__(self, action: Serve) -> None:
        self._home, self._work = action["home"], f"{action['home']}/{names.WORK}"
        self._steps = None if action["steps"] is None else iter(action["steps"])
        self._every, self._due = action["every"], 0.0
        self._stderr = stat(f"{self._work}/{names.STDERR}")
        self._is_copy = False
        session.on_exit.append(self._end)
        session.on_stop.append(self._end)

    def go_on(self) -> None:
        """Stop at the next step where a checkpoint may be due."""
        step = _native.step() + self._every if self._steps is None else next(self._steps, None)
        if step is None:
            session.stop("done", "every checkpoint is parked")
        stops.at(step, None, self._arrive)

    def _arrive(self, frame: FrameType) -> None:
        if self._steps is not None or _process_time() >= self._due:
            worked = session.processor_time()
            try:
                _native.call_uncounted(self._offer)
            except Exception as error:  # The program must not get it. The clients will run from the start.
                _native.annotate("stop", {"reason": "done", "message": f"a checkpoint failed: {error!r}"})
                _exit(session.STOPPED)
            session.set_processor_time(worked)
        if not self._is_copy:
            self.go_on()

    def _offer(self) -> None:
        _reap(WNOHANG)
        reopened = self._private_descriptors()
        answer = self._ask(f"offer {_native.step()} {_process_time()} {getpid()} {int(reopened is not None)}")
        if not answer:
            session.stop("done", "the server has ended")
        wanted, pause = answer.split()
        if wanted == b"1" and reopened is not None:
            if stat(session.events_file).st_size <= _PREPARED_BYTES:
                for callback in session.before_checkpoint:
                    callback()
            requests = open(f"{self._home}/{names.NEXT}", O_RDONLY | O_CLOEXEC)
            size, elapsed = _native.save_log()
            if size < 0:
                raise OSError("the log cannot be written")
            if (child := _fork()) == 0:
                self._is_copy = True
                _become(_watch(f"{self._work}/{_await_request(requests)}", requests), reopened, elapsed)
                return
            close(requests)
            self._ask(f"parked {child} {size} {elapsed // 1_000_000}")
        self._due = _process_time() + float(pause)

    def _private_descriptors(self) -> Reopened | None:
        """Return the descriptors that each copy must open afresh, or None if copies could disturb one another here."""
        if len(_native.thread_numbers()) > 1 or sys.is_finalizing() or listdir(f"{self._work}/{names.SCRATCH}"):
            return None
        found: Reopened = []
        for fd in terminal.open_numbers():
            status = fstat(fd)
            if samestat(status, self._stderr):
                found.append((fd, None, 0))
            elif status.st_mode & FORMAT == REGULAR:
                path = readlink(f"/proc/self/fd/{fd}")
                if not status.st_nlink or path.startswith((self._home, "/proc/")):
                    return None
                found.append((fd, path, lseek(fd, 0, 1)))
            elif status.st_mode & FORMAT != CHARACTER and descriptors.table.get(fd) in (None, descriptors.LIBRARY):
                return None  # A pipe or the like that native code really uses.
        return found

    def _ask(self, line: str) -> bytes:
        """Send the keeper a line, and return its answer; or nothing if it has gone."""
        try:
            asks = open(f"{self._work}/{names.ASKS}", O_WRONLY | O_NONBLOCK | O_CLOEXEC)
        except OSError:
            return b""
        answers = open(f"{self._home}/{names.ANSWERS}", O_RDONLY | O_CLOEXEC)
        write(asks, f"{line}\n".encode())
        answer = read(answers, 256)
        close(asks)
        close(answers)
        return answer

    def _end(self) -> None:
        """Stay for as long as the checkpoints do. In a container, no other process may be there to reap them."""
        if not self._is_copy:
            self._ask(f"end {_process_time()}")
            _reap(0)
            _exit(0)


def _fork() -> int:
    child = _native.fork()
    if child < 0:
        raise OSError("cannot fork the replay")
    return child


def _reap(options: int) -> None:
    try:
        while waitpid(-1, options)[0]:
            pass
    except ChildProcessError:
        return


def _await_request(requests: int) -> str:
    """Be a checkpoint. Return only in a new child for each request, with the name of its run."""
    while lines := read(requests, 1 << 16):
        _reap(WNOHANG)
        for name in lines.decode().split():
            if _fork() == 0:
                return name
    _reap(0)
    _exit(0)


def _watch(run: str, requests: int) -> str:
    """Be a run's watcher. Return only in the child that is to do the run."""
    status = open(f"{run}/{names.STATUS}", O_WRONLY | O_NONBLOCK | O_CLOEXEC)
    wanted = open(f"{run}/{names.WANTED}", O_RDONLY | O_NONBLOCK | O_CLOEXEC)
    close(requests)
    write(status, f"{names.STARTED}\n".encode())
    if (child := _fork()) == 0:
        _native.die_with_parent()
        close(status)
        close(wanted)
        return run
    pause = 0.001
    while not (ended := waitpid(child, WNOHANG))[0]:
        try:
            read(wanted, 1)
            _exit(0)  # The client has gone, or has had enough.
        except BlockingIOError:
            _sleep(pause := min(1.05 * pause, 0.05))
    write(status, f"{waitstatus_to_exitcode(ended[1])}\n".encode())
    _exit(0)


def _become(run: str, reopened: Reopened, elapsed: int) -> None:
    """Make this copy what the job's rerun would have been by now, had it run from the start."""
    job: Job = marshal.loads(blobs.read_file(f"{run}/{names.JOB}"))
    for fd, path, offset in reopened:
        if path is None:
            fresh = open(f"{run}/{names.STDERR}", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0o600)
        else:
            lseek(fresh := open(path, O_RDONLY | O_CLOEXEC), offset, 0)
        dup2(fresh, fd, get_inheritable(fd))
        close(fresh)
    if not session.resume(job, elapsed):
        raise OSError("the log cannot be written")
    chdir(session.scratch)
    sandbox.enter()
    _native.limit_steps(_NO_LIMIT if job["max_steps"] is None else job["max_steps"])
    if job["fork"] and session.replaced_sources:
        journal.diverge()
    blobs.append_file(f"{session.folder}/{names.RESUMED}", b"")
    for action in job["actions"]:
        actions.start(action)
