"""A fork's new SQL runs on a scratch copy of the recorded database."""

import contextlib
import sqlite3
import types

import pytest

from replaytrace.runtime.capture.files import replacements
from replaytrace.runtime.capture.sqlite.operations import Library
from replaytrace.runtime.simulate.databases import ScratchDatabases
from replaytrace.wire import sqlite
from tests.simulate.recordings import Inconclusive, Recording

PATH = "/app/shop.db"
CONNECTION = (PATH, 1, "")


def key(request):
    return (PATH, 1, request, 1)


@pytest.fixture
def parent():
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.executescript("create table prices (n); insert into prices values (1), (2)")
        parent = Recording()
        parent.add(sqlite.CONNECT, CONNECTION, (True, db.serialize(), b""))
    parent.add("sqlite.execute", key("select n from prices"), (None, -1, 0), ())
    return parent


@pytest.fixture
def databases(parent, tmp_path, monkeypatch):
    monkeypatch.setattr(replacements, "databases", {})
    library = Library(types.SimpleNamespace(**{**vars(sqlite3), "converters": {}}))
    databases = ScratchDatabases(parent, parent.wait, library, parent.file_system, lambda: str(tmp_path))
    yield databases
    for copy in databases.copies.values():
        if copy.connection:
            copy.connection.close()


def connect(databases):
    databases.connect(CONNECTION, databases.simulate_connect(CONNECTION), {"timeout": 0})


def query(databases, sql):
    databases.simulate("execute", key(sql), (), [], None)
    return databases.simulate("fetch", key((None, 0)), None, [], None)[1]


def test_recorded_results_serve_until_the_first_other_request(databases):
    connect(databases)
    assert databases.recorded("sqlite.execute", key("delete from prices"), ()) is None
    assert databases.recorded("sqlite.execute", key("select n from prices"), ()) is None


def test_the_recorded_request_gets_the_recorded_result(databases):
    connect(databases)
    assert databases.recorded("sqlite.execute", key("select n from prices"), ()).result == (None, -1, 0)


def test_a_new_statement_sees_the_snapshot_and_the_replayed_writes(databases):
    connect(databases)
    databases.remember("execute", key("insert into prices values (?)"), (4,), [], (None, 1, 3), False)
    assert query(databases, "select sum(n) from prices") == ((7,),)


def test_a_copy_that_cannot_repeat_a_replayed_result_is_not_used(databases):
    connect(databases)
    databases.remember("execute", key("delete from prices"), (), [], (None, 5, 0), False)
    with pytest.raises(Inconclusive, match="`delete from prices` gives another answer"):
        query(databases, "select 1")


def test_a_database_without_a_snapshot_answers_nothing_new(databases):
    databases.connect(CONNECTION, (True, sqlite.UNKNOWN, b""), {"timeout": 0})
    with pytest.raises(Inconclusive, match="too large to store"):
        query(databases, "select 1")


def test_no_other_file_is_attached(databases, tmp_path):
    connect(databases)
    with pytest.raises(Inconclusive, match="attaches another file"):
        query(databases, f"attach '{tmp_path}/other.db' as other")
    assert not (tmp_path / "other.db").exists()
