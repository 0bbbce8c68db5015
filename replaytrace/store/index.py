"""A recording's `trace.duckdb`: built on first need, a view at a time, and never trusted unless built here.

The file is only ever replaced whole, so readers need no lock. Beside it, a stamp holds its inode and change time.
Copying or unpacking a recording alters both, and nobody can choose them, so a foreign database is never opened.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import glob
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any

import duckdb

from replaytrace.errors import ReplaytraceError
from replaytrace.log.trace import Trace
from replaytrace.store.tables import VIEWS, Loader
from replaytrace.temporary import lasting_folder, temporary_folder

__all__ = ["VIEWS", "attach", "connect", "new_connection"]

type Progress = Callable[[float, float], None]

_SCHEMA_VERSION = 2
_DATABASE, _STAMP = "trace.duckdb", "trace.stamp"
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}


def new_connection(path: str = ":memory:", memory: str = "1GB") -> duckdb.DuckDBPyConnection:
    """Open a DuckDB database with our settings, a memory limit and a private folder to spill into."""
    spill = os.path.join(_scratch(), os.urandom(8).hex())
    db = duckdb.connect(path, config={**_SETTINGS, "memory_limit": memory, "temp_directory": spill})
    db.execute("SET enable_progress_bar = false")
    return db


def connect(folder: str, views: Collection[str] = VIEWS, progress: Progress | None = None) -> duckdb.DuckDBPyConnection:
    """A connection with those views, for our own SQL. Anyone else's goes through `store.query`."""
    db = new_connection()
    attach(db, "recording", folder, views, progress)
    for view in views:
        db.execute(f"CREATE VIEW {view} AS SELECT * FROM recording.{view}")
    return db


def attach(
    db: duckdb.DuckDBPyConnection, name: str, folder: str, views: Collection[str], progress: Progress | None = None
) -> list[str]:
    """Attach the index read-only, first adding the views that it lacks. Gives the damage found in the logs."""
    folder = os.path.abspath(folder)
    home = folder if os.stat(folder).st_uid == os.getuid() and os.access(folder, os.W_OK) else _spare_home(folder)
    path = os.path.join(home, _DATABASE)
    try:
        stamp = _valid_stamp(home, _logs(folder))
        if stamp is not None and set(views) <= set(stamp["views"]):
            db.execute(f"ATTACH {_literal(path)} AS {name} (TYPE duckdb, READ_ONLY)")
            if _identity(path) == stamp["database"]:
                return list(stamp["problems"])
            db.execute(f"DETACH {name}")
        with _locked(home, progress):
            stamp = _build(folder, home, views, progress)
            db.execute(f"ATTACH {_literal(path)} AS {name} (TYPE duckdb, READ_ONLY)")
        return list(stamp["problems"])
    except (OSError, duckdb.IOException, duckdb.OutOfMemoryException, duckdb.TransactionException) as error:
        raise ReplaytraceError(
            f"Cannot build the index of {folder}: {error}. Free some disk space, or delete its {_DATABASE}."
        ) from None


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@functools.cache
def _scratch() -> str:
    return lasting_folder()


@functools.cache
def _spare_home(folder: str) -> str:
    """The index of a recording that is not ours to write to lasts as long as this process."""
    return tempfile.mkdtemp(dir=_scratch())


def _identity(path: str) -> list[int]:
    status = os.lstat(path)
    return [status.st_uid, status.st_ino, status.st_size, status.st_ctime_ns]


def _logs(folder: str) -> dict[str, Any]:
    """Changes whenever the index would."""
    found: dict[str, Any] = {"schema": _SCHEMA_VERSION, "duckdb": duckdb.__version__}
    for name in sorted(os.listdir(folder)):
        with contextlib.suppress(FileNotFoundError):
            if name.endswith(".log"):
                status = os.stat(os.path.join(folder, name))
                found[name] = [status.st_ino, status.st_size, status.st_mtime_ns]
            elif name.endswith(".tail") and os.path.isfile(os.path.join(folder, name)):
                # Writing through a map need not touch the file's times, so its lengths are read instead.
                with open(os.path.join(folder, name), "rb") as file:
                    found[name] = file.read(320).hex()
    return found


def _valid_stamp(home: str, logs: dict[str, Any]) -> dict[str, Any] | None:
    path, stamp_path = os.path.join(home, _DATABASE), os.path.join(home, _STAMP)
    if not os.path.isfile(stamp_path) or os.path.lexists(path + ".wal"):
        return None
    try:
        with open(stamp_path, "rb") as file:
            stamp: dict[str, Any] = json.loads(file.read(64 << 20))
        return stamp if stamp["database"] == _identity(path) and stamp["logs"] == logs else None
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None


@contextlib.contextmanager
def _locked(home: str, progress: Progress | None) -> Iterator[None]:
    fd = os.open(home, os.O_RDONLY)
    try:
        while True:
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                # Polling lets the caller cancel while another process builds.
                if progress:
                    progress(0, 1)
                time.sleep(0.05)
        yield
    finally:
        os.close(fd)


def _build(folder: str, home: str, views: Collection[str], progress: Progress | None) -> dict[str, Any]:
    logs = _logs(folder)
    stamp = _valid_stamp(home, logs)
    missing = [view for view in VIEWS if view in views and (stamp is None or view not in stamp["views"])]
    if stamp is not None and not missing:
        return stamp
    for abandoned in glob.glob(os.path.join(glob.escape(home), "index-*")):
        shutil.rmtree(abandoned, ignore_errors=True)
    path = os.path.join(home, _DATABASE)
    with temporary_folder("index-", home) as work:
        draft = os.path.join(work, _DATABASE)
        if stamp is not None:
            shutil.copyfile(path, draft)
        with new_connection(draft, memory="500MB") as db:
            problems = _load(db, folder, missing, progress)
            db.execute("CHECKPOINT")
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path + ".wal")
        os.replace(draft, path)
        stamp = {
            "database": _identity(path),
            "logs": logs,
            "views": (stamp["views"] if stamp else []) + missing,
            "problems": list(dict.fromkeys((stamp["problems"] if stamp else []) + problems)),
        }
        with open(os.path.join(work, _STAMP), "w", encoding="ascii") as file:
            json.dump(stamp, file)
        os.replace(file.name, os.path.join(home, _STAMP))
    return stamp


def _load(db: duckdb.DuckDBPyConnection, folder: str, views: list[str], progress: Progress | None) -> list[str]:
    processes = Trace(folder).processes
    problems: list[str] = []
    done = 0

    def advance(share: float) -> None:
        if progress:
            progress(done + share, len(views) * len(processes))

    # DuckDB tries every method on every column. Trying these takes time, and saves little room on ours.
    db.execute("SET disabled_compression_methods = 'rle,alprd'")
    # One thread stores as fast as another decodes, and more would only take the decoder's core.
    db.execute("SET threads = 1")
    loader = Loader(db, advance)
    for view in views:
        loader.create(view)
    for process in processes:
        trace = Trace(folder, process)
        for view in views:
            advance(0)
            loader.load(view, trace)
            done += 1
        problems += trace.problems
        if trace.lacks_steps and not {"inputs", "output", "tests"}.issuperset(views):
            problems.append(
                f"Process {process} of {folder} kept only {trace.steps - trace.first_step:,} steps "
                "(`replay --detail blocks -o PATH` makes a recording with all of them)"
            )
    for view in views:
        loader.publish(view)
    return problems
