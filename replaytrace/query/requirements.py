"""The recorded environment as a requirements file, with which another machine can install the same libraries."""

from __future__ import annotations

from replaytrace.errors import ReplaytraceError
from replaytrace.log.events import field
from replaytrace.log.text import printable
from replaytrace.log.trace import Trace


def requirements(trace: Trace) -> str:
    """Return a line `name==version` for each package that was installed, after a comment with Python's version."""
    while "forked_from" in trace.start and trace.start["forked_from"] != trace.process:
        trace = Trace(trace.folder, trace.start["forked_from"])
    if "libraries" not in trace.start:
        raise ReplaytraceError(
            "This recording does not hold its environment. Record the whole run with `replaytrace record`."
        )
    libraries = field(trace.start, "libraries", dict[str, str]())
    pins = [f"{name.replace('_', '-')}=={version}" for name, version in libraries.items() if name != "replaytrace"]
    return "".join(f"{printable(line)}\n" for line in [f"# Python {trace.start.get('version')}", *sorted(pins)])
