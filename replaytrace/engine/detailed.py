"""Gets the steps that a recording left out, by replaying it."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from replaytrace.engine.changes import When
from replaytrace.engine.rerun import rerun
from replaytrace.errors import ReplaytraceError, check_cancel
from replaytrace.log.trace import Trace
from replaytrace.temporary import lasting_folder, temporary_folder


def detailed(trace: Trace, cancel: threading.Event | None = None) -> Trace:
    """Return the same run with all its steps. The copy is kept inside the recording, so it is made only once."""
    if not trace.lacks_steps:
        return trace
    name = f"detailed-{trace.process}"
    home = trace.folder
    if not os.path.isdir(os.path.join(home, name)) and not os.access(home, os.W_OK):
        home = _spare_folder(trace)
    folder = os.path.join(home, name)
    if not os.path.isdir(folder):
        with temporary_folder(".draft-", home) as scratch:
            draft = os.path.join(scratch, name)
            os.mkdir(draft, 0o700)
            detail = "lines" if trace.meta.get("detail") == "lines" else "blocks"
            run = rerun(trace, draft, detail=detail, cancel=cancel)
            check_cancel(cancel)
            if run.stop and run.stop["reason"] != "exhausted":
                raise ReplaytraceError(
                    f"This recording lacks steps, and replaying it to get them stopped: {run.stop['message']}. "
                    "Record the run again with --detail blocks."
                )
            with suppress(OSError):  # Another command got there first.
                os.rename(draft, folder)
    copy = Trace(folder)
    copy.failure_numbers = trace.failure_numbers
    return copy


def reaching(trace: Trace, moments: list[When], cancel: threading.Event | None = None) -> Trace:
    """Return a trace that has every step up to these moments: `trace` itself if it has, else the detailed copy."""
    return detailed(trace, cancel) if trace.first_step else holding(trace, moments, cancel)


def holding(trace: Trace, moments: list[When], cancel: threading.Event | None = None) -> Trace:
    """Return a trace that has these moments, though perhaps not the steps before them."""
    if trace.meta.get("detail") != "inputs" and trace.lacks_steps:
        with suppress(ReplaytraceError):
            if all(_within(trace, moment) for moment in moments):
                return trace
    return detailed(trace, cancel)


def _within(trace: Trace, moment: When) -> bool:
    if isinstance(moment, str) and moment.endswith("@all"):
        return False
    return trace.resolve(moment).step < trace.steps - trace.lacks_end


_spare: dict[str, str] = {}


def _spare_folder(trace: Trace) -> str:
    """For a recording that we may not write to. It lasts as long as this process."""
    if trace.folder not in _spare:
        _spare[trace.folder] = lasting_folder()
    return _spare[trace.folder]


@contextmanager
def scratch_recording() -> Iterator[str]:
    """Provide a temporary folder for a rerun that is not kept."""
    with temporary_folder() as folder:
        yield folder
