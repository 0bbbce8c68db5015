"""`history` and `why` are exact, or say what is not."""

import dis

import pytest

from replaytrace.log.trace import Trace
from replaytrace.query import Session
from replaytrace.runtime import _native

PROGRAM = """
    import operator
    import numpy as np

    class Account:
        pass

    def merged():
        queue = [5, 6]
        queue.append(7)
        queue.reverse()

    def long_text():
        query = "select " + "col, " * 30 + "x from t limit 1"
        query = query.replace("limit 1", "limit 2")
        query = query.replace("limit 2", "limit 3")
        huge = "x" * 5000 + "a"
        huge = huge.replace("a", "b")

    def arrays():
        grid = np.zeros(4, int)
        middle = grid[1:3]
        middle += 5
        np.add(grid, 1, out=grid)
        if middle is not None:
            return grid

    def literal():
        seen = set()
        if seen is not None:
            operator.ior(seen, {1, 2, 3})
        if seen:
            return seen

    def overwritten(amount):
        account, prices = Account(), {}
        account.balance = 20
        account.__dict__.update(balance=40)
        prices["tea"] = abs(amount)
        operator.setitem(prices, "tea", 9)
        if amount:
            return account, prices

    merged(), long_text(), arrays(), literal(), overwritten(3)
    row = "header"
    cells = [row for row in (1, 2)]

    class Table:
        title = "name"
        columns = [title for title in (1, 2)]
"""


@pytest.fixture(scope="module")
def recorded(make_ws):
    ws = make_ws()
    return ws, Session(ws.record_source(PROGRAM))


def rows(recorded, name, **options):
    ws, session = recorded
    source = session.trace.source(str(ws.root / "app.py"))
    return [(source[change.line - 1].strip(), change.value) for change in session.history(name, **options)]


def test_every_opcode_is_classified():
    never_compiled = ("CACHE", "EXTENDED_ARG", "RESERVED", "ENTER_EXECUTOR", "EXIT_INIT_CHECK", "INTERPRETER_EXIT")
    never_compiled += ("TRACE_RECORD",)
    real = {name: code for name, code in dis.opmap.items() if code < 256 and not name.startswith("INSTRUMENTED")}
    assert [name for name, code in real.items() if name not in never_compiled and not _native.classifies(code)] == []
    assert not _native.classifies(dis.opmap["RESERVED"])


def test_a_set_literal_does_not_hide_the_argument_before_it(recorded):
    assert rows(recorded, "seen", replay=False)[-1] == ("operator.ior(seen, {1, 2, 3})", "{1, 2, 3}")


def test_a_slow_run_is_still_told_line_by_line(recorded, monkeypatch):
    monkeypatch.setattr(Trace, "millis", lambda self, step: 600_000)
    monkeypatch.setattr("replaytrace.query.history._PATIENCE_SECONDS", 60)
    assert [value for _, value in rows(recorded, "queue")] == ["[5, 6]", "[5, 6, 7]", "[7, 6, 5]"]


def test_without_a_replay_a_merged_row_says_so(recorded):
    ws, session = recorded
    done = ws.run("history", session.folder, "queue", "--no-replay")
    assert f"[7, 6, 5]  (as of line {ws.line('app.py', 'queue.reverse')})" in done.stdout
    assert "--replay gives the exact history" in done.stderr


def test_texts_that_differ_past_the_preview_are_changes(recorded):
    assert [value[-8:] for _, value in rows(recorded, "query")] == ["limit 1'", "limit 2'", "limit 3'"]
    assert [change.cut for change in recorded[1].history("huge")] == [True, True]


def test_changes_through_a_view_and_by_a_library_are_placed(recorded):
    assert rows(recorded, "grid")[1:] == [
        ("middle += 5", "array([0, 5, 5, 0])"),
        ("np.add(grid, 1, out=grid)", "array([1, 6, 6, 1])"),
    ]
    ws, session = recorded
    found = session.why("grid", f"app.py:{ws.line('app.py', 'return grid')}")
    assert found.value == "array([1, 6, 6, 1])"
    values = {link.source: link.value for link in found.chain}
    assert values["np.add(grid, 1, out=grid)"] == "array([1, 6, 6, 1])"
    assert values["middle += 5"] == f"array([6, 6]) (as of line {ws.line('app.py', 'np.add')})"


def test_a_store_is_not_given_the_value_that_a_later_line_put_there(recorded):
    ws, session = recorded
    at = f"app.py:{ws.line('app.py', 'return account')}"
    chain = [(link.source, link.value, link.certain) for link in session.why("account.balance", at).chain]
    assert chain[:2] == [("account.__dict__.update(balance=40)", "40", True), ("account.balance = 20", "20", True)]
    links = {link.source: link for link in session.why("prices['tea']", at).chain}
    assert links['operator.setitem(prices, "tea", 9)'].value == "9"
    assert links['prices["tea"] = abs(amount)'].value == f"9 (as of line {ws.line('app.py', 'setitem')})"


@pytest.mark.parametrize(("name", "value"), [("row", "'header'"), ("title", "'name'")])
def test_a_comprehension_does_not_delete_the_name_that_it_borrows(recorded, name, value):
    assert [value for _, value in rows(recorded, name)] == [value, "1", "2", value]


def test_each_greenlet_keeps_its_own_history(ws):
    pytest.importorskip("greenlet")
    recording = ws.record_source("""
        from greenlet import getcurrent, greenlet

        def pause():
            hub.switch()

        def worker(nested):
            count = 0
            for _ in range(3):
                pause() if nested else hub.switch()
                count += 1

        hub = getcurrent()
        workers = [greenlet(lambda nested=nested: worker(nested)) for nested in (False, True, False)]
        for _ in range(4):
            for each in workers:
                each.switch()
    """)
    by_call = {}
    for change in Session(recording).history("count"):
        by_call.setdefault(change.call_id, []).append(change.number)
    assert list(by_call.values()) == [[0, 1, 2, 3]] * 3
    assert ws.json("replay", recording)["identical"]
