"""Reads the log of one process. It needs no index, and runs none of the program's code."""

from __future__ import annotations

import io
import os
import re
import signal
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from replaytrace.errors import ReplaytraceError
from replaytrace.log import changes, chunks
from replaytrace.log.calls import Calls, Clock
from replaytrace.log.cells import cell_names
from replaytrace.log.definitions import Definitions
from replaytrace.log.editions import Editions
from replaytrace.log.events import Events, field, read_tests, read_uncaught
from replaytrace.log.failed_requests import failed_requests, failed_tasks
from replaytrace.log.meta import read_meta
from replaytrace.log.model import (
    Annotation,
    Block,
    Change,
    Code,
    Failure,
    Input,
    Output,
    Raised,
    Step,
    Steps,
    TestRun,
)
from replaytrace.log.output import read_output
from replaytrace.log.served import SENDS, Served, read_requests, read_tasks, sends_server_error
from replaytrace.log.steps import Effects, StepLog, StepsNotKeptError
from replaytrace.log.text import count, short_path
from replaytrace.wire import network
from replaytrace.wire.files import OUTPUT, OUTPUT_WRITE

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class ProcessLog:
    """The code, events and steps of one process. Use its subclass `Trace`, which can also resolve moments.

    Opening is cheap; everything is read on first use. Several threads may share one.

    Whatever goes through many steps or events stops at the first damage, and adds a line to `problems`. Asking for
    one damaged step raises.
    """

    def __init__(self, folder: str | os.PathLike[str], process: str = "main", since: int = 0) -> None:
        """`since` leaves out the chunks that begin before that step."""
        self.folder, self.process = os.path.abspath(folder), process
        self.meta = read_meta(self.folder)
        self.processes = chunks.processes(self.folder)
        self.problems: list[str] = []
        self._chunks: list[chunks.Chunk] = []
        if process in self.processes:
            log = chunks.Log(self.folder, process)
            self._chunks = log.chunks
            self._report(log.problem)
        elif process != "main":
            known = ", ".join(self.processes[:20]) or "none"
            raise ReplaytraceError(f"This recording has no process {process}. It has: {known}.")
        held = [chunk for chunk in self._stream(chunks.STEPS) if chunk.first_step >= since]
        self.first_step = held[0].first_step if held and (since or self.meta.get("keep_steps")) else 0
        """The first step that the log holds. It is 0 unless only the newest were kept."""
        self.step_log = StepLog(held, lambda: self.definitions, self._report, "seconds" in self.meta, self.first_step)
        self.steps = self.step_log.count
        """One past the last step that the log holds."""
        self.boundaries = self.step_log.boundaries
        """The first step of each chunk, and then `steps`."""
        ends = self._stream(chunks.END)
        self.complete = bool(ends) and not self.problems and not self.meta.get("timed_out")
        self.steps_run = max([self.steps, *(chunk.end_step for chunk in ends if chunk.end_step <= chunks.MAX_STEP)])
        self.definition_sums = [chunk.checksum for chunk in self._stream(chunks.DEFINITIONS)]
        self.failure_numbers: list[int] = []
        """The N of `failure@N` for each of `failures`, where they are counted over all the recording's processes."""
        self._lines: dict[str, list[str]] = {}

    def _stream(self, stream: int) -> list[chunks.Chunk]:
        return [chunk for chunk in self._chunks if chunk.stream == stream]

    def _report(self, problem: str | None) -> None:
        if problem and problem not in self.problems:
            self.problems.append(problem)

    # The run as a whole

    @cached_property
    def start(self) -> dict[str, Any]:
        """The `start` annotation."""
        return next(
            (annotation.payload for annotation in self.annotations("start") if isinstance(annotation.payload, dict)), {}
        )

    @cached_property
    def exit_code(self) -> int | None:
        if self.process == "main" and self.meta.get("exit_code") is not None and not self.meta.get("launcher"):
            return int(self.meta["exit_code"])
        own = next((field(annotation.payload, "code", 0) for annotation in self.annotations("exit")), None)
        if own is None and self.process == "main" and (launchers := self.meta.get("exit_code")):
            return 128 - int(launchers) if 128 < launchers < 160 else int(launchers)  # as shells report a signal
        return own

    @property
    def run_exit_code(self) -> int | None:
        """The exit code of the recorded command, which may be a launcher such as make. For a child, its own."""
        launched = self.process == "main" and self.meta.get("launcher") and not self.shut_down
        return self.meta.get("exit_code") if launched else self.exit_code

    @cached_property
    def lacks_steps(self) -> bool:
        """Whether steps ran that the log did not keep, at its end or (with `--keep-steps`) at its start."""
        return self.lacks_end or self.first_step > 0

    @cached_property
    def lacks_end(self) -> bool:
        """Whether steps ran after the last that the log kept: with `--detail inputs`, or past the size limit."""
        return self.meta.get("detail") == "inputs" or any(self.annotations("limit"))

    @property
    def held_steps(self) -> str:
        """Which steps a log that `lacks_steps` holds, in words."""
        if not self.steps:
            return "inputs only"
        return f"only its {'last' if self.first_step else 'first'} {count(self.steps - self.first_step, 'step')}"

    @cached_property
    def threads(self) -> dict[int, str]:
        named = {
            field(annotation.payload, "number", 0): field(annotation.payload, "name", "")
            for annotation in self.annotations("thread")
        }
        return {0: "MainThread", **named}

    @cached_property
    def tests(self) -> list[TestRun]:
        return read_tests(self.annotations("test"))

    @cached_property
    def uncaught(self) -> list[Failure]:
        """The exceptions that ended a thread."""
        last_writes = self.inputs(OUTPUT_WRITE, start=self.input_count - 500)
        # Parts of a process that overlapped share one log, and each has only its own exception.
        part = self.meta.get("part", 0)
        own = (each for each in self.annotations("uncaught") if field(each.payload, "part", part) == part)
        return read_uncaught(own, last_writes)

    @cached_property
    def is_server(self) -> bool:
        """Whether the process waited for connections or ran a worker's tasks, other than within a test run."""
        return not self.tests and (any(self.inputs(network.ACCEPT, network.LISTEN)) or any(self.annotations("task")))

    @cached_property
    def served(self) -> list[Served]:
        """The HTTP requests that a server got and the tasks that a worker ran, in order."""
        if not self.is_server:
            return []
        found = read_requests(self.inputs(*network.TRAFFIC_KINDS)) + read_tasks(self.annotations("task"))
        return sorted(found, key=lambda each: each.micros)

    @cached_property
    def shut_down(self) -> bool:
        """Whether this is a server that SIGTERM ended with no request left open, which is how a server ends well."""
        if self.exit_code != -signal.SIGTERM or self.meta.get("timed_out") or self.problems or not self.is_server:
            return False
        return not self.served or self.served[-1].status is not None

    @cached_property
    def failures(self) -> list[Failure]:
        """What failed: the main thread, then the tests, requests and tasks in their order, then other threads."""
        units = [
            Failure(test.type or "", test.message or "", test.step, test=test.id, first_step=test.first_step)
            for test in self.tests
            if test.outcome == "failed"
        ]
        if self.is_server:
            units = failed_tasks(self) + (
                failed_requests(self) if any(map(sends_server_error, self.inputs(*SENDS))) else []
            )
        main = [found for found in self.uncaught if found.thread == 0]
        if self.is_server and units:  # Ctrl-C is how one stops a server.
            main = [found for found in main if found.type != "KeyboardInterrupt"]
        return main + units + [found for found in self.uncaught if found.thread != 0]

    @cached_property
    def failure(self) -> Failure | None:
        """The first of `failures`."""
        return next(iter(self.failures), None)

    @cached_property
    def output(self) -> list[Output]:
        """What the program wrote to stdout and stderr, in the order of the steps that printed it."""
        return read_output(self.event_log.interleaved(OUTPUT, "print"), self.complete)

    # Code

    @cached_property
    def definitions(self) -> Definitions:
        found = Definitions(self._stream(chunks.DEFINITIONS), self._editions.name)
        self._report(found.problem)
        return found

    @property
    def codes(self) -> list[Code]:
        return self.definitions.codes

    @property
    def blocks(self) -> list[Block]:
        return self.definitions.blocks

    @property
    def names(self) -> list[str]:
        return self.definitions.names

    @cached_property
    def sources(self) -> dict[str, str]:
        """The blob of each recorded file."""
        return {
            field(annotation.payload, "file", ""): field(annotation.payload, "blob", "")
            for annotation in self.annotations("source")
        }

    def blob(self, name: str) -> bytes:
        """Return the verified content of a file that the recording stores under its SHA-256."""
        import hashlib

        path = os.path.join(self.folder, "blobs", name)
        # A name or a link from someone else must not lead to a file of the reader's.
        if not re.fullmatch("[0-9a-f]{64}", name) or not os.path.isfile(path):
            raise chunks.DamagedError(self.folder, f"the stored file {name[:64]} is missing")
        with open(path, "rb") as file:
            data = file.read()
        if hashlib.sha256(data).hexdigest() != name:
            raise chunks.DamagedError(path, "its content does not match its name")
        return data

    @cached_property
    def _editions(self) -> Editions:
        return Editions(self.annotations("source", "edition"), self._undamaged_blob)

    def _undamaged_blob(self, name: str) -> bytes | None:
        try:
            return self.blob(name)
        except chunks.DamagedError as error:
            self._report(error.problem)
            return None

    def source_bytes(self, file: str) -> bytes | None:
        """Return the source that a code object's `file` stands for, or None if the recording lacks it."""
        # Reading the code objects names the editions.
        found = self.sources.get(file) or (self._editions.contents.get(file) if self.codes else None)
        return self._undamaged_blob(found) if isinstance(found, str) else found

    def source(self, file: str) -> list[str]:
        """The decoded lines of a recorded file, without line ends; empty if the recording lacks it."""
        if file not in self._lines:
            data = self.source_bytes(file)
            self._lines[file] = source_lines(data) if data else []
        return self._lines[file]

    def short(self, file: str) -> str:
        """A file's name relative to the folder that the program ran in, or a cell's such as `sales.ipynb[3]`."""
        return self.cells.get(file) or short_path(file, self.meta.get("cwd") or "/")

    def relative(self, summary: str) -> str:
        """Remove the program's folder from the paths in an input's summary."""
        folder = re.escape(str(self.meta.get("cwd") or "").rstrip("/"))
        return re.sub(rf"(?<=[ ']){folder}/", "", summary) if folder else summary

    @cached_property
    def cells(self) -> dict[str, str]:
        """The name of each notebook cell, by the file name that its code has."""
        return cell_names(self.annotations("cell"), self.meta.get("command") or ())

    def label(self, file: str) -> str:
        """As `short`, but a library's file goes by its place on the program's `sys.path`."""
        roots = [root for root in field(self.start, "path", list[Any]()) if isinstance(root, str) and root]
        short = self.short(file)
        return short if short != file else min((short_path(file, root) for root in roots), key=len, default=file)

    def find_file(self, name: str) -> str:
        """The recorded file that the user means by a name or the end of a path."""
        files = {code.file for code in self.codes} | self.sources.keys()
        normal = os.path.normpath(name)
        for candidate in (
            *(file for file, cell in self.cells.items() if cell == name),
            name,
            os.path.normpath(os.path.join(self.meta.get("cwd") or "", name)),
            os.path.abspath(name),
        ):
            if candidate in files:
                return candidate
        found = sorted(file for file in files if f"/{os.path.normpath(file)}".endswith(f"/{normal}"))
        if len(found) == 1:
            return found[0]
        if found:
            raise ReplaytraceError(f"{name} could be {' or '.join(map(self.short, found[:6]))}. Give more of its path.")
        import difflib

        close = difflib.get_close_matches(normal, sorted(map(self.short, files)), 4, 0)
        raise ReplaytraceError(f"No code of {name} was recorded. The nearest files: {', '.join(close) or 'none'}.")

    @cached_property
    def _blocks_by_file(self) -> dict[str, list[Block]]:
        found: dict[str, list[Block]] = {}
        for block in self.blocks:
            found.setdefault(block.code.file, []).append(block)
        return found

    def blocks_at(self, file: str, line: int) -> list[int]:
        """The blocks in which that line begins to run."""
        return [block.id for block in self._blocks_by_file.get(file, ()) if any(hit[1] == line for hit in block.hits)]

    # Events

    @cached_property
    def event_log(self) -> Events:
        return Events(self._stream(chunks.EVENTS), self._report)

    @property
    def input_count(self) -> int:
        return self.event_log.input_count

    @property
    def print_count(self) -> int:
        """How many writes to stdout and stderr are annotated. With `input_count`, it bounds the cost of `output`."""
        return self.event_log.annotation_count("print")

    def annotations(self, *names: str) -> Iterator[Annotation]:
        """Yield the annotations with these names, or all of them, in order."""
        return self.event_log.annotations(names)

    def inputs(self, *names: str, start: int = 0, stop: int | None = None) -> Iterator[Input]:
        """The inputs with these names or kinds (all by default) whose ids are in the range."""
        return self.event_log.inputs(names, start, stop)

    def input_steps(self) -> NDArray[np.int64]:
        """The step of each input, by id."""
        import numpy as np

        return np.frombuffer(self.event_log.input_steps(), np.int64)

    def events(self) -> Iterator[tuple[Any, ...]]:
        """Every event as it is stored."""
        return self.event_log.all()

    # Steps

    def step(self, step: int) -> Step:
        """Return the block, call and thread of a step."""
        return self.step_log.step(checked(self, int(step)))

    def columns(self, start: int = 0, stop: int | None = None) -> Steps:
        """20 bytes a step. To go through a long run, use `scan`."""
        import numpy as np

        none = np.empty(0, np.int32)
        _, *parts = zip(Steps(0, none, none.astype(np.int64), none, none), *self.scan(start, stop), strict=True)
        return Steps(max(start, 0), *map(np.concatenate, parts))

    def scan(self, start: int = 0, stop: int | None = None, backwards: bool = False) -> Iterator[Steps]:
        """The same columns, a chunk at a time."""
        return (self.step_log.columns(index, start, stop) for index in self.step_log.readable(start, stop, backwards))

    def effects(self, step: int) -> Effects:
        """What the steps did, for the whole chunk that holds this one."""
        return Effects(self.step_log, self.step_log.chunk_of(checked(self, step)))

    def find_step(
        self,
        start: int,
        backwards: bool = False,
        *,
        blocks: Collection[int] | None = None,
        call_id: int | None = None,
        thread: int | None = None,
        max_depth: int | None = None,
    ) -> int | None:
        """The nearest step after (or before) `start` that meets every condition given."""
        return self.step_log.find(start, backwards, blocks, call_id, thread, max_depth)

    def steps_of(self, call_id: int) -> Iterator[Step]:
        """A call's own steps, without those of its callees."""
        return self.step_log.steps_of(call_id)

    def block_counts(self, stop: int | None = None) -> NDArray[np.int64]:
        """How often each block ran before that step. The first call reads every step."""
        return self.step_log.block_counts(stop)

    def line_counts(self, file: str, stop: int | None = None) -> dict[int, int]:
        """Return how often each line of a file ran before step `stop`."""
        counts, lines = self.block_counts(stop), dict[int, int]()
        for block in self._blocks_by_file.get(file, ()):
            for _, line in block.hits if counts[block.id] else ():
                lines[line] = lines.get(line, 0) + int(counts[block.id])
        return lines

    # Variables

    def changes(self, start: int = 0, stop: int | None = None) -> Iterator[Change]:
        """The changes of every variable made by the steps in the range."""
        return changes.changes(self.step_log, start, stop)

    # Calls

    @cached_property
    def call_log(self) -> Calls:
        return Calls(self.step_log, Clock(self._stream(chunks.TIMES), self._report))

    def exceptions(self, start: int = 0, stop: int | None = None, backwards: bool = False) -> Iterator[Raised]:
        """Yield the exceptions raised in a range of steps, handled or not."""
        ended: list[Failure | TestRun] = [*self.uncaught, *self.tests]
        fatal = {found.step: (found.type or "", found.message or "") for found in ended if found.step is not None}
        return self.call_log.raised(start, stop, backwards, fatal)

    def millis(self, step: int) -> int:
        """The time since the start at which that step began, to a few milliseconds."""
        return self.call_log.clock.at(step)


