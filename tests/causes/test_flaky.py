"""`replaytrace flaky`."""

import json
import threading
from pathlib import Path

import pytest

import replaytrace
from replaytrace.analysis.flaky.lab import shrink
from replaytrace.errors import ReplaytraceError
from replaytrace.query.session import Session

PROGRAMS = Path(__file__).parents[2] / "benchmarks" / "flaky_programs"


def causes(name):
    lines = (PROGRAMS / f"{name}.py").read_text().splitlines()
    return {number for number, line in enumerate(lines, 1) if line.endswith("# cause")}


def recorded(ws, name, *command):
    """A recording of a sample program, whether it happened to fail or not."""
    ws.write(f"{name}.py", (PROGRAMS / f"{name}.py").read_text())
    ws.run("record", "--timeout", "20", "-o", "run", "python", *command, f"{name}.py", code=None)
    return replaytrace.open(ws.root / "run")


def assert_moments_lead_to_their_lines(found):
    trace = Session(found.moments_in).trace
    # A line at which a thread waits for ever is in no finished step, so it has no moment.
    placed = [place for place in found.places if place.moment or "waits for the other" not in found.summary]
    assert placed
    for place in placed:
        assert trace.location(trace.resolve(place.moment)).line == place.line


def test_shrinking_finds_two_distant_parts_in_few_rounds():
    rounds = []

    def holding(candidates):
        rounds.append(candidates)
        return [some for some in candidates if {17, 900} <= set(some)]

    assert shrink(list(range(1000)), holding) == [17, 900]
    assert len(rounds) < 60


@pytest.mark.slow
def test_a_race_is_shrunk_to_one_interruption_and_kept_as_a_recording_that_replays(ws):
    found = recorded(ws, "two_pools").flaky()
    assert (found.kind, found.switches, found.object) == ("race", 1, "self.pools (dict)")
    assert {place.line for place in found.places} == causes("two_pools") and 0 < found.rate < 1
    assert {row.column for row in found.interleaving if row.collides} == {0, 1}
    assert_moments_lead_to_their_lines(found)
    assert replaytrace.open(found.recording).replay().identical


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind"), [("lock_order", "race"), ("async_pool", "task-order"), ("next_hour", "timing")]
)
def test_other_kinds_name_their_lines(ws, name, kind):
    found = recorded(ws, name).flaky()
    assert found.kind == kind and causes(name) <= {place.line for place in found.places}
    assert_moments_lead_to_their_lines(found)


@pytest.mark.slow
def test_the_polluting_test_and_its_line(ws):
    found = recorded(ws, "test_polluted_context", "-m", "pytest").flaky()
    assert (found.kind, found.polluter) == ("test-order", "test_polluted_context.py::test_bind")
    assert {found.places[0].line} == causes("test_polluted_context")
    assert_moments_lead_to_their_lines(found)


@pytest.mark.slow
def test_the_draw_and_the_value_that_fails(ws):
    found = recorded(ws, "zero_quantity").flaky()
    assert (found.kind, {place.line for place in found.places}) == ("random", causes("zero_quantity"))
    assert (found.failing_values, found.passing_values) == (["0"], ["1", "2", "3", "4", "5"])


def test_a_deterministic_failure_is_none_and_bad_input_is_refused(ws):
    recording = ws.record_source("import random\nrandom.random()\n1 / 0\n", code=1)
    found = json.loads(ws.run("flaky", recording, "--json").stdout)
    assert (found["kind"], found["rate"], found["places"], found["complete"]) == ("none", 1, [], True)
    with pytest.raises(ReplaytraceError, match="No test of this run"):
        Session(recording).flaky("nothing")
    assert not Session(recording).flaky(budget=0.001).complete
    (cancel := threading.Event()).set()
    with pytest.raises(ReplaytraceError, match="Cancelled"):
        Session(recording, cancel=cancel).flaky()


@pytest.mark.slow
def test_threads_may_switch_after_an_input_that_failed(ws):
    source = """
        import os, threading

        both, raced = threading.Barrier(2), set()

        def make():
            both.wait()
            for name in map(str, range(300)):
                if not os.path.exists(name):
                    try:
                        os.mkdir(name)
                    except FileExistsError:
                        raced.add(name)

        threads = [threading.Thread(target=make) for _ in range(2)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        print("raced" if raced else "alone")
        """
    assert "raced" in ws.run("fork", ws.record_source(source), "--schedule", "1..6", code=None).stdout
