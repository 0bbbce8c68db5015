"""Where the keys lead, with no UI. Line stepping is checked against sys.settrace."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import pytest

from replaytrace.log.model import Moment
from replaytrace.log.trace import Trace
from replaytrace.query import Session, moves
from replaytrace.query.breakpoints import Breakpoints
from replaytrace.query.moves import NoSuchMomentError
from replaytrace.query.output import Transcript
from replaytrace.query.watch import Watch
from tests.conftest import Workspace

PROGRAM = """
def square(n):
    result = n * n
    return result

def countdown(n):
    while n:
        yield n
        n -= 1

def fill(bag):
    bag.append("in callee")

def main():
    total = 0
    bag = []
    for row in range(2):
        for column in range(4):
            if column == 1:
                continue
            if column == 3:
                break
            total += square(row + column)
        print("row", row)
        spare = row
        print("total", total)
    fill(bag)
    for left in countdown(2):
        try:
            1 // (left - 1)
        except ZeroDivisionError:
            bag.append("caught")
    return total

main()
print("done")
"""
ORACLE = """
import json, sys
lines = []
def tracer(frame, event, argument):
    if frame.f_code.co_filename == "app.py":
        if event == "line":
            lines.append(frame.f_lineno)
        return tracer
code = compile(open("app.py").read(), "app.py", "exec")
sys.settrace(tracer)
exec(code, {})
sys.settrace(None)
print(json.dumps(lines))
"""


class Walk:
    def __init__(self, ws: Workspace, source: str) -> None:
        self.ws = ws
        self.trace = Trace(ws.record_source(source))

    def at(self, text: str, hit: int = 1) -> Moment:
        return self.trace.resolve(f"app.py:{self.ws.line('app.py', text)}@{hit}")

    def place(self, text: str) -> tuple[str, int]:
        return self.trace.find_file("app.py"), self.ws.line("app.py", text)

    def code(self, moment: Moment) -> str:
        where = self.trace.location(moment)
        return self.trace.source(where.file)[where.line - 1].strip()

    def values(self, moment: Moment, *names: str) -> tuple[str, ...]:
        return tuple(self.trace.state(moment).stack[-1].locals[name].text for name in names)

    def all(self, move: Callable[[Trace, Moment], Moment], start: Moment) -> list[Moment]:
        found = [start]
        with suppress(NoSuchMomentError):
            while len(found) < 1000:
                found.append(move(self.trace, found[-1]))
        return found


@pytest.fixture(scope="module")
def walk(make_ws: Callable[[], Workspace]) -> Walk:
    return Walk(make_ws(), PROGRAM)


def test_stepping_by_line_meets_the_lines_that_settrace_reports(walk: Walk) -> None:
    expected = json.loads(walk.ws.python("-c", ORACLE).stdout.splitlines()[-1])
    stops = walk.all(moves.into, Moment(0))
    lines = [stop for stop in stops if not stop.after and moves.rank(walk.trace, stop)[1] >= 0]
    assert [walk.trace.location(stop).line for stop in lines] == expected


@pytest.mark.parametrize("by_line", [True, False])
def test_stepping_back_retraces_stepping_forwards(walk: Walk, by_line: bool) -> None:
    forwards = walk.all(partial(moves.into, by_line=by_line), Moment(0))
    backwards = walk.all(partial(moves.into, backwards=True, by_line=by_line), forwards[-1])
    assert backwards[::-1] == forwards
    assert forwards[-1].after
    if not by_line:
        assert [stop.step for stop in forwards[:-1]] == list(range(walk.trace.steps))


def test_over_stays_in_the_call_in_both_directions(walk: Walk) -> None:
    after = moves.over(walk.trace, walk.at("    fill(bag)"))
    assert walk.code(after) == "for left in countdown(2):"
    assert walk.code(moves.over(walk.trace, after, backwards=True)) == "fill(bag)"


def test_over_leaves_a_call_for_its_caller(walk: Walk) -> None:
    assert walk.code(moves.over(walk.trace, walk.at("return result"))) == "total += square(row + column)"
    assert walk.code(moves.over(walk.trace, walk.at("result = n"), backwards=True)) == "total += square(row + column)"


def test_over_follows_a_generator_across_its_yield(walk: Walk) -> None:
    after = moves.over(walk.trace, walk.at("yield n"))
    assert walk.code(after) == "n -= 1"
    assert walk.code(moves.over(walk.trace, after, backwards=True)) == "yield n"


def test_out_goes_to_either_side_of_the_call(walk: Walk) -> None:
    inside = walk.at("return result", 2)
    before, after = moves.out(walk.trace, inside, backwards=True), moves.out(walk.trace, inside)
    assert walk.code(before) == walk.code(after) == "total += square(row + column)"
    assert before.step < inside.step < after.step
    assert walk.values(moves.over(walk.trace, after), "total") == ("4",)


def test_out_of_the_outermost_call_stops_at_its_end(walk: Walk) -> None:
    end = moves.out(walk.trace, Moment(0))
    assert (walk.code(end), end.after) == ('print("done")', True)
    with pytest.raises(NoSuchMomentError, match="end of the call"):
        moves.out(walk.trace, end)


def test_hits_of_a_line(walk: Walk) -> None:
    line = {walk.place("total += square")}
    hits = walk.all(lambda trace, moment: moves.hit(trace, moment, line), Moment(0))[1:]
    assert [walk.values(hit, "row", "column") for hit in hits] == [("0", "0"), ("0", "2"), ("1", "0"), ("1", "2")]
    assert walk.all(lambda trace, moment: moves.hit(trace, moment, line, True), hits[-1]) == hits[::-1]
    with pytest.raises(NoSuchMomentError, match="never ran"):
        moves.hit(walk.trace, Moment(0), {(walk.place("def")[0], 4)})


def test_iterations_keep_to_the_line_and_to_one_run_of_the_loop(walk: Walk) -> None:
    forwards = walk.all(moves.iteration, walk.at("if column == 1"))
    assert [walk.values(stop, "row", "column") for stop in forwards] == [("0", str(n)) for n in range(4)]
    backwards = walk.all(partial(moves.iteration, backwards=True), walk.at("if column == 1", 8))
    assert [walk.values(stop, "row", "column") for stop in backwards] == [("1", str(n)) for n in (3, 2, 1, 0)]
    outer = moves.iteration(walk.trace, walk.at("spare = row"))
    assert (walk.code(outer), walk.values(outer, "row")) == ("spare = row", ("1",))


def test_an_iteration_that_skips_the_line_shows_its_first(walk: Walk) -> None:
    skipping = moves.iteration(walk.trace, walk.at("total += square"))
    assert (walk.code(skipping), walk.values(skipping, "column")) == ("if column == 1:", ("1",))
    with pytest.raises(NoSuchMomentError, match="not in a loop"):
        moves.iteration(walk.trace, walk.at("total = 0"))


def test_iterations_of_a_while_loop(walk: Walk) -> None:
    assert [walk.values(stop, "n") for stop in walk.all(moves.iteration, walk.at("yield n"))] == [("2",), ("1",)]


def test_changes_include_a_mutation_by_a_callee(walk: Walk) -> None:
    end = walk.at("return total")
    watch = Watch.in_frame(walk.trace.state(end).stack[-1], "bag")
    stops = walk.all(lambda trace, moment: watch.adjacent(trace, moment, True)[0], end)[1:]
    assert [walk.code(stop) for stop in stops] == ['bag.append("caught")', 'bag.append("in callee")', "bag = []"]
    assert walk.all(lambda trace, moment: watch.adjacent(trace, moment, False)[0], stops[-1]) == stops[::-1]


def test_exceptions(walk: Walk) -> None:
    moment, raised = moves.exception(walk.trace, Moment(0))
    assert (walk.code(moment), raised.type, raised.handled) == ("1 // (left - 1)", "ZeroDivisionError", True)
    assert moves.exception(walk.trace, walk.at("return total"), backwards=True)[0] == moment
    for backwards in (False, True):
        with pytest.raises(NoSuchMomentError):
            moves.exception(walk.trace, moment, backwards)


def test_breakpoints_with_conditions_in_both_directions(walk: Walk) -> None:
    breakpoints = Breakpoints({walk.place("result = n"): "n >= 2", walk.place("    fill(bag)"): ""})

    def run(trace: Trace, moment: Moment, backwards: bool = False) -> Moment:
        found = breakpoints.adjacent(Session(trace), moment, backwards)
        if found is None:
            raise NoSuchMomentError
        return found[0]

    stops = walk.all(run, Moment(0))[1:]
    assert [walk.values(stop, "n") for stop in stops[:2]] == [("2",), ("3",)]
    assert [walk.code(stop) for stop in stops[2:]] == ["fill(bag)"]
    assert walk.all(partial(run, backwards=True), stops[-1]) == stops[::-1]


def test_a_condition_that_raises_stops_and_says_so(walk: Walk) -> None:
    found = Breakpoints({walk.place("result = n"): "missing"}).adjacent(Session(walk.trace), Moment(0), False)
    assert found is not None
    assert "NameError" in found[1]


def test_output_leads_to_the_line_that_printed_it(walk: Walk) -> None:
    transcript = Transcript(walk.trace)
    assert [line.text for line in transcript.lines] == ["row 0", "total 4", "row 1", "total 14", "done"]
    assert [walk.code(transcript.moment(n)) for n in (2, 3)] == ['print("row", row)', 'print("total", total)']
    assert transcript.printed_before(walk.at("spare = row", 2)) == 3


def test_moves_keep_to_their_thread_and_task(ws: Workspace) -> None:
    walk = Walk(
        ws,
        """
        import asyncio, threading

        async def fetch(name):
            await asyncio.sleep(0)
            return name

        async def job(name):
            got = await fetch(name)
            seen = got

        async def both():
            await asyncio.gather(job("a"), job("b"))

        def worker():
            mine = 1

        thread = threading.Thread(target=worker)
        thread.start(); thread.join()
        asyncio.run(both())
        """,
    )
    assert walk.code(moves.into(walk.trace, walk.at("thread.start"))) == "asyncio.run(both())"
    assert walk.code(moves.in_thread(walk.trace, walk.at("asyncio.run"), 1)) == "mine = 1"
    resumed = moves.over(walk.trace, walk.at("got = await", 2))
    assert (walk.code(resumed), walk.values(resumed, "name")) == ("seen = got", ("'b'",))
    returned = moves.out(walk.trace, walk.at("await asyncio.sleep", 1))
    assert returned.step > walk.at("return name", 1).step
    assert walk.values(returned, "name") == ("'a'",)
