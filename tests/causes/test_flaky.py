"""`replaytrace flaky`."""

import json
import threading
from pathlib import Path

import pytest

import replaytrace
from replaytrace.analysis.flaky.collisions import Run
from replaytrace.analysis.flaky.draws import varied_values
from replaytrace.analysis.flaky.lab import Lab, shrink
from replaytrace.analysis.flaky.sites import Site, find_sites
from replaytrace.engine.observed import outcome_of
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


def run_of(*turns):
    """A run from turns, each an actor and its accesses: a site, an object, and whether it writes."""
    accesses = [(actor, *one) for actor, some in turns for one in some]
    listed = [(site, step, actor, held, "key", writes, "") for step, (actor, site, held, writes) in enumerate(accesses)]
    return Run({"accesses": [(9, 0, 0, 9, "key", False, ""), *listed], "drawn": []})


def test_a_half_done_transfer_names_both_halves():
    take, give, audit = [(0, 1, False), (1, 1, True)], [(2, 2, False), (3, 2, True)], [(4, 1, False), (5, 2, False)]
    failing = run_of((1, take), (2, audit), (1, give + take + give))
    passing = [run_of((1, take + give), (2, audit), (1, take + give)), run_of((1, (take + give) * 2), (2, audit))]
    _, found = failing.culprit(passing, [Site("", 0, "", 0, False)] * 10)
    assert [one.site for one in found.accesses] == [1, 4, 5, 3]


def test_an_error_that_is_handed_to_the_main_thread_is_no_collision():
    failing, passing = run_of((1, [(0, 1, True)]), (0, [(1, 1, False)])), run_of((0, [(1, 1, False)]))
    assert failing.culprit([passing], [Site("", 0, "", 0, True)] * 10) is None
    assert failing.culprit([passing], [Site("", 0, "", 0, False)] * 10) is not None


def test_a_loop_reads_its_container_at_each_turn_and_at_the_one_that_fails(ws):
    source = "d = {1: 1}\nfor _ in list(d): pass\nfor n, (key, _) in enumerate(d.items()):\n    d[2] = 2\n"
    trace = Session(ws.record_source(source, code=1)).trace
    sites, action = find_sites(trace)
    accesses = Run(Lab(trace, outcome_of(trace)).observe(action)).all
    seen = [(sites[one.site].line, one.writes) for one in accesses if one.type == "dict"]
    assert seen == [(2, False), (3, False), (3, False), (4, True), (3, False)]


def test_a_value_counts_only_if_later_calls_got_what_they_had():
    failing = [["53", "19"], ["53", "12"], ["53", "60", "11"]]
    assert varied_values(["53", "19"], failing, [["53", "60", "70"]]) == (["19", "12"], ["60"])
    assert varied_values(["9", "9", "0"], [["9", "0", "0"]], [["9", "0", "5"], ["9", "1", "0"]]) == (["0"], ["1"])


@pytest.mark.slow
def test_none_says_so_if_chance_decides_how_it_fails(ws):
    recording = ws.record_source("import random\n1 / random.getrandbits(1)\n[][0]\n", code=1)
    found = Session(recording).flaky(budget=600)
    assert (found.kind, found.rate) == ("none", 1) and "chance decides how" in found.summary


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


@pytest.mark.slow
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
