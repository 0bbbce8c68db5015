"""`localize` ranks the faulty line first, and its evidence can be repeated."""

import shlex
from pathlib import Path
from typing import Any

import pytest

import replaytrace
from replaytrace.analysis.localize import search
from replaytrace.analysis.localize.search import localize
from replaytrace.engine.sweep import sweep
from replaytrace.log.trace import Trace
from tests.conftest import Workspace

PYTEST = ("-m", "pytest", "-q", "--tb=no", "-p", "no:cacheprovider")
# The trials bound the search. The seconds are out of reach, so that the machine's load does not matter.
SECONDS, TRIALS = 600, 60
BUDGET = ("--budget", str(SECONDS), "--trials", str(TRIALS))


def top(found: dict[str, Any]) -> tuple[str, str, bool]:
    first = found["suspects"][0]
    return first["file"].rpartition("/")[2], first["source"], first["confirmed"]


def repeat(ws: Workspace, evidence: dict[str, Any]) -> Any:
    program, *arguments = shlex.split(evidence["command"])
    assert (program, arguments[0]) == ("replaytrace", "fork")
    return ws.json(*arguments)


def record_hang(ws: Workspace, function: str, *arguments: str) -> Path:
    """On a busy machine a short time-out comes before the program has got to its hang."""
    for seconds in (2, 6, 20, 60):
        path = ws.record(*arguments, flags=["--timeout", seconds], code=None)
        trace = Trace(path)
        if trace.steps and trace.location(trace.steps - 1).function == function:
            return path
    pytest.fail(f"the program never reached {function}")


@pytest.mark.slow
def test_failing_tests_lead_to_a_method_and_a_fork_repeats_the_fix(ws: Workspace) -> None:
    ws.write(
        "cart.py",
        b"\xef\xbb\xbf"
        + """class Base:
    def total(self):
        return sum(self.prices)

class Cart(Base):
    def __init__(self, prices):
        self.prices = prices
        self.__free_from = 50  # é

    def total(self):
        goods = super().total()
        if goods > self.__free_from:
            return goods
        return goods + 5
""".replace("\n", "\r\n").encode(),
    )
    ws.write(
        "test_cart.py",
        """
        import pytest
        from cart import Cart

        @pytest.fixture
        def make():
            return Cart

        @pytest.mark.parametrize(("prices", "total"), [([10], 15), ([49.5], 54.5), ([20, 30], 50), ([60], 60)])
        def test_total(make, prices, total):
            assert make(prices).total() == total
        """,
    )
    found = ws.json("localize", ws.record(*PYTEST, code=1), *BUDGET)
    assert top(found) == ("cart.py", "if goods > self.__free_from:", True)
    assert (found["failing"], found["passing"]) == (1, 3)
    assert found["experiments"] < found["planned"], "it stops once the answer is clear"
    evidence = found["suspects"][0]["evidence"]
    assert {each["kind"] for each in evidence} >= {"mutation", "slice", "contrast"}
    assert repeat(ws, evidence[0])["verdict"] == "fixed"
    # Lowering the threshold also mends the failing test, but breaks one that passed.
    assert not any(each["confirmed"] for each in found["suspects"][1:])


@pytest.mark.slow
def test_a_constant_that_is_set_at_import_can_be_the_fault(ws: Workspace) -> None:
    ws.write("units.py", "DOZEN = 13\nPAIR = 2\n\ndef eggs(boxes):\n    return boxes * DOZEN\n")
    ws.write(
        "test_units.py",
        "from units import eggs\n\ndef test_eggs():\n    assert [eggs(n) for n in (1, 3)] == [12, 36]\n",
    )
    assert top(ws.json("localize", ws.record(*PYTEST, code=1), *BUDGET)) == ("units.py", "DOZEN = 13", True)


@pytest.mark.slow
def test_a_failure_that_needs_an_earlier_test_is_run_in_order(ws: Workspace) -> None:
    ws.write("log.py", "lines = []\n\ndef note(text):\n    lines.append(text)\n\ndef latest():\n    return lines[0]\n")
    ws.write(
        "test_log.py",
        """
        import log

        def test_first():
            log.note("a")
            assert log.latest() == "a"

        def test_second():
            log.note("b")
            assert log.latest() == "b"
        """,
    )
    assert top(ws.json("localize", ws.record(*PYTEST, code=1), *BUDGET)) == ("log.py", "return lines[0]", True)


@pytest.mark.slow
def test_a_crash_in_a_script_whose_input_is_gone(ws: Workspace) -> None:
    ws.write("readings.txt", "3 5 9 4\n")
    path = ws.record_source(
        """
        def rises(values):
            found = []
            for i in range(len(values)):
                found.append(values[i + 1] - values[i])
            return found

        with open("readings.txt") as file:
            readings = [int(word) for word in file.read().split()]
        assert rises(readings) == [2, 4, -5]
        """,
        code=1,
    )
    (ws.root / "readings.txt").unlink()
    seen: list[tuple[int, int]] = []
    found = localize(Trace(path), budget=SECONDS, trials=TRIALS, progress=lambda *counts: seen.append(counts))
    assert top(found.to_json()) == ("app.py", "for i in range(len(values)):", True)
    assert repeat(ws, found.to_json()["suspects"][0]["evidence"][0])["verdict"] == "fixed"
    assert seen[-1][0] >= seen[0][0] > 0


