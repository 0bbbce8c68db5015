"""The steps stream, a chunk at a time: columns, searches and counts, in bounded memory."""

from __future__ import annotations

import bisect
import contextlib
import functools
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

from replaytrace.errors import ReplaytraceError
from replaytrace.log._decoder import Heap, Machine, Malformed, Scan, Summary
from replaytrace.log.chunks import Chunk, DamagedError
from replaytrace.log.definitions import Definitions
from replaytrace.log.model import Step, Steps, Value
from replaytrace.log.summaries import MIN_CHUNKS, SummaryCache
from replaytrace.log.values import to_value

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

LOCAL, LOCAL_DELTA, CALL, RETURN, YIELD, RESUME, UNWIND, RAISE, OBJECT, MUTATED = range(-1, -11, -1)
ATTRIBUTE, ITEM, AT, NAME, NAME_DELTA, SCOPE, THREAD, FRAME, RESTATE = range(-11, -20, -1)


class StepsNotKeptError(ReplaytraceError):
    """The moment may lie among steps that the log does not hold. A replay can supply them."""


class Spans(NamedTuple):
    """A row for each stretch of a call within a chunk, in the order they began."""

    call: NDArray[np.int64]
    parent: NDArray[np.int64]
    code: NDArray[np.int64]
    thread: NDArray[np.int64]
    depth: NDArray[np.int64]
    opened: NDArray[np.int64]
    """CALL, RESUME or FRAME."""
    last: NDArray[np.int64]
    closed: NDArray[np.int64]
    """RETURN, YIELD, UNWIND, or 0 if it outlasts the chunk."""


class Effects:
    """A row for each record of a chunk that changes something. Differences count as LOCAL and NAME.

    `target` is a slot, a namespace, an object id, the globals of a frame that is pushed, or the origin of a RAISE.
    `name` is a name id or an ITEM's integer key. `place` is the line of a NAME or RAISE, the index of a mutation in
    its block, or 1 for a LOCAL that is bound on entry. What does not apply is -1.
    """

    def __init__(self, steps: StepLog, index: int) -> None:
        import numpy as np

        self._steps, self._index = steps, index
        rows = np.frombuffer(steps.decode(index, effects=True).effects, np.int64).reshape(-1, 7)
        self.step, self.op, self.call, self.target, self.name, self.place, self._offset = rows.T.copy()

    def values(self, row: int) -> list[Value]:
        """The values in that record; none for a difference. Objects within them have only their ids."""
        with self._steps.reading(self._index) as payload:
            decoded = Heap(self._steps.definitions).record_at(payload, self._offset[row])[2]
        return [to_value(value) for value in decoded]


