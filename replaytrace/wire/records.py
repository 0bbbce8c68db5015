"""`Record`, the base of every shape in this package: a tuple whose fields have names and types.

It stands in for `typing.NamedTuple`, which the traced process may not import. The log holds plain tuples, so a reader
gives one its names with `Shape(*fields)`.
"""

from __future__ import annotations

__all__ = ["Record"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NamedTuple as Record
else:

    class Record(tuple):
        """A tuple with a read-only attribute for each annotation of its class, in order."""

        __slots__ = ()

        def __init_subclass__(cls) -> None:
            cls._fields = tuple(cls.__annotations__)
            for position, name in enumerate(cls._fields):
                setattr(cls, name, property(lambda self, position=position: self[position]))

        def __new__(cls, *fields: object) -> Record:
            if len(fields) != len(cls._fields):
                raise TypeError(f"{cls.__name__} has the fields {cls._fields}, but was given {len(fields)} values")
            return tuple.__new__(cls, fields)
