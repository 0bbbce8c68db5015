"""The keys for flaky, minimize and heap."""

from pathlib import Path

import pytest

from tests.tui.helpers import piloted, using

PROGRAMS = Path(__file__).parents[2] / "benchmarks" / "flaky_programs"
pytestmark = pytest.mark.slow


@piloted
async def test_flaky_shows_two_columns_and_a_row_leads_to_its_line(ws):
    ws.write("app.py", (PROGRAMS / "two_pools.py").read_text())
    ws.run("record", "-o", "run", "python", "app.py", code=None)
    async with using(ws.root / "run", "--no-replay") as user:
        await user.press("F")
        user.sees("Flaky: race", "│ →  19  self.pools[host] = pool", "1 interruption")
        await user.press("enter")
        assert "self.pools.get(host)" in user.code


@piloted
async def test_minimize_and_heap_lead_to_what_they_find(ws):
    ws.write("numbers.txt", "1\n2\nx\n3\n")
    source = "class Row: pass\nrows = []\nfor n in range(300):\n    rows.append(Row())\n"
    recording = ws.record_source(source + "for line in open('numbers.txt'):\n    int(line)\n", code=1)
    async with using(recording, "--no-replay") as user:
        await user.press("K")
        await user.enter("app.py:3@1")
        user.sees("Row", "300 made at app.py:4")
        await user.click("300 made at")
        assert "rows.append(Row())" in user.code
        await user.press("M")
        user.sees("Shrank", "from 8 B", "to 2 B")
        await user.press("enter")
        assert user.debugger.run.origin.folder != str(recording)
