"""An OpenAI-compatible chat server on loopback that answers from a script and keeps what it was sent."""

import json
import threading
import urllib.error
import urllib.request
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import MappingProxyType, SimpleNamespace
from typing import Any
from unittest import mock


@dataclass
class Reply:
    content: str | None = None
    calls: list[tuple[str, str]] = field(default_factory=list)
    status: int = 200
    body: bytes | None = None
    headers: dict[str, str] = field(default_factory=dict)
    hang: bool = False


# A function is given the request's JSON and returns the reply.
Line = Reply | Callable[[dict[str, Any]], Reply]


def say(content: str | dict[str, Any]) -> Reply:
    return Reply(content if isinstance(content, str) else json.dumps(content))


def call(tool: str, /, **arguments: Any) -> Reply:
    return Reply(calls=[(tool, json.dumps(arguments))])


def refuse(status: int, message: str, code: str | None = None, **headers: str) -> Reply:
    body = json.dumps({"error": {"message": message, "type": "invalid_request_error", "code": code}}).encode()
    return Reply(status=status, body=body, headers={name.replace("_", "-"): value for name, value in headers.items()})


class ScriptedModel:
    """Gives the script's replies in order, and then its last one again and again.

    This process reaches the server through `PlainTransport`, unless `litellm` is set.
    """

    def __init__(self, script: Iterable[Line], *, litellm: bool = False) -> None:
        self._stand_in = None if litellm else mock.patch("replaytrace.assistant.client.transport", PlainTransport)
        self.script = list(script)
        self.requests: list[dict[str, Any]] = []
        self.headers: list[dict[str, str]] = []
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self) -> "ScriptedModel":
        if self._stand_in:
            self._stand_in.start()
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._stand_in:
            self._stand_in.stop()
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def text(self, index: int | None = None) -> str:
        """The message contents of one request, or of all of them."""
        requests = self.requests if index is None else [self.requests[index]]
        return "\n".join(message.get("content") or "" for request in requests for message in request["messages"])


class PlainTransport:
    """Stands in for litellm, which takes seconds to import. It posts the request, and knows no prices."""

    model_cost = MappingProxyType({})
    ContextWindowExceededError = Timeout = ()

    def completion(self, api_base: str, **request: Any) -> Any:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"{api_base}/chat/completions", json.dumps(request).encode()) as response:
                body = response.read().decode()
        except urllib.error.HTTPError as refusal:
            with refusal:
                error = RuntimeError(json.load(refusal)["error"]["message"])
            error.status_code = refusal.code
            raise error from None
        if not request.get("stream"):
            return json.loads(body, object_hook=_Fields)
        return [json.loads(event.removeprefix("data: "), object_hook=_Fields) for event in body.split("\n\n")[:-2]]

    def stream_chunk_builder(self, chunks: list[Any], messages: object) -> Any:
        choices = [choice for chunk in chunks for choice in chunk.choices]
        calls = {}
        for part in (part for choice in choices for part in choice.delta.tool_calls or ()):
            if calls.setdefault(part.index, part) is not part:
                calls[part.index].function.arguments += part.function.arguments
        content = "".join(choice.delta.content or "" for choice in choices)
        choices[-1].message = _Fields({"content": content, "tool_calls": list(calls.values())})
        return _Fields({"choices": choices[-1:], "usage": chunks[-1].usage})


class _Fields(SimpleNamespace):
    """A JSON object whose missing fields read as None, as in litellm's responses."""

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(**fields)

    def __getattr__(self, name: str) -> None:
        return None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        model = self.server.model
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        line = model.script[min(len(model.requests), len(model.script) - 1)]
        model.requests.append(request)
        model.headers.append(dict(self.headers))
        reply = line(request) if callable(line) else line
        if reply.hang:
            model.closing.wait(120)
            return
        streamed = request.get("stream") and reply.body is None
        body = reply.body if reply.body is not None else _encode(reply, streamed, len(model.requests))
        self.send_response(reply.status)
        is_stream = body.startswith((b"data:", b"event:"))
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.send_header("Content-Length", str(len(body)))
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments: object) -> None:
        pass


def _encode(reply: Reply, streamed: bool, number: int) -> bytes:
    head = {"id": f"reply-{number}", "created": 0, "model": "scripted"}
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    finish = "tool_calls" if reply.calls else "stop"
    calls = [
        {"index": i, "id": f"call-{number}-{i}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for i, (name, arguments) in enumerate(reply.calls)
    ]
    if not streamed:
        message = {"role": "assistant", "content": reply.content, **({"tool_calls": calls} if calls else {})}
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return json.dumps({**head, "object": "chat.completion", "choices": [choice], "usage": usage}).encode()

    # Small pieces split words, citations and tool arguments, as real streams do.
    content = reply.content or ""
    deltas: list[dict[str, Any]] = [{"role": "assistant", "content": ""}]
    deltas += [{"content": content[i : i + 7]} for i in range(0, len(content), 7)]
    for one in calls:
        arguments = one["function"]["arguments"]
        deltas.append({"tool_calls": [{**one, "function": {**one["function"], "arguments": arguments[:5]}}]})
        deltas.append({"tool_calls": [{"index": one["index"], "function": {"arguments": arguments[5:]}}]})
    head["object"] = "chat.completion.chunk"
    chunks = [{**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    chunks.append({**head, "choices": [], "usage": usage})
    return "".join([*(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks), "data: [DONE]\n\n"]).encode()
