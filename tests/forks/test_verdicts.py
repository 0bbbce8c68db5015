"""A failure counts as fixed only if the fork faces it."""

from collections.abc import Callable

import pytest

import replaytrace
from tests.conftest import Workspace
from tests.forks.helpers import Program, write_patch

CHECKED = """
    import sys

    def double(n):
        return n + 2

    def check(n):
        result = double(n)
        assert result == n * 2  # assert

    def main():
        verify, cases = True, [2, 3, 4]
        if not verify:  # verify
            return
        for n in cases:  # cases
            check(n)
        print("done")

    main()
"""

CRASHING = """
    import sys

    def mean(values):
        return sum(values) / len(values)

    def validate(size):
        if size > 10:  # guard
            raise ValueError("too big")

    def main():
        values, size, early = [], int(sys.argv[1]), False
        if early:  # early
            sys.exit(0)
        validate(size)
        print(mean(values))

    main()
"""

TESTS = """
    import pytest
    from prices import gross

    def test_zero():
        assert gross(0) == 0

    def test_hundred():
        assert gross(100) == 120
"""
PRICES = "def gross(net):\n    return net + net // 10\n"


@pytest.fixture(scope="module")
def checked(make_ws: Callable[[], Workspace]) -> Program:
    return Program(make_ws(), CHECKED, code=1)


def test_a_real_fix_is_fixed(checked: Program) -> None:
    assert checked.fork(patch=checked.patch("n + 2", "n * 2")).verdict == "fixed"
    assert checked.fork(checked.at("cases"), set="cases=[2, 2]").verdict == "fixed"


def test_the_same_failure_is_same(checked: Program) -> None:
    assert checked.fork(patch=checked.patch("import sys\n", "import sys\n\n\n")).verdict == "same"


@pytest.mark.parametrize(
    ("at", "change"),
    [
        ("#verify", {"set": "verify=False"}),
        ("#cases", {"set": "cases=[2]"}),
        ("double@2", {"raises": "SystemExit(0)"}),
        ("#cases", {"set": "check=lambda n: __import__('os')._exit(0)"}),
        ("main", {"returns": "None"}),
    ],
)
def test_going_around_the_check_is_not_fixed(checked: Program, at: str, change: dict[str, str]) -> None:
    forked = checked.fork(checked.at(at[1:]) if at[0] == "#" else at, **change)
    assert (forked.exit_code, forked.verdict) == (0, "changed")
    assert "no longer fails, but" in forked.reason


@pytest.mark.parametrize("replacement", ["pass", "assert True", "return\n    assert result == n * 2  # assert"])
def test_a_patch_that_disarms_the_check_is_not_fixed(checked: Program, replacement: str) -> None:
    forked = checked.fork(patch=checked.patch("assert result == n * 2  # assert", replacement))
    assert (forked.exit_code, forked.verdict) == (0, "changed")


def test_a_crash_is_fixed_by_anything_that_gets_past_it(ws: Workspace) -> None:
    program = Program(ws, CRASHING, 1, code=1)
    guard = program.patch("    return sum", "    if not values:\n        return 0\n    return sum")
    assert program.fork(patch=guard).verdict == "fixed"
    assert program.fork("mean", returns="0").verdict == "fixed"
    assert program.fork("failure", set="values=[1]").verdict == "fixed"
    assert program.fork(program.at("early"), flip=True).verdict == "changed"


def test_a_guarded_raise_must_have_its_guard_run(ws: Workspace) -> None:
    program = Program(ws, CRASHING.replace("= [],", "= [1],"), 11, code=1)
    assert program.fork("validate", set="size=3").verdict == "fixed"
    assert program.fork("validate", returns="None").verdict == "changed"


@pytest.mark.slow
def test_pytest_verdicts_go_by_tests(ws: Workspace) -> None:
    ws.write("prices.py", PRICES)
    tests = ws.write("test_prices.py", TESTS).read_text()
    recording = replaytrace.open(ws.record("-m", "pytest", "-q", "-p", "no:cacheprovider", code=1))

    def fork(name: str, source: str, old: str, new: str) -> tuple[str, list[str]]:
        forked = recording.fork(patch=write_patch(ws, name, source, old, new), output=ws.new_path())
        return forked.verdict, list(forked.outcome.tests.values())

    assert fork("prices.py", PRICES, "// 10", "// 5") == ("fixed", ["passed", "passed"])
    assert fork("prices.py", PRICES, "net + net // 10", "120") == ("changed", ["failed", "passed"])
    skip = "def test_hundred():\n    pytest.skip()"
    assert fork("test_prices.py", tests, "def test_hundred():", skip) == ("changed", ["passed", "skipped"])
    early = "def test_hundred():\n    return"
    assert fork("test_prices.py", tests, "def test_hundred():", early) == ("changed", ["passed", "passed"])
    trials = recording.sweep("gross@2", "return=[120, 0]")
    assert [trial.verdict for trial in trials] == ["fixed", "changed"]
    assert trials[1].outcome and list(trials[1].outcome.tests.values()) == ["passed", "failed"]


