"""Many recordings: what each one is, which failures they share, and which to let go."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import shlex
import shutil
import signal
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypedDict

from replaytrace.errors import ReplaytraceError
from replaytrace.log import chunks, places
from replaytrace.log.meta import read_meta
from replaytrace.log.model import Failure, Location, Moment
from replaytrace.log.moments import LATER_FAILURE, find_codes, find_test
from replaytrace.log.served import Served
from replaytrace.log.text import count
from replaytrace.log.trace import Trace


class ExceptionJson(TypedDict):
    """The failure in a `Summary`, with the place where it was raised."""

    type: str
    message: str
    step: int | None
    file: str | None
    line: int | None
    function: str | None
    test: str | None
    request: str | None
    status: int | None
    first_step: int | None
    process: str
    thread: int


class Summary(TypedDict):
    """What `show --json` prints."""

    recording: str
    process: str
    command: list[str] | None
    cwd: str | None
    python: str | None
    detail: str | None
    created: float | None
    seconds: float | None
    parent: str | None
    tags: list[str]
    outcome: str
    summary: str
    exit_code: int | None
    steps: int
    first_step: int
    all_steps_kept: bool
    complete: bool
    timed_out: bool
    exception: ExceptionJson | None
    tests: dict[str, int]
    failed_tests: list[str]
    requests: dict[str, int]
    failed_requests: list[str]
    inputs: dict[str, int]
    processes: list[str]
    threads: int
    size: int
    problems: list[str]


@dataclass(frozen=True, slots=True)
class Entry:
    """What `list` shows of one recording."""

    path: str
    name: str
    outcome: str
    """`passed`, `failed`, `incomplete`, `running` or `unreadable`."""
    summary: str
    """How it ended, in a few words."""
    created: float
    size: int
    command: str = ""
    exit_code: int | None = None
    seconds: float | None = None
    steps: int = 0
    tags: tuple[str, ...] = ()
    parent: str | None = None
    """The recording that it was forked from."""
    verdict: str | None = None
    failure: Failure | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the entry as `list --json` prints it."""
        data = {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.name != "failure"}
        failure = self.failure and {
            "type": self.failure.type,
            "message": self.failure.message,
            "test": self.failure.test,
            "request": self.failure.request,
        }
        return {**data, "exception": failure}


@dataclass(frozen=True, slots=True)
class Group:
    """Recordings that failed in the same way, newest first."""

    signature: str
    entries: list[Entry]


def entries(home: str | os.PathLike[str] | None = None) -> list[Entry]:
    """The recordings in a folder (`.replaytrace` by default), newest first."""
    found = [entry(folder) for folder in places.recordings_in(home)]
    return sorted(found, key=lambda entry: entry.created, reverse=True)


def entry(folder: str) -> Entry:
    """Describe the recording in a folder. One that cannot be read gets the outcome `unreadable`."""
    name, size = os.path.basename(folder), folder_size(folder)
    try:
        trace = Trace(folder)
        failure = failing_process(trace).failure
    except (ReplaytraceError, OSError) as error:
        return Entry(folder, name, "unreadable", str(error), os.path.getmtime(folder) if size else 0, size)
    meta = trace.meta
    verdict = (meta.get("fork") or {}).get("verdict")
    return Entry(
        folder,
        name,
        *outcome(trace, failure),
        created=meta.get("created") or 0,
        size=size,
        command=command_text(trace),
        exit_code=trace.run_exit_code,
        seconds=meta.get("seconds"),
        steps=trace.steps,
        tags=tuple(meta.get("tags") or ()),
        parent=meta.get("parent"),
        verdict=verdict if isinstance(verdict, str) else None,
        failure=failure,
    )


def folder_size(folder: str) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                status = os.lstat(os.path.join(parent, name))
                # A fork's link to its parent's log takes room only once the parent has gone.
                size += 0 if chunks.SHARED_SUFFIX in name and status.st_nlink > 1 else status.st_size
    return size


def command_text(trace: Trace) -> str:
    """Return the recorded command as one would type it, without the program's folder."""
    command = trace.meta.get("command") or [""]
    return shlex.join([os.path.basename(command[0]), *command[1:]])


def failing_process(trace: Trace) -> Trace:
    """Return the process that holds the recording's first failure. That may be a worker of a server or of pytest."""
    if trace.process != "main" or len(trace.processes) == 1:
        return trace
    if trace.failure and trace.failure.step is not None and not trace.failure.request:
        return trace
    found = all_failures(trace)
    usable = (process for process, failure in found if failure.step is not None or failure.request)
    return next(usable, trace)


def family(trace: Trace) -> list[Trace]:
    """Return the trace and, if it is the main process, every other process of the recording."""
    return [trace, *(Trace(trace.folder, name) for name in trace.processes[1:] if trace.process == "main")]


