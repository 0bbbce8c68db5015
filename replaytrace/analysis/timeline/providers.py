"""Model calls, read from the HTTP bodies of OpenAI's chat and responses APIs and Anthropic's messages API.
The modules `gemini` and `ollama` read those providers' own formats.

A streamed reply is first put together into the body that the same call would have had unstreamed.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from replaytrace.analysis.timeline import gemini, ollama
from replaytrace.analysis.timeline.bodies import Json, stream_events, text_of, token_count, tool_request
from replaytrace.analysis.timeline.events import HttpExchange, Message, ModelCall, ToolRequest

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
        is_lines = call.streamed and call.api.startswith("ollama")
        reply = json.loads(body) if body.lstrip().startswith(b"{") and not is_lines else assemble(stream_events(body))
        if exchange.status >= 400 or reply.get("error"):
            return replace(call, error=_error_text(exchange.status, reply["error"]))
        return replace(read(call, reply), error=exchange.error)
    except _MALFORMED:
        problem = f"HTTP {exchange.status}" if exchange.status >= 400 else "a reply of an unknown form"
        return replace(call, error=exchange.error or f"{problem}: {body[:200].decode(errors='replace')}")


def _error_text(status: int, error: Any) -> str:
    message = error.get("message", error) if isinstance(error, dict) else error
    return f"HTTP {status}: {message}" if status >= 400 else str(message)


def _read_request(path: str, body: Json) -> ModelCall | None:
    if path.endswith((":generateContent", ":streamGenerateContent")):
        return gemini.read_request(path, body)
    tools = tuple(str(tool.get("function", tool).get("name") or tool.get("type")) for tool in body.get("tools") or ())
    model, streamed = str(body.get("model", "")), bool(body.get("stream"))
    if path.endswith("/chat/completions"):
        return ModelCall("openai.chat", model, tuple(map(_chat_message, body["messages"])), tools, streamed)
    if path.endswith(("/api/chat", "/api/generate")) and model:
        return ollama.read_request(path, body, tools)
    if path.endswith("/responses") and model:
        return ModelCall("openai.responses", model, tuple(_responses_messages(body)), tools, streamed)
    if path.endswith("/messages") and model:
        return ModelCall("anthropic.messages", model, tuple(_anthropic_messages(body)), tools, streamed)
    return None


# OpenAI chat completions


def _text_and_thoughts(content: Any) -> tuple[str, str]:
    """Some providers give the content as a list, in which the reasoning is a part."""
    parts = content if isinstance(content, list) else [content]
    thoughts = [part for part in parts if isinstance(part, dict) and part.get("type") == "thinking"]
    said = [part for part in parts if part not in thoughts]
    return text_of(said), text_of([part.get("thinking") for part in thoughts])


def _chat_message(message: Json) -> Message:
    requests = tuple(
        tool_request(call.get("id"), tool["name"], tool.get("arguments", tool.get("input")))
        for call in message.get("tool_calls") or ()
        for tool in [call.get("function") or call["custom"]]
    )
    text = _text_and_thoughts(message.get("content") or message.get("refusal"))[0]
    return Message(str(message.get("role", "assistant")), text, requests, message.get("tool_call_id"))


def _assemble_chat(events: Iterator[Json]) -> Json:
    message: Json = {}
    calls: list[Json] = []
    current: dict[int | None, Json] = {}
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
            text, thoughts = _text_and_thoughts(delta.get("content"))
            thoughts += text_of(delta.get("reasoning_content") or delta.get("reasoning"))
            for key, piece in (("content", text), ("refusal", delta.get("refusal")), ("reasoning", thoughts)):
                message[key] = message.get(key, "") + (piece or "")
            for part in delta.get("tool_calls") or ():
                function, call = part.get("function") or {}, current.get(part.get("index"))
                # Some providers give parallel calls one index. The next one shows by its id, or else by its name.
                if call is None or (part["id"] != call["id"] if part.get("id") else function.get("name")):
                    call = current[part.get("index")] = {
                        "id": part.get("id"),
                        "function": {"name": "", "arguments": ""},
                    }
                    calls.append(call)
                call["function"]["name"] = function.get("name") or call["function"]["name"]
                call["function"]["arguments"] += function.get("arguments") or ""
    message["tool_calls"] = calls
    return reply


def _read_chat(call: ModelCall, reply: Json) -> ModelCall:
    choice = reply["choices"][0]
    message = _chat_message(choice["message"])
    return replace(
        call,
        reply=message.text,
        reasoning=text_of(choice["message"].get("reasoning_content") or choice["message"].get("reasoning"))
        or _text_and_thoughts(choice["message"].get("content"))[1],
        tools_chosen=message.tool_requests,
        input_tokens=token_count(reply.get("usage"), "prompt_tokens"),
        output_tokens=token_count(reply.get("usage"), "completion_tokens"),
        stop_reason=choice.get("finish_reason"),
    )


# OpenAI responses

_ARGUMENTS = ("arguments", "input", "action", "operation", "queries", "code")
_RESULTS = ("error", "output", "outputs", "results", "status")


def _responses_request(item: Json) -> ToolRequest | None:
    kind = str(item.get("type"))
    if not kind.endswith("_call"):
        return None
    arguments: Any = next((item[key] for key in _ARGUMENTS if key in item), {})
    # Only a call that the program must answer has a call_id. The provider runs the others itself.
    outcome = next((item[key] for key in _RESULTS if item.get(key)), "")
    result = None if "call_id" in item else text_of(outcome)
    return tool_request(item.get("call_id") or item.get("id"), item.get("name", kind[:-5]), arguments, result)


def _responses_messages(body: Json) -> Iterator[Message]:
    if body.get("instructions"):
        yield Message("system", text_of(body["instructions"]))
    items = body.get("input") or []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        if request := _responses_request(item):
            yield Message("assistant", "", (request,))
        elif str(item.get("type")).endswith("call_output"):
            yield Message("tool", text_of(item.get("output")), (), item.get("call_id"))
        elif "role" in item:
            yield Message(str(item["role"]), text_of(item.get("content")))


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
        reply=text_of([item["content"] for item in items if item.get("type") == "message" and item["content"]]),
        reasoning=text_of(thoughts),
        tools_chosen=tuple(filter(None, map(_responses_request, items))),
        input_tokens=token_count(reply.get("usage"), "input_tokens"),
        output_tokens=token_count(reply.get("usage"), "output_tokens"),
        stop_reason=reply.get("status"),
    )


# Anthropic messages


def _blocks(blocks: list[Json], kind: str) -> list[Json]:
    return [block for block in blocks if block.get("type") == kind]


def _anthropic_requests(blocks: list[Json]) -> tuple[ToolRequest, ...]:
    """A `server_tool_use` or `mcp_tool_use` is run by the provider, and its result is a later block."""
    results = {block["tool_use_id"]: text_of(block.get("content")) for block in blocks if "tool_use_id" in block}
    return tuple(
        tool_request(b.get("id"), b["name"], b.get("input"), None if kind == "tool_use" else results.get(b["id"], ""))
        for b in blocks
        if (kind := str(b.get("type"))).endswith("tool_use")
    )


def _anthropic_messages(body: Json) -> Iterator[Message]:
    if body.get("system"):
        yield Message("system", text_of(body["system"]))
    for message in body["messages"]:
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        for block in _blocks(blocks, "tool_result"):
            yield Message("tool", text_of(block.get("content")), (), block.get("tool_use_id"))
        shown = [b for b in blocks if not str(b.get("type")).endswith(("tool_result", "tool_use", "thinking"))]
        requests = _anthropic_requests(blocks)
        if shown or requests:
            yield Message(str(message["role"]), text_of(shown), requests)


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
        input_tokens=token_count(usage, "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
        output_tokens=token_count(usage, "output_tokens"),
        stop_reason=reply.get("stop_reason"),
    )


_READERS = {
    "openai.chat": (_assemble_chat, _read_chat),
    "openai.responses": (_assemble_responses, _read_responses),
    "anthropic.messages": (_assemble_anthropic, _read_anthropic),
    "gemini.generate": (gemini.assemble, gemini.read_reply),
    "ollama.chat": (ollama.assemble, ollama.read_reply),
    "ollama.generate": (ollama.assemble, ollama.read_reply),
}
