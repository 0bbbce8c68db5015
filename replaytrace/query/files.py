"""Relates the recorded source files to those in the user's checkout, which may be elsewhere or edited."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path

from replaytrace.engine.checkout import find_root
from replaytrace.engine.lines import LineMap
from replaytrace.log.process import source_lines
from replaytrace.log.trace import Trace


class Files:
    """The source files of one run. `start` is the folder from which the checkout is looked for."""

    def __init__(self, trace: Trace, start: str) -> None:
        self._trace = trace
        self.root = str(find_root(trace, Path(start))) if trace.meta.get("cwd") else start
        self._recorded = {os.path.realpath(self.on_disk(file)): file for file in trace.sources}
        self._lines = cache(lambda path, stamp: source_lines(Path(path).read_bytes()))

    def on_disk(self, file: str) -> str:
        """Return the path that a recorded file has in the checkout."""
        return os.path.join(self.root, self._trace.short(file))

    def is_unchanged(self, file: str) -> bool:
        """Return whether the checkout has the recorded text of a file."""
        return file in self._trace.sources and self._today(file) == self._trace.source(file)

    def recorded(self, path: str) -> str | None:
        """Return the recorded file that a path in the checkout stands for, if there is one."""
        return self._recorded.get(os.path.realpath(path))

    def recorded_line(self, file: str, line: int) -> int | None:
        """Return the number that a line of the checkout's file had in the recording, or None if the line is new."""
        return (
            line if self.is_unchanged(file) else LineMap(self._today(file) or [], self._trace.source(file)).follow(line)
        )

    def _today(self, file: str) -> list[str] | None:
        try:
            status = os.stat(path := self.on_disk(file))
            return self._lines(path, (status.st_mtime_ns, status.st_size))
        except OSError:
            return None
