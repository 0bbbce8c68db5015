"""The state of a debug session: the open runs, the current moment, and the numbers by which the editor names things."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice

from replaytrace.dap.protocol import Connection, Json, Later, Request
from replaytrace.errors import ReplaytraceError
from replaytrace.query import Session, moves
from replaytrace.query.breakpoints import Breakpoints
from replaytrace.query.calls import signature, tasks
from replaytrace.query.files import Files
from replaytrace.query.results import Call, Moment, Trace
from replaytrace.query.run import Run, open_run
from replaytrace.query.text import encodable, printable, shorten
from replaytrace.query.watch import Watch

type Handlers = dict[str, Callable[[Debugger, Request], Json | Later | None]]
"""The function that answers each request, by the request's name."""

_MOST_TASKS, _MOST_TASKS_SHOWN = 5000, 100


class Handles[T: Hashable]:
    """Gives things the positive numbers that the protocol refers to them by."""

    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._numbers: dict[T, int] = {}
        self._things: dict[int, T] = {}
        self._lock, self._last = threading.Lock(), 0

    def number(self, thing: T) -> int:
        """Return the number of a thing, which is the same each time."""
        with self._lock:
            if thing not in self._numbers:
                self._numbers[thing] = self._last = self._last + 1
                self._things[self._last] = thing
            return self._numbers[thing]

    def __getitem__(self, number: object) -> T:
        if not isinstance(number, int) or number not in self._things:
            raise ReplaytraceError(f"There is no {self._noun} {number}. It may belong to an earlier moment.")
        return self._things[number]

    def clear(self) -> None:
        """Forget every thing. Numbers are never reused."""
        with self._lock:
            self._numbers, self._things = {}, {}


class Process:
    """One process of a recording or fork, and the moment at which the user last stood in it."""

    def __init__(self, run: Run, start: str) -> None:
        self.run, self.trace, self.moment = run, run.trace, run.moment
        self.files = Files(run.trace, start)

    @cached_property
    def tasks(self) -> list[Call]:
        return list(islice(tasks(self.trace, threading.Event()), _MOST_TASKS))


@dataclass(frozen=True)
class Thread:
    """What the editor lists as a thread: a thread or an asyncio task of a process, or another process as a whole."""

    process: str
    number: int = 0
    task: int | None = None
    """The id of the task's first call."""


@dataclass(frozen=True)
class Position:
    """A moment in a process, and one frame of its stack. `frame` is -1 for the innermost."""

    process: Process
    moment: Moment
    frame: int = -1

    @property
    def trace(self) -> Trace:
        return self.process.trace


