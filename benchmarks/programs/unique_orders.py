"""Loads orders.csv, and fails if two rows have the same order number."""

import csv

totals = {}
with open("orders.csv", newline="") as file:
    for row in csv.DictReader(file):
        if row["order"] in totals:
            raise ValueError("an order number is used twice")
        totals[row["order"]] = int(row["count"]) * float(row["price"])
