"""The change that replaces one event's outcome in a fork: a tool's result, a model's reply or an HTTP body."""

from __future__ import annotations

import ast
import json
from collections.abc import Iterator

from replaytrace.analysis.timeline import gemini, ollama
from replaytrace.analysis.timeline.bodies import Json
from replaytrace.analysis.timeline.events import Event, ModelCall, ToolRequest
from replaytrace.engine.changes import EditInput, ForkChange, Return
from replaytrace.errors import ReplaytraceError

_REPLY_FORMS = """Give the text in quotes, or a tool to call, as {"tool": "search", "arguments": {"city": "Porto"}}."""


def replacement(event: Event, expression: str) -> ForkChange:
    """Return the change that makes `expression` the outcome of this event in a fork."""
    if event.tool:
        if event.tool.moment is None:
            raise ReplaytraceError(
                f"No recorded function is named {event.tool.name}, so that tool's call cannot be found. "
                "Replace the call that served it with `replaytrace fork --at MOMENT --return EXPR`."
            )
        return Return(event.tool.moment, expression)
    if event.input_id is None or event.http is None:
        raise ReplaytraceError(
            f"That event ({event.title}) brought no reply to replace. Choose a model call, a tool call or an HTTP "
            "exchange, or use `replaytrace fork`."
        )
    if event.model:
        if (event.http.status or 0) >= 400:
            raise ReplaytraceError(f"That model call failed with HTTP {event.http.status}. Choose one that replied.")
        as_list = event.http.response_body.lstrip().startswith(b"[")
        expression = repr(reply_body(event.model, *_parse_reply(expression, event.input_id), as_list=as_list))
    return EditInput(f"{event.input_id}={expression}")


def _parse_reply(expression: str, serial: int) -> tuple[str, list[ToolRequest]]:
    try:
        value = ast.literal_eval(expression.strip())
        parts = value if isinstance(value, list) else [value]
        tools = [part for part in parts if not isinstance(part, str)]
        requests = [
            ToolRequest(f"call_replaced_{serial}_{n}", tool["tool"], json.dumps(tool.get("arguments", {})))
            for n, tool in enumerate(tools)
        ]
    except (SyntaxError, ValueError, TypeError, KeyError):
        raise ReplaytraceError(f"{expression!r} is not a model's reply. {_REPLY_FORMS}") from None
    return "".join(part for part in parts if isinstance(part, str)), requests


def reply_body(call: ModelCall, text: str, requests: list[ToolRequest], *, as_list: bool = False) -> bytes:
    """A reply in the form that the call asked for. Each request's arguments are JSON text.

    Gemini can send a stream `as_list`, in JSON, instead of as events.
    """
    if call.api.startswith("ollama"):
        return f"{json.dumps(ollama.write_reply(call, text, requests))}\n".encode()
    if call.api.startswith("gemini"):
        whole = json.dumps(gemini.write_reply(call, text, requests))
        return (f"[{whole}]" if as_list else f"data: {whole}\n\n" if call.streamed else whole).encode()
    build, stream = _WRITERS[call.api]
    reply = build(call, text, requests)
    if not call.streamed:
        return json.dumps(reply).encode()
    if call.api == "openai.chat":
        return "".join(f"data: {data}\n\n" for data in [*map(json.dumps, stream(reply)), "[DONE]"]).encode()
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in stream(reply)).encode()


def _chat(call: ModelCall, text: str, requests: list[ToolRequest]) -> Json:
    message: Json = {"role": "assistant", "content": text or None}
    if requests:
        message["tool_calls"] = [
            {"id": r.id, "type": "function", "function": {"name": r.name, "arguments": r.arguments}} for r in requests
        ]
    return {
        "id": "chatcmpl-replaced",
        "object": "chat.completion",
        "created": 0,
        "model": call.model,
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if requests else "stop"}],
        "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
    }


def _stream_chat(reply: Json) -> Iterator[Json]:
    [choice] = reply["choices"]
    for index, tool_call in enumerate(choice["message"].get("tool_calls", ())):
        tool_call["index"] = index
    chunk = reply | {"object": "chat.completion.chunk"}
    yield chunk | {"choices": [{"index": 0, "delta": choice["message"], "finish_reason": None}], "usage": None}
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}


def _responses(call: ModelCall, text: str, requests: list[ToolRequest]) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"type": "message", "id": "msg_replaced", "role": "assistant", "content": content}
    calls = [{"type": "function_call", "call_id": r.id, "name": r.name, "arguments": r.arguments} for r in requests]
    return {
        "id": "resp_replaced",
        "object": "response",
        "created_at": 0,
        "model": call.model,
        "status": "completed",
        "output": [item | {"status": "completed"} for item in [message] * bool(text) + calls],
        "usage": {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0},
    }


def _stream_responses(reply: Json) -> Iterator[Json]:
    yield {"type": "response.created", "response": reply | {"status": "in_progress", "output": []}}
    for index, item in enumerate(reply["output"]):
        place = {"output_index": index, "item_id": item.get("id", "")}
        if item["type"] == "message":
            [part] = item["content"]
            place |= {"content_index": 0, "logprobs": []}
            yield place | {"type": "response.output_item.added", "item": item | {"content": []}}
            yield place | {"type": "response.content_part.added", "part": part | {"text": ""}}
            yield place | {"type": "response.output_text.delta", "delta": part["text"]}
            yield place | {"type": "response.output_text.done", "text": part["text"]}
        else:
            yield place | {"type": "response.output_item.added", "item": item | {"arguments": ""}}
            yield place | {"type": "response.function_call_arguments.delta", "delta": item["arguments"]}
        yield place | {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": reply}


def _anthropic(call: ModelCall, text: str, requests: list[ToolRequest]) -> Json:
    uses = [{"type": "tool_use", "id": r.id, "name": r.name, "input": json.loads(r.arguments)} for r in requests]
    return {
        "id": "msg_replaced",
        "type": "message",
        "role": "assistant",
        "model": call.model,
        "content": [{"type": "text", "text": text}] * bool(text) + uses,
        "stop_reason": "tool_use" if requests else "end_turn",
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }


def _stream_anthropic(reply: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}
    for index, block in enumerate(reply["content"]):
        if block["type"] == "text":
            empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty, delta = (
                block | {"input": {}},
                {"type": "input_json_delta", "partial_json": json.dumps(block["input"])},
            )
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": reply["stop_reason"]}, "usage": {"output_tokens": 0}}
    yield {"type": "message_stop"}


_WRITERS = {
    "openai.chat": (_chat, _stream_chat),
    "openai.responses": (_responses, _stream_responses),
    "anthropic.messages": (_anthropic, _stream_anthropic),
}
