"""Notices native input and output that cannot be replayed. A recording warns at once, and a rerun stops there."""

from __future__ import annotations

from errno import ECONNREFUSED

from replaytrace.runtime import _native
from replaytrace.runtime.core import descriptors, journal, linkage, session, unordered
from replaytrace.wire import native

on_native_thread = False

_reported: set[str] = set()


def caller() -> str:
    """Return the name of the package, or else of the shared library, whose call is being served."""
    path = _native.libc_caller()
    installed = path.rpartition("-packages/")[2] if "-packages/" in path else linkage.file_name(path)
    name = installed.partition("/")[0].partition(".")[0].partition("-")[0].lstrip("_")
    return "ctypes" if name == "libffi" else name or "a library"


def report(what: str, remedy: str = "") -> int | None:
    """Handle something that the caller does, such as "opens a network connection". Return a rerun's negative errno."""
    library = caller()
    if session.rerun and not journal.live:
        if journal.diverged or any(call.name == native.OUTSIDE for call in unordered.recorded()):
            reason = f"{library} {what} in native code, which cannot be replayed"
            session.stop("inconclusive" if journal.diverged else "drift", reason)
        return -ECONNREFUSED  # It failed at once when it was recorded.
    is_covered = on_native_thread and session.start["input_functions"]
    if not is_covered and library not in _reported:
        _reported.add(library)
        unordered.log(native.OUTSIDE, (library, what), None)
        remedy = remedy or "To replay it, record with `--input-function MODULE:NAME` for the function that uses it."
        session.warn(f"{library} {what} in native code. This run can be browsed, but not replayed past here. {remedy}")
    return None


def report_stream(fd: int) -> None:
    """Handle a read of one of Python's sockets, pipes or standard streams, which went round Python."""
    _native.mark_descriptor(fd, descriptors.UNWATCHED)
    report(f"reads from {descriptors.lookup(fd).label}")
