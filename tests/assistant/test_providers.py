"""A tool loop through real litellm, against servers that enforce each provider's rules for reasoning."""

import hashlib
import json
import time
from email.utils import formatdate

import pytest

from replaytrace.assistant import messages as chat
from replaytrace.assistant.client import Model
from replaytrace.assistant.options import ModelOptions
from replaytrace.masking import Masker
from tests.assistant.scripted_model import Reply, ScriptedModel, refuse, say
from tests.assistant.test_client import HELLO, TOOLS

pytestmark = pytest.mark.slow  # Importing litellm takes seconds.


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    for provider in ("ANTHROPIC", "DEEPSEEK", "GEMINI"):
        monkeypatch.setenv(f"{provider}_API_KEY", "made-up")


def events(*items):
    lines = (f"event: {item.get('type')}\n" * ("type" in item) + f"data: {json.dumps(item)}\n\n" for item in items)
    return Reply(body="".join(lines).encode())


def chat_reply(request, message, finish="stop"):
    head = {"id": "1", "created": 0, "model": "m", "usage": {"prompt_tokens": 9, "completion_tokens": 3}}
    if not request.get("stream"):
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
        return Reply(body=json.dumps({**head, "choices": [choice]}).encode())
    deltas = [{key: value} for key, value in message.items() if key != "tool_calls"]
    deltas += [{"tool_calls": [{"index": 0, **call}]} for call in message.get("tool_calls", ())]
    choices = [*({"index": 0, "delta": delta} for delta in deltas), {"index": 0, "delta": {}, "finish_reason": finish}]
    return events(*({**head, "choices": [choice]} for choice in choices))


def tool_call(at, **more):
    return {"id": at, "type": "function", "function": {"name": "state", "arguments": json.dumps({"at": at})}, **more}


def deepseek(request):
    earlier = [one for one in request["messages"] if one.get("tool_calls")]
    if any(one.get("reasoning_content") != "Let me see." for one in earlier):
        return refuse(400, "The reasoning_content must be passed back.")
    answer = {"content": "Done"} if len(earlier) == 2 else {"tool_calls": [tool_call(f"at{len(earlier)}")]}
    return chat_reply(request, {"reasoning_content": "Let me see.", **answer})


def gemini_as_openai(request):
    """Parallel calls come under one index, and the first has a signature."""
    signed = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    earlier = [one["tool_calls"] for one in request["messages"] if one.get("tool_calls")]
    if not earlier:
        return chat_reply(request, {"tool_calls": [tool_call("at0", **signed), tool_call("at1")]})
    if earlier[0][0].get("extra_content") != signed["extra_content"]:
        return refuse(400, "A call is missing its signature.")
    return chat_reply(request, {"content": "Done"})


def anthropic(request):
    """A signature covers the tools' results before it. Blocks may all be left out only if those have changed."""

    def signature(messages):
        blocks = [block for one in messages for block in one["content"]]
        return hashlib.md5(repr([b["content"] for b in blocks if b["type"] == "tool_result"]).encode()).hexdigest()

    messages = request["messages"]
    turns = [(n, one["content"][0]) for n, one in enumerate(messages) if one["role"] == "assistant"]
    was_cut = "characters cut" in json.dumps(messages)
    for n, first in turns:
        if first.get("signature") != signature(messages[:n]) and not (was_cut and first["type"] != "thinking"):
            return refuse(400, "Invalid signature in thinking block.")
    if "cache_control" not in request["system"][-1]:
        return refuse(400, "This test wants the prompt to be cached.")
    thinking = {"type": "thinking", "thinking": "Let me see.", "signature": signature(messages)}
    use = {"type": "tool_use", "id": f"t{len(turns)}", "name": "state", "input": {"at": f"at{len(turns)}"}}
    answer = {"type": "text", "text": "Done"} if len(turns) == 2 else use
    usage = {"input_tokens": 9, "output_tokens": 3}
    message = {"id": "1", "type": "message", "role": "assistant", "model": "m", "usage": usage}
    stop = {"stop_reason": "tool_use" if answer is use else "end_turn"}
    if not request.get("stream"):
        return Reply(body=json.dumps({**message, **stop, "content": [thinking, answer]}).encode())

    def block(index, empty, *deltas):
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}

    thought = {"type": "thinking_delta", "thinking": "Let me see."}
    signed = {"type": "signature_delta", "signature": thinking["signature"]}
    if answer is use:
        rest = block(1, use | {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(use["input"])})
    else:
        rest = block(1, answer | {"text": ""}, {"type": "text_delta", "text": "Done"})
    return events(
        {"type": "message_start", "message": {**message, "content": []}},
        *block(0, {"type": "thinking", "thinking": ""}, thought, signed),
        *rest,
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    )


