"""Values on their way to and from SQLite.

Adapters, converters and factories are the program's code, and must run in a replay too. So the library is given
values that are already adapted, and is asked for values that are not yet converted.
"""

from __future__ import annotations

from replaytrace.runtime import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PLAIN = (int, float, str, bytes, type(None))
_program = _native.call_program


def plain(value: Any) -> Any:
    """A value as SQLite would store it. One that it would refuse becomes a tuple holding its type's name."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, int):
        return int.__index__(value)
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, str):
        return str.__str__(value)
    try:
        return bytes(memoryview(value))
    except TypeError:
        module = type(value).__module__
        # The library's message has the name that C gives the type.
        in_c = module != "builtins" and type(value).__flags__ & 0x100
        return (f"{module}.{type(value).__name__}" if in_c else type(value).__name__,)


def bindable(value: Any) -> Any:
    return type(value[0], (), {})() if type(value) is tuple else value


def bindable_parameters(parameters: Any) -> Any:
    if type(parameters) is dict:
        return {name: bindable(value) for name, value in parameters.items()}
    return None if parameters is None else [bindable(value) for value in parameters]


def _placeholders(sql: str) -> list[str]:
    names = []
    for part in sql.replace("@", ":").replace("$", ":").split(":")[1:]:
        length = next((at for at, letter in enumerate(part) if not (letter.isalnum() or letter == "_")), len(part))
        names.append(part[:length])
    return names


class Values:
    def __init__(self, module: Any) -> None:
        self.adapt, self.adapters, self.protocol = module.adapt, module.adapters, module.PrepareProtocol
        # The library keeps the table that it made, and finds in it only converters that tag the value.
        self.taggers = module.converters
        self.converters = module.converters = dict(self.taggers)

    def _adapted(self, value: Any) -> Any:
        if type(value) in _PLAIN and (type(value), self.protocol) not in self.adapters:
            return value
        return plain(_program(self.adapt, value, self.protocol, value))

    def parameters(self, sql: Any, given: Any) -> Any:
        """A tuple or a dict of plain values; None if the library would refuse them as a whole."""
        if type(given) in (tuple, list):
            return tuple([self._adapted(value) for value in given])
        if isinstance(given, dict):
            found = {}
            for name in _placeholders(sql):
                try:
                    value = _program(given.__getitem__, name)
                except LookupError:
                    continue
                found[name] = self._adapted(value)
            return found
        if not (hasattr(type(given), "__getitem__") and hasattr(type(given), "__len__")):
            return None
        return tuple([self._adapted(_program(given.__getitem__, at)) for at in range(_program(len, given))])

    def before_execute(self) -> None:
        if self.taggers.keys() != self.converters.keys():
            self.taggers.clear()
            bind: Any = type(self.before_execute)
            self.taggers.update({name: bind(slice, name) for name in self.converters})

    @staticmethod
    def tagged(row: tuple[Any, ...]) -> tuple[Any, ...]:
        """What is still to be converted becomes a pair: the converter's name, or None for text, and the bytes."""
        return tuple(
            [(v.start, v.stop) if type(v) is slice else (None, bytes(v)) if type(v) is bytearray else v for v in row]
        )

    def converted(self, row: tuple[Any, ...], text_factory: Any) -> tuple[Any, ...]:
        return tuple(
            [
                _program(text_factory if v[0] is None else self.converters[v[0]], v[1]) if type(v) is tuple else v
                for v in row
            ]
        )
