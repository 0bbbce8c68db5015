"""Quotes, pays for and books one parcel, and writes its label."""

import sys
import uuid
from pathlib import Path

FREE_FROM = 50


def quote(value, kilograms):
    return 0 if value >= FREE_FROM else 4 + 2 * kilograms


def pay(parcel, amount):
    print(f"paid {amount} for {parcel}")


def book(parcel):
    Path("label.txt").write_text(f"parcel {parcel}\n")


if __name__ == "__main__":
    parcel = uuid.uuid4().hex[:8]
    pay(parcel, quote(int(sys.argv[1]), int(sys.argv[2])))
    book(parcel)
