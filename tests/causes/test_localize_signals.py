"""What `localize` reads from a recording before any experiment, and what it refuses to confirm."""

import subprocess

import pytest

import replaytrace
from replaytrace.analysis.localize.search import localize
from replaytrace.log.trace import Trace
from tests.causes.test_localize import PYTEST, SECONDS, repeat, top
from tests.conftest import Workspace
from tests.network.servers import Web, serve

SHOP = """
import re

KINDS = {"atlas": "reference"}
RATES = {
    "tea": 2,
    "milk": 30,
    "rice": 4,
}
CODE = re.compile(r"[A-Z]{2}[0-9]$")

class Book:
    def __init__(self, title):
        self.title = title

    def __repr__(self):
        short = self.title[:10]
        return f"<Book {short}>"

class Basket:
    def __init__(self):
        self.items = []

    def owed(self):
        return len(self.items) - self.discount

def shelve(books):
    return [book for book in books if book.title in KINDS]

def rate(item):
    return RATES[item]

def kind(title):
    return KINDS[title]

def is_code(text):
    return CODE.match(text) is not None

def net(price):
    tax = price // 10 + 1
    return tax

def tax_of(price):
    return net(price)

def first_price(words):
    error, found = None, []
    for word in words:
        try:
            found.append(int(word))
        except ValueError as caught:
            error = caught
    if error:
        raise error
    return found[0]

def stars(score):
    label = "rating"
    count = score - 1
    return label + "*" * count
"""
TESTS = """
import pytest
from shop import *

def test_atlas():
    assert len(shelve([Book("atlas")])) == 1

def test_lexicon():
    assert len(shelve([Book("atlas"), Book("lexicon")])) == 2

def test_shown():
    book, count = Book("atlas"), 2
    assert book.title == f"{count}"

def test_raised_again():
    assert first_price(["free", "3"]) == 3

def test_one():
    assert rate("tea") == 2

def test_two():
    assert rate("milk") == 3

def test_key():
    assert kind("novel") == "fiction"

def test_attribute():
    assert Basket().owed() == 0

def test_pattern():
    assert is_code("AB12")

def test_passed_on():
    assert tax_of(100) == 10

@pytest.mark.parametrize("score", [2, 3, 4, 5, 6, 0])
def test_value(score):
    assert stars(score) == ("rating" + "*" * (score - 1) if score else "none")
"""


@pytest.mark.slow
def test_each_failure_of_a_run_leads_to_its_own_cause(ws: Workspace) -> None:
    ws.write("shop.py", SHOP)
    ws.write("test_shop.py", TESTS)
    path = ws.record(*PYTEST, code=1)
    recording = replaytrace.open(path)

    def sources(test):
        found = recording.localize(at=f"test_shop.py::{test}", budget=0, limit=20)
        assert found.failing == 1
        return [suspect.source for suspect in found.suspects]

    shelved = sources("test_lexicon")
    assert 'KINDS = {"atlas": "reference"}' in shelved[:3]
    assert "short = self.title[:10]" not in shelved, "only pytest called __repr__"
    assert "short = self.title[:10]" not in sources("test_shown"), "the test's own conversion was of a number"
    assert "if error:" in sources("test_raised_again"), "it ran after the exception was first raised"
    assert sources("test_two")[0] == '"milk": 30,'
    assert sources("test_key")[0] == 'KINDS = {"atlas": "reference"}'
    assert sources("test_attribute")[0] == "self.items = []"
    assert 'CODE = re.compile(r"[A-Z]{2}[0-9]$")' in sources("test_pattern")[:2]
    assert sources("test_passed_on")[0] == "tax = price // 10 + 1"

    found = ws.json("localize", path, "--at", "test_shop.py::test_value[0]", "--budget", "0")
    assert found["suspects"][0]["source"] in ("count = score - 1", 'return label + "*" * count')
    remarks = [each["summary"] for each in found["suspects"][0]["evidence"] if each["kind"] == "predicate"]
    assert "in the failure, and in 0 of 5 passing tests" in remarks[0]
    first = found["functions"][0]
    assert first["function"] == "stars"
    assert first["lines"] == [each["line"] for each in found["suspects"] if each["function"] == "stars"]


