"""A recording as a series of runs of statements, which can be searched backwards."""

import ast
import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from replaytrace.analysis.why.facts import Facts, Module
from replaytrace.analysis.why.syntax import Source, Statement
from replaytrace.log._decoder import Summary
from replaytrace.log.model import BRANCHES, ITERATES, RESUMABLE, Block, Code, Moment, Steps
from replaytrace.log.moments import by_step
from replaytrace.log.trace import Trace

type Mask = NDArray[np.bool_]
"""Says of each block whether it is wanted."""


# Work is counted in bytes decoded. These take as long: rebuilding a frame of the stack, and one search of the steps.
_BYTES_PER_FRAME, _BYTES_PER_SEARCH = 150, 2000


class OutOfWorkError(Exception):
    """A search has decoded as much of the log as it may."""


class Place(NamedTuple):
    """A step, and the number of a statement within its block."""

    step: int
    index_: int


@dataclass(frozen=True)
class Run:
    """One run of one statement. Calls and branches inside it spread it over several steps."""

    statement: Statement
    start: Place
    end: Place
    call: int
    code: Code = field(compare=False)
    module: Module = field(compare=False)

    @property
    def facts(self) -> Facts:
        return self.module.facts(self.statement)

    @property
    def anonymous(self) -> bool:
        """It runs in the frame of a lambda or a generator expression."""
        return self.code.function.endswith(("<lambda>", "<genexpr>"))


