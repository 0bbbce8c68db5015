"""`record --keep-steps` keeps every input and the newest steps, and a replay brings the others back."""

import pytest

from replaytrace.log.trace import Trace

PROGRAM = """
import os, random, sys

def serve(request):
    total = 0
    for n in range(20_000):
        total += n * request % 7
    return total

def main():
    rate, sizes = 0, []
    for request in range(25):
        token = random.SystemRandom().random()
        reply = serve(request)  # serve
        sizes.append(sum(os.path.getsize(entry) for entry in os.scandir(sys.argv[1]) if "main" in entry.name))
    print(max(sizes), flush=True)
    if sys.argv[2:]:
        os.kill(os.getppid(), 9)
        os.kill(os.getpid(), 9)
    print(reply / rate)  # divide

main()
"""
KEPT = 30_000


def record(ws, *more, code):
    ws.write("app.py", PROGRAM)
    path = ws.new_path()
    return path, ws.run("record", "-o", path, "--keep-steps", KEPT, "python", "app.py", path, *more, code=code)


@pytest.fixture(scope="module")
def kept(make_ws):
    ws = make_ws()
    return ws, *record(ws, code=1)


def test_the_newest_steps_need_no_replay(kept):
    ws, path, done = kept
    facts = ws.json("show", path)
    assert facts["steps"] > 500_000
    assert KEPT <= facts["steps"] - facts["first_step"] < 3 * KEPT
    assert (facts["all_steps_kept"], facts["problems"]) == (False, [])
    assert f"kept the last {facts['steps'] - facts['first_step']:,}" in done.stderr
    assert int(done.stdout) < 2_200_000  # on disk while it ran; all the steps take 5 MB
    assert "ZeroDivisionError" in ws.run("show", path).stdout
    assert ws.json("show", path, "--at", "failure", "--no-replay")["locals"]["request"] == "24"
    assert ws.json("show", path, "--at", "serve@last", "--no-replay")["locals"]["request"] == "24"
    assert "holds only its last" in ws.run("show", path, "--at", "serve@2", "--no-replay", code=2).stderr
    assert "history begins there" in ws.run("history", path, "reply", "--no-replay").stderr
    assert ws.json("sql", path, "select min(step) from steps")["rows"] == [[facts["first_step"]]]
    assert ws.run("eval", path, "--at", "failure", "len(sizes)").stdout == "25\n"
    replayed = ws.json("replay", path)
    assert (replayed["identical"], replayed["steps"]) == (True, facts["steps"] - facts["first_step"])
    assert not (path / "detailed-main").exists()


@pytest.mark.slow
def test_older_steps_come_back_by_replay(kept):
    ws, path, _ = kept
    assert ws.json("show", path, "--at", "serve@2")["locals"]["request"] == "1"
    assert ws.run("eval", path, "--at", f"app.py:{ws.line('app.py', '# serve')}@3", "request").stdout == "2\n"
    assert "rate" in [link["name"] for link in ws.json("why", path)["chain"]]
    at = f"app.py:{ws.line('app.py', '# divide')}"
    assert ws.json("fork", path, "--at", at, "--set", "rate=1", "-o", ws.new_path())["verdict"] == "fixed"


def test_they_survive_the_death_of_the_recorder(ws):
    path, _ = record(ws, "die", code=-9)
    trace = Trace(path)
    assert (path / "main.older").exists()
    assert (trace.problems, trace.steps - trace.first_step >= KEPT, trace.first_step > 0) == ([], True, True)
    assert trace.state(trace.resolve("end")).stack[-1].locals["request"].text == "24"


def test_a_bad_number(ws):
    assert "--detail inputs" in ws.run("record", "--keep-steps", "0", "python", "-c", "1", code=2).stderr
