"""`replaytrace minimize`."""

import csv
import gzip
import io
import json
import random
import textwrap
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import pytest

import replaytrace
from replaytrace.analysis.minimize.remove import remove_parts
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
    assert result == b"row 17\nrow 15000\n" and tries < 70


@pytest.mark.parametrize(("size", "needed"), [(0, 0), (1, 1), (9, 9), (40, 7), (500, 0), (500, 3), (500, 30)])
def test_exactly_the_needed_parts_stay(size, needed):
    kept = sorted(random.Random(size).sample(range(size), needed))
    first_failing = lambda candidates: next((at for at, one in enumerate(candidates) if {*kept} <= {*one}), None)  # noqa: E731
    assert remove_parts(list(range(size)), first_failing) == kept


def test_records_of_several_lines_go_together():
    def fails(data):
        lines = data.splitlines()
        return len(lines) % 4 == 0 and lines[0] == b"@" and b"bad" in lines[1::4]

    assert len(shrunk(b"@\nok\n+\n!\n" * 200 + b"@\nbad\n+\n!\n", fails)[0].splitlines()) <= 16


def has_zero(document):
    return any(item["price"] == 0 for item in document)


ITEMS = [{"name": "é 😀", "price": number - 70} for number in range(200)]
XML = "<all>\n" + "".join(f'  <item a="b">\n    <br/><p>{one["price"]}</p>\n  </item>\n' for one in ITEMS) + "</all>"
CSV = "name;price\r\n" + "".join(f'"a;\r\nb";{one["price"]}\r\n' for one in ITEMS)
SAVED = {
    "escaped JSON": (
        json.dumps(ITEMS, indent=2).encode(),
        lambda data: has_zero(json.loads(data.decode("ascii"))),
        b'[{"price":0}]',
    ),
    "JSON with half of a surrogate pair": (
        json.dumps([{"name": "\ud83d", "price": 1}, *ITEMS]).encode(),
        lambda data: has_zero(json.loads(data)),
        b'[{"price":0}]',
    ),
    "JSON with a byte order mark": (
        json.dumps(ITEMS, ensure_ascii=False).encode("utf-8-sig"),
        lambda data: has_zero(json.loads(data[3:])),
        '[{"price":0}]'.encode("utf-8-sig"),
    ),
    "gzipped JSON Lines": (
        gzip.compress("".join(f"{json.dumps(one)}\n" for one in ITEMS).encode()),
        lambda data: has_zero([json.loads(line) for line in gzip.decompress(data).splitlines()]),
        gzip.compress(b'{"price":0}', 6, mtime=0),
    ),
    "UTF-16 CSV": (
        CSV.encode("utf-16"),
        lambda data: "0" in [row["price"] for row in csv.DictReader(io.StringIO(data.decode("utf-16")), delimiter=";")],
        "price\n0".encode("utf-16"),
    ),
    "XML": (
        XML.encode(),
        lambda data: "0" in [item.find("p").text for item in ElementTree.fromstring(data)],
        b"<all><item><p>0</p></item></all>",
    ),
    "indented blocks": (
        "".join(f"- item:\n    name: a\n    price: {one['price']}\n" for one in ITEMS).encode(),
        lambda data: data.count(b"item") == data.count(b"price") and b"price: 0" in data,
        b"itemprice: 0",
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_formats_shrink_by_their_own_parts(name):
    data, fails, smallest = SAVED[name]
    result, tries = shrunk(data, fails)
    assert result == smallest and tries < 100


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


@pytest.mark.slow
def test_standard_input_shrinks_to_the_same_failure_and_not_to_another(ws):
    program = "import sys\nwords = sys.stdin.read().split()\nfirst = words[0]\nfor word in words:\n    int(word)\n"
    recording = ws.record_source(program, stdin="1\n2\nxy\n3\n", code=1)
    found = replaytrace.open(recording).minimize(output=ws.root / "small")
    assert (Path(found.path).read_bytes(), found.before, found.after, found.complete) == (b"xy", 9, 2, True)
    assert replaytrace.open(found.recording).show("failure")["locals"]["words"] == "['xy']"


FAILURES = {
    "a check that has two callers": """
        def require(holds):
            if not holds:
                raise ValueError("bad input")
        require(text)
        require("x" not in text)
    """,
    "an error that wraps any other": """
        try:
            text[0], 1 / ("x" not in text)
        except Exception as error:
            raise RuntimeError("bad input") from error
    """,
    "one exit for every error": """
        import sys
        def main():
            if not text or "x" in text:
                print("has an x" if text else "is empty", file=sys.stderr)
                return 1
        sys.exit(main())
    """,
}


@pytest.mark.parametrize("name", FAILURES)
def test_another_failure_at_the_same_line_is_not_the_same(ws, name):
    ws.write("data.txt", "ax")
    recording = ws.record_source("text = open('data.txt').read()\n" + textwrap.dedent(FAILURES[name]), code=1)
    assert replaytrace.open(recording).minimize(budget=600).text() == "x"


def test_tries_that_had_to_be_stopped_are_owned_up_to(ws):
    ws.write("data.txt", "x")
    program = "if not open('data.txt').read():\n    input()\n1 / 0"
    found = replaytrace.open(ws.record_source(program, code=1)).minimize(budget=600)
    assert found.after == 1 and "A smaller input may exist" in found.notices[0]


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
