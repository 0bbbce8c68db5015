import pytest

from tests.conftest import Workspace
from tests.files.helpers import check_program


@pytest.mark.parametrize("name", ["files", "machine", "maps", "database", "commands"])
def test_record_replay_and_fork_match_plain_python(ws: Workspace, name: str) -> None:
    check_program(ws, name)


def test_numpy_and_pandas(ws: Workspace) -> None:
    pytest.importorskip("pandas")
    check_program(ws, "arrays")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing(ws: Workspace, method: str) -> None:
    recording = check_program(ws, "pools", method)
    children = sorted(path.stem for path in recording.glob("main.*.log"))
    assert len(children) >= 4
    assert ws.json("replay", recording, "--process", children[-1])["identical"]
