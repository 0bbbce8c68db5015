"""The travel agent: `why` leads to the stale search, and a true result fixes the run."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.conftest import BIN, Workspace

EXAMPLE = Path(__file__).parents[2] / "examples" / "travel_agent"


@pytest.mark.slow
def test_the_closed_hotel_comes_from_the_search_tool(ws: Workspace) -> None:
    for name in ("agent.py", "stand_in.py"):
        shutil.copy(EXAMPLE / name, ws.root)
    served = ("stand_in.py", BIN / "replaytrace")
    ws.python(*served, "record", "-o", "trip", sys.executable, "agent.py", code=1)

    moment = f"agent.py:{ws.line('agent.py', 'Recommended:')}"
    chain = ws.json("why", "trip", "hotel", "--at", moment)["chain"]
    assert ws.line("agent.py", 'fetch("search"') in [link["line"] for link in chain]
    assert any("14 months ago" in str(link["value"]) for link in chain)

    truth = 'search_hotels=[{"name": "Casa do Rio"}]'
    offline = ws.json("timeline", "trip", "--replace", truth)
    assert offline["verdict"] == "inconclusive" and "/v1/chat/completions" in offline["reason"]
    shown = ws.python(*served, "timeline", "trip", "--replace", truth, "--live").stdout
    assert any("→ Hotel Miradouro" in line and "→ Casa do Rio" in line for line in shown.splitlines())
    assert "Verdict: fixed" in shown
