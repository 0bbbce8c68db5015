"""Works the trends out with DuckDB, from each recording's facts and from the log of checks."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection

from replaytrace.analysis.check import ledger
from replaytrace.analysis.stats import prices
from replaytrace.analysis.stats.facts import COLUMNS, facts_file
from replaytrace.analysis.stats.result import Agents, Fixes, Grouping, Stats
from replaytrace.errors import ReplaytraceError
from replaytrace.log.text import short_path
from replaytrace.store.index import new_connection
from replaytrace.temporary import temporary_folder

# A run has the same `version` as the one before it, unless one of its source files has changed since it was last seen.
_VIEWS = """
CREATE TABLE runs AS
    WITH files AS (SELECT run, created, unnest(sources, recursive := true) FROM kept WHERE NOT is_fork),
    edits AS (SELECT run FROM files QUALIFY blob <> lag(blob) OVER (PARTITION BY file ORDER BY created, run))
    SELECT * EXCLUDE sources, count_if(run IN (FROM edits)) OVER (ORDER BY created, run) AS version
    FROM kept WHERE NOT is_fork;
CREATE TABLE tests AS
    SELECT run, version, unnest(passed) AS id, false AS failed FROM runs
    UNION ALL SELECT run, version, unnest(failed), true FROM runs;
CREATE VIEW patches AS SELECT run, created, signature, unnest(patches, recursive := true) FROM runs;
CREATE VIEW models AS SELECT run, unnest(models, recursive := true) FROM runs;
CREATE VIEW returned AS
    SELECT DISTINCT signature FROM runs JOIN patches USING (signature)
    WHERE decision = 'accepted' AND runs.created > patches.time;
"""
_PERIODS = """
SELECT period AS name, count(*) AS runs, count(signature) AS failed,
    sum((SELECT count(*) FROM patches WHERE run = runs.run AND decision = 'accepted')) AS accepted,
    sum((SELECT coalesce(sum(input_tokens), 0) + coalesce(sum(output_tokens), 0) FROM models WHERE run = runs.run))
        AS tokens
FROM runs JOIN periods USING (run) GROUP BY period ORDER BY period
"""
_TESTS = """
WITH flaky AS (SELECT id FROM tests GROUP BY id, version HAVING bool_or(failed) AND NOT bool_and(failed)),
rates AS (SELECT id, period, avg(failed::INTEGER) AS rate FROM tests JOIN periods USING (run) GROUP BY ALL),
trends AS (SELECT id, map(list(period), list(rate)) AS trend FROM rates GROUP BY id),
totals AS (SELECT id, count(*) AS runs, count_if(failed) AS failures FROM tests GROUP BY id)
SELECT id, runs, failures, id IN (FROM flaky) AS flaky, trend FROM totals JOIN trends USING (id)
ORDER BY failures / runs DESC, failures DESC, id
"""
_FAILURES = """
WITH counts AS (SELECT signature, period, count(*) AS number FROM runs JOIN periods USING (run) GROUP BY ALL),
trends AS (SELECT signature, map(list(period), list(number)) AS trend FROM counts GROUP BY signature),
totals AS (
    SELECT signature, count(*) AS count, min(created) AS first_seen, max(created) AS last_seen,
        arg_max(name, created) AS latest, signature IN (FROM returned) AS came_back
    FROM runs GROUP BY signature)
FROM totals JOIN trends USING (signature) ORDER BY count DESC, last_seen DESC
"""
_FIXES = """
WITH accepted AS (FROM patches WHERE decision = 'accepted')
SELECT count(*) AS proposed, (SELECT count(*) FROM accepted) AS accepted,
    count(*) FILTER (decision = 'rejected') AS rejected,
    (SELECT median(time - created) FROM accepted) AS median_seconds,
    (SELECT median(lines) FROM accepted) AS median_lines, (SELECT median(files) FROM accepted) AS median_files,
    (SELECT count(*) FROM returned) AS came_back
FROM patches
"""
_VERDICTS = "SELECT edit_verdict, count(*) FROM kept WHERE edit_verdict IS NOT NULL GROUP BY 1 ORDER BY 2 DESC, 1"
_MODELS = """
SELECT model, count(*) AS calls, count_if(NOT ok) AS errors, coalesce(sum(input_tokens), 0) AS input_tokens,
    coalesce(sum(output_tokens), 0) AS output_tokens, median(ms) AS median_ms, quantile_disc(ms, 0.95) AS p95_ms,
    count_if(ok AND input_tokens IS NULL) AS uncounted
