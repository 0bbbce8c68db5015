"""`why` names the lines that a value came from, and no others."""

import re
import sys
from collections.abc import Callable
from pathlib import Path

import pytest

import replaytrace
from replaytrace.errors import ReplaytraceError
from tests.conftest import Workspace

# A line that ends in `# ask LABEL EXPR` is asked about. `+LABEL` marks lines that must be in the short chain,
# and `-LABEL` lines that must not even be in the whole slice.
PROGRAM = """
import array, dataclasses, functools, heapq, io, asyncio, threading
import numpy as np
import settings
from settings import RATE

def locals_and_branches(flag):
    a = 1  # -plain
    a = 2  # +plain
    b = 3  # -plain
    c = a * 10  # +plain
    print(c, b)  # ask plain c
    d = 0  # +kept
    if not flag:  # +kept
        d = 1  # -kept
    print(d)  # ask kept d
    if flag:  # +decided
        e = 5  # +decided
    print(e)  # ask decided e
    x = 7  # -same
    y = 7  # +same
    x = y  # +same
    print(x)  # ask same x

def scale(value, unused, factor=3):  # +call
    return value * factor  # +call

def pair(first, second):
    return first, second  # +unpack

def calls():
    wanted = 4  # +call
    ignored = 5  # -call
    result = scale(wanted, ignored)  # +call
    print(result)  # ask call result
    p = 1  # -unpack
    q = 2  # +unpack
    left, right = pair(p, q)  # +unpack
    print(right)  # ask unpack right

class Account:
    fee = 2  # +shared
    def __init__(self, owner, balance):
        self.owner = owner  # -attribute
        self.balance = balance  # +attribute
    def deposit(self, amount):
        self.balance += amount  # +attribute
    @property
    def doubled(self):
        return self.balance * 2  # +property

@dataclasses.dataclass
class Point:
    x: int
    y: int

def objects():
    mine = Account("me", 10)  # +attribute
    other = Account("you", 99)  # -attribute
    mine.deposit(5)  # +attribute
    other.balance = 1  # -attribute
    seen = mine.balance  # +attribute
    print(seen)  # ask attribute seen
    twice = mine.doubled
    print(twice)  # ask property twice
    fee = mine.fee
    print(fee)  # ask shared fee
    u = 1  # -field
    v = 2  # +field
    point = Point(u, v)  # +field
    print(point.y)  # ask field point.y

def spoil(rows, at):
    rows[at] = -1  # +far +total

def containers():
    data = list(range(10_000))
    alias = data
    spoil(alias, 5000)
    alias[4999] = 8  # -far
    found = data[5000]  # +far
    print(found)  # ask far found
    total = 0
    for item in data:
        total += item  # +total
    print(total)  # ask total total
    prices = {"tea": 1, "jam": 2}
    same = prices
    same["tea"] = 3  # +key
    same["jam"] = 4  # -key
    print(prices)  # ask key prices["tea"]
    grown = []
    grown.append(10)  # -appended
    grown.append(20)  # +appended
    grown.append(30)  # -appended
    print(grown)  # ask appended grown[1]
    heap = [3, 5]
    heapq.heappush(heap, 1)  # +library
    print(heap)  # ask library heap[0]
    rows = [[0, 0] for _ in range(6000)]
    row = rows[5000]
    row[1] = 9  # +nested
    neighbour = rows[5001]
    neighbour[1] = 8  # -nested
    print(len(rows))  # ask nested rows[5000][1]
    grid = [[0] * 2] * 2
    grid[0][1] = 4  # +rows
    print(grid)  # ask rows grid[1][1]
    text = io.StringIO()
    text.write("hello")  # +opaque
    said = text.getvalue()
    print(said)  # ask opaque said

def arrays():
    numbers = np.zeros(10_000)
    alias = numbers
    alias[5000] = 2.5  # +numpy
    alias[5001] = 3.5  # -numpy
    window = numbers[4000:8000]
    window[2000] = 7  # +view
    window[2001] = 7  # -view
    first = numbers[5000]
    second = numbers[6000]
    print(first)  # ask numpy first
    print(second)  # ask view second
    packed = array.array("i", bytes(40_000))
    for i in range(10_000):
        packed[i] = i * 2  # +filled
    other = packed
    other[7000] = 1  # +array -filled
    print(len(packed))  # ask filled packed[5000]
    print(len(packed))  # ask array packed[7000]

def countdown(start):
    while start:
        yield start * 2  # +generator
        start -= 1  # +generator

def counter():
    count = 0  # +closure
    def bump():
        nonlocal count
        count += 1  # +closure
        return count
    return bump

def logged(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)
    return wrapper

@logged
def square(n):
    return n * n  # +decorated

async def fetch(n):
    await asyncio.sleep(0)
    return n + 1  # +awaited

async def noise():
    await asyncio.sleep(0)
    return 0  # -awaited

async def tasks():
    task = asyncio.create_task(noise())
    got = await fetch(1)  # +awaited
    await task
    print(got)  # ask awaited got

def fill(box):
    box["value"] = 42  # +thread

def indirect():
    begin = 3  # +generator
    numbers = countdown(begin)
    for number in numbers:
        last = number
    print(last)  # ask generator last
    bump = counter()
    bump()
    second = bump()
    print(second)  # ask closure second
    side = 4  # +decorated
    area = square(side)
    print(area)  # ask decorated area
    offset = 1  # +comprehension
    shifted = sum(n + offset for n in [k for k in range(3)])  # +comprehension
    print(shifted)  # ask comprehension shifted
    box = {}
    worker = threading.Thread(target=fill, args=(box,))
    worker.start()
    worker.join()
    print(box)  # ask thread box["value"]
    try:
        int("x")  # +caught
    except ValueError:
        fallback = 0  # +caught
    print(fallback)  # ask caught fallback

def retune():
    global level
    level = 9  # +global

level = 1  # -global
locals_and_branches(True)
calls()
objects()
containers()
arrays()
indirect()
asyncio.run(tasks())
retune()
print(level)  # ask global level
price = RATE + settings.BASE
print(price)  # ask imported price
"""


