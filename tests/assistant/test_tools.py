import http.server
import threading
from pathlib import Path
from typing import Any

import pytest

from replaytrace.assistant.tools import PAGE_CHARACTERS, Toolbox
from replaytrace.query import Session
from tests.assistant.shop import SECRETS, Shop
from tests.conftest import Workspace


@pytest.fixture
def toolbox(shop: Shop) -> Toolbox:
    return Toolbox(Session(shop.recording))


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("summary", {}, "ValueError: cannot charge -150 with <secret>"),
        ("source", {"file": "cart.py"}, "2x    3|     saving = price * percent // 10"),
        ("source", {"find": "discounted("}, "cart.py:15 (ran 0x) return discounted(price, 0)"),
        ("source", {"find": SECRETS[2][:7]}, "Nothing was found."),
        ("eval", {"at": "cart.py:4@all", "expression": "price", "if": "saving"}, "price = 200"),
        ("state", {"at": "failure"}, "login = '<secret>'"),
        ("blocks", {"at": "discounted@2"}, "after: saving = 400; returned -200"),
        ("history", {"name": "login"}, "login = '<secret>'"),
        ("why", {}, "saving = 400"),
        ("localize", {}, "cart.py:3"),
        ("sql", {"query": "SELECT value FROM changes"}, "'<secret>'"),
        ("eval", {"at": "cart.py:4@all", "expression": "saving, GATEWAY"}, "(400, '<secret>')"),
        ("eval", {"at": "failure", "expression": "dict(os.environ)['SHOP_TOKEN'][2:]"}, "<secret>"),
        ("fork", {"at": "cart.py:4@2", "set": "saving=40"}, "Verdict: fixed"),
    ],
)
@pytest.mark.usefixtures("few_trials")
def test_a_tool_answers_and_gives_no_secret_away(
    toolbox: Toolbox, tool: str, arguments: dict[str, Any], expected: str
) -> None:
    result = toolbox.call(tool, arguments)
    assert not result.failed and expected in result.text, result.text
    assert not any(secret[2:] in result.text for secret in SECRETS)


@pytest.mark.parametrize(
    ("tool", "arguments", "advice"),
    [
        ("shell", {}, "The tools are summary"),
        ("state", "{at: 1", "one JSON object"),
        ("state", {}, "needs `at`"),
        ("source", {}, "needs `file` or `find`"),
        ("state", {"at": "1", "page": -1}, "whole number"),
        ("state", {"at": "1", "page": 9}, "no page 9"),
        ("source", {"file": "login.txt"}, "has no file"),
        ("summary", {"recording": ".."}, "no recording"),
        ("fork", {"at": "1", "set": ["x=1"], "live": True}, "no parameter 'live'"),
        ("fork", {"at": "1"}, "needs a change"),
        ("sql", {"query": "SELECT * FROM read_text('login.txt')"}, "Error"),
        ("sql", {"query": "COPY (SELECT 1) TO 'out.csv'"}, "SELECT"),
    ],
)
def test_a_bad_call_gets_advice(toolbox: Toolbox, tool: str, arguments: Any, advice: str) -> None:
    result = toolbox.call(tool, arguments)
    assert result.failed and advice in result.text, result.text


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("eval", {"at": "failure", "expression": "int(login)"}),
        ("eval", {"at": "failure", "expression": "print(header, login)"}),
        ("eval", {"at": "failure", "expression": "'x' * 560 + header + 'x' * 5000"}),
        ("eval", {"at": "failure", "expression": "login.encode(), {header: [repr(login)]}"}),
        ("fork", {"at": "app.py:7", "raise": "KeyError(login + header)"}),
        ("sql", {"query": "SELECT value::INTEGER FROM changes WHERE name = 'login'"}),
        ("sql", {"query": "SELECT list(value), max(value) FROM changes WHERE name IN ('login', 'header')"}),
        ("sql", {"query": "SELECT summary FROM inputs UNION ALL SELECT text FROM output"}),
        ("sql", {"query": "SELECT arguments, result FROM calls"}),
    ],
)
def test_a_secret_is_masked_in_errors_cuts_and_nested_values(toolbox: Toolbox, tool: str, arguments: Any) -> None:
    text = toolbox.call(tool, arguments).text
    assert not any(secret[i : i + 6] in text for secret in SECRETS for i in range(len(secret) - 5)), text
    assert "<secret>" in text or text.endswith("…"), text


def test_a_short_secret_is_masked_in_a_row_by_its_name(ws: Workspace) -> None:
    toolbox = Toolbox(Session(ws.record_source("password = str(4321)\nuser = 'ann'\n")))
    text = toolbox.call("sql", {"query": "SELECT name, value FROM changes"}).text
    assert "password | '<secret>'" in text and "user | 'ann'" in text


