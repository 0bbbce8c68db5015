"""Runs the steps in `plan` on PostgreSQL, with the driver that is named first. Each step is a call on `Driver`."""

import asyncio
import io
import sys


class Psycopg:
    def __init__(self):
        self.module = __import__(sys.argv[1])
        self.connections = {}
        self.use(0)

    def use(self, number):
        if number not in self.connections:
            self.connections[number] = self.module.connect("")
            self.connections[number].autocommit = True
        self.connection = self.connections[number]

    def run(self, text, *values):
        with self.connection.cursor() as cursor:
            cursor.execute(text, values or None)
            return cursor.fetchall() if cursor.description else cursor.statusmessage

    def many(self, text, rows):
        self.connection.cursor().executemany(text, rows)

    def copy(self, data):
        if sys.argv[1] == "psycopg2":
            return self.connection.cursor().copy_expert("copy item (name, price) from stdin", io.BytesIO(data))
        with self.connection.cursor().copy("copy item (name, price) from stdin") as copy:
            return copy.write(data)

    def cursor(self, name, text):
        with self.connection.cursor(name, withhold=True) as cursor:
            cursor.execute(text)
            return [cursor.fetchmany(2), cursor.fetchmany(2)]


class Asyncpg:
    def __init__(self):
        self.wait = asyncio.new_event_loop().run_until_complete
        self.connections = {}
        self.use(0)

    def use(self, number):
        if number not in self.connections:
            self.connections[number] = self.wait(__import__("asyncpg").connect())
        self.connection = self.connections[number]

    def numbered(self, text):
        return text % tuple(f"${n + 1}" for n in range(text.count("%s")))

    def run(self, text, *values):
        if text.lower().startswith("select") or "returning" in text:
            return [tuple(row) for row in self.wait(self.connection.fetch(self.numbered(text), *values))]
        return self.wait(self.connection.execute(self.numbered(text), *values))

    def many(self, text, rows):
        self.wait(self.connection.executemany(self.numbered(text), rows))

    def copy(self, data):
        self.wait(self.connection.copy_to_table("item", source=memoryview(data), columns=["name", "price"]))

    def cursor(self, name, text):
        async def read():
            async with self.connection.transaction():
                cursor = await self.connection.cursor(text)
                return [[tuple(row) for row in await cursor.fetch(2)] for _ in range(2)]

        return self.wait(read())


def main(driver, plan):
    for call, *arguments in plan:
        try:
            print(getattr(driver, call)(*arguments))
        except Exception as error:
            print(getattr(error, "sqlstate", None) or error.pgcode)


main(Asyncpg() if sys.argv[1] == "asyncpg" else Psycopg(), eval(sys.argv[2]))
