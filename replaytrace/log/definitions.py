"""The code objects, blocks, types and names that a log's steps refer to by id."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from replaytrace.log._decoder import Malformed, Style, unpack_all
from replaytrace.log.chunks import Chunk, DamagedError
from replaytrace.log.model import Block, Code, Type
from replaytrace.log.reprs import style_for

_LIMIT = 1 << 31


class Definitions:
    """As many as can be read; `problem` says why the rest cannot."""

    def __init__(self, chunks: Iterable[Chunk], source_name: Callable[[int, str, str], str]) -> None:
        self._source_name = source_name
        self.codes: list[Code] = []
        self.blocks: list[Block] = []
        self.types: list[Type] = []
        self.styles: list[Style] = []
        self.names: list[str] = []
        self.problem: str | None = None
        for chunk in chunks:
            try:
                for definition in unpack_all(chunk.payload()):
                    self._add(definition)
            except Malformed as error:
                self.problem = DamagedError(chunk.where, error).problem
                break
            except DamagedError as error:
                self.problem = error.problem
                break

    def _add(self, definition: Any) -> None:
        match definition:
            case (1, id, int(code), start, end, flags, line, last, tuple(hits), tuple(stores), tuple(mutations)) if (
                id == len(self.blocks)
                and 0 <= code < len(self.codes)
                and _numbers((id, start, end, flags, line, last, *hits, *stores, *mutations[1::2]))
                and _texts(mutations[::2])
            ):
                pairs = _pairs(hits), _pairs(stores), _pairs(mutations)
                self.blocks.append(Block(id, self.codes[code], start, end, flags, line, last, *pairs))
            case (0, id, str(file), str(function), line, flags, count, tuple(slots)) if (
                id == len(self.codes) and _numbers((id, line, flags, count)) and _texts(slots) and count <= len(slots)
            ):
                self.codes.append(Code(id, self._source_name(id, file, function), function, line, flags, count, slots))
            case (2, int(id), str(module), str(name), str(shape), tuple(fields)) if id == len(self.types) and _texts(
                fields
            ):
                self.types.append(Type(id, module, name, shape, fields))
                self.styles.append(style_for(self.types[-1]))
            case (3, int(id), str(text)) if id == len(self.names):
                self.names.append(text)
            case _:
                raise Malformed("a definition has the wrong form")


def _numbers(values: tuple[Any, ...]) -> bool:
    return set(map(type, values)) == {int} and min(values) > -_LIMIT and max(values) < _LIMIT


def _texts(values: tuple[Any, ...]) -> bool:
    return set(map(type, values)) <= {str}


def _pairs(flat: tuple[Any, ...]) -> tuple[tuple[Any, int], ...]:
    return tuple(zip(flat[::2], flat[1::2], strict=False)) if flat else ()
