"""Puts a recording's timeline together."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from replaytrace.analysis.timeline import databases
from replaytrace.analysis.timeline.events import Event, ModelCall, Timeline, ToolCall, ToolRequest
from replaytrace.analysis.timeline.providers import model_call
from replaytrace.analysis.timeline.wire import Located, read_exchanges
from replaytrace.log.model import Call, Input
from replaytrace.log.text import count, shorten, size_text
from replaytrace.log.trace import Trace
from replaytrace.wire import processes, sqlite
from replaytrace.wire.traffic import error_args, error_name

_LINE = 200

# An event, after what it is sorted by: the id of the input at or after which it began, and its step.
type Placed = tuple[tuple[float, int], Event]


def timeline(trace: Trace) -> Timeline:
    """Return a recording's model calls, tool calls, HTTP exchanges, database commands and subprocesses in order."""
    exchanges, conversations, notices = read_exchanges(trace)
    steps = trace.input_steps()
    placed: list[Placed] = []
    models: list[tuple[Located, Event]] = []
    for located in exchanges:
        event = _exchange_event(located, int(steps[located.first_id]), int(steps[located.last_id]))
        placed.append(((located.first_id, event.step), event))
        if event.model:
            models.append((located, event))
    for located, event in _tool_events(trace, models):
        before = max(located.last_id, int(steps.searchsorted(event.step)) - 1)
        placed.append(((before + 0.5, event.step), event))
    for recorded in conversations:
        placed += [((first, event.step), event) for first, event in databases.events(recorded, steps)]
    placed += [*_statements(trace), *_commands(trace)]
    return Timeline([event for _, event in sorted(placed, key=lambda pair: pair[0])], notices)


def one_line(text: str) -> str:
    """Return the start of a text on one line."""
    return shorten(" ".join(text[: 4 * _LINE].split()), _LINE)


def signature(name: str, arguments: Any) -> str:
    """Format a tool's name and arguments as a call, such as `search(city="Porto")`."""
    if isinstance(arguments, dict):
        listed = ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
        return f"{name}({listed})"
    return f"{name}({arguments})"


def _exchange_event(located: Located, step: int, end_step: int) -> Event:
    exchange = located.exchange
    outcome = [] if exchange.status is None else [f"{exchange.status}, {size_text(len(exchange.response_body))}"]
    event = Event(
        kind="http",
        step=step,
        end_step=end_step,
        start_ms=located.start_micros / 1000,
        duration_ms=(located.end_micros - located.start_micros) / 1000,
        title=one_line(f"{'served ' * exchange.served}{exchange.method} {exchange.url}"),
        outcome=", ".join(outcome + ([exchange.error] if exchange.error else [])),
        ok=exchange.error is None and (exchange.status or 0) < 400,
        input_id=located.editable_id,
        http=exchange,
    )
    call = model_call(exchange)
    if call is None:
        return event
    title = one_line(f"{call.model}, {count(len(call.messages), 'message')}")
    return replace(event, kind="model", title=title, outcome=one_line(_said(call)), ok=not call.error, model=call)


def _said(call: ModelCall) -> str:
    chosen = [f"calls {signature(request.name, request.arguments)}" for request in call.tools_chosen]
    return "; ".join(filter(None, [call.error, call.reply, *chosen])) or "an empty reply"


def _tool_events(trace: Trace, models: list[tuple[Located, Event]]) -> Iterator[tuple[Located, Event]]:
    """A tool's result is what a later request reports under its id. Its call is the function of the same name."""
    wanted = {request.name for _, event in models if event.model for request in event.model.tools_chosen}
    functions = {code.function for code in trace.codes if code.function.rpartition(".")[2] in wanted}
    unclaimed: dict[str, list[tuple[Call, str]]] = {}
    for function in functions:
        numbered = [(call, f"{function}@{n}") for n, call in enumerate(trace.calls(function=function), 1)]
        unclaimed.setdefault(function.rpartition(".")[2], []).extend(numbered)
    for index, (located, asked) in enumerate(models):
        assert asked.model
        for request in asked.model.tools_chosen:
            is_ours = request.result is None
            told, result = _report(request, models[index + 1 :]) if is_ours else (None, request.result)
            call, moment = _claim(unclaimed.get(request.name, []) if is_ours else [], request, asked, told)
            tool = ToolCall(request.name, request.arguments, result, request.id, moment)
            yield located, _tool_event(trace, tool, call, asked, told)


