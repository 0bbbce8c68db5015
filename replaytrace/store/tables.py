"""The index's tables, the views over them, and how each is loaded from the logs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

from replaytrace.log.changes import FLOAT, INTEGER, KINDS
from replaytrace.log.model import Steps
from replaytrace.log.steps import RETURN, UNWIND
from replaytrace.log.text import encodable
from replaytrace.log.trace import Trace

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_BATCH_ROWS = 983_040  # Whole row groups, which DuckDB writes straight to the file.
_SORTED_ROWS = 1_000_000

# Rows hold small integers, and the views join the names back in: strings would load ten times slower.
_SHARED = """
CREATE TABLE IF NOT EXISTS _labels (id INTEGER, text VARCHAR);
CREATE TABLE IF NOT EXISTS _codes (id INTEGER, process VARCHAR, file VARCHAR, function VARCHAR, line INTEGER);
"""

_SCHEMAS = {
    "steps": (
        "step BIGINT, thread INTEGER, call_id BIGINT, depth INTEGER, block INTEGER",
        """SELECT step, process, thread, call_id, file, b.line, function, last_line, depth
           FROM _steps r LEFT JOIN (SELECT b.id, process, file, b.line, last_line, function
                                    FROM _blocks b JOIN _codes c ON c.id = b.code) b ON b.id = r.block""",
    ),
    "changes": (
        "step BIGINT, call_id BIGINT, process INTEGER, scope INTEGER, name INTEGER, code INTEGER, line INTEGER, "
        "kind TINYINT, type INTEGER, object BIGINT, cut BOOLEAN, whole BIGINT, real DOUBLE, text VARCHAR, note VARCHAR",
        f"""SELECT step, call_id, coalesce(s.function, '<module>') AS function, n.text AS name, t.text AS type,
                   coalesce(r.text, whole::VARCHAR, real::VARCHAR) AS value, coalesce(real, whole::DOUBLE) AS number,
                   p.text AS process, c.file, r.line, {list(KINDS)}[kind + 1] AS kind, object AS object_id, cut, note
            FROM _changes r LEFT JOIN _codes s ON s.id = scope LEFT JOIN _codes c ON c.id = code
            LEFT JOIN _labels n ON n.id = r.name LEFT JOIN _labels t ON t.id = r.type
            LEFT JOIN _labels p ON p.id = r.process""",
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


def _texts(values: Sequence[str | None]) -> Any:
    column = np.empty(len(values), object)
    column[:] = values
    return column


def insert_rows(db: DuckDBPyConnection, table: str, rows: Iterable[tuple[Any, ...]]) -> None:
    """For the smaller tables. Each column goes in as text, and the table's own types read it back."""
    for batch in itertools.batched(rows, 50_000):
        columns = {
            f"c{number}": _texts([None if cell is None else encodable(str(cell)) for cell in cells])
            for number, cells in enumerate(zip(*batch, strict=True))
        }
        _insert(db, table, columns)


def _insert(db: DuckDBPyConnection, table: str, columns: dict[str, Any], select: str = "*") -> None:
    db.register("batch", {name: np.ascontiguousarray(column) for name, column in columns.items()})
    db.execute(f"INSERT INTO {table} SELECT {select} FROM batch")
    db.unregister("batch")


