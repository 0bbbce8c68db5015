import json
import os
from pathlib import Path

import pytest

from tests.conftest import Workspace
from tests.files.helpers import clear, fork


def size_of(recording: Path) -> int:
    return sum(path.stat().st_size for path in recording.rglob("*") if path.is_file())


def input_id(ws: Workspace, recording: Path, text: str) -> int:
    rows = ws.json("sql", recording, "select id, kind, summary from inputs order by id")["rows"]
    return next(row[0] for row in rows if text in json.dumps(row))


def test_a_path_that_the_parent_never_touched_is_inconclusive_unless_live(ws: Workspace) -> None:
    ws.write("a.txt", "from a")
    ws.write("other/b.txt", "from b")
    recording = ws.record_source('name = "a.txt"\nprint(open(name).read())\nopen("new.txt", "w").close()\n')
    (ws.root / "new.txt").unlink()
    change = ("--at", "app.py:2", "--set", "name='other/b.txt'")
    blind = fork(ws, recording, *change)
    assert blind["verdict"] == "inconclusive"
    assert "other/b.txt" in blind["reason"]
    assert fork(ws, recording, *change, "--live")["stdout"] == "from b\n"
    assert not (ws.root / "new.txt").exists()


def test_the_content_of_a_file_and_of_stdin_can_be_edited(ws: Workspace) -> None:
    ws.write("settings.txt", "x" * 5000)
    source = 'import sys\nprint(len(open("settings.txt").read()), sys.stdin.read().split())\n'
    recording = ws.record_source(source, stdin="one two")
    clear(ws)
    longer = fork(ws, recording, "--input", f"{input_id(ws, recording, 'settings.txt')}='y' * 70000")
    assert longer["stdout"] == "70000 ['one', 'two']\n"
    assert ws.run("replay", longer["recording"]).stdout == longer["stdout"]
    typed = fork(ws, recording, "--input", f"{input_id(ws, recording, 'one two')}='1 2 3'")
    assert typed["stdout"] == "5000 ['1', '2', '3']\n"


def test_a_huge_file_barely_read_makes_a_small_recording(ws: Workspace) -> None:
    with (ws.root / "huge.bin").open("wb") as file:
        file.truncate(1 << 30)
        for offset in (0, 1 << 29):
            file.seek(offset)
            file.write(os.urandom(1 << 20))
    recording = ws.record_source(
        """
        import mmap
        place = 1 << 29
        with open("huge.bin", "rb") as file:
            print(file.read(8))
            view = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            print(view[place : place + 8], len(view))
        """
    )
    assert size_of(recording) < 8 << 20
    clear(ws)
    assert ws.json("replay", recording)["identical"]
    elsewhere = fork(ws, recording, "--at", "app.py:3", "--set", "place=1 << 28")
    assert elsewhere["verdict"] == "inconclusive"
    assert "mapped file" in elsewhere["reason"]


def test_a_file_that_is_read_is_stored_once(ws: Workspace) -> None:
    ws.write("noise.bin", os.urandom(500_000))
    recording = ws.record_source('for _ in range(5):\n    with open("noise.bin", "rb") as f: print(len(f.read()))\n')
    assert size_of(recording) < 600_000


def test_a_child_that_is_asked_something_else_is_inconclusive(ws: Workspace) -> None:
    recording = ws.record_source(
        """
        import subprocess
        typed, written, flag = "a", "b", "-n"
        with open("note.txt", "w") as note: note.write(written)
        print(subprocess.run(["cat", flag, "-", "note.txt"], input=typed, text=True, capture_output=True).stdout)
        """
    )
    for change in ("typed='c'", "typed=''", "written='c'", "flag='-E'"):
        forked = fork(ws, recording, "--at", "app.py:3", "--set", change)
        assert forked["verdict"] == "inconclusive", change
        assert "cat" in forked["reason"]
    assert fork(ws, recording, "--at", "app.py:3", "--set", "flag='-E'", "--live")["stdout"] == "ab\n"


def test_a_child_that_inherits_another_environment_is_inconclusive(ws: Workspace) -> None:
    recording = ws.record_source(
        """
        import os, subprocess
        level, other, unused = "1", "1", 0
        os.environ["LEVEL"] = level
        subprocess.run(["sh", "-c", "echo $LEVEL"])
        os.environ["LEVEL"] = other
        os.system("echo $LEVEL")
        """
    )
    for change in ("level='2'", "other='2'"):
        forked = fork(ws, recording, "--at", "app.py:3", "--set", change)
        assert forked["verdict"] == "inconclusive", change
        assert "other environment variables" in forked["reason"]
    assert fork(ws, recording, "--at", "app.py:3", "--set", "unused=1")["verdict"] == "same"


