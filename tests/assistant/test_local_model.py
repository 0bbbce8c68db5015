"""`ask` and `diagnose` against a real model. It proves the wiring and the handling of bad replies, not accuracy.

Set LOCAL_MODEL_URL to a running server that speaks OpenAI's format, and LOCAL_MODEL to its name for the model.
"""

import os

import pytest

from tests.assistant.shop import FILES, SECRETS, Shop

URL = os.environ.get("LOCAL_MODEL_URL")
MODEL = os.environ.get("LOCAL_MODEL", "HuggingFaceTB/SmolLM2-360M-Instruct")
SMALL = "--reply-tokens 160 --context-tokens 900 --model-timeout 900 --tool-calls json"
FLAGS = ["--model", f"openai/{MODEL}", "--api-base", URL, *SMALL.split()]

pytestmark = [pytest.mark.optional, pytest.mark.skipif(not URL, reason="LOCAL_MODEL_URL is not set")]


def test_ask(shop: Shop) -> None:
    found = shop.ws.json("ask", shop.recording, "Which exception ended the run, and why?", *FLAGS, timeout=3000)
    print(found)
    assert found["tokens"] > 0 and (found["answer"] or found["dropped_citations"])
    assert not any(secret in str(found) for secret in SECRETS)


def test_diagnose(shop: Shop) -> None:
    report = shop.ws.json("diagnose", shop.recording, "--fix", "--max-rounds", 1, *FLAGS, timeout=3000)
    print(report)
    assert report["requests"] >= 3 and report["suspects"]
    assert (
        report["hypotheses"]
        or any("no usable hypotheses" in note for note in report["notices"])
        or report["dropped_citations"]
    )
    for one in report["hypotheses"]:
        assert one["status"] != "confirmed" or any(e["kind"] == "fork" and e["supports"] for e in one["evidence"])
    assert shop.tree() == FILES
