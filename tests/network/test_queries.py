"""Forks whose PostgreSQL statements differ from the recorded ones, and the timeline of those statements."""

import json

import pytest

import replaytrace
from tests.conftest import Workspace
from tests.network.helpers import record

SCHEMA = """
    create table item (id serial primary key, name text unique, price int);
    create table part (item int references item deferrable initially deferred);
    create view total as select sum(price) as amount from item;
    insert into item (name, price) values ('a', 1), ('b', 2), ('c', 3), ('d', 4);
"""
NAME = "select name from item where price = %s"
INSERT = "insert into item (name, price) values (%s, %s)"
LOOK_UPS = [("run", NAME, n % 4 + 1) for n in range(8)]
READS = [
    *LOOK_UPS,
    ("run", "select 1 / (price - 1) from item"),
    ("run", "select nothing from item where price = %s", 1),
    ("cursor", "first", "select price from item order by 1"),
    ("run", "select 1.50::numeric, date '2024-02-29', array[1, null], true, null, 0.5::float8, 'é' from total"),
]
TOTAL = ("run", "select amount from total")
WRITES = [("run", INSERT, "e", 5), TOTAL, ("many", INSERT, [("f", 6), ("g", 7)]), ("copy", b"h\t8\n"), TOTAL]
SLOW = pytest.mark.slow


class Recorded:
    def __init__(self, ws, postgres, driver):
        postgres.execute(SCHEMA)
        self.run = record(ws, "queries.py", driver, repr(READS + WRITES), env=postgres.env)
        self.lines = self.run.stdout.splitlines()
        self.postgres, self.driver = postgres, driver

    def fork(self, plan, **options):
        recording = replaytrace.open(self.run.path)
        return recording.fork("main", set=f"plan = {plan!r}", output=self.run.ws.new_path(), **options)

    def rows(self):
        return self.postgres.execute("select * from item order by id")


@pytest.fixture(
    scope="module", params=["psycopg", pytest.param("psycopg2", marks=SLOW), pytest.param("asyncpg", marks=SLOW)]
)
def recorded(request, tmp_path_factory, postgres_server):
    return Recorded(Workspace(tmp_path_factory.mktemp("queries")), postgres_server.new_database(), request.param)


def kinds(forked):
    return sorted({doubt.kind for doubt in forked.doubts})


def test_statements_are_matched_when_dropped_repeated_reordered_or_wrapped_in_savepoints(recorded):
    order = [11, 9, 8, 7, 6, 1, 1, 1, 1, 1, 1, 1, 0]
    cursor = ("cursor", "other", "SELECT price  FROM item ORDER BY 1 -- the same")
    wrapped = [("run", "begin"), ("run", "savepoint s7"), READS[8], READS[0], ("run", "rollback to s7"), *WRITES[:2]]
    forked = recorded.fork([*(READS[n] for n in order), cursor, *wrapped, ("run", "rollback"), ("use", 1), *WRITES])
    lines = recorded.lines
    inside = ["BEGIN", "SAVEPOINT", "22012", "25P02", "ROLLBACK", *lines[12:14], "ROLLBACK", "None"]
    assert forked.outcome.stdout.splitlines() == [*(lines[n] for n in order), lines[10], *inside, *lines[12:]], (
        forked.reason
    )
    assert forked.doubts == ()


def test_an_answer_after_other_writes_is_doubted_even_through_a_view(recorded):
    forked = recorded.fork([TOTAL])
    assert (forked.outcome.stdout, kinds(forked)) == ("[(15,)]\n", ["stale-answer"])
    assert "select amount from total" in forked.doubts[0].text


def test_a_write_with_other_values_is_acknowledged_and_doubted(recorded):
    forked = recorded.fork([("run", INSERT, "it's", -70000), ("copy", b"z\t9\n")])
    assert (forked.outcome.stdout, kinds(forked)) == ("INSERT 0 1\nNone\n", ["changed-write"])


def test_a_new_query_is_shown_beside_the_nearest_recorded_one(recorded):
    forked = recorded.fork([("run", NAME + " and id > 0", 2)])
    assert forked.verdict == "inconclusive"
    asked, _, nearest, remedy = forked.reason.splitlines()[1:]
    assert "and id > 0" in asked
    assert nearest.startswith("    select name from item where price = ")
    assert "--database DSN" in remedy


def test_the_server_runs_new_statements_and_keeps_none(recorded):
    before, count = recorded.rows(), ("run", "select count(*) from item where price > %s", 50)
    steps = [
        (LOOK_UPS[0], "[('a',)]"),
        (("run", INSERT, "autocommit", 51), "INSERT 0 1"),
        (("run", INSERT, "autocommit", 51), "23505"),
        (
            ("run", "begin; insert into item (name, price) values ('committed', 52); commit"),
            "BEGIN" if recorded.driver == "psycopg" else "COMMIT",
        ),
        (("run", "begin"), "BEGIN"),
        (("run", "insert into part values (1)"), "INSERT 0 1"),
        (("use", 1), "None"),
        (("copy", b"other connection\t53\n"), "None"),
        (("run", "set timezone = 'Asia/Tokyo'"), "SET"),
        (("use", 0), "None"),
        (("run", "rollback"), "ROLLBACK"),
        (("run", "select count(*), current_setting('timezone') = 'Asia/Tokyo' from part"), "[(0, False)]"),
        (("run", "insert into part values (-1)"), "23503"),
        (("many", INSERT, [("m", 54), ("n", 55)]), "None"),
        (count, "[(5,)]"),
        (("cursor", "c", "select price from item where price > 52 order by 1"), "[[(53,), (54,)], [(55,)]]"),
        (
            ("run", "select 'a=r/app'::text, point(1, 2) is null, to_tsvector('simple', 'a')"),
            "[('a=r/app', False, \"'a':1\")]",
        ),
    ]
    forked = recorded.fork([step for step, _ in steps], database=recorded.postgres.dsn)
    assert forked.outcome.stdout.splitlines() == [line for _, line in steps], forked.reason
    assert (forked.doubts, recorded.rows()) == ((), before)
    assert "secret" not in json.dumps(forked.to_json())
    assert recorded.run.ws.run("replay", forked.recording).stdout == forked.outcome.stdout


def test_the_timeline_and_the_inputs_view_show_statements(recorded):
    ws, path = recorded.run.ws, recorded.run.path
    found = [event["database"] for event in ws.json("timeline", path)["events"]]
    look_ups = [each for each in found if each["statement"].startswith("select name")]
    assert [each["rows"] for each in look_ups] == [[[name]] for name in "abcdabcd"]
    assert look_ups[7]["parameters"] == ([] if recorded.driver == "psycopg2" else [4])
    assert [each["error_code"] for each in found if each["error"]] == ["22012", "42703"]
    row = next(each["rows"][0] for each in found if "numeric" in each["statement"])
    array = [1, None] if recorded.driver == "asyncpg" else "{1,NULL}"
    assert row == ["1.50", "2024-02-29", array, True, None, 0.5, "é"]
    assert [each["copied"] for each in found if each["copied"]] == ["h\t8\n"]
    assert len([each for each in found if each["result"] == "INSERT 0 1"]) == 3
    listed = ws.run("sql", path, "select summary from inputs where summary like 'PostgreSQL%'", "--json").stdout
    assert "was sent select amount from total" in listed
    assert "answered SELECT 1: (15)" in listed
