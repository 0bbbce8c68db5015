"""Finds the first difference between a recording and today's run, with HTTP, SQL and tool calls decoded."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from itertools import zip_longest

from replaytrace.analysis.check.result import Mismatch
from replaytrace.analysis.timeline import HttpExchange, outgoing, timeline
from replaytrace.engine.behaviour import (
    Behaviour,
    Item,
    alike_but_for_clocks,
    differences,
    split_lines,
    without_places,
)
from replaytrace.engine.observed import Observed, outcome_of
from replaytrace.engine.results import Outcome
from replaytrace.log.trace import Trace
from replaytrace.masking import Masker
from replaytrace.wire import files

WIDTH = 160
_CACHE = re.compile(r"/(__pycache__|\.pytest_cache|pytest-cache-files-\w+)(/|$)")


def first_mismatch(recorded: Trace, today: Trace, masker: Masker) -> Mismatch | None:
    """Return the earliest difference in behaviour. What a stopped run had no chance to do is no difference."""
    before, _ = _observe(recorded)
    after, outcome = _observe(today)
    alike = alike_but_for_clocks(list(recorded.inputs("clock")), list(today.inputs("clock")))
    found = [
        (new.step if new else today.steps - 1, what.replace("\0", str(number)), old, new)
        for what, number, old, new in differences(before, after, alike)
        if new or not outcome.stopped
    ]
    if not found:
        return None
    step, what, old, new = min(found, key=lambda entry: entry[0])
    failure = today.failure
    raised = what == "the exception" and failure and failure.step is not None
    place = today.location(today.resolve("failure") if raised else step) if 0 <= step < today.steps else None
    texts = _excerpts(*(item and masker.text(item.text) for item in (old, new)))
    file, line = (today.short(place.file), place.line) if place else (None, None)
    return Mismatch(what, texts[0], texts[1], recorded.process, step, file, line)


def _observe(trace: Trace) -> tuple[Behaviour, Outcome]:
    """Keys name what was given out, with a NUL where the number of an item goes."""
    observed = Observed.read(trace)
    outcome = outcome_of(trace, observed)
    seen: Behaviour = defaultdict(list)
    last = trace.steps - 1
    for test in trace.tests:
        seen[f"the outcome of {test.id}"] = [Item(test.step or test.first_step, test.outcome)]
    if not outcome.stopped:
        failure = trace.failure
        step = failure.step if failure and failure.step is not None else last
        if not trace.tests:
            seen["the exception"] = [Item(step, outcome.exception or "none")]
        seen["the exit code"] = [Item(last, str(outcome.exit_code))]

    # A test runner's own report quotes sources and line numbers, and the outcomes above say the same.
    if not trace.tests:
        for stream in "stdout", "stderr":
            pieces = [Item(each.step, each.text) for each in trace.output if each.stream == stream and each.flushed]
            seen[f"line \0 of {stream}"] = list(without_places(split_lines(pieces)))

    written: Behaviour = defaultdict(list)
    for each in observed.outgoing:
        if each.kind == files.FILE and each.ok and not _CACHE.search(path := files.path_of(each.key)):
            if isinstance(each.sent, bytes):
                written[f"line \0 written to {trace.short(path)}"].append(Item(each.step, _text(each.sent)))
            else:
                action = files.operation_of(each.name)
                seen[f"change \0 to {trace.short(path)}"].append(
                    Item(each.step, " ".join([action, *map(str, each.key[1:])]))
                )
        elif each.kind == files.PIPE and isinstance(each.sent, bytes):
            written["line \0 written to a pipe"].append(Item(each.step, _text(each.sent)))
    other = [Item(last, _text(sent)) for sent in outgoing(trace) if isinstance(sent, bytes)]
    for what, pieces in {**written, "line \0 sent over the network": other}.items():
        seen[what] = list(split_lines(pieces))

    for event in timeline(trace).events:
        if event.http:
            seen["reply \0" if event.http.served else "request \0"].append(Item(event.step, _message(event.http)))
        elif event.tool:
            arguments = json.dumps(event.tool.arguments, sort_keys=True, ensure_ascii=False)
            seen["tool call \0"].append(Item(event.end_step, f"{event.tool.name}({arguments}) -> {event.outcome}"))
        elif not event.database:  # whose bytes are among those sent over the network
            seen["SQL statement \0" if event.kind == "sql" else "command \0"].append(Item(event.step, event.text))
    return seen, outcome


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def _message(exchange: HttpExchange) -> str:
    served = exchange.served
    headers = exchange.response_headers if served else exchange.request_headers
    # The body comes first and is compared itself, so that a change in it is not reported as one of its length.
    kept = sorted(
        f"{name.lower()}: {value}" for name, value in headers if name.lower() not in ("content-length", "date")
    )
    body = _text(exchange.response_body if served else exchange.request_body)
    return " ".join(filter(None, [exchange.method, exchange.url, str(exchange.status) * served, body, f"{kept}"]))


def _excerpts(*texts: str | None) -> list[str | None]:
    """Each text around the first character in which they differ."""
    pairs = enumerate(zip_longest(*(text or "" for text in texts)))
    start = max(next((index for index, (old, new) in pairs if old != new), 0) - WIDTH // 2, 0)
    if all(text and text.endswith("\n") for text in texts if text is not None):
        texts = tuple(text and text[:-1] for text in texts)
    return [
        text and "…" * bool(start) + text[start : start + WIDTH] + "…" * (len(text) > start + WIDTH) for text in texts
    ]
