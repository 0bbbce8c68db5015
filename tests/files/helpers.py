"""Plain Python is the oracle: for a recording, for its replay, and for a fork that has to simulate."""

import contextlib
import os
import shutil
import sqlite3
from pathlib import Path

from tests.conftest import Workspace

PROGRAMS = Path(__file__).parent / "programs"

# The tag goes into a file at once, so a fork that changes it stops following and must answer the rest by itself.
PROLOGUE = """\
tag = "A"
with open("tag.txt", "w") as tagged: tagged.write(tag)
"""
# A child might read that file, which would make the fork inconclusive. Here the fork only looks for another name.
PROLOGUE_WITH_CHILDREN = """\
tag = "A"
import os; os.path.exists(tag)
"""


def furnish(ws: Workspace, source: str) -> None:
    clear(ws)
    ws.write("app.py", source)
    ws.write("input.txt", "".join(f"line {n}\n" for n in range(2000)))
    for name in ("a.csv", "b.csv", "deep/c.csv"):
        ws.write(f"data/{name}", f"n,name\n{len(name)},{name}\n")
    os.symlink("a.csv", ws.root / "data" / "link.csv")
    with contextlib.closing(sqlite3.connect(ws.root / "shop.db")) as db, db:
        db.execute("create table stock (item text primary key, count int)")
        db.executemany("insert into stock values (?, ?)", [("nail", 7), ("screw", 11)])


def clear(ws: Workspace) -> None:
    for path in ws.root.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def fork(ws: Workspace, recording: Path, *changes: str) -> dict:
    return ws.json("fork", recording, *(changes or ("--at", "app.py:2", "--set", "tag='B'")), "-o", ws.new_path())


def check_program(ws: Workspace, name: str, *args: str, prologue: str = PROLOGUE) -> Path:
    source = prologue + (PROGRAMS / f"{name}.py").read_text()
    expected = {}
    for tag in "AB":
        furnish(ws, source.replace('"A"', f'"{tag}"', 1))
        done = ws.python("app.py", *args, stdin="first\nsecond\n")
        expected[tag] = done.stdout
        assert done.stdout

    furnish(ws, source)
    recording = ws.new_path()
    recorded = ws.run("record", "-q", "-o", recording, "python", "app.py", *args, stdin="first\nsecond\n")
    assert (recorded.stdout, recorded.stderr) == (expected["A"], done.stderr)

    clear(ws)
    assert ws.run("replay", recording).stdout == expected["A"]
    forked = fork(ws, recording)
    assert forked["verdict"] == "changed", forked
    assert forked["stdout"] == expected["B"]
    assert ws.run("replay", forked["recording"]).stdout == expected["B"]
    assert not list(ws.root.iterdir())
    return recording
