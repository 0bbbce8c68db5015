"""The Python side of the compiled core: what it calls on rare occasions, never for a step."""

from __future__ import annotations

import sys

from replaytrace.runtime import _native
from replaytrace.runtime.capture import collector, signals, sources, threads
from replaytrace.runtime.core import journal, monitoring, scheduler, scope, session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

COLUMNS_SHOWN = 32


def _code_added(code: CodeType) -> None:
    sources.keep(code.co_filename)
    for callback in list(session.on_code):
        callback(code)


def _describe(table: Any) -> str:
    """A pandas DataFrame or Series. This runs pandas's own code, but never that of a subclass or a label."""
    if type(table).__name__ == "Series":
        return f"Series(shape={table.shape}, name={_label(table.name)})"
    labels = [_label(label) for label in table.columns[:COLUMNS_SHOWN]] + ["…"] * (table.shape[1] > COLUMNS_SHOWN)
    return f"DataFrame(shape={table.shape}, columns=[{', '.join(labels)}])"


def _label(label: Any) -> str:
    if type(label) is tuple:
        return f"({', '.join(map(_label, label))})"
    is_safe = type(label).__module__.partition(".")[0] in ("builtins", "numpy", "pandas", "datetime")
    return repr(label) if is_safe else f"<{type(label).__name__}>"


def _out_of_steps() -> None:
    if not journal.diverged and not session.job["complete"] and _native.step() >= session.job["recorded_steps"]:
        session.stop("exhausted", "the recording ends here")
    session.stop("budget", f"the run was stopped after {_native.step():,} steps")


def install() -> None:
    services = {
        "builtins": globals()["__builtins__"],
        "library_files": scope.library_files,
        "judge": scope.is_recorded,
        "code_added": _code_added,
        "instrument": monitoring.instrument,
        "describe": _describe,
        "out_of_steps": _out_of_steps,
        "thread_began": threads.began,
        "signal": signals.deliver,
        "collect": collector.collect,
        "quantum": scheduler.quantum,
        "lost": journal.lost,
        "ending": session.finish,
    }
    if session.job.get("debug"):
        services["show_frames"] = True
    _native.prepare(services, sys.monitoring.DISABLE)
