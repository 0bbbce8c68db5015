"""A recording in format version 1 stays readable. Never record `format-1` anew to make this pass."""

import json
import shutil
from pathlib import Path

import replaytrace
from replaytrace.log.trace import Trace


def test_a_version_1_recording_opens_whole(tmp_path):
    recording = replaytrace.open(shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "run"))
    trace = Trace(recording.path)
    assert (trace.meta["format"], recording.steps, recording.exit_code, recording.complete) == (1, 19, 1, True)
    assert all(trace.state(step).stack for step in range(trace.steps))

    failure = recording.show("failure")
    assert trace.source(failure["file"])[failure["line"] - 1].strip() == "stock[name] -= 1"
    assert failure["raised"] == "KeyError('jam')"
    assert failure["locals"] == {
        "cart": "Cart(items=['tea', 'jam'], total=6.5)",
        "stock": "{'tea': 0}",
        "big": str(2**100),
        "name": "'jam'",
        "price": "4",
    }
    assert [change.value for change in recording.history("self.total", replay=False)] == ["0.0", "2.5", "6.5"]
    assert [call.arguments["name"].text for call in trace.calls(function="Cart.add")] == ["'tea'", "'jam'"]
    assert [input.name for input in trace.inputs("clock")] == ["clock.time"]
    assert recording.sql("select text from output where stream = 'stdout'").rows == [["open\n"]]
    assert recording.sql("select type from exceptions where not handled").rows == [["KeyError"]]
    assert recording.sql("select count(*) from changes where name = 'stock'").rows == [[2]]
    assert trace.problems == []


def test_its_views_keep_their_rows(tmp_path):
    recording = replaytrace.open(shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "run"))
    for view, (columns, *rows) in json.loads(Path(__file__).with_name("format-1.views.json").read_text()).items():
        assert recording.sql(f"select {', '.join(columns)} from {view}").rows == rows
