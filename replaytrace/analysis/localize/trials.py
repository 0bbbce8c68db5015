"""Runs a batch of mutations in one rerun (see `runtime/actions/trials.py`), and gives the answers as they come."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import msgpack

from replaytrace.analysis.localize.batches import Batch, Planned, unit_of
from replaytrace.analysis.localize.outcomes import Line
from replaytrace.analysis.why.syntax import Source, Statement
from replaytrace.engine.detailed import scratch_recording
from replaytrace.engine.pool import local_workers
from replaytrace.engine.rerun import rerun
from replaytrace.log.trace import Trace

if TYPE_CHECKING:
    from replaytrace.wire.actions import Edit, Trial, Trials, Unit

_POLL_SECONDS = 0.03


@dataclass
class Answer:
    """What the runtime reported about one trial."""

    planned: Planned | None
    """None for the control, which changes nothing."""
    status: int | None = None
    """The exit status of the trial; None if the edit could not be made."""
    tests: dict[int, str] = field(default_factory=dict)
    reached: int = 0
    lines: set[Line] = field(default_factory=set)
    log: Callable[[], Trace] | None = None
    """Opens the trial's own log, which has its events but no steps."""


class StoppedError(Exception):
    """The rerun ended before it reached its checkpoint."""


def run_batch(
    trace: Trace,
    batch: Batch,
    settings: Trials,
    choose: Callable[[Planned | None], Trial],
    over: Callable[[], bool],
) -> Generator[Answer, None, None]:
    """Run a batch, and yield each trial's answer, the control's first. Closing the iterator ends the rerun."""
    trials: list[Planned | None] = [None, *batch.planned]
    edits = _Edits()
    job: Trials = {
        "module": "trials",
        "at": batch.at,
        "trials": [{"edit": edits.add(each) if each else None, **choose(each)} for each in trials],
        "files": [(source.file, source.text, source.encoding) for source in edits.files],
        "units": edits.units,
        "workers": local_workers(),
        **settings,
    }
    cancel, reader = threading.Event(), _Reader(trials)
    with scratch_recording() as folder, ThreadPoolExecutor(1) as thread:
        options: dict[str, Any] = {"timeout": job["seconds"], "cancel": cancel, "meanwhile": reader.read}
        running = thread.submit(rerun, trace, folder, actions=[job], fork=True, keep_steps=False, **options)
        try:
            while not over():
                ended = bool(wait([running], _POLL_SECONDS).done)
                while reader.finished:
                    yield reader.finished.popleft()
                if ended:
                    run = running.result()
                    if not reader.has_heard:
                        last_words = run.stderr.strip().rpartition("\n")[2]
                        raise StoppedError(run.stop["message"] if run.stop else last_words or "it ended early")
                    return
        finally:
            cancel.set()


class _Edits:
    def __init__(self) -> None:
        self.files: dict[Source, int] = {}
        self.units: list[Unit] = []
        self._units: dict[Statement, int] = {}

    def add(self, planned: Planned) -> Edit:
        """Describe a mutation to the runtime, listing its file and its function only once."""
        mutation = planned.mutation
        file = self.files.setdefault(mutation.source, len(self.files))
        function = mutation.statement.outermost_function if planned.swap else None
        if function and function not in self._units:
            self._units[function] = len(self.units)
            self.units.append({"file": file, **unit_of(mutation.source, function)})
        unit = self._units[function] if function else None
        return {
            "file": file,
            "unit": unit,
            "line": mutation.line,
            "added": mutation.added_lines,
            "start": mutation.start,
            "end": mutation.end,
            "text": mutation.text,
        }


class _Reader:
    """Gathers the answers of a running batch. If the rerun has to start over, each trial's first answer stands."""

    def __init__(self, trials: list[Planned | None]) -> None:
        self.finished: deque[Answer] = deque()
        self.has_heard = False
        self._trials = trials
        self._answered: set[int] = set()
        self._begin("")

    def _begin(self, folder: str) -> None:
        self._folder, self._position = folder, 0
        self._open: dict[int, Answer] = {}
        self._unpacker = msgpack.Unpacker(strict_map_key=False, unicode_errors="surrogatepass")

    def read(self, folder: str) -> None:
        """Take in what the rerun has added to its folder."""
        if folder != self._folder:
            self._begin(folder)
        with suppress(FileNotFoundError), open(os.path.join(folder, "answers"), "rb") as file:
            file.seek(self._position)
            data = file.read()
            self._position += len(data)
            self._unpacker.feed(data)
        for record in self._unpacker:
            self._take(record["trial"], record)

    def _take(self, index: int, record: dict[str, Any]) -> None:
        self.has_heard = True
        answer = self._open.setdefault(index, Answer(self._trials[index]))
        answer.tests.update(record.get("tests", {}))
        answer.reached = record.get("reached", answer.reached)
        answer.lines.update(map(tuple, record.get("lines", ())))
        if "status" in record:
            log = Trace(self._folder, f"trial{index}")
            answer.status, answer.log = record["status"], lambda: log
        if "status" in record or "invalid" in record:
            del self._open[index]
            if index not in self._answered:
                self._answered.add(index)
                self.finished.append(answer)
            for suffix in ("log", "tail"):
                with suppress(FileNotFoundError):
                    os.unlink(os.path.join(self._folder, f"trial{index}.{suffix}"))
