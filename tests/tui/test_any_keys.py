"""No run of keys, clicks and resizes may crash the UI, on an awkward recording or a damaged one."""

from __future__ import annotations

import os
import random
from collections.abc import Callable
from pathlib import Path

import pytest

from tests.conftest import Workspace
from tests.tui.helpers import User, piloted, using

PROGRAM = """
import asyncio, sys, threading

class Node:
    __slots__ = ("next", "tags")

def descend(depth):
    return descend(depth - 1) if depth else 1 / depth

def numbers(limit):
    yield from (n * 1e300 for n in range(limit))

async def wait(box):
    await asyncio.sleep(0)
    box["done"] = {1, 2, (3, 4)}

ring = Node()
ring.next, ring.tags = ring, {"k": [b"\\xff" * 200, 2**200, float("nan")]}
worker = threading.Thread(target=lambda: print(*numbers(int(sys.argv[1]))))
worker.start()
worker.join()
asyncio.run(wait({}))
exec("made = [n for n in range(3)]")
try:
    descend(int(sys.argv[1]) * 10)
except ZeroDivisionError as error:
    raise ValueError("two\\nlines") from error
"""
# All but those that quit, take long, or leave the sandbox.
KEYS = [
    *"sSnNrRcC.,iIvVeE<>xjtudbBmyHpP:aflwo/z0123456789[]\\OAD?=",
    *("up", "down", "left", "right", "home", "end", "pagedown", "pageup", "backspace", "shift+right", " "),
    *("enter", "escape", "tab") * 6,
]
PRESSES = int(os.environ.get("TUI_PRESSES", "80"))


async def thrash(user: User, seed: int) -> None:
    chance = random.Random(seed)
    for _ in range(PRESSES):
        roll = chance.random()
        if roll < 0.02:
            await user.pilot.resize_terminal(*chance.choice([(80, 24), (140, 40), (30, 8), (100, 12)]))
        elif roll < 0.15:
            width, height = user.app.size
            await user.pilot.click(offset=(chance.randrange(width), chance.randrange(height - 1)))
        else:
            await user.send(chance.choice(KEYS))
        assert user.app.is_running
    await user.settle()
    assert user.screen().replace("\n", "").isprintable()


@pytest.fixture(scope="module")
def runs(make_ws: Callable[[], Workspace]) -> list[Path]:
    ws = make_ws()
    return [ws.record_source(PROGRAM, size, code=1) for size in (2, 4)]


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 2], ids=["one run", "two runs"])
@piloted
async def test_random_keys(runs: list[Path], count: int) -> None:
    async with using(*runs[:count], "--no-replay", size=(80, 24)) as user:
        await thrash(user, count + PRESSES)


@pytest.mark.slow
@piloted
async def test_a_truncated_recording_shows_its_readable_part(ws: Workspace) -> None:
    recording = ws.record_source("import random\nfor n in range(200_000):\n    size = random.random()\n")
    log = recording / "main.log"
    os.truncate(log, log.stat().st_size * 3 // 4)
    async with using(recording, "--no-replay", size=(80, 24)) as user:
        user.sees("incomplete", "size = 0.")
        assert any("readable part" in message for message, _ in user.toasts)
        await thrash(user, 0)