def test_a_line_that_changed_lately_comes_first(ws: Workspace) -> None:
    source = "def total(n):\n    a = n * 2 + 1\n    b = n * 3 + 1\n    c = n * 4 + 1\n    return a + b + c\n"
    ws.write("app.py", source + "assert total(1) == 12\n")
    for words in (["init", "-q"], ["add", "app.py"], ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-qm."]):
        subprocess.run(["git", *words], cwd=ws.root, check=True)
    for line in ("a = n * 2", "c = n * 4"):
        path = ws.record_source(source.replace(line, line + "0") + "assert total(1) == 12\n", code=1)
        first = localize(Trace(path), budget=0).suspects[0]
        assert first.source == line + "0 + 1"
        assert "it has a change that is not committed" in [each.summary for each in first.evidence]


def test_a_moment_of_a_run_that_did_not_fail(ws: Workspace) -> None:
    path = ws.record_source("def half(n):\n    return n // 3\n\nother = 2 + 2\nfound = half(8)\nprint(found)\n")
    shown = ws.run("localize", path, "--at", "app.py:6").stdout
    assert "half\n 1." in shown
    assert "no experiment could be judged" in shown


@pytest.mark.slow
def test_an_edit_that_no_passing_test_reached_is_not_confirmed(ws: Workspace) -> None:
    ws.write("cells.py", "def fits(cell):\n    return len(cell) < 8\n\ndef title(text):\n    return text.upper()\n")
    ws.write(
        "test_cells.py",
        """
        from cells import fits, title

        def test_title():
            assert title("a") == "A"

        def test_long():
            assert fits("12345678")
        """,
    )
    rankings = []
    found = localize(Trace(ws.record(*PYTEST, code=1)), budget=SECONDS, trials=8, interim=rankings.append)
    assert top(found.to_json()) == ("cells.py", "return len(cell) < 8", False)
    assert "but no passing test reaches the line" in found.suspects[0].evidence[0].summary
    assert found.experiments == found.planned, "such an edit does not end the search"
    assert rankings[0].experiments == 0 < rankings[-1].experiments


def test_a_branch_that_the_passing_tests_take_either_way_is_not_confirmed(ws: Workspace) -> None:
    ws.write("tags.py", "def tag(text):\n    if text == 'x':\n        return text.upper()\n    return text\n")
    ws.write(
        "test_tags.py",
        """
        import pytest
        from tags import tag

        @pytest.mark.parametrize("text", ["1", "2", "3", "y"])
        def test_tag(text):
            assert tag(text) == text.upper()
        """,
    )
    found = localize(Trace(ws.record(*PYTEST, code=1)), budget=SECONDS, trials=1)
    (inverted,) = [each for suspect in found.suspects for each in suspect.evidence if each.kind == "mutation"]
    assert "!=" in inverted.summary
    assert inverted.summary.endswith("but those pass either way")
    assert not any(suspect.confirmed for suspect in found.suspects)


@pytest.mark.slow
def test_an_edit_that_a_fork_doubts_is_not_confirmed(ws: Workspace) -> None:
    ws.write("orders.py", "def place(order):\n    if order.get('paid') != 'yes':\n        raise ValueError('unpaid')\n")
    ws.write("test_orders.py", "from orders import place\n\ndef test_place():\n    place({})\n")
    found = ws.json("localize", ws.record(*PYTEST, code=1), "--budget", str(SECONDS), "--trials", "6")
    doubted = [each for suspect in found["suspects"] for each in suspect["evidence"] if "Doubt:" in each["summary"]]
    assert repeat(ws, doubted[0])["doubts"]
    assert not any(suspect["confirmed"] for suspect in found["suspects"])


@pytest.mark.slow
def test_experiments_run_on_a_program_that_signs_its_requests(ws: Workspace) -> None:
    source = """
        import json, sys, boto3

        def depth(s3):
            body = json.load(s3.get_object(Bucket="b", Key="k")["Body"])
            return body["path"].count("/") - 1

        keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b"}
        s3 = boto3.client("s3", endpoint_url=sys.argv[1], region_name="us-east-1", **keys)
        assert depth(s3) == 2
    """
    with serve(Web) as server:
        path = ws.record_source(source, server.url, code=1)
    found = localize(Trace(path), budget=SECONDS, trials=8)
    assert top(found.to_json()) == ("app.py", 'return body["path"].count("/") - 1', True)
