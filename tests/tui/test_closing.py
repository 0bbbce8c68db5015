"""A worker that ends while its screen is being taken apart must not reach that screen."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from queue import Queue

import pytest

from tests.tui.helpers import piloted, using


@pytest.mark.parametrize("quits", [False, True], ids=["the screen closes", "the application quits"])
@piloted
async def test_no_worker_calls_back_a_closing_screen(shop: Path, monkeypatch: pytest.MonkeyPatch, quits: bool) -> None:
    posted: Queue[Callable[[], object]] = Queue()
    called: list[object] = []
    async with using(shop, "--no-replay", size=(80, 24)) as user:
        jobs, screen = user.app.jobs, user.debugger

        def reports_progress(job):
            jobs.deliver(job, lambda: called.append("progress"))

        # Hold back each kind of callback, for the screen and for a pane that is not yet unmounted.
        with monkeypatch.context() as patch:
            patch.setattr(jobs, "_post", posted.put)
            for owner in (screen, screen.drawer):
                jobs.start(owner, "succeeds", "", reports_progress, called.append)
                jobs.start(owner, "fails", "", lambda job: 1 / 0, called.append, called.append)
            held = [posted.get(timeout=60) for _ in range(6)]

        def release(owner: object, name: object = None) -> None:
            """The first pane to be unmounted drops its jobs, when the screen is half taken apart."""
            while held:
                user.app._run_callback(held.pop())

        monkeypatch.setattr(jobs, "drop", release)
        if not quits:
            await user.press("Q")
            await user.until(lambda: not held)
    assert (held, called) == ([], [])
