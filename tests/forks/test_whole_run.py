"""Patches, inputs, schedules, and forks of forks."""

import json
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import replaytrace
from replaytrace.log.trace import Trace
from tests.conftest import Workspace
from tests.forks.helpers import Program, assert_replays

SHOP = """
    import json, random, time

    def total(prices, discount):
        amount = 0
        for price in prices:
            amount += price  # add
        return amount + discount

    def main():
        with open("order.json") as file:
            order = json.load(file)
        began = time.time()
        label = "order"
        amount = total(order["prices"], order["discount"])
        print(label, amount, began > 1000, random.random())  # print
        assert amount == 25

    main()
"""


@pytest.fixture(scope="module")
def shop(make_ws: Callable[[], Workspace]) -> Program:
    ws = make_ws()
    order = ws.write("order.json", json.dumps({"prices": [10, 20], "discount": 5}))
    program = Program(ws, SHOP, code=1)
    order.unlink()
    return program


def test_a_patch_runs_on_the_recorded_inputs(shop: Program) -> None:
    patch = shop.patch("amount + discount", "amount - discount")
    result = shop.ws.json("fork", shop.path, "--patch", patch)
    assert (result["verdict"], result["exit_code"]) == ("fixed", 0)
    assert result["stdout"] == shop.trace.output[0].text.replace("order 35", "order 25")
    first = result["first_divergence"]
    assert (first["kind"], first["line"], first["a"]["value"], first["b"]["value"]) == ("value", 7, "35", "25")
    assert (shop.ws.root / "app.py").read_text() == shop.source
    assert shop.ws.json("replay", result["recording"])["identical"]


@pytest.mark.slow
def test_edited_takes_the_sources_on_disk_and_their_new_modules(shop: Program) -> None:
    shop.ws.write("rules.py", "def less(a, b):\n    return a - b\n")
    shop.ws.write("app.py", "import rules\n" + shop.source.replace("amount + discount", "rules.less(amount, discount)"))
    try:
        forked = shop.fork(edited=True)
    finally:
        shop.ws.write("app.py", shop.source)
        (shop.ws.root / "rules.py").unlink()
    assert forked.verdict == "fixed"
    assert_replays(shop.ws, forked)


def test_a_moment_is_followed_across_a_patch(shop: Program) -> None:
    patch = shop.patch("    amount = 0\n", "    amount = 0\n    if prices:\n        discount = -discount\n")
    forked = shop.fork(shop.at("add", 2), set="price=100", patch=patch)
    assert forked.stdout.startswith("order 105 ")
    assert_replays(shop.ws, forked)


def test_changes_at_several_moments(shop: Program) -> None:
    changes = ["--at", "total", "--set", "prices=[1, 2, 3]", "--at", shop.at("add", 3), "--set", "price=17"]
    assert shop.ws.json("fork", shop.path, *changes)["verdict"] == "fixed"


def test_a_fork_of_a_fork_keeps_its_parents_changes(shop: Program) -> None:
    first = shop.fork(shop.at("print"), set="label='bill'")
    child = replaytrace.open(first.recording)
    earlier = child.fork("total", set="prices=[5, 5, 10]", output=shop.ws.new_path())
    assert (earlier.verdict, earlier.stdout[:8]) == ("fixed", "bill 25 ")
    assert Trace(earlier.recording).meta["parent"] == first.recording
    assert_replays(shop.ws, earlier)
    patched = child.fork(
        patch=shop.patch("    amount = 0\n", "    amount = 0\n    amount -= 10\n"), output=shop.ws.new_path()
    )
    assert patched.stdout.startswith("bill 25 ")
    later = replaytrace.open(patched.recording).fork("app.py:17", set="amount=0", output=shop.ws.new_path())
    assert (later.verdict, later.stdout) == ("broke", patched.stdout)
    assert [result.value for result in child.eval("label", shop.at("print"))] == ["'bill'"]


def test_input_replaces_a_files_content(shop: Program) -> None:
    forked = shop.fork(input="""order.json=old.replace(b"[10, 20]", b"[1, 2, 3, 4, 10]")""")
    assert forked.verdict == "fixed"
    assert forked.first_divergence and forked.first_divergence["kind"] == "input"
    assert_replays(shop.ws, forked)


def test_input_replaces_a_clock_reading(shop: Program) -> None:
    trace = shop.trace
    reading = next(
        each for each in trace.inputs("clock") if each.step >= 0 and trace.location(each.step).function == "main"
    )
    assert shop.fork(input=f"{reading.id}=5").stdout.startswith("order 35 False")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "Say what to change"),
        (("--set", "x=1"), "need a moment"),
        (("--at", "totl", "--set", "x=1"), "Did you mean total"),
        (("--input", "99999=1"), "nearest inputs"),
        (("--patch", "missing.patch"), "Cannot read the patch"),
        (("--schedule", "x"), "whole number"),
    ],
)
def test_mistakes_get_one_message(shop: Program, words: tuple[str, ...], message: str) -> None:
    output = shop.ws.new_path()
    done = shop.ws.run("fork", shop.path, *words, "-o", output, code=2)
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not output.exists()


