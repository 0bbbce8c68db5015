import json
import os
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from replaytrace.cli.main import main
from replaytrace.query import Session
from tests.assistant.shop import Shop
from tests.conftest import Workspace


@pytest.fixture(autouse=True)
def no_outside_model(monkeypatch: pytest.MonkeyPatch) -> None:
    """No test may reach a provider that whoever runs the tests has set up."""
    for name in list(os.environ):
        if name in ("REPLAYTRACE_MODEL", "REPLAYTRACE_API_BASE") or name.startswith("OPENAI_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def few_trials(monkeypatch: pytest.MonkeyPatch) -> None:
    """Bounds `localize` by its number of trials, so that its result does not depend on the machine's speed."""
    localize = Session.localize
    monkeypatch.setattr(
        Session, "localize", lambda self, **options: localize(self, **options | {"budget": 600, "trials": 40})
    )


@pytest.fixture(scope="session")
def recorded_shop(make_ws: Callable[[], Workspace]) -> Shop:
    return Shop(make_ws())


@pytest.fixture
def shop(recorded_shop: Shop, monkeypatch: pytest.MonkeyPatch) -> Iterator[Shop]:
    monkeypatch.chdir(recorded_shop.ws.root)
    yield recorded_shop
    recorded_shop.restore()


@pytest.fixture
def cli(capsys: pytest.CaptureFixture[str]) -> Callable[..., Any]:
    """Runs a command in this process. Gives its JSON, or all that it printed."""

    def run(*arguments: object, code: int = 0) -> Any:
        exit_code = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert exit_code == code, out + err
        return json.loads(out) if "--json" in arguments and not code else out + err

    return run