def _report(request: ToolRequest, later: list[tuple[Located, Event]]) -> tuple[Event | None, str | None]:
    for _, event in later:
        assert event.model
        # Some servers number their requests anew in each reply, so the newest report is the one.
        for message in reversed(event.model.messages):
            if message.role == "tool" and message.tool_request_id == request.id:
                return event, message.text
    return None, None


def _claim(
    calls: list[tuple[Call, str]], request: ToolRequest, asked: Event, told: Event | None
) -> tuple[Call, str] | tuple[None, None]:
    given = request.arguments if isinstance(request.arguments, dict) else {}

    def likeness(entry: tuple[Call, str]) -> tuple[int, int]:
        shown = {name: value.text for name, value in entry[0].arguments.items()}
        return sum(shown.get(name) == repr(value) for name, value in given.items()), -entry[0].call_id

    candidates = [c for c in calls if c[0].call_id > asked.step and (told is None or c[0].call_id <= told.step)]
    if not candidates:
        return None, None
    best = max(candidates, key=likeness)
    calls.remove(best)
    return best


def _tool_event(trace: Trace, tool: ToolCall, call: Call | None, asked: Event, told: Event | None) -> Event:
    title = one_line(signature(tool.name, tool.arguments))
    outcome = tool.result
    if call is None:
        start = asked.start_ms + asked.duration_ms
        end_step, duration = (told.step, told.start_ms - start) if told else (asked.end_step, 0.0)
        outcome = "its result was never sent" if outcome is None else outcome
        return Event("tool", asked.end_step, end_step, start, duration, title, one_line(outcome), tool=tool)
    if outcome is None:
        outcome = call.result.text if call.result else "it never returned"
    start = max(float(trace.millis(call.call_id)), asked.start_ms + asked.duration_ms)
    ok = call.ok is not False
    return Event("tool", call.call_id, call.last_step, start, call.duration_ms, title, one_line(outcome), ok, tool=tool)


def _failure(entry: Input) -> str:
    return one_line(f"{error_name(entry)}: {' '.join(map(str, error_args(entry)))}")


def _statements(trace: Trace) -> Iterator[Placed]:
    for entry in trace.inputs(*sqlite.STATEMENTS):
        statement = str(sqlite.OperationKey(*entry.key).request)
        text = f"{statement}\n-- parameters: {entry.sent!r}" if entry.sent else statement
        outcome = (f"with {entry.sent!r}" if entry.sent else "") if entry.ok else _failure(entry)
        start = entry.micros / 1000
        event = Event(
            "sql", entry.step, entry.step, start, 0, one_line(statement), one_line(outcome), entry.ok, text=text
        )
        yield (entry.id, entry.step), event


def _commands(trace: Trace) -> Iterator[Placed]:
    entries = list(trace.inputs(processes.SPAWN, processes.SYSTEM, processes.WAIT))
    endings: dict[int, Input] = {}
    for entry in reversed(entries):
        if entry.name == processes.WAIT:
            if entry.ok and (pid := processes.Waited(*entry.result).pid):
                endings[pid] = entry
            continue
        spawned = entry.name == processes.SPAWN
        command = processes.Launch(*entry.key).command
        text = command if isinstance(command, str) else shlex.join(command)
        end = endings.get(processes.started(entry.result).pid) if spawned and entry.ok else entry
        if end is None:
            end, ok, outcome = entry, True, "never waited for"
        elif not entry.ok:
            ok, outcome = False, _failure(entry)
        else:
            code = _exit_code(processes.Waited(*end.result).status if spawned else processes.started(end.result).pid)
            ok, outcome = code == 0, f"exit code {code}" if code >= 0 else f"killed by signal {-code}"
        start, duration = entry.micros / 1000, (end.micros - entry.micros) / 1000
        event = Event("process", entry.step, end.step, start, duration, one_line(text), outcome, ok, text=text)
        yield (entry.id, entry.step), event


def _exit_code(status: int) -> int:
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
