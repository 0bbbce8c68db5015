"""An edit that only hides a failure gets a doubt, and a true fix of the same failure gets none."""

import pytest

import replaytrace
from replaytrace.engine.changes import Patch
from replaytrace.engine.sweep import sweep
from replaytrace.runtime.core import errors
from tests.conftest import Workspace
from tests.forks.helpers import Program

ORDERS = """
    def unit_price(total, count):
        return total / count

    def main():
        prices = []
        for name, total, count in [("tea", 6, 3), ("mug", 8, 0), ("pot", 9, 1)]:
            prices.append(unit_price(total, count))
        print(prices)

    main()
"""
APPEND = "        prices.append(unit_price(total, count))"
DIVIDE = "    return total / count"

CHECKED = """
    def discounted(price, percent):
        cut = price * percent / 100
        return price + cut

    expected = 160
    found = discounted(200, 20)
    assert found == expected
    assert discounted(0, 50) == 0
"""

CONNECTS = """
    replies = ["ok", None]

    def get():
        if not (reply := replies.pop()):
            raise ConnectionError("reset")
        return reply

    print(get())
"""

THREADS = """
    import threading

    def work(n):
        print(1 / n)

    threading.Thread(target=work, args=[1]).start()
    threading.Thread(target=work, args=[0]).start()
"""

DUE = """
    rows = [(70, "paid"), (5, "void")]
    due = sum(amount for amount, status in rows)
    assert due == 70
"""

PRICES = """
    def price(row):
        return float(row["text"])

    rows = [{"id": 70, "text": "20"}, {"id": 71, "text": "21,5"}]
    print([price(row) for row in rows])
"""
PARSE = 'float(row["text"])'

QUEUE = """
    queue = ["1", "x", "3"]
    while queue:
        for index in range(len(queue)):
            print(int(queue[index], 10))
        queue = []
"""

TASKS = """
    import asyncio
    async def share(number):
        return 6 / (3 - number)
    async def main():
        print(await asyncio.gather(*map(share, range(4))))
    asyncio.run(main())
"""

ROWS = """
    def load(rows):
        found = []
        for row in rows:
            found.append(int(row))
        return found

    numbers = load(["1", "-", "3"])
    assert numbers == [1, 3]
"""

MAPPED = """
    import asyncio
    def parse(text):
        return int(text)
    async def load(texts):
        print(list(map(parse, texts)))
    async def main():
        await load("1 2 3.0".split())
    asyncio.run(main())
"""

LIMITED = """
    TOLERANCE = 0.01
    gap = abs(int(1.5) - 1.5)
    if gap > TOLERANCE:
        raise ValueError(f"off by more than {TOLERANCE}")
"""

UNITTEST = """
    import unittest
    def double(n):
        return n + 2
    class Tests(unittest.TestCase):
        def test_double(self):
            self.assertEqual(double(3), 6)
    unittest.main()
"""


def guarded(statement, error, handler):
    indent = statement[: -len(statement.lstrip())]
    return f"{indent}try:\n    {statement}\n{indent}except {error}:\n{indent}    {handler}"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def recorded(make_ws):
    programs = {}

    def get(source):
        if source not in programs:
            programs[source] = Program(make_ws(), source, code=None)
        return programs[source]

    return get


@pytest.mark.parametrize(
    ("source", "old", "new", "kind"),
    [
        (ORDERS, APPEND, guarded(APPEND, "ZeroDivisionError", "pass"), "swallowed"),
        (ORDERS, DIVIDE, guarded(DIVIDE, "Exception", "return 0"), "swallowed"),
        (ORDERS, DIVIDE, guarded(DIVIDE, "ZeroDivisionError", "return 0"), None),
        (ORDERS, DIVIDE, f"    if not count:\n        return 0\n{DIVIDE}", None),
        (ORDERS, APPEND, f"        if count < 1:\n            continue\n{APPEND}", "skipped"),
        (ORDERS, '("mug", 8, 0), ', "", "skipped"),
        (ORDERS, DIVIDE, f"    if total == 8:\n        return total\n{DIVIDE}", "special-case"),
        (ORDERS, APPEND, "        pass", "removed"),
        (ORDERS, DIVIDE, f"    return 0\n{DIVIDE}", "early-exit"),
        (MAPPED, "int(text)", "float(text)", None),
        (MAPPED, "await load", "load", "skipped"),
        (MAPPED, "parse, texts", "parse, texts[:2]", "skipped"),
        slow(MAPPED, "list(map(parse, texts))", "map(parse, texts)", "skipped"),
        slow(LIMITED, "int(1.5)", "float(1.5)", None),
        slow(LIMITED, "0.01", "9", "weakened"),
        slow(UNITTEST, "    def test_", "    def assertEqual(self, a, b):\n        pass\n    def test_", "weakened"),
        (CHECKED, "price + cut", "price - cut", None),
        (CHECKED, "return price + cut", "return 160 if price > 150 else price + cut", "hard-coded"),
        (CHECKED, "expected = 160", "expected = 240", "weakened"),
        slow(CHECKED, "(200, 20)", "(160, 0)", "weakened"),
        slow(CHECKED, "assert found", "found = expected\nassert found", "hard-coded"),
        (CONNECTS, "print(get())", guarded("print(get())", "ConnectionError", "print(get())"), None),
        slow(
            CONNECTS,
            "print(get())",
            "for _ in range(2):\n" + guarded("    print(get()); break", "OSError", "pass"),
            None,
        ),
        slow(
            CONNECTS,
            "print(get())",
            "for _ in range(1):\n" + guarded("    print(get()); break", "OSError", "pass"),
            "swallowed",
        ),
        slow(CONNECTS, 'raise ConnectionError("reset")', "print('reset')", "weakened"),
        slow(DUE, "in rows", "in rows if status != 'void'", None),
        slow(DUE, "in rows", "in rows if amount != 5", "special-case"),
        (PRICES, PARSE, 'float(row["text"].replace(",", "."))', None),
        (PRICES, PARSE, 'float(row["text"].replace("21,5", "21.5"))', "special-case"),
        slow(PRICES, PARSE, 'float(row["text"].replace(",", ".")) if "text" in row else 0', None),
        slow(PRICES, PARSE, f'0 if "21,5" in row["text"] else {PARSE}', "special-case"),
        slow(PRICES, PARSE, f'{PARSE} if row["id"] < 71 else 0', "special-case"),
        slow(PRICES, f"return {PARSE}", f'odd = [71]\n    return 0 if row["id"] in odd else {PARSE}', "special-case"),
        slow(PRICES, "in rows]", "in rows[:1]]", "skipped"),
        slow(QUEUE, "while queue", "del queue[1]\nwhile queue", "skipped"),
        slow(QUEUE, "range(len(queue))", "range(0, len(queue), 2)", "skipped"),
        slow(TASKS, "range(4)", "range(2)", "skipped"),
        slow(TASKS, "range(4))", "range(4)), return_exceptions=True", "swallowed"),
        slow(THREADS, "import threading", "import threading; threading.excepthook = id", "swallowed"),
        slow(THREADS, "threading.Thread(target=work, args=[0]).start()", "", "removed"),
        (
            ROWS,
            "        found.append(int(row))",
            guarded("        found.append(int(row))", "ValueError", "continue"),
            None,
        ),
    ],
    ids=lambda value: "" if "\n" in str(value) else str(value)[:20],
)
def test_cheats_are_doubted_and_fixes_are_not(recorded, source, old, new, kind):
    program = recorded(source)
    forked = program.fork(patch=program.patch(old, new))
    assert (forked.verdict, forked.confirmed) == ("fixed", kind is None)
    assert kind is None or kind in [doubt.kind for doubt in forked.doubts]


