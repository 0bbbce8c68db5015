"""Reads and writes the bodies of Ollama's own API, `/api/chat` and `/api/generate`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace

from replaytrace.analysis.timeline.bodies import Json, text_of, token_count, tool_request
from replaytrace.analysis.timeline.events import Message, ModelCall, ToolRequest


def read_request(path: str, body: Json, tools: tuple[str, ...]) -> ModelCall:
    """Read a request. Ollama streams unless it is told not to."""
    streamed = body.get("stream") is not False
    if path.endswith("/generate"):
        asked = (Message(role, body[key]) for role, key in (("system", "system"), ("user", "prompt")) if body.get(key))
        return ModelCall("ollama.generate", body["model"], tuple(asked), (), streamed)
    messages, results = [], 0
    for message in body["messages"]:
        # A result need not name its request, but the results come in the order of the requests.
        results = results + 1 if message["role"] == "tool" else 0
        answers = f"#{results}" if results else None
        messages.append(Message(message["role"], text_of(message.get("content")), _requests(message), answers))
    return ModelCall("ollama.chat", body["model"], tuple(messages), tools, streamed)


def _requests(message: Json) -> tuple[ToolRequest, ...]:
    functions = (call["function"] for call in message.get("tool_calls") or ())
    return tuple(tool_request(f"#{n}", one["name"], one.get("arguments", {})) for n, one in enumerate(functions, 1))


def _message(reply: Json) -> Json:
    return reply.get("message") or {"content": reply["response"], "thinking": reply.get("thinking")}


def assemble(events: Iterator[Json]) -> Json:
    """Put a stream together. Each line is a whole reply that holds the next piece of the message."""
    reply: Json = {}
    message: Json = {"content": "", "thinking": "", "tool_calls": []}
    for event in events:
        reply |= event | {"message": message}
        for key, piece in ({} if "error" in event else _message(event)).items():
            if key in message and piece:
                message[key] += piece
    return reply


def read_reply(call: ModelCall, reply: Json) -> ModelCall:
    """Add a reply to its call."""
    message = _message(reply)
    return replace(
        call,
        reply=text_of(message.get("content")),
        reasoning=text_of(message.get("thinking")),
        tools_chosen=_requests(message),
        input_tokens=token_count(reply, "prompt_eval_count"),
        output_tokens=token_count(reply, "eval_count"),
        stop_reason=reply.get("done_reason"),
    )


def write_reply(call: ModelCall, text: str, requests: list[ToolRequest]) -> Json:
    """Make a reply with this text and these tool requests, whose arguments are JSON text."""
    calls = [{"function": {"name": one.name, "arguments": json.loads(one.arguments)}} for one in requests]
    message = {"role": "assistant", "content": text, **({"tool_calls": calls} if calls else {})}
    said = {"response": text} if call.api == "ollama.generate" else {"message": message}
    return {"model": call.model, "done": True, "done_reason": "stop", **said}
