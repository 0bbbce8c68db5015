"""Puts an edit of the source into a running program."""

from __future__ import annotations

import gc

from replaytrace.runtime.core import session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import CodeType, FunctionType
    from typing import Any

    from replaytrace.wire.actions import Edit, Unit

# The bits of co_flags that `from __future__ import ...` sets.
_FUTURE_FLAGS = 0x1FE0000

swapped: dict[int, CodeType] = {}
"""The edited code objects of this process, by id."""


class Editor:
    """`files` holds path, text and encoding. A unit is one outermost function, which can be compiled alone."""

    def __init__(self, files: list[tuple[str, str, str]], units: list[Unit]) -> None:
        self._files = files
        self._units = units
        self._living: dict[int, list[tuple[FunctionType, int]]] = {}
        paths = {files[unit["file"]][0] for unit in units}
        function = type(_nested)
        everything = gc.get_objects() if units else []
        self._functions: list[Any] = [f for f in everything if type(f) is function and f.__code__.co_filename in paths]

    def prepare(self, edit: Edit | None) -> Callable[[], None] | None:
        """What a child must call to make the edit; None if it cannot be made."""
        if edit is None:
            return lambda: None
        path, text, encoding = self._files[edit["file"]]
        try:
            if edit["unit"] is not None:
                return self._swap(edit, edit["unit"])
            data = (text[: edit["start"]] + edit["text"] + text[edit["end"] :]).encode(encoding)
        except (SyntaxError, ValueError):
            return None
        return lambda: session.replaced_sources.update({path: data})

    def _swap(self, edit: Edit, number: int) -> Callable[[], None] | None:
        """The file has been loaded already, so its functions get new code."""
        unit = self._units[number]
        if number not in self._living:
            self._living[number] = self._find(unit)
        living = self._living[number]
        if not living:
            return None
        codes = self._compile(unit, edit["start"], edit["end"], edit["text"], living[0][0].__code__.co_flags)
        pairs = [
            (function, codes[index])
            for function, index in living
            if index < len(codes) and _interchangeable(function.__code__, codes[index])
        ]

        def swap() -> None:
            swapped.update({id(code): code for code in codes})
            for function, code in pairs:
                function.__code__ = code

        return swap if pairs else None

    def _find(self, unit: Unit) -> list[tuple[FunctionType, int]]:
        """The functions that were made from the unit's code, closures included, with the place of their code."""
        path = self._files[unit["file"]][0]
        places = [(c.co_qualname, c.co_firstlineno) for c in self._compile(unit, unit["start"], unit["start"], "", 0)]
        found = []
        for function in self._functions:
            code = function.__code__
            place = code.co_qualname, code.co_firstlineno
            if code.co_filename == path and places.count(place) == 1:
                found.append((function, places.index(place)))
        return found

    def _compile(self, unit: Unit, start: int, end: int, new: str, flags: int) -> list[CodeType]:
        path, text, _ = self._files[unit["file"]]
        source = unit["header"] + text[unit["start"] : start] + new + text[end : unit["end"]]
        return list(_nested(compile(source, path, "exec", flags & _FUTURE_FLAGS, dont_inherit=True)))


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if type(constant) is type(code):
            yield constant
            yield from _nested(constant)


def _interchangeable(old: CodeType, new: CodeType) -> bool:
    return old.co_qualname == new.co_qualname and old.co_freevars == new.co_freevars
