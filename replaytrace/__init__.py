"""A record-and-replay debugger for Python.

What this module exports is public, as docs/reference.md describes it; the rest of the package is not.
This word keeps pytest from warning that the package was imported before pytest started: PYTEST_DONT_REWRITE
"""

from __future__ import annotations

from replaytrace.errors import ReplaytraceError

TYPE_CHECKING = False
if TYPE_CHECKING:
    import os

    from replaytrace.analysis.contracts.rules import contract
    from replaytrace.engine.partial import record
    from replaytrace.query.stats import stats
    from replaytrace.recording import Recording

__all__ = ["Recording", "ReplaytraceError", "contract", "open", "record", "stats"]


def open(path: str | os.PathLike[str] = "last", *, process: str = "main") -> Recording:
    """Open a recording or a bundle. None of the program's code runs."""
    from replaytrace.recording import Recording

    return Recording(path, process=process)


def __getattr__(name: str) -> object:
    # Every command imports this module, and `record` must start quickly.
    if name == "Recording":
        from replaytrace.recording import Recording

        return Recording
    if name == "contract":
        from replaytrace.analysis.contracts.rules import contract

        return contract
    if name == "record":
        from replaytrace.engine.partial import record

        return record
    if name == "stats":
        from replaytrace.query.stats import stats

        return stats
    raise AttributeError(f"module 'replaytrace' has no attribute {name!r}")
