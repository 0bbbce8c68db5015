"""The index's tables, the views over them, and how each is loaded from the logs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

from replaytrace.log import databases
from replaytrace.log.changes import FLOAT, INTEGER, KINDS, Site, batches
from replaytrace.log.steps import RETURN, UNWIND
from replaytrace.log.text import encodable
from replaytrace.log.trace import Trace
from replaytrace.store.columns import Part, Texts, in_row_groups, insert

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_SORTED_ROWS = 1_000_000

# Rows hold small integers, and the views join the names back in: strings would load ten times slower.
_CODES = "CREATE TABLE IF NOT EXISTS _codes (id INTEGER, process VARCHAR, file VARCHAR, function VARCHAR, line INTEGER)"
_COMPANIONS = {
    "steps": "_blocks (id INTEGER, code INTEGER, line INTEGER, last_line INTEGER)",
    "changes": "_sites (id INTEGER, function VARCHAR, name VARCHAR, type VARCHAR, process VARCHAR, file VARCHAR, "
    "line INTEGER, kind VARCHAR, cut BOOLEAN, numeric TINYINT)",
}

_SCHEMAS = {
    "steps": (
        "step BIGINT, thread INTEGER, call_id BIGINT, depth INTEGER, block INTEGER",
        """SELECT step, process, thread, call_id, file, b.line, function, last_line, depth
           FROM _steps r LEFT JOIN (SELECT b.id, process, file, b.line, last_line, function
                                    FROM _blocks b JOIN _codes c ON c.id = b.code) b ON b.id = r.block""",
    ),
    "changes": (
        # `whole` is an integer's value, or else the id of an object or -1.
        "step BIGINT, call_id BIGINT, site INTEGER, whole BIGINT, real DOUBLE, text VARCHAR, note VARCHAR",
        f"""SELECT step, call_id, function, name, type,
                   coalesce(text, CASE numeric WHEN {INTEGER} THEN whole::VARCHAR ELSE real::VARCHAR END) AS value,
                   CASE numeric WHEN {INTEGER} THEN whole::DOUBLE WHEN {FLOAT} THEN real END AS number,
                   process, file, line, kind, CASE numeric WHEN 0 THEN nullif(whole, -1) END AS object_id, cut, note
            FROM _changes r LEFT JOIN _sites s ON s.id = site""",
    ),
    "calls": (
        "call_id BIGINT, parent_id BIGINT, code INTEGER, last_step BIGINT, arguments VARCHAR, result VARCHAR, "
        "ok BOOLEAN, duration_ms BIGINT, thread INTEGER, depth INTEGER",
        """SELECT call_id, parent_id, function, file, call_id AS first_step, last_step, arguments, result, ok,
                  duration_ms, process, thread, depth, line
           FROM _calls r LEFT JOIN _codes c ON c.id = code""",
    ),
    "exceptions": (
        "step BIGINT, type VARCHAR, message VARCHAR, handled BOOLEAN, process VARCHAR, call_id BIGINT, file VARCHAR, "
        "line INTEGER, function VARCHAR",
        "SELECT * FROM _exceptions r",
    ),
    "inputs": (
        "id BIGINT, step BIGINT, kind VARCHAR, summary VARCHAR, process VARCHAR, name VARCHAR, ok BOOLEAN, ms DOUBLE",
        "SELECT * FROM _inputs r",
    ),
    "output": (
        "step BIGINT, stream VARCHAR, text VARCHAR, process VARCHAR, flushed BOOLEAN",
        "SELECT * FROM _output r",
    ),
    "tests": (
        "id VARCHAR, outcome VARCHAR, first_step BIGINT, end_step BIGINT, type VARCHAR, message VARCHAR, step BIGINT, "
        "process VARCHAR",
        "SELECT * FROM _tests r",
    ),
}
VIEWS = tuple(_SCHEMAS)


def insert_rows(db: DuckDBPyConnection, table: str, rows: Iterable[tuple[Any, ...]]) -> None:
    """For the smaller tables. Each column goes in as text, and the table's own types read it back."""
    for batch in itertools.batched(rows, 50_000):
        part: Part = {
            f"c{number}": Texts.of([None if cell is None else str(cell) for cell in cells])
            for number, cells in enumerate(zip(*batch, strict=True))
        }
        insert(db, table, [part])


