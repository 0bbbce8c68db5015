"""Running the program's code without consequences: in a copy of the process that is thrown away."""

from __future__ import annotations

from posix import _exit, close, pipe, read, waitpid, write

from replaytrace.runtime import _frames, _native
from replaytrace.runtime.actions import stops
from replaytrace.runtime.core import journal, session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

_copies = 0


def run(jobs: Sequence[Callable[[], Any]], seconds: float) -> list[Any]:
    """The results of the jobs, which are plain data, up to the first that hangs or ends the process."""
    global _copies
    _copies += 1
    source, sink = pipe()
    pid = session.checkpoint(f"copy-{_copies}")
    if pid == 0:
        try:
            close(source)
            stops.forget()
            _native.limit_steps(1 << 62)
            journal.diverge()
            journal.simulate_now()
            for job in jobs:
                _frames.die_after(seconds)
                packed = _native.pack(job())
                unsent = memoryview(len(packed).to_bytes(8) + packed)
                while unsent:
                    unsent = unsent[write(sink, unsent) :]
        finally:
            _exit(0)
    close(sink)
    received = b"".join(iter(lambda: read(source, 1 << 20), b""))
    close(source)
    waitpid(pid, 0)
    results = []
    position = 0
    while (end := position + 8 + int.from_bytes(received[position : position + 8])) <= len(received):
        results.append(_native.unpack(received[position + 8 : end]))
        position = end
    return results


def last_copy() -> str:
    """The name of the latest copy's log, which says why it stopped."""
    return f"copy-{_copies}"
