"""Whether a fork's change reaches a child process.

A fork starts no children: it hands back what they answered in the recording. The runtime notices a child that is
given another command or told something else. What it cannot notice is looked for here: the memory that a child of
`os.fork` inherits, and the files that a child reads.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import takewhile
from typing import TYPE_CHECKING

from replaytrace.engine.checkout import CACHES
from replaytrace.engine.detailed import scratch_recording
from replaytrace.engine.observed import Observed
from replaytrace.engine.plan import Plan, Runner
from replaytrace.engine.rerun import rerun
from replaytrace.errors import ReplaytraceError, check_cancel
from replaytrace.log.model import Input
from replaytrace.log.trace import Trace
from replaytrace.wire.files import FILE
from replaytrace.wire.processes import FORK, PROCESS, STARTS, SYSTEM, WAIT, Launch, Waited, command_text, started
from replaytrace.wire.sqlite import ANSWER, SQLITE, OperationKey

if TYPE_CHECKING:
    from replaytrace.wire.actions import Ancestor


def reached_child(runner: Runner, plan: Plan, parent: Observed, fork: Observed) -> str | None:
    """Say why a child's recorded answer cannot be trusted in this fork, or return None if all can."""
    if not plan.steps and not plan.sources:
        return None
    trace = runner.trace
    edited = _edited_files(trace, plan)
    for start, recorded in _repeated(parent, fork):
        log = started(start.result).log
        logs = [Trace(trace.folder, name) for name in trace.processes if f"{name}.".startswith(f"{log}.")]
        who = f"child process {log}" if log else f"`{command_text(start.name, start.key)}`"
        was, now = _files(_until_end(parent, recorded)), _files(_until_end(fork, start))
        changed = edited | {path for path in was | now if was.get(path) != now.get(path)}
        if path := _read_by(start, logs, changed):
            return f"{who} {'reads' if logs else 'may read'} {trace.short(path)}, which the fork has changed"
        if start.name == FORK and log not in plan.forked_too and start.step >= (plan.since or 0):
            if not logs:
                return f"{who} inherits the change, and only the original recording has that child's log"
            if not _behaves_as_recorded(runner, plan, logs[0]):
                return f"{who} inherits the change and then acts differently"
    return None


def _repeated(parent: Observed, fork: Observed) -> Iterator[tuple[Input, Input]]:
    """Each start in the fork that was answered from the recording, and the parent's. A live child is no concern."""
    waiting = [each for each in parent.acts if each.name in STARTS and each.ok]
    for start in fork.acts:
        if start.name in STARTS and start.ok:
            alike = (each for each in waiting if _identity(each) == _identity(start))
            if recorded := next(alike, None):
                waiting.remove(recorded)
                yield start, recorded


def _identity(start: Input) -> object:
    pid, log, _ = started(start.result)
    return start.key, pid, log


def _until_end(run: Observed, start: Input) -> Iterator[Input]:
    def running(each: Input) -> bool:
        if start.name == SYSTEM:
            return each is not start
        return not (each.name == WAIT and each.ok and Waited(*each.result).pid == started(start.result).pid)

    return takewhile(running, run.acts)


def _files(acts: Iterator[Input]) -> dict[str, list[object]]:
    """What was done to each file. How its content was cut into writes does not count."""
    done: dict[str, list[object]] = {}
    written: dict[str, bytearray] = {}
    for each in acts:
        for path in _paths(each):
            if each.kind == SQLITE:
                # What a user-defined function returns may be stored, so a callback's answer counts as a write.
                sql = None if each.name == ANSWER else OperationKey(*each.key).request
                if not str(sql).lstrip().lower().startswith("select"):
                    done.setdefault(path, []).append((each.name, sql, each.sent))
            elif isinstance(each.sent, bytes):
                written.setdefault(path, bytearray()).extend(each.sent)
            else:
                done.setdefault(path, []).append(each.name)
    return {path: [*done.get(path, ()), written.get(path)] for path in done | written}


def _paths(each: Input) -> list[str]:
    key = each.key if isinstance(each.key, tuple) else ()
    parts = key if each.kind == FILE else key[:1] if each.kind == SQLITE else ()
    paths = (os.path.normpath(part) for part in parts if isinstance(part, str) and part.startswith("/"))
    return [path for path in paths if not any(cache in path for cache in CACHES)]


def _edited_files(trace: Trace, plan: Plan) -> set[str]:
    ids = [action["id"] for action in plan.new_actions if action.get("kind") == "input"]
    data = {path for path in plan.sources if not path.endswith(".py")}
    return data | {path for id in ids for each in trace.inputs(start=id, stop=id + 1) for path in _paths(each)}


def _read_by(start: Input, logs: list[Trace], changed: set[str]) -> str | None:
    """A Python child's log says what it read. Any other child is taken to read what lies in its folder."""
    if not changed:
        return None
    asked = [each for log in logs for kind in (FILE, SQLITE, PROCESS) for each in log.inputs(kind)]
    touched = {path for each in asked for path in _paths(each)}
    unlogged = (
        [each for each in asked if each.name in STARTS and each.ok and not started(each.result).log]
        if logs
        else [start]
    )
    folders = tuple(Launch(*each.key).cwd.rstrip("/") + "/" if each.name != FORK else "/" for each in unlogged)
    return min((path for path in changed if path in touched or path.startswith(folders)), default=None)


def _behaves_as_recorded(runner: Runner, plan: Plan, child: Trace) -> bool:
    """Replays the changed parent up to the child, and then the child, which must ask and say just what it did."""
    action: Ancestor = {
        "module": "ancestor",
        "process": runner.trace.start["name"],
        "actions": [*plan.inherited, *plan.new_actions],
    }
    with scratch_recording() as folder:
        try:
            run = rerun(child, folder, actions=[action], sources=plan.sources, keep_steps=False, cancel=runner.cancel)
        except ReplaytraceError:
            return False
        check_cancel(runner.cancel)
        if not child.complete:  # It was killed, as the workers of a pool are, so its replay is stopped too.
            return run.stop is None or run.stop["reason"] in ("exhausted", "budget")
        again = Trace(folder)
        return run.stop is None and (again.input_count, again.exit_code) == (child.input_count, child.exit_code)
