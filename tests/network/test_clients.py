"""HTTP clients, over TLS and without, in replays and in forks that ask for other things."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from replaytrace.log.trace import Trace
from tests.conftest import Workspace
from tests.network.helpers import Run, record
from tests.network.servers import Web, make_certificate, serve

CLIENTS = ["urllib-tls", "requests-tls", "httpx-plain", "async_httpx-tls", "aiohttp-tls"]


@pytest.fixture(scope="module", params=CLIENTS)
def client(request: pytest.FixtureRequest, make_ws: Callable[[], Workspace]) -> Iterator[tuple[Run, Any]]:
    library, transport = request.param.split("-")
    ws = make_ws()
    context = make_certificate(ws.root)
    with serve(Web, context if transport == "tls" else None) as server:
        yield record(ws, "clients.py", library, server.url), server


@pytest.mark.slow
def test_replays_without_the_server_or_the_certificate(client: tuple[Run, Any]) -> None:
    run, server = client
    server.requests.clear()
    certificate = run.ws.root / "cert.pem"
    hidden = certificate.rename(run.ws.base / "hidden.pem")
    try:
        run.check_replay()
    finally:
        hidden.rename(certificate)
    assert server.requests == []
    assert len(run.stdout.splitlines()) == 4


def test_requests_in_another_order_get_their_own_replies(client: tuple[Run, Any]) -> None:
    run, server = client
    server.requests.clear()
    first, a, b, c = run.stdout.splitlines()
    forked = run.fork("paths=[*paths[::-1], '/a']")
    assert forked["stdout"].splitlines() == [first, c, b, a, a], forked
    assert server.requests == []


@pytest.mark.slow
def test_a_live_fork_sends_only_what_is_new_and_replays(client: tuple[Run, Any]) -> None:
    run, server = client
    server.requests.clear()
    forked = run.fork("paths=['/new/chunked', '/a', '/newer']", live=True)
    assert server.requests == ["/new/chunked", "/newer"], forked
    _, new, a, newer = forked["stdout"].splitlines()
    assert (new.split()[0], a, newer.split()[0]) == ("/new/chunked", run.stdout.splitlines()[1], "/newer")
    assert run.ws.run("replay", forked["recording"]).stdout == forked["stdout"]
    assert len(server.requests) == 2


def test_a_reply_in_several_reads_is_edited_whole(client: tuple[Run, Any]) -> None:
    run, _ = client
    events = run.ws.json("timeline", run.path, "--kind", "http")["events"]
    assert [json.loads(event["http"]["response_body"])["path"][:2] for event in events] == ["/f", "/a", "/b", "/c"]
    longer = "old.replace(b'\"token\": \"', b'\"token\": \"' + b'x' * 100000)"
    forked = run.fork_with(
        "--input",
        f"{events[2]['input_id']}={{'path': 'new', 'token': 1}}",
        "--input",
        f"{events[3]['input_id']}={longer}",
    )
    first, a, _, c = run.stdout.splitlines()
    assert forked["stdout"].splitlines() == [first, a, "new 1", c.replace(" ", " " + "x" * 100000)], forked["reason"]


def test_cipher_text_is_not_stored(client: tuple[Run, Any]) -> None:
    run, _ = client
    stored = b"".join(
        value
        for entry in Trace(run.path).inputs("socket", "tls")
        for value in (entry.sent, entry.result)
        if isinstance(value, bytes)
    )
    assert b"GET /first" in stored
    assert stored.count(b"\x17\x03\x03") == 0, "a TLS record of application data"
