"""query.Session: caching, cancellation, paging, and how much of the raw log the front ends read."""

import itertools
import re
import threading
from pathlib import Path

import pytest

import replaytrace
from replaytrace.errors import ReplaytraceError
from replaytrace.query import Session
from replaytrace.query.controls import Pager

PROGRAM = "def f():\n    text = 'a' * 5000\n    return len(text)\nf()\n"


def test_exact_values_are_replayed_once_and_a_cancelled_request_spoils_nothing(ws):
    ws.write("app.py", PROGRAM)
    ws.run("record", "-o", "run", "python", "app.py")
    session, cancel = Session(ws.root / "run"), threading.Event()
    cancel.set()
    with pytest.raises(ReplaytraceError, match="Cancelled"):
        session.using(cancel=cancel).view("app.py:3")
    view = session.view("app.py:3")
    assert view.replayed
    assert session.using(cancel=cancel).exact_state("app.py:3") is view.state
    assert not Session(ws.root / "run", replays=False).view("app.py:3").replayed


def test_a_page_computes_only_what_it_needs():
    numbers = itertools.count()
    pager = Pager(numbers)
    assert pager.page(2, 2) == ([2, 3], True)
    assert pager.page(0, 1) == ([0], True)
    assert next(numbers) == 5
    assert Pager("ab").page(0, 2) == (["a", "b"], False)


def test_front_ends_leave_searching_the_log_to_query():
    package = Path(replaytrace.__file__).parent
    inner = re.compile(r"\btrace\.(history|scan|columns|effects|find_step|annotations|events|\w+_log)\b")
    files = [path for front in ("assistant", "cli", "mcp", "tui") for path in (package / front).rglob("*.py")]
    assert files
    assert [(path.name, found) for path in files for found in inner.findall(path.read_text())] == []
