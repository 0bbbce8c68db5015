"""Naming the functions and blocks of two runs in common terms, so that they can be compared as integers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from replaytrace.engine.lines import LineMap
from replaytrace.log.model import BRANCHES, CONTINUES, ITERATES, Block, Code
from replaytrace.log.trace import Trace


@dataclass(frozen=True)
class BlockKeys:
    """Columns by block id. Equal keys mean the same place in both runs."""

    function: NDArray[np.int64]
    start: NDArray[np.int64]
    end: NDArray[np.int64]
    end_offset: NDArray[np.int64]
    flags: NDArray[np.int64]
    identity: NDArray[np.int64]
    """All of the above in one number."""


class Vocabulary:
    """Side 0 is the first run and side 1 the second. Common terms use the second run's files and lines."""

    def __init__(self, a: Trace, b: Trace) -> None:
        self.traces = (a, b)
        self._numbers: dict[Hashable, int] = {}
        self._files = _pair_files(a, b)
        self._maps = {
            old: LineMap(a.source(old), b.source(new))
            for old, new in self._files.items()
            if a.sources.get(old) != b.sources.get(new)
        }
        self._origins = {new: old for old, new in self._files.items()}
        self._back = {self._files[old]: LineMap(b.source(self._files[old]), a.source(old)) for old in self._maps}
        self._ambiguous = {
            name
            for side, trace in enumerate(self.traces)
            for name, count in Counter(
                name for name, _ in {((self.file(side, c.file), c.function), c.first_line) for c in trace.codes}
            ).items()
            if count > 1
        }
        # Offsets mean nothing across an edit, or across Python versions, and there lines have to do.
        self._coarse = _version(a) != _version(b)
        self._cut_alike = (a.meta.get("detail") == "lines") == (b.meta.get("detail") == "lines")
        self._edited = self._edited_functions()
        self.blocks = (self._block_keys(0), self._block_keys(1))

    def number(self, term: Hashable) -> int:
        """Return the integer that stands for a term in both runs."""
        return self._numbers.setdefault(term, len(self._numbers))

    def file(self, side: int, file: str) -> str:
        return file if side else self._files.get(file, file)

    def line(self, side: int, file: str, line: int) -> int:
        """A deleted line gets a number that the second run lacks."""
        return line if side or file not in self._maps else self._maps[file].follow(line) or -line

    def counterpart(self, side: int, file: str, line: int) -> int | None:
        """The other run's number for a line, if it has the line."""
        maps = self._back if side else self._maps
        return maps[file].follow(line) if file in maps else line

    def function(self, side: int, code: Code) -> int:
        """Return the integer that stands for a function in both runs."""
        name = (self.file(side, code.file), code.function)
        return self.number((name, self.line(side, code.file, code.first_line) if name in self._ambiguous else 0))

    def cut_differently(self, side: int, code: Code) -> bool:
        """Whether the two runs may divide the same lines of this function into different blocks."""
        return self._coarse or not self._cut_alike or self.function(side, code) in self._edited

    def _edited_functions(self) -> set[int]:
        """Those with a change between their first line and the last that ran, in either run."""
        edited = set()
        for side, maps in enumerate((self._maps, self._back)):
            trace, other = self.traces[side], self.traces[1 - side]
            last: dict[Code, int] = {}
            for block in trace.blocks:
                if block.code.file in maps:
                    lines = (block.line, block.last_line, *(line for _, line in block.hits))
                    last[block.code] = max(last.get(block.code, 0), *lines)
            for code, end in last.items():
                twin = (self._origins if side else self._files)[code.file]
                begin = maps[code.file].kept(code.first_line) or 0
                here = trace.source(code.file)[code.first_line - 1 : end]
                if not begin or here != other.source(twin)[begin - 1 : begin - 1 + len(here)]:
                    edited.add(self.function(side, code))
        return edited

    def _block_keys(self, side: int) -> BlockKeys:
        rows = [self._keys(side, block) for block in self.traces[side].blocks]
        return BlockKeys(*np.array(rows, dtype=np.int64).reshape(-1, 6).T.copy())

    def _keys(self, side: int, block: Block) -> tuple[int, ...]:
        function = self.function(side, block.code)
        start, end = block.start, block.end
        if self._coarse or function in self._edited:
            start, end = (self.line(side, block.code.file, line) for line in (block.line, block.last_line))
        keys = (
            function,
            self.number((function, "start", start, block.flags & CONTINUES)),
            self.number((function, "end", end, block.flags & (BRANCHES | ITERATES))),
            block.end,
            block.flags,
        )
        return *keys, self.number(keys)


def _version(trace: Trace) -> list[str]:
    return str(trace.meta.get("python", "")).split(".")[:2]


def _pair_files(a: Trace, b: Trace) -> dict[str, str]:
    """Two runs may be in different folders, or be two scripts that are versions of one another."""
    files = [list(dict.fromkeys(code.file for code in trace.codes)) for trace in (a, b)]
    by_name = {b.short(file): file for file in files[1]} | {file: file for file in files[1]}
    pairs = {file: twin for file in files[0] if (twin := by_name.get(file) or by_name.get(a.short(file)))}
    left = [file for file in files[0] if file not in pairs]
    right = [file for file in files[1] if file not in pairs.values()]
    by_base = {file.rpartition("/")[2]: file for file in right}
    pairs |= {file: by_base.pop(base) for file in left if (base := file.rpartition("/")[2]) in by_base}
    if files[0] and files[1] and files[0][0] not in pairs and files[1][0] not in pairs.values():
        pairs[files[0][0]] = files[1][0]
    return pairs
