import asyncio
import threading

import psycopg

detour = False
early = psycopg.connect(autocommit=True)
early.execute("create table item (id int, name text)")
print("begun")  # fork here
if detour:
    open(__file__).close()


def copy_and_scroll(connection):
    with connection.cursor().copy("copy item from stdin") as copy:
        for number in range(5000):
            copy.write_row((number, "x" * 100))
    with connection.cursor().copy("copy (select id from item where id < 3) to stdout") as copy:
        print([row for row in copy.rows()])
    with connection.cursor("scrolling") as cursor:
        cursor.execute("select * from item order by id")
        print(sum(number for number, _ in cursor))


async def ask(number):
    async with await psycopg.AsyncConnection.connect() as connection:
        cursor = await connection.execute("select %s::int * 2, pg_sleep(0.01)", [number])
        return (await cursor.fetchone())[0]


async def ask_all():
    return await asyncio.gather(*map(ask, range(3)))


def count():
    with psycopg.connect() as connection:
        counts.append(connection.execute("select count(*) from item").fetchone())


with psycopg.connect() as late:
    print(late.pgconn.ssl_in_use, late.execute("select random(), now()").fetchone())
    copy_and_scroll(late)
try:
    early.execute("select 1 / 0")
except psycopg.errors.DivisionByZero as error:
    print(error)
try:
    psycopg.connect(password="wrong", sslmode="require")
except psycopg.OperationalError as error:
    print("password authentication failed" in str(error))
print(asyncio.run(ask_all()))
counts = []
threads = [threading.Thread(target=count) for _ in range(2)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
print(counts)
