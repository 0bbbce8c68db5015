"""Runs a recorded process again, in the sandbox, and records that run. Replays and forks are both made this way."""

from __future__ import annotations

import contextlib
import marshal
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from threading import Event
from typing import TYPE_CHECKING, Any, cast

from replaytrace.engine.checkpoints.resume import Ended, resume
from replaytrace.engine.checkpoints.servers import Launch
from replaytrace.engine.confinement import allows_unconfined, readable_paths, refuse_if_unconfined
from replaytrace.engine.debug import debug_request
from replaytrace.engine.native import files_left_on_disk
from replaytrace.engine.programs import which
from replaytrace.engine.record import MAX_SIZE
from replaytrace.errors import ReplaytraceError
from replaytrace.log import sharing
from replaytrace.log.blobs import verify_blobs
from replaytrace.log.chunks import EVENTS, IDENTITIES, DamagedError, read_chunks
from replaytrace.log.finalize import Finalizer
from replaytrace.log.meta import write_meta
from replaytrace.log.trace import Trace
from replaytrace.runtime.core.command import Command
from replaytrace.temporary import temporary_folder

if TYPE_CHECKING:
    from replaytrace.engine.database import Server
    from replaytrace.wire.actions import Action
    from replaytrace.wire.annotation import Start
    from replaytrace.wire.job import Job, Recorded

POLL_SECONDS = 0.05
SPARE_STEPS = 100_000  # past the recording's end, before a replay counts as running away

# What shapes an interpreter as it starts. The rest of the recorded environment is put in place by the runtime,
# so that a recording from someone else cannot load code of its choice before the sandbox is up.
_STARTUP = frozenset(
    (
        *("LANG", "LC_ALL", "LC_CTYPE", "PYTHONUTF8", "PYTHONCOERCECLOCALE", "PYTHONIOENCODING", "PYTHONUNBUFFERED"),
        *("PYTHONOPTIMIZE", "PYTHONDEVMODE", "PYTHONDONTWRITEBYTECODE", "PYTHONSAFEPATH", "PYTHONNOUSERSITE"),
        *("PYTHONINTMAXSTRDIGITS", "PYTHONWARNDEFAULTENCODING", "PYTHONNODEBUGRANGES", "PYTHONFAULTHANDLER"),
        "PYTHONWARNINGS",
    )
)
_MACHINE = ("PATH", "HOME", "LD_LIBRARY_PATH", "LD_PRELOAD", "ASAN_OPTIONS", "UBSAN_OPTIONS", "PYTHONMALLOC")


@dataclass
class Rerun:
    """How a rerun ended, and what its actions reported."""

    folder: str
    exit_code: int | None  # None if it was stopped
    stop: dict[str, Any] | None
    reports: list[Any]
    stderr: str  # what the process wrote past the recorder, such as the report of a crash


