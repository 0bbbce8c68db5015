"""What each tool that only looks at a recording answers, as lines of text and as the fields of `--json`."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from replaytrace.assistant import views
from replaytrace.assistant.paging import Answer, Row
from replaytrace.assistant.schema import Arguments
from replaytrace.assistant.subject import Subject
from replaytrace.errors import ReplaytraceError
from replaytrace.query import events, flaky, lookups
from replaytrace.query.calls import signature
from replaytrace.query.json_data import json_data
from replaytrace.query.results import Call, Evaluated
from replaytrace.query.text import count, short_path, size_text

_ROWS = 1000
_LINKS = 12


def _chosen[T](items: Iterable[T], arguments: Arguments) -> Iterable[T]:
    """Apply `last` and `limit`."""
    return islice(deque(items, arguments["last"]) if "last" in arguments else items, arguments.get("limit"))


def summary(subject: Subject, arguments: Arguments) -> Answer:
    """Answer with the command, the outcome and the last output."""
    return Answer([*views.summary(subject), *views.printed(subject, 20)], subject.session.summary())


def _source(subject: Subject, arguments: Arguments) -> Answer:
    sources = [subject.sources.get(arguments["file"])] if "file" in arguments else list(subject.sources)
    if "find" in arguments:
        lines = views.lines_holding(subject, sources, arguments["find"])
    elif "file" not in arguments:
        raise ReplaytraceError("source needs `file` or `find`.")
    else:
        source, first = sources[0], arguments.get("line") or 1
        if first > max(len(source.lines), 1):
            raise ReplaytraceError(f"{source.name} has only {len(source.lines)} lines.")
        lines = views.listing(source, range(first, len(source.lines) + 1), subject.trace.line_counts(source.path))
    return Answer((Row(line, line) for line in lines), rows="lines")


def _state(subject: Subject, arguments: Arguments) -> Answer:
    at = _first_where(subject, arguments["at"], arguments["if"]) if "if" in arguments else arguments["at"]
    view, up, name = subject.detailed.view(at), arguments.get("frame"), arguments.get("name")
    state = view.state
    if not state.stack:
        return Answer(views.state(subject, state), {"step": state.moment.step, "stack": [], "locals": {}})
    if (up or 0) >= len(state.stack):
        raise ReplaytraceError(f"The stack has frames 0 to {len(state.stack) - 1} there, from the innermost outwards.")
    frame = state.stack[-1 - (up or 0)]
    values = frame.locals
    if name is not None:
        known = {**frame.globals, **frame.locals}
        if name not in known:
            raise ReplaytraceError(f"{frame.function} has no variable {name} there. `eval` takes any expression.")
        values = {name: known[name]}
    values = values if name else views.shown(values)
    fields = view.to_json() | {
        "locals": {key: subject.masker.named(key, value.text) for key, value in values.items()},
        "cut": [key for key, value in values.items() if value.cut],
    }
    only = None if up is None and name is None else (frame, values)
    return Answer(views.state(subject, state, only), {**fields, "moment": at})


def _first_where(subject: Subject, at: str, condition: str) -> str:
    """Find the first hit of a line or function at which a condition holds, or with `@last` the last."""
    place = at.removesuffix("@last").removesuffix("@all")
    hits = subject.detailed.eval("0", f"{place}@all", condition=condition, limit=None if at.endswith("@last") else 1)
    if not hits or hits[-1].error:
        why = f"raised {hits[-1].error}" if hits else "holds nowhere"
        raise ReplaytraceError(f"`{condition}` {why} at {place}.")
    return hits[-1].moment


def _call_row(subject: Subject, call: Call) -> Row:
    result = call.result and subject.masker.named(call.code.function.rpartition(".")[2], call.result.text)
    return Row(
        views.call_heading(subject, call),
        {
            "call_id": call.call_id,
            "parent_id": call.parent_id,
            "function": call.code.function,
            "last_step": call.last_step,
            "arguments": {name: subject.masker.named(name, value.text) for name, value in call.arguments.items()},
            "result": result,
            "ok": call.ok,
        },
    )


def _calls(subject: Subject, arguments: Arguments) -> Answer:
    trace, function = subject.trace, arguments["function"]
    trace.resolve(function)  # Says which names are near, if no function has this one.
    calls = trace.calls(function=function)
    if text := arguments.get("argument"):
        # Searching the masked text keeps a search from spelling out a secret.
        calls = (call for call in calls if text in (given := signature(call)) and text in subject.masker.text(given))
    return Answer((_call_row(subject, call) for call in _chosen(calls, arguments)), rows="calls")


def _blocks(subject: Subject, arguments: Arguments) -> Answer:
    trace = subject.trace
    call = trace.call(trace.step(trace.resolve(arguments["at"]).step).call_id)
    lines = (line for step in lookups.own_steps(trace, call) for line in views.block(subject, step).text)
    heading = _call_row(subject, call)
    return Answer(chain([heading.text], (Row(line, line) for line in lines)), {"call": heading.data}, "lines")


def _history(subject: Subject, arguments: Arguments) -> Answer:
    notices: list[str] = []
    session = subject.detailed.using(notify=notices.append)
    found = session.history(arguments["name"], function=arguments.get("function"), last=arguments.get("last"))

    def lines() -> Iterator[str | Row]:
        told = 0
        for change in islice(found, arguments.get("limit")):
            yield from (f"Note: {notice}" for notice in notices[told:])
            told = len(notices)
            place = f"at {change.moment} {subject.place(change.file, change.line)} in {change.function}"
            remarks = "".join(f" ({remark})" for remark in (change.note, change.approximate) if remark)
            value = subject.masker.named(change.name, change.value)
            row = change if value == change.value else replace(change, value=value, number=None)
            yield Row(f"{place}: {change.name} = {change.value}{remarks}", row)

    return Answer(lines(), {"name": arguments["name"], "truncated": False, "notices": notices}, "changes")


def _why(subject: Subject, arguments: Arguments) -> Answer:
    found = subject.detailed.why(
        arguments.get("name"), arguments.get("at"), limit=None if arguments.get("all") else _LINKS
    )
    heading, *lines = views.chain(subject, found)
    rows = [Row(text, link) for text, link in zip(lines, found.chain, strict=False)]
    fields = found.to_json() | {"value": found.value and subject.masker.named(found.subject, found.value)}
    return Answer([heading, *rows, *lines[len(rows) :]], fields, "chain")


def _localize(subject: Subject, arguments: Arguments) -> Answer:
    found = subject.session.localize(budget=arguments.get("budget", 30), limit=arguments.get("limit", 5))
    return Answer(views.suspects(subject, found), found.to_json())


def _sql(subject: Subject, arguments: Arguments) -> Answer:
    found = subject.detailed.sql(arguments["query"], limit=_ROWS, timeout=20)

    def lines() -> Iterator[str | Row]:
        yield " | ".join(found.columns)
        for row in found.rows:
            named = dict(zip(found.columns, row, strict=True))
            value = str(named.get("value"))
            masked = subject.masker.named(str(named.get("name")), value)
            cells = [masked if cell == value else cell for cell in row]
            yield Row(" | ".join(subject.safe(str(cell), 200) for cell in cells), cells)
        if found.truncated:
            yield f"Only the first {_ROWS} rows are given."

    return Answer(lines(), json_data(replace(found, rows=[])), "rows")


def _eval(subject: Subject, arguments: Arguments) -> Answer:
    expression, condition = arguments["expression"], arguments.get("if")
    limit = None if "last" in arguments else arguments.get("limit", _ROWS) + 1
    found = subject.detailed.eval(expression, arguments["at"], condition=condition, limit=limit)
    truncated = len(found) == limit

    def row(one: Evaluated) -> Row:
        value = one.value and subject.masker.named(expression, one.value)
        return Row(views.evaluated(subject, expression, one), replace(one, value=value))

    rows = [row(one) for one in _chosen(found[:-1] if truncated else found, arguments)]
    more = [f"Only the first {count(len(rows), 'hit')}: narrow them with `if`, or ask for the `last`."] * truncated
    return Answer([*rows, *more], {"truncated": truncated}, "results")


def _timeline(subject: Subject, arguments: Arguments) -> Answer:
    found = subject.session.timeline()
    if "event" in arguments:
        number, event = events.find_event(found.events, arguments["event"])
        lines = [line for name, text in events.details(event) for line in f"{name}: {text}".splitlines()]
        return Answer(lines, {"events": [{"number": number, **event.to_json()}]})
    numbered = [pair for pair in enumerate(found.events, 1) if arguments.get("kind") in (None, pair[1].kind)]
    rows = (
        Row(
            f"{number}. at {max(event.step, 0)} {event.kind} {event.title} → {event.outcome}",
            {"number": number, **replace(event, model=None, tool=None, http=None).to_json()},
        )
        for number, event in _chosen(numbered, arguments)
    )
    return Answer(chain(rows, found.notices), rows="events")


def _flaky(subject: Subject, arguments: Arguments) -> Answer:
    found = subject.session.flaky(budget=arguments.get("budget", 60))
    lines = [f"{found.kind}: {found.summary}", *(f"{label}: {text}" for label, text in flaky.facts(found))]
    lines += [f"at {one.moment or '-'} {subject.place(one.file, one.line)}: {one.what}" for one in found.places]
    if found.moments_in and found.moments_in != subject.origin.folder:
        lines.append(f"Those moments are in the recording {short_path(found.moments_in)}.")
    lines += [f"{found.columns[row.column]}: {row.text}" for row in found.interleaving if row.file]
    return Answer([*lines, *found.notices], found.to_json())


def _minimize(subject: Subject, arguments: Arguments) -> Answer:
    found = subject.session.minimize(arguments.get("file"), budget=arguments.get("budget", 60))
    content = subject.masker.text(found.text()[:20_000])
    lines = [
        f"Shrank {found.input} from {size_text(found.before)} to {size_text(found.after)}: {short_path(found.path)}",
        f"It still fails with {found.failure}. Recording: {short_path(found.recording)}",
        *found.notices,
        *content.splitlines(),
    ]
    return Answer(lines, found.to_json())


def _heap(subject: Subject, arguments: Arguments) -> Answer:
    found = subject.session.heap(arguments.get("at", "end"), arguments.get("since"), limit=arguments.get("limit", 5))
    lines = [f"{count(found.count, 'object')}, {size_text(found.bytes)}, at step {found.step}"]
    for one in found.types:
        growth = "" if one.growth is None else f" ({one.growth:+,})"
        lines.append(f"{one.count:,}{growth} {one.type}, {size_text(one.bytes)}, kept by {one.kept_by}")
        lines += [f"  {site.count:,} made at {subject.place(site.file, site.line)}" for site in one.sites[:2]]
    return Answer(lines, found.to_json())


LOOKS: dict[str, Callable[[Subject, Arguments], Answer]] = {
    "summary": summary,
    "source": _source,
    "state": _state,
    "calls": _calls,
    "blocks": _blocks,
    "history": _history,
    "why": _why,
    "localize": _localize,
    "sql": _sql,
    "eval": _eval,
    "timeline": _timeline,
    "flaky": _flaky,
    "minimize": _minimize,
    "heap": _heap,
}
"""The function that answers each tool, by the tool's name."""