def test_what_a_function_named_like_a_secret_returns_is_masked_in_the_output(ws: Workspace) -> None:
    source = "def get_password():\n    return 'otter' + str(7 * 11)\nprint('using', get_password())\n"
    assert "using <secret>" in Toolbox(Session(ws.record_source(source))).call("summary", {}).text


def test_the_task_is_named_where_the_values_come_from_a_replay(ws: Workspace) -> None:
    source = "import asyncio\nasync def job(name):\n    seen = []\n    seen.append(name)\nasyncio.run(job('ann'))\n"
    state = Toolbox(Session(ws.record_source(source))).call("state", {"at": "app.py:4"})
    assert "In the asyncio task of" in state.text and state.data["task"] is not None


def test_a_short_chain_has_the_row_that_failed_as_well_as_the_input(ws: Workspace) -> None:
    ws.write("rows.csv", "qty\n3\n4\nx\n")
    source = "import csv\nn = 0\nfor row in csv.DictReader(open('rows.csv')):\n    n += int(row['qty'])\n"
    chain = Session(ws.record_source(source, code=1)).why(limit=6).chain
    assert "{'qty': 'x'}" in [link.value for link in chain] and "input" in [link.kind for link in chain]


NARROW = """
    import asyncio

    def cost(name, qty):
        return qty * 2

    async def order(name):
        for qty in range(30):
            total = cost(name, qty)
            await asyncio.sleep(0)

    async def main():
        await asyncio.gather(order("ann"), order(open("name.txt").read()))

    asyncio.run(main())
"""


def test_narrow_questions_get_narrow_answers(ws: Workspace) -> None:
    ws.write("name.txt", "bob")
    toolbox = Toolbox(Session(ws.record_source(NARROW)))
    (call,) = toolbox.call("calls", {"function": "cost", "argument": "name='bob', qty=29"}).data["calls"]
    assert (call["arguments"], call["result"]) == ({"name": "'bob'", "qty": "29"}, "58")
    assert "returned 58" in toolbox.call("blocks", {"at": call["call_id"]}).text
    assert [row["value"] for row in toolbox.call("history", {"name": "total", "last": 2}).data["changes"]] == ["58"] * 2
    assert len(toolbox.call("history", {"name": "total", "limit": 3}).data["changes"]) == 3
    state = toolbox.call("state", {"at": "cost@last", "if": "qty == 7", "frame": 1, "name": "name"})
    assert state.data["locals"] == {"name": "'bob'"} and "order(name='bob')" in state.text
    assert state.data["task"] == call["parent_id"]
    assert "holds nowhere" in toolbox.call("state", {"at": "cost", "if": "qty > 99"}).text
    short, whole = (toolbox.call("why", {"name": "name", "at": call["call_id"], "all": all}) for all in (False, True))
    assert "input: read b'bob' from name.txt" in short.text
    assert len(whole.data["chain"]) == len(short.data["chain"]) + short.data["omitted"] and not whole.data["omitted"]
    assert "no tool 'record'" in toolbox.call("record", {"command": ["true"]}).text
    assert "no parameter 'edited'" in toolbox.call("fork", {"edited": True}).text


def test_a_long_result_comes_in_pages_that_lose_nothing(ws: Workspace) -> None:
    toolbox = Toolbox(Session(ws.record_source("for n in range(500):\n    square = n * n\n")))
    values, page = [], 1
    while page:
        text = toolbox.call("history", {"name": "square", "page": page}).text
        assert len(text) < PAGE_CHARACTERS + 100
        values += [int(line.rpartition(" = ")[2]) for line in text.splitlines() if " = " in line]
        page = page + 1 if f"page={page + 1}" in text else 0
    assert values == [n * n for n in range(500)]


def test_a_models_code_cannot_read_a_file_that_the_run_did_not(toolbox: Toolbox, tmp_path: Path) -> None:
    (tmp_path / "diary.txt").write_text("nobody's business")
    read = f"open({str(tmp_path / 'diary.txt')!r}).read()"
    evaluated = toolbox.call("eval", {"at": "failure", "expression": read})
    forked = toolbox.call("fork", {"at": "app.py:7", "set": [f"login={read}"]})
    assert "does not hold" in evaluated.text and "inconclusive" in forked.text
    assert "business" not in evaluated.text + forked.text


def test_a_models_code_does_not_reach_the_world(shop: Shop, toolbox: Toolbox) -> None:
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def handle(self) -> None:
            requests.append(self.client_address)

    before = shop.tree()
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        connect = f"__import__('socket').create_connection(('127.0.0.1', {server.server_port})).send(b'x')"
        for code in ("open('order.txt', 'w').write('gone')", connect):
            toolbox.call("eval", {"at": "cart.py:4", "expression": code})
            assert "Verdict" in toolbox.call("fork", {"at": "cart.py:4", "set": [f"saving={code}"]}).text
        server.shutdown()
    assert (shop.tree(), requests) == (before, [])
