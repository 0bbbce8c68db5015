"""A loopback model behind the three APIs. It calls `lookup` once, then repeats what the tool said, with a token."""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterator
from typing import Any

from tests.network.servers import Quiet

ARGUMENTS = '{"city": "Oslo"}'
THOUGHT = "Let me think."

type Json = dict[str, Any]


def halves(text: str) -> tuple[str, str]:
    return text[: len(text) // 2], text[len(text) // 2 :]


def chat(answer: str | None) -> tuple[Json, list[Json]]:
    call = {"id": "t1", "type": "function", "function": {"name": "lookup", "arguments": ARGUMENTS}}
    message = {
        "role": "assistant",
        "content": answer,
        "reasoning_content": THOUGHT,
        "tool_calls": None if answer else [call],
    }
    reason = "stop" if answer else "tool_calls"
    head = {"id": "c", "model": "test", "created": 1, "object": "chat.completion"}
    usage = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
    deltas: list[Json] = [{"role": "assistant"}, *({"reasoning_content": half} for half in halves(THOUGHT))]
    if answer:
        deltas += [{"content": half} for half in halves(answer)]
    else:
        deltas.append({"tool_calls": [call | {"index": 0, "function": {"name": "lookup", "arguments": ""}}]})
        deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": half}}]} for half in halves(ARGUMENTS)]
    choices = [[{"index": 0, "delta": delta}] for delta in deltas] + [
        [{"index": 0, "delta": {}, "finish_reason": reason}]
    ]
    chunk = head | {"object": "chat.completion.chunk"}
    events = [chunk | {"choices": choice} for choice in choices] + [chunk | {"choices": [], "usage": usage}]
    return head | {"choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": usage}, events


def responses(answer: str | None) -> tuple[Json, list[Json]]:
    thought = {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": THOUGHT}]}
    item: Json = {"type": "function_call", "id": "f", "call_id": "t1", "name": "lookup", "arguments": ARGUMENTS}
    if answer:
        content = [{"type": "output_text", "text": answer, "annotations": []}]
        item = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content}
    usage = {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18}
    whole = {
        "id": "r",
        "object": "response",
        "model": "test",
        "status": "completed",
        "output": [thought, item],
        "usage": usage,
    }
    return whole, [
        {"type": "response.created", "response": whole | {"output": [], "status": "in_progress"}},
        *({"type": "response.output_item.added", "output_index": n, "item": i} for n, i in enumerate([thought, item])),
        {"type": "response.completed", "response": whole},
    ]


def messages(answer: str | None) -> tuple[Json, list[Json]]:
    def streamed(index: int, empty: Json, kind: str, field: str, text: str) -> Iterator[Json]:
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        for half in halves(text):
            yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, field: half}}
        yield {"type": "content_block_stop", "index": index}

    thought = {"type": "thinking", "thinking": THOUGHT, "signature": "s"}
    block: Json = {"type": "tool_use", "id": "t1", "name": "lookup", "input": json.loads(ARGUMENTS)}
    second = streamed(1, block | {"input": {}}, "input_json_delta", "partial_json", ARGUMENTS)
    if answer:
        block = {"type": "text", "text": answer}
        second = streamed(1, block | {"text": ""}, "text_delta", "text", answer)
    reason = "end_turn" if answer else "tool_use"
    head = {"id": "m", "type": "message", "role": "assistant", "model": "test"}
    whole = head | {
        "content": [thought, block],
        "stop_reason": reason,
        "usage": {"input_tokens": 11, "output_tokens": 7},
    }
    return whole, [
        {"type": "message_start", "message": head | {"content": [], "usage": {"input_tokens": 11, "output_tokens": 1}}},
        {"type": "ping"},
        *streamed(0, thought | {"thinking": ""}, "thinking_delta", "thinking", THOUGHT),
        *second,
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 7}},
        {"type": "message_stop"},
    ]


class Model(Quiet):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        api = self.path.rpartition("/")[2]
        self.server.requests.append(api)
        if '"overloaded"' in body:
            self.send_whole(b'{"error": {"type": "rate_limit_error", "message": "Slow down."}}', 429)
            return
        told = body.partition("<<")[2].partition(">>")[0]
        answer = f"{told} {secrets.token_hex(4)}" if told else None
        whole, events = {"completions": chat, "responses": responses, "messages": messages}[api](answer)
        if not json.loads(body).get("stream"):
            self.send_whole(json.dumps(whole).encode(), packed=True)
            return
        lines = [f"event: {e['type']}\n" if "type" in e else "" for e in events]
        text = "".join(f"{line}data: {json.dumps(event)}\n\n" for line, event in zip(lines, events, strict=True))
        self.send_chunked((text + "data: [DONE]\n\n" * (api == "completions")).encode(), "text/event-stream", True)
