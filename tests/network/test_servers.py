"""Programs that serve: under concurrent clients, and in forks, where the recorded clients come again."""

import os
import signal
import socket
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.conftest import BIN, Workspace
from tests.network.helpers import Run

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.mark.slow
@pytest.mark.parametrize("app", ["flask", "fastapi"])
def test_a_web_app_replays_without_its_database_service_or_clients(ws: Workspace, app: str) -> None:
    assert "identical" in ws.python(BENCHMARKS / "webapp.py", app, "--requests", 40, "--repeat", 1).stdout


@pytest.mark.slow
def test_threads_tasks_and_signals_replay_in_fresh_rounds(ws: Workspace) -> None:
    assert ws.python(BENCHMARKS / "rounds.py", "--rounds", 2).stdout.count("2 of 2") == 3


THREADED = """
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            print(self.path, body, len(reply))
            self.send_response_only(200)
            self.send_header("Content-Length", len(reply))
            self.end_headers()
            self.wfile.write(reply)

    reply = b"ok"
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)  # fork here
    print(server.server_port, flush=True)
    try:
        server.serve_forever()
    except KeyboardInterrupt:
        print("stopped")
"""
ASYNCHRONOUS = """
    import socket, uvicorn

    async def app(scope, receive, send):
        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message["body"], message["more_body"]
        print(scope["path"], body, len(reply))
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": reply})

    reply = b"ok"
    listener = socket.create_server(("127.0.0.1", 0))  # fork here
    print(listener.getsockname()[1], flush=True)
    server = uvicorn.Server(uvicorn.Config(app, loop="asyncio", lifespan="off", log_level="error"))
    try:
        server.run([listener])
    except KeyboardInterrupt:
        print("stopped")
"""


@pytest.mark.parametrize("source", [THREADED, ASYNCHRONOUS], ids=["threads", "asyncio"])
def test_recorded_clients_come_again_to_a_server_that_answers_otherwise(ws: Workspace, source: str) -> None:
    ws.write("app.py", source)
    path = ws.new_path()
    command = [BIN / "replaytrace", "record", "-q", "-o", path, sys.executable, "app.py"]
    with subprocess.Popen(
        command, cwd=ws.root, env=ws.env, stdout=subprocess.PIPE, text=True, process_group=0
    ) as server:
        try:
            assert server.stdout
            port = server.stdout.readline()
            for targets in (["/a", "/b"], ["/c", "/d"]):
                connection = HTTPConnection("127.0.0.1", int(port), timeout=120)
                for target in targets:
                    connection.request("POST", target, b"body")
                    assert connection.getresponse().read() == b"ok"
                # The server closes its end once it has seen the client leave.
                connection.sock.shutdown(socket.SHUT_WR)
                assert connection.sock.recv(1) == b""
                connection.close()
            os.killpg(server.pid, signal.SIGINT)
            run = Run(ws, "app.py", path, port + server.communicate(timeout=120)[0])
        finally:
            server.terminate()
    assert run.stdout.endswith("stopped\n")
    forked = run.fork("reply=b'x' * 500")
    assert forked["stdout"] == run.stdout.replace("' 2\n", "' 500\n") != run.stdout, forked
    events = ws.json("timeline", path)["events"]
    assert [event["title"].rpartition("/")[2] for event in events] == ["a", "b", "c", "d"]
    edited = run.fork_with("--input", f"{events[1]['input_id']}=old * 2")
    assert edited["stdout"] == run.stdout.replace("/b b'body'", "/b b'bodybody'"), edited
