"""Edits of programs that use PostgreSQL through an ORM, and what `fork --database` promises."""

import subprocess
import time

import psycopg
import pytest

from tests.conftest import BIN
from tests.network.helpers import record

pytestmark = pytest.mark.slow

ORDERS = "create table orders (id serial primary key, amount int); insert into orders (amount) values (70), (null)"
DJANGO = """
    import os, threading, django
    from django.conf import settings
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}
    settings.configure(DATABASES={"default": database})
    django.setup()
    from django.db import models, transaction

    class Order(models.Model):
        amount = models.IntegerField(null=True)

        class Meta:
            app_label, db_table = "shop", "orders"

    def amounts():
        with transaction.atomic(), transaction.atomic():
            return [order.amount for order in Order.objects.order_by("id").iterator()]

    found = amounts()
    Order.objects.filter(id=1).update(amount=sum(found))
"""
ALCHEMY = """
    import asyncio
    from sqlalchemy import text
    from sqlalchemy.ext.asyncio import create_async_engine

    async def amount(engine, key):
        async with engine.begin() as connection:
            return await connection.scalar(text("select amount from orders where id = :key"), {"key": key})

    async def main():
        engine = create_async_engine("postgresql+asyncpg://")
        found = [await amount(engine, key) for key in (1, 2)]
        await engine.dispose()
        print(sum(found))

    asyncio.run(main())
"""


def edited(run, source, old, new, *options):
    assert old in source
    run.ws.write(run.name, source.replace(old, new))
    return run.fork_with("--edited", *options)


def test_django_is_matched_from_another_thread_and_its_new_query_is_rolled_back(ws, postgres):
    postgres.execute(ORDERS)
    run = record(ws, "app.py", source=DJANGO, env=postgres.env, code=1)
    threaded = "t = threading.Thread(target=lambda: print(amounts())); t.start(); t.join(); found = amounts()"
    forked = edited(run, DJANGO, "found = amounts()", threaded)
    assert (forked["stdout"], forked["doubts"]) == ("[70, None]\n", []), forked["reason"]
    fix = "objects.order_by", "objects.exclude(amount=None).order_by"
    forked = edited(run, DJANGO.replace("sum(found)", "sum(found) + 1"), *fix, "--database", postgres.dsn)
    assert forked["verdict"] == "fixed", forked["reason"]
    assert postgres.execute("select amount from orders order by id") == [(70,), (None,)]


def test_sqlalchemy_on_asyncpg_is_matched_across_a_growing_pool_and_changed_data_is_doubted(ws, postgres):
    postgres.execute(ORDERS)
    run = record(ws, "app.py", source=ALCHEMY, env=postgres.env, code=1)
    together = "await asyncio.gather(*[amount(engine, key) for key in (2, 1, 1)]); print(found)"
    forked = edited(run, ALCHEMY, "[await amount(engine, key) for key in (1, 2)]", together)
    assert (forked["stdout"], forked["doubts"]) == ("[None, 70, 70]\n", []), forked["reason"]
    postgres.execute("update orders set amount = 71 where id = 1")
    forked = edited(run, ALCHEMY, "(1, 2)", "(1, 1 + 2)", "--database", postgres.dsn)
    assert [doubt["kind"] for doubt in forked["doubts"]] == ["database"], forked["reason"]
    assert "with 1` is answered differently" in forked["doubts"][0]["text"]


PLAIN = """
    import psycopg2, threading

    def run(query):
        connection = psycopg2.connect("")
        cursor = connection.cursor()
        cursor.execute(query)
        connection.commit()
        print(cursor.statusmessage)

    run("select 1")
"""


def test_threads_take_turns_and_a_killed_fork_leaves_the_data_alone(ws, postgres):
    postgres.execute(ORDERS)
    run = record(ws, "app.py", source=PLAIN, env=postgres.env)
    slow = "[threading.Thread(target=run, args=['select pg_sleep(0.3)']).start() for _ in range(3)]"
    forked = edited(run, PLAIN, 'run("select 1")', slow, "--database", postgres.dsn)
    assert forked["stdout"].count("SELECT 1") == 3, forked["reason"]

    ws.write("app.py", PLAIN.replace('"select 1")', '"delete from orders"); run("select pg_advisory_lock(7)")'))
    waiting = "select count(*) from pg_locks where locktype = 'advisory' and not granted"
    command = [BIN / "replaytrace", "fork", run.path, "--edited", "--database", postgres.dsn]
    with psycopg.connect(postgres.dsn, autocommit=True) as holder:
        holder.execute("select pg_advisory_lock(7)")
        with subprocess.Popen(command, cwd=ws.root, env=ws.env) as fork:
            while fork.poll() is None and holder.execute(waiting).fetchone() == (0,):
                time.sleep(0.2)
            fork.kill()
        assert fork.returncode == -9
    assert postgres.execute("select amount from orders order by id for update") == [(70,), (None,)]

    for dsn, cause in [("nonsense secret", "not the address"), (postgres.dsn.replace("secret", "wrong"), "password")]:
        said = ws.run("fork", run.path, "--edited", "--database", dsn, code=2).stderr
        assert (cause in said, "secret" in said) == (True, False), said
