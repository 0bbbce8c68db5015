"""Opening recordings of every kind, and the browser."""

from __future__ import annotations

from pathlib import Path

import pytest

from replaytrace.tui.screens.compare import CompareScreen
from tests.assistant.scripted_model import ScriptedModel, say
from tests.conftest import Workspace
from tests.tui.helpers import piloted, using


@pytest.mark.slow
@piloted
async def test_program_text_is_shown_as_text(ws: Workspace) -> None:
    recording = ws.record_source(
        r"""
        path = "x[/tmp] [b]a[i] 日本語"
        print("\x1b[2J\x1b]0;title\x07[red]", path)
        raise KeyError("[/bold]\x1b[31m")
        """,
        name="[b]é app.py",
        code=1,
    )
    async with using(recording) as user:
        await user.settle(replay=True)
        user.sees("[b]é app.py", "'x[/tmp] [b]a[i] 日本語'", r"\x1b[2J\x1b]0;title\x07[red]", "[/bold]")
        for keys in (["y"], ["3"], ["2"], ["H"], ["enter"], ["f"], ["escape", "j"], ["escape", "e"], ["E"]):
            await user.press(*keys)
            assert user.screen().replace("\n", "").isprintable()
        await user.press("j")
        await user.enter("[/nothing]\x7f@2")
        assert "[/nothing]" in user.screen() + "".join(message for message, _ in user.toasts)


@piloted
async def test_an_incomplete_recording_opens_where_it_was_cut(ws: Workspace) -> None:
    source = """
        import os
        for count in range(5):
            if count == 3:
                os.kill(os.getpid(), 9)
        """
    async with using(ws.record_source(source, code=None), "--no-replay", size=(80, 24)) as user:
        user.sees("incomplete", "count = 3")
        await user.press("I", "3")
        assert user.value("count") == "2"
        user.sees("never ended")


@piloted
async def test_a_recording_of_inputs_only_is_replayed_for_its_steps(ws: Workspace) -> None:
    recording = ws.record_source("size = 0\nprint(1 / size)\n", flags=["--detail", "inputs"], code=1)
    assert "Leave out --no-replay" in ws.run("tui", recording, "--no-replay", code=2).stderr
    async with using(recording) as user:
        user.sees("ZeroDivisionError", "size = 0")


@pytest.mark.slow
@piloted
async def test_threads_tasks_and_processes(ws: Workspace) -> None:
    source = """
        import asyncio, subprocess, sys, threading

        def count():
            in_thread = 1

        async def job(name):
            await asyncio.sleep(0)

        async def both():
            await asyncio.gather(job("a"), job("b"))

        thread = threading.Thread(target=count, name="counter")
        thread.start()
        thread.join()
        asyncio.run(both())
        subprocess.run([sys.executable, "child.py"])
        """
    ws.write("child.py", "in_child = 2\n")
    async with using(ws.record_source(source), "--no-replay") as user:
        await user.press("t")
        await user.enter("counter")
        assert user.code == "in_thread = 1"
        await user.press("t")
        await user.enter("task 'b'")
        assert user.value("name") == "'b'"
        await user.press("9")
        user.sees("process", "child.py", within=user.debugger.timeline)
        await user.press("t")
        await user.enter("main.1")
        assert user.code == "in_child = 2"


@pytest.mark.slow
@piloted
async def test_a_pytest_run_opens_at_its_failed_test_and_jumps_to_others(ws: Workspace) -> None:
    source = """
        def test_passes():
            size = 1
            assert size

        def test_fails():
            size = 2
            assert (size ==
                    3)
        """
    ws.write("test_sizes.py", source)
    recording = ws.record("-m", "pytest", "-q", "-p", "no:cacheprovider", code=1)
    async with using(recording, "--no-replay") as user:
        assert user.code == "assert (size =="
        user.sees("1 of 2 tests failed")
        assert "@py" not in user.screen()
        await user.press("N", "N")
        assert user.code == "size = 2"
        await user.press("j")
        await user.enter("test_sizes.py::test_passes")
        assert user.code == "size = 1"


