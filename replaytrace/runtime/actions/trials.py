"""Tries many small edits of the source from one checkpoint, each in a child process of its own.

`analysis/localize/trials.py` writes the job and reads the answers, which are appended to a file as they come, so
that it can end the run as soon as it knows enough. The first trial changes nothing: it is the control.
"""

from __future__ import annotations

import sys
from _signal import ITIMER_PROF, SIG_DFL, SIGPROF, setitimer, signal  # type: ignore[import-not-found]
from posix import (
    WIFSIGNALED,
    _exit,
    sysconf,
    times,
    wait,
    waitstatus_to_exitcode,
)

from replaytrace.runtime import _native
from replaytrace.runtime.actions import stops, trials_code, trials_pytest
from replaytrace.runtime.core import blobs, hooks, journal, scope, session
from replaytrace.runtime.core.monitoring import take_tool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

    from replaytrace.wire.actions import Edit, Trials

_EXTRA_MEMORY = 1 << 30
_CONTROL = 0


def install(job: Trials) -> None:
    """Arrange for the trials to start at the checkpoint that the job names."""
    server = _Server(job)
    if job["tests"] is not None:
        hooks.on_import("_pytest.runner", lambda runner: hooks.wrap(runner, "runtestprotocol", server.at_first_test))
    if job["at"] == "start":
        server.serve()
    elif not isinstance(job["at"], str):
        stops.at(job["at"][0], job["at"][1], server.serve)


class _Server:
    def __init__(self, job: Trials) -> None:
        self.job = job
        self.trial: int | None = None
        """Set in a child."""
        self.seconds: float = job["control_seconds"]
        self.spent = 0.0
        self.items: list[Any] = []

    def serve(self, frame: FrameType | None = None) -> None:
        """Returns only in the children."""
        editor = trials_code.Editor(self.job["files"], self.job["units"])
        running: dict[int, int] = {}
        self.spent = _time_of_children()
        _limit_memory()
        for index, trial in enumerate(self.job["trials"]):
            change = editor.prepare(trial["edit"])
            if change is None:
                _answer({"trial": index, "invalid": True})
                continue
            pid = session.checkpoint(f"trial{index}")
            if pid == 0:
                self.trial = index
                _confine(self.seconds)
                change()
                journal.diverge()
                if self.job["tests"] is None:
                    _native.limit_steps(self.job["steps"])
                    _observe(index, self.job["check"], trial["edit"], self.job["files"])
                return
            running[pid] = index
            while len(running) >= (1 if index == _CONTROL else self.job["workers"]):
                self._collect(running)
        while running:
            self._collect(running)
        session.stop("done", "every experiment has run")

    def _collect(self, running: dict[int, int]) -> None:
        pid, status = wait()
        index = running.pop(pid, None)
        if index is None:
            return
        if index == _CONTROL:
            # A control that had to be killed says nothing of how long a good run takes.
            usual = self.job["usual_seconds"] if WIFSIGNALED(status) else _time_of_children() - self.spent
            self.seconds = self.job["spare_seconds"] + 4 * usual
        _answer({"trial": index, "status": waitstatus_to_exitcode(status)})

    def at_first_test(self, real: object, item: Any, *args: object, **kwargs: object) -> None:
        tests = self.job["tests"] or []
        self.items = self.items or trials_pytest.find(item, [name for name, _ in tests])
        if self.trial is None:
            self.serve()
        assert self.trial is not None
        trial = self.job["trials"][self.trial]
        failing, passing = (
            [(i, self.items[i], tests[i][1]) for i in chosen] for chosen in (trial["failing"], trial["passing"])
        )
        trials_pytest.run(
            failing, passing, self.trial == _CONTROL, lambda outcomes: _answer({"trial": self.trial, "tests": outcomes})
        )
        _exit(0)


def _confine(seconds: float) -> None:
    """A mutant may loop inside C code, where no step budget reaches it."""
    signal(SIGPROF, SIG_DFL)
    setitimer(ITIMER_PROF, seconds)


def _limit_memory() -> None:
    # Leave no mark on the import system: what it lists and finds in the program's folders is an input.
    path = sys.path
    sys.path = [folder for folder in path if scope.is_library(folder + "/")]
    try:
        resource = hooks.load_privately("resource")
        with open("/proc/self/statm", "rb", buffering=0) as file:
            size = int(file.read(100).split()[0]) * sysconf("SC_PAGE_SIZE")
        resource.setrlimit(resource.RLIMIT_AS, (2 * size + _EXTRA_MEMORY, resource.getrlimit(resource.RLIMIT_AS)[1]))
    except (AttributeError, OSError, ValueError):
        pass  # The limit on processor time still holds.
    finally:
        sys.path = path


def _time_of_children() -> float:
    used = times()
    return used.children_user + used.children_system


def _observe(index: int, check: tuple[str, int], edit: Edit | None, files: list[Any]) -> None:
    """Report, when the run ends, which lines it ran and how often it reached the check that had failed."""
    monitoring = sys.monitoring
    tool = take_tool("replaytrace localize")
    if tool is None:
        return
    lines: set[tuple[str, int]] = set()
    reached = 0

    def on_line(code: CodeType, line: int) -> object:
        nonlocal reached
        if edit and code.co_filename == files[edit["file"]][0] and line > edit["line"]:
            # In the numbering of the recorded source. A function that was not swapped still has that.
            line -= edit["added"] if edit["unit"] is None or id(code) in trials_code.swapped else 0
        lines.add((code.co_filename, line))
        if (code.co_filename, line) != check:
            return monitoring.DISABLE
        reached += 1
        return None

    def watch(code: CodeType) -> None:
        monitoring.set_local_events(tool, code, monitoring.events.LINE)

    monitoring.register_callback(tool, monitoring.events.LINE, on_line)
    for code in _native.codes():
        watch(code)
    session.on_code.append(watch)
    session.on_exit.append(lambda: _answer({"trial": index, "reached": reached, "lines": tuple(lines)}))


def _answer(data: dict[str, Any]) -> None:
    blobs.append_file(f"{session.folder}/answers", _native.pack(data))
