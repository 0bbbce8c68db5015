import asyncio
import sys

import uvloop
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import create_async_engine

detour = False
print("begun")  # fork here
if detour:
    open(__file__).close()
QUERY = text("select random(), ssl, cast(:n as int) from pg_stat_ssl where pid = pg_backend_pid()")


async def ask(engine, number):
    async with engine.connect() as connection:
        return (await connection.execute(QUERY, {"n": number})).all()


async def main():
    for driver in ("asyncpg", "psycopg"):
        engine = create_async_engine(f"postgresql+{driver}://")
        print([await ask(engine, number) for number in range(2)])
        await engine.dispose()


with create_engine("postgresql+psycopg2://").connect() as connection:
    print(connection.execute(QUERY, {"n": 7}).all())
(uvloop.run if sys.argv[1] == "uvloop" else asyncio.run)(main())
