"""Reads `REPLAYTRACE_DEBUG`, which asks the runtime to write down what it does (see docs/debugging.md)."""

from __future__ import annotations

import os

from replaytrace.errors import ReplaytraceError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from replaytrace.wire.job import Debug


def debug_request() -> Debug | None:
    """Return the job's `debug` field, once the topics are known to exist and the file to be writable."""
    asked = os.environ.get("REPLAYTRACE_DEBUG", "").lower().replace(",", " ").split()
    if asked in ([], ["0"]):
        return None
    from replaytrace.wire.job import DEBUG_TOPICS

    shorthands = {"1": ("frames",), "all": DEBUG_TOPICS}
    topics = [topic for word in asked for topic in shorthands.get(word, (word,))]
    if unknown := [topic for topic in topics if topic not in DEBUG_TOPICS]:
        raise ReplaytraceError(
            f"REPLAYTRACE_DEBUG has no topic {unknown[0]!r}. Give `all`, or some of {','.join(DEBUG_TOPICS)}."
        )
    file = os.path.abspath(os.environ.get("REPLAYTRACE_DEBUG_FILE") or "replaytrace-debug.log")
    try:
        if set(topics) != {"frames"}:
            os.close(os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600))
    except OSError as error:
        raise ReplaytraceError(
            f"Cannot write to {file}: {error.strerror}. Name another file with REPLAYTRACE_DEBUG_FILE."
        ) from None
    return {"topics": topics, "file": file}
