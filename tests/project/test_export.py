"""The five formats of `replaytrace export`."""

import json
import shutil
import stat
import zipfile
from collections.abc import Callable
from pathlib import Path

import duckdb
import pytest

from replaytrace.errors import ReplaytraceError
from replaytrace.log import bundle
from tests.conftest import Workspace

SECRET = "sk-live-7Hq2mZx9Lw4Rt8Vb"
APP = """
    import asyncio, collections, datetime, enum, os, random
    from decimal import Decimal

    class Size(enum.Enum):
        SMALL = 1

    Line = collections.namedtuple("Line", "name price")

    class Cart:
        def __init__(self, lines):
            self.lines = lines
        def add(self, line, *, size):
            self.lines.append(line)
        @property
        def total(self):
            return sum(line.price for line in self.lines)
        @classmethod
        def merged(cls, left, right, *more, **options):
            return cls(left + right) if left is right else None

    def login(key, note):
        return len(key)

    def parse(text):
        return int(text)

    async def later(day, numbers):
        return day + datetime.timedelta(1), {"mean": float("nan"), "set": set(numbers)}

    def lines():
        yield from (Line("tea", Decimal(n)) for n in range(100))

    def share(amount, people):
        return amount / people

    if __name__ == "__main__":
        cart = Cart(list(lines()))
        cart.add(Line("é\\udc80", Decimal("0.5")), size=Size.SMALL)
        Cart.merged(cart.lines, cart.lines, 1, flag=True)
        login(os.environ["SHOP_API_KEY"], "<b>; end\\n%% #1")
        for text in "1", "2", "3", "4", "5", "x":
            try:
                parse(text)
            except ValueError:
                pass
        asyncio.run(later(datetime.date(2024, 2, 28), range(3)))
        print(random.random())
        share(cart.total, 0)
"""


@pytest.fixture(scope="module")
def recording(make_ws: Callable[[], Workspace]) -> Path:
    return make_ws().record_source(APP, env={"SHOP_API_KEY": SECRET}, code=1)


@pytest.fixture(autouse=True)
def _private_cache(ws: Workspace, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("XDG_CACHE_HOME", ws.env["XDG_CACHE_HOME"])


def pytest_of(ws: Workspace, *arguments: str, code: int) -> str:
    return ws.python("-m", "pytest", "-q", *arguments, code=code, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}).stdout


def test_every_command_opens_a_bundle(ws: Workspace, recording: Path) -> None:
    assert "secrets" in ws.run("export", recording, "--format", "bundle", "-o", "my run").stderr
    assert stat.S_IMODE((ws.root / "my run").stat().st_mode) == 0o600
    assert ws.json("show", "my run")["steps"] == ws.json("show", recording)["steps"]
    assert ws.json("replay", "my run")["identical"]
    assert ws.json("sql", "my run", "select count(*) from calls where function = 'parse'")["rows"] == [[6]]
    assert ws.json("fork", "my run", "--at", "share", "--set", "people=2")["verdict"] == "fixed"
    assert "--force" in ws.run("export", recording, "--format", "bundle", "-o", "my run", code=2).stderr


