"""An event in full, and two timelines side by side."""

from __future__ import annotations

import json
from difflib import SequenceMatcher
from urllib.parse import urlsplit

from replaytrace.analysis.timeline import databases
from replaytrace.analysis.timeline.build import signature
from replaytrace.analysis.timeline.events import Event, HttpExchange, ModelCall, Row, ToolRequest
from replaytrace.log.text import excerpts

_EXCERPT = 100
_CREDENTIALS = (
    "authorization",
    "proxy-authorization",
    "x-api-key",
    "x-goog-api-key",
    "api-key",
    "cookie",
    "set-cookie",
)


def details(event: Event) -> list[tuple[str, str]]:
    """Labelled plain text. The headers that hold credentials are hidden."""
    if event.model:
        fields = _model_details(event.model)
    elif event.tool:
        fields = [
            ("tool", event.tool.name),
            ("arguments", json.dumps(event.tool.arguments, ensure_ascii=False)),
            ("result", event.outcome if event.tool.result is None else event.tool.result),
            ("call", event.tool.moment or ""),
        ]
    elif event.database:
        fields = databases.details(event, event.database)
    elif event.http:
        fields = _http_details(event.http)
    else:
        fields = [("statement" if event.kind == "sql" else "command", event.text), ("outcome", event.outcome)]
    fields.append(("took", f"{event.duration_ms:,.0f} ms" if event.duration_ms else ""))
    fields.append(("input", "" if event.input_id is None else str(event.input_id)))
    return [(name, text) for name, text in fields if text]


def _calls(requests: tuple[ToolRequest, ...]) -> list[str]:
    return [signature(request.name, request.arguments) for request in requests]


def _model_details(call: ModelCall) -> list[tuple[str, str]]:
    fields = [("model", f"{call.model} ({call.api}{', streamed' * call.streamed})")]
    fields.append(("tools offered", ", ".join(call.tools_offered)))
    for message in call.messages:
        fields.append((message.role, "\n".join(filter(None, [message.text, *_calls(message.tool_requests)]))))
    return [
        *fields,
        ("reasoning", call.reasoning),
        ("reply", call.reply),
        ("tools chosen", "\n".join(_calls(call.tools_chosen))),
        ("error", call.error or ""),
        ("stopped by", str(call.stop_reason or "")),
        ("tokens", tokens(call)),
    ]


def tokens(call: ModelCall) -> str:
    """Format a model call's token counts, such as `120 in, 8 out`."""
    counts = ((call.input_tokens, "in"), (call.output_tokens, "out"))
    return ", ".join(f"{number:,} {way}" for number, way in counts if number is not None)


def _http_details(exchange: HttpExchange) -> list[tuple[str, str]]:
    def headers(pairs: tuple[tuple[str, str], ...]) -> str:
        return "\n".join(f"{name}: {'(hidden)' if name.lower() in _CREDENTIALS else value}" for name, value in pairs)

    return [
        ("request", f"{exchange.method} {exchange.url}"),
        ("request headers", headers(exchange.request_headers)),
        ("request body", _body(exchange.request_body)),
        ("status", str(exchange.status or "")),
        ("reply headers", headers(exchange.response_headers)),
        ("reply body", _body(exchange.response_body)),
        ("error", exchange.error or ""),
    ]


def _body(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return f"{len(data):,} bytes that are not text"


def _role(event: Event) -> tuple[str, ...]:
    """What makes two events counterparts, even if they went differently."""
    if event.model:
        return "model", event.model.model
    if event.tool:
        return "tool", event.tool.name
    if event.http:
        return "http", event.http.method, event.http.url.partition("?")[0].removeprefix(_origin(event.http.url))
    return event.kind, event.title


def _origin(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return f"{parts.scheme}://{parts.netloc}"


def _asked(event: Event) -> dict[str, str]:
    """The parts of a request by name: for a model, each message and then each other setting."""
    if event.http is None or event.model is None:
        return {"body": _body(event.http.request_body)} if event.http else {}
    settings = json.loads(event.http.request_body)
    parts = {
        f"message {number} ({message.role})": "\n".join([message.text, *_calls(message.tool_requests)])
        for number, message in enumerate(event.model.messages, 1)
    }
    others = sorted(settings.keys() - {"messages", "input", "contents", "previous_response_id"})
    return {name: json.dumps(settings[name], ensure_ascii=False) for name in others} | parts


def _difference(one: Event, other: Event) -> str:
    ours, theirs = _asked(one), _asked(other)
    name = next((name for name in ours | theirs if ours.get(name) != theirs.get(name)), None)
    if name is None:
        return ""
    return f"{name}: {' → '.join(excerpts(ours.get(name, '(none)'), theirs.get(name, '(none)'), _EXCERPT))}"


def _content(event: Event) -> str:
    """All that matters of an event. Times, and the ids that a model gives its requests, do not."""
    if call := event.model:
        return repr((_asked(event), call.reply, _calls(call.tools_chosen), call.error))
    if tool := event.tool:
        return repr((tool.name, tool.arguments, tool.result, event.outcome))
    if http := event.http:
        return repr((http.method, http.url, http.request_body, http.status, http.response_body, http.error))
    if command := event.database:
        return repr((event.text, command.rows, command.copied, command.result, command.error))
    return repr((event.text, event.outcome))


def side_by_side(left: list[Event], right: list[Event]) -> list[Row]:
    """Pair the events that are equal, and between them those that play the same role."""
    rows: list[Row] = []
    equal = SequenceMatcher(None, [_content(e) for e in left], [_content(e) for e in right], autojunk=False)
    for tag, left_start, left_end, right_start, right_end in equal.get_opcodes():
        ours, theirs = left[left_start:left_end], right[right_start:right_end]
        if tag == "equal":
            rows += [Row(one, other, True) for one, other in zip(ours, theirs, strict=True)]
            continue
        alike = SequenceMatcher(None, [_role(e) for e in ours], [_role(e) for e in theirs])
        for tag, a, a_end, b, b_end in alike.get_opcodes():
            if tag == "equal":
                rows += [
                    Row(x, y, False, _difference(x, y)) for x, y in zip(ours[a:a_end], theirs[b:b_end], strict=True)
                ]
            else:
                rows += [Row(one, None, False) for one in ours[a:a_end]]
                rows += [Row(None, other, False) for other in theirs[b:b_end]]
    return rows
