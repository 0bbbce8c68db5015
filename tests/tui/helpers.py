"""Driving the terminal UI as a user does, and reading its screen."""

from __future__ import annotations

import asyncio
import difflib
import functools
import os
import re
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from textual import events
from textual.pilot import Pilot
from textual.widget import Widget

from replaytrace.cli import tui
from replaytrace.cli.main import parser_for
from replaytrace.tui import keys
from replaytrace.tui.app import ReplaytraceApp
from replaytrace.tui.screens.debugger import DebuggerScreen
from tests.conftest import Workspace

PROGRAMS = Path(__file__).with_name("programs")
SNAPSHOTS = Path(__file__).with_name("snapshots")


def record_shop(ws: Workspace) -> Path:
    for name in ("shop.py", "order.json"):
        ws.write(name, (PROGRAMS / name).read_bytes())
    ws.run("record", "-q", "python", "shop.py", code=1)
    return next(path for path in (ws.root / ".replaytrace").iterdir() if path.is_dir())


def piloted[**P](test: Callable[P, Coroutine[Any, Any, None]]) -> Callable[P, None]:
    @functools.wraps(test)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        asyncio.run(test(*args, **kwargs))

    return run


class User:
    def __init__(self, app: ReplaytraceApp, pilot: Pilot[None], toasts: list[tuple[str, str]]) -> None:
        self.app = app
        self.pilot = pilot
        self.toasts = toasts
        """The message and severity of every toast so far. Textual's own list forgets them after some seconds."""

    @property
    def debugger(self) -> DebuggerScreen:
        assert isinstance(self.app.screen, DebuggerScreen), self.screen()
        return self.app.screen

    @property
    def code(self) -> str:
        """The line that the leading run stands on."""
        run = self.debugger.run
        return run.listing(run.frame.file).text(run.frame.line).strip()

    def value(self, name: str) -> str:
        return self.debugger.run.frame.locals[name].text

    def _busy(self, replay: bool) -> bool:
        screen = self.app.screen
        waits_to_replay = replay and isinstance(screen, DebuggerScreen) and not screen.settled
        nodes = screen.walk_children(with_self=True)
        has_messages = any(node.message_queue_size for node in (self.app, *nodes))
        # Textual lays out and draws on a timer, and has no public way to tell that it is behind.
        undrawn = screen._callbacks or any(node._layout_required or node._refresh_styles_required for node in nodes)
        has_workers = any(not worker.is_finished for worker in self.app.workers)
        return waits_to_replay or has_messages or has_workers or bool(undrawn) or not self.app.jobs.idle

    async def settle(self, replay: bool = False) -> None:
        """Wait until no work, message or redraw is pending; with `replay`, also for the replay that follows a pause.

        Each pause lets the handlers that are running end. Those may post more, so it takes two quiet turns in a row.
        """
        quiet, deadline = 0, time.monotonic() + 180
        while quiet < 2:
            assert time.monotonic() < deadline, self.screen()
            await self.pilot.pause(0 if self.app.jobs.idle and not replay else 0.01)
            quiet = 0 if self._busy(replay) else quiet + 1

    async def until(self, holds: Callable[[], object]) -> None:
        """Let the application run until a condition holds. The deadline only keeps a failure from hanging."""
        deadline = time.monotonic() + 180
        while not holds():
            assert time.monotonic() < deadline, self.screen()
            await self.pilot.pause(0.01)

    async def send(self, *pressed: str) -> None:
        """Press keys without waiting for the work that they start."""
        for key in pressed:
            name = "space" if key == " " else keys.event_name("comma" if key == "," else key)
            self.app.post_message(events.Key(name, key if len(key) == 1 else None))
            await self.pilot.pause(0)

    async def press(self, *pressed: str) -> None:
        for key in pressed:
            await self.send(key)
            await self.settle()

    async def enter(self, text: str) -> None:
        self.app.post_message(events.Paste(text))
        await self.settle()
        await self.press("enter")

    async def click(self, text: str, within: Widget | None = None, times: int = 1) -> None:
        region = (within or self.app.screen).region
        for y, line in enumerate(self.screen(within).splitlines()):
            if text in line:
                await self.pilot.click(offset=(region.x + line.index(text), region.y + y), times=times)
                await self.settle()
                return
        raise AssertionError(f"{text!r} is not on the screen:\n{self.screen()}")

    def screen(self, within: Widget | None = None) -> str:
        strips = self.app.screen._compositor.render_strips()
        if within is not None:
            x, y, width, height = within.region
            strips = [strip.crop(x, x + width) for strip in strips[y : y + height]]
        return "".join(strip.text.rstrip() + "\n" for strip in strips)

    def sees(self, *texts: str, within: Widget | None = None) -> None:
        screen = self.screen(within)
        for text in texts:
            assert text in screen, f"{text!r} is not on the screen:\n{self.screen()}"

    def matches(self, name: str, *masks: tuple[str, str]) -> None:
        """Compare with a snapshot. `UPDATE_SNAPSHOTS=1` writes it instead."""
        lines = self.screen().splitlines()
        if isinstance(debugger := self.app.screen, DebuggerScreen):
            # The traceback that is still to be printed has paths in it.
            drawer = debugger.drawer.region
            rule = next((y for y in range(drawer.y, drawer.bottom) if "┄┄ now" in lines[y]), drawer.bottom)
            lines[rule : drawer.bottom] = ["(later output)"] * (drawer.bottom - rule)
            # How a run divides into steps depends on the version of Python.
            region = debugger.scrubber.region
            lines[region.y : region.bottom] = ["(the strip)"] * region.height
        text = "".join(line + "\n" for line in lines)
        for pattern, replacement in (
            *masks,
            (r"(?<=\d )│|▐", " "),
            (r"step \d+ of \d+( · [\d.]+ m?s)? +", "step N of N  "),
        ):
            text = re.sub(pattern, replacement, text)
        text = re.sub(r" +\n", "\n", text)
        path = SNAPSHOTS / f"{name}.txt"
        if os.environ.get("UPDATE_SNAPSHOTS"):
            path.write_text(text, encoding="utf-8")
        expected = path.read_text(encoding="utf-8")
        assert text == expected, "".join(difflib.unified_diff(expected.splitlines(True), text.splitlines(True)))


@asynccontextmanager
async def using(*arguments: object, size: tuple[int, int] = (160, 50)) -> AsyncIterator[User]:
    """Run `replaytrace tui ARGUMENTS`. It must not report an internal error."""
    app = tui.build(parser_for("tui").parse_args([str(argument) for argument in arguments]))
    toasts: list[tuple[str, str]] = []
    app.notify = lambda message, severity="information", **options: toasts.append((message, severity))
    async with app.run_test(size=size) as pilot:
        user = User(app, pilot, toasts)
        await user.settle()
        yield user
        assert not [message for message, severity in toasts if severity == "error"]
