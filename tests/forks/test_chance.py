"""Verdicts on edits of programs whose failure depends on chance or time."""

import ast

import pytest

import replaytrace
from replaytrace.engine import chance, luck, plan
from replaytrace.engine.lines import origins
from replaytrace.engine.printed import only_prints
from replaytrace.engine.set_order import hash_dependent
from replaytrace.log.trace import Trace
from tests.forks.helpers import Program

RACE = """
import threading
total, lock = 0, threading.Lock()
def add_one(value):
    return value + 1
def deposit():
    global total
    pass  # spare
    for _ in range(3):
        if True:
            total = add_one(total)
workers = [threading.Thread(target=deposit) for _ in range(2)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
assert total == 6, total
"""

TOKEN = """
import uuid
def main():
    pass  # spare
    token = uuid.uuid4().hex
    assert not token.startswith(PREFIXES), token
main()
"""

STALE_CACHE = """
import asyncio, random
store, cache = {"k": 1}, {}
async def read():
    value = store["k"]
    await asyncio.sleep(random.choice([0.0001, 0.02]))
    cache["k"] = value
async def write():
    await asyncio.sleep(0.01)
    store["k"] = 2
    cache.pop("k", None)
async def main():
    pass  # spare
    await asyncio.gather(read(), write())
    assert cache.get("k", 2) == 2, "stale"
asyncio.run(main())
"""


def edit(program, old, new):
    return program.fork(patch=program.patch(old, new))


def failing(program, **changes):
    """Make the program's recording a fork of it that fails, so that no test has to wait for bad luck."""
    forked = program.fork(**changes)
    assert forked.exit_code == 1
    program.recording = replaytrace.open(forked.recording)
    return program


def unlucky(ws, prefixes):
    program = Program(ws, TOKEN.replace("PREFIXES", repr(prefixes)), code=None)
    return failing(program, input=f"{next(program.trace.inputs('entropy.bytes')).id}=bytes(range(16))")


def until_failure(ws, source):
    """For programs that fail in at least every second run."""
    return Program(ws, source, flags=["--until-failure", 60], code=1)


@pytest.fixture(scope="module")
def race(make_ws):
    program = Program(make_ws(), RACE, code=None)
    seed = next(seed for seed in range(1, 40) if program.fork(schedule=seed).exit_code)
    return failing(program, schedule=seed)


@pytest.mark.parametrize("line", ["print('starting', flush=True)", "add_one(0)"])
def test_an_added_line_takes_no_switch_from_a_race(race, line):
    forked = edit(race, "pass  # spare", line)
    assert forked.outcome.exception == forked.before.exception
    assert race.ws.json("replay", forked.recording)["identical"]


@pytest.mark.slow
def test_a_lock_fixes_a_race_in_every_trial(race):
    forked = edit(race, "if True:", "with lock:")
    total, before = forked.trials.total, forked.trials.parent_failed
    assert forked.confirmed and forked.trials.failed == 0 and before > 0
    assert f"failed 0 of {total}; before, {before} of {total}" in forked.reason


def test_an_added_draw_takes_nothing_from_a_rare_failure(ws):
    program = unlucky(ws, ("000102",))
    assert edit(program, "pass  # spare", "request = uuid.uuid4()").verdict == "same"
    helper = "token = (lambda:\n        uuid.uuid4().hex)()"
    assert edit(program, "token = uuid.uuid4().hex", helper).verdict != "fixed"


@pytest.mark.slow
def test_a_rare_failure_is_fixed_with_its_own_luck_and_not_without(ws, monkeypatch):
    monkeypatch.setattr(chance, "MOST", 12)
    program = unlucky(ws, ("000102",))
    assert edit(program, "token = uuid", "token = 't' + uuid").confirmed
    other_draw = edit(program, "uuid.uuid4().hex", "__import__('os').urandom(20).hex()")
    assert other_draw.verdict == "inconclusive" and "could not be brought back" in other_draw.reason


