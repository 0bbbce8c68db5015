import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

import replaytrace
from tests.conftest import BIN, Workspace
from tests.files.helpers import clear

PROGRAM = """
import getpass, os, pathlib, sqlite3, subprocess, tempfile
print(getpass.getuser(), os.getuid(), pathlib.Path.cwd(), open("note.txt").read(), tempfile.gettempdir())
print(sqlite3.connect("shop.db").execute("select random()").fetchall(), subprocess.getoutput("date +%N"))
"""


def record(ws: Workspace, python: str | Path) -> tuple[Path, str]:
    ws.write("app.py", PROGRAM)
    ws.write("note.txt", "a note")
    recording = ws.new_path()
    shown = ws.run("record", "-q", "-o", recording, python, "app.py").stdout
    clear(ws)
    return recording, shown


def test_another_folder_and_environment(ws: Workspace) -> None:
    ws.python("-m", "venv", "--without-pip", ws.base / "venv")
    recording, shown = record(ws, ws.base / "venv" / "bin" / "python")
    shutil.rmtree(ws.base / "venv")
    ws.root.rmdir()
    moved = recording.rename(ws.base / "moved élsewhere")
    assert ws.run("replay", moved, cwd=ws.base, env={"HOME": "/nowhere", "LANG": "C"}).stdout == shown


@pytest.mark.skipif(os.getuid() != 0, reason="only root can become another user")
def test_another_user(ws: Workspace) -> None:
    for needed in (Path(sys.base_prefix), Path(sysconfig.get_path("purelib")), Path(replaytrace.__file__)):
        if not all(folder.stat().st_mode & 0o001 for folder in needed.resolve().parents):
            pytest.skip(f"{needed} is closed to other users")
    recording, shown = record(ws, sys.executable)
    with tempfile.TemporaryDirectory() as home:
        copy = shutil.copytree(recording, Path(home) / "recording")
        for path in (Path(home), *Path(home).rglob("*")):
            os.chown(path, 65534, 65534)
        done = subprocess.run(
            [BIN / "replaytrace", "replay", copy],
            cwd=home,
            env={"HOME": home},
            user=65534,
            group=65534,
            capture_output=True,
            text=True,
            timeout=300,
        )
    assert (done.returncode, done.stdout) == (0, shown), done.stderr


def test_what_an_environment_imports_at_start_up_does_not_matter(ws: Workspace) -> None:
    pythons = []
    for name, imports in (("one", "random, threading"), ("two", "json, tempfile")):
        ws.python("-m", "venv", "--without-pip", ws.base / name)
        next((ws.base / name).glob("lib/*/site-packages")).joinpath("early.pth").write_text(f"import {imports}\n")
        pythons.append(ws.base / name / "bin" / "python")
    ws.write("app.py", "import json, random, tempfile, threading\nprint(random.random())\n")
    recording = ws.new_path()
    shown = ws.run("record", "-q", "-o", recording, pythons[0], "app.py").stdout
    assert ws.run("replay", recording, "--python", pythons[1]).stdout == shown
