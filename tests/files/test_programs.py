import pytest

from tests.conftest import Workspace
from tests.files.helpers import PROLOGUE_WITH_CHILDREN, check_program


@pytest.mark.parametrize("name", ["files", "machine", "maps", "database", "database_edges", "edges"])
def test_record_replay_and_fork_match_plain_python(ws: Workspace, name: str) -> None:
    check_program(ws, name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["commands", "children"])
def test_child_processes_match_plain_python(ws: Workspace, name: str) -> None:
    check_program(ws, name, prologue=PROLOGUE_WITH_CHILDREN)


@pytest.mark.slow
def test_numpy_and_pandas(ws: Workspace) -> None:
    pytest.importorskip("pandas")
    check_program(ws, "arrays")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing(ws: Workspace, method: str) -> None:
    recording = check_program(ws, "pools", method, prologue=PROLOGUE_WITH_CHILDREN)
    children = sorted(path.stem for path in recording.glob("main.*.log"))
    assert len(children) >= 4
    assert ws.json("replay", recording, "--process", children[-1])["identical"]
