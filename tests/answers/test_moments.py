"""Each row that names a line has a moment, which leads to that run of that line."""

import pytest

from replaytrace.query import Session

PROGRAM = """
    import sys

    def same(n):
        return n

    def settle(total, cuts):
        for cut in cuts:
            total -= cut
            fee = same(cut) // 10
        return total - fee

    assert settle(10, [1, int(sys.argv[1])]) >= 0
"""


@pytest.fixture(scope="module")
def failed(make_ws):
    ws = make_ws()
    return ws, ws.record_source(PROGRAM, 30, code=1)


def test_a_link_of_why_leads_to_its_round_of_the_loop(failed):
    ws, recording = failed
    link = next(link for link in ws.json("why", recording)["chain"] if link["source"] == "total -= cut")
    assert ws.run("eval", recording, "--at", link["moment"], "cut").stdout == "30\n"
    assert ws.json("fork", recording, "--at", link["moment"], "--set", "cut=0", code=None)["verdict"] == "fixed"
    assert link["moment"] in ws.run("why", recording).stdout


def test_a_line_that_a_call_interrupts_is_reached_at_its_beginning(failed):
    ws, recording = failed
    session = Session(recording)
    moments = [row["moment"] for row in ws.json("history", recording, "fee")["changes"]]
    assert [session.moment(text) for text in moments] == [session.moment(f"app.py:9@{n}") for n in (1, 2)]


def test_the_rows_of_eval_and_diff_have_moments(failed):
    ws, recording = failed
    rows = ws.json("eval", recording, "--at", "app.py:7@all", "total")["results"]
    assert [ws.json("eval", recording, "--at", row["moment"], "total")["results"][0] for row in rows] == [
        row | {"hit": 1} for row in rows
    ]
    other = ws.record("app.py", 2)
    found = next(one for one in ws.json("diff", recording, other, code=1)["divergences"] if one["line"] == 8)
    cuts = [
        ws.run("eval", run, "--at", found[side]["moment"], "cut").stdout
        for run, side in ((recording, "a"), (other, "b"))
    ]
    assert cuts == ["30\n", "2\n"]


def test_a_line_that_the_step_did_not_run_is_refused(failed):
    ws, recording = failed
    assert "It ran these lines of app.py: 1, 3, 6, 12." in ws.run("show", recording, "--at", "0:8", code=2).stderr
