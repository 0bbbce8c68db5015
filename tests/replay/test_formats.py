"""Recordings of each format version still open, replay and fork. Never record them anew to make this pass.

Each was made on Python 3.13.16, with an interpreter and in a folder that are gone, and holds its program's source.
`NAME.stdout` is what the program printed. The programs avoid what differs between patch releases of Python: most ran
under `python -P`, so that the standard library's own imports do not look in the program's folder.
"""

import shutil
import sys
from pathlib import Path

import pytest

import replaytrace
from replaytrace.log.trace import Trace
from tests.conftest import Workspace

FOLDERS = {version: Path(__file__).with_name(f"format-{version}") for version in (1, 2)}
# Each recording, and the inputs that it is there for.
INPUTS = {
    "child_process": {"process.spawn", "process.fork", "process.wait", "pipe.read"},
    "clock_and_entropy": {"clock", "entropy"},
    "database": {"sqlite"},
    "files": {"file.read", "file.write", "file.rename", "file.listdir", "stdin.read"},
    "tcp": {"socket.connect", "socket.recv", "poll"},
    "thread": {"thread"},
}
NEW_IN_2 = {"native": set()}  # Files and the clock through libc, which are kept apart from the other inputs.
each_recording = pytest.mark.parametrize(
    ("version", "name"), [*((1, name) for name in INPUTS), *((2, name) for name in INPUTS | NEW_IN_2)]
)
on_3_13 = pytest.mark.skipif(sys.version_info[:2] != (3, 13), reason="a recording replays on its own minor version")


def copy(ws: Workspace, version: int, name: str) -> tuple[Path, str]:
    """Return a copy of the recording, and what its program printed."""
    folder = FOLDERS[version]
    return shutil.copytree(folder / name, ws.base / name), (folder / f"{name}.stdout").read_text()


@each_recording
def test_it_opens_whole(ws: Workspace, version: int, name: str) -> None:
    path, printed = copy(ws, version, name)
    recording, trace = replaytrace.open(path), Trace(path)
    assert (trace.meta["format"], recording.exit_code, recording.complete) == (version, 0, True)
    assert all(trace.state(step).stack for step in range(trace.steps))
    assert [wanted for wanted in (INPUTS | NEW_IN_2)[name] if not list(trace.inputs(wanted))] == []
    assert [change.value for change in recording.history("tag", replay=False)] == ["'A'"]
    written = recording.sql("select text from output where process = 'main'").rows
    assert "".join(text for (text,) in written) == printed
    assert trace.problems == []


@on_3_13
@each_recording
def test_it_replays_and_forks(ws: Workspace, version: int, name: str) -> None:
    path, printed = copy(ws, version, name)
    replayed = ws.run("replay", path)
    assert replayed.stdout == printed
    assert "identical" in replayed.stderr

    source = Trace(path).source(f"/opt/example/shop/{name}.py")
    line = next(number for number, text in enumerate(source, 1) if "# fork here" in text)
    fork = ws.json("fork", path, "--at", f"{name}.py:{line}", "--set", "tag='B'", "-o", ws.new_path())
    assert fork["stdout"] == printed.replace("tag=A", "tag=B") != printed
    assert fork["verdict"] == "changed"
    assert ws.run("replay", fork["recording"]).stdout == fork["stdout"]
    assert list(ws.root.iterdir()) == []


@on_3_13
@pytest.mark.parametrize("version", FOLDERS)
def test_its_child_replays(ws: Workspace, version: int) -> None:
    path, printed = copy(ws, version, "child_process")
    token = ws.run("replay", path, "--process", "main.2").stdout.strip()
    assert len(token) == 8
    assert token in printed
