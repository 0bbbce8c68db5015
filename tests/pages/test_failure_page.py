"""`export -o failure.html`."""

import json
import re

import pytest

from replaytrace.pages import failure
from replaytrace.query import Session
from tests.conftest import BIN

HOSTILE = "</script><img src=x onerror=alert(1)><!-- ]]> &amp;"
SECRET = "tulip-8841-marmalade"
SHOP = f"""
    import os, sqlite3

    def add(cart, name):
        cart.append(name)
        cart.append("bag")  # {HOSTILE}
        return len(cart)

    def main():
        cart, label, login = [], {HOSTILE!r}, "user:" + os.environ["SHOP_PASSWORD"]
        print(label, login, "\\u202e\\udc80")
        sqlite3.connect(":memory:").execute("select ?", [label + login])
        size = add(cart, "tea")
        assert size == 1, label

    main()
"""


def data_of(html):
    return json.loads(re.search(r'<script type="application/json" id="data">(.*?)</script>', html)[1])


def trail(run):
    """The function, line and variables at each stop."""
    frames = (run["frames"][stop["frames"][-1]] for stop in run["stops"])
    return [(f["function"], f["line"], dict(run["variables"][n] for n in f["variables"])) for f in frames]


def page_of(recording, at=None, limit=None):
    return failure.failure_page(Session(recording), at, limit, budget=0)[0]


@pytest.fixture(scope="module")
def shop(make_ws):
    ws = make_ws()
    ws.recording = ws.record_source(SHOP, env={"SHOP_PASSWORD": SECRET}, code=1)
    ws.run("fork", ws.recording, "--at", "add", "--return", "1", "-o", ws.base / "mended")
    for name, recording in (("failure", ws.recording), ("fork", ws.base / "mended")):
        (ws.base / f"{name}.html").write_text(page_of(recording))
    return ws


def test_each_line_has_its_exact_values_and_no_secret_is_kept(shop):
    html = (shop.base / "failure.html").read_text()
    data = data_of(html)
    stops = trail(data["runs"][0])
    assert [(line, values["cart"]) for name, line, values in stops if name == "add"] == [
        (4, "[]"),
        (5, "['tea']"),
        (6, "['tea', 'bag']"),
    ]
    assert stops[data["focus"]][:2] == ("main", 13) and stops[data["focus"]][2]["login"] == "'user:<secret>'"
    assert [title for title, _ in data["sections"]] == ["Why", "Suspects", "Output", "Requests and queries"]
    assert SECRET not in html + (shop.base / "fork.html").read_text()
    assert "<img" not in html and "\u202e" not in html


@pytest.mark.slow
def test_a_long_test_shows_from_its_first_line_and_says_what_is_left_out(ws, monkeypatch):
    tests = """
        def spin(n):
            for i in range(n):
                text = str(i) * 200
            return text

        def test_other():
            spin(1)

        def test_long():
            first = 1
            spin(3000)
            assert spin(100) == first
    """
    ws.write("test_app.py", tests)
    recording = ws.record("-m", "pytest", "-q", code=1)
    whole = page_of(recording, limit=60)
    data = data_of(whole)
    stops = trail(data["runs"][0])
    assert stops[0][:2] == ("test_long", 10) and len(stops) < 80
    assert any(stop["skips"] for stop in data["runs"][0]["stops"])
    assert data["subtitle"] == "test_app.py::test_long" and data["notices"][0].startswith("This page holds")

    monkeypatch.setattr(failure, "MAX_BYTES", len(whole) - 3000)
    assert len(page_of(recording, limit=60).encode()) <= failure.MAX_BYTES


def test_a_recording_that_cannot_be_replayed_says_that_its_values_are_approximate(ws):
    ws.write(
        "app.py",
        "import replaytrace\ndef f(a):\n    a.append(1)\n    a.append(2)\nwith replaytrace.record('r'):\n    f([])\n",
    )
    ws.python("app.py")
    assert "were not replayed" in ws.run("export", "r", "-o", "r.html").stderr
    assert any(stop["approximate"] for stop in data_of((ws.root / "r.html").read_text())["runs"][0]["stops"])
    assert "exists" in ws.run("export", "r", "-o", "r.html", code=2).stderr


@pytest.mark.slow
def test_pytest_writes_a_page_for_each_failed_test(ws):
    ws.write(
        "test_a.py", "import pytest\n@pytest.mark.parametrize('n', [1, 2, 3])\ndef test_odd(n):\n    assert n == 2\n"
    )
    ws.command(BIN / "pytest", "--replaytrace-report", "pages", code=1)
    pages = {path.name: data_of(path.read_text()) for path in (ws.root / "pages").iterdir()}
    assert {name: trail(data["runs"][0])[data["focus"]][2] for name, data in pages.items()} == {
        "test_a.py-test_odd-1.html": {"n": "1"},
        "test_a.py-test_odd-3.html": {"n": "3"},
    }


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 390])
def test_in_a_browser_it_steps_both_ways_and_text_stays_text(shop, browse, width):
    page = browse(shop.base / "failure.html", width)
    current = page.locator(".source .current")
    assert "assert size == 1" in current.inner_text() and HOSTILE in page.inner_text("h1")
    for place in (".source", ".run .variables", "#lists"):
        assert HOSTILE in page.inner_text(place)
    assert page.locator("img").count() == 0

    page.get_by_role("button", name=re.compile(r"return len\(cart\)")).first.click()
    page.keyboard.press("ArrowLeft")
    assert 'cart.append("bag")' in current.inner_text() and page.inner_text(".changed") == "['tea']"
    page.keyboard.press("u")
    assert "size = add(" in current.inner_text()
    page.keyboard.press("ArrowRight")
    assert "return len" in current.inner_text()
    page.locator("#slider").fill("0")
    assert "import os" in current.inner_text()
    page.keyboard.press("f")
    assert "Raised AssertionError" in page.inner_text(".run")


@pytest.mark.slow
def test_a_fork_shows_both_runs_and_the_verdict(shop, browse):
    page = browse(shop.base / "fork.html")
    assert page.inner_text("h1 .badge") == "fixed"
    parent, fork = (run.inner_text() for run in page.locator(".run .variables").all())
    assert re.search(r"size\s+2", parent) and re.search(r"size\s+1", fork)


@pytest.mark.slow
def test_the_policy_forbids_requests_and_other_scripts(shop, chromium):
    page = chromium.new_page(offline=True)
    page.goto((shop.base / "failure.html").as_uri())
    blocked = """(markup) => new Promise((resolve) => {
        document.addEventListener("securitypolicyviolation", (event) => resolve(event.effectiveDirective));
        document.body.append(document.createRange().createContextualFragment(markup));
    })"""
    assert page.evaluate(blocked, "<img src='picture.png'>") == "img-src"
    assert page.evaluate(blocked, "<script>1</script>") == "script-src-elem"
