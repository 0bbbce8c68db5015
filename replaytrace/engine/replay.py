"""Replays a recording and checks it: every step, every input, and the exit code."""

from __future__ import annotations

import os
from dataclasses import asdict, dataclass, field
from threading import Event
from typing import Any

from replaytrace.engine.native import first_different_write, first_native_thread
from replaytrace.engine.rerun import Rerun, rerun
from replaytrace.engine.suspects import native_suspects
from replaytrace.log.compare import first_difference
from replaytrace.log.model import Difference
from replaytrace.log.places import new_folder
from replaytrace.log.text import excerpts
from replaytrace.log.trace import Trace
from replaytrace.temporary import temporary_folder, unfinished_folder


@dataclass
class Replayed:
    """Whether a replay matched its recording, and where it first differed if not."""

    identical: bool
    first_divergence: dict[str, Any] | None  # step, file, line, what, recorded, replayed
    steps: int  # how many were compared
    inputs: int
    complete: bool  # if not, the replay went as far as the recording does
    recording: str | None = None
    differences: list[str] = field(default_factory=list)  # between the two environments
    native_libraries: list[str] = field(default_factory=list)  # that may have caused a drift
    processes: list[str] = field(default_factory=list)  # those that were replayed
    worker_steps: int = 0  # compared in the processes other than the first
    exception: str | None = None  # that the replay met where it drifted, and the recording did not
    native_threads: bool = False  # whether a library had threads of its own where it drifted


def replay(
    trace: Trace,
    *,
    detail: str | None = None,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    echo: bool = False,
    timeout: float | None = None,
    python: str | None = None,
    cancel: Event | None = None,
) -> Replayed:
    """Replay a recording and compare the two runs. With `output`, or another `detail`, the replay is kept."""
    keeps = output is not None or detail not in (None, trace.meta.get("detail"))
    with unfinished_folder(new_folder(output, force)) if keeps else temporary_folder() as folder:
        newest = 0 if keeps else 2 * trace.meta.get("keep_steps", 0)
        run = rerun(
            trace, folder, detail=detail, echo=echo, timeout=timeout, python=python, cancel=cancel, keep_newest=newest
        )
        again = Trace(folder)
        same_detail = again.meta["detail"] == trace.meta.get("detail")
        found = [_first_difference(trace, again) if same_detail else None, _stopped(trace, again, run)]
        divergence = min((one for one in found if one), key=lambda one: one.step, default=None)
        if found[0] and found[1] and found[0].step >= found[1].step - 1:
            divergence = found[1]  # The steps merely end there.
        divergence = divergence or first_different_write(trace, again)
        threaded = first_native_thread(trace) if divergence else None
        return Replayed(
            identical=divergence is None,
            first_divergence=asdict(divergence) if divergence else None,
            steps=max(min(trace.steps, again.steps) - trace.first_step, 0) if same_detail else 0,
            inputs=again.input_count,
            complete=trace.complete,
            recording=folder if keeps else None,
            differences=_differences(trace, again, drifted=divergence is not None),
            native_threads=bool(divergence and threaded is not None and threaded <= divergence.step),
            native_libraries=native_suspects(trace) if divergence else [],
            exception=_exception_met(trace, again, divergence.step) if divergence else None,
        )


def _first_difference(trace: Trace, again: Trace) -> Difference | None:
    """Compare the steps that the recording holds. If those are only the newest, the replay's must begin alike."""
    first = trace.first_step
    theirs = Trace(again.folder, since=first) if first else again
    if theirs.first_step == first:
        return first_difference(trace, theirs)
    if again.lacks_end:
        return None
    place = trace.location(first)
    return Difference(first, place.file, place.line, "the steps before those kept", "led here", "went another way")


def _stopped(trace: Trace, again: Trace, run: Rerun) -> Difference | None:
    """What the steps cannot show: a request that differed, a stop, inputs left over, or another exit code."""
    step = max(again.steps - 1, 0)
    place = again.location(step) if again.steps else None

    def difference(what: str, recorded: object, replayed: object) -> Difference:
        return Difference(
            step,
            place.file if place else "",
            place.line if place else 0,
            what,
            *excerpts(str(recorded), str(replayed), 400),
        )

    if run.stop and run.stop["reason"] == "drift" and "recorded" in run.stop:
        return difference("input", run.stop["recorded"], run.stop["replayed"])
    has_all = again.input_count >= trace.input_count
    if (
        not trace.complete
        and has_all
        and again.steps_run >= trace.steps - 1
        and (not run.stop or run.stop["reason"] != "drift")
    ):
        return None
    if run.stop and (trace.complete or run.stop["reason"] != "exhausted"):
        return difference("stop", "the run went on", run.stop["message"])
    if not has_all and not run.stop:
        missed = next(trace.inputs(start=again.input_count), None)
        what = f"{missed.name} {missed.key!r:.200}" if missed else "another input"
        return difference("input", what, f"the program ended, with exit code {run.exit_code}")
    if trace.complete and trace.exit_code not in (None, run.exit_code):
        return difference("exit code", trace.exit_code, run.exit_code)
    return None


def _exception_met(trace: Trace, again: Trace, step: int) -> str | None:
    """Return the replay's exception that best explains a drift at this step, as `Type: message`."""

    def endings(run: Trace) -> list[tuple[str | None, str | None]]:
        return [(one.type, one.message) for one in run.uncaught] + [(one.type, one.message) for one in run.tests]

    ended = set(endings(trace))
    found = [one for one in endings(again) if one not in ended]
    near = max(step - 1, trace.first_step, again.first_step), step + 2
    raised = {(one.step, one.type) for one in trace.exceptions(*near)}
    found[:0] = [(one.type, one.message) for one in again.exceptions(*near) if (one.step, one.type) not in raised]
    found += [(note.payload["type"], note.payload["message"]) for note in again.annotations("handling")]
    return next((f"{kind}: {message}" if message else kind for kind, message in found if kind), None)


def _differences(trace: Trace, again: Trace, drifted: bool) -> list[str]:
    """List how the two environments differ. What only the replay has, or does not need, is listed after a drift."""
    environment = next((note.payload for note in again.annotations("environment")), None)
    if not environment:
        return []
    then = {"Python": trace.start["version"], **trace.start["libraries"]}
    now = {"Python": environment["version"], **environment["libraries"]}
    found = [
        f"{name} {version} was recorded, and here it is {now.get(name, 'not installed')}"
        for name, version in then.items()
        if now.get(name) != version
    ]
    if drifted:
        # Plugins come first, since they run without being imported by the program.
        added = sorted(now.keys() - then.keys(), key=lambda name: ("pytest" not in name, name))
        found += [f"{name} {now[name]} is installed here, and was not when the recording was made" for name in added]
        locales = sorted({note.payload for note in again.annotations("missing_locale")})
        found[:0] = [f"the locale {name} was recorded, and here it is not installed" for name in locales]
    return found
