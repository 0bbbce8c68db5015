"""Records the steps of a process that was not started under the recorder. Inputs are not intercepted."""

from __future__ import annotations

import os
import sys

from replaytrace.runtime import _native, install
from replaytrace.runtime.capture import sources
from replaytrace.runtime.core import errors, monitoring, scope, session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    from replaytrace.wire.job import Job


def begin(job: Job, frame: FrameType) -> None:
    """Start recording. `frame` holds the `with` statement, so no start event will bring it into scope."""
    session.configure(job)
    install.prepare_recorder()
    scope.library_files.clear()
    scope.start(scope.library_folders(), sys.executable)
    session.begin_log({"partial": True, "argv": sys.argv, "cwd": os.getcwd(), "executable": sys.executable})
    sources.keep_afresh(code.co_filename for code in _native.codes())
    monitoring.start(job["detail"], False)
    join(frame)


def join(frame: FrameType) -> None:
    """Bring the frame of a `with` statement into the recording that is running."""
    scope.claim(frame.f_code)
    _native.join_frame(frame)


def fail(error: BaseException, part: int) -> None:
    """Log the exception that ended the `with` block with this number."""
    _native.annotate("uncaught", {**errors.describe(error), "thread": _native.thread_number(), "part": part})


def end(error: BaseException | None, part: int) -> None:
    """Log how the last open `with` block ended, and close the log."""
    _native.end_steps()
    if error is not None:
        fail(error, part)
    _native.annotate("exit", {"code": int(error is not None)})
    monitoring.stop()
    _native.close_log()
