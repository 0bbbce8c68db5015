"""pyarrow by path, by folder and through Python's file objects, and pandas on top of it."""

import os
import sys

import pandas
import pyarrow
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet

if sys.argv[1:]:
    table = pyarrow.table({"shop": ["a", "b", "a"], "n": [4, 2, 1]})
    pyarrow.parquet.write_to_dataset(table, "data/parts", partition_cols=["shop"])
    pyarrow.parquet.write_table(pyarrow.table({"n": range(300_000)}), "data/wide.parquet", compression="none")
    pyarrow.csv.write_csv(table, "data/orders.csv")
    sys.exit()

factor = 1
parts = pyarrow.dataset.dataset(os.path.abspath("data/parts"), partitioning="hive").to_table().sort_by("n")
print(parts.to_pydict(), pyarrow.csv.read_csv("data/orders.csv").num_rows)
print(pandas.read_parquet("data/wide.parquet")["n"].sum())
with pyarrow.memory_map("data/orders.csv") as mapped:
    print(mapped.read(6))
pandas.DataFrame({"n": [n * factor for n in parts["n"].to_pylist()]}).to_parquet("data/copy.parquet")
print("total", pandas.read_parquet("data/copy.parquet")["n"].sum())
pyarrow.dataset.write_dataset(parts, "data/out", format="ipc", partitioning=["shop"])
print(sorted(os.listdir("data/out")), pyarrow.dataset.dataset("data/out", format="ipc").count_rows())
