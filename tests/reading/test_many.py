"""Many recordings: `list`, its filters and groups, `sql` across them, and `clean`."""

import shutil
import time

import pytest

from replaytrace.errors import ReplaytraceError
from replaytrace.log import places
from replaytrace.log.meta import read_meta, write_meta

PROGRAM = """
import sys

def look_up(key):
    return {"tea": 1}[key]

def parse(text):
    return int(text)

(look_up if sys.argv[1] == "key" else parse)(sys.argv[2])
"""
RUNS = {"old": ("key", "jam", 1), "number": ("int", "x", 1), "good": ("key", "tea", 0), "new": ("key", "egg", 1)}


@pytest.fixture(scope="module")
def many(make_ws):
    ws = make_ws()
    ws.write("app.py", PROGRAM)
    for age, (name, (*arguments, code)) in zip((30, 3, 2, 0), RUNS.items(), strict=True):
        path = ws.root / ".replaytrace" / name
        ws.run("record", "-q", "-o", path, "app.py", *arguments, code=code)
        write_meta(path, read_meta(path) | {"created": time.time() - age * 86400 - 60, "tags": [arguments[0]]})
    return ws


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ("", "new good number old"),
        ("--outcome failed --since 7d", "new number"),
        ("--until 7d", "old"),
        ("--exception KeyError", "new old"),
        ("--function parse", "number"),
        ("--tag key --outcome passed", "good"),
        ("--tool search", ""),
    ],
)
def test_filters(many, options, names):
    assert [entry["name"] for entry in many.json("list", *options.split())["recordings"]] == names.split()


def test_groups_rank_failures_by_frequency_whatever_their_messages(many):
    assert [(group["count"], group["signature"]) for group in many.json("list", "--group")["groups"]] == [
        (2, 'KeyError in look_up (app.py): return {"tea": 1}[key]'),
        (1, "ValueError in parse (app.py): return int(text)"),
    ]


def test_sql_spans_recordings(many):
    sql = (
        "select recording, value, outcome from changes join recordings using (recording) where name = 'key' order by 1"
    )
    wanted = [["good", "'tea'", "passed"], ["new", "'egg'", "failed"], ["old", "'jam'", "failed"]]
    assert many.json("sql", "--all", sql)["rows"] == wanted
    assert many.json("sql", "good", ".replaytrace/new", sql)["rows"] == wanted[:2]


def test_forks_stand_below_their_parent_and_are_never_last(many, ws):
    home = shutil.copytree(many.root / ".replaytrace", ws.root / ".replaytrace")
    fork = shutil.copytree(home / "good", home / "fork")
    write_meta(
        fork, read_meta(fork) | {"created": time.time(), "parent": str(home / "old"), "fork": {"verdict": "fixed"}}
    )
    *_, parent, child = ws.run("list").stdout.splitlines()
    assert parent.startswith("old") and "KeyError: 'jam'" in parent
    assert child.startswith("└ fork") and "fixed" in child
    assert ws.json("show")["recording"] == str(home / "new")


def test_clean_deletes_recordings_and_nothing_else(many, ws):
    home = shutil.copytree(many.root / ".replaytrace", ws.root / ".replaytrace")
    ws.write(".replaytrace/notes/meta.json", "{}")
    assert "--older-than" in ws.run("clean", code=2).stderr
    assert ws.json("clean", "--all", "--dry-run")["kept"] == 0
    assert ws.json("clean", "--older-than", "7d")["removed"] == [str(home / "old")]
    room = sum(entry["size"] for entry in ws.json("list")["recordings"][:2])
    assert ws.json("clean", "--max-size", room)["removed"] == [str(home / "number")]
    ws.run("clean", "--all")
    assert [path.name for path in home.iterdir()] == ["notes"]


def test_a_new_folder_is_private_and_never_replaces_other_files(many, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = places.new_folder(), places.new_folder()
    assert first != second and (tmp_path / first).stat().st_mode & 0o777 == 0o700
    assert (tmp_path / ".replaytrace" / ".gitignore").read_text() == "*\n"
    earlier = shutil.copytree(many.root / ".replaytrace" / "good", tmp_path / "earlier")
    with pytest.raises(ReplaytraceError, match="--force"):
        places.new_folder(earlier)
    assert places.new_folder(earlier, force=True) == str(earlier) and not list(earlier.iterdir())
    (earlier / "thesis.txt").write_text("the only copy")
    with pytest.raises(ReplaytraceError, match="not a recording"):
        places.new_folder(earlier, force=True)
