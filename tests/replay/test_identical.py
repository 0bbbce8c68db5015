"""Each program of `programs/identical/` prints the same recorded as plain, and replays as identical.

A line that begins with `~` shows something that varies from run to run. Only the replay must repeat it.
"""

from pathlib import Path

import pytest

SLOW = ("addresses", "faked_clocks")
PROGRAMS = [
    pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.stem in SLOW))
    for path in sorted(Path(__file__).parent.glob("programs/identical/*.py"))
]


def steady(output):
    return [line for line in output.splitlines() if not line.startswith("~")]


@pytest.mark.parametrize("program", PROGRAMS)
def test_same_as_plain_and_identical_in_a_replay(ws, program):
    ws.write(program.name, program.read_bytes())
    plain = ws.python(program.name).stdout
    recording = ws.new_path()
    recorded = ws.run("record", "-q", "-o", recording, "python", program.name).stdout
    assert plain and steady(recorded) == steady(plain)
    assert ws.run("replay", recording).stdout == recorded


def test_a_woken_thread_runs_when_an_event_loop_polls(ws):
    ws.write(
        "app.py",
        """
        import asyncio, sys, threading

        sys.setswitchinterval(1000)

        async def is_served_in_one_round():
            go, done = threading.Event(), []
            threading.Thread(target=lambda: done.append(go.wait())).start()
            go.set()
            await asyncio.sleep(0)
            return bool(done)

        print(sum(asyncio.run(is_served_in_one_round()) for _ in range(10)))
        """,
    )
    recording = ws.new_path()
    assert ws.run("record", "-q", "-o", recording, "python", "app.py").stdout == "10\n"
    assert ws.run("replay", recording).stdout == "10\n"