@pytest.mark.slow
def test_a_shared_container_that_should_have_been_copied(ws: Workspace) -> None:
    source = """
        DEFAULTS = {"retries": 3}
        def settings(name, **changes):
            chosen = DEFAULTS
            chosen.update(changes)
            return f"{name}: {chosen['retries']}"
        def main():
            made = [settings("eager", retries=9), settings("plain")]
            if made != ["eager: 9", "plain: 3"]:
                raise ValueError(made)
        if __name__ == "__main__":
            main()
    """
    found = ws.json("localize", ws.record_source(source, code=1), *BUDGET)
    assert top(found) == ("app.py", "chosen = DEFAULTS", True)
    assert "main()" not in [suspect["source"] for suspect in found["suspects"]]


@pytest.mark.slow
def test_nothing_is_confirmed_where_nothing_checks_the_result(ws: Workspace) -> None:
    source = "def mean(values):\n    count = len(values) - 2\n    return sum(values) / count\n\nfound = mean([1, 3])\n"
    found = ws.json("localize", ws.record_source(source + "print(found)\n", code=1), *BUDGET)
    assert found["suspects"][0]["evidence"][0]["fixes"] == 1, "some edit does get past the crash"
    assert not any(suspect["confirmed"] for suspect in found["suspects"])
    assert "nothing in it checks the result" in found["notices"][-1]
    checked = replaytrace.open(ws.record_source(source + "assert found == 2\n", code=1)).localize(
        budget=SECONDS, trials=TRIALS
    )
    assert top(checked.to_json()) == ("app.py", "count = len(values) - 2", True)


@pytest.mark.slow
def test_an_endless_loop(ws: Workspace) -> None:
    ws.write(
        "app.py",
        """
        def digits(number):
            count = 0
            while number > 0:
                number *= 1
                count += 1
            return count

        print("begun", flush=True)
        assert digits(0) == 0
        assert digits(3) == 3
        """,
    )
    path = record_hang(ws, "digits", "app.py")
    found = ws.json("localize", path, *BUDGET)
    assert top(found)[:2] == ("app.py", "number *= 1")
    assert repeat(ws, found["suspects"][0]["evidence"][0])["verdict"] == "fixed"


@pytest.mark.slow
def test_a_test_that_hangs_inside_c_code(ws: Workspace) -> None:
    ws.write("sums.py", "def triangle(n):\n    top = n ** 9\n    return sum(range(top))\n")
    ws.write("test_sums.py", "from sums import triangle\n\ndef test_triangle():\n    assert triangle(100) == 404550\n")
    found = ws.json("localize", record_hang(ws, "triangle", *PYTEST), *BUDGET)
    assert top(found) == ("sums.py", "top = n ** 9", True)


@pytest.mark.slow
def test_a_flipped_branch_is_evidence_where_no_mutation_helps(ws: Workspace) -> None:
    ws.write("door.py", "def opens(code):\n    if code == 'swordfish':\n        return 'open'\n    return 'shut'\n")
    ws.write(
        "test_door.py",
        """
        from door import opens

        def test_codes():
            assert [opens(code) for code in ("swordfish", "other", "", "marlin")] == ["open", "shut", "shut", "open"]
        """,
    )
    found = ws.json("localize", ws.record(*PYTEST, code=1), *BUDGET)
    assert top(found) == ("door.py", "if code == 'swordfish':", False)
    flip = found["suspects"][0]["evidence"][0]
    assert flip["kind"] == "flip"
    assert repeat(ws, flip)["verdict"] == "fixed"


def test_trials_bound_the_experiments(ws: Workspace) -> None:
    path = ws.record_source("def greet(n):\n    return 'hi' * (n + 1)\n\nassert greet(2) == 'hello'\n", code=1)
    found = localize(Trace(path), budget=SECONDS, trials=3)
    assert found.experiments == 3
    assert "--trials allows more" in found.notices[0]
    assert localize(Trace(path), trials=0).experiments == 0


def test_a_fork_that_the_budget_cuts_off_says_nothing_of_the_edit(ws: Workspace, monkeypatch: Any) -> None:
    def cut_off(trace: Trace, experiments: Any, **options: Any) -> Any:
        monkeypatch.setattr(search._Search, "_left", lambda self, share=1.0: 0.0)
        return sweep(trace, experiments, budget=0)

    monkeypatch.setattr(search, "sweep", cut_off)
    path = ws.record_source("def add(a, b):\n    return a - b\n\nassert add(2, 3) == 5\n", code=1)
    found = localize(Trace(path), budget=SECONDS, trials=10)
    assert "was not tried on the whole run" in found.notices[-1]
    assert "does not confirm" not in str(found.to_json())


def test_without_a_budget_the_contrast_between_calls_ranks(ws: Workspace) -> None:
    path = ws.record_source(
        """
        def share(amount, people):
            parts = len(people)
            if "host" in people:
                parts -= 2
            return amount / parts

        for party in (["a"], ["a", "b"], ["a", "host"]):
            print(share(10, party))
        """,
        code=1,
    )
    shown = ws.run("localize", path, "--budget", "0").stdout
    assert "app.py:4  parts -= 2" in next(line for line in shown.splitlines() if line.startswith(" 1."))
    assert "0 of 2 passing calls of share" in shown
    assert "0 experiments" in shown


@pytest.mark.parametrize(
    ("options", "message"),
    [((), "Nothing failed"), (("--budget", "-1"), "no budget"), (("--trials", "-1"), "0 for none")],
)
def test_mistakes_get_a_remedy(ws: Workspace, options: tuple[str, ...], message: str) -> None:
    assert message in ws.run("localize", ws.record_source("x = 1\n"), *options, code=2).stderr