class Loader:
    """Adds views to a database. `advance` is told the share of one view and process that is done, from 0 to 1."""

    def __init__(self, db: DuckDBPyConnection, advance: Callable[[float], None]) -> None:
        self._db, self._advance = db, advance
        db.execute(_CODES)
        self._first_codes: dict[str, int] = dict(
            db.execute("SELECT process, min(id) FROM _codes GROUP BY 1").fetchall()
        )

    def create(self, view: str) -> None:
        """Create the empty table behind a view."""
        self._db.execute(f"CREATE TABLE _{view} ({_SCHEMAS[view][0]})")
        if view in _COMPANIONS:
            self._db.execute(f"CREATE TABLE {_COMPANIONS[view]}")

    def load(self, view: str, trace: Trace) -> None:
        """Fill a view's table with the rows of one process."""
        getattr(self, f"_load_{view}")(trace)

    def publish(self, view: str) -> None:
        """Create the view over its filled table."""
        # A join may shuffle rows. A small table is cheap to put back in order; a large one streams past the join.
        order = " ORDER BY r.rowid" if self._count(f"_{view}") < _SORTED_ROWS else ""
        self._db.execute(f"CREATE VIEW {view} AS {_SCHEMAS[view][1]}{order}")

    def _count(self, table: str) -> int:
        return int(self._db.execute(f"SELECT count(*) FROM {table}").fetchall()[0][0])

    def _first_code(self, trace: Trace) -> int:
        """Each process counts its code from 0, and the table counts on."""
        process = encodable(trace.process)
        if process not in self._first_codes:
            first = self._first_codes[process] = self._count("_codes")
            rows = ((first + code.id, process, code.file, code.function, code.first_line) for code in trace.codes)
            insert_rows(self._db, "_codes", rows)
        return self._first_codes[process]

    def _load_steps(self, trace: Trace) -> None:
        first_code, first_block = self._first_code(trace), self._count("_blocks")
        rows = [(first_block + b.id, first_code + b.code.id, b.line, b.last_line) for b in trace.blocks]
        insert(self._db, "_blocks", [dict(zip("abcd", np.array(rows, np.int64).reshape(-1, 4).T, strict=True))])

        def parts() -> Iterator[Part]:
            for first, block, call, depth, thread in trace.scan(trace.first_step):
                step = np.arange(first, first + len(block))
                yield {"step": step, "thread": thread, "call": call, "depth": depth, "block": block + first_block}
                self._advance(first / trace.steps)

        self._insert_all("_steps", parts())

    def _insert_all(self, table: str, parts: Iterable[Part], select: str = "*") -> None:
        """Decode the next batch while DuckDB stores this one."""
        with ThreadPoolExecutor(1) as pool, self._db.cursor() as db:
            stored = pool.submit(lambda: None)
            try:
                for batch in in_row_groups(parts):
                    stored.result()
                    stored = pool.submit(insert, db, table, batch, select)
            finally:
                stored.result()

    def _load_changes(self, trace: Trace) -> None:
        first_site = self._count("_sites")
        sites: list[Site] = []

        def parts() -> Iterator[Part]:
            nonlocal sites
            numeric = np.empty(0, np.int8)
            for batch in batches(trace.step_log, trace.first_step):
                sites = batch.sites
                numeric = np.append(numeric, np.array([site.numeric for site in sites[len(numeric) :]], np.int8))
                kinds = numeric[batch.site]
                yield {
                    "step": batch.step,
                    "call": batch.call,
                    "site": batch.site.astype(np.int32) + first_site,
                    "whole": np.where(kinds == INTEGER, batch.number, batch.object),
                    "real": np.where(kinds == FLOAT, batch.number, 0).view(np.float64),
                    "text": Texts.of(batch.texts),
                    "note": Texts.of(batch.notes),
                }
                self._advance(int(batch.step[-1]) / trace.steps)

        def row(id: int, site: Site) -> tuple[Any, ...]:
            function = trace.codes[site.scope].function if site.scope >= 0 else "<module>"
            place = trace.process, trace.codes[site.code].file if site.code >= 0 else None, _line(site.line)
            return id, function, site.name, site.type, *place, KINDS[site.kind], site.cut, site.numeric

        self._insert_all("_changes", parts())
        insert_rows(self._db, "_sites", itertools.starmap(row, enumerate(sites, first_site)))

    def _load_calls(self, trace: Trace) -> None:
        select = f"""call, nullif(parent, -1), {self._first_code(trace)} + code, last, arguments, result,
            CASE closed WHEN {RETURN} THEN true WHEN {UNWIND} THEN false END, duration, thread, depth"""

        def parts() -> Iterator[Part]:
            for calls, arguments, results in trace.call_log.as_text(400):
                texts = {"arguments": Texts.of(arguments), "result": Texts.of(results)}
                yield {**calls._asdict(), **texts, "duration": trace.call_log.clock.durations(calls)}
                self._advance(int(calls.call[-1]) / trace.steps)

        self._insert_all("_calls", parts(), select)

    def _load_exceptions(self, trace: Trace) -> None:
        rows = (
            (e.step, e.type, e.message, e.handled, trace.process, e.call_id, e.file, _line(e.line), e.function)
            for e in trace.exceptions(trace.first_step)
        )
        insert_rows(self._db, "_exceptions", rows)

    def _load_inputs(self, trace: Trace) -> None:
        decoded = databases.summaries(trace)
        for start in range(0, trace.input_count, 50_000):
            inputs = trace.inputs(start=start, stop=start + 50_000)
            rows = (
                (i.id, i.step, i.kind, decoded.get(i.id) or i.summary, trace.process, i.name, i.ok, i.micros / 1000)
                for i in inputs
            )
            insert_rows(self._db, "_inputs", rows)
            self._advance(start / trace.input_count)

    def _load_output(self, trace: Trace) -> None:
        insert_rows(self._db, "_output", ((o.step, o.stream, o.text, trace.process, o.flushed) for o in trace.output))

    def _load_tests(self, trace: Trace) -> None:
        rows = (
            (t.id, t.outcome, t.first_step, t.end_step, t.type, t.message, t.step, trace.process) for t in trace.tests
        )
        insert_rows(self._db, "_tests", rows)


def _line(number: int) -> int:
    """A damaged log may hold any number."""
    return min(max(number, -1), 2**31 - 1)
