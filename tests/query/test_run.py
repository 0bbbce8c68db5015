"""A debugger's use of a Session, with no user interface: open, step, continue, and page through the answers."""

from __future__ import annotations

import threading

import pytest

from replaytrace.errors import ReplaytraceError
from replaytrace.query import Session
from replaytrace.query.breakpoints import Breakpoints
from replaytrace.query.run import open_run
from replaytrace.query.watch import Watch

PROGRAM = """\
def fill(items):
    items.append(1)
    items.append(2)
    items.append(3)
    return len(items)

for n in range(150):
    abs(n)
print("size", fill([]))
raise ValueError(n)
"""


@pytest.fixture(scope="module")
def recording(make_ws):
    return make_ws().record_source(PROGRAM, code=1)


def test_stepping_and_continuing(recording):
    session = Session(recording)
    run = open_run(session, "app.py:9")
    lines = []
    for how in ("into", "over", "out"):
        run.arrive(run.look(session.move(how, run.moment)))
        lines.append(run.frame.line)
    assert lines == [2, 3, 9]
    assert run.next_stop(Breakpoints()) == (run.failure, "The failure.", "exception")
    assert run.next_stop(Breakpoints(), backwards=True) is None
    assert session.trace.location(session.transcript().moment(0)).line == 9


def test_a_watch_has_the_changes_that_history_lists(recording):
    run = open_run(Session(recording), "app.py:5")
    pages = run.session.changes_around(Watch.in_frame(run.frame, "items"), run.moment.step)
    values = [change.value for change in pages.page(backwards=True) + pages.page(backwards=False)]
    assert values == ["[]", "[1]", "[1, 2]", "[1, 2, 3]"]
    assert values == [change.value for change in run.session.history("items")]


def test_changes_are_paged_outwards_from_a_step(recording):
    session = Session(recording)
    pages = session.changes_around(Watch("n", None), session.moment("app.py:8@101").step + 1)
    assert [[change.number for change in pages.page(True, 2)] for _ in range(2)] == [[99, 100], [97, 98]]
    assert [change.number for change in pages.page(False, 100)] == list(range(101, 150))
    assert list(pages.unread) == [True]
    assert pages.page(False) == []


def test_a_run_outlives_the_request_that_opened_it(recording):
    cancel = threading.Event()
    run = open_run(Session(recording, cancel=cancel), "app.py:5")
    cancel.set()
    assert run.session.eval("sum(items)", run.moment)[0].value == "6"
    with pytest.raises(ReplaytraceError):
        run.next_stop(Breakpoints({(run.frame.file, 8): "n == 3"}), True, cancel)
