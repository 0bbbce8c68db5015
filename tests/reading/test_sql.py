"""The SQL views, their lock-down, and the index behind them."""

import concurrent.futures
import itertools
import json
import shutil
import threading

import duckdb
import numpy as np
import pytest

from replaytrace.errors import ReplaytraceError
from replaytrace.log.text import encodable
from replaytrace.log.trace import Trace
from replaytrace.store import columns as batching
from replaytrace.store.index import new_connection
from replaytrace.store.query import query

PROGRAM = """
import random, struct, time

def price(item, count=1):
    if item == "jam":
        raise KeyError(item)
    return count * 2**200

def numbers():
    chance = random.Random(1)
    edges = [1e16, 1e15, 1e-5, 1e-4, 0.1, 5e-324, float("inf"), float("nan")]
    for real in [*edges, *struct.unpack("300d", chance.randbytes(2400))]:
        text = repr(real)

try:
    price("jam")
except KeyError:
    odd = "\\udc80'"
big = price("tea", 3)
numbers()
print("at", time.time() > 0)
raise SystemError(odd)
"""
COLUMNS = {
    "steps": "step process thread call_id file line function",
    "changes": "step call_id function name type value number",
    "calls": "call_id parent_id function file first_step last_step arguments result ok duration_ms",
    "exceptions": "step type message handled",
    "inputs": "id step kind summary",
    "output": "step stream text",
}


@pytest.fixture(scope="module")
def path(make_ws):
    return make_ws().record_source(PROGRAM, code=1)


@pytest.fixture
def copy(path, tmp_path):
    return shutil.copytree(path, tmp_path / "it's a copy")


def rows(path, sql):
    return query(path, sql).rows


@pytest.mark.parametrize("view", COLUMNS)
def test_each_view_has_its_columns_and_some_rows(path, view):
    found = query(path, f"select * from {view}")
    assert found.columns[: len(COLUMNS[view].split())] == COLUMNS[view].split()
    assert found.rows


def test_contents(path):
    assert rows(path, "select step from steps") == [[step] for step in range(Trace(path).steps)]
    assert rows(path, "select parent_id, arguments, result, ok from calls where function = 'price'") == [
        [0, "item='jam', count=1", "KeyError('jam')", False],
        [0, "item='tea', count=3", str(3 * 2**200), True],
    ]
    assert rows(path, "select type, message, handled, line from exceptions") == [
        ["KeyError", "'jam'", True, 5],
        ["SystemError", "\\udc80'", False, 21],
    ]
    assert rows(path, "select value, number from changes where name = 'big'") == [[str(3 * 2**200), 3 * 2.0**200]]
    assert rows(path, "select value, number from changes where name = 'odd'") == [[repr("\udc80'"), None]]
    assert rows(path, "select text from output where stream = 'stdout'") == [["at True\n"]]
    assert rows(path, "select count(*) > 0 from inputs where kind = 'clock'") == [[True]]


@pytest.mark.slow
def test_bulk_loading_gives_what_is_read_one_by_one(ws, monkeypatch):
    source = """
        import dataclasses, decimal

        @dataclasses.dataclass
        class Tally:
            counts: list
            last: object = None

            def add(self, n):
                self.counts[n * 7 % 40] += (-n) ** (n % 3)
                self.last = [n, n / 3, str(n), decimal.Decimal(n), None, 2**63 * n][n % 6]
                setattr(self, "\\udc80", n) if n % 1000 == 0 else None
                return self.last

        tally = Tally([0] * 40)
        for n in range(6000):
            tally.add(n)
    """
    path = ws.record_source(source)
    monkeypatch.setattr(batching, "_BATCH_BYTES", 1)
    monkeypatch.setattr(batching, "_ROW_GROUP", 1000)
    trace = Trace(path)
    assert len(trace.boundaries) > 2
    columns = [
        "step",
        "call_id",
        "function",
        "name",
        "file",
        "line",
        "kind",
        "type",
        "value",
        "object_id",
        "cut",
        "note",
    ]
    expected = [
        [encodable(cell) if isinstance(cell, str) else cell for cell in (getattr(change, name) for name in columns)]
        + [change.number and float(change.number)]
        for change in trace.changes()
    ]
    assert rows(path, f"select {', '.join(columns)}, number from changes") == expected
    assert rows(path, "select call_id, last_step, arguments, result from calls where function = 'Tally.add'") == [
        [
            call.call_id,
            call.last_step,
            ", ".join(f"{name}={value.text}" for name, value in call.arguments.items()),
            call.result.text,
        ]
        for call in trace.calls(function="Tally.add")
    ]


def test_integers_are_written_as_python_writes_them(ws):
    numbers = [
        sign * (2**bits + offset)
        for bits in (0, 5, 7, 8, 15, 16, 30, 32, 63, 64)
        for offset in (-1, 0)
        for sign in (1, -1)
    ]
    path = ws.record_source(f"def keep(n):\n    return [n]\nfor n in {numbers}:\n    keep(n)\nlong = [0] * 1_234_583\n")
    found = rows(path, "select arguments, result from calls where function = 'keep'")
    assert found == [[f"n={n}", f"[{n}]"] for n in numbers]
    assert rows(path, "select value from changes where name = 'long'") == [["[" + "0, " * 16 + "… 1,234,567 more]"]]


