"""grpc's and ZeroMQ's clients against real servers, which are gone by the time of each rerun."""

import sys

import pytest

from tests.conftest import Workspace
from tests.network.helpers import PROGRAMS, Run, record
from tests.services import accepts, free_port, running


def record_client(ws: Workspace, name: str) -> Run:
    port = free_port()
    address = f"127.0.0.1:{port}"
    with running([sys.executable, str(PROGRAMS / name), address, "serve"], ws.root, lambda: accepts(port)):
        return record(ws, name, address)


def check_reruns(run: Run) -> None:
    run.check_replay()
    run.check_detour()
    lines = run.stdout.splitlines()
    assert run.fork("names = [b'nut', b'bolt']")["stdout"].splitlines()[1:3] == [lines[2], lines[1]]
    unknown = run.fork("names = [b'screw']")
    assert unknown["verdict"] == "inconclusive" and "the recording has no" in unknown["reason"]


@pytest.mark.slow
def test_grpc_calls_of_every_shape_blocking_and_in_tasks(ws: Workspace) -> None:
    run = record_client(ws, "grpc_calls.py")
    assert (
        "StatusCode.NOT_FOUND\nStatusCode.DEADLINE_EXCEEDED\n[b'x', b'xx', b'xxx']\nb'a+b'\n[b'A', b'B']\n"
        in run.stdout
    )
    assert run.stdout.endswith("no such thing\n[b'y', b'yy', b'yyy']\nb'c+d'\nb'C'\n<grpc.aio.EOF> StatusCode.OK\n")
    check_reruns(run)
    assert "under this time-out" in run.fork("patience = 30")["reason"]


@pytest.mark.slow
def test_zeromq_requests_polls_time_outs_and_tasks(ws: Workspace) -> None:
    run = record_client(ws, "zmq_calls.py")
    assert "[100000, 19]\nResource temporarily unavailable\n[b'c', " in run.stdout
    check_reruns(run)


PIPELINE = """
    import zmq

    with zmq.Context() as context, context.socket(zmq.PULL) as sink, context.socket(zmq.PUSH) as source:
        sink.bind("inproc://jobs")
        source.connect("inproc://jobs")
        first, rest = b"one", [b"a", b"b"]
        source.send(first)  # fork here
        print(sink.recv())
        source.send_multipart(rest)
"""


def test_every_change_to_a_zeromq_message_counts(ws: Workspace) -> None:
    run = record(ws, "app.py", source=PIPELINE)
    for rest in ([b"a", b"b", b"DIE"], [b"ab"]):
        assert run.fork(f"rest = {rest}")["verdict"] == "changed"
    forked = run.fork("first = b'two'")
    assert (forked["verdict"], "sends itself" in forked["reason"]) == ("inconclusive", True), forked["reason"]