class Runs:
    """A search passes over a chunk that has been read before, unless its summary says that it may hold a match."""

    def __init__(self, trace: Trace, check: Callable[[], None] = lambda: None) -> None:
        self.trace = trace
        self.check = check
        """Called between pieces of work; it raises to end them."""
        self.allowance = math.inf
        """How much more work may be done, in bytes decoded. Unlike a time limit, it gives the same answer each time."""
        self._modules: dict[str, Module | None] = {}
        self._sequences: dict[int, list[Statement]] = {}
        self._blocks_of: dict[Statement, list[int]] = {}
        self._summaries = trace.step_log.summaries
        self._by_file: dict[str, list[Block]] = {}
        for block in trace.blocks:
            self._by_file.setdefault(block.code.file, []).append(block)
        self._source_bytes = cache(trace.source_bytes)
        self.columns = lru_cache(maxsize=48)(self._columns)
        self.mask = lru_cache(maxsize=512)(self._mask)
        self._others = lru_cache(maxsize=512)(self._mask_of_others)

    def module(self, file: str) -> Module | None:
        """None if the recording has no source for it that parses."""
        if file not in self._modules:
            try:
                data = self._source_bytes(file)
                module = None if data is None else Module(Source(file, data))
            except (SyntaxError, ValueError, RecursionError):
                module = None
            self._modules[file] = module
            for block in self._by_file.get(file, []) if module else []:
                assert module is not None
                self._sequences[block.id] = sequence = _statements_of(block, module.source)
                for statement in set(sequence):
                    self._blocks_of.setdefault(statement, []).append(block.id)
        return self._modules[file]

    def modules(self, mentioning: str = "") -> Iterator[Module]:
        """Yield the recorded modules whose source can be parsed, without parsing those that lack a text."""
        wanted = mentioning.encode() if mentioning.isascii() else b""
        files = (file for file in self._by_file if not wanted or wanted in (self._source_bytes(file) or b""))
        return (module for file in files if (module := self.module(file)))

    def modules_between(self, first: int, last: int) -> list[Module]:
        """Return the modules whose code ran in a range of steps."""
        blocks = (block for part in self.trace.scan(first, last + 1) for block in np.unique(part.block).tolist())
        files = dict.fromkeys(self.trace.blocks[block].code.file for block in blocks)
        return [module for file in files if (module := self.module(file))]

    def charge(self, step: int) -> None:
        """Take the cost of rebuilding the variables at a step from the allowance."""
        self.check()
        chunk = self.trace.step_log.chunks[self.chunk_of(step)]
        share = (step - chunk.first_step) / (chunk.end_step - chunk.first_step)
        self._spend(chunk.size * share + _BYTES_PER_FRAME * self.at(step)[2])

    def _spend(self, work: float) -> None:
        if self.allowance < 0:
            raise OutOfWorkError
        self.allowance -= work

    def sequence(self, block: Block) -> list[Statement]:
        """Return the statements that a block runs, in order."""
        self.module(block.code.file)
        return self._sequences.get(block.id, [])

    def blocks_of(self, statement: Statement) -> list[int]:
        """Return the ids of the blocks that run a statement."""
        return self._blocks_of.get(statement, [])

    def _mask(self, statements: frozenset[Statement]) -> Mask:
        return self.mask_of(block for statement in statements for block in self.blocks_of(statement))

    def mask_of(self, blocks: Iterable[int]) -> Mask:
        """Return an array, indexed by block id, that is true for these blocks."""
        mask = np.zeros(len(self.trace.blocks), np.bool_)
        mask[list(blocks)] = True
        return mask

    def _mask_of_others(self, statements: frozenset[Statement]) -> Mask:
        inside = (b for s in statements for b in self.blocks_of(s) if statements.issuperset(self._sequences[b]))
        return ~self.mask_of(inside)

    def chunk_of(self, step: int) -> int:
        """Return the index of the log's chunk that holds a step."""
        return min(bisect.bisect_right(self.trace.boundaries, step), len(self.trace.boundaries) - 1) - 1

    def _columns(self, chunk: int) -> Steps:
        self.check()
        return self.trace.step_log.columns(chunk)

    def _summary(self, chunk: int) -> Summary:
        if chunk not in self._summaries:
            self.columns(chunk)
        return self._summaries[chunk]

    def at(self, step: int) -> tuple[Block, int, int, int]:
        """The block, call, depth and thread of a step."""
        steps = self.columns(self.chunk_of(step))
        row = step - steps.first
        return self.trace.blocks[steps.block[row]], int(steps.call[row]), int(steps.depth[row]), int(steps.thread[row])

    def matching(
        self,
        start: int,
        stop: int,
        blocks: Mask | None = None,
        call: int | None = None,
        above: tuple[int, int] | None = None,
        backwards: bool = True,
    ) -> Iterator[NDArray[np.intp]]:
        """The steps of a range that meet the conditions, in ascending batches. `above` is a depth and a thread."""
        start, stop = max(start, call or 0), min(stop, self.trace.steps)
        self._spend(_BYTES_PER_SEARCH)
        # What is sought is usually near, so the batches begin small.
        width = 256
        mask, ends = None if blocks is None else blocks.tobytes(), self.trace.boundaries
        for chunk in self.trace.step_log.indexes(start, stop)[:: -1 if backwards else 1]:
            summary = self._summary(chunk)
            if (above and summary.shallowest >= above[0]) or not summary.tally(mask, call):
                continue
            steps = self.columns(chunk)
            first, last = max(start, ends[chunk]), min(stop, ends[chunk + 1])
            while first < last:
                low, high = (max(first, last - width), last) if backwards else (first, min(last, first + width))
                width *= 8 if width < 1 << 30 else 1
                rows = slice(low - steps.first, high - steps.first)
                wanted = np.ones(high - low, np.bool_) if blocks is None else blocks[steps.block[rows]]
                if call is not None:
                    wanted &= steps.call[rows] == call
                if above:
                    wanted &= (steps.depth[rows] < above[0]) & (steps.thread[rows] == above[1])
                if len(found := np.flatnonzero(wanted)):
                    yield found + low
                first, last = (first, low) if backwards else (high, last)

    def places(
        self, statements: frozenset[Statement], before: Place, call: int | None, floor: int = 0, others: bool = False
    ) -> Iterator[Place]:
        """Where these statements ran (or, with `others`, any but these), the newest first."""
        if not statements:
            return
        mask = self._others(statements) if others else self.mask(statements)
        for batch in self.matching(floor, before.step + 1, mask, call):
            for step in map(int, batch[::-1]):
                sequence = self.sequence(self.at(step)[0])
                for index in reversed(
                    range(min(before.index_, len(sequence)) if step == before.step else len(sequence))
                ):
                    if (sequence[index] in statements) != others:
                        yield Place(step, index)

    def last(self, statements: frozenset[Statement], before: Place, call: int | None, floor: int = 0) -> Run | None:
        """Return the latest run of any of these statements before a place, within `call` if one is given."""
        place = next(self.places(statements, before, call, floor), None)
        return self.run(place) if place else None

    def statement_at(self, place: Place) -> Statement:
        """Return the statement that ran at a place."""
        return self.sequence(self.at(place.step)[0])[place.index_]

    def following(self, place: Place, call: int, skipping: frozenset[Statement] = frozenset()) -> Place | None:
        """The next place in the same frame, apart from those of some statements."""
        mask = self._others(skipping) if skipping else None
        block, _, depth, thread = self.at(max(place.step, call))
        for chunk in range(self.chunk_of(place.step), len(self.trace.boundaries) - 1):
            low, high = max(place.step, self.trace.boundaries[chunk]), self.trace.boundaries[chunk + 1]
            for step in (int(s) for batch in self.matching(low, high, mask, call, backwards=False) for s in batch):
                sequence = self.sequence(self.at(step)[0])
                for index in range(place.index_ + 1 if step == place.step else 0, len(sequence)):
                    if sequence[index] not in skipping:
                        return Place(step, index)
            if not block.code.flags & RESUMABLE and self._has_left(chunk, low, call, depth, thread):
                break
        return None

    def _has_left(self, chunk: int, step: int, call: int, depth: int, thread: int) -> bool:
        if self._summary(chunk).shallowest > depth:
            return False
        steps = self.columns(chunk)
        rows = slice(step - steps.first, None)
        return bool(((steps.depth[rows] <= depth) & (steps.thread[rows] == thread) & (steps.call[rows] != call)).any())

    def total(self, start: int, stop: int, blocks: Mask, call: int | None) -> int:
        """How many steps of a range match."""
        start, found, mask, ends = max(start, call or 0), 0, blocks.tobytes(), self.trace.boundaries
        for chunk in self.trace.step_log.indexes(start, stop):
            low, high = ends[chunk], ends[chunk + 1]
            known = self._summary(chunk).tally(mask, call) if start <= low and high <= stop else -1
            found += (
                known if known >= 0 else sum(map(len, self.matching(max(start, low), min(stop, high), blocks, call)))
            )
        return found

    def run(self, end: Place) -> Run:
        """The run that reaches up to this place."""
        block, call, _, _ = self.at(end.step)
        statement, module = self.statement_at(end), self.module(block.code.file)
        assert module is not None
        start = end
        if end.index_ == 0 and not block.code.function.endswith("<genexpr>"):
            other = next(self.places(frozenset({statement}), end, call, others=True), None)
            start = min(end, self.following(other or Place(call, -1), call) or end)
        return Run(statement, start, end, call, block.code, module)

    def whole(self, start: Place) -> Run:
        """The run that begins at this place."""
        call = self.at(start.step)[1]
        own = frozenset({self.statement_at(start)})
        after = self.following(start, call, own)
        return self.last(own, after, call) or self.run(start) if after else self.run(start)

    def ends_in_call(self, place: Place) -> bool:
        """Whether the statement at that place goes on after a recorded call."""
        block, _, depth, _ = self.at(place.step)
        last = place.index_ == len(self.sequence(block)) - 1
        return last and place.step + 1 < self.trace.steps and self.at(place.step + 1)[2] > depth

    def count(self, run: Run) -> int:
        """How often the statement had begun, up to this run."""
        blocks = (self.trace.blocks[block] for block in self.blocks_of(run.statement))
        mask = self.mask_of(b.id for b in blocks if any(line == run.statement.line for _, line in b.hits))
        return self.total(0, run.end.step + 1, mask, None)

    def with_source(self, step: int) -> int:
        """That step; or, if it runs generated code such as `eval`'s, the one that called it."""
        block, _, depth, thread = self.at(step)
        if self.sequence(block):
            return step
        caller = next((int(batch[-1]) for batch in self.matching(0, step, above=(depth, thread))), None)
        return step if caller is None else self.with_source(caller)

    def last_of_step(self, step: int) -> Run | None:
        """Return the run of a step's last statement, if the step has any."""
        sequence = self.sequence(self.at(step)[0])
        return self.run(Place(step, len(sequence) - 1)) if sequence else None

    def place_of(self, moment: Moment) -> Place:
        """Of the statement that is about to run; past the last one if the moment is after the step."""
        block = self.at(moment.step)[0]
        if moment.after:
            return Place(moment.step, len(self.sequence(block)))
        module = self.module(block.code.file)
        offsets = [offset for offset, _ in block.hits]
        if not module or moment.offset not in offsets:
            return Place(moment.step, 0)
        return Place(moment.step, _index_of_hit(block, module.source, offsets.index(moment.offset)))

    def moment_of(self, place: Place) -> Moment | None:
        """Just before the line of that place begins to run, if it begins there."""
        block = self.at(place.step)[0]
        module = self.module(block.code.file)
        for number, (offset, _) in enumerate(block.hits if module else ()):
            assert module is not None
            if _index_of_hit(block, module.source, number) == place.index_:
                return Moment(place.step, offset)
        return None

    def moment_text(self, run: Run) -> str:
        """Return the `--at` text for the moment just before a run."""
        if moment := self.moment_of(run.start):
            return by_step(self.trace, moment)
        return self.at(run.start.step)[0].moment(run.start.step, run.statement.line)


