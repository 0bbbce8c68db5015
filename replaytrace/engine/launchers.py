"""Records the Python processes below a command that is not Python, such as `uv run`, make or a shell script."""

from __future__ import annotations

import marshal
import os

from replaytrace.runtime.launched.sitecustomize import HERE, VARIABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from replaytrace.wire.job import Job

NOTHING_RECORDED = (
    "{} started no Python that could be recorded. A Python is missed if it runs with -I, -E or -S, or if the "
    "launcher replaces PYTHONPATH instead of adding to it. Put `replaytrace record` before the Python command itself."
)


def launcher_command(executable: str, arguments: list[str], job: Job) -> tuple[list[str], dict[str, str]]:
    """Return the command and environment with which each Python that a launcher starts records itself."""
    path = os.pathsep.join(filter(None, [HERE, os.environ.get("PYTHONPATH")]))
    environ = {**os.environ, "PYTHONPATH": path, VARIABLE: marshal.dumps({**job, "launched": True}).hex()}
    # `env` and make take variables as arguments, which would replace ours.
    setting = "PYTHONPATH="
    words = [f"{setting}{HERE}:{word[len(setting) :]}" if word.startswith(setting) else word for word in arguments]
    return [executable, *words], environ


def remove_claims(folder: str) -> None:
    """Delete the empty files with which the processes took the names of their logs."""
    for name in os.listdir(folder):
        if name.endswith(".claim"):
            os.unlink(os.path.join(folder, name))
