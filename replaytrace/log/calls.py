"""Calls and exceptions. A call may end many chunks after it began."""

from __future__ import annotations

import bisect
import collections
import functools
import threading
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any

from replaytrace.log._decoder import CallReader, Malformed, type_name, unpack_integers
from replaytrace.log.chunks import Chunk, DamagedError
from replaytrace.log.model import Call, Raised
from replaytrace.log.steps import CALL, RETURN, UNWIND, Spans, StepLog
from replaytrace.log.values import message_of, to_value

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_ENDED = (RETURN, UNWIND)


class Clock:
    """The time at which steps began, in milliseconds since the start."""

    def __init__(self, chunks: list[Chunk], report: Callable[[str], None]) -> None:
        parts = []
        for chunk in chunks:
            try:
                parts.append(unpack_integers(chunk.payload()))
            except (Malformed, DamagedError):
                report(DamagedError(chunk.where, "its times cannot be read").problem)
                break
        data = bytes(16) + b"".join(parts)
        pairs = memoryview(data[: len(data) // 16 * 16]).cast("q")
        self._steps, self._millis = pairs[::2], pairs[1::2]

    def at(self, step: int) -> int:
        """Return the time at which a step began."""
        return self._millis[bisect.bisect_right(self._steps, step, 1) - 1]

    @functools.cached_property
    def _columns(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        import numpy as np

        return np.array(self._steps[1:]), np.array(self._millis)

    def durations(self, calls: Spans) -> NDArray[np.int64]:
        """Return how many milliseconds each call took."""
        import numpy as np

        steps, millis = self._columns
        began, ended = steps.searchsorted(calls.call, "right"), steps.searchsorted(calls.last + 1, "right")
        return np.asarray(millis[ended] - millis[began])


class Calls:
    """Finds the calls of a process, with their arguments, results and exceptions."""

    def __init__(self, steps: StepLog, clock: Clock) -> None:
        self._steps, self.clock = steps, clock
        self._lock = threading.Lock()
        self._later: dict[int, tuple[int, int]] = {}  # The latest that is known of calls which outlast their chunk.
        self._searched: set[int] = set()

    def begun_in(self, index: int, wanted: Callable[[Spans], NDArray[np.bool_]] | None = None) -> Spans:
        """The calls that began in a chunk, each with its last step and how it closed."""
        import numpy as np

        spans = self._steps.spans(index)
        rows = (spans.opened == CALL) & (spans.call < self._steps.count)
        chosen = np.flatnonzero(rows if wanted is None else rows & wanted(spans))
        calls = Spans(*(column[chosen] for column in spans))
        unfinished = np.flatnonzero((calls.closed != RETURN) & (calls.closed != UNWIND))
        if len(unfinished):
            ids, latest = _latest(spans)
            found = latest[ids.searchsorted(calls.call[unfinished])]
            calls.last[unfinished], calls.closed[unfinished] = spans.last[found], spans.closed[found]
        return calls

    def finish(self, calls: Spans, index: int) -> None:
        """Look through later chunks for the ends of the calls that are still open."""
        rows = ((calls.closed != RETURN) & (calls.closed != UNWIND)).nonzero()[0].tolist()
        ids = calls.call[rows].tolist()
        waiting = list(ids)
        with self._lock:
            for later in range(index + 1, len(self._steps.chunks)):
                while waiting and self._later.get(waiting[-1], (0, 0))[1] in _ENDED:
                    waiting.pop()
                if not waiting or not self._search(later):
                    break
        for row, id in zip(rows, ids, strict=True):
            if id in self._later:
                calls.last[row], calls.closed[row] = self._later[id]

    def _search(self, index: int) -> bool:
        if index not in self._searched:
            first = self._steps.boundaries[index]
            if not list(self._steps.readable(first, first + 1)):
                return False
            spans = self._steps.spans(index)
            begun_before = (spans.call < first).nonzero()[0]
            older = Spans(*(column[begun_before] for column in spans))
            ids, rows = _latest(older)
            for id, last, closed in zip(
                ids.tolist(), older.last[rows].tolist(), older.closed[rows].tolist(), strict=True
            ):
                if last >= self._later.get(id, (-1, 0))[0]:
                    self._later[id] = last, closed
            self._searched.add(index)
        return True

    def _ending_later(self, calls: Spans, index: int) -> dict[int, set[int]]:
        """The calls that end in a later chunk than they began in, by that chunk."""
        found = collections.defaultdict(set)
        rows = (calls.last >= self._steps.boundaries[index + 1]) & ((calls.closed == RETURN) | (calls.closed == UNWIND))
        for id, last in zip(calls.call[rows].tolist(), calls.last[rows].tolist(), strict=True):
            found[self._steps.chunk_of(min(last, self._steps.count - 1))].add(id)
        return found

    def as_text(self, text_limit: int) -> Iterator[tuple[Spans, list[str | None], list[str | None]]]:
        """Every call with its arguments and its result, a chunk at a time."""
        # Nearly every chunk has a call that ends in the next one, which is then read once for both.
        read = functools.lru_cache(2)(lambda index: self._read(index, None, text_limit))
        for index in self._steps.readable(self._steps.first):
            calls = self.begun_in(index)
            if not len(calls.call):
                continue
            self.finish(calls, index)
            reader, size = read(index), len(calls.call)
            arguments, results = (
                column[:size] + [None] * (size - len(column))
                for column in (reader.argument_column, reader.result_column)
            )
            for later, ids in self._ending_later(calls, index).items():
                found = (read(later) if later == index + 1 else self._read(later, ids, text_limit)).results
                for id, row in zip(ids, calls.call.searchsorted(list(ids), "right").tolist(), strict=True):
                    results[row - 1] = found.get(id)
            yield calls, arguments, results

    def _read(self, index: int, ids: Collection[int] | None, text_limit: int = 0) -> CallReader:
        reader = CallReader(self._steps.definitions, ids, text_limit)
        try:
            with self._steps.reading(index) as payload:
                reader.load(payload, self._steps.boundaries[index])
                reader.run()
        except DamagedError as error:
            self._steps.report(error.problem)
        return reader

    def between(self, start: int, stop: int | None, codes: list[int] | None, parent: int | None) -> Iterator[Call]:
        """Yield the calls that began in a range of steps, optionally only those of some codes or of one parent."""
        import numpy as np

        def wanted(spans: Spans) -> NDArray[np.bool_]:
            rows = (spans.call >= start) & (spans.call < (self._steps.count if stop is None else stop))
            if codes is not None:
                rows &= np.isin(spans.code, codes)
            return rows if parent is None else rows & (spans.parent == parent)

        size = 128  # Batches grow, so that a page comes quickly and the whole does not decode a chunk too often.
        for index in self._steps.readable(max(start, parent or 0), stop):
            calls, done = self.begun_in(index, wanted), 0
            while done < len(calls.call):
                yield from self._whole(Spans(*(column[done : done + size] for column in calls)), index)
                done, size = done + size, min(size * 4, 16384)
            if parent is not None and self._steps.ends_in(index, parent):
                return

    def _whole(self, calls: Spans, index: int) -> Iterator[Call]:
        self.finish(calls, index)
        reader = self._read(index, set(calls.call.tolist()))
        arguments, results = reader.arguments, reader.results
        for later, ids in self._ending_later(calls, index).items():
            results.update(self._read(later, ids).results)
        columns = (column.tolist() for column in (*calls, self.clock.durations(calls)))
        for id, parent, code, thread, depth, _, last, closed, duration in zip(*columns, strict=True):
            yield Call(
                id,
                parent if parent >= 0 else None,
                self._steps.definitions.codes[code],
                thread,
                depth,
                last,
                closed == RETURN if closed in _ENDED else None,
                duration,
                {name: to_value(value) for name, value in arguments.get(id, {}).items()},
                to_value(results[id]) if id in results else None,
            )

    def raised(
        self, start: int, stop: int | None, backwards: bool, fatal: dict[int, tuple[str, str]]
    ) -> Iterator[Raised]:
        """`fatal` has the type and message of each exception that nothing handled, by its origin."""
        for index in self._steps.readable(start, stop, backwards):
            if not self._steps.summaries[index].raises:
                continue
            found = self._read(index, ()).raises
            exit_step = self._exit_step(index, found)
            for step, call, code, line, exception in reversed(found) if backwards else found:
                if start <= step and (stop is None or step < stop):
                    kind, message = type_name(exception), message_of(exception)
                    handled = step not in fatal and step != exit_step
                    if step in fatal and fatal[step][0].rpartition(".")[2] == kind:
                        message = fatal[step][1]
                    yield Raised(step, call, code.file, line, code.function, kind, message, handled)

    def _exit_step(self, index: int, raises: list[tuple[Any, ...]]) -> int | None:
        """The SystemExit that left the outermost frame. It has no traceback, and so no annotation."""
        step = max((found[0] for found in raises if type_name(found[-1]) == "SystemExit"), default=None)
        if step is None:
            return None
        spans = self._steps.spans(index)
        return step if ((spans.depth == 1) & (spans.closed == UNWIND) & (spans.last >= step)).any() else None


def _latest(spans: Spans) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    """The calls in order of id, and the row of each one's last span."""
    import numpy as np

    ids, rows = np.unique(spans.call[::-1], return_index=True)
    return ids, len(spans.call) - 1 - rows
