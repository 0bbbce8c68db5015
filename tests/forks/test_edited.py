"""`fork --edited` takes the checkout that the user is in, and says what it leaves out."""

import shutil

import pytest

from tests.conftest import Workspace

APP = "import helper\nrate = int(open('rate.txt').read())\nassert helper.ONE + rate == 3\n"


def record(ws: Workspace):
    ws.write("helper.py", "ONE = 1\n")
    ws.write("rate.txt", "1")
    return ws.record_source(APP, code=1)


def test_another_checkout_is_found_or_named(ws: Workspace) -> None:
    recording, other = record(ws), ws.new_path()
    other.mkdir()
    for name in "app.py", "rate.txt":
        shutil.copy(ws.root / name, other)
    (other / "helper.py").write_text("ONE = 2\n")
    assert ws.json("fork", recording, "--edited")["verdict"] == "same"
    found = ws.json("fork", recording, "--edited", cwd=other)
    assert (found["verdict"], found["notices"]) == (
        "fixed",
        [f"Took the sources from {other}. --root names another folder."],
    )
    named = ws.json("fork", recording, "--edited", "--root", other)
    assert (named["verdict"], "--root" in named["command"]) == ("fixed", True)
    assert "is not a folder" in ws.run("fork", recording, "--edited", "--root", "nowhere", code=2).stderr
    assert "Add --edited" in ws.run("fork", recording, "--root", other, code=2).stderr


def test_deleted_and_renamed_modules(ws: Workspace) -> None:
    recording = record(ws)
    (ws.root / "helper.py").unlink()
    ws.write("helpers.py", "ONE = 2\n")
    gone = ws.json("fork", recording, "--edited")
    assert gone["exception"] == "ModuleNotFoundError: No module named 'helper'"
    assert gone["notices"] == ["Deleted or renamed since the recording: helper.py."]
    ws.write("app.py", APP.replace("helper", "helpers"))
    renamed = ws.json("fork", recording, "--edited")
    assert (renamed["verdict"], renamed["doubts"]) == ("fixed", [])
    ws.write("app.py", APP)
    ws.write("helper/__init__.py", "ONE = 2\n")
    assert ws.json("fork", recording, "--edited")["verdict"] == "fixed"


@pytest.mark.slow
def test_edited_data_is_named_and_can_be_taken(ws: Workspace) -> None:
    recording = record(ws)
    ws.write("rate.txt", "  2\n")
    ignored = ws.json("fork", recording, "--edited")
    assert ignored["verdict"] == "same"
    assert "Ignored the edits to rate.txt" in ignored["notices"][-1]
    taken = ws.json("fork", recording, "--edited", "--data")
    assert (taken["verdict"], taken["changes"]) == ("fixed", ["Changed rate.txt"])
    assert ws.json("replay", taken["recording"])["identical"]
    (ws.root / "rate.txt").rename(ws.root / "rates.txt")
    assert "still reads the recorded rate.txt" in ws.json("fork", recording, "--edited", "--data")["notices"][-1]
    ws.write("app.py", APP.replace("rate.txt", "rates.txt"))
    assert ws.json("fork", recording, "--edited", "--data")["verdict"] == "fixed"


def test_a_new_settings_file_is_an_edit_and_the_runs_own_output_is_not(ws: Workspace) -> None:
    source = "import os\nopen('count', 'a').write(open('count').read())\nassert os.path.exists('local.ini')\n"
    ws.write("count", "1")
    recording = ws.record_source(source, code=1)
    ws.write("local.ini", "")
    ws.write("count", "other")
    assert "Ignored the edits to local.ini:" in ws.json("fork", recording, "--edited")["notices"][-1]
    assert ws.json("fork", recording, "--edited", "--data")["verdict"] == "fixed"


def test_a_file_that_only_a_child_ran(ws: Workspace) -> None:
    ws.write("child.py", "raise SystemExit(1)\n")
    source = "import subprocess, sys\nsubprocess.run([sys.executable, 'child.py'], check=True)\n"
    recording = ws.record_source(source, code=1)
    ws.write("child.py", "pass\n")
    forked = ws.json("fork", recording, "--edited")
    assert (forked["verdict"], forked["processes"]["main.1"]) == ("fixed", "fixed")
    assert ws.json("fork", recording, "--edited", "--process", "main.1")["exit_code"] == 0
