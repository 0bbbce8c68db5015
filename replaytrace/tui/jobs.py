"""Runs slow work in threads that can be cancelled, and passes each result to the UI's thread."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial

from replaytrace.errors import ReplaytraceError
from replaytrace.query.session import Session


@dataclass(eq=False)
class Job:
    """One piece of background work. The work should stop soon after `cancel` is set."""

    label: str
    """The status line's text while the job runs. Escape cancels only jobs that have a label."""
    owner: object
    cancel: threading.Event = field(default_factory=threading.Event)
    progress: str = ""
    began: float = field(default_factory=time.monotonic)
    on_cancel: Callable[[], object] | None = None

    def ask(self, session: Session) -> Session:
        """Return a session whose questions report their progress to this job, and stop when it is cancelled."""
        return session.using(progress=self.advance, cancel=self.cancel)

    def advance(self, done: float, total: float) -> None:
        """Set the progress that the status line shows."""
        self.progress = f"{done / total:.0%}" if total else ""


def explain(error: Exception) -> str:
    """Return the message to show for an error, marking an unexpected one as internal."""
    return str(error) if isinstance(error, ReplaytraceError) else f"Internal error: {type(error).__name__}: {error}"


class Jobs:
    """The running jobs. Starting a job cancels the one with the same owner and name, and drops its result."""

    def __init__(
        self,
        post: Callable[[Callable[[], object]], object],
        report: Callable[[Exception], object],
        is_open: Callable[[object], bool] = lambda owner: True,
    ) -> None:
        """`post` runs a callback on the UI's thread, and `report` shows an error that no job handles.

        `is_open` tells whether an owner is still on show. One that is not is never called back.
        """
        self._post = post
        self._is_open = is_open
        self._report = report
        self._running: dict[tuple[int, Hashable], Job] = {}
        self._threads: list[threading.Thread] = []

    def start[T](
        self,
        owner: object,
        name: Hashable,
        label: str,
        work: Callable[[Job], T],
        done: Callable[[T], object],
        failed: Callable[[str], object] | None = None,
        wait: float = 0.0,
    ) -> None:
        """Run `work` in a thread, then `done` with its result, or `failed` with a message, also if it is cancelled.

        Work that ends within `wait` seconds is done before this returns, so quick answers cost no extra frame.
        """
        key = (id(owner), name)
        if earlier := self._running.get(key):
            earlier.cancel.set()
        job = self._running[key] = Job(label, owner, on_cancel=failed and partial(failed, "Cancelled."))
        outcomes: list[Callable[[], object]] = []

        def finish() -> None:
            if self._running.get(key) is job:
                del self._running[key]
                if self._is_open(owner):
                    outcomes[0]()

        def fail(error: Exception) -> None:
            if failed is not None:
                failed(explain(error))
            if failed is None or not isinstance(error, ReplaytraceError):
                self._report(error)

        def run() -> None:
            try:
                outcomes.append(partial(done, work(job)))
            except Exception as error:
                outcomes.append(partial(fail, error))
            self._post(finish)

        # A daemon, so that work which is slow to notice its cancelling cannot keep `q` waiting.
        thread = threading.Thread(target=run, name=f"tui-{name}", daemon=True)
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        thread.start()
        if wait:
            thread.join(wait)
            if outcomes:
                finish()

    def deliver(self, job: Job, callback: Callable[[], object]) -> None:
        """From a job's thread: call back on the UI's, unless the job is cancelled or its owner closed by then."""
        self._post(lambda: callback() if not job.cancel.is_set() and self._is_open(job.owner) else None)

    @property
    def idle(self) -> bool:
        return not self._running

    @property
    def labelled(self) -> list[Job]:
        return [job for job in self._running.values() if job.label]

    def running(self, owner: object, name: Hashable) -> bool:
        """Return whether an owner has an unfinished job of this name."""
        return (id(owner), name) in self._running

    def drop(self, owner: object, name: Hashable | None = None) -> None:
        """Cancel an owner's job, or all of its jobs, without calling back."""
        for key, job in list(self._running.items()):
            if job.owner is owner and name in (None, key[1]):
                self._running.pop(key).cancel.set()

    def cancel_newest(self) -> Job | None:
        """Cancel and return the newest job that has a label, if there is one."""
        for key, job in reversed(self._running.items()):
            if job.label:
                self._running.pop(key).cancel.set()
                if job.on_cancel is not None and self._is_open(job.owner):
                    job.on_cancel()
                return job
        return None

    def close(self, wait: float = 3.0) -> None:
        """Cancel everything, and give the threads a moment to stop their replays and remove their scratch folders."""
        while self._running:
            self._running.popitem()[1].cancel.set()
        deadline = time.monotonic() + wait
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))
