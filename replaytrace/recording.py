"""The Python API: a recording, with a method for each command."""

from __future__ import annotations

import os

from replaytrace.log.places import resolve
from replaytrace.log.trace import Trace


class Recording:
    """One process of a recording. Get one from `replaytrace.open`."""

    def __init__(self, path: str | os.PathLike[str] = "last", process: str = "main") -> None:
        self.path = resolve(path)
        self.trace = Trace(self.path, process)

    def __repr__(self) -> str:
        return f"Recording({self.path!r}, process={self.trace.process!r})"
