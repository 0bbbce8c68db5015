"""The whole story, by keyboard: open at the failure, go back, ask why, fork, step through the divergences."""

from __future__ import annotations

from pathlib import Path

import pytest

from replaytrace.tui.screens.compare import CompareScreen
from replaytrace.tui.screens.run import RunScreen
from tests.conftest import Workspace
from tests.tui.helpers import piloted, record_shop, using

BROWSER_MASKS = (
    (r"\d{8}-\d{6}-[0-9a-f]{4}", "YYYYMMDD-HHMMSS-XXXX"),
    (r" +(just now|\d+ min ago) +[\d.]+ k?B", "  WHEN  SIZE"),
    (r" +\d+ steps · [\d.]+ m?s", "  STEPS  TIME"),
)


@pytest.mark.slow
@pytest.mark.parametrize("size", [(80, 24), (160, 50)], ids=lambda size: f"{size[0]}x{size[1]}")
@piloted
async def test_from_the_failure_to_a_fork_that_fixes_it(
    ws: Workspace, monkeypatch: pytest.MonkeyPatch, size: tuple[int, int]
) -> None:
    record_shop(ws)
    monkeypatch.chdir(ws.root)
    shape = f"{size[0]}x{size[1]}"
    async with using("last", size=size) as user:
        assert user.code == 'raise ValueError(f"cannot charge {amount}")'
        user.sees("ValueError: cannot charge -21", "amount = -21")
        await user.settle(replay=True)
        user.matches(f"failure-{shape}")

        await user.press("N", "N")
        assert user.code == "if amount < 0:"
        await user.press("y")
        await user.enter("amount")
        user.sees("Why amount = -21", within=user.debugger.why)
        for _ in range(12):
            await user.press("down")
            if user.code == "return saved":
                break
        assert user.value("saved") == "75"
        await user.press("escape", "S")
        assert user.value("percent") == "25"

        await user.press("f")
        user.sees("Fork at shop.py:22", "percent = 25")
        await user.enter("2")
        assert isinstance(user.app.screen, CompareScreen)
        user.sees("fixed", "Set percent = 2", "divergence 1 of")

        a, b = user.debugger.runs
        seen = []
        for _ in user.app.screen.pair.diff.divergences:
            assert a.frame.function == b.frame.function or "outcome" in user.screen(user.debugger.drawer)
            seen += [
                (node.label, node.value.text) for node in user.debugger.variables.nodes if node.differs and node.value
            ]
            await user.press("]")
        user.sees("There is no later divergence")
        assert {("saved", "6"), ("price", "24"), ("amount", "48")} <= set(seen)
        while user.app.screen.pair.index:
            await user.press("[")
        await user.press("]")
        await user.settle(replay=True)
        user.matches(f"compare-{shape}")

        await user.press("escape")
        assert isinstance(user.app.screen, RunScreen)
        await user.press("Q")
        user.matches(f"browser-{shape}", *BROWSER_MASKS)
        await user.send("q")
    assert user.app.return_code == 0


@piloted
async def test_help_and_the_fork_form(shop: Path) -> None:
    async with using(shop, "--at", "shop.py:14@2", "--no-replay", size=(80, 24)) as user:
        await user.press("?")
        user.matches("help-80x24")
        await user.press("escape", "f")
        user.sees("● Flip the branch", 'Takes the other side of: if item["price"] > 20:', "Sandboxed")
