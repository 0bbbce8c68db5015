import collections
import dataclasses
import datetime
import decimal
import enum
import pathlib


def tell(name):
    def method(self, *arguments):
        print(name, "ran")
        raise RuntimeError(name)

    return method


NAMES = "repr str eq len iter bool getitem index float format reduce_ex getattr buffer".split()
LOUD = {f"__{name}__": tell(name) for name in NAMES}


class Meta(type):
    __repr__ = tell("metaclass repr")

    def __getattribute__(cls, name):
        print("metaclass getattribute", name)
        return super().__getattribute__(name)


class Disguised(metaclass=Meta):
    __class__ = property(tell("class"))
    __dict__ = property(tell("dict"))


class Zone(datetime.tzinfo):
    __repr__ = utcoffset = tzname = tell("tzinfo")


class Key:
    def __hash__(self):
        print("hash ran")
        return 1


@dataclasses.dataclass
class Record:
    field: int = 0
    __repr__ = tell("dataclass repr")


class Colour(enum.Enum):
    RED = 1
    __repr__ = __str__ = tell("enum repr")


def main():
    bases = [object, int, float, str, bytes, tuple, list, dict, set, collections.deque, decimal.Decimal, Exception]
    for base in [*bases, collections.OrderedDict, pathlib.PurePosixPath]:
        value = type("Loud", (base,), dict(LOUD))()
        holder = [value]
    for value in Disguised(), datetime.datetime(2020, 1, 1, tzinfo=Zone()), Record(), Colour.RED, Disguised:
        holder = [value]
    table, key = {}, Key()
    for number in range(2):
        table[key] = number
    print("done", len(holder))


main()
