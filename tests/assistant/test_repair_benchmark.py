"""The benchmark's wiring and its gate. A scripted server's score is no result."""

import json

import pytest

from benchmarks import repair
from tests.assistant.scripted_model import ScriptedModel, say
from tests.assistant.shop import model
from tests.conftest import Workspace

ROW = {
    "task_id": "Own/0",
    "declaration": "def twice(number):\n",
    "buggy_solution": "    result = number * 3\n    return result\n",
    "test": "def check(twice):\n    assert twice(7) == 14\n\ncheck(twice)",
}


@pytest.mark.parametrize(("factor", "repaired", "code"), [(2, 1, 0), (4, 0, 1)])
def test_it_scores_both_modes_and_gates(
    ws: Workspace, capsys: pytest.CaptureFixture[str], factor: int, repaired: int, code: int
) -> None:
    rows = ws.write("rows.jsonl", json.dumps(ROW))
    reply = f"Root cause: the factor.\n```python\ndef twice(number):\n    return number * {factor}\n```"
    with ScriptedModel([say(reply)]) as server:
        assert repair.main([str(rows), "--budget", "0", "--rounds", "1", "--min-score", "0.5", *model(server)]) == code
    shown = capsys.readouterr().out
    assert all(f"{mode} runtime evidence: {repaired} of 1" in shown for mode in (", with", ", without"))
    assert "result = 21" in server.text(0) and "result = 21" not in server.text(-1)