def nothing_ran(trace: ProcessLog) -> str:
    """Explain why a log has no steps, and what to try."""
    if trace.problems:
        return f"No step of this recording can be read: {trace.problems[0]}. Record the run again."
    others = [name for name in trace.processes if name != trace.process]
    advice = f"Try --process {others[0]}." if others else "Record with --include GLOB to take in library code."
    return f"This recording has no steps: none of your own code ran in it. {advice}"


def not_kept(trace: ProcessLog, text: str | int) -> StepsNotKeptError:
    """Build the error for a moment that may lie among the steps that the log left out."""
    return StepsNotKeptError(
        f"The log cannot place `{text}`: this recording holds {trace.held_steps}. "
        "`replaytrace replay REC --detail blocks -o PATH` makes one with every step."
    )


def checked(trace: ProcessLog, step: int) -> int:
    """Return the step if the log holds it, and otherwise raise an error that says why not."""
    if trace.first_step <= step < trace.steps:
        return step
    if step >= 0 and (trace.lacks_end or step < trace.first_step):
        raise not_kept(trace, step)
    if not trace.steps:
        raise ReplaytraceError(nothing_ran(trace))
    reason = f" ({trace.problems[0]})" if trace.problems else ""
    raise ReplaytraceError(f"There is no step {step}: the steps run from 0 to {trace.steps - 1}{reason}.")


def source_lines(data: bytes) -> list[str]:
    """Decode a source file by its BOM or coding line, and split it as the parser does."""
    import tokenize

    try:
        text = data.decode(tokenize.detect_encoding(io.BytesIO(data).readline)[0], "replace")
    except (SyntaxError, LookupError, ValueError):
        text = data.decode("utf-8", "replace")
    # Not `splitlines`, which also breaks at form feeds and other characters that Python's parser does not.
    lines = re.split("\r\n|\r|\n", text)
    return lines if lines[-1] else lines[:-1]