def all_failures(trace: Trace) -> list[tuple[Trace, Failure]]:
    """Return the failures that `failure@N` counts, each with its process. Requests and tasks come in their order.

    A child's failure counts if the run as a whole failed, or if it is a request or a task and the run has no tests.
    """
    processes = family(trace) if trace.run_exit_code or not trace.tests else [trace]
    serves = not any(process.tests for process in processes)
    found = [
        (process, failure)
        for process in processes
        for failure in process.failures
        if (serves if failure.request else process is trace or trace.run_exit_code)
    ]
    # The process that hands out tests hears of their failures too, but runs no step of them.
    located = {failure.test for _, failure in found if failure.test and failure.step is not None}
    found = [
        (process, failure) for process, failure in found if failure.step is not None or failure.test not in located
    ]

    def order(pair: tuple[Trace, Failure]) -> tuple[int, int]:
        process, failure = pair
        if failure.request:
            return 1, wall_micros(process, failure.micros)
        return (0, 0) if process is trace and failure.thread == 0 else (2, 0)

    return sorted(found, key=order)


def all_served(trace: Trace) -> list[tuple[Trace, Served]]:
    """Return the requests and tasks of every process in the order of arrival, which gives them their numbers."""
    found = [(process, each) for process in family(trace) for each in process.served]
    return sorted(found, key=lambda pair: wall_micros(pair[0], pair[1].micros))


def wall_micros(process: Trace, micros: int) -> int:
    """Turn a time since the start of a process into one that can be compared with those of the other processes."""
    return int(process.start.get("clock", (0, 0))[1]) // 1000 + micros


def _holder_of_failure(trace: Trace, number: int) -> Trace:
    found = all_failures(trace)
    if number > len(found):
        raise ReplaytraceError(f"This run has {count(len(found), 'failure')}, so there is no failure@{number}.")
    process = found[number - 1][0]
    holder = Trace(process.folder, process.process)
    holder.failures = [failure for each, failure in found if each is process]
    holder.failure_numbers = [n for n, (each, _) in enumerate(found, 1) if each is process]
    return holder


def process_for(trace: Trace, at: object) -> Trace:
    """Return the process that holds a moment. A test or the failure may lie in a child process."""
    if not isinstance(at, str) or trace.process != "main" or len(trace.processes) == 1:
        return trace
    if at in ("failure", "failure@1"):
        return failing_process(trace)
    if later := LATER_FAILURE.fullmatch(at):
        return _holder_of_failure(trace, int(later[1]))
    if "::" in at:
        best = trace
        for candidate in itertools.chain([trace], (Trace(trace.folder, name) for name in trace.processes[1:])):
            # The process that hands out tests hears of their outcomes too, but runs no step of them.
            test = find_test(candidate.tests, at.removesuffix("@start"))
            if test is not None and (test.step is not None or test.first_step < test.end_step):
                return candidate
            best = candidate if test is not None and best is trace else best
        return best
    return trace


def pair(first: str, second: str | None, process: str, *, alone: bool = False) -> tuple[Trace, Trace]:
    """Open the two runs that `diff` compares. A single fork is paired with its parent or, if `alone`, with itself."""
    folders = [places.resolve(name) for name in (first, second) if name is not None]
    if len(folders) == 1:
        other = folders[0] if alone else read_meta(folders[0]).get("parent")
        if other is None:
            raise ReplaytraceError(
                f"{first} is not a fork, so name a second recording, or two calls with --calls total@1 total@2."
            )
        folders.insert(0, places.resolve(other))
    processes = [process, process]
    for side in (0, 1):
        # The fork of a child process is a recording of that process alone.
        meta = read_meta(folders[side])
        forked = meta.get("fork", {}).get("process", "main")
        if forked != "main" and process in ("main", forked) and meta.get("parent") == folders[1 - side]:
            processes[side], processes[1 - side] = "main", forked
    return Trace(folders[0], processes[0]), Trace(folders[1], processes[1])


def outcome(trace: Trace, failure: Failure | None) -> tuple[str, str]:
    """The outcome, and how the run ended."""
    code = trace.run_exit_code
    if not trace.complete and chunks.is_running(trace.folder, trace.process):
        return "running", "still running"
    if failure is not None and failure.request:
        return "failed", f"{failure.unit}: {failure.type}: {failure.message}".removesuffix(": ").split("\n")[0]
    if trace.meta.get("timed_out"):
        return "incomplete", "timed out"
    if trace.shut_down and failure is None:
        return "passed", "shut down by SIGTERM"
    if failure is not None:
        return "failed", f"{failure.type}: {failure.message}".removesuffix(": ").split("\n")[0]
    if code is not None and code < 0:
        known = {number.value: number.name for number in signal.Signals}
        return "failed" if trace.complete else "incomplete", f"killed by {known.get(-code, f'signal {-code}')}"
    if not trace.complete:
        return "incomplete", "cut short" if code is None or trace.problems else f"ended abruptly with code {code}"
    return ("failed", f"exit code {code}") if code else ("passed", "exit code 0")


