"""`with replaytrace.record(path):`, for a part of a long-lived process or a notebook cell."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from replaytrace.engine.record import MAX_SIZE, describe, pattern
from replaytrace.errors import ReplaytraceError
from replaytrace.log.chunks import Finalizer
from replaytrace.log.meta import write_meta
from replaytrace.log.places import new_folder
from replaytrace.runtime import partial

if TYPE_CHECKING:
    from replaytrace.wire.job import Job


class record:  # It is used like a function.
    """Record the steps that run inside a `with` block, in every thread. The result can be browsed, not replayed.

    `path` is the recording's folder; by default a new one in `.replaytrace/`. Once entered, `.path` gives it.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        detail: str = "blocks",
        include: str | Iterable[str] = (),
        exclude: str | Iterable[str] = (),
        tags: str | Iterable[str] = (),
        force: bool = False,
    ) -> None:
        if detail not in ("blocks", "lines"):
            raise ReplaytraceError(f"A part of a process is recorded with detail 'blocks' or 'lines', not {detail!r}.")
        self.path = None if path is None else os.fspath(path)
        include, exclude, tags = ([each] if isinstance(each, str) else each for each in (include, exclude, tags))
        self._force, self._tags = force, list(tags)
        self._job: Job = {
            "detail": detail,
            "include": list(map(pattern, include)),
            "exclude": list(map(pattern, exclude)),
        }

    def __enter__(self) -> record:
        if any(sys.monitoring.get_tool(tool) == "replaytrace" for tool in range(6)):
            raise ReplaytraceError("This process is being recorded already. Use one recording at a time.")
        self.path = folder = new_folder(self.path, self._force)
        os.mkdir(os.path.join(folder, "blobs"))
        self._meta = describe(folder, sys.orig_argv, sys.executable, self._job["detail"], self._tags)
        write_meta(folder, self._meta)
        self._began = time.monotonic()
        partial.begin({**self._job, "folder": folder, "name": "main", "max_size": MAX_SIZE}, sys._getframe(1))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        partial.end(error)
        assert self.path is not None
        Finalizer(self.path).finish()
        seconds = time.monotonic() - self._began
        write_meta(self.path, {**self._meta, "exit_code": int(error is not None), "seconds": seconds, "partial": True})
