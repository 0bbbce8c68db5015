"""Agent runs, made with the real OpenAI and Anthropic clients against a loopback model over TLS."""

from collections.abc import Callable, Iterator
from typing import Any

import pytest

from replaytrace.analysis.timeline import timeline
from replaytrace.analysis.timeline.rewrite import replacement
from replaytrace.engine.changes import options
from replaytrace.log.trace import Trace
from tests.conftest import Workspace
from tests.network.helpers import Run, record
from tests.network.models import THOUGHT, Model
from tests.network.servers import Web, make_certificate, serve

APIS = [api for api in ("openai.chat", "openai.responses", "anthropic.messages") for _ in (False, True)]


@pytest.fixture(scope="module")
def agents(make_ws: Callable[[], Workspace]) -> Iterator[tuple[Run, Any]]:
    ws = make_ws()
    with serve(Model, make_certificate(ws.root)) as server:
        yield record(ws, "agents.py", server.url), server


@pytest.mark.slow
def test_conversations_replay_at_no_cost(agents: tuple[Run, Any]) -> None:
    run, server = agents
    server.requests.clear()
    run.check_replay()
    assert server.requests == []


@pytest.mark.slow
def test_each_api_is_decoded_streamed_or_not(agents: tuple[Run, Any]) -> None:
    run, _ = agents
    *events, refused = run.ws.json("timeline", run.path, "--kind", "model", "--kind", "tool")["events"]
    assert [event["kind"] for event in events] == ["model", "tool", "model"] * 6
    for n, (api, printed) in enumerate(zip(APIS, run.stdout.splitlines(), strict=False)):
        first, tool, second = (event[event["kind"]] for event in events[3 * n : 3 * n + 3])
        assert (first["api"], first["streamed"], first["tools_offered"]) == (api, bool(n % 2), ["lookup"])
        assert first["tools_chosen"] == [{"id": "t1", "name": "lookup", "arguments": {"city": "Oslo"}, "result": None}]
        assert (first["reasoning"], first["input_tokens"], first["output_tokens"]) == (THOUGHT, 11, 7)
        assert (tool["result"], tool["moment"]) == ("<<rain in Oslo>>", f"lookup@{n + 1}")
        assert [(m["role"], m["text"]) for m in second["messages"]] == [("user", "Weather?"), ("tool", tool["result"])]
        assert second["reply"] == printed
    assert events[3]["duration_ms"] > 0
    assert (refused["ok"], refused["outcome"]) == (False, "HTTP 429: Slow down.")


def test_recordings_are_listed_by_the_tool_that_was_called(agents: tuple[Run, Any]) -> None:
    run, _ = agents
    other = run.ws.record("-c", "def lookup(): pass\nlookup()")
    listed = {tool: run.ws.json("list", other.parent, "--tool", tool)["recordings"] for tool in ("lookup", "book")}
    assert [entry["path"] for entry in listed["lookup"] if not entry["parent"]] == [str(run.path)]
    assert listed["book"] == []


@pytest.mark.slow
def test_a_tool_result_is_replaced_and_the_model_goes_on(agents: tuple[Run, Any]) -> None:
    run, server = agents
    server.requests.clear()
    forked = run.ws.json("timeline", run.path, "--replace", "lookup@last='<<sun>>'", "--live", "-o", run.ws.new_path())
    assert server.requests == ["messages"], forked["reason"]
    tool, model = (forked["other_events"][row["b"] - 1] for row in forked["rows"] if not row["same"])
    assert (tool["tool"]["result"], model["model"]["reply"][:4]) == ("<<sun>>", "sun ")
    shown = run.ws.run("timeline", run.path, forked["recording"]).stdout
    assert any("<<rain in Oslo>>" in line and "<<sun>>" in line for line in shown.splitlines())


@pytest.mark.slow
def test_a_model_reply_is_replaced_in_the_form_that_each_client_expects(agents: tuple[Run, Any]) -> None:
    run, server = agents
    trace = Trace(run.path)
    events = [event for event in timeline(trace).events if event.model or event.tool]
    tools = [replacement(events[3 * n], f"{{'tool': 'lookup', 'arguments': {{'city': 'C{n}'}}}}") for n in range(6)]
    server.requests.clear()
    forked = run.fork_with(*options(trace, tools), "--live")
    assert [line[:10] for line in forked["stdout"].splitlines()[:6]] == [f"rain in C{n}" for n in range(6)], forked
    assert len(server.requests) == 6
    texts = [replacement(events[3 * n + 2], f"'reply {n}'") for n in range(6)]
    assert run.fork_with(*options(trace, texts))["stdout"].splitlines() == [*(f"reply {n}" for n in range(6)), "429"]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--event", "99"], "or named lookup, model"),
        (["--replace", "model=hello there"], "Give the text in quotes"),
        (["--replace", "1"], "an event and a value"),
        (["--live"], "Add --replace"),
    ],
)
def test_mistakes_get_advice(agents: tuple[Run, Any], arguments: list[str], advice: str) -> None:
    run, _ = agents
    assert advice in run.ws.run("timeline", run.path, *arguments, code=2).stderr


def test_http_sql_and_subprocesses_come_in_order_and_as_text(ws: Workspace) -> None:
    source = """
        import sqlite3, subprocess, sys, urllib.request

        db = sqlite3.connect(":memory:")
        db.execute("select ?, '\\x1b[31m[bold]'", (7,))
        urllib.request.urlopen(urllib.request.Request(sys.argv[1] + "/gzip", b"sent", {"Authorization": "hush"})).read()
        subprocess.run(["sh", "-c", "exit 3"])
        try:
            db.execute("select missing")
        except sqlite3.Error:
            pass
    """
    with serve(Web) as server:
        run = record(ws, "app.py", server.url, source=source)
    events = ws.json("timeline", run.path)["events"]
    assert [(e["kind"], e["ok"]) for e in events] == [("sql", True), ("http", True), ("process", False), ("sql", False)]
    assert (events[1]["title"], events[2]["outcome"]) == (f"POST {server.url}/gzip", "exit code 3")
    assert "no such column" in events[3]["outcome"]
    shown = ws.run("timeline", run.path).stdout
    assert "\x1b" not in shown and "\\x1b[31m[bold]" in shown
    whole = ws.run("timeline", run.path, "--event", "2").stdout
    assert '"path": "/gzip"' in whole and "hush" not in whole
