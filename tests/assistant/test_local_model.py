"""`ask` and `diagnose` against a real model. It proves the wiring and the handling of bad replies, not accuracy.

Set LOCAL_MODEL_SERVER to the `transformers` command of an environment that has `torch` and `transformers[serving]`.
"""

import os
import socket
import subprocess
import time
from collections.abc import Iterator

import pytest

from tests.assistant.shop import FILES, SECRETS, Shop

SERVER = os.environ.get("LOCAL_MODEL_SERVER")
MODEL = os.environ.get("LOCAL_MODEL", "HuggingFaceTB/SmolLM2-360M-Instruct")

pytestmark = [pytest.mark.optional, pytest.mark.skipif(not SERVER, reason="LOCAL_MODEL_SERVER is not set")]


@pytest.fixture(scope="module")
def flags() -> Iterator[list[str]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = subprocess.Popen(
        [SERVER, "serve", MODEL, "--host", "127.0.0.1", "--port", str(port), "--dtype", "float32"]
    )
    try:
        for _ in range(900):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert server.poll() is None, "the model's server ended"
            time.sleep(1)
        small = "--reply-tokens 80 --context-tokens 700 --model-timeout 900 --tool-calls json"
        yield ["--model", f"openai/{MODEL}", "--api-base", f"http://127.0.0.1:{port}/v1", *small.split()]
    finally:
        server.kill()
        server.wait()


def test_ask(shop: Shop, flags: list[str]) -> None:
    found = shop.ws.json("ask", shop.recording, "Which exception ended the run, and why?", *flags, timeout=3000)
    print(found)
    assert found["tokens"] > 0 and (found["answer"] or found["dropped_citations"])
    assert not any(secret in str(found) for secret in SECRETS)


def test_diagnose(shop: Shop, flags: list[str]) -> None:
    report = shop.ws.json("diagnose", shop.recording, "--fix", "--max-rounds", 1, *flags, timeout=3000)
    print(report)
    assert report["requests"] >= 3 and report["suspects"]
    assert (
        report["hypotheses"]
        or any("no usable hypotheses" in note for note in report["notes"])
        or report["dropped_citations"]
    )
    for one in report["hypotheses"]:
        assert one["status"] != "confirmed" or any(e["kind"] == "fork" and e["supports"] for e in one["evidence"])
    assert shop.tree() == FILES