def failure_place(trace: Trace) -> Location | None:
    """Return the line at which a run failed, if it failed at a known one."""
    failure = trace.failure
    if failure is None:
        return None
    if failure.step is not None and failure.step < trace.steps:
        with contextlib.suppress(chunks.DamagedError):
            frame = trace.state(Moment(failure.step, after=True)).stack[-1]
            return Location(frame.file, frame.line, frame.function)
    own = [place for place in failure.traceback if place.file in trace.sources]
    return (own or failure.traceback)[-1] if failure.traceback else None


def summarize(trace: Trace) -> Summary:
    """What `show --json` prints. It reads at most one chunk of steps."""
    failing = failing_process(trace)
    failure, place = failing.failure, failure_place(failing)
    exception: ExceptionJson | None = None
    if failure is not None:
        exception = {
            "type": failure.type,
            "message": failure.message,
            "step": failure.step,
            "file": place.file if place else None,
            "line": place.line if place else None,
            "function": place.function if place else None,
            "test": failure.test,
            "request": failure.request,
            "status": failure.status,
            "first_step": failure.first_step,
            "process": failing.process,
            "thread": failure.thread,
        }
    result, ending = outcome(trace, failure)
    served = [] if trace.tests else [each for _, each in all_served(trace)]
    tests = [test.outcome for test in trace.tests]
    return {
        "recording": trace.folder,
        "process": trace.process,
        "command": trace.meta.get("command"),
        "cwd": trace.meta.get("cwd"),
        "python": trace.meta.get("python"),
        "detail": trace.meta.get("detail"),
        "created": trace.meta.get("created"),
        "seconds": trace.meta.get("seconds"),
        "parent": trace.meta.get("parent"),
        "tags": trace.meta.get("tags") or [],
        "outcome": result,
        "summary": ending,
        "exit_code": trace.run_exit_code,
        "steps": trace.steps,
        "first_step": trace.first_step,
        "all_steps_kept": not trace.lacks_steps,
        "complete": (trace.complete or trace.shut_down) and not trace.problems,
        "timed_out": bool(trace.meta.get("timed_out")),
        "exception": exception,
        "tests": {name: tests.count(name) for name in sorted(set(tests))},
        "failed_tests": [test.id for test in trace.tests if test.outcome == "failed"],
        "requests": dict(sorted(Counter(str(each.status or "unanswered") for each in served).items())),
        "failed_requests": [f"{each.unit}: {each.type}" for _, each in all_failures(trace) if served and each.request],
        "inputs": trace.event_log.input_kinds(),
        "processes": trace.processes,
        "threads": len(trace.threads),
        "size": folder_size(trace.folder),
        "problems": trace.problems,
    }


def called(entry: Entry, function: str) -> bool:
    """Return whether any process of the recording called this function."""
    with contextlib.suppress(ReplaytraceError):
        return any(find_codes(Trace(entry.path, name), function) for name in chunks.processes(entry.path))
    return False


def signature(entry: Entry) -> str:
    """The exception and the statement that raised it. Messages and line numbers vary within one bug."""
    if entry.failure is None:
        return entry.summary
    trace = failing_process(Trace(entry.path))
    place = failure_place(trace)
    if place is None:
        return entry.failure.type
    statement = "".join(trace.source(place.file)[place.line - 1 : place.line]).strip() or f"line {place.line}"
    return f"{entry.failure.type} in {place.function} ({trace.short(place.file)}): {statement}"


def group(found: Iterable[Entry]) -> list[Group]:
    """The failures, most frequent first. Forks are experiments, and do not count."""
    groups: dict[str, list[Entry]] = {}
    for one in sorted(found, key=lambda entry: entry.created, reverse=True):
        if one.outcome in ("failed", "incomplete") and one.parent is None:
            groups.setdefault(signature(one), []).append(one)
    return sorted((Group(*pair) for pair in groups.items()), key=lambda group: -len(group.entries))


def to_prune(found: Iterable[Entry], before: float | None, max_size: int | None) -> list[Entry]:
    """Those made before that time, and then the oldest until the rest fit. A run that is still going is left."""
    ordered = sorted(found, key=lambda entry: entry.created)
    total, chosen = sum(one.size for one in ordered), []
    for one in ordered:
        due = (before is not None and one.created < before) or (max_size is not None and total > max_size)
        if due and not any(chunks.is_running(one.path, name) for name in chunks.processes(one.path)):
            chosen.append(one)
            total -= one.size
    return chosen


def delete(entry: Entry) -> None:
    """Delete a recording. If its path is a link, delete only the link."""
    if os.path.islink(entry.path):
        os.unlink(entry.path)
    elif places.is_recording(entry.path):
        shutil.rmtree(entry.path)
