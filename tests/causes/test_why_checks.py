"""`why` follows what a test observes, and its short form keeps the links that explain most."""

from pathlib import Path

import pytest

import replaytrace
from replaytrace.analysis.why import explain
from tests.conftest import Workspace

LIBRARY = """
import logging

def parse_age(text):
    age = int(text)
    if age > 200:
        age = 200
    if age < -1:  # +test_not_raised +test_not_raised_by_unittest
        raise ValueError("negative")  # +test_other_message
    return age

def greet(name):
    mark = "?"  # +test_printed +test_redirected
    print("Hello", name + mark)  # +test_printed +test_redirected

def hum():
    print("hm")  # -test_printed -test_redirected

def warn(level):
    logging.getLogger().warning("level %d", level + 1)  # +test_logged

class Labels:
    def __init__(self, given):
        self.given, self.cached = given, []

    def text(self):
        parts = []
        for name in self.cached:  # +test_idle_loop
            parts.append(name)
        for unrelated in ():  # -test_idle_loop
            print(unrelated)
        parts.append("end")
        return ",".join(parts)

def first_number(words):
    error, found = None, []
    for word in words:
        try:
            found.append(int(word))
        except ValueError as caught:
            error = caught
    if error:  # +test_raised_again
        raise error  # +test_raised_again
    return found[0]

class Fields:
    def __init__(self, text):
        self.names = []
        for word in text.split():
            if word.startswith("$$"):  # +test_left_empty
                self.add(word)

    def add(self, word):
        self.names.append(word)

    def listed(self):
        return list(self.names)

class Number(int):
    def __new__(cls, value, raw):
        return super().__new__(cls, value)

    def __init__(self, value, raw):
        self.raw = raw

    def text(self):
        return self.raw

def negated(value):
    raw = "-" + str(-value)  # +test_hidden_attribute
    return Number(-value, raw)

def logged(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

@logged
def area(label, width, height):
    return width * height

def floor(size):
    label = "room" * size  # -test_unpacked
    width = size + 1  # +test_unpacked
    height = size - 1  # +test_unpacked
    return area(label, width, height=height)
"""
TESTS = """
import contextlib, io, unittest
import pytest
from library import *

def test_not_raised():
    with pytest.raises(ValueError):
        parse_age("-1")

def test_not_raised_by_unittest():
    unittest.TestCase().assertRaises(ValueError, parse_age, "-1")

def test_other_message():
    with pytest.raises(ValueError, match="below zero"):
        parse_age("-5")

def test_printed(capsys):
    hum()
    capsys.readouterr()
    greet("Ada")
    assert capsys.readouterr().out == "Hello Ada!\\n"

def test_redirected():
    hum()
    with contextlib.redirect_stdout(io.StringIO()) as out:
        greet("Ada")
    assert out.getvalue() == "Hello Ada!\\n"

def test_logged(caplog):
    warn(1)
    assert "level 1" in caplog.text

def test_idle_loop():
    assert Labels(["a", "b"]).text() == "a,b,end"

def test_raised_again():
    assert first_number(["a", "1"]) == 1

def test_left_empty():
    assert Fields("$a b").listed() == ["$a"]

def test_hidden_attribute():
    number = negated(1)
    negated(2)
    assert number.text() == "-1"

def test_unpacked():
    assert floor(3) == 9
"""


@pytest.mark.slow
def test_what_a_test_observes_leads_into_the_library(ws: Workspace) -> None:
    ws.write("library.py", LIBRARY.lstrip())
    ws.write("test_library.py", TESTS)
    recording = replaytrace.open(ws.record("-m", "pytest", "-q", "--tb=no", "-p", "no:cacheprovider", code=1))
    lines = list(enumerate(LIBRARY.lstrip().splitlines(), 1))
    for name in (line[4:].partition("(")[0] for line in TESTS.splitlines() if line.startswith("def ")):
        chain = recording.why(at=f"test_library.py::{name}").chain
        shown = {link.line for link in chain if Path(link.file).name == "library.py"}
        assert {number for number, text in lines if f"+{name}" in text.split()} <= shown, name
        assert not {number for number, text in lines if f"-{name}" in text.split()} & shown, name


def test_a_change_through_a_shallow_copy_comes_before_the_files_that_were_read(ws: Workspace) -> None:
    for name in ("base", "site", "user", "orders"):
        ws.write(f"{name}.json", f'{{"{name}": {{"tea": 2, "milk": 1}}}}')
    path = ws.record_source(
        """
        import json

        def read(name):
            path = name + ".json"
            with open(path) as file:
                text = file.read()
            data = json.loads(text)
            return data[name]

        def load():
            base = read("base")
            site = read("site")
            user = read("user")
            rates = {**base, **site, **user}
            return {"rates": rates, "name": "shop"}

        def preview(config):
            draft = dict(config)
            table = draft["rates"]
            for key in list(table):
                table[key] -= 1  # the fault
            return draft

        def bill(config, orders):
            total = 0
            for item, amount in orders.items():
                rate = config["rates"][item]
                total += amount / rate
            return total

        config = load()
        orders = read("orders")
        preview(config)
        sum(n for n in range(3000))
        bill(config, orders)
        """,
        code=1,
    )
    assert ws.line("app.py", "# the fault") in [link.line for link in replaytrace.open(path).why(limit=6).chain]


def test_a_chain_that_runs_out_of_work_says_so(ws: Workspace, monkeypatch: pytest.MonkeyPatch) -> None:
    source = "def down(n):\n    return 1 / n if n < 1 else down(n - 1)\n\ndown(20)\n"
    recording = replaytrace.open(ws.record_source(source, code=1))
    assert not any("goes on beyond" in notice for notice in recording.why().notices)
    monkeypatch.setattr(explain, "_BYTES_FOR_CHAIN", 2000)
    found = recording.why(limit=11)
    assert found.chain[0].kind == "failure"
    assert any("goes on beyond" in notice for notice in found.notices)