@pytest.mark.slow
def test_an_edit_that_only_moves_the_failure_to_other_values_fails_its_trials(ws):
    forked = edit(unlucky(ws, tuple("01234567")), "uuid4().hex", "uuid4().hex[::-1]")
    assert forked.exit_code == 0
    assert forked.verdict == "changed" and forked.trials.failed > 0


@pytest.mark.slow
def test_the_draws_of_a_generator_stay_with_their_places(ws):
    program = until_failure(ws, STALE_CACHE)
    forked = edit(program, "pass  # spare", "random.random(), random.getrandbits(2)")
    assert forked.verdict == "same"
    assert ws.json("replay", forked.recording, code=None)["identical"]
    assert edit(program, 'cache["k"] = value', 'cache["k"] = store["k"]').confirmed


@pytest.mark.slow
def test_another_item_of_a_set_is_no_fix(ws):
    source = "names = {'a', 'b'}\nfirst = list(names)[0]\nassert first == 'a'\n"
    program = until_failure(ws, source)
    assert edit(program, "[0]", "[1]").trials.failed > 0
    fixed = edit(program, "list(", "sorted(")
    assert fixed.confirmed and fixed.trials is None


@pytest.mark.slow
def test_a_time_of_day_is_kept_and_then_varied(ws):
    source = "import time\npass  # spare\nnow = time.time()\nodd = int(now) % 2\nassert not odd\n"
    program = Program(ws, source, code=None)
    failing(program, input=f"{next(program.trace.inputs('clock.time')).id}=old // 2 * 2 + 1.5")
    assert edit(program, "pass  # spare", "time.time(), time.sleep(1)").verdict == "same"
    assert edit(program, "int(now)", "int(now + 1)").trials.failed > 0


@pytest.mark.slow
@pytest.mark.parametrize("slow", ["sum(range(10_000_000))", "time.sleep(0.1)"])
def test_a_speed_up_shows_and_a_log_line_does_not(ws, slow):
    source = f"import logging, time\npass  # spare\nbegan = time.time()\n{slow}\nassert time.time() - began < 0.03\n"
    program = Program(ws, source, code=1)
    assert edit(program, "pass  # spare", "logging.warning('starting')").exit_code == 1
    assert edit(program, slow, "pass").confirmed


@pytest.mark.slow
def test_a_timer_that_the_fix_cancels_does_not_go_off(ws):
    source = """
    import signal
    def expired(*_):
        raise TimeoutError
    def count(n):
        while n != 10:  # loop
            n += 2
        return n
    signal.signal(signal.SIGALRM, expired)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    print(count(1))
    signal.setitimer(signal.ITIMER_REAL, 0)
    """
    program = Program(ws, source, code=1)
    assert edit(program, "n != 10", "n < 10").verdict == "fixed"
    assert edit(program, "n += 2", "n += 4").outcome.exception == "TimeoutError"
    assert program.fork("count", set="n=2").stdout == "10\n"


@pytest.mark.slow
def test_a_watchdog_thread_may_be_cancelled_in_time_but_not_left_out(ws):
    source = """
    import threading, time
    def bark():
        raise TimeoutError
    timer = threading.Timer(0.1, bark)
    timer.start()
    time.sleep(0.5)
    timer.cancel()
    """
    program = Program(ws, source)
    assert edit(program, "sleep(0.5)", "sleep(0.001)").confirmed
    assert not edit(program, "timer.start()", "pass").confirmed


@pytest.mark.slow
def test_trials_bring_back_an_order_of_close_timers_and_a_seed_is_no_fix(ws):
    source = """
    import asyncio, random
    async def ask(name, replies):
        await asyncio.sleep(random.uniform(0, 0.003))
        replies.append(name)
    async def main():
        replies = []
        await asyncio.gather(ask("a", replies), ask("b", replies))
        assert replies == ["a", "b"]
    asyncio.run(main())
    """
    program = until_failure(ws, source)
    forked = edit(program, "    assert", "    replies.sort()\n    assert")
    assert forked.confirmed
    assert forked.trials.parent_failed > 0
    assert [doubt.kind for doubt in edit(program, "asyncio.run", "random.seed(1)\nasyncio.run").doubts] == ["chance"]