def test_a_named_pipe_that_is_told_something_else_is_inconclusive(ws: Workspace) -> None:
    recording = ws.record_source(
        """
        import os
        word, name = b"a", "a"
        os.path.exists(name)
        os.mkfifo("queue")
        fd = os.open("queue", os.O_RDWR)
        os.write(fd, word)
        print(os.read(fd, 1), name)
        """
    )
    assert fork(ws, recording, "--at", "app.py:3", "--set", "name='b'")["stdout"] == "b'a' b\n"
    forked = fork(ws, recording, "--at", "app.py:3", "--set", "word=b'b'")
    assert forked["verdict"] == "inconclusive"
    assert "queue" in forked["reason"]


def test_a_program_reads_its_files_although_they_cannot_be_stored(ws: Workspace) -> None:
    ws.write("small", b"s" * 30_000)
    ws.write("other", b"o" * 30_000)
    ws.write("large", b"l" * 3_000_000)
    recording = ws.new_path()
    ws.write(
        "app.py",
        f"""
        import os
        os.rename("{recording}/blobs", "{recording}/away")
        files = [open(name, "rb") for name in ("small", "other", "large")]
        print([len(file.read()) for file in files])
        os.rename("{recording}/away", "{recording}/blobs")
        """,
    )
    assert ws.run("record", "-q", "-o", recording, "python", "app.py").stdout == "[30000, 30000, 3000000]\n"


def test_a_database_that_cannot_be_rebuilt_is_inconclusive(ws: Workspace) -> None:
    recording = ws.record_source(
        """
        import sqlite3
        db = sqlite3.connect("dice.db")
        db.execute("create table rolls as select random() roll")
        first, query = db.execute("select roll from rolls").fetchall(), "select 1"
        print(db.execute(query).fetchall())
        """
    )
    assert ws.json("replay", recording)["identical"]
    forked = fork(ws, recording, "--at", "app.py:5", "--set", "query='select roll + 1 from rolls'")
    assert forked["verdict"] == "inconclusive"
    assert "random()" in forked["reason"]


@pytest.mark.slow
def test_a_pytest_run_replays_and_goes_on_after_a_patch(ws: Workspace) -> None:
    ws.write("shop.py", "def total(prices):\n    return sum(prices) + 1\n")
    ws.write(
        "test_shop.py",
        """
        import os, subprocess
        from shop import total

        def test_total(tmp_path, capfd, cache):
            (tmp_path / "bill").write_text(str(total([1, 2])))
            print("billed")
            cache.set("shop/last", total([]))
            assert capfd.readouterr().out == "billed\\n"
            assert (tmp_path / "bill").read_text() == "3"

        def test_elsewhere(tmp_path, monkeypatch, capfd):
            monkeypatch.chdir(tmp_path)
            monkeypatch.setenv("SHOP", "open")
            os.mkdir("stock")
            subprocess.run(["echo", "counted"])
            assert os.listdir() == ["stock"] and capfd.readouterr().out == "counted\\n"
            assert total([5]) > 4
        """,
    )
    ws.env.pop("PYTHONDONTWRITEBYTECODE", None)
    arguments = ("-m", "pytest", "-q", f"--basetemp={ws.new_path()}")
    # The second run finds the caches that the first one wrote.
    recordings = [ws.record(*arguments, code=1) for _ in range(2)]
    mend = ws.base / "mend.patch"
    mend.write_text("--- a/shop.py\n+++ b/shop.py\n@@ -2 +2 @@\n-    return sum(prices) + 1\n+    return sum(prices)\n")
    spoil = ws.base / "spoil.patch"
    spoil.write_text(
        "--- a/test_shop.py\n+++ b/test_shop.py\n@@ -17 +17 @@\n"
        "-    assert total([5]) > 4\n+    assert total([5]) > 9\n"
    )
    clear(ws)
    for recording in recordings:
        assert ws.json("replay", recording)["identical"]
        mended = fork(ws, recording, "--patch", str(mend))
        assert (mended["verdict"], mended["exit_code"]) == ("fixed", 0), mended
    spoiled = fork(ws, recordings[1], "--patch", str(spoil))
    assert "2 failed" in spoiled["stdout"], spoiled
    assert "assert total([5]) > 9" in spoiled["stdout"]
    assert ws.json("replay", spoiled["recording"])["identical"]


LINKED = """
    import os

    def save(text):
        with open("releases/1/conf", "w") as file:
            file.write(text)

    {before}
    save("new")
    print(open("current/conf").read(), open("hard").read())
"""


@pytest.mark.parametrize("before", ["", 'open("current/conf").read(), open("hard").read()'])
def test_a_fork_reads_by_one_path_what_it_wrote_by_another(ws, before):
    source = LINKED.format(before=before)
    os.link(ws.write("releases/1/conf", "old"), ws.root / "hard")
    os.symlink("releases/1", ws.root / "current")
    recording = ws.record_source(source)

    def fork(new):
        ws.write("app.py", source.replace('save("new")', new))
        forked = ws.json("fork", recording, "--edited")
        return forked["verdict"] == "inconclusive" or forked["stdout"]

    assert fork('save("newer")') == "newer newer\n"
    assert fork("pass") == ("old old\n" if before else True)
    assert fork('os.remove("releases/1/conf")') is True
