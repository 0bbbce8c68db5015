"""Writes what the runtime does to a file, a line for each event, as `REPLAYTRACE_DEBUG` asks.

This module is loaded only then, and works by wrapping the runtime's own functions, so other runs pay nothing. A line
holds no time and no real address, so a faithful replay writes the same lines as its recording.
"""

from __future__ import annotations

from posix import O_APPEND, O_CLOEXEC, O_WRONLY, open, write

from replaytrace.runtime import _native, actions
from replaytrace.runtime.capture import signals
from replaytrace.runtime.core import journal, session
from replaytrace.wire import events

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from replaytrace.wire.job import Debug


class _Writer:
    def __init__(self, request: Debug) -> None:
        self.topics = request["topics"]
        # Opened before the sandbox is entered, which forbids opening it but not writing to it.
        self.descriptor = session.keep_descriptor(open(request["file"], O_WRONLY | O_APPEND | O_CLOEXEC))
        self.inputs = 0

    def line(self, text: str) -> None:
        """Write one line, after the process, the thread, the step and the place in the user's code."""
        frame = _native.program_frame()
        while frame is not None and not _native.in_scope(frame.f_code):
            frame = frame.f_back
        place = f" at {frame.f_code.co_filename.rpartition('/')[2]}:{frame.f_lineno}" if frame else ""
        text = f"{session.name} thread {_native.thread_number()} step {_native.step()}{place}: {text}"
        try:  # noqa: SIM105 - contextlib is not ours to import
            write(self.descriptor, text.replace("\n", "\\n").encode(errors="backslashreplace") + b"\n")
        except OSError:
            pass  # A full disk must not change the run.

    def before(self, topic: str, owner: object, name: str, describe: Callable[..., object]) -> None:
        """If the topic was asked for, write what `describe` makes of each call's arguments, unless that is empty."""
        real = getattr(owner, name)

        def wrapper(*args: Any) -> Any:
            if text := describe(*args):
                self.line(str(text))
            return real(*args)

        if topic in self.topics:
            setattr(owner, name, wrapper)

    def input(self, name: str, key: object, sent: object, ok: bool, result: Any, micros: int) -> str:
        result = _native.unpack(_native.pack(result))  # as the log holds it
        outcome = f"-> {result!r:.300}" if ok else f"raised {result[1]}{result[2]!r:.300}"
        self.inputs += 1
        simulated = " (simulated)" * journal.is_simulating()
        return f"input {self.inputs - 1} {journal.describe_request(name, key, sent)} {outcome}{simulated}"

    def annotation(self, name: str, payload: Any) -> str:
        if name == "start":
            self.inputs = 0
            if "threads" in self.topics:
                _native.write_switches(self.descriptor, session.name.encode())
            return "start of a " + ("fork" if session.job.get("fork") else "replay" if session.rerun else "recording")
        topics = {"annotations", {"thread": "threads", "report": "actions"}.get(name)}
        return f"{name} {payload!r:.1000}" if name == "stop" or topics.intersection(self.topics) else ""


def install(request: Debug) -> None:
    """Start writing. Call this before the recorder is prepared."""
    out = _Writer(request)
    out.topics.append("always")
    out.before("always", _native, "annotate", out.annotation)
    out.before("inputs", journal, "write_input", out.input)
    out.before("inputs", journal, "pass_input", lambda copy: copy and out.input(*_native.peek_input() or ()))
    out.before("signals", signals, "deliver", "signal {}".format)
    out.before("gc", _native, "write_event", lambda kind, number: kind == events.COLLECT and f"gc generation {number}")
    out.before("simulate", journal, "diverge", lambda: not journal.diverged and "the fork differs from here on")
    out.before("simulate", journal, "advance_to", lambda at: at > journal.micros and f"the clock moves to {at} us")
    out.before("simulate", _native, "set_mode", lambda mode: mode and f"simulating from input {journal.position} on")
    out.before("actions", actions, "start", "action {!r:.1000}".format)
