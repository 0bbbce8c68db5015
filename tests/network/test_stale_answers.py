"""A fork must doubt a database's recorded answer whenever the real one could differ, and otherwise must not."""

import pytest

from tests.network.helpers import record

pytestmark = pytest.mark.slow

SCHEMA = """
    create table job (id int, size int, due timestamptz default now() + '1 hour');
    create view total as select sum(size) from job;
    insert into job values (1, 1), (2, 2);
"""
CONNECT = """
import time, psycopg
one, other = psycopg.connect("", autocommit=True), psycopg.connect("", autocommit=True)
"""
DETOUR = "open(__file__).close()\n"  # makes a fork simulate

# In each program, the edit changes what the last query would answer.
CASES = {
    "setting": (
        """one.execute("set timezone = 'Asia/Tokyo'")
print(one.execute("select '2020-01-01 20:00Z'::timestamptz::date").fetchall())""",
        ("""one.execute("set timezone = 'Asia/Tokyo'")""", ""),
    ),
    "advisory lock": (
        """one.execute("select pg_advisory_lock(1)")
one.close()
print(other.execute("select pg_try_advisory_lock(1)").fetchall())""",
        ("one.close()", ""),
    ),
    "row lock": (
        """one.execute("begin; select id from job where id = 1 for update")
print(other.execute("select id from job for update skip locked").fetchall())""",
        ("print(", "one.commit(); print("),
    ),
    "snapshot": (
        """one.execute("begin isolation level repeatable read; select 1 from job")
other.execute("update job set size = 7")
print(one.execute("select sum(size) from job").fetchall())""",
        ("print(", "one.commit(); print("),
    ),
    "a dropped write behind a view": (
        """one.execute("begin; update job set size = 7")
other.execute("select 1")
one.commit()
print(other.execute("select * from total").fetchall())""",
        ("one.commit()", "one.rollback()"),
    ),
    "an added write behind a view": (
        """one.execute("begin; update job set size = 7")
other.execute("select 1")
one.rollback()
print(other.execute("select * from total").fetchall())""",
        ("one.rollback()", "one.commit()"),
    ),
    "notification": (
        """other.execute("listen jobs")
one.execute("select pg_notify('jobs', 'new')")
print([each.payload for each in other.notifies(stop_after=1)])""",
        ("""one.execute("select pg_notify('jobs', 'new')")""", ""),
    ),
    "copy to": (
        """one.execute("delete from job where id = 1")
with one.cursor().copy("copy job (id) to stdout") as copy:
    print(list(copy.rows()))""",
        ("""one.execute("delete from job where id = 1")""", ""),
    ),
}


def fork(run, source, *options):
    run.ws.write("app.py", source)
    forked = run.fork_with("--edited", *options)
    return forked["verdict"], forked["stdout"], sorted({doubt["kind"] for doubt in forked["doubts"]})


@pytest.mark.parametrize("name", CASES)
def test_postgres(ws, postgres, name):
    postgres.execute(SCHEMA)
    source, edit = CONNECT + CASES[name][0], CASES[name][1]
    run = record(ws, "app.py", source=source, env=postgres.env)
    assert fork(run, DETOUR + source) == ("same", run.stdout, [])
    assert fork(run, source.replace(*edit))[2] == ["stale-answer"]


def test_a_query_that_reads_the_clock_is_doubted_after_a_longer_wait(ws, postgres):
    postgres.execute(SCHEMA)
    source = CONNECT + 'print(one.execute("select id from job where due > now()").fetchall())'
    run = record(ws, "app.py", source=source, env=postgres.env)
    assert fork(run, source.replace("print(", "time.sleep(7200); print("))[2] == ["stale-answer"]


def test_a_write_that_another_connection_makes_later_is_not_doubted(ws, postgres):
    postgres.execute(SCHEMA + "create table price as select 5 amount")
    write = 'one.execute("begin; update job set size = 7"); other.execute("select 1"); one.commit()\n'
    read = 'print(other.execute("select amount from price").fetchall())\n'
    run = record(ws, "app.py", source=CONNECT + write + read, env=postgres.env)
    assert fork(run, CONNECT + read + write)[1:] == ("[(5,)]\n", [])


def test_a_connection_is_lost_once_and_the_server_does_not_hide_that(ws, postgres):
    postgres.execute(SCHEMA)
    source = f"""{CONNECT}
print(one.execute("select count(*) from job").fetchall())
one.execute("select pg_terminate_backend(%s, 60000)", [other.info.backend_pid])
try:
    other.execute("select 1")
except psycopg.OperationalError:
    print("lost")
print(one.execute("select 2").fetchall())
"""
    run = record(ws, "app.py", source=source, env=postgres.env)
    assert fork(run, DETOUR + source) == ("same", "[(2,)]\nlost\n[(2,)]\n", [])
    again = source.replace('one.execute("select 2")', 'psycopg.connect("").execute("select 2")')
    assert fork(run, again)[1:] == (run.stdout, [])
    assert fork(run, source.replace("count(*)", "count(id)"), "--database", postgres.dsn)[2] == ["database"]


REDIS = """
import sys, time, redis
client = redis.Redis(port=int(sys.argv[1]), db=5)
client.set("session", "ann", ex=3600)
print(client.get("session"))
listener = client.pubsub()
listener.subscribe("news")
listener.get_message(timeout=600)
client.publish("news", "hello")
print(listener.get_message(timeout=600))
"""


def test_redis(ws, redis_port):
    run = record(ws, "app.py", redis_port, source=REDIS)
    assert fork(run, REDIS.replace("print(client", "time.sleep(60); print(client")) == ("same", run.stdout, [])
    assert fork(run, REDIS.replace("print(client", "time.sleep(4000); print(client"))[2] == ["stale-answer"]
    assert fork(run, REDIS.replace('client.publish("news", "hello")', ""))[2] == ["stale-answer"]
    assert fork(run, REDIS.replace('set("session"', 'set("other"'))[0] == "inconclusive"