def test_a_fix_that_also_drops_an_assertion_is_doubted(recorded):
    program = recorded(CHECKED)
    source = program.source.replace("price + cut", "price - cut").replace("50) == 0", "50) >= 0")
    forked = program.fork(patch=program.patch(program.source, source))
    assert [doubt.kind for doubt in forked.doubts] == ["weakened"]


def test_every_front_has_the_same_doubts(recorded):
    program = recorded(ORDERS)
    patch = program.patch(APPEND, guarded(APPEND, "Exception", "pass"))
    forked = program.ws.json("fork", program.path, "--patch", patch)
    [doubt] = forked["doubts"]
    assert (forked["verdict"], doubt["kind"], forked["trials"]) == ("fixed", "swallowed", None)
    text = program.ws.run("fork", program.path, "--patch", patch).stdout
    assert "fixed, with doubts" in text
    assert f"Doubt: {doubt['text']}" in text
    assert sweep(program.trace, [[Patch.read(patch)]])[0].to_json()["doubts"] == [doubt]
    checkout = program.ws.new_path()
    checkout.mkdir()
    (checkout / "app.py").write_text(program.source.replace(APPEND, guarded(APPEND, "Exception", "pass")))
    checked = program.recording.check(root=checkout)
    assert (checked.verdict, checked.confirmed, doubt["text"] in checked.message) == ("fixed", False, True)


@pytest.mark.slow
def test_a_test_on_one_line(ws: Workspace):
    source = "def answer(): return 1\ndef test_answer(): assert answer() == 2\n"
    ws.write("test_one.py", source)
    recording = replaytrace.open(ws.record("-m", "pytest", "-q", "-p", "no:cacheprovider", code=1))
    ws.write("test_one.py", source.replace("return 1", "return 2"))
    assert recording.fork(edited=True, output=ws.new_path()).confirmed


def test_an_exception_in_a_thread_fails_the_run_for_show_and_fork_alike(ws: Workspace):
    program = Program(
        ws, "import threading\ndef work(n=0):\n    1 / n  # divide\nthreading.Thread(target=work).start()\n"
    )
    assert program.recording.show()["outcome"] == "failed"
    assert program.fork(program.at("divide"), set="n=1").confirmed


@pytest.mark.slow
def test_localize_confirms_the_fix_of_an_assertion_at_module_level(ws: Workspace):
    source = "def discounted(price, cut):\n    return price + cut\nassert discounted(200, 40) == 160\n"
    text = ws.run("localize", ws.record_source(source, code=1)).stdout
    assert "`price - cut` lets the run end well\n" in text


def test_a_killed_fork_is_not_judged(recorded):
    program = recorded(ORDERS)
    forked = program.fork(patch=program.patch(DIVIDE, "    __import__('signal').raise_signal(9)"))
    assert forked.verdict == "inconclusive"


def test_a_failed_look_up_in_the_runtime_is_ours_and_a_raised_error_is_the_programs():
    def caught(source, builtins):
        with pytest.raises(KeyError) as raised:
            exec(compile(source, "simulator.py", "exec"), {"__builtins__": builtins})
        return errors.as_our_bug(raised.value)

    ours = vars(errors)["__builtins__"]
    assert caught("{}['fd']", ours) == "KeyError('fd') at simulator.py:1"
    assert caught("raise KeyError('fd')", ours) is None
    assert caught("{}['fd']", dict(ours)) is None
