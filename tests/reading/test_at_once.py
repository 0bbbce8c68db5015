"""Several commands that record or read at the same time do not disturb one another."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from replaytrace.log.trace import Trace
from replaytrace.store.query import query

# Neither run can end before both have begun.
MEETING = """
    import os, sys, time
    mine = sys.argv[1]
    open(f"{mine}.here", "w").close()
    while not all(os.path.exists(f"{name}.here") for name in sys.argv[1:]):
        time.sleep(0.01)
    for n in range(30_000):
        word = mine * (n % 5)
    print(mine)
"""


def test_two_recordings_in_one_folder(ws):
    ws.write("app.py", MEETING)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda names: ws.run("record", "app.py", *names), ["ab", "ba"]))
    paths = [entry["path"] for entry in ws.json("list")["recordings"]]
    assert sorted(Trace(path).output[0].text.strip() for path in paths) == ["a", "b"]
    for path in paths:
        trace = Trace(path)
        assert trace.complete
        assert ws.json("show", path, "--at", "end")["locals"]["word"] == repr(trace.meta["command"][-2] * 4)


def test_a_path_that_is_being_recorded_to_is_not_taken_over(ws):
    ws.write("app.py", MEETING)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(ws.run, "record", "-o", "run", "app.py", "a", "b")
        try:
            while not (ws.root / "a.here").exists() and not first.done():
                time.sleep(0.01)
            assert "--force" in ws.run("record", "-o", "run", "app.py", "c", code=2).stderr
            assert "still being recorded" in ws.run("record", "-o", "run", "--force", "app.py", "c", code=2).stderr
            assert ws.json("show", "run")["complete"] is False
        finally:
            ws.write("b.here", "")
        first.result()
    assert Trace(ws.root / "run").complete


@pytest.mark.slow
def test_readers_while_the_index_is_half_built(ws):
    path = ws.record_source("for n in range(60_000):\n    twice = 2 * n\n")
    steps = [[Trace(path).steps]]
    assert query(path, "select count(*) from steps").rows == steps
    halfway, go_on = threading.Event(), threading.Event()

    def pause(done, total):
        if done:
            halfway.set()
            assert go_on.wait(250)

    counting = "select count(*) from changes where name = 'twice'"
    with ThreadPoolExecutor(2) as pool:
        building = pool.submit(query, path, counting, progress=pause)
        try:
            assert halfway.wait(250)
            waiting = pool.submit(ws.json, "sql", path, counting)
            assert ws.json("sql", path, "select count(*) from steps")["rows"] == steps
            assert ws.json("show", path, "--at", "end")["locals"]["twice"] == "119998"
            assert not building.done()
        finally:
            go_on.set()
        assert building.result().rows == waiting.result()["rows"] == [[60_000]]
