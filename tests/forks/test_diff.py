"""Aligning runs."""

from collections.abc import Callable

import pytest

import replaytrace
from replaytrace.analysis.diff import window
from replaytrace.analysis.diff.result import Diff
from replaytrace.log.trace import Trace
from tests.conftest import Workspace
from tests.forks.helpers import Program

SOURCE = """
    import sys

    def tax(amount):
        return amount // 10  # tax

    def price(count):
        if count > 3:  # bulk
            amount = count * 8
            for _ in range(3):
                amount -= 1
        else:
            amount = count * 10
        return amount + tax(amount)

    def main():
        counts = [int(word) for word in sys.stdin.read().split()]
        for count in counts:  # each
            paid = price(count)
            marker = "next"  # marker
        print("done")  # done

    main()
"""


@pytest.fixture(scope="module")
def program(make_ws: Callable[[], Workspace]) -> Program:
    return Program(make_ws(), SOURCE, stdin="1 2 5 2 1")


def listed(result: Diff, kind: str) -> list[tuple[int, str, int]]:
    return [(each.line, each.name, each.count) for each in result.divergences if each.kind == kind]


def test_a_run_is_the_same_as_itself(program: Program) -> None:
    assert program.ws.json("diff", program.path, program.path)["divergences"] == []


@pytest.mark.parametrize("size", [window.STEPS, 4])
def test_runs_rejoin_in_the_same_iteration(program: Program, size: int, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(window, "STEPS", size)
    other = replaytrace.open(program.ws.record("app.py", stdin="4 2 3 2 1"))
    result = program.recording.diff(other)
    assert result.first and result.first.kind == "input"
    assert listed(result, "branch") == [(program.line("bulk"), "", 2)]
    assert (program.line("tax"), "return value", 1) in listed(result, "value")
    for at in ["tax@1", "tax@3", "price@5", program.at("marker", 4), program.at("done")]:
        ours, theirs = (Trace(recording.path).resolve(at).step for recording in (program.recording, other))
        assert (result.a_to_b.exact(ours), result.b_to_a.exact(theirs)) == (theirs, ours)


def test_extra_iterations_are_one_branch(program: Program) -> None:
    longer = program.fork(program.at("each"), set="counts=counts + [1, 1]")
    result = program.recording.diff(longer.recording)
    assert listed(result, "branch") == [(program.line("each"), "", 1)]
    assert listed(result, "outcome") == []
    assert result.matched == program.recording.steps


def test_lines_are_followed_across_a_patch(program: Program) -> None:
    moved = program.fork(patch=program.patch("import sys\n", "import sys\n\n# A comment.\n"))
    assert program.recording.diff(moved.recording).same
    guarded = program.patch("        paid = ", "        if count == 2:\n            count = 3\n        paid = ")
    other = replaytrace.open(program.fork(patch=guarded).recording)
    result = program.recording.diff(other)
    for at in ("price@1", "price@2", "tax@5"):
        assert result.a_to_b.exact(Trace(program.path).resolve(at).step) == Trace(other.path).resolve(at).step
    assert (program.line("tax"), "return value", 2) in listed(result, "value")


def test_two_calls_in_one_recording(program: Program) -> None:
    found = program.ws.json("diff", program.path, "--calls", "price@2", "price@3", code=1)["divergences"]
    assert [(each["kind"], each["name"], each["a"]["value"], each["b"]["value"]) for each in (found[0], found[-1])] == [
        ("value", "count", "2", "5"),
        ("outcome", "result", "returned 22", "returned 40"),
    ]
    assert program.recording.diff(calls=("price@2", "price@4")).same


def test_addresses_timings_and_set_order_are_not_differences(ws: Workspace) -> None:
    source = """
        import datetime, time
        def report(seconds):
            print(f"took {seconds:.9f}")
        began, thing = time.perf_counter(), object()
        stamp = datetime.datetime.now()
        names, text = {"a", "b", "c", "d"}, repr(thing)
        place = id(thing)
        elapsed = time.perf_counter() - began
        report(elapsed)
        print(thing)
    """
    program = Program(ws, source)
    assert program.recording.diff(ws.record("app.py")).divergences == []


def test_inputs_and_output_are_placed_on_their_own_line_of_a_block(ws: Workspace) -> None:
    source = """
        from pathlib import Path
        same = Path("same.txt").read_text()
        other = Path("other.txt").read_text()  # reads
        print(same)
        print(other)  # prints
        print("done")
        size = len(same)
    """
    ws.write("same.txt", "1")
    ws.write("other.txt", "2")
    program = Program(ws, source)
    ws.write("other.txt", "3")
    result = program.recording.diff(ws.record("app.py"))
    assert {line for line, _, _ in listed(result, "input")} == {program.line("reads")}
    assert listed(result, "outcome") == [(program.line("prints"), "stdout", 1)]


def test_an_exception_on_one_side(program: Program) -> None:
    failing = program.fork("tax@2", set="amount=None")
    shown = program.ws.run("diff", failing.recording, code=1).stdout
    assert "raised TypeError" in shown
    assert "exit code 1, TypeError" in shown


@pytest.mark.parametrize("size", [window.STEPS, 500])
def test_threads_are_aligned_one_by_one(ws: Workspace, size: int, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(window, "STEPS", size)
    source = """
        import threading
        def work():
            total = 0
            for n in range(2000):
                total += abs(n) if n % 3 else 1
        threads = [threading.Thread(target=work) for _ in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    """
    program = Program(ws, source)
    result = program.recording.diff(program.fork(schedule=1).recording)
    assert [each for each in result.divergences if each.function == "work"] == []


def test_a_long_threaded_run_gives_the_same_in_windows_as_whole(ws: Workspace, monkeypatch: pytest.MonkeyPatch) -> None:
    source = """
        import sys, threading, time
        def work(odd):
            total = 0
            for n in range(1500):
                if n == odd:  # odd
                    total += 1
                total += n  # total
                time.sleep(0) if n % 50 == 0 else None
        threads = [threading.Thread(target=work, args=(int(word),)) for word in sys.stdin.read().split()]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    """
    program = Program(ws, source, stdin="-1 -1 -1")
    other = ws.record("app.py", stdin="1400 -1 300")
    whole = program.recording.diff(other)
    monkeypatch.setattr(window, "STEPS", 400)
    sizes = []
    gather = window.Stretch._gather
    monkeypatch.setattr(window.Stretch, "_gather", lambda *given: sizes.append(given[2]) or gather(*given))
    in_windows = program.recording.diff(other)
    assert max(sizes) == 400
    assert listed(whole, "branch") == [(program.line("odd"), "", 2)]
    assert (program.line("total"), "total", 100 + 1200) in listed(whole, "value")
    branch = next(each for each in whole.divergences if each.kind == "branch")
    assert branch.a.step == min(step for step, _ in branch.occurrences)
    assert in_windows.to_json() == whole.to_json()
    assert all(in_windows.a_to_b.exact(step) == whole.a_to_b.exact(step) for step in range(program.recording.steps))


def test_a_change_late_in_a_long_run(ws: Workspace, monkeypatch: pytest.MonkeyPatch) -> None:
    source = """
        def main():
            total = 0
            for n in range(150_000):
                total += n % 7  # add
            print("done")
        main()
    """
    program = Program(ws, source)
    monkeypatch.setattr(window, "STEPS", 10_000)
    result = program.recording.diff(program.fork(program.at("add", 149_001), set="total=0").recording)
    assert [(each.line, each.name) for each in result.divergences] == [(program.line("add"), "total")]
    assert result.matched == program.recording.steps