def test_a_refused_fork_replaces_nothing(shop: Program) -> None:
    kept = shop.fork("total", set="discount=0").recording
    shop.ws.run("fork", shop.path, "--at", "total", "--set", "nothing=0", "-o", kept, "--force", code=2)
    shop.ws.run("fork", kept, "--at", "total", "--set", "discount=1", "-o", kept, "--force", code=2)
    assert Trace(kept).output[0].text.startswith("order 30")


def test_budgets_end_a_fork_that_loops(ws: Workspace) -> None:
    program = Program(
        ws, "import itertools\nn = 3\nwhile n != 0:  # loop\n    n -= 1\nany(itertools.repeat(0, -n))  # C\n"
    )
    looping = program.fork(program.at("loop"), set="n=-1", max_steps=10_000)
    assert (looping.verdict, looping.outcome.stopped) == ("inconclusive", "budget")
    assert replaytrace.open(looping.recording).steps < 10_100
    assert program.fork(program.at("C"), set="n=-10**15", timeout=1).verdict == "inconclusive"


def test_http_reply_is_edited_and_a_new_request_needs_live(ws: Workspace) -> None:
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            asked.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", str(len(self.path)))
            self.end_headers()
            self.wfile.write(self.path.encode())

        def log_message(self, *arguments: object) -> None:
            pass

    source = """
        import sys, urllib.request
        path = "/one"
        print(urllib.request.urlopen(sys.argv[1] + path).read())  # get
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            program = Program(ws, source, f"http://127.0.0.1:{server.server_port}")
            reply = next(each for each in program.trace.inputs("socket") if b"200 OK" in repr(each.result).encode())
            assert program.fork(input=f"{reply.id}=old + b' and more'").stdout == "b'/one and more'\n"
            assert program.fork(program.at("get"), set="path='/two'").verdict == "inconclusive"
            assert asked == ["/one"]
            assert program.fork(program.at("get"), set="path='/two'", live=True).stdout == "b'/two'\n"
        finally:
            server.shutdown()


def test_schedules_interleave_threads_in_other_ways_and_repeatably(ws: Workspace) -> None:
    source = """
        import threading
        order = []
        def work(name):
            for _ in range(3000):
                if not order or order[-1] != name:
                    order.append(name)
        threads = [threading.Thread(target=work, args=(name,)) for name in "ab"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        print("".join(order))
    """
    program = Program(ws, source)
    outputs = [trial.outcome and trial.outcome.stdout for trial in program.recording.sweep(schedules=range(6))]
    assert len(set(outputs)) > 1
    forked = program.fork(schedule=3)
    assert forked.stdout == outputs[3]
    assert_replays(ws, forked)


def test_a_child_process_is_forked_by_name(ws: Workspace) -> None:
    source = """
        import multiprocessing
        def work(n):
            print(n * 2)
        if __name__ == "__main__":
            child = multiprocessing.get_context("fork").Process(target=work, args=(4,))
            child.start()
            child.join()
    """
    path = Program(ws, source).path
    child = Trace(path).processes[-1]
    result = ws.json("fork", path, "--process", child, "--at", "work", "--set", "n=5")
    assert (result["stdout"], result["verdict"]) == ("10\n", "changed")
    assert ws.json("eval", path, "--process", child, "--at", "work", "n")["results"][0]["value"] == "4"
    assert ws.json("diff", result["recording"], code=1)["divergences"][0]["name"] == "n"
    assert Path(result["recording"]).parent.name == ".replaytrace"


def test_a_clock_that_is_set_stays_set(ws: Workspace) -> None:
    source = """
        import datetime, time
        began = time.time()
        if began < 1e9:
            time.sleep(5)
        print(datetime.datetime.now(datetime.UTC).year, 0 <= time.time_ns() / 1e9 - began < 60)
    """
    program = Program(ws, source)
    reading = next(each for each in program.trace.inputs("clock.time") if each.step >= 0)
    # The first goes on with the recorded readings, and the second has to simulate.
    for seconds, year in ((4_110_000_000, 2100), (950_000_000, 2000)):
        forked = program.fork(input=f"{reading.id}={seconds}")
        assert forked.stdout == f"{year} True\n"
        assert_replays(ws, forked)


def test_the_api_mirrors_the_commands(shop: Program) -> None:
    forked = replaytrace.open(shop.fork("total", set="discount=0").recording)
    assert forked.diff().divergences == shop.recording.diff(forked).divergences != []
    with pytest.raises(replaytrace.ReplaytraceError, match="is not a fork"):
        shop.recording.diff()
    with pytest.raises(replaytrace.ReplaytraceError, match="Give '0', not 0"):
        shop.fork("total", returns=0)