@piloted
async def test_calls_are_paged(ws: Workspace) -> None:
    recording = ws.record_source("def double(n):\n    return 2 * n\nfor n in range(5000):\n    double(n)\n")
    async with using(recording, "--at", "double@2501", "--no-replay") as user:
        await user.press("3")
        user.sees("double(n=2500) → 5000")
        assert user.debugger.calls.count < 200
        await user.press("end", "enter")
        user.sees("double(n=2600) → 5200")
        await user.press("home", "down", "enter")
        user.sees("double(n=2380) → 4760")


@pytest.mark.slow
@piloted
async def test_the_browser_searches_opens_and_compares(ws: Workspace, monkeypatch: pytest.MonkeyPatch) -> None:
    ws.write("ratio.py", "import sys\nparts = int(sys.argv[1])\nprint(6 / parts)\n")
    ws.run("record", "-q", "python", "ratio.py", "2")
    ws.run("record", "-q", "python", "ratio.py", "0", code=1)
    ws.run("fork", "last", "--at", "ratio.py:3", "--set", "parts=3")
    monkeypatch.chdir(ws.root)
    async with using() as user:
        user.sees("python ratio.py 2", "ZeroDivisionError", "└ ", "fixed", "3 recordings")
        await user.press("down", "=")
        user.sees(" fixed ", "parts = 3")
        await user.press("escape", "home", "m", "end", "=")
        assert isinstance(user.app.screen, CompareScreen)
        await user.press("]")
        user.sees("Two runs", "parts = 0", "parts = 2")
        await user.press("escape", "/")
        await user.enter("zerodiv")
        assert "ratio.py 2" not in user.screen()
        await user.press("enter")
        assert user.code == "print(6 / parts)"


@piloted
async def test_two_runs_move_in_step(ws: Workspace) -> None:
    source = """
        import sys
        limit = int(sys.argv[1])
        total = 0
        for n in range(limit):
            total += n
        done = True
        print(total)
        """
    short, long = ws.record_source(source, 1), ws.record_source(source, 3)
    async with using(short, long, "--no-replay") as user:
        a, b = user.debugger.runs
        user.sees("sys.argv ['1'] → ['3']")
        await user.press("]")
        user.sees("≠  limit = 1", "≠  limit = 3")
        await user.press("j")
        await user.enter("app.py:5@3")
        user.sees("waits here")
        await user.press("j")
        await user.enter("app.py:7")
        assert a.frame.line == b.frame.line == 7
        await user.press("\\", "S")
        assert user.debugger.run is a
        assert a.frame.line == b.frame.line == 6


@piloted
async def test_an_empty_browser_says_how_to_record() -> None:
    async with using() as user:
        user.sees("replaytrace record python app.py")
        await user.press("enter", "=", "m", "down")


def test_mistakes_are_reported_before_the_screen_is_taken(ws: Workspace, shop: Path) -> None:
    assert "no recording at nowhere" in ws.run("tui", "nowhere", code=2).stderr
    assert "never ran" in ws.run("tui", shop, "--at", "shop.py:2", code=2).stderr
    assert "needs a terminal" in ws.run("tui", shop, code=2).stderr


@pytest.mark.slow
@piloted
async def test_the_timeline_shows_a_model_call_and_forks_with_another_reply(ws: Workspace) -> None:
    source = """
        import json, sys
        from urllib.request import Request, urlopen

        question = {"model": "small", "messages": [{"role": "user", "content": "Is [it] open?"}]}
        request = Request(sys.argv[1] + "/chat/completions", json.dumps(question).encode())
        reply = json.load(urlopen(request))
        print(reply["choices"][0]["message"]["content"])
        """
    with ScriptedModel([say("It is closed")]) as server:
        recording = ws.record_source(source, server.url)
    async with using(recording, "--no-replay") as user:
        await user.press("9")
        user.sees("model", "It is closed", within=user.debugger.timeline)
        await user.press("enter")
        assert user.code == "reply = json.load(urlopen(request))"
        await user.press("space")
        user.sees("Is [it] open?")
        await user.press("escape", "f")
        await user.enter(".replace(b'closed', b'open now')")
        await user.press("9")
        user.sees("It is closed", "≠", "It is open now", within=user.debugger.timeline)
