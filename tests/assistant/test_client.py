"""The client, through real litellm, against a scripted server."""

import json
import socket
from functools import partial
from typing import Any

import pytest

from replaytrace.assistant import client
from replaytrace.assistant import messages as chat
from replaytrace.assistant.client import LimitReached, Model, ModelError
from replaytrace.assistant.options import ModelOptions
from replaytrace.masking import Masker
from tests.assistant.scripted_model import Reply, ScriptedModel, call, refuse, say

pytestmark = pytest.mark.slow  # Importing litellm takes seconds.
served = partial(ScriptedModel, litellm=True)
HELLO = [chat.system("Be brief."), chat.user("Hello")]
TOOLS = [
    {
        "name": "state",
        "description": "The variables.",
        "parameters": {"type": "object", "properties": {"at": {"type": "string"}}, "required": ["at"]},
    }
]


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(client, "_FIRST_WAIT", 0.0)
    monkeypatch.setattr(client, "_RATE_LIMIT_WAITS", (0.0, 0.0))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


def model_at(server: ScriptedModel, name: str = "openai/scripted", **options: Any) -> Model:
    return Model(ModelOptions(name, server.url, **options), Masker())


def test_a_reply_is_counted_and_an_unknown_price_is_not_zero() -> None:
    with served([say("Hi")]) as server:
        model = model_at(server)
        assert model.complete(HELLO).text == "Hi"
    assert (model.usage.tokens, model.usage.cost) == (120, None)


def test_streamed_text_and_tool_calls_are_put_together() -> None:
    script = [Reply("Let me look at that.", [("state", '{"at": "failure"}'), ("state", '{"at": "end"}')])]
    with served(script) as server:
        stream, pieces = model_at(server).stream(HELLO, TOOLS), []
        with pytest.raises(StopIteration) as end:
            while True:
                pieces.append(next(stream))
    assert len(pieces) > 1 and "".join(pieces) == "Let me look at that."
    assert [json.loads(one.arguments)["at"] for one in end.value.value.calls] == ["failure", "end"]


def test_a_model_without_tool_calls_is_asked_for_json() -> None:
    written = 'Sure.\n```json\n{"tool": "state", "arguments": {"at": "end"}}\n```'
    with served([refuse(400, "this model does not support tools"), say(written), say("Done")]) as server:
        model = model_at(server)
        reply = model.complete(HELLO, TOOLS)
        model.complete([*HELLO, reply.message(), chat.tool_result(reply.calls[0], "x = 1")], TOOLS)
    assert (reply.calls[0].name, reply.calls[0].arguments) == ("state", '{"at": "end"}')
    assert ["tools" in request for request in server.requests] == [True, False, False]
    assert "state(at): The variables." in server.text(1)
    assert [message["role"] for message in server.requests[2]["messages"]] == ["system", "user", "assistant", "user"]


@pytest.mark.parametrize(
    "fault",
    [
        refuse(429, "slow down", Retry_After="0"),
        refuse(503, "overloaded"),
        refuse(500, "failed to parse the tool call"),
        Reply(body=b"<html>Gateway</html>"),
        Reply(body=b'{"choices": []}'),
    ],
    ids=["429", "503", "500", "html", "no choices"],
)
def test_a_passing_fault_is_retried(fault: Reply) -> None:
    with served([fault, call("state", at="end")]) as server:
        assert model_at(server).complete(HELLO, TOOLS).calls[0].name == "state"
    assert len(server.requests) == 2 and "tools" in server.requests[1]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fault", "advice", "requests"),
    [
        (refuse(429, "slow down"), "rate limit", 3),
        (refuse(401, "Incorrect key provided", "invalid_api_key"), "OPENAI_API_KEY", 1),
        (refuse(404, "no such model"), "Check --model", 1),
        (refuse(400, "This model's maximum context length is 8 tokens"), "--context-tokens", 3),
        (Reply(body=b"\xff not JSON"), "no usable reply", 3),
    ],
    ids=["429", "key", "404", "context", "malformed"],
)
def test_a_lasting_fault_ends_in_advice(fault: Reply, advice: str, requests: int, stream: bool) -> None:
    with served([fault]) as server, pytest.raises(ModelError, match=advice):
        model = model_at(server)
        list(model.stream(HELLO)) if stream else model.complete(HELLO)
    assert len(server.requests) == requests


def test_a_server_that_does_not_answer_times_out() -> None:
    with served([Reply(hang=True)]) as server, pytest.raises(ModelError, match=r"3 attempts.*--model-timeout"):
        model_at(server, timeout=0.05).complete(HELLO)


def test_a_server_that_is_down_is_named() -> None:
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound.getsockname()[1]}/v1"
        with pytest.raises(ModelError, match=f"server at {url} is running"):
            Model(ModelOptions("openai/scripted", url), Masker()).complete(HELLO)


def test_an_overflow_cuts_the_data_and_keeps_the_instructions() -> None:
    lines = "\n".join(f"line {n}" for n in range(2000))
    overflow = refuse(400, "This model's maximum context length is 4096 tokens", "context_length_exceeded")
    with served([overflow, say("Hi")]) as server:
        model_at(server).complete([HELLO[0], chat.user(chat.data(lines, "Output"), "Reply in JSON.")])
    assert len(server.text(1)) < 0.6 * len(server.text(0))
    assert server.text(1).endswith("line 1999\n</data>\n\nReply in JSON.")


@pytest.mark.parametrize(
    ("limit", "advice"), [({"max_tokens": 250}, "--max-tokens"), ({"max_cost": 0.009}, "--max-cost")]
)
def test_a_limit_stops_the_next_request(limit: dict[str, float], advice: str) -> None:
    with served([say("Hi")]) as server:
        model = model_at(server, "openai/gpt-4", **limit)
        model.complete(HELLO)
        model.complete(HELLO)
        with pytest.raises(LimitReached, match=advice):
            model.complete(HELLO)
    assert len(server.requests) == 2
    assert model.usage.cost > 0


def test_another_providers_format_works_once_its_key_is_set(monkeypatch: pytest.MonkeyPatch) -> None:
    content = [{"type": "tool_use", "id": "toolu_1", "name": "state", "input": {"at": "end"}}]
    usage = {"input_tokens": 9, "output_tokens": 3}
    body = {"id": "1", "type": "message", "model": "m", "content": content, "stop_reason": "tool_use", "usage": usage}
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    with served([Reply(body=json.dumps(body).encode())]) as server:
        model = model_at(server, "anthropic/scripted")
        with pytest.raises(ModelError, match="missing or was refused"):
            model.complete(HELLO, TOOLS)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up")
        assert json.loads(model.complete(HELLO, TOOLS).calls[0].arguments) == {"at": "end"}
    assert server.requests[0]["tools"][0]["input_schema"] == TOOLS[0]["parameters"]
