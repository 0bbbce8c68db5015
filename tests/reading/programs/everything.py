"""Makes every kind of record and value that a log can hold, and then fails."""

import array
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import pathlib
import threading
import time
import uuid

import numpy

CALLS = 0
Point = collections.namedtuple("Point", "x y")


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass
class Account:
    owner: str
    history: list

    def charge(self, ledger, amount):
        global CALLS
        CALLS += 1
        self.history.append(-amount)
        self.last = amount
        ledger["total"] -= amount
        return ledger["total"]


def counter():
    count = 0

    def bump():
        nonlocal count
        count += 1

    for _ in range(2):
        bump()
        yield count


def values():
    scalars = (None, True, -0.0, 2**70, -(2**3000), "\udc80" * 200, b"bytes", bytearray(b"ab"), slice(1, 2))
    standard = [decimal.Decimal("1.5"), datetime.date(2020, 1, 2), fractions.Fraction(1, 3), Colour.RED, Point(1, 2)]
    path, token = pathlib.PurePosixPath("a", "b"), uuid.UUID(int=7)
    counts, queue, groups = collections.Counter("aab"), collections.deque([1], 3), collections.defaultdict(list)
    arrays = [numpy.arange(4.0).reshape(2, 2), numpy.float32(1), numpy.array(["ab"]), array.array("i", range(20))]
    cycle, long = [{1}], list(range(100))
    cycle.append(cycle)
    long[50] = groups["key"]
    del path
    return scalars, standard, token, counts, queue, arrays


def main():
    account, ledger = Account("Zoë", [10]), {"total": 10}
    kept = values()
    for amount in counter():
        account.charge(ledger, amount)
    worker = threading.Thread(target=account.charge, args=(ledger, 7))
    worker.start()
    worker.join()
    try:
        ledger["missing"]
    except KeyError:
        print("started at", time.time() > 0, len(kept))
    return 1 / ledger["total"]


main()
