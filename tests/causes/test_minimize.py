"""`replaytrace minimize`."""

import csv
import io
import json
from contextlib import suppress
from pathlib import Path

import pytest

import replaytrace
from replaytrace.analysis.minimize.shrink import shrink


def shrunk(data, fails):
    """The result, and how many candidates were tried."""
    tried = []

    def first_failing(candidates):
        for position, candidate in enumerate(candidates):
            tried.append(candidate)
            with suppress(Exception):
                if fails(candidate):
                    return position

    return shrink(data, first_failing), len(set(tried))


def test_two_rows_of_many_are_found_in_few_tries():
    rows = [b"row %d\n" % number for number in range(20_000)]
    result, tries = shrunk(b"".join(rows), lambda data: b"row 17\n" in data and b"row 15000\n" in data)
    assert result == b"row 17\nrow 15000\n" and tries < 150


def test_a_row_with_a_quoted_line_break_is_removed_whole():
    def fails(data):
        return any(row[0] == "bad" for row in csv.reader(io.StringIO(data.decode(), newline=""), strict=True))

    assert shrunk(b'a,"one\r\ntwo"\r\n' * 9 + b'bad,"x\ny"\r\n', fails)[0] == b"bad"


def test_json_loses_members_at_every_depth_and_characters_stay_whole():
    document = {
        "other": list(range(50)),
        "users": [{"name": f"é{n}", "age": n - 30, "tags": [1]} for n in range(29, 60)],
    }
    fails = lambda data: any(user["age"] < 0 and "é" in user["name"] for user in json.loads(data)["users"])  # noqa: E731
    result, _ = shrunk(json.dumps(document, indent=2).encode(), fails)
    assert result.decode() == '{"users":[{"name":"é","age":-1}]}'


def test_binary_data_and_a_failure_that_needs_no_input():
    assert shrunk(bytes(range(256)), lambda data: b"\xfe\xff" in data)[0] == b"\xfe\xff"
    assert shrunk(b"a\nb\n", lambda data: True)[0] == b""


def test_standard_input_shrinks_to_the_same_failure_and_not_to_another(ws):
    program = "import sys\nwords = sys.stdin.read().split()\nfirst = words[0]\nfor word in words:\n    int(word)\n"
    recording = ws.record_source(program, stdin="1\n2\nxy\n3\n", code=1)
    found = replaytrace.open(recording).minimize(output=ws.root / "small")
    assert (Path(found.path).read_bytes(), found.before, found.after, found.complete) == (b"xy", 9, 2, True)
    assert replaytrace.open(found.recording).show("failure")["locals"]["words"] == "['xy']"


def test_mistakes(ws):
    assert "no failure" in ws.run("minimize", ws.record_source("pass"), code=2).stderr
    failed = ws.record_source("import time\ntime.time()\n1 / 0\n", code=1)
    assert "read no file" in ws.run("minimize", failed, code=2).stderr
    assert "no input data.csv" in ws.run("minimize", failed, "--input", "data.csv", code=2).stderr
    (clock,) = ws.json("sql", failed, "select id from inputs where kind = 'clock'")["rows"][0]
    assert "cannot shrink" in ws.run("minimize", failed, "--input", clock, code=2).stderr


def test_the_budget_ends_the_search_with_the_best_so_far(ws):
    ws.write("data.txt", "a\nb\n")
    recording = ws.record_source("assert 'b' not in open('data.txt').read()\n", code=1)
    found = ws.json("minimize", recording, "--budget", "0.001")
    assert (found["complete"], found["after"], found["input"]) == (False, 4, "data.txt") and "budget" in found[
        "notices"
    ][0]


@pytest.mark.slow
def test_an_http_reply_shrinks(ws):
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
    from threading import Thread

    class Prices(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"[4, 2, 0, 8]")

    with ThreadingHTTPServer(("127.0.0.1", 0), Prices) as server:
        Thread(target=server.handle_request).start()
        program = (
            "import json, sys, urllib.request\nfor n in json.load(urllib.request.urlopen(sys.argv[1])):\n    1 / n\n"
        )
        recording = ws.record_source(program, f"http://127.0.0.1:{server.server_port}/", code=1)
    assert Path(ws.json("minimize", recording)["path"]).read_bytes() == b"[0]"


@pytest.mark.slow
def test_the_body_of_the_request_that_failed_shrinks(ws):
    program = """
        import json, threading, urllib.request, subprocess, sys
        from wsgiref.simple_server import make_server

        def app(environ, respond):
            numbers = json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
            total = sum(1 / number for number in numbers)
            respond("200 OK", [])
            return [b"%f" % total]

        with make_server("127.0.0.1", 0, app) as server:
            client = subprocess.Popen([sys.executable, "client.py", str(server.server_port)])
            for _ in range(2):
                server.handle_request()
            client.wait()
    """
    client = """
        import http.client, sys
        for body in (str(list(range(1, 30))), "[4, 0, 8]"):
            link = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
            link.request("POST", "/", body)
            link.getresponse().read()
    """
    ws.write("client.py", client)
    found = ws.json("minimize", ws.record_source(program))
    assert (Path(found["path"]).read_bytes(), found["before"]) == (b"[0]", 9)
