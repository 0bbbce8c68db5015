import json
import threading
from collections.abc import Callable
from typing import Any

import pytest

from replaytrace.assistant.conversation import Conversation
from replaytrace.assistant.events import Citation, Done, Forked, Move, Text
from replaytrace.assistant.options import ModelOptions, configured_model
from replaytrace.errors import ReplaytraceError
from replaytrace.log.trace import Trace
from replaytrace.query import Session
from tests.assistant.scripted_model import ScriptedModel, call, refuse, say
from tests.assistant.shop import SECRETS, TOKEN, Shop, model
from tests.conftest import Workspace

Cli = Callable[..., Any]
TRUE = 'The discount is too large: <cite at="cart.py:4@2">saving = 400</cite>. '
FALSE = 'It began as <cite at="cart.py:9">amount = 77</cite>. '


def talk(shop: Shop, server: ScriptedModel) -> Conversation:
    return Conversation(Session(shop.recording), ModelOptions("openai/scripted", server.url))


@pytest.mark.slow
def test_the_installed_command_answers_with_evidence_and_takes_a_follow_up(shop: Shop) -> None:
    with ScriptedModel([call("history", name="saving"), say(TRUE), say("Yes.")]) as server:
        done = shop.ws.run("ask", shop.recording, "Why negative?", "-i", *model(server), stdin="Are you sure?\n")
    assert "The discount is too large: `saving = 400` [1]." in done.stdout
    assert "[1] cart.py:4, step" in done.stdout and done.stdout.endswith("Yes.\n")
    assert "saving = 400" in server.requests[1]["messages"][-1]["content"]
    assert "Why negative?" in server.text(2) and server.text(2).endswith("Are you sure?")


def test_a_false_citation_is_sent_back_and_the_correction_is_used(shop: Shop, cli: Cli) -> None:
    with ScriptedModel([say(TRUE + FALSE + "That is all."), say(FALSE.replace("77", "0"))]) as server:
        found = cli("ask", shop.recording, "Why?", *model(server), "--json")
    assert found["answer"] == "The discount is too large: `saving = 400` [1]. It began as `amount = 0` [2]."
    assert (len(found["evidence"]), found["dropped_citations"]) == (2, 0)
    assert "the recording has amount = 0" in server.text(1)


def test_a_lie_told_twice_is_dropped_or_flagged(shop: Shop) -> None:
    with ScriptedModel([say(TRUE + FALSE + "See ghost.py:3. That is all.")]) as server:
        events = list(talk(shop, server).ask("Why?"))
    texts = [event.text for event in events if isinstance(event, Text)]
    assert texts[::2] == ["The discount is too large: `saving = 400` [1]. ", "That is all."]
    assert texts[1].startswith("See ghost.py:3. [Doubtful: ghost.py:3: ")
    assert (events[-1].dropped, len(server.requests)) == (2, 2)


def test_a_repeated_sentence_is_shown_once_and_a_follow_up_sees_the_tags(shop: Shop) -> None:
    with ScriptedModel([say(TRUE * 3), say("Yes [1].")]) as server:
        conversation = talk(shop, server)
        first, second = (list(conversation.ask(question))[-1] for question in ("Why?", "Sure?"))
    assert first.answer.count("too large") == 1 and "numbered claims were checked" in first.caveat
    assert server.requests[1]["messages"][2]["content"] == TRUE.strip()
    assert second.answer == "Yes `[1]`." and "does not vouch" in second.caveat


def test_a_citation_leads_to_its_moment_and_the_model_knows_the_current_one(shop: Shop) -> None:
    with ScriptedModel([say(TRUE)]) as server:
        events = list(talk(shop, server).ask("What is wrong here?", "cart.py:3@2"))
    (citation,) = (event for event in events if isinstance(event, Citation))
    assert citation.step == Trace(shop.recording).resolve("cart.py:4@2").step
    assert "The user is looking at" in server.text() and "percent = 20" in server.text()


