"""Calls, exceptions, inputs and output as Chrome trace events, which ui.perfetto.dev opens."""

from __future__ import annotations

import json
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from replaytrace.analysis.export.mermaid import is_class_body
from replaytrace.log.model import RESUMABLE
from replaytrace.log.text import encodable, shorten
from replaytrace.log.trace import Trace
from replaytrace.masking import Masker
from replaytrace.wire.files import OUTPUT

DEFAULT_LIMIT = 200_000
WIDTH = 200

type Event = dict[str, Any]


def lines(trace: Trace, masker: Masker, limit: int | None, notices: list[str]) -> Iterator[str]:
    """Yield the lines of a JSON file in the Trace Event format, for every process."""
    yield '{"displayTimeUnit": "ms", "traceEvents": ['
    comma = ""
    for number, process in enumerate(trace.processes, 1):
        each = trace if process == trace.process else Trace(trace.folder, process)
        for event in _events(each, limit or DEFAULT_LIMIT, notices):
            details = masker.data(event.get("args", {}))
            event["args"] = {name: shorten(encodable(str(value)), WIDTH) for name, value in details.items()}
            yield comma + json.dumps({"pid": number, **event})
            comma = ","
    yield "]}"


def _events(trace: Trace, limit: int, notices: list[str]) -> Iterator[Event]:
    def first[T](items: Iterable[T], what: str) -> Iterator[T]:
        remaining = iter(items)
        yield from islice(remaining, limit)
        if next(remaining, None) is not None:
            notices.append(f"Only the first {limit:,} {what} of {trace.process} are exported. --limit N raises that.")

    def instant(step: int, category: str, name: str, **details: object) -> Event:
        thread = trace.step(step).thread if 0 <= step < trace.steps else 0
        # The viewer stacks instants that have one time, as if each were called by the last. Nanoseconds part them.
        taken[micros := clock.micros(step)] += 1
        moment = {"ph": "i", "s": "t", "ts": round(micros + 0.002 * taken[micros], 3), "tid": thread + 1}
        return {**moment, "cat": category, "name": encodable(name), "args": {"step": step, **details}}

    clock = _Clock(trace)
    taken: Counter[float] = Counter()
    yield {"ph": "M", "name": "process_name", "args": {"name": trace.process}}
    for number, name in trace.threads.items():
        yield {"ph": "M", "name": "thread_name", "tid": number + 1, "args": {"name": name}}
    for call in first(trace.calls(), "calls"):
        details: dict[str, object] = {
            "step": call.call_id,
            "at": f"{trace.short(call.code.file)}:{call.code.first_line}",
        }
        details |= {f"argument {name}": value.text for name, value in call.arguments.items()}
        if call.result:
            details["returned" if call.ok else "raised"] = call.result.text
        event = {
            "name": "class " * is_class_body(call) + encodable(call.code.function),
            "cat": "call",
            "tid": call.thread + 1,
        }
        begin, end = clock.micros(call.call_id), clock.micros(call.last_step + 1)
        if call.code.flags & RESUMABLE:
            # These outlive their caller, so they cannot nest on the thread's own track.
            yield {**event, "ph": "b", "id2": {"local": hex(call.call_id)}, "ts": begin, "args": details}
            yield {**event, "ph": "e", "id2": {"local": hex(call.call_id)}, "ts": end}
        else:
            yield {**event, "ph": "X", "ts": begin, "dur": end - begin, "args": details}
    for raised in first(trace.exceptions(), "exceptions"):
        yield instant(raised.step, "exception", raised.type, message=raised.message, handled=raised.handled)
    # An input's summary is cut short, and half a secret would not be recognized. `sql` has the content.
    for read in first((read for read in trace.inputs() if read.kind != OUTPUT), "inputs"):
        yield instant(read.step, "input", read.name, id=read.id, key=repr(read.key))
    for written in first(trace.output, "writes"):
        yield instant(written.step, "output", written.stream, text=written.text)


class _Clock:
    """The log has the time to a few milliseconds. Steps with the same time are spread over its millisecond."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._spans: dict[int, tuple[int, int]] = {}

    def micros(self, step: int) -> float:
        """Return the time of a step, in microseconds."""
        trace = self._trace
        step = min(max(step, 0), trace.steps)
        millis = trace.millis(step)
        if millis not in self._spans:
            steps = range(trace.steps + 1)
            self._spans[millis] = (
                bisect_left(steps, millis, key=trace.millis),
                bisect_right(steps, millis, key=trace.millis),
            )
        begin, end = self._spans[millis]
        # In eighths of a microsecond, sums are exact both as floats and as nanoseconds, so that slices nest.
        return millis * 1000 + 8000 * (step - begin) // (end - begin) / 8
