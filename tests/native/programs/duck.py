"""duckdb on a database file, with globs, COPY, its clock and its random numbers."""

import os
import sys

import duckdb

if sys.argv[1:]:
    with duckdb.connect("data/shop.duckdb") as database:
        database.execute("create table orders as from (values (4), (2)) v(n)")
        for number in range(4):
            database.execute(f"copy (select {int(number == 0)} as n) to 'data/extra{number}.csv'")
    sys.exit()

factor = 1
with duckdb.connect("data/shop.duckdb") as database:
    database.read_csv("data/extra*.csv", union_by_name=True).insert_into("orders")
    database.execute(f"update orders set n = n * {factor}")
    print(database.sql("select epoch_us(now()), random(), uuid()").fetchall())
with duckdb.connect(os.path.abspath("data/shop.duckdb"), read_only=True) as database:
    database.execute("copy orders to 'data/orders.parquet'")
print("total", *duckdb.sql("select sum(n) from 'data/orders.parquet'").fetchall()[0])
left_open = duckdb.connect("data/new.duckdb")
left_open.execute("create table t as select 1")
