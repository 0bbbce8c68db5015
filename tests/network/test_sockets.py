"""Sockets below HTTP: within one process, and against peers that speak other protocols."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from tests.conftest import Workspace
from tests.network.helpers import Run, record
from tests.network.servers import Datagrams, Lines, Web, make_certificate, serve


@pytest.mark.slow
def test_every_call_within_one_process(ws: Workspace) -> None:
    make_certificate(ws.root)
    run = record(ws, "sockets.py")
    token = run.stdout.split("ABC")[1][:8]
    plain = ws.python("sockets.py").stdout
    other = plain.split("ABC")[1][:8]
    for ours, theirs in ((token, other), (token.lower(), other.lower()), (token.lower()[:4], other.lower()[:4])):
        plain = plain.replace(theirs, ours)
    assert run.stdout == plain
    (ws.root / "cert.pem").unlink()
    (ws.root / "key.pem").unlink()
    run.check_replay()
    forked = run.fork("detour=True")
    assert forked["stdout"] == run.stdout, forked
    assert ws.run("replay", forked["recording"]).stdout == run.stdout


PEERS = """
    import socket, sys, urllib.request

    lines, datagrams, web = sys.argv[1:]

    def say(words):
        with socket.create_connection(("127.0.0.1", int(lines))) as connection, connection.makefile("rw") as file:
            print(file.readline().strip())
            for word in words:
                print(word, file=file, flush=True)
                print(file.readline().strip())

    def ping(words):
        with socket.socket(type=socket.SOCK_DGRAM) as udp:
            for word in words:
                udp.sendto(word.encode(), ("127.0.0.1", int(datagrams)))
                print(udp.recvfrom(100)[0].decode())

    def get(path, timeout, **headers):
        try:
            request = urllib.request.Request(web + path, headers=headers)
            print(urllib.request.urlopen(request, timeout=timeout).read().decode())
        except OSError as error:
            print(repr(error))

    def main():
        said, pinged, path, headers, patience = ["one", "two"], ["left", "right"], "/a", {"key": "1"}, 0.2
        say(said)  # fork here
        ping(pinged)
        get(path, 30, **headers)
        get("/hang", patience)

    main()
"""


@pytest.fixture(scope="module")
def peers(make_ws: Callable[[], Workspace]) -> Iterator[tuple[Run, list[Any]]]:
    with serve(Lines) as lines, serve(Datagrams) as datagrams, serve(Web) as web:
        run = record(make_ws(), "peers.py", lines.port, datagrams.port, web.url, source=PEERS)
        # The program gives up on its last request, so it may end before the server has counted that one.
        deadline = time.monotonic() + 120
        while "/hang" not in web.requests:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        yield run, [lines, datagrams, web]


def heard(servers: list[Any]) -> list[str]:
    requests = [request for server in servers for request in server.requests]
    for server in servers:
        server.requests.clear()
    return requests


def test_other_protocols_and_time_outs_replay_and_reorder(peers: tuple[Run, list[Any]]) -> None:
    run, servers = peers
    heard(servers)
    hello, one, two, left, right, page, timed_out = run.stdout.splitlines()
    assert timed_out == "TimeoutError('timed out')"
    run.check_replay()
    forked = run.fork("said=['two', 'one']", "pinged=['right', 'left']", "headers={'key': '1', 'X-Request-Id': '7'}")
    assert forked["stdout"].splitlines() == [hello, two, one, right, left, page, timed_out], forked
    assert heard(servers) == []


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("said=['one', 'three']", "b'three\\n'"),
        ("pinged=['up']", "b'up'"),
        ("path='/other'", "GET http://127.0.0.1:"),
        ("headers={'key': '2'}", "differs in the header key"),
        ("patience=60", "waits longer"),
        ("lines=str(int(datagrams))", "no connection to 127.0.0.1:"),
    ],
)
def test_what_the_recording_cannot_answer_is_named(peers: tuple[Run, list[Any]], change: str, named: str) -> None:
    run, servers = peers
    heard(servers)
    forked = run.fork(change)
    assert (forked["verdict"], heard(servers)) == ("inconclusive", [])
    assert named in forked["reason"]


def test_other_protocols_go_live_on_a_new_connection(peers: tuple[Run, list[Any]]) -> None:
    run, servers = peers
    heard(servers)
    forked = run.fork("said=['three']", "pinged=['up', 'left']", "lines=lines", live=True)
    assert [line.split()[0] for line in forked["stdout"].splitlines()[:4]] == ["hello", "three", "up", "left"], forked
    assert heard(servers) == ["three", "up"]


def test_a_failed_handshake_replays_and_is_not_assumed_under_other_checks(ws: Workspace) -> None:
    source = """
        import socket, ssl, sys

        def main():
            context = ssl.create_default_context()
            try:  # fork here
                with context.wrap_socket(socket.socket(), server_hostname="127.0.0.1") as secure:
                    secure.connect(("127.0.0.1", int(sys.argv[1])))
                    print(secure.version())
            except ssl.SSLCertVerificationError as error:
                print(error.reason, error.verify_code, error.verify_message, error)

        main()
    """
    with serve(Web, make_certificate(ws.root)) as server:
        run = record(ws, "app.py", server.port, source=source)
        assert run.stdout.startswith("CERTIFICATE_VERIFY_FAILED 18 self")
        run.check_replay()
        trusting = f"context=ssl.create_default_context(cadata={(ws.root / 'cert.pem').read_text()!r})"
        assert "no TLS handshake with 127.0.0.1" in run.fork(trusting)["reason"]
        assert run.fork(trusting, live=True)["stdout"] == "TLSv1.3\n"


def test_recorded_code_that_pumps_bios_sees_the_same_cipher_text(ws: Workspace) -> None:
    source = """
        import hashlib, socket, ssl, sys

        incoming, outgoing, seen = ssl.MemoryBIO(), ssl.MemoryBIO(), hashlib.sha256()
        tls = ssl.create_default_context(cafile="cert.pem").wrap_bio(incoming, outgoing, server_hostname="127.0.0.1")
        connection = socket.create_connection(("127.0.0.1", int(sys.argv[1])))

        def pump(action, *arguments):
            while True:
                try:
                    return action(*arguments)
                except ssl.SSLWantReadError:
                    sent = outgoing.read()
                    connection.sendall(sent)
                    received = connection.recv(4096)
                    seen.update(sent + received)
                    incoming.write(received)

        pump(tls.do_handshake)
        pump(tls.write, b"GET /pumped HTTP/1.0\\r\\n\\r\\n")
        print(pump(tls.read, 15), seen.hexdigest(), len(tls._sslobj.get_verified_chain()[0].public_bytes(2)))
    """
    with serve(Web, make_certificate(ws.root)) as server:
        run = record(ws, "app.py", server.port, source=source)
    assert run.stdout.startswith("b'HTTP/1.1 200 OK'")
    run.check_replay()
