"""Finds, starts, lists and stops this user's replay servers. Each is a folder, with a keeper that holds its lock."""

from __future__ import annotations

import fcntl
import hashlib
import json
import marshal
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from replaytrace import settings
from replaytrace.engine.checkpoints import keeper
from replaytrace.errors import ReplaytraceError
from replaytrace.log import sharing, summaries
from replaytrace.wire import checkpoints as names

if TYPE_CHECKING:
    from replaytrace.log.trace import Trace
    from replaytrace.wire.actions import Action, Serve
    from replaytrace.wire.job import Job, Recorded

MEMORY = 1 << 30
MAX_SERVERS = 3
IDLE_SECONDS = 600.0
MIN_SECONDS = 2.0  # of a run that gets a server
_STOPS = 20_000  # how often the pass looks at its processor time
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_MAIN = f"import sys; sys.path.append(sys.argv[2]); from {keeper.__name__} import main; main()"
_SUMMARIZE = "import sys\nfrom replaytrace.log.trace import Trace\n"
_SUMMARIZE += "log = Trace(*sys.argv[1:]).step_log; [*log.readable(log.first)]"
# The fields in which the jobs of one server's runs may differ.
OWN_FIELDS = ("folder", "actions", "fork", "max_steps", "keep_steps", "parent_chunks")
SOURCE_FIELDS = ("replaced_sources", "child_sources")  # and those to which a run adds its edits


class Launch(NamedTuple):
    """How to run a recorded process again. `stage` unpacks its inputs into a folder."""

    argv: list[str]
    environ: dict[str, str]
    stage: Callable[[str], list[Recorded]]
    max_steps: int | None
    watching: Sequence[Action] = ()  # actions that run from the start


@dataclass(frozen=True)
class Server:
    """A running replay server."""

    recording: str
    process: str
    pid: int
    """Of its keeper."""
    checkpoints: int
    bytes: int
    """At most what the checkpoints hold."""
    ready: bool
    """False while its first pass is still parking checkpoints."""
    idle_seconds: float


def memory_bound() -> int:
    """Return how many bytes one server's checkpoints may hold. 0 turns checkpoints off."""
    chosen = _variable("REPLAYTRACE_CHECKPOINT_MEMORY", settings.parse_size_or_zero, 'a size such as "500M", or 0')
    if chosen is None:
        chosen = settings.load().checkpoint_memory
    return min(MEMORY, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 8) if chosen is None else chosen


def min_seconds() -> float:
    """Return how long a run must take to get a server that outlasts the command."""
    chosen = _variable("REPLAYTRACE_SERVER_AFTER", float, "a number of seconds")
    return MIN_SECONDS if chosen is None else chosen


def _variable[T](name: str, parse: Callable[[str], T], wanted: str) -> T | None:
    try:
        return parse(os.environ[name]) if os.environ.get(name) else None
    except ValueError:
        raise ReplaytraceError(f"{name} must be {wanted}, not {os.environ[name]!r}.") from None


