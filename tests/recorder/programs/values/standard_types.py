import collections
import datetime
import enum
import uuid
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

Point = collections.namedtuple("Point", "x y")


class Colour(enum.Enum):
    RED = 1


@dataclass(slots=True)
class Slots:
    name: str
    size: float


def main():
    day, when = datetime.date(2024, 2, 29), datetime.datetime(2024, 2, 29, 12, 30, tzinfo=datetime.UTC)
    span, price, path, key = datetime.timedelta(hours=5), Decimal("1.10"), Path("a/b.txt"), uuid.UUID(int=7)
    pass  # check day when span price path key
    queue, counts = collections.deque([1, 2], maxlen=3), collections.Counter("aab")
    ordered, groups = collections.OrderedDict(a=1, b=2), collections.defaultdict(list, a=[1])
    ordered.move_to_end("a")
    point, colour, slots = Point(1, 2), Colour.RED, Slots("s", 0.5)
    pass  # check queue counts ordered groups point colour slots
    single, empty, frozen, raw, number, steps = (1,), set(), frozenset([1]), bytearray(b"\0a"), 1 + 2j, range(1, 9, 2)
    pass  # check single empty frozen raw number steps


main()
