"""A nightly job that bills the day's orders, and checks its total against what the payment provider took."""

import csv
import json
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

HERE = Path(__file__).parent
TAX_RATES = {"books": Decimal("0.07"), "food": Decimal("0.07"), "tools": Decimal("0.19")}


@dataclass
class Order:
    customer: str
    category: str
    net: Decimal
    exempt: bool


def read_orders(path):
    with open(path, newline="") as file:
        rows = csv.DictReader(file)
        return [Order(row["customer"], row["category"], Decimal(row["net"]), row["exempt"] == "yes") for row in rows]


def rates_for(order):
    rates = TAX_RATES
    if order.exempt:
        rates[order.category] = Decimal(0)
    return rates


def invoice(order):
    rate = rates_for(order)[order.category]
    return (order.net * (1 + rate)).quantize(Decimal("0.01"))


def main():
    billed = Decimal(0)
    for order in read_orders(HERE / "orders.csv"):
        amount = invoice(order)
        billed += amount
        print(f"{order.customer:<20} {order.category:<6} {amount:>8}")
    collected = Decimal(json.loads((HERE / "settlement.json").read_text())["collected"])
    if billed != collected:
        raise ValueError(f"billed {billed}, but the provider collected {collected}")
    print(f"{billed} billed and collected")


if __name__ == "__main__":
    main()
