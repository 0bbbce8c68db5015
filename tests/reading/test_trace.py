"""Moments, states, calls and searches, on a run that spans many chunks."""

import itertools

import numpy as np
import pytest

from replaytrace.errors import ReplaytraceError
from replaytrace.log.compare import first_difference
from replaytrace.log.trace import Moment, Trace

ROUNDS = 40_000
PROGRAM = f"""
import sys, time
SEEN = []

def numbers():
    for n in range({ROUNDS}):
        yield n

def weigh(n):
    weight = n * 3
    doubled = weight * 2  # mid-block
    return doubled

def check(n):
    if n % 10_000 == 5:
        SEEN.append(n)
        raise ValueError(f"bad {{n}}")

def main():
    total = 0
    for n in numbers():
        total += weigh(n)  # add
        try:
            check(n)
        except ValueError:
            pass
    time.sleep(0.2)
    return total

result = main()
last = result + 1
"""


@pytest.fixture(scope="module")
def ws_long(make_ws):
    return make_ws()


@pytest.fixture(scope="module")
def trace(ws_long):
    trace = Trace(ws_long.record_source(PROGRAM))
    assert len(trace.boundaries) > 4
    return trace


def texts(trace, moment):
    return {name: value.text for name, value in trace.state(trace.resolve(moment)).stack[-1].locals.items()}


@pytest.mark.parametrize("n", [0, 1, 12_345, ROUNDS - 1])
def test_state_at_a_line(trace, ws_long, n):
    assert texts(trace, f"app.py:{ws_long.line('app.py', '# add')}@{n + 1}") == {
        "total": str(3 * n * (n - 1)),
        "n": str(n),
    }
    middle = f"app.py:{ws_long.line('app.py', '# mid-block')}@{n + 1}"
    assert texts(trace, middle) == {"n": str(n), "weight": str(3 * n)}
    assert trace.describe(trace.resolve(middle)) == middle
    assert texts(trace, f"weigh@{n + 1}") == {"n": str(n)}


def test_the_stack_is_the_same_on_both_sides_of_a_chunk_boundary(trace):
    for step in (boundary + offset for boundary in trace.boundaries[1:-1] for offset in (-1, 0, 1)):
        state = trace.state(step)
        assert [(frame.function, frame.line) for frame in state.stack[:1]] == [("<module>", 29)]
        assert (state.stack[-1].call_id, len(state.stack)) == (trace.step(step).call_id, trace.step(step).depth)
        assert state.stack[-1].globals["SEEN"].text.startswith("[5")


def test_last_and_end(trace):
    assert texts(trace, "weigh@last") == texts(trace, "app.py:9@last") == {"n": str(ROUNDS - 1)}
    assert texts(trace, "end")["last"] == str(3 * ROUNDS * (ROUNDS - 1) + 1)
    assert [moment.step for moment in trace.resolve_all("app.py:16@all")] == [e.step for e in trace.exceptions()]


@pytest.mark.parametrize(
    ("moment", "advice"),
    [
        ("app.py:3", "never ran. The nearest lines that did: 1, 2, 4"),
        ("app.py:16@5", "ran 4 times"),
        ("ap.py:1", "The nearest files: app.py"),
        ("wiegh", "Did you mean weigh"),
        ("main@2", "called 1 time"),
        ("main@0", "is not a count"),
        ("weigh@all", "names many moments"),
        ("99999999", "the steps run from 0"),
        ("-1", "the steps run from 0"),
        ("failure", "did not fail"),
        ("app.py", "needs a line"),
        ("", "A moment is"),
    ],
)
def test_a_bad_moment_gets_advice(trace, moment, advice):
    with pytest.raises(ReplaytraceError, match=advice):
        trace.resolve(moment)


