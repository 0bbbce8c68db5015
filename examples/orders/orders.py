"""Loads orders from a CSV file. `python orders.py make COUNT` writes one in which two rows clash."""

import csv
import sys


def load(path):
    orders = {}
    with open(path, newline="") as file:
        for row in csv.DictReader(file):
            if row["id"] in orders:
                raise ValueError(f"order {row['id']} is listed twice")
            orders[row["id"]] = int(row["cents"])
    return orders


if sys.argv[1] == "make":
    count = int(sys.argv[2])
    rows = [f"{n if n != count * 9 // 10 else count // 3},{n % 97}\n" for n in range(count)]
    with open("orders.csv", "w") as file:
        file.writelines(["id,cents\n", *rows])
else:
    print(len(load(sys.argv[1])), "orders")
