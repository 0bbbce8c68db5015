"""Each provider's bodies, read without a recording."""

import json

import pytest

from replaytrace.analysis.timeline.events import Event, HttpExchange, ToolRequest
from replaytrace.analysis.timeline.providers import model_call
from replaytrace.analysis.timeline.rewrite import reply_body
from replaytrace.analysis.timeline.views import side_by_side

ASKED = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
GEMINI = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}


def read(path, request, reply):
    body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
    return model_call(HttpExchange("POST", f"http://h{path}", (), json.dumps(request).encode(), 200, (), body))


def sse(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def deltas(*each):
    return sse(*({"choices": [{"delta": delta}]} for delta in each))


def chosen(call):
    return [(one.name, one.arguments, one.result) for one in call.tools_chosen]


@pytest.mark.parametrize("ids", [("a", "b"), ("", "")])
def test_parallel_calls_under_one_index_stay_apart(ids):
    parts = [{"index": 0, "id": id, "function": {"name": "f", "arguments": f'{{"n": {n}'}} for n, id in enumerate(ids)]
    end = {"index": 0, "function": {"arguments": "}"}}
    call = read("/chat/completions", ASKED, deltas(*({"tool_calls": [part, end]} for part in parts)))
    assert chosen(call) == [("f", {"n": 0}, None), ("f", {"n": 1}, None)]


def test_content_may_be_a_list_of_parts():
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": "Hel"}]
    streamed = read("/chat/completions", ASKED, deltas({"content": parts}, {"content": "lo"}))
    whole = read("/chat/completions", ASKED, {"choices": [{"message": {"content": parts}}]})
    assert (streamed.reply, streamed.reasoning, whole.reply, whole.reasoning) == ("Hello", "Hm.", "Hel", "Hm.")


def test_tools_that_the_provider_runs_come_with_their_results():
    search = {"type": "web_search_call", "id": "1", "status": "completed", "action": {"query": "tea"}}
    remote = {"type": "mcp_call", "id": "2", "name": "roll", "arguments": '{"n": 2}', "output": "7"}
    call = read("/responses", {"model": "m", "input": "Hi"}, {"output": [search, remote]})
    assert chosen(call) == [("web_search", {"query": "tea"}, "completed"), ("roll", {"n": 2}, "7")]
    use = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "tea"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "s", "content": [{"type": "page", "url": "u"}]}
    assert chosen(read("/messages", ASKED, {"content": [use, found]})) == [("web_search", {"query": "tea"}, "u")]


@pytest.mark.parametrize("frame", [sse, lambda *events: list(events)], ids=["events", "list"])
def test_gemini(frame):
    asking = {"functionCall": {"name": "f", "args": {"n": 1}}}
    pieces = [[{"text": "Hm.", "thought": True}, {"text": "Hel"}], [{"text": "lo"}, asking]]
    usage = {"promptTokenCount": 9, "candidatesTokenCount": 2, "thoughtsTokenCount": 1}
    reply = frame(*({"candidates": [{"content": {"parts": parts}}], "usageMetadata": usage} for parts in pieces))
    told = {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {"ok": 1}}}]}
    request = {"contents": [told], "tools": [{"functionDeclarations": [{"name": "f"}]}, {"googleSearch": {}}]}
    call = read("/v1beta/models/gemini-x:streamGenerateContent", request, reply)
    assert (call.model, call.reply, call.reasoning, call.output_tokens) == ("gemini-x", "Hello", "Hm.", 3)
    assert (call.tools_offered, chosen(call)) == (("f", "googleSearch"), [("f", {"n": 1}, None)])
    assert (call.messages[0].tool_request_id, call.messages[0].text) == (call.tools_chosen[0].id, '{"ok": 1}')


def test_ollama():
    asking = [{"function": {"name": "f", "arguments": {"n": n}}} for n in (1, 2)]
    lines = [{"message": {"content": "Hel", "tool_calls": asking}}, {"message": {"content": "lo"}, "eval_count": 2}]
    request = ASKED | {"messages": [{"role": "tool", "content": text} for text in "ab"]}
    call = read("/api/chat", request, "\n".join(map(json.dumps, lines)).encode())
    assert (call.reply, call.output_tokens, call.streamed) == ("Hello", 2, True)
    assert [one.id for one in call.tools_chosen] == [one.tool_request_id for one in call.messages]
    assert read("/api/generate", {"model": "m", "prompt": "Hi", "stream": False}, {"response": "Yes"}).reply == "Yes"


@pytest.mark.parametrize(
    ("path", "request_body"),
    [("/models/g:generateContent", GEMINI), ("/models/g:streamGenerateContent", GEMINI), ("/api/chat", ASKED)],
)
def test_a_replaced_reply_reads_back(path, request_body):
    body = reply_body(read(path, request_body, b""), "No.", [ToolRequest("1", "f", '{"n": 1}')])
    call = read(path, request_body, body)
    assert (call.reply, chosen(call)) == ("No.", [("f", {"n": 1}, None)])


def test_two_requests_are_shown_where_they_differ():
    def event(request):
        http = HttpExchange("POST", "http://h/messages", (), json.dumps(request).encode(), None, (), b"")
        return Event("model", 0, 0, 0, 0, "m", "", model=model_call(http), http=http)

    long = [ASKED | {"system": f"{'Be kind. ' * 50}Answer in {language}."} for language in ("French", "Dutch")]
    (row,) = side_by_side([event(long[0])], [event(long[1])])
    assert row.difference.startswith("system: ") and "in French" in row.difference and "in Dutch" in row.difference
    (row,) = side_by_side([event(ASKED | {"temperature": 0})], [event(ASKED | {"temperature": 1})])
    assert (row.same, row.difference) == (False, "temperature: 0 → 1")
