"""`with replaytrace.record(path):`, for a part of a long-lived process or a notebook cell."""

from __future__ import annotations

import os
import shutil
import sys
import threading
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from replaytrace.engine.record import MAX_SIZE, describe, pattern
from replaytrace.errors import ReplaytraceError
from replaytrace.log.finalize import Finalizer
from replaytrace.log.meta import write_meta
from replaytrace.log.places import new_folder
from replaytrace.runtime import partial

if TYPE_CHECKING:
    from replaytrace.wire.job import Job

_LONGEST_WAIT = 10.0  # seconds for which a block that has ended waits to be saved while new ones join its log
_parts: list[record] = []  # the blocks that share the log being written
_lock = threading.RLock()


def _is_recorded() -> bool:
    """`replaytrace record` hides its tool id from the program, but answers to its name, which plain Python refuses."""
    try:
        return bool(sys.monitoring.get_tool("replaytrace"))  # type: ignore[arg-type]
    except TypeError:
        return False


class record:  # It is used like a function.
    """Record the steps that run inside a `with` block, in every thread. The result can be browsed, not replayed.

    `path` is the recording's folder; by default a new one in `.replaytrace/`. Once entered, `.path` gives it.
    Blocks that overlap, in tasks or threads, share their steps and the first one's options. Each is saved with its own
    outcome when the last has ended.
    """

    _ended: float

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
        with _lock:
            if not _parts and _is_recorded():
                raise ReplaytraceError("This process is being recorded already. Use one recording at a time.")
            if any(part._ended and time.monotonic() - part._ended > _LONGEST_WAIT for part in _parts):
                # Without a pause between overlapping blocks, their log would never be closed.
                print("replaytrace: a block is not recorded, so that earlier ones can be saved.", file=sys.stderr)
                self.path = None
                return self
            if self.path is not None and any(part.path == os.path.abspath(self.path) for part in _parts):
                self.path = f"{self.path}-{len(_parts) + 1}"
            self.path = folder = new_folder(self.path, self._force)
            os.mkdir(os.path.join(folder, "blobs"))
            self._meta = describe(folder, sys.orig_argv, sys.executable, self._job["detail"], self._tags)
            self._meta["part"] = len(_parts)
            write_meta(folder, self._meta)
            self._began, self._ended = time.monotonic(), 0.0
            if not _parts:
                partial.begin({**self._job, "folder": folder, "name": "main", "max_size": MAX_SIZE}, sys._getframe(1))
            else:
                partial.join(sys._getframe(1))
            _parts.append(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with _lock:
            if self not in _parts:
                return
            self._ended = time.monotonic()
            self._meta |= {"exit_code": int(error is not None), "seconds": self._ended - self._began, "partial": True}
            if all(part._ended for part in _parts):
                partial.end(error, self._meta["part"])
                self._save_all()
            elif error is not None:
                partial.fail(error, self._meta["part"])

    @staticmethod
    def _save_all() -> None:
        """Finalize the log, which the first block began, and give each of the others a copy."""
        parts, _parts[:] = list(_parts), []
        first = str(parts[0].path)
        Finalizer(first).finish()
        for part in parts:
            if part is not parts[0]:
                shutil.copytree(first, str(part.path), dirs_exist_ok=True)
            write_meta(str(part.path), part._meta)