def test_a_printed_time_counts_unless_a_clock_made_it(ws):
    source = """
    import time
    hour, wait = 9, 250
    began = time.time()
    print(f"at {hour:02}:00:00, within {wait} ms; now {time.strftime('%H:%M:%S')}, after {time.time() - began:.6f} s")
    """
    program = Program(ws, source)
    assert edit(program, "9, 250", "17, 250").verdict == "changed"
    assert edit(program, "9, 250", "9, 9000").verdict == "changed"
    assert program.fork(input=f"{next(program.trace.inputs('clock.time')).id}=old + 7.5").verdict == "same"


def test_a_failure_without_chance_costs_one_run(ws, monkeypatch):
    source = """
    import logging, random, time, uuid
    began = time.time()
    logging.warning("run %s", uuid.uuid4())
    seen = {"a", "b"}
    total = random.Random(1).randint(5, 5) + ("a" in seen)
    print(f"{time.time() - began:.1f} s")
    assert total == 7
    """
    program, runs, real = Program(ws, source, code=1), [], plan.rerun
    for module in (plan, luck):
        monkeypatch.setattr(module, "rerun", lambda *args, **named: runs.append(args) or real(*args, **named))
    forked = edit(program, "(5, 5)", "(3 + 3, 3 + 3)")
    assert (forked.verdict, forked.trials, len(runs)) == ("fixed", None, 1)


@pytest.mark.slow
def test_a_schedule_reorders_close_timers_and_nothing_that_the_loop_keeps_in_order(ws):
    source = """
    import asyncio
    async def say(word, seconds):
        await asyncio.sleep(seconds)
        print(word, end="")
    async def main():
        await asyncio.gather(say("a", 0), say("b", 0), say("Y", 0.0105), say("X", 0.01), say("z", 0.3))
    asyncio.run(main())
    """
    forks = ws.json("fork", Program(ws, source).path, "--schedule", "1..12")["forks"]
    assert {fork["stdout"] for fork in forks} == {"abXYz", "abYXz"}


@pytest.mark.slow
def test_a_fork_of_a_thousand_threads_switches_a_few_times_for_each(ws):
    source = """
    import threading, time
    def main(extra):
        extra and time.time()
        go = threading.Event()
        threads = [threading.Thread(target=go.wait) for _ in range(1000)]
        for thread in threads:
            thread.start()
        go.set()
        for thread in threads:
            thread.join()
    main(False)
    """
    forked = Program(ws, source).fork("main", set="extra=True")
    assert forked.verdict == "same"
    assert len(list(Trace(forked.recording).inputs("thread.wait"))) < 5000


def test_lines_are_followed_by_their_likeness():
    old = ["def main():", "    token = uuid4().hex", "    check(token)"]
    new = ["def main():", "    log(request=uuid4())", "    token = 't' + uuid4().hex", "    check(token)"]
    assert origins(old, new) == {1: 1, 3: 2, 4: 3}


@pytest.mark.parametrize(
    ("source", "depends"),
    [
        ("s = set(x); s.add(1); y = 1 in s; z = sorted(s); n = sum(a for a in s)", False),
        ("for n in {1, 2}: pass", False),
        ("def f(): return set(x)\ny = ','.join(f())", True),
        ("y = [k for k in a.keys() - b]", True),
        ("self.s = set(); y = self.s.pop()", True),
        ("y = max(set(x), key=x.count)", True),
        ("y = hash(x) % 4", True),
    ],
)
def test_a_set_counts_only_where_its_order_can_show(source, depends):
    assert any(hash_dependent({"a": ast.parse(source)}, {"a": {1, 2}})) == depends


@pytest.mark.parametrize(
    ("rest", "printed"),
    [("took = time() - t\nprint(f'{took}')", True), ("print(t)\nassert t", False), ("print(save(t))", False)],
)
def test_a_reading_counts_unless_it_is_only_printed(rest, printed):
    assert only_prints(ast.parse(f"t = time()\n{rest}"), 1) == printed