@pytest.fixture(scope="module")
def recorded(make_ws: Callable[[], Workspace]) -> tuple[Workspace, Path]:
    ws = make_ws()
    ws.write("settings.py", "RATE = 2\nUNUSED = 3\nBASE = 4\n")
    return ws, ws.record_source(PROGRAM)


def marked(mark: str) -> set[int]:
    return {n for n, line in enumerate(PROGRAM.lstrip("\n").splitlines(), 1) if mark in line.partition("#")[2].split()}


@pytest.mark.parametrize(("label", "expression"), re.findall(r"# ask (\w+) (.*)", PROGRAM))
def test_the_chain_has_the_lines_that_matter(recorded: tuple[Workspace, Path], label: str, expression: str) -> None:
    ws, path = recorded
    at = f"app.py:{ws.line('app.py', f'# ask {label} ')}"
    recording = replaytrace.open(path)
    chain, whole = (recording.why(expression, at, limit=limit).chain for limit in (12, None))
    assert marked(f"+{label}") <= {link.line for link in chain if link.file.endswith("app.py")}
    assert not marked(f"-{label}") & {link.line for link in whole if link.file.endswith("app.py")}
    assert [link.step for link in chain] == sorted((link.step for link in chain), reverse=True)
    if label == "imported":
        assert {link.line for link in chain if link.file.endswith("settings.py")} == {1, 3}


def test_a_far_item_names_its_alias_and_value(recorded: tuple[Workspace, Path]) -> None:
    ws, path = recorded
    found = ws.json("why", path, "data[5000]", "--at", f"app.py:{ws.line('app.py', '# ask far ')}")
    link = found["chain"][0]
    assert (found["value"], link["name"], link["value"], link["certain"]) == ("-1", "rows[5000]", "-1", True)
    assert "same object as data" in link["note"]


def test_a_guess_is_marked_uncertain(recorded: tuple[Workspace, Path]) -> None:
    ws, path = recorded
    shown = ws.run("why", path, "heap[0]", "--at", f"app.py:{ws.line('app.py', '# ask library ')}").stdout
    assert "heapq.heappush(heap, 1)" in shown
    assert "uncertain" in shown


def test_a_long_loop_is_one_link(recorded: tuple[Workspace, Path]) -> None:
    ws, path = recorded
    found = replaytrace.open(path).why("total", f"app.py:{ws.line('app.py', '# ask total ')}")
    assert [link.runs for link in found.chain if link.source.startswith("total += item")] == [10_000]
    assert len(found.chain) <= 12


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Nothing failed"),
        (("levle",), "Try level"),
        (("f(",), "Cannot follow"),
        (("level", "--limit", "0"), "1 or more"),
    ],
)
def test_mistakes_get_a_remedy(recorded: tuple[Workspace, Path], arguments: tuple[str, ...], message: str) -> None:
    ws, path = recorded
    assert message in ws.run("why", path, *arguments, code=2).stderr


def test_an_item_that_does_not_exist_is_refused(recorded: tuple[Workspace, Path]) -> None:
    ws, path = recorded
    with pytest.raises(ReplaytraceError, match="does not exist"):
        replaytrace.open(path).why("grown[3]", f"app.py:{ws.line('app.py', '# ask appended ')}")