def test_floats_are_written_as_python_writes_them(path):
    reals, texts = (rows(path, f"select value from changes where name = '{name}'") for name in ("real", "text"))
    assert len(reals) > 300
    assert [repr(real) for (real,) in reals] == [text for (text,) in texts]


@pytest.mark.parametrize(
    "sql",
    [
        "select * from read_text('{secret}')",
        "select * from '{secret}'",
        "select * from glob('{folder}/*')",
        "copy (select 1) to '{folder}/out.csv'",
        "select 1; copy (select 1) to '{folder}/out.csv'",
        "attach '{folder}/out.csv'",
        "import database '{folder}'",
        "set enable_external_access = true",
        "drop view steps",
        "explain analyze create table t as select 1",
        "select * from query('copy (select 1) to ''{folder}/out.csv''')",
        "select * from sql",
        "",
    ],
)
def test_a_query_reaches_nothing_but_the_views(path, tmp_path, sql):
    secret = tmp_path / "secret.csv"
    secret.write_text("a\nhunter2\n")
    with pytest.raises(ReplaytraceError) as refusal:
        query(path, sql.format(secret=secret, folder=tmp_path))
    assert "hunter2" not in str(refusal.value)
    assert list(tmp_path.iterdir()) == [secret]


def test_limits_on_rows_and_time(path):
    found = query(path, "select * from range(1000000000000)", limit=2)
    assert (found.rows, found.truncated) == ([[0], [1]], True)
    endless = "select sum(hash(range)) from range(1000000000000)"
    with pytest.raises(ReplaytraceError, match="--timeout"):
        query(path, endless, timeout=0.1)
    cancel = threading.Event()
    cancel.set()
    with pytest.raises(ReplaytraceError, match="cancelled"):
        query(path, endless, cancel=cancel)


def test_only_the_views_that_a_query_names_are_built(copy):
    query(copy, "select * from steps")
    assert json.loads((copy / "trace.stamp").read_text())["views"] == ["steps"]
    built = (copy / "trace.duckdb").stat().st_ino
    query(copy, "select max(step) from steps")
    assert (copy / "trace.duckdb").stat().st_ino == built
    assert rows(copy, "select count(distinct call_id) from steps join calls using (call_id)") == [[4]]


def test_an_index_from_someone_else_is_rebuilt(copy, tmp_path):
    query(copy, "select * from steps")
    with duckdb.connect(copy / "trace.duckdb") as db:
        db.execute("create or replace view steps as select -1 as step")
    for folder in (copy, shutil.copytree(copy, tmp_path / "sent")):
        assert rows(folder, "select min(step) from steps") == [[0]]
    (copy / "trace.duckdb").write_bytes(b"not a database")
    assert rows(copy, "select min(step) from steps") == [[0]]


@pytest.mark.slow
def test_several_readers_while_it_is_built(ws, copy):
    queries = [f"select count(*) from {view}" for view in ("steps", "changes", "calls", "steps")]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        commands = [pool.submit(ws.json, "sql", copy, sql) for sql in queries]
        threads = [pool.submit(rows, copy, sql) for sql in queries]
    assert [done.result()["rows"] for done in commands] == [done.result() for done in threads]
    assert threads[0].result() == [[Trace(copy).steps]]


def test_the_views_cover_every_process(ws):
    source = """
        import multiprocessing

        def work(n):
            squared = n * n

        if __name__ == "__main__":
            child = multiprocessing.get_context("fork").Process(target=work, args=(7,))
            child.start()
            child.join()
    """
    path = ws.record_source(source)
    assert rows(path, "select process, function, value from changes where name = 'squared'") == [
        ["main.1", "work", "49"]
    ]
    assert rows(path, "select distinct process from steps where function = 'work'") == [["main.1"]]
    assert ws.json("show", path, "--process", "main.1", "--at", "work")["locals"] == {"n": "7"}


def test_the_command(ws, path):
    sql = "select name, 1.5 as half, 'nan'::double as odd, chr(27) as escape from changes where name = 'big'"
    assert ws.json("sql", path, sql)["rows"] == [["big", 1.5, "nan", "\x1b"]]
    assert ws.run("sql", path, sql).stdout.split() == ["name", "half", "odd", "escape", "big", "1.5", "nan", "\\x1b"]
    assert "The views are steps" in ws.run("sql", path, "select * from step", code=2).stderr


def test_columns_arrive_whole_across_batches(monkeypatch):
    monkeypatch.setattr(batching, "_BATCH_BYTES", 300)
    monkeypatch.setattr(batching, "_ROW_GROUP", 7)
    texts = ["", None, "a\0b", "é…", "é…", "\udc80 😀", None, "long " * 9, "plain"] * 5
    numbers = np.arange(2 * len(texts))[::2]
    cuts = [slice(*ends) for ends in itertools.pairwise([0, 0, 3, 20, 21, 45])]
    parts = [{"number": numbers[cut], "text": batching.Texts.of(texts[cut])} for cut in cuts]
    with new_connection() as db:
        db.execute("CREATE TABLE t (number BIGINT, text VARCHAR)")
        for batch in batching.in_row_groups(parts):
            batching.insert(db, "t", batch)
        assert db.execute("FROM t").fetchall() == [(2 * n, text and encodable(text)) for n, text in enumerate(texts)]
        with pytest.raises(ValueError, match="differ in type or length"):
            batching.insert(db, "t", [{"number": numbers, "text": batching.Texts.of([])}])
