"""How a front end follows and stops the work behind a question, and reads a long answer in pages."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

from replaytrace.errors import check_cancel

type Notify = Callable[[str], None]
type Progress = Callable[[float, float], None]

# A replay that is expected to take longer than this is announced, or left out if it only refines an answer.
LONG_REPLAY_MS = 2000


@dataclass(frozen=True, slots=True)
class Controls:
    """The callbacks that a front end gave to a Session."""

    notify: Notify | None = None
    progress: Progress | None = None
    cancel: threading.Event | None = None

    def tell(self, message: str) -> None:
        """Pass a notice on to the user."""
        if self.notify:
            self.notify(message)

    def check(self) -> None:
        """Raise ReplaytraceError if the question was cancelled."""
        check_cancel(self.cancel)

    def tick(self, done: float, total: float) -> None:
        """Report progress, and stop if the question was cancelled."""
        self.check()
        if self.progress:
            self.progress(done, total)


class Pager[T]:
    """Gives any part of a long, lazy answer, and computes the answer only as far as it is read."""

    def __init__(self, items: Iterable[T]) -> None:
        self._rest = iter(items)
        self._read: list[T] = []

    def page(self, start: int, count: int | None) -> tuple[list[T], bool]:
        """Return `count` items from `start` on (all of them if None), and whether more follow."""
        stop = None if count is None else start + count
        self._read += islice(self._rest, None if stop is None else max(stop + 1 - len(self._read), 0))
        return self._read[start:stop], stop is not None and len(self._read) > stop
