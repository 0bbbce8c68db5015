"""REPLAYTRACE_DEBUG writes what the runtime does, and changes nothing about the run."""

import pytest

PROGRAM = """
    import os, signal, threading, time
    signal.signal(signal.SIGUSR1, lambda *_: print("signal"))
    now = time.time()
    worker = threading.Thread(target=time.sleep, args=(0.001,), name="worker")
    worker.start()
    worker.join()
    signal.raise_signal(signal.SIGUSR1)
    cycles = [[n] for n in range(5000)]
    extra = False
    if extra:
        time.sleep(60)
    os.closerange(3, 2000)
    os.path.exists("missing")
    print(os.open("app.py", os.O_RDONLY), now)
"""


def debugging(ws, topics, name):
    return {"REPLAYTRACE_DEBUG": topics, "REPLAYTRACE_DEBUG_FILE": str(ws.base / name)}


@pytest.fixture(scope="module")
def plain(make_ws):
    ws = make_ws()
    return ws, ws.record_source(PROGRAM)


def test_a_recording_and_its_replay_write_the_same_lines(ws):
    topics = "inputs,threads,signals,gc"
    recording = ws.record_source(PROGRAM, env=debugging(ws, topics, "record"))
    assert "identical" in ws.run("replay", recording).stderr
    ws.run("replay", recording, env=debugging(ws, topics, "replay"))
    recorded, replayed = ((ws.base / name).read_text().splitlines() for name in ("record", "replay"))
    assert recorded[0].endswith("start of a recording") and replayed[0].endswith("start of a replay")
    assert recorded[1:] == replayed[1:]
    for words in ("clock.time ->", "thread 1 takes over", "'worker'", "app.py:7: signal 10", "gc generation"):
        assert any(words in line for line in recorded), words
    assert any("app.py:13: input" in line and "raised FileNotFoundError" in line for line in recorded)


def test_a_replay_with_it_does_not_drift_from_a_recording_without(plain):
    ws, recording = plain
    assert "identical" in ws.run("replay", recording, env=debugging(ws, "all", "all")).stderr
    assert "exit {'code': 0}" in (ws.base / "all").read_text()


def test_a_fork_writes_its_actions_and_where_it_begins_to_simulate(plain):
    ws, recording = plain
    env = debugging(ws, "simulate, actions", "fork")
    ws.run("fork", recording, "--at", "app.py:10", "--set", "extra=True", env=env, code=None)
    text = (ws.base / "fork").read_text()
    for words in ("start of a fork", "'kind': 'set'", "report {'applied'", "app.py:11: simulating from", "clock moves"):
        assert words in text, words
    assert "clock.time" not in text


def test_a_python_child_writes_to_the_same_file(ws):
    source = "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'import time; time.time()'])"
    ws.record_source(source, env={"REPLAYTRACE_DEBUG": "inputs"})
    lines = (ws.root / "replaytrace-debug.log").read_text().splitlines()
    assert any(line.startswith("main.1 ") and "clock.time" in line for line in lines)


def test_1_shows_the_frames_of_the_runtime_and_writes_no_file(ws):
    ws.write("app.py", "import traceback\ntry: open('missing')\nexcept OSError: traceback.print_exc()")
    done = ws.run("record", "python", "app.py", env={"REPLAYTRACE_DEBUG": "1"})
    assert "journal.py" in done.stderr
    assert not (ws.root / "replaytrace-debug.log").exists()


@pytest.mark.parametrize(
    ("topics", "file", "message"),
    [("inputs,thread", "log", "no topic 'thread'"), ("inputs", "nowhere/log", "REPLAYTRACE_DEBUG_FILE")],
)
def test_a_bad_request_is_refused_before_the_program_runs(plain, topics, file, message):
    ws, recording = plain
    for command in (("record", "python", "app.py"), ("replay", recording)):
        done = ws.run(*command, env=debugging(ws, topics, file), code=2)
        assert message in done.stderr and not done.stdout
