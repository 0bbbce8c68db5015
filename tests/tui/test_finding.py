"""Finding what is there: watches, searches, tasks and inputs; and keys that are typed fast or once too often."""

import pytest
from textual import events

from replaytrace.tui.screens.browser import BrowserScreen
from tests.tui.helpers import piloted, using

SHARED = """
    import json

    CATALOG = {"rates": {"disk": 8}}

    def rebate():
        mine = dict(CATALOG)
        mine["rates"]["disk"] -= 9

    def bill(name):
        plan = dict(CATALOG)
        assert plan["rates"]["disk"] > 0, name + " would get a negative bill, which nobody can pay" * 3

    for number in range(400):
        if number == 399:
            rebate()
        bill(f"n{number:03}")
"""


@pytest.fixture(scope="module")
def shared(make_ws):
    return make_ws().record_source(SHARED, code=1)


@piloted
async def test_a_watch_follows_the_object(shared):
    async with using(shared) as user:
        await user.settle(replay=True)
        await user.click("plan =", within=user.debugger.variables)
        await user.click("['rates']", within=user.debugger.variables)
        await user.click("['disk']", within=user.debugger.variables)
        await user.press("W")
        watches = user.debugger.watch_panes[user.debugger.run]
        user.sees("plan['rates']['disk'] = -1", within=watches)
        await user.press("V", "V")
        assert user.code == 'mine["rates"]["disk"] -= 9'
        user.sees("plan['rates']['disk'] = 8", within=watches)
        await user.press("n")
        user.sees("plan['rates']['disk'] = -1", within=watches)
        await user.press("tab", "W")
        assert not watches.display


@piloted
async def test_the_search_finds_a_call_that_was_not_read_yet(shared):
    async with using(shared, "--no-replay") as user:
        await user.press("3", "/")
        await user.enter("n005")
        await user.press("enter")
        assert user.value("name") == "'n005'"


@piloted
async def test_keys_typed_at_once_keep_their_meaning(shared):
    async with using(shared, "--no-replay") as user:
        for key in "psnq":
            user.app.post_message(events.Key(key, key))
        await user.settle()
        assert user.debugger.evaluator.input.value == "snq"
        await user.press("escape", "escape", "escape", "escape")
        user.sees("Q closes this recording")
        await user.press("Q")
        assert isinstance(user.app.screen, BrowserScreen)


@piloted
async def test_the_inputs_leave_out_the_checks_of_imports(shared):
    async with using(shared, "--no-replay") as user:
        await user.press("2")
        assert "checked" not in user.screen(user.debugger.inputs)
        await user.press("+", "home")
        user.sees("checked", within=user.debugger.inputs)


@piloted
async def test_a_narrow_banner_keeps_the_end_of_the_verdict(make_ws):
    ws = make_ws()
    run = ws.record_source("x = 0\nassert x, 'a long message ' * 9\n", code=1)
    forked = ws.json("fork", run, "--at", "0:2", "--set", "x=1")
    async with using(run, forked["recording"], "--no-replay", size=(80, 24)) as user:
        user.sees("fixed", "It failed with AssertionError", "and now passes.", within=user.debugger.banner)


@piloted
async def test_tasks_of_one_function_can_be_told_apart(ws):
    program = """
        import asyncio

        async def work():
            await asyncio.sleep(0)
            if not queue.pop():
                await asyncio.sleep(1)
            raise ValueError

        async def main():
            await asyncio.gather(work(), work(), work())

        queue = [0, 1, 0]
        asyncio.run(main())
    """
    async with using(ws.record_source(program, code=1), "--no-replay") as user:
        await user.press("t")
        user.sees("#2 work()  waiting at line 6", "#3 work()  running", "#4 work()  waiting at line 4")
