"""Records, replays, forks and browses a failing program with the replaytrace installed beside this interpreter."""

import json
import os
import pty
import select
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPLAYTRACE = Path(sys.executable).with_name("replaytrace")
PROGRAM = """\
import random
def share(amount, people):
    return amount / people
print(random.random())
print(share(12, 0))
"""


def run(*arguments: str, code: int = 0) -> str:
    done = subprocess.run([REPLAYTRACE, *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == code, f"replaytrace {arguments[0]} exited {done.returncode}: {done.stderr}"
    return done.stdout


def browse() -> None:
    """Open the TUI in a terminal, wait until it shows the failure, and quit."""
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm-256color", "COLUMNS": "160", "LINES": "50"}
    with subprocess.Popen([REPLAYTRACE, "tui", "last"], stdin=theirs, stdout=theirs, stderr=theirs, env=env) as tui:
        screen, asked_to_quit, deadline = b"", False, time.monotonic() + 120
        while tui.poll() is None and time.monotonic() < deadline:
            if select.select([ours], [], [], 0.2)[0]:
                screen += os.read(ours, 1 << 16)
            if not asked_to_quit and b"ZeroDivisionError" in screen and b"people" in screen:
                os.write(ours, b"q")
                asked_to_quit = True
        tui.kill()
    assert asked_to_quit and tui.returncode == 0, f"the TUI exited {tui.returncode}: {screen[-2000:]!r}"


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    Path("app.py").write_text(PROGRAM)
    output = run("record", sys.executable, "app.py", code=1)
    assert run("replay") == output
    fork = json.loads(run("fork", "--at", "app.py:3", "--set", "people=4", "--json"))
    assert (fork["verdict"], fork["stdout"]) == ("fixed", output + "3.0\n"), fork
    assert json.loads(run("sql", "last", "select type from exceptions", "--json"))["rows"] == [["ZeroDivisionError"]]
    browse()
    print("record, replay, fork, sql and the TUI work")
