"""`replaytrace check --contracts`."""

import shlex
import textwrap
from collections.abc import Callable
from typing import Any

import pytest

from tests.conftest import Workspace

APP = """
    import enum, time
    from decimal import Decimal

    class State(enum.Enum):
        OPEN = "open"

    class Cart:
        def __init__(self, prices):
            self.prices, self.state = prices, State.OPEN
        def total(self, discount=0):
            return sum(self.prices) - discount

    def pay(trip):
        if trip == "moon":
            raise KeyError(trip)
    def book(trip):
        return f"booked {trip}"
    def search(seconds):
        time.sleep(seconds)

    cart = Cart([Decimal(1)] * 5000)
    cart.total(), cart.total(6000)
    cart.prices[4000] = Decimal(-1)
    cart.total()
    pay("rome"), book("rome"), book("oslo"), pay("oslo")
    try:
        pay("moon")
    except KeyError:
        book("moon")
    search(0), search(1.2)
"""


@pytest.fixture(scope="module")
def shop(make_ws: Callable[[], Workspace]) -> Workspace:
    ws = make_ws()
    ws.write("app.py", APP)
    ws.run("record", "app.py")
    return ws


def check(ws: Workspace, rules: str, *flags: str, code: int) -> Any:
    source = "from replaytrace import contract\n" + textwrap.dedent(rules)
    ws.write("règles de test.py", source.replace("\n", "\r\n").encode("utf-8-sig"))
    if code == 2:
        return ws.run("check", "last", "--contracts", "règles de test.py", code=2).stderr
    return ws.json("check", "last", "--contracts", "règles de test.py", *flags, code=code)


def test_each_kind_of_condition(shop: Workspace) -> None:
    rules = """
        @contract("Cart.total")
        def not_negative(result):
            return result >= 0

        @contract("total")
        def prices_are_positive(self):
            assert self.state == "open"
            assert min(self.prices) > 0, "a price is not positive"

        @contract("pay")
        def only_value_errors(exception):
            return isinstance(exception, ValueError)

        @contract("search")
        def quick(duration_ms):
            return duration_ms < 1000

        @contract("book")
        def paid_first(trip, earlier):
            return any(call.arguments["trip"] == trip for call in earlier("pay"))

        @contract("book")
        def names_the_trip(arguments, result):
            return arguments["trip"] in result
    """
    (result,) = check(shop, rules, code=1)["results"]
    assert result["status"] == "violated"
    assert {tally["contract"]: (tally["violated"], tally["calls"]) for tally in result["contracts"]} == {
        "not_negative": (1, 3),
        "prices_are_positive": (1, 3),
        "only_value_errors": (1, 1),
        "quick": (1, 2),
        "paid_first": (2, 3),
        "names_the_trip": (0, 3),
    }
    negative, _, _, _, unpaid, _ = result["violations"]
    assert "Decimal('-1000')" in negative["message"]
    assert shop.json(*shlex.split(negative["command"])[1:])["locals"]["discount"] == "6000"
    assert shop.json(*shlex.split(unpaid["command"])[1:])["locals"]["trip"] == "'oslo'"


def test_none_and_errors_are_not_a_pass(shop: Workspace) -> None:
    rules = """
        import re

        @contract("book")
        def matches(result):
            return re.match("booked r", result)

        @contract("book")
        def broken(trip):
            return trip.missing
    """
    (result,) = check(shop, rules, "--contracts-only", code=1)["results"]
    assert [tally["violated"] for tally in result["contracts"]] == [2, 3]
    assert "AttributeError" in result["violations"][-1]["message"]


def test_contract_that_tests_nothing_is_named(shop: Workspace) -> None:
    done = check(shop, '@contract("bok")\ndef typo():\n    return False\n', code=0)
    assert "no recording has a call of bok" in done["notices"][0]


def test_unknown_argument_is_explained(shop: Workspace) -> None:
    (result,) = check(shop, '@contract("book")\ndef rule(tripp):\n    return True\n', code=1)["results"]
    assert "It can have: trip, arguments" in result["message"]


@pytest.mark.parametrize(
    ("rules", "message"),
    [("", "states no contract"), ("def f(:", "SyntaxError"), ("@contract\ndef f(): pass", "takes the name")],
)
def test_bad_file_is_explained(shop: Workspace, rules: str, message: str) -> None:
    assert message in check(shop, rules, code=2)


def test_after_an_edit_todays_calls_are_tested(ws: Workspace) -> None:
    ws.write("app.py", "def half(n):\n    return n // 2\nprint(abs(half(8)))\n")
    ws.run("record", "app.py")
    rules = '@contract("half")\ndef positive(result):\n    return result > 0\n'
    check(ws, rules, code=0)
    ws.write("app.py", "def half(n):\n    return n // -2\nprint(abs(half(8)))\n")
    (result,) = check(ws, rules, code=1)["results"]
    assert (result["status"], result["violations"][0]["recording"]) == ("violated", result["fork"])
    assert "n // -2" in ws.run(*shlex.split(result["violations"][0]["command"])[1:]).stdout
