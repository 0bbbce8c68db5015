"""Runs a rerun's job from the last checkpoint before it first acts, with the result of a run from the start."""

from __future__ import annotations

import marshal
import os
import select
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from replaytrace.engine.checkpoints import keeper, servers
from replaytrace.engine.checkpoints.moments import Divided, divide
from replaytrace.engine.checkpoints.servers import Launch
from replaytrace.errors import ReplaytraceError
from replaytrace.log import chunks
from replaytrace.wire import checkpoints as names

if TYPE_CHECKING:
    from replaytrace.log.trace import Trace
    from replaytrace.wire.job import Job

_POLL_SECONDS = 0.02


class Ended(NamedTuple):
    """How the process of a rerun ended."""

    exit_code: int | None  # None if it was stopped
    stderr: str
    seconds: float  # those before its checkpoint included


class _Checkpoint(NamedTuple):
    step: int
    log_bytes: int
    millis: int
    path: str


@dataclass
class _Wish:
    """Steps at which many reruns will act, and the private server that the first of them starts."""

    steps: list[int]
    home: str | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)
    servers: ExitStack = field(default_factory=ExitStack)


_wishes: dict[int, _Wish] = {}  # by the id of the trace


@contextmanager
def checkpoints_at(trace: Trace, steps: Sequence[int]) -> Iterator[None]:
    """Let the block's reruns, which act at these steps, share one replay even if the run is too short for a server."""
    wish = _Wish(sorted(set(steps)))
    if len(steps) < 2 or _wishes.setdefault(id(trace), wish) is not wish:
        yield
        return
    with wish.servers:
        try:
            yield
        finally:
            del _wishes[id(trace)]


def resume(
    trace: Trace,
    job: Job,
    edits: Job,
    launch: Launch,
    timeout: float,
    cancel: threading.Event | None,
    meanwhile: Callable[[str], None],
) -> Ended | None:
    """Run the job from a checkpoint, into its folder. Return None, and leave nothing there, if it must start afresh.

    `edits` has the fields that edited sources change in the job.
    """
    changes = servers.own_changes(trace)
    if job["live"] or job["database"] or job["echo"] or job["debug"] or job["actions"][: len(changes)] != changes:
        return None
    if not servers.memory_bound() or not (_is_long(trace) or id(trace) in _wishes):
        return None
    before_edits = job["replaced_sources"].items()
    edited = [file for file, text in edits.get("replaced_sources", {}).items() if (file, text) not in before_edits]
    if (divided := divide(trace, job["actions"][len(changes) :], edited)) is None:
        return None
    folder, before = job["folder"], set(os.listdir(job["folder"]))
    ended = None
    # Whatever goes wrong with a server, such as its being killed, costs only time.
    with suppress(OSError), ExitStack() as stack:
        if home := _server(trace, job, launch, divided, bool(edits)):
            stack.enter_context(_unless_down(home))
            client = _Client(home, stack, timeout, cancel or threading.Event(), meanwhile)
            ended = client.run({**job, **edits, "actions": divided.late}, divided.step)
    if ended is None:
        for name in set(os.listdir(folder)) - before:
            os.unlink(os.path.join(folder, name))
    return ended


@contextmanager
def _unless_down(home: str) -> Iterator[None]:
    """Let an error through only if the server is still up. Otherwise its files have gone from under a reader."""
    try:
        yield
    except ReplaytraceError:
        if servers.is_up(home):
            raise


def _is_long(trace: Trace) -> bool:
    is_over = not chunks.is_running(trace.folder, trace.process)
    return is_over and trace.millis(trace.steps) >= 1000 * servers.min_seconds()


def _server(trace: Trace, job: Job, launch: Launch, divided: Divided, is_edited: bool) -> str | None:
    if divided.watching or is_edited:
        # These get a server of their own. Its pass ends at their step, so it costs the first of them no second replay.
        step = divided.step
        if not _is_long(trace) or trace.millis(step) < 500 * servers.min_seconds():
            return None
        # The earlier checkpoints are for a process that cannot be copied at the step itself.
        steps = sorted({step, *(step - (step >> n) for n in range(1, 5))})
        return servers.lasting(trace, job, launch._replace(watching=divided.watching), steps)
    if _is_long(trace):
        return servers.lasting(trace, job, launch, None)
    if (wish := _wishes.get(id(trace))) is None:
        return None
    with wish.lock:
        wish.home = wish.home or wish.servers.enter_context(servers.private(trace, job, launch, wish.steps))
        return wish.home