class StepLog:
    """The steps of one process, decoded a chunk at a time. `index` always means the number of a chunk."""

    def __init__(
        self,
        chunks: list[Chunk],
        definitions: Callable[[], Definitions],
        report: Callable[[str], None],
        is_final: bool,
        first: int,
    ) -> None:
        self.first = first
        """The first step that the log holds. Whatever needs an earlier one raises `StepsNotKeptError`."""
        self._definitions = definitions
        self.report = report
        self.chunks: list[Chunk] = []
        self.boundaries = [first]
        for chunk in chunks:
            if chunk.first_step != self.boundaries[-1] or chunk.end_step - chunk.first_step > chunk.size:
                report(DamagedError(chunk.where, "steps are missing or misnumbered").problem)
                break
            if chunk.end_step > chunk.first_step:
                self.chunks.append(chunk)
                self.boundaries.append(chunk.end_step)
        self.count = self.boundaries[-1]
        self._payload = functools.lru_cache(32)(Chunk.payload)
        self.decoded = functools.lru_cache(12)(self.decode)
        self.summaries: dict[int, Summary] = {}
        """Of the chunks that have been scanned. They are kept, so that a later search can pass a chunk by."""
        self._cache = SummaryCache() if is_final and len(self.chunks) >= MIN_CHUNKS else None

    @property
    def definitions(self) -> Definitions:
        return self._definitions()

    def chunk_of(self, step: int) -> int:
        """Return the index of the chunk that holds a step."""
        self._need(max(step, 0))
        return bisect.bisect_right(self.boundaries, step) - 1

    def _need(self, step: int) -> None:
        if step < self.first:
            raise StepsNotKeptError(
                f"That needs steps before {self.first:,}, and this recording holds only the newest. "
                "`replaytrace replay REC --detail blocks -o PATH` makes one with every step."
            )

    @contextlib.contextmanager
    def reading(self, index: int) -> Iterator[bytes]:
        """The payload. Whatever the decoder refuses meanwhile is reported as damage to this chunk."""
        try:
            yield self._payload(self.chunks[index])
        except Malformed as error:
            raise DamagedError(self.chunks[index].where, error) from None

    def decode(self, index: int, effects: bool = False) -> Scan:
        """Decode a chunk into columns. With `effects`, also list the records that change something."""
        first, end = self.boundaries[index : index + 2]
        with self.reading(index) as payload:
            scan = Scan(payload, first, end - first, len(self.definitions.blocks), len(self.definitions.codes), effects)
        if index not in self.summaries:
            self.summaries[index] = Summary(scan)
            if self._cache:
                self._cache.put(self.chunks[index], self.summaries[index])
        return scan

    def summary(self, index: int) -> Summary:
        """Return which blocks ran in a chunk, and how often."""
        if index not in self.summaries:
            if self._cache and (stored := self._cache.get(self.chunks[index], len(self.definitions.blocks))):
                self.summaries[index] = stored
            else:
                self.decoded(index)
        return self.summaries[index]

    def machine(self, index: int, step: int) -> Machine:
        """Return a Machine that has run a chunk up to the start of a step."""
        machine = Machine(self.definitions)
        with self.reading(index) as payload:
            machine.load(payload, self.boundaries[index])
            machine.run_to(step)
        return machine

    def indexes(self, start: int = 0, stop: int | None = None) -> range:
        """The chunks that hold the range."""
        start, stop = max(start, 0), self.count if stop is None else min(stop, self.count)
        return range(self.chunk_of(start), self.chunk_of(stop - 1) + 1) if start < stop else range(0)

    def readable(self, start: int = 0, stop: int | None = None, backwards: bool = False) -> Iterator[int]:
        """The same, up to the first that is damaged."""
        for index in self.indexes(max(start, self.first) if backwards else start, stop)[:: -1 if backwards else 1]:
            try:
                self.summary(index)
            except DamagedError as error:
                self.report(error.problem)
                return
            yield index
        if backwards and (stop is None or max(start, 0) < stop):
            self._need(max(start, 0))

    def step(self, step: int) -> Step:
        """Return the block, call and thread of a step."""
        index = self.chunk_of(step)
        scan, row = self.decoded(index), step - self.boundaries[index]
        block, depth, thread = (memoryview(column).cast("i")[row] for column in (scan.block, scan.depth, scan.thread))
        return Step(step, self.definitions.blocks[block], memoryview(scan.call).cast("q")[row], depth, thread)

    def columns(self, index: int, start: int = 0, stop: int | None = None) -> Steps:
        """Return the columns of a chunk, cut to a range of steps."""
        import numpy as np

        scan, first = self.decoded(index), self.boundaries[index]
        rows = slice(max(start - first, 0), None if stop is None else stop - first)
        return Steps(
            max(start, first),
            np.frombuffer(scan.block, np.int32)[rows],
            np.frombuffer(scan.call, np.int64)[rows],
            np.frombuffer(scan.depth, np.int32)[rows],
            np.frombuffer(scan.thread, np.int32)[rows],
        )

    def spans(self, index: int) -> Spans:
        """Return the stretches of calls within a chunk."""
        import numpy as np

        return Spans(*np.frombuffer(self.decoded(index).spans, np.int64).reshape(-1, 8).T)

    def counts(self, index: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The blocks that ran in a chunk, and how often."""
        import numpy as np

        rows = np.frombuffer(self.summary(index).counts(), np.int64).reshape(-1, 4)
        return rows[:, 0], rows[:, 1]

    def block_counts(self, stop: int | None) -> NDArray[np.int64]:
        """Return how often each block ran before step `stop`."""
        import numpy as np

        total = np.zeros(len(self.definitions.blocks), np.int64)
        for index in self.readable(0, stop):
            if stop is None or stop >= self.boundaries[index + 1]:
                blocks, counts = self.counts(index)
                total[blocks] += counts
            else:
                total += np.bincount(self.columns(index, 0, stop).block, minlength=len(total))
        return total

    def find(
        self,
        start: int,
        backwards: bool,
        blocks: Collection[int] | None,
        call_id: int | None,
        thread: int | None,
        max_depth: int | None,
    ) -> int | None:
        """Return the nearest step after (or before) `start` that meets every condition given."""
        import numpy as np

        low, high = (0, start) if backwards else (start + 1, self.count)
        low = max(low, call_id or 0)
        wanted = np.zeros(len(self.definitions.blocks), bool)
        wanted[list(blocks or ())] = True
        mask = None if blocks is None else wanted.tobytes()
        for index in self.readable(low, high, backwards):
            summary = self.summaries[index]
            if (max_depth is not None and summary.shallowest > max_depth) or not summary.tally(mask, call_id):
                continue
            columns = self.columns(index, low, high)
            found = wanted[columns.block] if blocks is not None else np.ones(len(columns.block), bool)
            if thread is not None:
                found &= columns.thread == thread
            if max_depth is not None:
                found &= columns.depth <= max_depth
            if call_id is not None:
                found &= columns.call == call_id
            if found.any():
                return columns.first + int(len(found) - 1 - found[::-1].argmax() if backwards else found.argmax())
            if call_id is not None and not backwards and self.ends_in(index, call_id):
                break
        return None

    def ends_in(self, index: int, call_id: int) -> bool:
        """Return whether a call returns or raises in a chunk."""
        spans = self.spans(index)
        return bool({RETURN, UNWIND} & set(spans.closed[spans.call == call_id].tolist()))

    def steps_of(self, call_id: int) -> Iterator[Step]:
        """Yield a call's own steps, without those of its callees."""
        for index in self.readable(call_id):
            columns = self.columns(index)
            for row in (columns.call == call_id).nonzero()[0].tolist():
                block = self.definitions.blocks[columns.block[row]]
                yield Step(columns.first + row, block, call_id, int(columns.depth[row]), int(columns.thread[row]))
            if self.ends_in(index, call_id):
                return
