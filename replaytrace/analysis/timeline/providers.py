"""Model calls, read from the HTTP bodies of OpenAI's chat and responses APIs and Anthropic's messages API.

A streamed reply is first put together into the body that the same call would have had unstreamed.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from replaytrace.analysis.timeline.events import HttpExchange, Message, ModelCall, ToolRequest

type Json = dict[str, Any]

# What a body of an unexpected shape raises.
_MALFORMED = (ValueError, TypeError, KeyError, IndexError, AttributeError, RecursionError)


def model_call(exchange: HttpExchange) -> ModelCall | None:
    """The call that an exchange was, or None if it was not one."""
    if exchange.method != "POST" or exchange.served:
        return None
    try:
        call = _read_request(urlsplit(exchange.url).path.rstrip("/"), json.loads(exchange.request_body))
    except _MALFORMED:
        return None
    if call is None:
        return None
    if exchange.status is None or (exchange.error and not exchange.response_body):
        return replace(call, error=exchange.error)
    assemble, read = _READERS[call.api]
    body = exchange.response_body
    try:
        reply = json.loads(body) if body.lstrip().startswith(b"{") else assemble(_stream_events(body))
        if exchange.status >= 400 or reply.get("error"):
            return replace(call, error=_error_text(exchange.status, reply["error"]))
        return replace(read(call, reply), error=exchange.error)
    except _MALFORMED:
        problem = f"HTTP {exchange.status}" if exchange.status >= 400 else "a reply of an unknown form"
        return replace(call, error=exchange.error or f"{problem}: {body[:200].decode(errors='replace')}")


def _error_text(status: int, error: Any) -> str:
    message = error.get("message", error) if isinstance(error, dict) else error
    return f"HTTP {status}: {message}" if status >= 400 else str(message)


def _stream_events(body: bytes) -> Iterator[Json]:
    """The JSON of each server-sent event. One that was cut off is left out."""
    for event in body.replace(b"\r\n", b"\n").split(b"\n\n"):
        data = b"\n".join(line[5:] for line in event.split(b"\n") if line.startswith(b"data:"))
        try:
            parsed = json.loads(data)
        except ValueError:
            continue
        if isinstance(parsed, dict):
            yield parsed


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, dict):
        return str(content.get("text") or content.get("refusal") or f"[{content.get('type', 'content')}]")
    return "\n".join(map(_text, content))


def _tool_request(identifier: Any, name: Any, arguments: Any) -> ToolRequest:
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments or "{}")
        except ValueError:
            arguments = str(arguments)
    return ToolRequest(str(identifier or ""), str(name), arguments)


def _tokens(usage: Json | None, *names: str) -> int | None:
    counts = [count for name in names if isinstance(count := (usage or {}).get(name), int)]
    return sum(counts) if counts else None


def _read_request(path: str, body: Json) -> ModelCall | None:
    tools = tuple(str(tool.get("function", tool).get("name") or tool.get("type")) for tool in body.get("tools") or ())
    model, streamed = str(body.get("model", "")), bool(body.get("stream"))
    if path.endswith("/chat/completions"):
        return ModelCall("openai.chat", model, tuple(map(_chat_message, body["messages"])), tools, streamed)
    if path.endswith("/responses") and model:
        return ModelCall("openai.responses", model, tuple(_responses_messages(body)), tools, streamed)
    if path.endswith("/messages") and model:
        return ModelCall("anthropic.messages", model, tuple(_anthropic_messages(body)), tools, streamed)
    return None


# OpenAI chat completions


def _chat_message(message: Json) -> Message:
    requests = tuple(
        _tool_request(call.get("id"), tool["name"], tool.get("arguments", tool.get("input")))
        for call in message.get("tool_calls") or ()
        for tool in [call.get("function") or call["custom"]]
    )
    text = _text(message.get("content") or message.get("refusal"))
    return Message(str(message.get("role", "assistant")), text, requests, message.get("tool_call_id"))


def _assemble_chat(events: Iterator[Json]) -> Json:
    message: Json = {}
    calls: dict[int, Json] = {}
    reply: Json = {}
    for event in events:
        reply |= {key: event[key] for key in ("usage", "error") if event.get(key)}
        reply.setdefault("choices", [{"message": message}])
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            if choice.get("finish_reason"):
                reply["choices"][0]["finish_reason"] = choice["finish_reason"]
            delta = choice.get("delta") or {}
            for key in ("content", "refusal", "reasoning", "reasoning_content"):
                message[key] = message.get(key, "") + (delta.get(key) or "")
            for part in delta.get("tool_calls") or ():
                call = calls.setdefault(part.get("index", len(calls)), {"function": {"name": "", "arguments": ""}})
                call["id"] = part.get("id") or call.get("id")
                for key in ("name", "arguments"):
                    call["function"][key] += (part.get("function") or {}).get(key) or ""
    message["tool_calls"] = list(calls.values())
    return reply


def _read_chat(call: ModelCall, reply: Json) -> ModelCall:
    choice = reply["choices"][0]
    message = _chat_message(choice["message"])
    return replace(
        call,
        reply=message.text,
        reasoning=_text(choice["message"].get("reasoning_content") or choice["message"].get("reasoning")),
        tools_chosen=message.tool_requests,
        input_tokens=_tokens(reply.get("usage"), "prompt_tokens"),
        output_tokens=_tokens(reply.get("usage"), "completion_tokens"),
        stop_reason=choice.get("finish_reason"),
    )


# OpenAI responses


def _responses_request(item: Json) -> ToolRequest | None:
    if item.get("type") not in ("function_call", "custom_tool_call"):
        return None
    return _tool_request(item.get("call_id"), item["name"], item.get("arguments", item.get("input")))


def _responses_messages(body: Json) -> Iterator[Message]:
    if body.get("instructions"):
        yield Message("system", _text(body["instructions"]))
    items = body.get("input") or []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        if request := _responses_request(item):
            yield Message("assistant", "", (request,))
        elif str(item.get("type")).endswith("call_output"):
            yield Message("tool", _text(item.get("output")), (), item.get("call_id"))
        elif "role" in item:
            yield Message(str(item["role"]), _text(item.get("content")))


def _assemble_responses(events: Iterator[Json]) -> Json:
    """The last event repeats the whole reply. A stream that was cut short has only its finished items and deltas."""
    reply: Json = {}
    text = ""
    for event in events:
        kind = event.get("type", "")
        reply.setdefault("output", [])
        if kind in ("response.completed", "response.incomplete", "response.failed"):
            return dict(event["response"], output=event["response"].get("output") or reply["output"])
        if kind == "error":
            reply["error"] = event
        elif kind == "response.output_text.delta":
            text += event["delta"]
        elif kind == "response.output_item.done":
            reply["output"].append(event["item"])
            text = ""
    reply["output"].append({"type": "message", "content": text})
    return reply


def _read_responses(call: ModelCall, reply: Json) -> ModelCall:
    items = reply["output"]
    thoughts = [item.get("content") or item.get("summary") for item in items if item.get("type") == "reasoning"]
    return replace(
        call,
        reply=_text([item["content"] for item in items if item.get("type") == "message" and item["content"]]),
        reasoning=_text(thoughts),
        tools_chosen=tuple(filter(None, map(_responses_request, items))),
        input_tokens=_tokens(reply.get("usage"), "input_tokens"),
        output_tokens=_tokens(reply.get("usage"), "output_tokens"),
        stop_reason=reply.get("status"),
    )


# Anthropic messages


def _blocks(blocks: list[Json], kind: str) -> list[Json]:
    return [block for block in blocks if block.get("type") == kind]


def _anthropic_requests(blocks: list[Json]) -> tuple[ToolRequest, ...]:
    return tuple(_tool_request(b.get("id"), b["name"], b.get("input")) for b in _blocks(blocks, "tool_use"))


def _anthropic_messages(body: Json) -> Iterator[Message]:
    if body.get("system"):
        yield Message("system", _text(body["system"]))
    for message in body["messages"]:
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        for block in _blocks(blocks, "tool_result"):
            yield Message("tool", _text(block.get("content")), (), block.get("tool_use_id"))
        shown = [b for b in blocks if b.get("type") not in ("tool_result", "tool_use", "thinking", "redacted_thinking")]
        requests = _anthropic_requests(blocks)
        if shown or requests:
            yield Message(str(message["role"]), _text(shown), requests)


def _assemble_anthropic(events: Iterator[Json]) -> Json:
    reply: Json = {}
    blocks: dict[int, Json] = {}
    for event in events:
        kind = event.get("type")
        if kind == "message_start":
            reply = event["message"]
        elif kind == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif kind == "content_block_delta":
            block = blocks[event["index"]]
            for source, target in (("text", "text"), ("thinking", "thinking"), ("partial_json", "input")):
                if source in event["delta"]:
                    block[target] = (block.get(target) or "") + event["delta"][source]
        elif kind == "message_delta":
            counted = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
            reply |= event["delta"] | {"usage": (reply.get("usage") or {}) | counted}
        elif kind == "error":
            reply["error"] = event["error"]
    return reply and reply | {"content": list(blocks.values())}


def _read_anthropic(call: ModelCall, reply: Json) -> ModelCall:
    blocks, usage = reply["content"], reply.get("usage")
    return replace(
        call,
        reply="".join(block["text"] for block in _blocks(blocks, "text")),
        reasoning="\n".join(block["thinking"] for block in _blocks(blocks, "thinking")),
        tools_chosen=_anthropic_requests(blocks),
        input_tokens=_tokens(usage, "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
        output_tokens=_tokens(usage, "output_tokens"),
        stop_reason=reply.get("stop_reason"),
    )


_READERS = {
    "openai.chat": (_assemble_chat, _read_chat),
    "openai.responses": (_assemble_responses, _read_responses),
    "anthropic.messages": (_assemble_anthropic, _read_anthropic),
}