@pytest.mark.parametrize("name", ["../escaped", "/escaped", "blobs/../../escaped", "trace.duckdb", "main.log\n"])
def test_bundle_with_a_foreign_name_is_refused(tmp_path: Path, name: str) -> None:
    with zipfile.ZipFile(tmp_path / "bad.rtz", "w") as archive:
        archive.writestr("meta.json", "{}")
        archive.writestr(name, "x")
    with pytest.raises(ReplaytraceError, match="no part of a recording"):
        bundle.open_bundle(tmp_path / "bad.rtz")
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.slow
def test_bundle_that_explodes_is_refused_but_ours_never_do(tmp_path: Path) -> None:
    folder = tmp_path / "run"
    folder.mkdir()
    (folder / "meta.json").write_text("{}")
    with open(folder / "main.log", "wb") as zeros:
        zeros.truncate(100 << 20)
    (folder / "main.1.log").symlink_to(__file__)
    with zipfile.ZipFile(tmp_path / "bomb.rtz", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in "meta.json", "main.log":
            archive.write(folder / name, name)
    with pytest.raises(ReplaytraceError, match="times its size"):
        bundle.open_bundle(tmp_path / "bomb.rtz")
    bundle.write_bundle(folder, tmp_path / "ours.rtz")
    unpacked = Path(bundle.open_bundle(tmp_path / "ours.rtz"))
    assert {path.name: path.stat().st_size for path in unpacked.glob("*.log")} == {"main.log": 100 << 20}


def test_damaged_bundle_is_refused(ws: Workspace, recording: Path) -> None:
    ws.run("export", recording, "-o", "run.rtz")
    whole = (ws.root / "run.rtz").read_bytes()
    for damaged in whole[: len(whole) // 2], whole[:200] + bytes(50) + whole[250:], b"just text":
        ws.write("run.rtz", damaged)
        assert "Traceback" not in ws.run("show", "run.rtz", code=2).stderr


def test_parquet_has_the_sql_views(ws: Workspace, recording: Path) -> None:
    ws.run("export", recording, "--format", "parquet", "-o", "it's here")
    for view in "steps", "changes", "calls", "exceptions", "inputs", "output":
        table = duckdb.read_parquet(str(ws.root / "it's here" / f"{view}.parquet"))
        queried = ws.json("sql", recording, f"select count(*) over (), * from {view} limit 1")
        assert (len(table), table.columns) == (queried["rows"][0][0], queried["columns"][1:])


def test_perfetto_slices_nest(ws: Workspace, recording: Path) -> None:
    ws.run("export", recording, "--format", "perfetto", "-o", "trace")
    text = (ws.root / "trace").read_text()
    events = json.loads(text)["traceEvents"]
    assert SECRET not in text
    ends: list[float] = []
    for event in (event for event in events if event["ph"] == "X"):
        ends = [end for end in ends if end > event["ts"]]
        assert all(event["ts"] + event["dur"] <= end for end in ends)
        ends.append(event["ts"] + event["dur"])
    assert [event["args"]["argument text"] for event in events if event["name"] == "parse"][-1] == "'x'"
    assert [event["ph"] for event in events if event["name"] == "later"] == ["b", "e"]
    instants = [event["ts"] for event in events if event["ph"] == "i"]
    assert len(set(instants)) == len(instants)
    assert {"exception", "input", "output"} <= {event.get("cat") for event in events}


def test_mermaid_folds_repeats_and_keeps_the_failure(ws: Workspace, recording: Path) -> None:
    ws.run("export", recording, "-o", "calls.mmd")
    text = (ws.root / "calls.mmd").read_text()
    assert text.startswith("sequenceDiagram\n")
    assert text.count("parse(text=") == 3
    assert "3 more of parse" in text
    assert SECRET not in text
    assert "#60;b#62;#59; end" in text
    ws.run("export", recording, "-o", "calls.mmd", "--limit", 1, "--force")
    assert "people=0" in (ws.root / "calls.mmd").read_text()


def test_a_class_body_is_not_drawn_as_a_call(ws: Workspace) -> None:
    recording = ws.record_source("class Cart:\n    def total(self):\n        return 3\nCart().total()\n")
    ws.run("export", recording, "-o", "calls.mmd")
    arrows = [line.strip() for line in (ws.root / "calls.mmd").read_text().splitlines() if ">>" in line]
    assert arrows == ["P0->>+P1: run", "P1->>+P2: total()", "P2-->>-P1: 3", "P1-->>-P0: done"]


def test_tasks_are_drawn_in_the_order_of_time(ws: Workspace) -> None:
    source = """
        import asyncio
        async def fetch(n):
            await asyncio.sleep(0)
            return n
        async def main():
            return await asyncio.gather(fetch(1), fetch(2))
        asyncio.run(main())
    """
    ws.run("export", ws.record_source(source), "-o", "calls.mmd")
    labels = [line.partition(": ")[2] for line in (ws.root / "calls.mmd").read_text().splitlines() if ">>" in line]
    assert labels == ["run", "main()", "fetch(n=1)", "fetch(n=2)", "1", "2", "[1, 2]", "done"]


def test_a_result_from_a_failed_run_comes_with_a_warning(ws: Workspace, recording: Path) -> None:
    assert "in a run that failed" in ws.run("export", recording, "--at", "parse", "-o", "test_parse.py").stderr


@pytest.mark.slow
def test_pytest_from_calls(ws: Workspace, recording: Path) -> None:
    ws.write("app.py", APP)
    moments = ["Cart.add", "Cart.total", "Cart.merged", "parse@last", "later", "failure"]
    for number, moment in enumerate(moments):
        ws.run("export", recording, "--format", "pytest", "--at", moment, "-o", f"tests/test_{number}.py")
    assert "FAILED tests/test_5.py::test_share" in (report := pytest_of(ws, code=1))
    assert "1 failed, 5 passed" in report

    source = APP.replace("amount / people", "amount / (people or 1)")
    for right, wrong in [
        ("lines.append(line)", "lines.insert(50, line)"),
        ("in self.lines)", "in self.lines[:90])"),
        ("left + right", "left"),
        ("int(text)", "0"),
        ("timedelta(1)", "timedelta(2)"),
    ]:
        source = source.replace(right, wrong)
    ws.write("app.py", source)
    assert "5 failed, 1 passed" in pytest_of(ws, code=1)


def test_pytest_warns_and_refuses(ws: Workspace, recording: Path) -> None:
    assert "secret" in ws.run("export", recording, "--at", "login", "-o", "test_login.py").stderr
    assert "generator" in ws.run("export", recording, "--at", "lines", "-o", "test_lines.py", code=2).stderr
    assert not (ws.root / "test_lines.py").exists()


@pytest.mark.slow
def test_pytest_from_a_failed_run_passes_once_it_is_fixed(ws: Workspace, recording: Path) -> None:
    ws.write("app.py", APP)
    ws.run("export", recording, "--format", "pytest", "-o", "tests/test_crash.py")
    assert "1 failed" in pytest_of(ws, code=1)
    ws.write("app.py", APP.replace("amount / people", "amount / (people or 1)"))
    moved = shutil.move(ws.root, ws.base / "another checkout")
    ws.root = Path(moved)
    assert "1 passed" in pytest_of(ws, code=0)
