"""Shows the stack and variables at a moment: from the log where that is enough, and from a replay where it is not."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import TypedDict

from replaytrace.errors import ReplaytraceError
from replaytrace.log.model import Moment, State
from replaytrace.log.states import DIED
from replaytrace.log.trace import Trace
from replaytrace.query.calls import task_of
from replaytrace.query.controls import LONG_REPLAY_MS, Controls

_KEPT_STATES = 64


class FrameJson(TypedDict):
    """One frame of the stack in `show --at MOMENT --json`."""

    function: str
    file: str
    line: int
    call_id: int


class ViewJson(TypedDict):
    """What `show --at MOMENT --json` prints."""

    step: int
    file: str
    line: int
    function: str
    process: str
    thread: int
    task: int | None
    """The `call_id` of the first recorded call of the asyncio task."""
    stack: list[FrameJson]
    locals: dict[str, str]
    cut: list[str]
    raised: str | None
    approximate: str | None
    replayed: bool


@dataclass(frozen=True, slots=True)
class View:
    """The state at a moment, and whether a replay supplied its values."""

    trace: Trace
    """The log that holds the moment: a more detailed copy, if the recording lacks those steps."""
    state: State
    replayed: bool

    def to_json(self) -> ViewJson:
        """Return what `show --at MOMENT --json` prints."""
        state, top = self.state, self.state.stack[-1]
        return {
            "step": state.moment.step,
            "file": top.file,
            "line": top.line,
            "function": top.function,
            "process": self.trace.process,
            "thread": state.thread,
            "task": task.call_id if (task := task_of(state)) else None,
            "stack": [
                {"function": f.function, "file": f.file, "line": f.line, "call_id": f.call_id} for f in state.stack
            ],
            "locals": {name: value.text for name, value in top.locals.items()},
            "cut": [name for name, value in top.locals.items() if value.cut],
            "raised": state.exception.text if state.exception else None,
            "approximate": state.approximate,
            "replayed": self.replayed,
        }


class ExactStates:
    """Replays one process for the exact values at a moment, and remembers the latest answers."""

    def __init__(self) -> None:
        self._known: dict[Moment, State] = {}
        self._lock = threading.Lock()

    def get(self, trace: Trace, moment: Moment, controls: Controls) -> State:
        """Return the exact state. Raise ReplaytraceError if the replay fails or is cancelled."""
        if known := self._known.get(moment):
            return known
        from replaytrace.engine.checkpoints import servers
        from replaytrace.engine.evaluate import exact_state

        if (millis := trace.millis(moment.step)) > LONG_REPLAY_MS and not servers.is_ready(trace):
            controls.tell(f"replaying {millis / 1000:.0f} s of the run for exact values; --no-replay skips this.")
        state = exact_state(trace, moment, cancel=controls.cancel)
        with self._lock:
            self._known[moment] = state
            if len(self._known) > _KEPT_STATES:
                del self._known[next(iter(self._known))]
        return state

    def view(self, trace: Trace, moment: Moment, replay: bool | None, controls: Controls) -> View:
        """Return the best state to be had. With `replay` None, replay only for a value that is cut or may be stale."""
        state = trace.state(moment)
        if replay is None:
            cut = any(value.cut for frame in state.stack[-1:] for value in frame.locals.values())
            replay = bool(state.approximate or cut) and state.exception is None and state.approximate != DIED
        try:
            if replay:
                return View(trace, self.get(trace, moment, controls), replayed=True)
        except ReplaytraceError as error:
            controls.check()
            if state.approximate:
                state.approximate += f". The replay that would tell failed: {error}"
            else:
                controls.tell(f"cut values stay cut, because the replay failed: {error}")
        return View(trace, state, replayed=False)