@dataclass
class _Client:
    home: str
    stack: ExitStack
    timeout: float
    cancel: threading.Event
    meanwhile: Callable[[str], None]

    def run(self, job: Job, step: int) -> Ended | None:
        """Have the last checkpoint at or before `step` do the job."""
        deadline = time.monotonic() + self.timeout
        while servers.state(self.home)["reached"] < step and self._goes_on(deadline):
            if not servers.is_up(self.home):
                return None
            time.sleep(_POLL_SECONDS / 4)
        for checkpoint in self._checkpoints(step):
            try:
                pipe = os.open(checkpoint.path, os.O_WRONLY | os.O_NONBLOCK)
            except FileNotFoundError:  # It was dropped.
                continue
            except OSError:  # It was killed, and perhaps the others too. The next rerun starts a new server.
                servers.stop([self.home])
                return None
            return self._run_from(checkpoint, pipe, job)
        return None

    def _goes_on(self, deadline: float) -> bool:
        os.utime(os.path.join(self.home, keeper.USED))
        return time.monotonic() < deadline and not self.cancel.is_set()

    def _checkpoints(self, step: int) -> list[_Checkpoint]:
        found = []
        for entry in os.scandir(self.home):
            kind, *numbers = entry.name.split("-")
            if kind == keeper.AT and int(numbers[0]) <= step:
                found.append(_Checkpoint(int(numbers[0]), int(numbers[1]), int(numbers[2]), entry.path))
        return sorted(found, reverse=True)

    def _run_from(self, checkpoint: _Checkpoint, pipe: int, job: Job) -> Ended | None:
        began = time.monotonic()
        with open(pipe, "wb", buffering=0) as requests:
            run = tempfile.mkdtemp(prefix="run-", dir=os.path.join(self.home, names.WORK))
            self.stack.callback(shutil.rmtree, run, ignore_errors=True)
            out = self._write_job(run, job)
            with _new_pipe(run, names.STATUS, os.O_RDONLY) as status:
                with _new_pipe(run, names.WANTED, os.O_RDWR):
                    requests.write(f"{os.path.basename(run)}\n".encode())
                    if not self._starts(status, pipe):
                        return None
                    requests.close()
                    said = self._await_end(status, out, began + self.timeout)
                while chunks.is_running(out) and time.monotonic() < began + self.timeout + 5:
                    time.sleep(0.001)
        exit_code = int(said) if said else None
        made = set(os.listdir(out))
        if said == b"" or exit_code in (-signal.SIGKILL, -signal.SIGSYS):
            return None  # Perhaps not the program's doing.
        if names.RESUMED not in made or names.START_OVER in made:
            return None
        seconds = checkpoint.millis / 1000 + time.monotonic() - began
        self._collect(out, job, checkpoint)
        with open(os.path.join(run, names.STDERR), "rb") as errors:
            stderr = errors.read(1 << 16).decode(errors="replace")
        # A server that ends takes its files with it, perhaps from under the run.
        return Ended(exit_code, stderr, seconds) if servers.is_up(self.home) else None

    def _write_job(self, run: str, job: Job) -> str:
        out, scratch = os.path.join(run, names.OUT), os.path.join(run, names.SCRATCH)
        os.makedirs(os.path.join(out, "blobs"))
        os.mkdir(scratch)
        shutil.copy(os.path.join(job["folder"], "meta.json"), out)
        own = {name: value for name, value in job.items() if name in (*servers.OWN_FIELDS, *servers.SOURCE_FIELDS)}
        with open(os.path.join(run, names.JOB), "wb") as file, open(os.path.join(run, names.STDERR), "wb"):
            marshal.dump({**own, "folder": out, "scratch": scratch, "writable": []}, file)
        return out

    def _starts(self, status: int, requests: int) -> bool:
        """Wait until the run's watcher is there. Return False if the checkpoint ends first."""
        events = select.poll()
        events.register(status, select.POLLIN)
        events.register(requests, select.POLLERR)
        deadline = time.monotonic() + self.timeout
        while not (ready := dict(events.poll(1000 * _POLL_SECONDS))) and self._goes_on(deadline):
            pass
        return status in ready and os.read(status, len(names.STARTED) + 1) != b""

    def _await_end(self, status: int, out: str, deadline: float) -> bytes | None:
        """Return the watcher's line with the exit code; nothing if it was killed; None if the time ran out."""
        events = select.poll()
        events.register(status, select.POLLIN)
        while self._goes_on(deadline):
            has_ended = bool(events.poll(1000 * _POLL_SECONDS))
            self.meanwhile(out)
            if has_ended:
                return os.read(status, 64)
        return None

    def _collect(self, out: str, job: Job, checkpoint: _Checkpoint) -> None:
        """Bring the run's files to the job's folder, and put the log up to the checkpoint before its own."""
        earlier, folder = os.path.join(self.home, names.WORK, names.OUT), job["folder"]
        with open(os.open(os.path.join(folder, "main.log"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as log:
            for chunk in chunks.scan_file(os.path.join(earlier, "main.log")):
                if chunk.offset < checkpoint.log_bytes and (job["keep_steps"] or chunk.stream != chunks.STEPS):
                    log.write(chunk.packed())
            with open(os.open(os.path.join(out, "main.log"), os.O_RDONLY | os.O_NOFOLLOW), "rb") as rest:
                shutil.copyfileobj(rest, log)
        for entry in _files(earlier):
            if entry.name.startswith("parent-of-"):
                shutil.copy(entry.path, folder)
        for entry in _files(out):
            if entry.name not in ("main.log", "meta.json", names.RESUMED):
                shutil.move(entry.path, os.path.join(folder, entry.name))
        for entry in (*_files(os.path.join(earlier, "blobs")), *_files(os.path.join(out, "blobs"))):
            if not os.path.exists(os.path.join(job["parent"], "blobs", entry.name)):
                shutil.copy(entry.path, os.path.join(folder, "blobs"))


def _files(folder: str) -> list[os.DirEntry[str]]:
    return [entry for entry in os.scandir(folder) if entry.is_file(follow_symlinks=False)]


@contextmanager
def _new_pipe(folder: str, name: str, flags: int) -> Iterator[int]:
    os.mkfifo(path := os.path.join(folder, name), 0o600)
    fd = os.open(path, flags | os.O_NONBLOCK)
    try:
        yield fd
    finally:
        os.close(fd)