class Debugger:
    """What the handlers share. Only handlers that run in order may change it."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.closing = threading.Event()
        self.folder = os.getcwd()
        """Where the user's checkout is looked for."""
        self.first_line = 1
        """The number that the editor gives to a file's first line."""
        self.threads = Handles[Thread]("thread")
        self.frames = Handles[Position]("frame")
        self.variables = Handles[Hashable]("variable")
        self.sources = Handles[tuple[Process, str]]("source")
        self.targets = Handles[Position]("goto target")
        self.watches = Handles[tuple[Process, Watch]]("data breakpoint")
        self.requested: dict[Hashable, list[Json]] = {}
        """The breakpoints as the editor set them, by their source or kind."""
        self.breakpoints = Breakpoints()
        self.logged: set[Hashable] = set()
        """The logpoints that have printed their lines."""
        self.parents: list[Position] = []
        """Where the user stood before each fork that is open."""
        self._processes: dict[tuple[str, str], Process] = {}
        self._current: Process | None = None

    @property
    def current(self) -> Process:
        if self._current is None:
            raise ReplaytraceError("No recording is open. Send `launch` first.")
        return self._current

    @property
    def here(self) -> Position:
        return Position(self.current, self.current.moment)

    def open(self, session: Session) -> Process:
        """Return the open process for a session, opening it at its failure if it is new."""
        key = session.folder, session.process
        if key not in self._processes:
            self._processes[key] = Process(open_run(session), self.folder)
        return self._processes[key]

    def session(self, position: Position, request: Request) -> Session:
        """Return the session of a position's process, for work that the request can cancel."""
        return position.process.run.session.using(cancel=request.cancel)

    def position(self, request: Request) -> Position:
        """Return the frame that a request names, or the innermost one of the current moment."""
        number = request.arguments.get("frameId")
        return self.here if number is None else self.frames[number]

    def arrive(self, position: Position) -> None:
        """Make a moment current. The editor's frames and variables are void from here on."""
        self._current, position.process.moment = position.process, position.moment
        self.frames.clear()
        self.variables.clear()

    def stop(self, position: Position, reason: str, description: str = "") -> None:
        """Go to a moment, and tell the editor."""
        self.arrive(position)
        text = shorten(printable(description), 200)
        about = {"description": text, "text": text} if text else {}
        thread = self.threads.number(self.running_thread())
        self.connection.event("stopped", reason=reason, threadId=thread, allThreadsStopped=True, **about)

    def stop_after(self, request: Request, position: Position, reason: str, description: str = "") -> None:
        """Go to a moment once the request has its response."""
        request.afterwards.append(partial(self.stop, position, reason, description))

    def say(self, text: str, category: str = "console", **more: object) -> None:
        """Print a line in the editor's console."""
        self.connection.event("output", category=category, output=printable(text, keep="\n\t") + "\n", **more)

    def running_thread(self) -> Thread:
        """Return the task, or else the thread, that runs at the current moment."""
        process = self.current
        state = process.trace.state(process.moment)
        running = {frame.call_id for frame in state.stack}
        task = next((call.call_id for call in process.tasks if call.call_id in running), None)
        return Thread(process.run.origin.process, state.thread, task)

    def live_threads(self) -> list[tuple[Thread, str]]:
        """Return each thread and task that is in recorded code at the current moment, and each other process."""
        process, running = self.current, self.running_thread()
        trace, name, step = process.trace, running.process, process.moment.step
        numbers = {*trace.state(process.moment).threads, *([running.number] if running.task is None else [])}
        found = [(Thread(name, number), trace.threads.get(number, f"Thread {number}")) for number in sorted(numbers)]
        alive = [
            call for call in process.tasks if call.call_id <= step <= call.last_step or call.call_id == running.task
        ]
        for call in sorted(alive, key=lambda call: call.call_id != running.task)[:_MOST_TASKS_SHOWN]:
            found.append((Thread(name, call.thread, call.call_id), f"Task {call.code.function}({signature(call)})"))
        others = (other for other in process.run.origin.trace.processes if other != name)
        return found + [(Thread(other, -1), f"Process {other}") for other in others]

    def position_of(self, request: Request) -> Position:
        """Return where the thread that a request names stands: for one that is waiting, where it last ran."""
        thread, process = self.threads[request.arguments.get("threadId")], self.current
        if thread.process != process.run.origin.process:
            process = self.open(process.run.origin.open(process.run.origin.folder, thread.process))
        trace, now = process.trace, process.moment
        if process is not self.current or thread.number < 0 or thread == self.running_thread():
            return Position(process, now)
        if thread.task is None:
            return Position(process, moves.in_thread(trace, now, thread.number))
        return Position(process, moves.in_task(trace, now, thread.task))

    def source(self, process: Process, file: str) -> Json:
        """Describe a file: by its path if the checkout has the recorded text, and else by a number to fetch it with."""
        name = encodable(os.path.basename(file))
        if process.files.is_unchanged(file):
            return {"name": name, "path": process.files.on_disk(file)}
        number = self.sources.number((process, file))
        return {"name": name, "path": f"recorded-{number}/{name}", "sourceReference": number, "origin": "as recorded"}
