"""Expressions and exact state in the past."""

from collections.abc import Callable

import pytest

from replaytrace.engine.evaluate import evaluate, exact_state, expand
from tests.conftest import Workspace
from tests.forks.helpers import Program

SOURCE = """
    import collections

    class Plain:
        def __init__(self):
            self.x, self.tags = 1, ["a"]

    class Broken:
        def __repr__(self):
            raise RuntimeError

    def scan(limit):
        seen, counts = [], collections.defaultdict(int)
        for n in range(limit):
            seen.append(n * n)  # loop
        return seen

    def main():
        big, plain, broken = list(range(100_000)), Plain(), Broken()
        big.append(big)
        text = open("data.txt").read()
        scan(5)
        removed = [1, 2]
        ratio = (step := removed.pop()) / 0  # crash

    main()
"""


@pytest.fixture(scope="module")
def program(make_ws: Callable[[], Workspace]) -> Program:
    ws = make_ws()
    data = ws.write("data.txt", "recorded")
    made = Program(ws, SOURCE, code=1)
    data.write_text("changed since")
    return made


def test_every_hit_with_a_condition(program: Program) -> None:
    arguments = ("eval", program.path, "--at", program.at("loop", "all"), "sum(s for s in seen if s < limit)")
    results = program.ws.json(*arguments, "--if", "n % 2 == 0")["results"]
    assert [(result["hit"], result["value"]) for result in results] == [(1, "0"), (3, "1"), (5, "5")]
    assert results[0]["step"] < results[1]["step"]


def test_side_effects_do_not_reach_later_hits(program: Program) -> None:
    at = program.at("loop", "all")
    assert program.values("(seen.append(-1), len(seen))[1]", at) == ["1", "2", "3", "4", "5"]
    assert program.values("(len(counts), counts[n])", at, condition="n > 2") == ["(0, 0)", "(0, 0)"]
    assert program.values("len(seen)", at, condition="seen and not seen.clear() or n") == ["0"] * 4


def test_an_expression_sees_the_recorded_world_and_cannot_change_the_real_one(program: Program) -> None:
    assert program.values("open('data.txt').read()", "scan") == ["'recorded'"]
    assert program.values("open('made.txt', 'w').write('x')", "scan") == ["1"]
    assert not (program.ws.root / "made.txt").exists()


def test_errors_stay_with_their_hit(program: Program) -> None:
    results = program.recording.eval("seen[1]", program.at("loop", "all"), limit=3)
    assert [result.value or result.error for result in results] == [*["IndexError: list index out of range"] * 2, "1"]
    assert "Did you mean seen" in program.ws.run("eval", program.path, "--at", program.at("loop"), "sen", code=2).stderr


def test_an_expression_that_hangs_or_prints(program: Program) -> None:
    trace = program.trace
    assert "more than 0.5 s" in str(evaluate(trace, "scan", "any(iter(int, 1))", timeout=0.5)[0].error)
    assert evaluate(trace, "scan", "print(limit, 'x')")[0].output == "5 x\n"
    assert evaluate(trace, "scan", "plain.x", frame=-2)[0].value == "1"


def test_exact_state_at_the_failure(program: Program) -> None:
    state = exact_state(program.trace, "failure")
    assert [(frame.function, frame.line) for frame in state.stack][1:] == [("main", program.line("crash"))]
    values = state.stack[-1].locals
    assert {name: values[name].text for name in ("plain", "broken", "removed", "step")} == {
        "plain": "Plain(x=1, tags=['a'])",
        "broken": "Broken() <its repr raised RuntimeError>",
        "removed": "[1]",
        "step": "2",
    }
    assert (values["big"].cut, values["big"].length, values["big"].text[-1]) == (True, 100_001, "…")


def test_expand_pages_past_the_preview(program: Program) -> None:
    page = expand(program.trace, "failure", "big", 5000, 2)
    assert (page.total, [(label, value.text) for label, value in page.children]) == (
        100_001,
        [("[5000]", "5000"), ("[5001]", "5001")],
    )


@pytest.mark.slow
def test_a_repr_that_hangs(ws: Workspace) -> None:
    source = "class Stuck:\n    def __repr__(self):\n        while True: pass\na, b = Stuck(), {1}\npass  # end\n"
    program = Program(ws, source)
    values = exact_state(program.trace, program.at("end")).stack[-1].locals
    assert (values["a"].text, values["b"].text) == ("Stuck() <its repr did not finish>", "{1}")


@pytest.mark.parametrize("flags", [["--detail", "inputs"], ["--max-size", "100k"], ["--detail", "lines"]])
def test_steps_that_were_not_kept_are_replayed(ws: Workspace, flags: list[str]) -> None:
    source = "total = 0\nfor n in range(150_000):\n    total += n * n % 1001\nprint(total)  # end\n"
    program = Program(ws, source, flags=flags)
    assert program.values("n", program.at("end")) == ["149999"]
    forked = program.fork(program.at("end"), set="total=7")
    assert (forked.stdout, forked.parent) == ("7\n", str(program.path))
