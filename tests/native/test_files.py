"""The files of native libraries replay without the disk, fork, and are never written for real."""

import shutil
from pathlib import Path

import pytest

from tests.conftest import Workspace

PROGRAMS = Path(__file__).parent / "programs"
slow = pytest.mark.slow


@pytest.mark.parametrize(
    "name",
    [
        "plain_libc",
        pytest.param("documents", marks=slow),
        pytest.param("duck", marks=slow),
        pytest.param("polars_frames", marks=slow),
        pytest.param("arrow_and_pandas", marks=slow),
    ],
)
def test_a_library_replays_and_forks_with_its_files_gone(ws: Workspace, name: str) -> None:
    source, data, recording = (PROGRAMS / f"{name}.py").read_text(), ws.root / "data", ws.new_path()
    data.mkdir()
    ws.python(ws.write("app.py", source), "setup")
    recorded = ws.run("record", "-o", recording, ws.root / "app.py")
    assert "total 7\n" in recorded.stdout
    assert "native code" not in recorded.stderr
    shutil.rmtree(data)
    data.mkdir()
    assert ws.run("replay", recording).stdout == recorded.stdout
    ws.write("app.py", source.replace("factor = 1", "factor = 3"))
    fork = ws.json("fork", recording, "--edited")
    assert (fork["verdict"], fork["exit_code"]) == ("changed", 0), fork["reason"] + fork["stderr"]
    assert "total 21\n" in fork["stdout"]
    assert ws.run("replay", fork["recording"]).stdout == fork["stdout"]
    assert not list(data.iterdir())


def test_a_fork_sees_what_a_child_wrote_to_a_file_that_a_library_reads(ws: Workspace) -> None:
    source = """
        import subprocess
        from lxml import etree

        for text in ("<a>longer</a>", "<a>newest</a>", ""):
            print(etree.parse("a.xml").getroot().text)
            subprocess.run(["sh", "-c", f"echo '{text}' > a.xml"])
    """
    ws.write("a.xml", "<a>old</a>")
    recording = ws.record_source(source)
    ws.write("app.py", source.replace(".text", ".text.upper()"))
    assert ws.json("fork", recording, "--edited")["stdout"] == "OLD\nLONGER\nNEWEST\n"


@slow
def test_a_fix_is_tried_over_other_luck_while_a_library_has_threads(ws: Workspace) -> None:
    source = """
        import random
        import duckdb

        with duckdb.connect(config={"threads": 4}) as database:
            total = database.sql(f"select sum(range) from range(4) where range < {5 + random.random()}").fetchall()
        assert total == [(10,)]
    """
    recording = ws.record_source(source, code=1)
    ws.write("app.py", source.replace("range(4)", "range(5)"))
    fork = ws.json("fork", recording, "--edited")
    assert (fork["verdict"], fork["doubts"], fork["trials"]["failed"]) == ("fixed", [], 0), fork["reason"]