def test_it_forks_and_then_walks_through_the_divergences(shop: Shop) -> None:
    with ScriptedModel([call("fork", at="cart.py:4@2", set=["saving=40"]), say("It differs here.")]) as server:
        conversation = talk(shop, server)
        (forked,) = (event for event in conversation.ask("What if?") if isinstance(event, Forked))
        conversation.other = Session(forked.recording)
        first, second = list(conversation.explain(0)), list(conversation.explain(1))
        with pytest.raises(ReplaytraceError, match="no divergence 100"):
            list(conversation.explain(99))
    assert forked.verdict == "fixed"
    assert isinstance(first[0], Move) and (first[0].index, second[0].index) == (0, 1)
    assert isinstance(second[-1], Done)
    assert "Divergence 2 of" in server.requests[-1]["messages"][-1]["content"]


def test_a_tool_call_written_as_json_is_run_and_not_shown(shop: Shop, cli: Cli) -> None:
    written = say('```json\n{"tool": "history",\n "arguments": {"name": "saving"}}\n```')
    with ScriptedModel([refuse(400, "tools are not supported"), written, say(TRUE)]) as server:
        shown = cli("ask", shop.recording, "Why?", "-q", *model(server))
    assert shown.startswith("The discount") and "in discounted: saving = 400" in server.text(2)


def test_a_model_that_goes_round_in_circles_is_stopped(shop: Shop, cli: Cli) -> None:
    with ScriptedModel([call("summary")]) as server:
        assert "kept calling tools" in cli("ask", shop.recording, "Why?", *model(server), code=2)
    assert "you have made this very call" in server.text(-1) and len(server.requests) < 10


def test_a_cancelled_question_leaves_no_trace_in_the_next(shop: Shop) -> None:
    cancel = threading.Event()
    with ScriptedModel([call("summary"), say("Fine.")]) as server:
        conversation = talk(shop, server)
        with pytest.raises(ReplaytraceError, match="Cancelled"):
            for event in conversation.ask("Forget this", cancel=cancel):
                if event.text.startswith("summary"):
                    cancel.set()
        assert list(conversation.ask("Again"))[-1].answer == "Fine."
    assert "Forget this" not in server.text(-1)


def test_a_dry_run_prints_the_very_request_and_sends_nothing(shop: Shop, cli: Cli) -> None:
    with ScriptedModel([say("Fine.")]) as server:
        arguments = ("ask", shop.recording, f"Is {TOKEN} right?", *model(server), "--json")
        (request,) = cli(*arguments, "--dry-run")["requests"]
        assert server.requests == []
        cli(*arguments)
    assert (request["messages"], request["tools"]) == (server.requests[0]["messages"], server.requests[0]["tools"])
    assert not any(secret in json.dumps(request) for secret in SECRETS)


def test_without_a_model_it_says_how_to_add_one(shop: Shop, cli: Cli) -> None:
    assert "REPLAYTRACE_MODEL" in cli("ask", shop.recording, "Why?", code=2)


def test_a_flag_beats_the_environment_which_beats_the_project(ws: Workspace, monkeypatch: pytest.MonkeyPatch) -> None:
    ws.write("pyproject.toml", '[tool.replaytrace]\nmodel = "a/1"\napi-base = "http://127.0.0.1:1"\nmax-cost = 2\n')
    monkeypatch.chdir(ws.root)
    assert configured_model() == ModelOptions("a/1", "http://127.0.0.1:1", max_cost=2)
    monkeypatch.setenv("REPLAYTRACE_MODEL", "b/2")
    assert configured_model() == ModelOptions("b/2", None, max_cost=2)
    assert configured_model("c/3", max_cost=1) == ModelOptions("c/3", None, max_cost=1)
    ws.write("pyproject.toml", '[tool.replaytrace]\napi-base = "http://127.0.0.1:1"\n')
    with pytest.raises(ReplaytraceError, match="has `api-base` but no `model`"):
        configured_model()