def rerun(
    trace: Trace,
    into: str | os.PathLike[str],
    *,
    detail: str | None = None,
    actions: Iterable[Action] = (),
    inherit: bool = True,
    fork: bool = False,
    live: bool = False,
    database: Server | None = None,
    sources: Mapping[str, bytes] | None = None,
    forked_too: frozenset[str] = frozenset(),
    echo: bool = False,
    max_steps: int | None = None,
    timeout: float | None = None,
    keep_steps: bool = True,
    keep_newest: int = 0,
    cancel: Event | None = None,
    python: str | None = None,
    hash_seed: int | None = None,
    meanwhile: Callable[[str], None] = lambda folder: None,
) -> Rerun:
    """Run a recorded process again with these actions, and record that run in the folder `into`.

    If `trace` is a fork, `inherit` makes its changes again. `hash_seed` takes the place of the recorded one.
    The run begins at a checkpoint if it can, and its files then reach `into` only at the end. So `meanwhile` is called
    as it goes, and once when it has ended, with the folder that it writes to.
    """
    folder, ancestors = os.path.abspath(into), _ancestors(trace)
    verify_blobs(trace.folder)
    actions, on_disk = list(actions), files_left_on_disk(ancestors)
    start = ancestors[0].start
    recorded_detail = trace.start.get("detail") or trace.meta.get("detail") or "blocks"
    detail = detail or recorded_detail
    if max_steps is None and not fork and detail == recorded_detail != "inputs":
        max_steps = _step_limit(trace)
    inherited = (trace.meta.get("fork") or {}).get("probes", []) if inherit else []
    replaced = {file: trace.blob(blob) for file, blob in (trace.meta.get("fork") or {}).get("sources", {}).items()}
    os.makedirs(os.path.join(folder, "blobs"), mode=0o700, exist_ok=True)
    kept = ("command", "cwd", "python", "executable", "tags", *(("parent", "fork") if inherit else ()))
    meta = {key: value for key, value in trace.meta.items() if key in kept}
    meta |= {"id": os.path.basename(folder), "created": time.time(), "detail": detail}
    meta |= {"keep_steps": keep_newest} if keep_newest else {}
    # An unfinished fork must never pass for a run that really happened.
    write_meta(folder, {**meta, "parent": trace.folder} if fork else meta)
    job: Job = {
        "name": start["name"],
        "include": start.get("include", []),
        "exclude": start.get("exclude", []),
        "input_functions": start.get("input_functions", []),
        **_recorded_sources(ancestors),
        "folder": folder,
        "parent": trace.folder,
        "detail": detail,
        "max_size": MAX_SIZE,
        "chaos": False,
        "actions": [*inherited, *actions],
        "fork": fork,
        "live": live,
        "database": (database.stands_for,) if database else None,
        "unconfined": allows_unconfined(),
        "readable": readable_paths(ancestors, on_disk.values(), runs_new_code=fork or bool(actions)),
        "on_disk": on_disk,
        "replaced_sources": replaced,
        "child_sources": _child_sources(trace, forked_too) if replaced else {},
        "echo": echo,
        "max_steps": max_steps,
        "keep_steps": keep_steps,
        "keep_newest": keep_newest,
        "parent_chunks": sharing.table(trace.step_log.chunks) if fork else b"",
        "complete": trace.complete,
        "recorded_steps": trace.steps_run,
        "debug": debug_request(),
    }
    edits: Job = {}
    if sources:
        edits = {"replaced_sources": {**replaced, **sources}, "child_sources": _child_sources(trace, forked_too)}
    if hash_seed is not None:
        start = {**start, "seed": hash_seed}
    environ = {name: value for name, value in start["environ"].items() if name in _STARTUP}
    environ |= _locale_settings(start)
    environ |= {name: os.environ[name] for name in _MACHINE if name in os.environ}
    argv, environ = Command(list(start["arguments"])).start(_interpreter(start, python), environ, start["seed"])
    if timeout is None:
        timeout = 60 + 50 * (trace.meta.get("seconds") or trace.millis(trace.steps) / 1000)

    def stage(place: str) -> list[Recorded]:
        staged = [_stage(process, place) for process in ancestors]
        staged[0]["start"] = cast("Start", start)
        return staged

    finalizer, ended = Finalizer(folder), None
    if hash_seed is None and detail == recorded_detail and not (keep_steps and trace.lacks_steps):
        ended = resume(trace, job, edits, Launch(argv, environ, stage, _step_limit(trace)), timeout, cancel, meanwhile)
    if ended is None:
        with temporary_folder() as scratch, database.serving(scratch) if database else contextlib.nullcontext():
            with open(os.path.join(scratch, "job"), "wb") as file:
                marshal.dump({**job, **edits, "scratch": scratch, "ancestors": stage(scratch)}, file)

            def poll() -> None:
                finalizer.advance(0.2)
                meanwhile(folder)

            ended = _run([*argv, os.path.join(scratch, "job")], environ, scratch, echo, timeout, cancel, poll)
    exit_code, stderr, seconds = ended
    if not os.path.exists(os.path.join(folder, "main.log")):
        if cancel and cancel.is_set():
            raise ReplaytraceError("Cancelled.")
        return _never_began(folder, stderr)
    finalizer.finish()
    if keep_steps:
        sharing.keep_shared(folder, trace.step_log.chunks)
    _share_blobs(trace.folder, folder)
    notes = list(Trace(folder).annotations("stop", "report"))
    stop = next((dict(note.payload) for note in notes if note.name == "stop"), None)
    refuse_if_unconfined(stop)
    if stop and stop["reason"] == "damaged":
        raise DamagedError(trace.folder, stop["message"])
    timed_out = exit_code is None
    if timed_out:
        why = "it was cancelled" if cancel and cancel.is_set() else f"the run was stopped after {timeout:.3g} s"
        stop = stop or {"reason": "budget", "message": why}
    exit_code = None if stop else exit_code
    write_meta(folder, {**meta, "exit_code": exit_code, "seconds": seconds, "timed_out": timed_out})
    return Rerun(folder, exit_code, stop, [note.payload for note in notes if note.name == "report"], stderr)


def _locale_settings(start: dict[str, Any]) -> dict[str, str]:
    """Return variables that give Python the recorded encodings, whichever locales this machine has installed."""
    stand_in = {"UTF-8": "C.UTF-8", "ANSI_X3.4-1968": "C"}.get(start.get("locale_encoding", ""))
    return {"LC_ALL": stand_in, "PYTHONUTF8": str(start["utf8_mode"])} if stand_in else {}


def _never_began(folder: str, stderr: str) -> Rerun:
    """A child of os.fork is reached through its ancestors, and one of them may have stopped."""
    ancestors = sorted(name for name in os.listdir(folder) if name.endswith("main.log"))
    stops = [
        note.payload for name in ancestors for note in Trace(folder, name.removesuffix(".log")).annotations("stop")
    ]
    refuse_if_unconfined(stops[0] if stops else None)
    cause = stops[0]["message"] if stops else stderr.strip() or "it ended at once"
    raise ReplaytraceError(f"The replay did not get as far as starting this process: {cause}")