FROM models GROUP BY model ORDER BY calls DESC, model
"""
_TOOLS = """
SELECT tool, count(*) AS calls, count_if(NOT ok) AS errors, median(ms) AS median_ms
FROM (SELECT unnest(tools, recursive := true) FROM runs) GROUP BY tool ORDER BY errors DESC, calls DESC, tool
"""
_GOLDEN = """
SELECT recording, count(*) AS checks, count_if(status = 'held') AS held, arg_max(status, created) AS last_status
FROM checks GROUP BY recording ORDER BY held / count(*), recording
"""
_CONTRACTS = """
SELECT contract, sum(calls) AS calls, sum(violated) AS violated
FROM (SELECT unnest(contracts, recursive := true) FROM checks) GROUP BY contract ORDER BY violated DESC, contract
"""


def stats(
    folders: Sequence[str],
    home: str,
    *,
    by: Grouping,
    since: float | None,
    tags: Sequence[str],
    progress: Callable[[float, float], None],
) -> Stats:
    """Return the trends over these recordings, and over the checks logged in `home`. Damaged ones get a notice."""
    notices: list[str] = []
    with temporary_folder() as spare, new_connection() as db:
        # One file for DuckDB to read, which would take a `*` or `[` in a recording's path for a pattern.
        every = Path(spare, "facts.jsonl")
        with every.open("wb") as file:
            for number, folder in enumerate(folders):
                progress(number, len(folders))
                try:
                    file.write(facts_file(Path(folder), Path(spare)).read_bytes() + b"\n")
                except (ReplaytraceError, OSError) as error:
                    notices.append(f"{short_path(folder)} is skipped: {error}")
        checks = Path(spare, "checks.jsonl")
        checks.write_text("".join(f"{json.dumps(row)}\n" for row in ledger.read(home, notices)))
        for table, path, columns in (("kept", every, COLUMNS), ("checks", checks, ledger.COLUMNS)):
            db.execute(
                f"CREATE TABLE {table} AS SELECT row_number() OVER () AS run, * FROM read_json($path,"
                " columns = $columns, format = 'newline_delimited', maximum_object_size = 67108864)"
                " WHERE created >= $since AND list_has_all(tags, $tags::VARCHAR[])",
                {"path": str(path), "columns": columns, "since": since or 0, "tags": list(tags)},
            )
        db.execute(_VIEWS)
        _name_periods(db, by)
        periods = _rows(db, _PERIODS)
        tests, failures = _rows(db, _TESTS), _rows(db, _FAILURES)
        for rows, missing in ((tests, None), (failures, 0)):
            for row in rows:
                row["trend"] = [row["trend"].get(period["name"], missing) for period in periods]
        fixes: Fixes = _rows(db, _FIXES)[0]
        fixes["verdicts"] = dict(db.execute(_VERDICTS).fetchall())
        return Stats(
            recordings=len(db.execute("SELECT run FROM kept").fetchall()),
            by=by,
            periods=periods,
            tests=tests,
            failures=failures,
            fixes=fixes,
            agents=_agents(db, notices),
            notices=notices,
        )


def _name_periods(db: DuckDBPyConnection, by: Grouping) -> None:
    """Make the table `periods`, which puts each run under its local day, or under each of its tags."""
    runs = db.execute("SELECT run, created, tags FROM runs").fetchall()
    pairs = [
        (run, name)
        for run, created, tags in runs
        for name in ([time.strftime("%Y-%m-%d", time.localtime(created))] if by == "day" else set(tags) or ["no tag"])
    ]
    columns = [[run for run, _ in pairs], [name for _, name in pairs]]
    db.execute("CREATE TABLE periods AS SELECT unnest($1::BIGINT[]) AS run, unnest($2::VARCHAR[]) AS period", columns)


def _agents(db: DuckDBPyConnection, notices: list[str]) -> Agents:
    models = _rows(db, _MODELS)
    for model in models:
        model["cost"] = prices.cost(model["model"], model["input_tokens"], model["output_tokens"])
        if uncounted := model.pop("uncounted"):
            notices.append(f"{uncounted:,} replies of {model['model']} gave no token counts, and are not in its sums.")
    return Agents(models=models, tools=_rows(db, _TOOLS), golden=_rows(db, _GOLDEN), contracts=_rows(db, _CONTRACTS))


def _rows(db: DuckDBPyConnection, query: str) -> list[Any]:
    """Run a query, and return each row as a dict. The query's column names are the fields of a type in `result`."""
    cursor = db.execute(query)
    names = [column[0] for column in cursor.description or ()]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]
