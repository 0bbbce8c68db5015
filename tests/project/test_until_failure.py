"""`replaytrace record --until-failure`."""

import pytest

from tests.conftest import Workspace

FLAKY = """
    import pathlib, sys
    counter = pathlib.Path("runs.txt")
    run = len(counter.read_text()) + 1 if counter.exists() else 1
    counter.write_text("x" * run)
    assert str(run) not in sys.argv[1:]
"""


@pytest.mark.parametrize(("failing", "runs"), [([3], 3), ([1, 2], 3)])
def test_one_failing_and_one_passing_run_are_kept(ws: Workspace, failing: list[int], runs: int) -> None:
    ws.write("app.py", FLAKY)
    done = ws.run("record", "--until-failure", 10, "app.py", *failing, code=1)
    assert (ws.root / "runs.txt").read_text() == "x" * runs
    assert sorted(ws.json("show", path)["exit_code"] for path in ws.root.glob(".replaytrace/*/")) == [0, 1]
    command = next(line for line in done.stderr.splitlines() if "replaytrace diff" in line)
    assert ws.json(*command[command.index("diff") :].strip("`.").split(), code=1)["divergences"]


def test_output_names_the_failing_run(ws: Workspace) -> None:
    ws.write("app.py", FLAKY)
    ws.run("record", "--until-failure", 10, "-o", "flaky", "app.py", 2, code=1)
    assert [ws.json("show", name)["exit_code"] for name in ("flaky", "flaky-passed")] == [1, 0]
    assert "--force" in ws.run("record", "--until-failure", 10, "-o", "flaky", "app.py", 3, code=2).stderr
    assert (ws.root / "runs.txt").read_text() == "xx"


def test_no_failure(ws: Workspace) -> None:
    ws.write("app.py", FLAKY)
    assert "3 runs passed" in ws.run("record", "--until-failure", 3, "app.py").stderr
    assert len(list(ws.root.glob(".replaytrace/*/"))) == 1