def loop(model, stream=False, result="x = 1"):
    """Answer each tool call until the model is done. Return the moments that it asked about."""
    history, asked = list(HELLO), []
    while True:
        if stream:
            pieces = model.stream(history, TOOLS)
            with pytest.raises(StopIteration) as end:
                while True:
                    next(pieces)
        reply = end.value.value if stream else model.complete(history, TOOLS)
        if not reply.calls:
            assert reply.text == "Done"
            return asked
        asked += [json.loads(call.arguments)["at"] for call in reply.calls]
        history += [reply.message(), *(chat.tool_result(call, result) for call in reply.calls)]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("name", "provider"),
    [
        ("deepseek/deepseek-v4-pro", deepseek),
        ("openai/gemini", gemini_as_openai),
        ("anthropic/claude-sonnet-5-5", anthropic),
    ],
)
def test_a_tool_loop_keeps_the_providers_rules(name, provider, stream):
    with ScriptedModel([provider], litellm=True) as server:
        assert loop(Model(ModelOptions(name, server.url), Masker()), stream) == ["at0", "at1"]
    assert provider is gemini_as_openai or server.requests[0]["max_tokens"] > 16_000


def test_thinking_blocks_are_dropped_once_what_they_sign_was_cut():
    with ScriptedModel([anthropic, anthropic, refuse(400, "prompt is too long"), anthropic], litellm=True) as server:
        model = Model(ModelOptions("anthropic/claude-sonnet-5-5", server.url), Masker())
        assert loop(model, result="a line\n" * 500) == ["at0", "at1"]
    assert "thinking" not in json.dumps(server.requests[-1]["messages"])


def test_an_unknown_model_that_thinks_its_limit_away_gets_room():
    def thinker(request):
        has_room = request["max_tokens"] > 10_000
        return chat_reply(
            request, {"reasoning_content": "Hm.", "content": "Done" * has_room}, "stop" if has_room else "length"
        )

    with ScriptedModel([thinker], litellm=True) as server:
        assert Model(ModelOptions("openai/new", server.url), Masker()).complete(HELLO).text == "Done"


def test_a_rate_limit_is_waited_out(monkeypatch):
    date = formatdate(time.time() + 400, usegmt=True)
    limited = [refuse(429, "slow down", **headers) for headers in ({"Retry_After": "90"}, {"Retry_After": date}, {})]
    with ScriptedModel([*limited[:2], say("Hi"), *limited[2:] * 2, say("Hi")], litellm=True) as server:
        model, waits = Model(ModelOptions("openai/new", server.url), Masker()), []
        monkeypatch.setattr(model.cancel, "wait", waits.append)
        assert [model.complete(HELLO).text for _ in range(2)] == ["Hi", "Hi"]
    assert waits[0] == 90 and 100 < waits[1] <= 400 and sum(waits[2:]) > 60


def test_litellm_looks_up_no_host_but_the_providers(ws):
    program = """
        import sys
        hosts = set()

        def audit(event, arguments):
            if event == "socket.getaddrinfo":
                hosts.add(arguments[0])
                if arguments[0] != "127.0.0.1":
                    raise OSError("refused by the test")

        sys.addaudithook(audit)
        from replaytrace.assistant.client import Model, ModelOptions, Masker, chat
        model = Model(ModelOptions("anthropic/claude-sonnet-5-5", sys.argv[1]), Masker())
        list(model.stream([chat.system("Be brief."), chat.user("Hello")]))
        print(*hosts)
    """
    ws.write("ask.py", program)
    with ScriptedModel([anthropic], litellm=True) as server:
        done = ws.python("ask.py", server.url, env={"ANTHROPIC_API_KEY": "made-up", "no_proxy": "*"})
    assert done.stdout == "127.0.0.1\n"
