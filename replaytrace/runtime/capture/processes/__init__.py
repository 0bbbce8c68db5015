"""Records child processes. A rerun starts none: all that the program learned from them is input."""

from __future__ import annotations

from replaytrace.runtime.capture.processes import output, starting, waiting

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install(module: Any) -> None:
    """Hook the process functions of `posix`, or of `_posixsubprocess`."""
    if module.__name__ == "_posixsubprocess":
        starting.install_subprocess(module)
    else:
        output.install()
        starting.install(module)
        waiting.install(module)