@pytest.mark.slow
def test_an_endless_loop_that_was_cut_off_can_be_fixed(ws: Workspace) -> None:
    source = "import time\nn = 3\nwhile n != 0:\n    n -= 2\n    time.sleep(0.01)\nprint('out')\n"
    program = Program(ws, source, flags=["--timeout", "3"], code=None)
    forked = program.fork(patch=program.patch("n != 0", "n > 0"))
    assert (forked.verdict, forked.stdout) == ("fixed", "out\n")


def test_what_is_written_to_files_counts_as_a_change(ws: Workspace) -> None:
    program = Program(ws, "text, unused = 'a', 1\nwith open('out', 'w') as file:  # write\n    file.write(text)\n")
    assert program.fork(program.at("write"), set="text='b'").verdict == "changed"
    assert program.fork(program.at("write"), set="unused=2").verdict == "same"
    assert (ws.root / "out").read_text() == "a"


def test_a_script_that_launches_its_own_tests_can_be_fixed(ws: Workspace) -> None:
    source = """
import unittest

class Sums(unittest.TestCase):
    def test_one(self):
        total = 2
        self.assertEqual(total, 1)  # check

unittest.main()
"""
    (ws.root / "app.py").write_text(source)
    ws.run("record", "-o", "rec", "app.py", code=1)
    recording = replaytrace.open(ws.root / "rec")
    assert recording.fork(f"app.py:{ws.line('app.py', '# check')}", set="total=1").verdict == "fixed"
    assert ws.json("fork", "rec", "--at", "test_one", "--return", "None")["verdict"] == "changed"
    stubbed = ws.json("fork", "rec", "--at", f"app.py:{ws.line('app.py', '# check')}", "--return", "None")
    assert stubbed["verdict"] == "changed"
    assert "was itself replaced" in stubbed["reason"]


def test_flipping_the_guard_of_the_raise_is_no_fix(ws):
    recording = ws.record_source(
        """
        def check(v):
            if v < 0:
                raise ValueError(v)
            return v
        for v in [1, -2, 3]:
            check(v)
        """,
        code=1,
    )
    assert ws.json("fork", recording, "--at", "app.py:2@2", "--flip")["verdict"] == "changed"
    assert ws.json("fork", recording, "--at", "app.py:2@2", "--set", "v=2")["verdict"] == "fixed"


ROWS = """
    def parse(row):
        return int(row)

    def load(rows):
        found = []
        for row in rows:  # loop
            if row == "end":  # leave
                break
            found.append(parse(row))
        return found

    rows = ["1", "2", "x", "4"]
    numbers = load(rows)  # load
    print(numbers)
"""


@pytest.mark.parametrize(("mark", "hit"), [("loop", 1), ("loop", 3), ("leave", 2)])
def test_a_flip_that_leaves_the_loop_before_the_failing_item_is_no_fix(ws: Workspace, mark: str, hit: int) -> None:
    program = Program(ws, ROWS, code=1)
    forked = program.fork(program.at(mark, hit), flip=True)
    assert (forked.exit_code, forked.verdict) == (0, "changed")
    assert "leaves the loop" in forked.reason


def test_an_assertion_after_the_loop_judges_such_a_flip(ws: Workspace) -> None:
    program = Program(ws, ROWS.replace("print(numbers)", "assert numbers == [1, 2]"), code=1)
    assert program.fork(program.at("leave", 3), flip=True).verdict == "fixed"
    assert program.fork(program.at("leave", 2), flip=True).exit_code == 1


def test_a_fixed_script_is_told_what_was_not_shown(ws: Workspace) -> None:
    program = Program(ws, ROWS, code=1)
    avoided = program.fork(program.at("load"), set="rows=rows[:2]")
    assert avoided.verdict == "fixed"
    assert "that was hit 3 of app.py:2, which now has 2" in avoided.reason
    reached = program.fork("parse@3", set="row='3'")
    assert (reached.verdict, "avoids" in reached.reason, "No assertion follows" in reached.reason) == (
        "fixed",
        False,
        True,
    )
    assert "No assertion follows" in ws.run("fork", program.path, "--at", "parse@3", "--sweep", "row=[1, 2]").stdout