def _ancestors(trace: Trace) -> list[Trace]:
    """The process, after those that it was forked from."""
    ancestors = [trace]
    while "forked_from" in ancestors[0].start and len(ancestors) <= len(trace.processes):
        ancestors.insert(0, Trace(trace.folder, ancestors[0].start["forked_from"]))
    if ancestors[0].start.get("partial"):
        raise ReplaytraceError(
            "This recording covers only a part of a process, so it can be browsed but not replayed. "
            "To replay or fork, record the whole run with `replaytrace record`."
        )
    if "arguments" not in ancestors[0].start:
        raise ReplaytraceError(f"{trace.folder} ends before the program started, so there is nothing to replay.")
    return ancestors


def _step_limit(trace: Trace) -> int | None:
    if trace.complete:
        return trace.steps_run + SPARE_STEPS
    return None if trace.lacks_end else trace.steps - 1


def _stage(process: Trace, scratch: str) -> Recorded:
    """The traced process has no decompressor, so it gets its inputs unpacked."""
    staged: Any = {"start": process.start, "input_names": process.event_log.input_names()}
    staged |= {name: [each.payload for each in process.annotations(name)] for name in ("native", "declared")}
    chunks = read_chunks(process.folder, process.process)
    for name, stream in (("events", EVENTS), ("identities", IDENTITIES)):
        staged[name] = os.path.join(scratch, f"{process.process}.{name}")
        with open(staged[name], "wb") as file:
            file.writelines(chunk.payload() for chunk in chunks if chunk.stream == stream)
    return cast("Recorded", staged)


def _recorded_sources(ancestors: list[Trace]) -> Job:
    notes = [note.payload for process in ancestors for note in process.annotations("source")]
    return {
        "sources": {note["file"]: note["blob"] for note in notes},
        "compiled": {note.payload["file"] for process in ancestors for note in process.annotations("compiled")},
        "loads": [(note["file"], note["blob"]) for note in notes if note.get("loaded")],
    }


def _child_sources(trace: Trace, forked_too: frozenset[str]) -> dict[str, set[str]]:
    """The files whose code each child, or a child of it, ran. A patch to one voids what that child answered."""
    ran: dict[str, set[str]] = {}
    for name in trace.processes:
        if name.startswith(trace.process + ".") and name not in forked_too:
            child = ".".join(name.split(".")[: trace.process.count(".") + 2])
            ran.setdefault(child, set()).update(
                note.payload["file"] for note in Trace(trace.folder, name).annotations("source")
            )
    return ran


def _interpreter(start: dict[str, Any], chosen: str | None) -> str:
    """The recorded environment if it is still here, because it has the libraries; else our own."""
    chosen = chosen or os.environ.get("REPLAYTRACE_PYTHON")
    if chosen:
        if found := which(chosen):
            return os.path.abspath(found)
        raise ReplaytraceError(f"Cannot find {chosen}. Give the path of a Python {start['version']} interpreter.")
    if os.path.basename(start["executable"]).startswith("python") and which(start["executable"]):
        return str(start["executable"])
    minor = start["version"].rpartition(".")[0]
    if minor != f"{sys.version_info.major}.{sys.version_info.minor}":
        raise ReplaytraceError(
            f"This was recorded on Python {minor}, and replays only on that minor version. "
            f"Install replaytrace in a Python {minor} environment and run it from there."
        )
    return sys.executable


def _run(
    argv: list[str],
    environ: dict[str, str],
    scratch: str,
    echo: bool,
    timeout: float,
    cancel: Event | None,
    poll: Callable[[], None],
) -> Ended:
    began = time.monotonic()
    deadline = began + timeout
    with open(os.path.join(scratch, "stderr"), "w+b") as errors:
        streams: dict[str, Any] = {} if echo else {"stdout": subprocess.DEVNULL, "stderr": errors}
        process = subprocess.Popen(
            argv, env=environ, cwd=scratch, stdin=subprocess.DEVNULL, start_new_session=True, **streams
        )
        exit_code = None
        try:
            while exit_code is None and time.monotonic() < deadline and not (cancel and cancel.is_set()):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    exit_code = process.wait(POLL_SECONDS)
                poll()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        errors.seek(0)
        return Ended(exit_code, errors.read(1 << 16).decode(errors="replace"), time.monotonic() - began)


def _share_blobs(parent: str, folder: str) -> None:
    """The new recording must stand alone, so it gets the file contents that its inputs name."""
    with contextlib.suppress(FileNotFoundError), os.scandir(os.path.join(parent, "blobs")) as entries:
        for entry in entries:
            target = os.path.join(folder, "blobs", entry.name)
            if entry.is_file(follow_symlinks=False) and not os.path.exists(target):
                try:
                    os.link(entry.path, target)
                except OSError:
                    shutil.copyfile(entry.path, target)
