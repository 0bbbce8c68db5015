"""A Session's answers on a recording that `--max-size` cut short, and when a question is cancelled."""

from __future__ import annotations

import threading

import pytest

from replaytrace.errors import ReplaytraceError
from replaytrace.query import Session

PROGRAM = """\
phase = "first"
for n in range(30_000):
    abs(n)
phase = "last"
"""


@pytest.fixture(scope="module")
def cut(make_ws):
    return make_ws().record_source(PROGRAM, flags=["--max-size", "64K"])


def test_history_is_whole_whatever_was_asked_before(cut):
    session = Session(cut)
    assert session.trace.steps
    assert session.trace.lacks_steps
    before = list(session.history("phase"))
    session.detailed()
    assert [change.line for change in before] == [1, 4]
    assert list(session.history("phase")) == before


def test_history_says_where_it_ends_if_the_replay_fails(cut, monkeypatch):
    def fail(*_):
        raise ReplaytraceError("No interpreter.")

    monkeypatch.setattr("replaytrace.engine.detailed.detailed", fail)
    notices = []
    session = Session(cut, notify=notices.append)
    assert [change.line for change in session.history("phase")] == [1]
    assert "No interpreter." in notices
    assert "the history ends there" in notices[-1]
    with pytest.raises(ReplaytraceError, match="No interpreter"):
        session.history("phase", replay=True)


def test_a_replay_that_is_cancelled_before_it_starts_says_so(cut):
    cancel = threading.Event()
    cancel.set()
    with pytest.raises(ReplaytraceError, match=r"^Cancelled\.$"):
        Session(cut, cancel=cancel).replay()
