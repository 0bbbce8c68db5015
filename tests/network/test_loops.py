"""Programs on uvloop and gevent, whose event loops are native code, as clients and as servers."""

import sys
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.conftest import BIN, Workspace
from tests.network.helpers import record
from tests.services import accepts, free_port, running


def test_uvloop_with_streams_datagrams_threads_and_signals(ws: Workspace) -> None:
    run = record(ws, "loop_uvloop.py")
    assert run.stdout.startswith(
        "begun\nuvloop\n[b'A\\n', b'B\\n']\nb'C\\n'\nrefused\n(b'letter', '127.0.0.1')\n('127.0.0.1', 80)\n[1, 2, 4]\n"
    )
    run.check_replay()
    run.check_detour()


def test_a_child_that_uvloop_starts_runs_but_stops_a_replay(ws: Workspace) -> None:
    source = """
        import asyncio, uvloop

        async def main():
            for word in (b"a", b"b"):
                child = await asyncio.create_subprocess_exec("cat", stdin=-1, stdout=-1)
                print(await child.communicate(word), child.returncode)

        uvloop.run(main())
    """
    run = record(ws, "app.py", source=source)
    assert run.stdout == "(b'a', None) 0\n(b'b', None) 0\n"
    assert "start a process, which cannot be replayed" in ws.run("replay", run.path, code=1).stderr


@pytest.mark.slow
def test_gevent_with_streams_time_outs_threads_signals_and_a_child(ws: Workspace) -> None:
    run = record(ws, "loop_gevent.py")
    assert run.stdout == "begun\n[b'A', b'B', b'C']\n32\nTrue\nb'from a child\\n'\n"
    run.check_replay()
    run.check_detour()


def test_greenlets_wake_in_the_recorded_order(ws: Workspace) -> None:
    source = """
        import gevent, random

        def nap(name):
            for _ in range(5):
                gevent.sleep(random.random() / 1000)
                print(name, end="")

        gevent.joinall([gevent.spawn(nap, name) for name in "abcdef"])
    """
    record(ws, "app.py", source=source).check_replay()


FASTAPI = """
    from fastapi import FastAPI

    app = FastAPI()

    @app.get("/{number}")
    def share(number: int):
        size = number % 3
        return 60 // size
"""
FLASK = """
    import time
    from flask import Flask

    app = Flask(__name__)

    @app.get("/<int:number>")
    def share(number):
        time.sleep(0.001)
        size = number % 3
        return str(60 // size)
"""


def serve(ws: Workspace, port: int, command: str) -> Path:
    path = ws.new_path()
    words = [str(BIN / "replaytrace"), "record", "-q", "-o", str(path), sys.executable, "-m", *command.split()]
    statuses = []
    with running(words, ws.root, lambda: accepts(port), env={**ws.env, "XDG_RUNTIME_DIR": str(ws.root)}):
        for number in range(1, 6):
            connection = HTTPConnection("127.0.0.1", port, timeout=120)
            connection.request("GET", f"/{number}")
            reply = connection.getresponse()
            statuses.append(reply.status)
            reply.read()
            connection.close()
    assert statuses == [200, 200, 500, 200, 200]
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "command"),
    [
        (FASTAPI, "uvicorn app:app --loop uvloop --http httptools --port {}"),
        (FLASK, "gunicorn app:app --worker-class gevent --bind 127.0.0.1:{}"),
    ],
    ids=["uvicorn", "gunicorn"],
)
def test_a_server_replays_and_a_fork_mends_its_failed_request(ws: Workspace, source: str, command: str) -> None:
    ws.write("app.py", source)
    port = free_port()
    path = serve(ws, port, command.format(port))
    assert ws.json("replay", path)["identical"]
    ws.write("app.py", source.replace("number % 3", "number % 3 or 3"))
    forked = ws.json("fork", path, "--edited", "-o", ws.new_path())
    assert forked["verdict"] == "fixed", forked
