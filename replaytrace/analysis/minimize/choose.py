"""Lists the inputs that can be shrunk, and chooses one."""

import os
from typing import NamedTuple

from replaytrace.analysis.timeline import timeline
from replaytrace.engine.describe import find_input
from replaytrace.errors import ReplaytraceError
from replaytrace.log.text import size_text
from replaytrace.log.trace import Trace
from replaytrace.wire import files, status


class Candidate(NamedTuple):
    """An input that `fork --input` can replace as a whole."""

    id: int
    title: str
    file_name: str
    size: int
    is_failing_request: bool = False


def choose(trace: Trace, name: str | None, notices: list[str]) -> Candidate:
    """Return the input that the user named, or else the failing request's body, or else the largest input."""
    found = _candidates(trace)
    listed = "; ".join(f"{one.id} ({one.title}, {size_text(one.size)})" for one in found[:5])
    if name is not None:
        wanted = next((one.id for one in found if name in ("-", "stdin") and one.file_name == "stdin"), None)
        entry = find_input(trace, name if wanted is None else str(wanted))
        is_file = entry.name in (files.OPEN, *files.READS)
        title = trace.short(files.path_of(entry.key)) if is_file else f"input {entry.id}"
        own = Candidate(entry.id, title, os.path.basename(title) if is_file else "input", 0)
        return next((one for one in found if one.id == entry.id), own)
    if not found:
        raise ReplaytraceError(
            "This run read no file, standard input or HTTP body before it failed, so none can shrink."
        )
    if len(found) > 1 and not found[0].is_failing_request:
        notices.append(f"This took the largest input. --input chooses among: {listed}.")
    return found[0]


def _candidates(trace: Trace) -> list[Candidate]:
    failure = trace.failure
    last = trace.steps_run if failure is None or failure.step is None else failure.step
    first = last if failure is None or failure.request is None or failure.first_step is None else failure.first_step
    found = []
    read = {files.path_of(entry.key) for entry in trace.inputs(*files.READS) if entry.step <= last}
    for entry in trace.inputs(files.OPEN):
        path = files.path_of(entry.key)
        if entry.ok and path in read and path not in trace.sources and "/.pytest_cache/" not in path:
            read.remove(path)
            size = files.Opened(*entry.result).status[status.SIZE]
            found.append(Candidate(entry.id, trace.short(path), os.path.basename(path), size))
    if typed := [entry for entry in trace.inputs(files.STDIN_READ) if entry.ok]:
        found.append(Candidate(typed[0].id, "standard input", "stdin", sum(len(entry.result) for entry in typed)))
    for event in timeline(trace).events:
        if event.http and event.input_id is not None and event.step <= last:
            served = event.http.served
            body = event.http.request_body if served else event.http.response_body
            title = f"the {'request' if served else 'reply to'} {event.http.method} {event.http.url}"
            fails = served and failure is not None and failure.status == event.http.status and event.end_step >= first
            found.append(Candidate(event.input_id, title, "request" if served else "reply", len(body), fails))
    return sorted((one for one in found if one.size), key=lambda one: (not one.is_failing_request, -one.size))
