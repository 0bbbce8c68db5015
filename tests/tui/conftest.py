from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

import pytest

from tests.conftest import Workspace
from tests.tui.helpers import record_shop


@pytest.fixture(autouse=True)
def _own_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """The UI runs in this process, so it must not see the settings or the recordings of whoever runs the tests."""
    monkeypatch.chdir(tmp_path)
    for name in [
        name for name in os.environ if name.startswith(("REPLAYTRACE_", "OPENAI_", "TEXTUAL", "COLORFGBG", "NO_COLOR"))
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="session")
def shop(make_ws: Callable[[], Workspace]) -> Path:
    return record_shop(make_ws())
