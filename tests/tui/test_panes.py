"""Each pane and prompt of the run view, by keyboard and by mouse."""

from __future__ import annotations

import threading
from functools import partialmethod
from pathlib import Path

import pytest

from replaytrace.engine import workers
from replaytrace.errors import ReplaytraceError
from replaytrace.log.meta import read_meta
from replaytrace.query import Session
from replaytrace.tui.screens.compare import CompareScreen
from replaytrace.tui.screens.fork_form import ForkForm
from tests.conftest import Workspace
from tests.tui.helpers import piloted, using


@piloted
async def test_moving_and_going_back(shop: Path) -> None:
    async with using(shop, "--no-replay") as user:
        await user.press("j")
        await user.enter("shop.py:13@2")
        user.sees("item={'name': 'kettle'", "total=12", "≈ approximate")
        await user.press("n")
        user.sees("•  price = 30", within=user.debugger.variables)
        await user.press("n", "s")
        assert user.code == 'percent = item.get("off", 0)'
        await user.press("u")
        assert user.value("total") == "12"
        await user.press("d", "r")
        user.sees("discount() returned 75")
        await user.press("i")
        assert user.value("item").startswith("{'name': 'cup'")
        await user.press("i")
        user.sees("This is the loop's last iteration.")
        await user.press("backspace", "backspace")
        assert user.code == 'percent = item.get("off", 0)'
        await user.press("<", "S")
        user.sees("This is the start of the recording.")
        await user.press("c")
        user.sees("The failure.")


@piloted
async def test_keys_typed_ahead_all_count(shop: Path) -> None:
    async with using(shop, "--at", "Cart.total", "--no-replay") as user:
        await user.send(*"nnnnn")
        await user.settle()
        assert (user.code, user.value("total")) == ("for item in self.items:", "12")


@piloted
async def test_breakpoints(shop: Path) -> None:
    async with using(shop, "--at", "shop.py:16", "--no-replay") as user:
        await user.press("B")
        await user.enter("price <")
        user.sees("That is not a Python expression")
        await user.enter(" 0")
        await user.press("x", "C")
        assert (user.code, user.value("price")) == ("total += price", "-45")
        await user.click("11", within=user.debugger.source)
        user.sees("●11", "◆16")
        await user.press("C")
        assert user.code == "total = 0"


@piloted
async def test_history_and_changes(shop: Path) -> None:
    async with using(shop, "--at", "shop.py:17", "--no-replay") as user:
        await user.press("H", "enter")
        user.sees("total · 4 changes · from -33 to 12", "█", within=user.debugger.history)
        await user.press("up", "enter")
        assert (user.code, user.value("price")) == ("total += price", "-45")
        await user.press("V")
        user.sees("This line makes total 12")


@piloted
async def test_output_inputs_calls_and_the_strip_lead_to_their_moments(shop: Path) -> None:
    async with using(shop, "--no-replay") as user:
        debugger = user.debugger
        await user.click("items: 3", within=debugger.output)
        assert user.code == 'print("items:", len(items))'
        user.sees("lines to come", within=debugger.output)
        await user.click("Inputs", within=debugger.drawer)
        await user.click("read order.json", within=debugger.inputs)
        assert user.code.startswith("with open(")
        await user.press("/")
        await user.enter("READ B'")
        await user.press("enter")
        assert user.code == "items = json.load(file)"
        await user.click("✗", within=debugger.scrubber)
        assert user.code.startswith("raise ValueError")
        await user.press("3")
        await user.click("Cart.total() → -21", within=debugger.calls)
        assert debugger.run.frame.function == "Cart.total"
        user.sees("discount(item={'name': 'kettle'", "→ 75", within=debugger.calls)
        await user.click("n N", within=debugger.footer)
        assert user.code == "for item in self.items:"


@pytest.mark.slow
@piloted
async def test_eval_and_sql(shop: Path) -> None:
    async with using(shop, "--at", "shop.py:16", "--no-replay") as user:
        await user.press("p")
        await user.enter("[each['name'] for each in self.items]")
        user.sees("['tea', 'kettle', 'cup']")
        await user.enter("prise")
        user.sees("NameError")
        await user.press("escape", "P")
        await user.enter("price * 2")
        await user.click("-90", within=user.debugger.evaluator)
        assert user.value("price") == "-45"

        await user.press(":")
        await user.enter("select step, line, value from changes where name = 'saved'")
        user.sees("75", "1 row", within=user.debugger.sql)
        await user.press("enter")
        assert user.code.startswith("saved =")
        await user.press(":")
        await user.enter("drop table steps")
        user.sees("SELECT", within=user.debugger.sql.results)


@piloted
async def test_the_palette_zoom_and_themes(shop: Path) -> None:
    async with using(shop, "--no-replay", size=(80, 24)) as user:
        await user.press("ctrl+p")
        await user.press(*"run: back")
        wanted = "End or start of the run: backwards  (<)"
        await user.until(lambda: wanted in user.screen() and "Step" not in user.screen())
        await user.press("enter")
        assert user.debugger.run.moment.step == 0
        await user.press("z")
        assert user.debugger.source.size == (80, 19)
        dark = user.app.export_screenshot()
        await user.press("D")
        assert not user.app.current_theme.dark
        assert "#c79bf0" in dark and "#c79bf0" not in user.app.export_screenshot()
        await user.press("escape")
        user.sees("Variables")