def _lines_of(block: Block) -> list[int]:
    lines = [line for _, line in block.hits]
    return lines if block.hits and (block.hits[0][0] == block.start or lines[0] == block.line) else [block.line, *lines]


def _statements_of(block: Block, source: Source, lines: list[int] | None = None) -> list[Statement]:
    every = _lines_of(block)
    found: list[Statement] = []
    for number, line in enumerate(every if lines is None else lines):
        statements = source.at(line)
        if len(statements) > 1 and statements[0].children:
            # A header and its body on one line: the block's ends tell which of them it holds.
            header = statements[0]
            if isinstance(header.node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                inside = block.code.function.rpartition(".")[2] == header.node.name
                statements = statements[1:] if inside else [header]
            elif number == len(every) - 1 and block.flags & (BRANCHES | ITERATES) and (block.hits or number):
                statements = [header]
            elif number == 0 and len(every) > len(block.hits) and isinstance(header.node, ast.If | ast.While):
                statements = [header] if len(every) == 1 and block.flags & BRANCHES else statements[1:]
        found += statements
    return [statement for statement, _ in itertools.groupby(found)]


def _index_of_hit(block: Block, source: Source, number: int) -> int:
    lines = _lines_of(block)
    count = len(lines) - len(block.hits) + number
    before = _statements_of(block, source, lines[:count])
    return len(before) - (bool(before) and source.at(lines[count])[:1] == before[-1:])