@pytest.mark.slow
def test_history_has_no_gap_or_repeat_at_a_boundary(trace):
    assert [change.number for change in trace.history("total")] == [3 * n * (n + 1) for n in range(ROUNDS)]
    assert [change.number for change in trace.history("n", function="numbers")] == list(range(ROUNDS))
    forwards = [(change.step, change.value) for change in trace.history("SEEN")]
    assert [value for _, value in forwards] == [str(list(range(5, ROUNDS, 10_000))[:count]) for count in range(5)]
    assert [(change.step, change.value) for change in trace.history("SEEN", backwards=True)] == forwards[::-1]


def test_changes_of_a_range_are_those_of_the_whole(trace):
    start, stop = trace.boundaries[1] - 20, trace.boundaries[1] + 20
    assert list(trace.changes(start, stop)) == [change for change in trace.changes(0, stop) if change.step >= start]


def test_calls_end_in_later_chunks(trace):
    (module,) = trace.calls(parent_id=-1)
    (main,) = trace.calls(parent_id=module.call_id)
    assert (main.ok, main.result.number, main.last_step) == (True, 3 * ROUNDS * (ROUNDS - 1), trace.steps - 2)
    assert main.duration_ms >= 180
    (generator,) = trace.calls(function="numbers")
    assert generator.ok and generator.last_step > trace.boundaries[-2]
    failed = next(call for call in trace.calls(function="check") if not call.ok)
    assert (failed.arguments["n"].text, failed.result.text) == ("5", "ValueError('bad 5')")


def test_exceptions(trace):
    assert [(e.type, e.message, e.line, e.handled) for e in trace.exceptions()] == [
        ("ValueError", f"bad {n}", 16, True) for n in range(5, ROUNDS, 10_000)
    ]


def test_searches_agree_with_the_columns(trace):
    columns = trace.columns()
    shallow = np.flatnonzero(columns.depth == 1).tolist()
    for here, following in itertools.pairwise(shallow):
        assert trace.find_step(here, max_depth=1) == following
        assert trace.find_step(following, backwards=True, call_id=0) == here
    assert trace.find_step(shallow[-1], max_depth=1) is None
    assert [step.step for step in trace.steps_of(0)] == shallow
    assert (trace.block_counts(100_001) == np.bincount(columns.block[:100_001], minlength=len(trace.blocks))).all()
    assert trace.line_counts(trace.find_file("app.py"))[9] == ROUNDS


def test_first_difference_names_the_variable_and_both_values(ws):
    ws.write(
        "app.py",
        "import sys\ndef f(n):\n    x = n + 1\n    return 0\nfor i in range(50_000):\n    f(i)\nf(len(sys.argv))",
    )
    one, same, other = Trace(ws.record("app.py")), Trace(ws.record("app.py")), Trace(ws.record("app.py", "more"))
    assert first_difference(one, same) is None
    found = first_difference(one, other)
    assert (found.step, found.what, found.recorded, found.replayed) == (one.resolve("f@last").step, "n", "1", "2")


def test_first_difference_sees_another_branch_that_writes_the_same_bytes(ws):
    ws.write("app.py", "import sys\nif len(sys.argv) > 1:\n    len('a')\nelse:\n    len('b')\n")
    one, other = Trace(ws.record("app.py")), Trace(ws.record("app.py", "more"))
    found = first_difference(one, other)
    assert found.what == "the path taken"
    assert found.recorded != found.replayed
    assert one.location(Moment(found.step)).line == found.line


def test_writes_to_one_stream_are_joined_up_to_any_other_input(ws):
    source = """
        import os, time
        for stream, data in (1, b"a"), (1, b""), (1, b"b"), (2, b"c"), (1, b"d"):
            os.write(stream, data)
        time.time()
        os.write(1, b"e")
        os.write(1, b"f")
        """
    found = Trace(ws.record_source(source)).event_log.with_output_joined()
    told = [(each.key, each.sent, each.result) if each.sent else each.name for each in found]
    assert told == [(1, b"ab", 2), (2, b"c", 1), (1, b"d", 1), "clock.time", (1, b"ef", 2)]
