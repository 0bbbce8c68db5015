"""Reads and writes the bodies of Gemini's own API, `generateContent`."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from replaytrace.analysis.timeline.bodies import Json, token_count
from replaytrace.analysis.timeline.events import Message, ModelCall, ToolRequest


def read_request(path: str, body: Json) -> ModelCall:
    """Read a request to `.../models/MODEL:generateContent` or `:streamGenerateContent`."""
    model, _, method = path.rpartition("/")[2].rpartition(":")
    tools = [
        name
        for tool in body.get("tools") or ()
        for name in [each["name"] for each in _field(tool, "function", "declarations") or ()] or tool
    ]
    system = (
        [_field(body, "system", "instruction") | {"role": "system"}] if _field(body, "system", "instruction") else []
    )
    messages = tuple(message for content in [*system, *body["contents"]] for message in _messages(content))
    return ModelCall("gemini.generate", model, messages, tuple(tools), method.startswith("stream"))


def _field(value: Json, first: str, second: str) -> Any:
    """The API takes each name in camel case or with underscores."""
    return value.get(first + second.title()) or value.get(f"{first}_{second}") or {}


def _named(parts: list[Json], kind: str) -> Iterator[tuple[str, Json]]:
    """Give each function call or response an id, which the API need not: its name and its count in the turn."""
    seen = Counter[str]()
    for part in parts:
        if found := _field(part, "function", kind):
            seen[found["name"]] += 1
            yield f"{found['name']}#{seen[found['name']]}", found


def _requests(parts: list[Json]) -> tuple[ToolRequest, ...]:
    return tuple(ToolRequest(id, call["name"], call.get("args", {})) for id, call in _named(parts, "call"))


def _said(parts: list[Json], thought: bool = False) -> str:
    return "".join(part.get("text", "") for part in parts if bool(part.get("thought")) == thought)


def _messages(content: Json) -> Iterator[Message]:
    parts, role = content.get("parts") or [], content.get("role", "user")
    for id, response in _named(parts, "response"):
        yield Message("tool", json.dumps(response.get("response"), ensure_ascii=False), (), id)
    if _said(parts) or _requests(parts):
        yield Message("assistant" if role == "model" else role, _said(parts), _requests(parts))


def assemble(events: Iterator[Json]) -> Json:
    """Put a stream together. Each event is a whole reply that holds the next parts."""
    reply: Json = {}
    candidate: Json = {}
    parts: list[Json] = []
    for event in events:
        reply |= event
        candidate |= (first := (event.get("candidates") or [{}])[0])
        parts += first.get("content", {}).get("parts", ())
    return reply and reply | {"candidates": [candidate | {"content": {"parts": parts}}]}


def read_reply(call: ModelCall, reply: Json) -> ModelCall:
    """Add a reply to its call. Searches and code that Google ran itself are tool requests with a result."""
    blocked = reply.get("promptFeedback", {}).get("blockReason")
    candidate = {"finishReason": blocked} if blocked else reply["candidates"][0]
    parts, grounding = candidate.get("content", {}).get("parts", []), candidate.get("groundingMetadata", {})
    outputs = (part["codeExecutionResult"].get("output", "") for part in parts if "codeExecutionResult" in part)
    served = [
        ToolRequest("", "code_execution", part["executableCode"], next(outputs, ""))
        for part in parts
        if "executableCode" in part
    ]
    if queries := grounding.get("webSearchQueries"):
        found = (chunk.get("web", {}).get("uri", "") for chunk in grounding.get("groundingChunks", ()))
        served.append(ToolRequest("", "google_search", {"queries": queries}, "\n".join(found)))
    return replace(
        call,
        reply=_said(parts),
        reasoning=_said(parts, thought=True),
        tools_chosen=(*served, *_requests(parts)),
        input_tokens=token_count(reply.get("usageMetadata"), "promptTokenCount", "toolUsePromptTokenCount"),
        output_tokens=token_count(reply.get("usageMetadata"), "candidatesTokenCount", "thoughtsTokenCount"),
        stop_reason=candidate.get("finishReason"),
    )


def write_reply(call: ModelCall, text: str, requests: list[ToolRequest]) -> Json:
    """Make a reply with this text and these tool requests, whose arguments are JSON text."""
    calls = [{"functionCall": {"name": one.name, "args": json.loads(one.arguments)}} for one in requests]
    content = {"role": "model", "parts": [*[{"text": text}] * bool(text), *calls]}
    return {"candidates": [{"content": content, "finishReason": "STOP", "index": 0}], "modelVersion": call.model}
