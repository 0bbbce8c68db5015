"""Running many independent jobs, on this machine or on a Dask cluster."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from typing import Any

from replaytrace.errors import ReplaytraceError

CONNECT_SECONDS = 10


def local_workers() -> int:
    """Return the number of processors that this process may use."""
    return len(os.sched_getaffinity(0))


def run_all[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    scheduler: str | None = None,
    workers: int | None = None,
) -> Iterator[tuple[int, Result]]:
    """Yield each item's index and result, as they finish. Closing the iterator drops the jobs not yet begun.

    Every job of ours starts a process and waits for it, so threads are enough here. On a cluster, `function` must
    be importable, and the workers must see the recordings under the same absolute paths.
    """
    if scheduler is None:
        pool = ThreadPoolExecutor(workers or local_workers())
        try:
            indexes = {pool.submit(function, item): index for index, item in enumerate(items)}
            for future in as_completed(indexes):
                yield indexes[future], future.result()
        finally:
            pool.shutdown(cancel_futures=True)
        return
    with _connect(scheduler) as client:
        distributed = _dask()
        sent = [client.submit(function, item, pure=False) for item in items]
        keys = {job.key: index for index, job in enumerate(sent)}
        for job in distributed.as_completed(sent, loop=client.loop):
            try:
                result = job.result()
            except distributed.KilledWorker as error:
                raise ReplaytraceError(f"A Dask worker died: {error}. Look at the worker's log.") from None
            yield keys[job.key], result


def cluster_slots(scheduler: str) -> int:
    """How many jobs the cluster runs at once."""
    with _connect(scheduler) as client:
        return max(1, sum(client.nthreads().values()))


def _dask() -> Any:
    try:
        return importlib.import_module("distributed")
    except ImportError:
        raise ReplaytraceError("--scheduler needs Dask. Install it with `pip install 'replaytrace[dask]'`.") from None


@contextmanager
def _connect(scheduler: str) -> Iterator[Any]:
    try:
        client = _dask().Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ReplaytraceError(
            f"Cannot reach a Dask scheduler at {scheduler}: {error}. "
            "Start one with `dask scheduler`, and give the address that it prints."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_SECONDS * 6)
        except TimeoutError:
            raise ReplaytraceError(
                f"The Dask scheduler at {scheduler} has no workers. Start some with `dask worker {scheduler}`."
            ) from None
        yield client
