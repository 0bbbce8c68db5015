"""`diff` reports what differs, once, and shows where in the value."""

import difflib

import pytest

from replaytrace.query import Session

ROWS = """
    import sys

    def price(row):
        return row["units"] * 3 if row["units"] % 2 else row["units"]

    def main(rows):
        total = 0
        for index, row in enumerate(rows):
            amount = price(row)
            total += amount
            print(row["name"], amount)

    main([{"name": f"item{n}", "units": int(n)} for n in sys.stdin.read().split()])
"""


@pytest.mark.slow
def test_an_inserted_row_is_one_divergence(ws):
    numbers = [str(n) for n in range(40)]
    a = ws.record_source(ROWS, stdin=" ".join(numbers))
    b = ws.record("app.py", stdin=" ".join([*numbers[:7], "99", *numbers[7:]]))
    for runs, side in (((a, b), "b"), ((b, a), "a")):
        cause, extra = ws.json("diff", *runs, code=1)["divergences"]
        assert (cause["kind"], extra["kind"]) == ("input", "branch")
        assert extra[side]["value"] == "1 more round, from round 8 with n = '99'"
        assert {one["name"] for one in extra["consequences"]} == {"rows", "index", "total", "stdout"}


def test_a_row_that_also_changed_is_a_divergence_of_its_own(ws):
    numbers = [str(n) for n in range(40)]
    a = ws.record_source(ROWS, stdin=" ".join(numbers))
    b = ws.record("app.py", stdin=" ".join([*numbers[:7], "99", *numbers[7:30], "70", *numbers[31:]]))
    found = {one.name: (one.a.value, one.b.value, one.count) for one in Session(a).diff(Session(b)).divergences}
    assert found["amount"] == ("30", "70", 1)


def test_runs_that_differ_past_the_previews_are_not_called_the_same(ws):
    source = 'import os\nquery = "col, " * 30 + os.environ["LIMIT"] + os.environ["xy".upper()]\n'
    a = ws.record_source(source, env={"LIMIT": "1", "XY": "1"})
    b, c = (ws.record("app.py", env={"LIMIT": limit, "XY": other}) for limit, other in ("21", "12"))
    (found,) = ws.json("diff", a, b, code=1)["divergences"]
    assert (found["name"], found["line"], found["a"]["value"], found["b"]["value"]) == ("$LIMIT", 2, "'1'", "'2'")
    done = ws.run("diff", a, c)
    assert "The runs are the same" not in done.stdout
    assert "query" in done.stderr


def test_a_fork_does_not_diverge_by_what_a_library_changed_earlier(ws):
    recording = ws.record_source("""
        import logging
        class Shop: pass

        def report(shop, rate):
            print(shop.size * rate)

        shop = Shop()
        shop.size, shop.log = 100, logging.getLogger("shop")
        if shop:
            logging.basicConfig(level=10)
        report(shop, 2)
    """)
    first = ws.json("fork", recording, "--at", "report", "--set", "rate=3", code=None)["first_divergence"]
    assert (first["name"], first["a"]["value"], first["b"]["value"]) == ("rate", "2", "3")


def test_reading_the_edited_source_is_no_divergence(ws):
    old = "import inspect\n\ndef rate():\n    return 1\n\ninspect.getsourcelines(rate) and None\nprint(rate())\n"
    recording = ws.record_source(old)
    lines = old.splitlines(keepends=True), old.replace("return 1", "return 2").splitlines(keepends=True)
    patch = ws.write("fix.patch", "".join(difflib.unified_diff(*lines, "a/app.py", "b/app.py")))
    first = ws.json("fork", recording, "--patch", patch, code=None)["first_divergence"]
    assert (first["kind"], first["line"]) == ("value", 4)


def test_a_drift_shows_the_part_of_two_requests_that_differs(ws):
    library = ws.write("site-packages/wording.py", "END = 'first'")
    source = "import os, wording\nos.path.exists('folder/' * 80 + wording.END)\n"
    recording = ws.record_source(source, env={"PYTHONPATH": str(library.parent)})
    library.write_text("END = 'second'")
    drift = ws.json("replay", recording, code=1)["first_divergence"]
    assert ("folder/first" in drift["recorded"], "folder/second" in drift["replayed"]) == (True, True)
