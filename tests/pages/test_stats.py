"""`replaytrace stats`."""

import json
import shutil
import sys
import time
from pathlib import Path

import pytest

import replaytrace
from replaytrace.log.meta import read_meta, write_meta
from tests.conftest import BIN

TESTS = """
    import os, unittest

    class Shop(unittest.TestCase):
        def test_flaky(self):
            self.assertEqual(os.environ["LUCK"], "good")

        def test_mended(self):
            self.assertEqual(1 + 1, 3)

    unittest.main(defaultTest=os.environ["ONLY"].split())
"""
PATCH = "--- a/app.py\n+++ b/app.py\n@@ -1 +1 @@\n-1 / 0\n+1 / 1\n"
DAY = 86400
START = time.mktime((2026, 3, 1, 12, 0, 0, 0, 0, -1))


@pytest.fixture(scope="module")
def kept(make_ws):
    """Three days of runs: a flaky test, a test that an edit mends, and a crash that comes back after its fix."""
    ws = make_ws()

    def record(name, day, *command, code, tag="ci", **env):
        path = ws.root / ".replaytrace" / name
        path.parent.mkdir(exist_ok=True)
        ws.run("record", "-o", path, "--tag", tag, *command, code=code, env=env)
        write_meta(path, {**read_meta(path), "created": START + day * DAY})
        return path

    ws.write("suite.py", TESTS)
    record("a", 0, "suite.py", code=1, LUCK="good", ONLY="Shop")
    ws.write("suite.py", TESTS.replace("1 + 1, 3", "1 + 1, 2"))
    record("b", 1, "suite.py", code=1, LUCK="bad", ONLY="Shop")
    record("c", 2, "suite.py", code=0, LUCK="good", ONLY="Shop")
    ws.write("app.py", "1 / 0  # <b>bold</b>\n")
    crash = record("d", 0, "app.py", code=1, tag="<i>night</i>")
    record("e", 2, "app.py", code=1, tag="<i>night</i>")
    (crash / "assistant").mkdir()
    decisions = [{"decision": word, "diff": PATCH, "time": START + 600} for word in ("rejected", "accepted")]
    (crash / "assistant/decisions.jsonl").write_text("".join(json.dumps(one) + "\n" for one in decisions))
    ws.write("app.py", "1 / 0  # a comment\n")
    ws.run("fork", crash, "--edited")
    return ws


def test_tests_failures_and_fixes(kept):
    stats = kept.json("stats")
    assert [(one["name"], one["runs"], one["failed"], one["accepted"]) for one in stats["periods"]] == [
        ("2026-03-01", 2, 2, 1),
        ("2026-03-02", 1, 1, 0),
        ("2026-03-03", 2, 1, 0),
    ]
    tests = {
        one["id"].rpartition("_")[2]: (one["runs"], one["failures"], one["flaky"], one["trend"])
        for one in stats["tests"]
    }
    assert tests == {"flaky": (3, 1, True, [0, 1, 0]), "mended": (3, 1, False, [1, 0, 0])}
    crash = stats["failures"][0]
    assert crash["signature"].startswith("ZeroDivisionError") and crash["trend"] == [1, 0, 1]
    assert (crash["first_seen"], crash["last_seen"], crash["came_back"]) == (START, START + 2 * DAY, True)
    assert stats["fixes"] == {
        "proposed": 2,
        "accepted": 1,
        "rejected": 1,
        "median_seconds": 600,
        "median_lines": 2,
        "median_files": 1,
        "came_back": 1,
        "verdicts": {"same": 1},
    }
    assert replaytrace.stats(kept.root) == stats


def test_grouping_and_filters(kept):
    assert [(one["name"], one["runs"]) for one in kept.json("stats", "--by", "tag")["periods"]] == [
        ("<i>night</i>", 2),
        ("ci", 3),
    ]
    assert [one["runs"] for one in kept.json("stats", "--tag", "ci", "--since", "2026-03-02")["periods"]] == [1, 1]
    shown = kept.run("stats").stdout
    assert "·█·" in shown and "flaky" in shown and "came back" in shown


def test_a_damaged_recording_is_skipped_and_a_changed_one_is_read_again(kept, ws):
    home = shutil.copytree(kept.root / ".replaytrace", ws.root / ".replaytrace")
    assert ws.json("stats")["recordings"] == 6
    (home / "a/meta.json").write_text("{")
    (home / "b/main.log").write_bytes(b"junk" + (home / "b/main.log").read_bytes()[4:])
    (home / "checks.jsonl").write_text("[1]\n")
    shutil.rmtree(home / "d/assistant")
    stats = ws.json("stats")
    assert (stats["recordings"], stats["fixes"]["proposed"], len(stats["notices"])) == (4, 0, 3)
    assert stats["notices"][0].startswith(".replaytrace/a is skipped")


def test_no_recordings_and_mistakes(ws):
    assert "No recording matches" in ws.run("stats").stdout
    assert "not a folder of recordings" in ws.run("stats", "nowhere", code=2).stderr
    assert "stats.html" in ws.run("stats", "-o", "stats.csv", code=2).stderr


def test_golden_runs_and_contracts(ws):
    ws.write(
        "contracts.py",
        "from replaytrace import contract\n@contract('half')\ndef is_small(result):\n    return result < 3\n",
    )
    (ws.root / ".replaytrace").mkdir()
    golden = ws.record_source("def half(n):\n    return n // 2\nprint(half(4))\n")
    ws.run("check", golden, "--contracts", "contracts.py")
    ws.write("app.py", "def half(n):\n    return n\nprint(half(4))\n")
    ws.run("check", golden, "--contracts", "contracts.py", code=1)
    agents = ws.json("stats")["agents"]
    assert agents["golden"] == [{"recording": str(golden), "checks": 2, "held": 1, "last_status": "changed"}]
    assert agents["contracts"] == [{"contract": "is_small", "calls": 2, "violated": 1}]


@pytest.mark.slow
def test_an_agents_tokens_and_tools_are_those_of_its_timeline(ws):
    shutil.copytree(Path(__file__).parents[2] / "examples/travel_agent", ws.root, dirs_exist_ok=True)
    ws.python("stand_in.py", BIN / "replaytrace", "record", sys.executable, "agent.py", code=1)
    events = ws.json("timeline")["events"]
    calls = [event["model"] for event in events if event["kind"] == "model"]
    agents = ws.json("stats")["agents"]
    (model,) = agents["models"]
    assert (model["calls"], model["input_tokens"]) == (len(calls), sum(call["input_tokens"] for call in calls))
    assert {one["tool"] for one in agents["tools"]} == {e["tool"]["name"] for e in events if e["kind"] == "tool"}


def test_a_known_model_has_a_price_and_an_unknown_one_has_none():
    from replaytrace.analysis.stats.prices import cost

    assert cost("gpt-4o-mini", 1_000_000, 1_000_000) == pytest.approx(0.75)
    assert cost("a-model-of-our-own", 1, 1) is None


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 390])
def test_the_page_draws_charts_and_keeps_text_as_text(kept, browse, width):
    kept.run("stats", "--by", "tag", "-o", "stats.html", "--force")
    page = browse(kept.root / "stats.html", width)
    assert "<b>bold</b>" in page.inner_text("main") and "<i>night</i>" in page.inner_text(".labels")
    assert page.locator("b, i").count() == 0
    night, _, ci, _ = (bar.bounding_box()["height"] for bar in page.locator(".chart").first.locator("rect").all())
    assert night == pytest.approx(ci) and night > 50  # Two failures under each tag.
