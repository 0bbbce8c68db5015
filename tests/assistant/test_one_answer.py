"""The command line, the Python API and the tools of the assistant and MCP give one answer to one question."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

import replaytrace
from replaytrace.assistant.evidence import Claim, check
from replaytrace.assistant.tools import Toolbox
from replaytrace.query import Session
from tests.conftest import Workspace

Cli = Callable[..., Any]
CART = """\
class Cart:
    def __init__(self):
        self.items = []

    def fill(self):
        self.items.append(1)
        self.items.append(2)
        self.items.append(3)


def count(items):
    first = items.pop()
    second = items.pop()
    return first + second


cart = Cart()
cart.fill()
count([4, 5, 6])
count([7, 8])
"""


@pytest.fixture(scope="module")
def recording(make_ws: Callable[[], Workspace]) -> Path:
    ws = make_ws()
    ws.write("cart.py", CART)
    return ws.record("cart.py")


def tool(recording: Path, name: str, /, **arguments: str) -> str:
    result = Toolbox(Session(recording)).call(name, arguments)
    assert not result.failed, result.text
    return result.text


def test_history(recording: Path, cli: Cli) -> None:
    expected = [(3, "[]"), (6, "[1]"), (7, "[1, 2]"), (8, "[1, 2, 3]")]
    printed = cli("history", recording, "self.items", "--json")["changes"]
    assert [(one["line"], one["value"]) for one in printed] == expected
    assert [(one.line, one.value) for one in replaytrace.open(recording).history("self.items")] == expected
    told = re.findall(r"cart.py:(\d+) .* = (\[.*\])", tool(recording, "history", name="self.items"))
    assert [(int(line), value) for line, value in told] == expected


def test_history_of_an_attribute_by_its_bare_name(ws: Workspace, cli: Cli) -> None:
    recording = ws.record_source(CART.partition("def count")[0] + "Cart().fill()\n")
    printed = [one["value"] for one in cli("history", recording, "items", "--json")["changes"]]
    told = re.findall(r" = (\[.*\])", tool(recording, "history", name="items"))
    assert printed == told == ["[]", "[1]", "[1, 2]", "[1, 2, 3]"]


def test_a_value_that_the_history_tool_gave_can_be_cited(recording: Path) -> None:
    assert check(Toolbox(Session(recording)).subject(), Claim(None, "self.items", "[1, 2]")).line == 7


def test_show(recording: Path, cli: Cli) -> None:
    expected = {"items": "[4, 5]", "first": "6"}
    assert cli("show", recording, "--at", "cart.py:13", "--json")["locals"] == expected
    assert replaytrace.open(recording).show("cart.py:13")["locals"] == expected
    innermost = tool(recording, "state", at="cart.py:13").split("\nIn ")[1]
    assert dict(re.findall(r"^  (\w+) = (.*)", innermost, re.MULTILINE)) == expected


def test_eval(recording: Path, cli: Cli) -> None:
    at, expression, expected = "cart.py:14@all", "first * second", ["30", "56"]
    assert [one["value"] for one in cli("eval", recording, "--at", at, expression, "--json")["results"]] == expected
    assert [one.value for one in replaytrace.open(recording).eval(expression, at)] == expected
    assert re.findall(r" = (.*)", tool(recording, "eval", at=at, expression=expression)) == expected