def test_the_failure_leads_back_to_the_input(ws: Workspace) -> None:
    ws.write("order.json", '{"count": 0, "note": "[red]\\u001b[2J"}')
    path = ws.record_source(
        """
        import json, time
        began = time.time()
        with open("order.json") as file:
            order = json.load(file)
        share = 10 / order["count"]
        """,
        code=1,
    )
    found = ws.json("why", path)
    assert found["subject"] == "ZeroDivisionError"
    inputs = [link for link in found["chain"] if link["kind"] == "input"]
    assert inputs
    assert all("order.json" in link["value"] and link["input"] is not None for link in inputs)
    assert 2 not in {link["line"] for link in found["chain"]}
    shown = ws.run("why", path).stdout
    assert "[red]" in shown
    assert "\x1b" not in shown


def test_a_change_through_a_shared_default_shows_the_value_after_it(ws: Workspace) -> None:
    path = ws.record_source(
        """
        import contextlib, dataclasses
        @dataclasses.dataclass
        class Item:
            tags: list
        def make(tags=[]):
            with contextlib.nullcontext():
                return Item(tags)
        a = make()
        b = make()
        a.tags.append("sale")
        assert not b.tags
        """,
        code=1,
    )
    chain = {link["line"]: link for link in ws.json("why", path)["chain"]}
    assert (chain[10]["kind"], chain[10]["value"]) == ("mutation", "['sale']")
    assert (chain[7]["kind"], chain[7]["note"]) == ("return", "")
    assert chain[5]["note"] == "the default value"
    assert all(link["kind"] != "input" for link in chain.values())


def test_a_recording_without_steps_is_replayed_for_them(ws: Workspace) -> None:
    path = ws.record_source("a = 0\nb = 1\nb / a\n", flags=["--detail", "inputs"], code=1)
    assert [link["line"] for link in ws.json("why", path)["chain"]] == [3, 2, 1]


def test_an_item_of_a_drained_generator_leads_to_its_own_yield(ws: Workspace) -> None:
    source = "def rows():\n    for n in [5, 0, 7]:\n        yield n\ndata = list(rows())\nprint(1 / data[1])\n"
    (ws.root / "app.py").write_text(source)
    ws.run("record", "-o", "rec", sys.executable, "app.py", code=1)
    chain = ws.json("why", "rec")["chain"]
    assert [(link["value"], link["runs"]) for link in chain if link["kind"] == "yield"] == [("0", 1)]


@pytest.mark.parametrize(
    "awaiting",
    [
        "_, got = await asyncio.gather(price(1), price(2))",
        "other = asyncio.create_task(price(1))\n    task = asyncio.create_task(price(2))\n    got = await task",
        "task = asyncio.create_task(price(2))\n    await asyncio.gather(task, price(1))\n    got = task.result()",
    ],
)
def test_an_awaited_task_leads_to_its_return(ws: Workspace, awaiting: str) -> None:
    source = "import asyncio\nasync def price(n):\n    await asyncio.sleep(0)\n    return n - 2\n"
    (ws.root / "app.py").write_text(f"{source}async def main():\n    {awaiting}\n    1 / got\nasyncio.run(main())\n")
    ws.run("record", "-o", "rec", sys.executable, "app.py", code=1)
    chain = ws.json("why", "rec")["chain"]
    assert [(link["line"], link["value"], link["certain"]) for link in chain if link["kind"] == "return"] == [
        (4, "0", True)
    ]


@pytest.mark.parametrize(
    ("making", "certain"),
    [
        ("got = [price(n) for n in range(5)][2]", True),
        ("prices = [price(n) for n in range(-40, 90) if n % 2 == 0]\ngot = prices[21]", True),
        ("prices = {str(n): price(n) for n in range(5)}\ngot = prices['2']", True),
        ("prices = [price(n) if n else 1 for n in range(5)]\ngot = prices[2]", False),
        ("prices = list(map(price, range(5)))\ngot = prices[2]", False),
        (
            "with Pool() as pool:\n    job = pool.submit(price, 2)\n    pool.submit(price, 3)\ngot = job.result()",
            True,
        ),
    ],
)
def test_one_result_among_many_leads_to_its_own_call_or_is_doubted(ws: Workspace, making: str, certain: bool) -> None:
    source = "from concurrent.futures import ThreadPoolExecutor as Pool\ndef price(n):\n    return n - 2\n"
    chain = ws.json("why", ws.record_source(f"{source}{making}\n1 / got\n", code=1))["chain"]
    (link,) = [link for link in chain if link["kind"] == "return"]
    assert link["certain"] == certain
    assert not certain or (link["value"], link["runs"]) == ("0", 1)