class Loader:
    """Adds views to a database. `advance` is told the share of one view and process that is done, from 0 to 1."""

    def __init__(self, db: DuckDBPyConnection, advance: Callable[[float], None]) -> None:
        self._db, self._advance = db, advance
        db.execute(_SHARED)
        self._labels: dict[str, int] = dict(db.execute("SELECT text, id FROM _labels").fetchall())
        self._first_codes: dict[str, int] = dict(
            db.execute("SELECT process, min(id) FROM _codes GROUP BY 1").fetchall()
        )

    def create(self, view: str) -> None:
        self._db.execute(f"CREATE TABLE _{view} ({_SCHEMAS[view][0]})")
        if view == "steps":
            self._db.execute("CREATE TABLE _blocks (id INTEGER, code INTEGER, line INTEGER, last_line INTEGER)")

    def load(self, view: str, trace: Trace) -> None:
        getattr(self, f"_load_{view}")(trace)

    def publish(self, view: str) -> None:
        # A join may shuffle rows. A small table is cheap to put back in order; a large one streams past the join.
        order = " ORDER BY r.rowid" if self._count(f"_{view}") < _SORTED_ROWS else ""
        self._db.execute(f"CREATE VIEW {view} AS {_SCHEMAS[view][1]}{order}")

    def _count(self, table: str) -> int:
        return int(self._db.execute(f"SELECT count(*) FROM {table}").fetchall()[0][0])

    def _label(self, words: list[str]) -> Any:
        known = len(self._labels)
        ids = [self._labels.setdefault(encodable(word), len(self._labels)) for word in words]
        insert_rows(self._db, "_labels", itertools.islice(enumerate(self._labels), known, None))
        return np.array(ids, np.int32)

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
        _insert(self._db, "_blocks", dict(zip("abcd", np.array(rows, np.int64).reshape(-1, 4).T, strict=True)))
        self._insert_all("_steps", self._step_batches(trace, first_block))

    def _insert_all(self, table: str, batches: Iterable[dict[str, Any]], select: str = "*") -> None:
        """Decode the next batch while DuckDB, which needs no GIL for it, stores this one."""
        with ThreadPoolExecutor(1) as pool, self._db.cursor() as db:
            stored = pool.submit(lambda: None)
            try:
                for batch in batches:
                    stored.result()
                    stored = pool.submit(_insert, db, table, batch, select)
            finally:
                stored.result()

    def _step_batches(self, trace: Trace, first_block: int) -> Iterator[dict[str, Any]]:
        held: list[Steps] = []
        size = 0
        for columns in itertools.chain(trace.scan(), [None]):
            if columns is not None:
                held.append(columns)
                size += len(columns.block)
            if size >= _BATCH_ROWS or (size and columns is None):
                first, taken = held[0].first, size if columns is None else size - size % _BATCH_ROWS
                block, call, depth, thread = (np.concatenate(parts) for parts in list(zip(*held, strict=True))[1:])
                batch = {"thread": thread[:taken], "call": call[:taken], "depth": depth[:taken]}
                yield {"step": np.arange(first, first + taken), **batch, "block": block[:taken] + first_block}
                held, size = (
                    [Steps(first + taken, block[taken:], call[taken:], depth[taken:], thread[taken:])],
                    size - taken,
                )
                self._advance((first + taken) / trace.steps)

    def _load_changes(self, trace: Trace) -> None:
        first_code, process = self._first_code(trace), self._label([trace.process])[0]
        select = f"""step, call, {process}, {first_code} + nullif(scope, -1), name, {first_code} + nullif(code, -1),
            line, kind, type, nullif(object, -1), cut, CASE WHEN numeric = {INTEGER} THEN number END,
            CASE WHEN numeric = {FLOAT} THEN real END, text, note"""
        held: list[dict[str, Any]] = []
        weight, words, labels = 0, 0, None
        for batch in itertools.chain(trace.change_batches(), [None]):
            if batch is not None:
                if labels is None or len(batch.words) > words:
                    words, labels = len(batch.words), self._label(batch.words)
                columns: dict[str, Any] = dict(batch.columns)
                columns["name"], columns["type"] = labels[columns["name"]], labels[columns["type"]]
                columns["line"] = columns["line"].clip(-1, 2**31 - 1)
                columns["real"] = columns["number"].view(np.float64)
                columns["text"] = _texts([text and encodable(text) for text in batch.texts])
                columns["note"] = np.empty(len(batch.texts), object)
                columns["note"][list(batch.notes)] = _texts([encodable(note) for note in batch.notes.values()])
                held.append(columns)
                weight += 128 * len(batch.texts) + sum(map(len, filter(None, batch.texts)))
                self._advance(int(columns["step"][-1]) / trace.steps)
            if held and (batch is None or weight > 48 << 20):
                _insert(self._db, "_changes", _joined(held), select)
                held, weight = [], 0

    def _load_calls(self, trace: Trace) -> None:
        select = f"""call, nullif(parent, -1), {self._first_code(trace)} + code, last, arguments, result,
            CASE closed WHEN {RETURN} THEN true WHEN {UNWIND} THEN false END, duration, thread, depth"""
        held: list[dict[str, Any]] = []
        for index in itertools.chain(trace.step_log.readable(), [None]):
            if index is not None and len((calls := trace.call_log.begun_in(index)).call):
                trace.call_log.finish(calls, index)
                columns: dict[str, Any] = {**calls._asdict(), "duration": trace.call_log.clock.durations(calls)}
                for name, texts in zip(("arguments", "result"), trace.call_log.values(calls, index, 400), strict=True):
                    columns[name] = _texts([text and encodable(text) for text in map(texts.get, calls.call.tolist())])
                held.append(columns)
                self._advance(trace.boundaries[index + 1] / trace.steps)
            if held and (index is None or sum(len(part["call"]) for part in held) > 120_000):
                _insert(self._db, "_calls", _joined(held), select)
                held = []

    def _load_exceptions(self, trace: Trace) -> None:
        rows = (
            (
                e.step,
                e.type,
                e.message,
                e.handled,
                trace.process,
                e.call_id,
                e.file,
                min(max(e.line, 0), 2**31 - 1),
                e.function,
            )
            for e in trace.exceptions()
        )
        insert_rows(self._db, "_exceptions", rows)

    def _load_inputs(self, trace: Trace) -> None:
        for start in range(0, trace.input_count, 50_000):
            inputs = trace.inputs(start=start, stop=start + 50_000)
            rows = ((i.id, i.step, i.kind, i.summary, trace.process, i.name, i.ok, i.micros / 1000) for i in inputs)
            insert_rows(self._db, "_inputs", rows)
            self._advance(start / trace.input_count)

    def _load_output(self, trace: Trace) -> None:
        insert_rows(self._db, "_output", ((o.step, o.stream, o.text, trace.process, o.flushed) for o in trace.output))

    def _load_tests(self, trace: Trace) -> None:
        rows = (
            (t.id, t.outcome, t.first_step, t.end_step, t.type, t.message, t.step, trace.process) for t in trace.tests
        )
        insert_rows(self._db, "_tests", rows)


def _joined(parts: list[dict[str, Any]]) -> dict[str, Any]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
