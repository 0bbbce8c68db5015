"""Runs one SELECT from a user or a model, with no way to reach a file, the network or Python."""

from __future__ import annotations

import decimal
import os
import re
import resource
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from replaytrace.errors import ReplaytraceError
from replaytrace.log.text import encodable

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

TIMEOUT = 60.0
_LOCKDOWN = """
SET max_temp_directory_size = '8GB';
SET enable_external_access = false;
SET allow_community_extensions = false;
SET lock_configuration = true;
"""
_RECORDINGS = """CREATE TABLE recordings (recording VARCHAR, path VARCHAR, command VARCHAR, created TIMESTAMP,
    outcome VARCHAR, exit_code BIGINT, seconds DOUBLE, steps BIGINT, exception VARCHAR, message VARCHAR,
    tags VARCHAR, parent VARCHAR, size BIGINT)"""


@dataclass(frozen=True, slots=True)
class Rows:
    """The result of a SELECT."""

    columns: list[str]
    rows: list[list[Any]]
    truncated: bool = False
    """Whether there were more rows than the limit."""
    problems: list[str] = field(default_factory=list)
    """The damage that kept parts of a recording out of the views."""


def query(
    folders: str | os.PathLike[str] | Sequence[str],
    sql: str,
    *,
    limit: int | None = None,
    timeout: float | None = TIMEOUT,
    progress: Callable[[float, float], None] | None = None,
    cancel: threading.Event | None = None,
    spanning: bool = False,
) -> Rows:
    """Over several recordings, or with `spanning`, each view has a further column, `recording`.

    `timeout` counts from when the index is ready.
    """
    from replaytrace.store.index import VIEWS, attach, new_connection

    paths = [os.fspath(folders)] if isinstance(folders, str | os.PathLike) else list(dict.fromkeys(folders))
    sql = encodable(sql)
    _check(sql)
    words = set(re.findall(r"\w+", sql.lower()))
    # Naming no view, a query may be asking what there is.
    views = [view for view in VIEWS if view in words or words & {"tables", "information_schema"}]
    names = [os.path.basename(path) for path in paths]
    names = names if len(set(names)) == len(names) else paths
    _allow_open_files(len(paths) + 256)
    problems: list[str] = []
    with new_connection() as db:
        for number, path in enumerate(paths if views else ()):

            def advance(done: float, total: float, number: int = number) -> None:
                if cancel is not None and cancel.is_set():
                    raise ReplaytraceError("The query was cancelled.")
                if progress:
                    progress(number + done / max(total, 1), len(paths))

            problems += attach(db, f"_{number}", path, views, advance)
        for view in views:
            parts = [f"SELECT * FROM _0.{view}"]
            if spanning or len(paths) > 1:
                quoted = (encodable(name).replace("'", "''") for name in names)
                parts = [f"SELECT '{name}' AS recording, * FROM _{n}.{view}" for n, name in enumerate(quoted)]
            db.execute(f"CREATE VIEW {view} AS {_union(parts)}")
        if words & {"recordings", "tables", "information_schema"}:
            _add_recordings(db, dict(zip(names, paths, strict=True)))
        db.execute(_LOCKDOWN)
        columns, rows = _run(db, sql, limit, timeout, cancel)
    plain = [[float(cell) if type(cell) is decimal.Decimal else cell for cell in row] for row in rows[:limit]]
    return Rows(columns, plain, len(plain) < len(rows), problems)


def _allow_open_files(count: int) -> None:
    """Each attached index holds a descriptor."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))


def _union(parts: list[str]) -> str:
    """A balanced tree, because a chain of thousands is deeper than the parser allows."""
    half = len(parts) // 2
    return f"({_union(parts[:half])}) UNION ALL ({_union(parts[half:])})" if half else parts[0]


def _check(sql: str) -> None:
    """Refuse before any index is built. Some statements act while they are parsed, so this is locked down too."""
    import duckdb

    from replaytrace.store.index import new_connection

    with new_connection() as db:
        db.execute(_LOCKDOWN)
        try:
            statements = db.extract_statements(sql)
        except duckdb.Error as error:
            raise ReplaytraceError(_explain(error)) from None
    if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
        raise ReplaytraceError("Give exactly one SELECT, such as `SELECT * FROM calls LIMIT 10`. Nothing else is run.")


def _add_recordings(db: DuckDBPyConnection, paths: dict[str, str]) -> None:
    from replaytrace.store.catalog import entry
    from replaytrace.store.tables import insert_rows

    def row(name: str, path: str) -> tuple[Any, ...]:
        e = entry(path)
        created = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(e.created))
        failure = (e.failure.type, e.failure.message) if e.failure else (None, None)
        run = e.outcome, e.exit_code, e.seconds, e.steps
        return name, path, e.command, created, *run, *failure, ",".join(e.tags), e.parent, e.size

    db.execute(_RECORDINGS)
    insert_rows(db, "recordings", (row(*named) for named in paths.items()))


def _run(
    db: DuckDBPyConnection, sql: str, limit: int | None, timeout: float | None, cancel: threading.Event | None
) -> tuple[list[str], list[tuple[Any, ...]]]:
    import duckdb

    finished = threading.Event()
    deadline = time.monotonic() + (timeout or float("inf"))
    reasons = []

    def watch() -> None:
        while not finished.wait(0.02):
            if cancel is not None and cancel.is_set():
                reasons.append("The query was cancelled.")
            elif time.monotonic() > deadline:
                reasons.append(f"The query ran for more than {timeout:g} s. Narrow it, or allow longer with --timeout.")
            if reasons:
                db.interrupt()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        result = db.execute(sql)
        columns = [column[0] for column in result.description]
        return columns, result.fetchall() if limit is None else result.fetchmany(limit + 1)
    except (duckdb.Error, RuntimeError, OverflowError) as error:
        if not reasons and "interrupted" in str(error).lower() and isinstance(error, RuntimeError):
            raise KeyboardInterrupt from None
        raise ReplaytraceError(reasons[0] if reasons else _explain(error)) from None
    finally:
        finished.set()
        watcher.join()


def _explain(error: Exception) -> str:
    from replaytrace.store.index import VIEWS

    text = str(error).strip()
    if text.startswith("Permission Error"):
        return (
            "A query can read the recording's views and nothing else. `export --format parquet` takes them elsewhere."
        )
    if text.startswith("Catalog Error: Table with name"):
        return f"{text.splitlines()[0].rstrip('!')}. The views are {', '.join(VIEWS)} and recordings."
    return f"The query failed. {text}"
