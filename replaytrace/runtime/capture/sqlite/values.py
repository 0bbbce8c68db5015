"""Values on their way to and from SQLite.

Adapters, converters and factories are the program's code, and must run in a replay too. So the library is given
values that are already adapted, and is asked for values that are not yet converted.
"""

from __future__ import annotations

import sys
from _warnings import warn

from replaytrace.runtime import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PLAIN = frozenset((int, float, str, bytes, type(None)))
_QUOTES = {"'": "'", '"': '"', "`": "`", "[": "]", "--": "\n", "/*": "*/"}
_STATEMENTS_CACHED = 1000
_program = _native.call_program

_placeholders: dict[str, tuple[str, ...]] = {}


def plain(value: Any) -> Any:
    """Return a value as SQLite would store it. One that SQLite would refuse becomes a tuple of its type's name."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, int):
        return int.__index__(value)
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, str):
        return str.__str__(value)
    try:
        view = memoryview(value)
    except TypeError:
        module = type(value).__module__
        # The library's message has the name that C gives the type.
        in_c = module != "builtins" and type(value).__flags__ & 0x100
        return (f"{module}.{type(value).__name__}" if in_c else type(value).__name__,)
    with view:
        if not view.c_contiguous:
            raise BufferError("memoryview: underlying buffer is not C-contiguous")
        return view.tobytes()


def bindable(value: Any) -> Any:
    """Undo `plain` for a refused value: make an object whose type has that name, so that SQLite raises its error."""
    return type(value[0], (), {})() if type(value) is tuple else value


def bindable_parameters(parameters: Any) -> Any:
    """Apply `bindable` to a statement's parameters."""
    if type(parameters) is dict:
        return {name: bindable(value) for name, value in parameters.items()}
    return [bindable(value) for value in parameters] if parameters and tuple in map(type, parameters) else parameters


def _find_placeholders(sql: str) -> tuple[str, ...]:
    """A statement's parameters in order, as they are written: `?`, `?2` or `:name`."""
    found: list[str] = []
    at = 0
    while at < len(sql):
        start, at = at, at + 1
        opening = sql[start : at + 1] if sql[start] in "-/" else sql[start]
        if opening in _QUOTES:
            end = sql.find(_QUOTES[opening], start + len(opening))
            at = len(sql) if end < 0 else end + len(_QUOTES[opening])
        elif opening in "?:@$" or opening.isalnum():
            while at < len(sql) and (sql[at].isalnum() or sql[at] in "_$" or sql[at] > "\x7f"):
                at += 1
            word = sql[start:at]
            if word == "?" or (not opening.isalnum() and word not in found):
                found.append(word)
    return tuple(found)


def _named(sql: str) -> tuple[str, ...]:
    if sql not in _placeholders:
        if len(_placeholders) == _STATEMENTS_CACHED:
            _placeholders.clear()
        _placeholders[sql] = _find_placeholders(sql)
    return _placeholders[sql]


def _by_name(sql: str, values: tuple[Any, ...]) -> Any:
    """The library warns of a sequence for named parameters. So must a replay, in which the library does not run."""
    names = _named(sql)
    if len(names) != len(values) or any(name[0] == "?" for name in names):
        return values
    by_name = {name[1:]: value for name, value in zip(names, values, strict=True)}
    if len(by_name) < len(values):
        return values
    for number, name in enumerate(names, 1):
        message = (
            f"Binding {number} ('{name}') is a named parameter, but you supplied a sequence which requires nameless "
            "(qmark) placeholders. Starting with Python 3.14 an sqlite3.ProgrammingError will be raised."
        )
        _program(warn, message, DeprecationWarning)
    return by_name


class Values:
    """Runs the program's adapters and converters in SQLite's place."""

    def __init__(self, module: Any) -> None:
        self.adapt, self.adapters, self.protocol = module.adapt, module.adapters, module.PrepareProtocol
        self.adapters_seen, self.unadapted = 0, _PLAIN
        self.ProgrammingError = module.ProgrammingError
        # The library keeps the table that it made, and finds in it only converters that tag the value.
        self.taggers = module.converters
        self.converters = module.converters = dict(self.taggers)

    def _adapted(self, value: Any) -> Any:
        if type(value) in _PLAIN and (type(value), self.protocol) not in self.adapters:
            return value
        return plain(_program(self.adapt, value, self.protocol, value))

    def _need_no_adapter(self, values: Any) -> bool:
        if len(self.adapters) != self.adapters_seen:
            self.adapters_seen = len(self.adapters)
            self.unadapted = _PLAIN - {kind for kind, _ in self.adapters}
        return self.unadapted.issuperset(map(type, values))

    def parameters(self, sql: str, given: Any) -> Any:
        """Adapt a statement's parameters to a tuple or dict of plain values, or None if SQLite refuses them all."""
        kind = type(given)
        if (kind is tuple or kind is list) and self._need_no_adapter(given):
            values = tuple(given)
        elif kind is tuple or kind is list:
            values = tuple([self._adapted(given[at]) for at in range(len(given))])
        elif issubclass(kind, dict):
            found = {}
            for name in _named(sql):
                try:
                    value = given[name[1:]] if kind is dict else _program(given.__getitem__, name[1:])
                except LookupError:
                    break
                found[name[1:]] = self._adapted(value)
            return found
        elif hasattr(kind, "__getitem__") and hasattr(kind, "__len__"):
            values = tuple([self._adapted(_program(given.__getitem__, at)) for at in range(_program(len, given))])
        else:
            return None
        return _by_name(sql, values) if values and "?" not in sql and sys.version_info < (3, 14) else values

    def returned(self, value: Any) -> Any:
        """Convert a user-defined function's result, raising the errors that SQLite would, in a rerun too."""
        value = plain(value)
        if type(value) is tuple:
            raise self.ProgrammingError(f"User-defined functions cannot return '{value[0]}' values to SQLite")
        if type(value) is int and not -(1 << 63) <= value < 1 << 63:
            raise OverflowError("Python int too large to convert to SQLite INTEGER")
        if type(value) is str:
            value.encode()
        return value

    def before_execute(self) -> None:
        """Give SQLite, for each of the program's converters, one that only tags the value with the converter's name."""
        if self.taggers.keys() != self.converters.keys():
            self.taggers.clear()
            bind: Any = type(self.before_execute)
            self.taggers.update({name: bind(slice, name) for name in self.converters})

    @staticmethod
    def tagged(row: tuple[Any, ...]) -> tuple[Any, ...]:
        """Turn each value that is still to be converted into a pair: the converter's name (None for text) and bytes."""
        return tuple(
            [(v.start, v.stop) if type(v) is slice else (None, bytes(v)) if type(v) is bytearray else v for v in row]
        )

    def converted(self, row: tuple[Any, ...], text_factory: Any) -> tuple[Any, ...]:
        """Apply the converters and the text factory to a row that `tagged` returned."""
        return tuple(
            [
                _program(text_factory if v[0] is None else self.converters[v[0]], v[1]) if type(v) is tuple else v
                for v in row
            ]
        )