def lasting(trace: Trace, job: Job, launch: Launch, steps: list[int] | None) -> str:
    """Return the folder of the server for this job, and start the server if there is none. Raise OSError if not.

    Its checkpoints are at these `steps`, or else all along the run.
    """
    subject, version = _subject(trace, launch.watching, steps), _version(trace, job, launch)
    idle = _variable("REPLAYTRACE_SERVER_IDLE", float, "a number of seconds")
    with _registry() as base:
        homes = _homes(base)
        for home in homes:
            if os.path.basename(home).startswith(f"{subject}-{version}-"):
                return home
        stale = [home for home in homes if os.path.basename(home).startswith(subject)]
        for home in stale + [home for home in homes if home not in stale][MAX_SERVERS - 1 :]:
            _ask_to_stop(home)
        home, lock = _new_home(base, f"{subject}-{version}-")
    with open(lock, "rb"):
        _prepare(home, trace, job, launch, steps, IDLE_SECONDS if idle is None else idle)
        subprocess.run(
            [sys.executable, "-IS", "-c", _MAIN, home, os.path.dirname(_PACKAGE)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            pass_fds=[lock],
            start_new_session=True,
            check=False,
        )
    return home


@contextmanager
def private(trace: Trace, job: Job, launch: Launch, steps: list[int]) -> Iterator[str]:
    """Provide the folder of a server with checkpoints at these steps, which ends with the block."""
    home, lock = _new_home(None, "replaytrace-")
    with open(lock, "rb"):
        _prepare(home, trace, job, launch, steps, float("inf"))
        thread = threading.Thread(target=keeper.keep, args=[home], daemon=True)
        thread.start()
        try:
            yield home
        finally:
            _ask_to_stop(home)
            thread.join()


def running(recording: str | None) -> dict[str, Server]:
    """Return this user's servers by their folders, the most recently used first. `recording` is a real path."""
    with _registry() as base:
        found = {home: _describe(home) for home in _homes(base)}
    return {home: server for home, server in found.items() if server and recording in (None, server.recording)}


def is_ready(trace: Trace) -> bool:
    """Return whether a server has parked checkpoints all along this process's run."""
    with suppress(OSError):
        subject, found = _subject(trace, (), None), running(os.path.realpath(trace.folder)).items()
        return any(subject in home and each.ready and each.checkpoints > 1 for home, each in found)
    return False


def _subject(trace: Trace, watching: Sequence[Action], steps: list[int] | None) -> str:
    return _digest([os.path.realpath(trace.folder), trace.process, watching, steps])


def stop(homes: list[str]) -> None:
    """Stop the servers in these folders, and wait until they have ended."""
    for home in homes:
        _ask_to_stop(home)
    deadline = time.monotonic() + 10
    while any(map(_is_locked, homes)) and time.monotonic() < deadline:
        time.sleep(0.01)


def is_up(home: str) -> bool:
    """Return whether the server in this folder runs, and has not begun to end."""
    return _is_locked(home) and os.path.exists(os.path.join(home, keeper.USED))


def state(home: str) -> keeper.State:
    """Return what the keeper last told."""
    told: Any = _read(home, keeper.STATE)
    nothing: keeper.State = {"pid": 0, "reached": -1, "checkpoints": 0, "bytes": 0}
    return told or nothing


def _read(home: str, name: str) -> Any:
    with suppress(FileNotFoundError, ValueError), open(os.path.join(home, name), encoding="utf-8") as file:
        return json.load(file)
    return None


def _describe(home: str) -> Server | None:
    orders, told = _read(home, keeper.ORDERS), state(home)
    if orders is None:
        return None
    ready, idle = told["reached"] == keeper.EVERYWHERE, max(time.time() - _last_use(home), 0.0)
    return Server(orders["recording"], orders["process"], told["pid"], told["checkpoints"], told["bytes"], ready, idle)


@contextmanager
def _registry() -> Iterator[str]:
    """Lock and provide the folder of this user's servers. Whoever could write there could forge their answers."""
    base = os.path.join(tempfile.gettempdir(), f"replaytrace-servers-{os.geteuid()}")
    with suppress(FileExistsError):
        os.mkdir(base, 0o700)
    fd = os.open(base, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        status = os.fstat(fd)
        if status.st_uid != os.geteuid() or stat.S_IMODE(status.st_mode) != 0o700:
            raise PermissionError(13, "it must belong to you and have mode 700; remove it, or set TMPDIR", base)
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield os.path.realpath(base)
    finally:
        os.close(fd)


def _homes(base: str) -> list[str]:
    """Return the folders of the running servers, the most recently used first, and remove those of dead ones."""
    homes = [entry.path for entry in os.scandir(base)]
    for home in homes:
        if not _is_locked(home):
            shutil.rmtree(home, ignore_errors=True)
    return sorted(filter(is_up, homes), key=_last_use, reverse=True)


def _last_use(home: str) -> float:
    with suppress(FileNotFoundError):
        return os.stat(os.path.join(home, keeper.USED)).st_mtime
    return 0.0


def _is_locked(home: str) -> bool:
    try:
        with open(os.path.join(home, keeper.LOCK), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _ask_to_stop(home: str) -> None:
    with suppress(OSError):
        os.unlink(os.path.join(home, keeper.USED))
        asks = os.open(os.path.join(home, names.WORK, names.ASKS), os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        with open(asks, "wb") as pipe:
            pipe.write(f"{keeper.STOP}\n".encode())


def _new_home(inside: str | None, prefix: str) -> tuple[str, int]:
    home = os.path.realpath(tempfile.mkdtemp(prefix=prefix, dir=inside))
    lock = os.open(os.path.join(home, keeper.LOCK), os.O_RDONLY | os.O_CREAT, 0o600)
    fcntl.flock(lock, fcntl.LOCK_EX)
    os.close(os.open(os.path.join(home, keeper.USED), os.O_WRONLY | os.O_CREAT, 0o600))
    return home, lock


def _prepare(home: str, trace: Trace, job: Job, launch: Launch, steps: list[int] | None, idle: float) -> None:
    """Write the job of the pass and the keeper's orders."""
    work = os.path.join(home, names.WORK)
    os.makedirs(os.path.join(work, names.OUT, "blobs"))
    os.mkdir(os.path.join(work, names.SCRATCH))
    os.mkfifo(os.path.join(work, names.ASKS), 0o600)
    os.mkfifo(os.path.join(home, names.ANSWERS), 0o600)
    serve: Serve = {"module": "serve", "home": home, "steps": steps, "every": max(trace.steps_run // _STOPS, 1)}
    own: Job = {
        **job,
        "folder": os.path.join(work, names.OUT),
        "scratch": os.path.join(work, names.SCRATCH),
        "writable": [work],
        "readable": [*(job["readable"] or ()), home],
        "ancestors": launch.stage(home),
        "actions": [*own_changes(trace), *launch.watching, serve],
        "served": True,
        "fork": False,
        "max_steps": launch.max_steps,
        "keep_steps": not trace.lacks_steps,
        "parent_chunks": sharing.table(trace.step_log.chunks),
    }
    with open(os.path.join(home, names.JOB), "wb") as file:
        marshal.dump({**own}, file)
    is_long = steps is None and len(trace.step_log.chunks) >= summaries.MIN_CHUNKS
    orders: keeper.Orders = {
        "recording": os.path.realpath(trace.folder),
        "process": trace.process,
        "argv": [*launch.argv, os.path.join(home, names.JOB)],
        "environ": launch.environ,
        "summarize": [sys.executable, "-Pc", _SUMMARIZE, trace.folder, trace.process] if is_long else None,
        "memory": memory_bound(),
        "idle_seconds": idle,
        "min_seconds": min_seconds() / 2 if steps is None else 0,
        "owner": _test_run(),
    }
    with open(os.path.join(home, keeper.ORDERS), "w", encoding="utf-8") as text:
        json.dump(orders, text)


def own_changes(trace: Trace) -> list[Action]:
    """Return the changes that any replay of this recording makes, because it is a fork."""
    return list((trace.meta.get("fork") or {}).get("probes", []))


def _test_run() -> int | None:
    """Return the pytest process that this one runs under, if any: the nearest that set the variable itself."""
    pid = os.getpid()
    if "PYTEST_CURRENT_TEST" not in os.environ:
        return None
    with suppress(OSError):
        while True:
            with open(f"/proc/{pid}/environ", "rb") as environ, open(f"/proc/{pid}/stat", "rb") as status:
                if b"PYTEST_CURRENT_TEST=" not in environ.read():
                    break
                pid = int(status.read().rpartition(b")")[2].split()[1])
    return pid


def _version(trace: Trace, job: Job, launch: Launch) -> str:
    """Return a digest of all that a checkpoint depends on: the job, the recording, the interpreter and our code."""
    logs = [os.path.join(trace.folder, f"{trace.process}.{suffix}") for suffix in ("log", "tail")]
    ours = [
        os.path.join(folder, name)
        for part in ("runtime", "wire", os.path.join("engine", "checkpoints"))
        for folder, _, files in os.walk(os.path.join(_PACKAGE, part))
        for name in files
        if name.endswith((".py", ".so"))
    ]
    # Installing or removing a library changes the folder that holds it.
    libraries = [root for root in trace.start.get("roots", ()) if root.rstrip("/").endswith("-packages")]
    stamps = [_stamp(path) for path in (*logs, launch.argv[0], *libraries, *sorted(ours))]
    shared = {name: value for name, value in job.items() if name not in OWN_FIELDS}
    return _digest([shared, launch.argv, launch.environ, own_changes(trace), stamps, memory_bound()])


def _stamp(path: str) -> tuple[int, ...]:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_ino, status.st_size, status.st_mtime_ns
    return ()


def _digest(data: object) -> str:
    text = json.dumps(data, sort_keys=True, default=lambda each: sorted(each) if type(each) is set else repr(each))
    return hashlib.sha256(text.encode()).hexdigest()[:16]