@pytest.mark.slow
@piloted
async def test_a_replay_makes_values_exact_and_reaches_past_the_preview(ws: Workspace) -> None:
    recording = ws.record_source(
        """
        numbers = [n * n for n in range(150)]
        text = "x" * 300 + "the end"
        print(len(numbers))
        """
    )
    async with using(recording, "--at", "app.py:3") as user:
        await user.settle(replay=True)
        user.sees("exact", within=user.debugger.variables)
        await user.click("numbers", within=user.debugger.variables)
        for _ in range(2):
            more = [index for index, node in enumerate(user.debugger.variables.nodes) if node.fetched is not None]
            if more:
                user.debugger.variables.place(more[0])
                await user.press("enter")
        await user.press("end")
        user.sees("[149] = 22201", within=user.debugger.variables)
        await user.click("text =", within=user.debugger.variables, times=2)
        user.sees("the end")


@piloted
async def test_a_global_that_a_library_changed_is_never_called_exact_before_a_replay(ws: Workspace) -> None:
    source = """
        seen = []
        add = seen.append
        def check(size):
            return len(seen) + size
        list(map(add, "ab"))
        check(1)
        """
    recording = ws.record_source(source)
    async with using(recording, "--at", "check", "--no-replay") as user:
        user.sees("≈ approximate")
    async with using(recording, "--at", "check") as user:
        await user.settle(replay=True)
        user.sees(" exact ", "seen=['a', 'b']")


@piloted
async def test_exact_values_open_to_any_depth(ws: Workspace) -> None:
    recording = ws.record_source("nest = ['core']\nfor n in range(6):\n    nest = [nest]\nprint(n)\n")
    async with using(recording, "--at", "app.py:4") as user:
        await user.settle(replay=True)
        await user.press("tab")
        for _ in range(7):
            user.debugger.variables.place(
                max(
                    n
                    for n, node in enumerate(user.debugger.variables.nodes)
                    if node.expression and "nest" in node.expression
                )
            )
            await user.press("right")
        user.sees("[0] = 'core'", within=user.debugger.variables)


@pytest.mark.slow
@piloted
async def test_localize_lists_suspects_and_forks_with_the_change_it_found(
    shop: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(Session, "localize", partialmethod(Session.localize, budget=600, trials=30))
    async with using(shop, "--no-replay") as user:
        await user.press("L")
        first = user.debugger.suspects.selected
        assert first is not None
        await user.press("enter")
        assert user.code == first.source.strip()
        await user.press("space")
        user.sees("replaytrace")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "text", "change"),
    [
        (["j", "shop.py:14@2", "f"], None, "Flipped the branch at shop.py:14"),
        (["j", "shop.py:15", "f", "down"], "1", "Made discount() return 1"),
        (["j", "discount", "3", "f"], "2", "Made discount() return 2"),
    ],
    ids=["branch", "call on a line", "call in the tree"],
)
@piloted
async def test_forks_of_a_branch_and_a_call(shop: Path, keys: list[str], text: str | None, change: str) -> None:
    async with using(shop, "--no-replay") as user:
        await user.press(keys[0])
        await user.enter(keys[1])
        await user.press(*keys[2:])
        await (user.press("enter") if text is None else user.enter(text))
        user.sees(" fixed ", change)


@piloted
async def test_a_fork_of_an_input(shop: Path) -> None:
    async with using(shop, "--no-replay") as user:
        await user.press("2")
        await user.click("read order.json", within=user.debugger.inputs)
        await user.press("f")
        await user.enter(".replace(b'25', b'5')")
        assert isinstance(user.app.screen, CompareScreen)
        user.sees(" fixed ", "Replaced input")
        assert not read_meta(user.debugger.run.trace.folder)["fork"]["live"]


@piloted
async def test_a_refused_fork_brings_the_form_back_with_the_reason(shop: Path) -> None:
    async with using(shop, "--at", "shop.py:16", "--no-replay") as user:
        await user.press("f")
        await user.enter("totl + 1")
        assert isinstance(user.app.screen, ForkForm)
        user.sees("price = totl + 1", "NameError")


@piloted
async def test_the_screen_answers_during_a_fork_and_escape_cancels_it(
    shop: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    cancelled = threading.Event()

    def endless(*arguments: object, cancel: threading.Event, **options: object) -> None:
        cancel.wait(120)
        cancelled.set()
        raise ReplaytraceError("Cancelled.")

    monkeypatch.setattr(workers, "fork_all", endless)
    async with using(shop, "--at", "shop.py:14@2", "--no-replay") as user:
        await user.press("f")
        await user.send("enter")
        await user.until(lambda: "Forking" in user.screen())
        await user.send("n")
        await user.until(lambda: user.code == "price -= discount(item)")
        await user.press("escape")
        assert cancelled.wait(60)
        user.sees("Cancelled: Forking.")
