"""polars by glob, lazily, through Python's file objects, and on a file that Python wrote."""

import os
import sys

import polars

if sys.argv[1:]:
    for number, amounts in enumerate(([4, 2], [1])):
        polars.DataFrame({"n": amounts}).write_parquet(f"data/part{number}.parquet")
    sys.exit()

factor = 1
frame = polars.scan_parquet("data/part*.parquet").collect()
with open("data/part0.parquet", "rb") as file:
    print(frame["n"].to_list(), polars.read_parquet(file).height)
with open("data/by-hand.csv", "w") as text:
    text.write("n\n" + "".join(f"{n * factor}\n" for n in frame["n"]))
polars.scan_csv("data/by-hand.csv").sink_parquet(os.path.abspath("data/sunk.parquet"))
with open("data/handle.csv", "wb") as file:
    polars.read_parquet("data/sunk.parquet").write_csv(file)
with open("data/handle.csv") as text:
    print("total", sum(map(int, text.read().split()[1:])))
