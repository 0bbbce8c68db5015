"""`replaytrace check`: a refactoring passes, and each kind of changed behaviour fails."""

import json
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.conftest import BIN, Workspace

APP = """\
import json, os, random, sys, time, urllib.request

def total(prices):
    result = 0
    for price in prices:
        result += price
    return result

def main():
    with open("prices.json") as file:
        amount = total(json.load(file))
    request = urllib.request.Request(os.environ["URL"] + "/charge", data=f"amount={amount}".encode())
    with urllib.request.urlopen(request) as reply:
        receipt = reply.read().decode()
    with open("ledger.txt", "w") as ledger:
        ledger.write(f"paid {amount}\\n")
    print("receipt", receipt, random.random(), time.time())
    print("key", os.environ["SHOP_API_KEY"], "took 1.5 s")
    sys.exit(0)

main()
"""
SECRET = "sk-live-7Hq2mZx9Lw4Rt8Vb"


class Payments(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"R-17")

    def log_message(self, *arguments: object) -> None:
        pass


@pytest.fixture(scope="module")
def golden(make_ws: Callable[[], Workspace]) -> Path:
    """Made in a checkout that is gone, against a server that is gone."""
    ws = make_ws()
    ws.write("prices.json", "[3, 4]")
    with HTTPServer(("127.0.0.1", 0), Payments) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        recording = ws.record_source(APP, env={"URL": f"http://127.0.0.1:{server.server_port}", "SHOP_API_KEY": SECRET})
        server.shutdown()
    shutil.rmtree(ws.root)
    return recording


def test_unchanged_sources_hold_in_another_checkout(ws: Workspace, golden: Path) -> None:
    ws.write("app.py", APP)
    (result,) = ws.json("check", golden)["results"]
    assert (result["status"], result["edited"]) == ("held", [])
    assert [path.name for path in ws.root.iterdir()] == ["app.py"]


def test_refactoring_into_a_new_module_holds(ws: Workspace, golden: Path) -> None:
    ws.write("money/__init__.py", "")
    ws.write("money/sums.py", "def total(prices):\r\n    return sum(prices)\r\n".encode("utf-8-sig"))
    source = APP[: APP.index("def total")] + "from money.sums import total\n" + APP[APP.index("def main") :]
    ws.write(
        "app.py", source.replace('ledger.write(f"paid {amount}\\n")', 'print("paid", amount, file=ledger, flush=True)')
    )
    (result,) = ws.json("check", golden)["results"]
    assert (result["status"], result["edited"]) == ("held", ["app.py", "money/__init__.py", "money/sums.py"])


@pytest.mark.parametrize(
    ("old", "new", "what", "line", "shown"),
    [
        ('"receipt"', '"bill"', "line 1 of stdout", 17, "bill R-17"),
        ("1.5 s", "2.5 s", "line 2 of stdout", 18, "2.5 s"),
        ("sys.exit(0)", "sys.exit(3)", "the exit code", None, "3"),
        ("result += price", "result *= price", "request 1", 13, "amount=0"),
        ("/charge", "/refund", "request 1", 13, "/refund"),
        ("paid {", "owed {", "line 1 written to ledger.txt", None, "owed 7"),
        ("sys.exit(0)", "os.remove('prices.json')", "change 1 to prices.json", 19, "unlink"),
        ("sys.exit(0)", "{}['key']", "the exception", 19, "KeyError"),
    ],
)
def test_changed_behaviour_fails(
    ws: Workspace, golden: Path, old: str, new: str, what: str, line: int | None, shown: str
) -> None:
    ws.write("app.py", APP.replace(old, new))
    done = ws.json("check", golden, "--junit", "out/report.xml", code=1)
    (result,) = done["results"]
    divergence = result["first_divergence"]
    assert (result["status"], divergence["what"]) == ("changed", what)
    assert shown in divergence["today"]
    assert line in (None, divergence["line"])
    (failure,) = ElementTree.parse(ws.root / "out/report.xml").iter("failure")
    assert shown in (failure.text or "")
    assert SECRET not in f"{done}{failure.text}"
    assert (Path(result["fork"]) / "meta.json").exists()


def test_input_that_was_not_recorded_is_inconclusive(ws: Workspace, golden: Path) -> None:
    ws.write("app.py", APP.replace("prices.json", "/srv/other.json"))
    assert "inconclusive" in ws.run("check", golden, code=1).stdout


@pytest.mark.slow
@pytest.mark.parametrize("form", ["folder", "bundle"])
def test_update_accepts_a_change(ws: Workspace, golden: Path, form: str) -> None:
    kept = ws.root / "golden é" / ("run" if form == "folder" else "run.rtz")
    if form == "folder":
        shutil.copytree(golden, kept)
    else:
        ws.run("export", golden, "-o", kept)
    ws.write("app.py", APP.replace('"receipt"', '"bill"'))
    assert "--update" in ws.run("check", "golden é", code=1).stdout
    assert ws.json("check", "golden é", "--update")["results"][0]["status"] == "updated"
    assert ws.json("check", "golden é")["results"][0]["status"] == "held"
    assert ws.run("replay", kept).stdout.startswith("bill R-17")
    ws.write("app.py", APP)
    assert ws.json("check", kept, code=1)["results"][0]["first_divergence"]["today"].startswith("receipt")


def test_missing_sources_are_never_taken_as_unchanged(ws: Workspace, golden: Path) -> None:
    (result,) = ws.json("check", golden, code=1)["results"]
    assert result["status"] == "error"
    assert "--root" in result["message"]
    ws.write("deep/er/app.py", APP)
    ws.run("check", golden, "--root", "deep/er")


def test_deleted_module_fails(ws: Workspace) -> None:
    helper = ws.write("helper.py", "NAME = 'x'\n")
    recording = ws.record_source("import helper\nprint(helper.NAME)\n")
    helper.unlink()
    assert "ModuleNotFoundError" in ws.run("check", recording, code=1).stdout


def test_moved_traceback_holds(ws: Workspace) -> None:
    recording = ws.record_source("import warnings\nwarnings.warn('old')\nprint(1 / 0)\n", code=1)
    ws.write(
        "app.py", "import warnings\n\ndef ratio(n):\n    warnings.warn( 'old')\n    return n / 0\nprint(ratio(1))\n"
    )
    ws.run("check", recording)


def test_change_in_a_child_process_fails(ws: Workspace) -> None:
    ws.write("child.py", "print('from the child')\n")
    recording = ws.record_source("import subprocess, sys\nsubprocess.run([sys.executable, 'child.py'])\n")
    ws.run("check", recording)
    ws.write("child.py", "print('changed')\n")
    assert ws.json("check", recording, code=1)["results"][0]["first_divergence"]["process"] == "main.1"


@pytest.mark.slow
def test_pytest_run_is_judged_by_its_outcomes(ws: Workspace) -> None:
    ws.write("cart.py", "def total(prices):\n    return sum(prices)\n")
    ws.write("test_cart.py", "from cart import total\ndef test_total():\n    assert total([1, 2]) == 3\n")
    recording = ws.record("-m", "pytest", "-q", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    ws.write("cart.py", "import math\n\ndef total(prices):\n    return int(math.fsum(prices))\n")
    ws.run("check", recording)
    ws.write("cart.py", "def total(prices):\n    return max(prices)\n")
    assert "test_cart.py::test_total" in ws.run("check", recording, code=1).stdout


@pytest.fixture
def cluster(ws: Workspace) -> Iterator[str]:
    pytest.importorskip("distributed")
    address = ws.base / "scheduler.json"
    common = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        address,
    ]
    commands = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * 2]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    started = [
        subprocess.Popen([BIN / "dask", *words, *common], cwd=ws.base, env=ws.env, **quiet) for words in commands
    ]
    try:
        deadline = time.monotonic() + 120
        while not (address.exists() and address.read_text().rstrip().endswith("}")):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        yield json.loads(address.read_text())["address"]
    finally:
        for process in started:
            process.kill()
            process.wait()


@pytest.mark.slow
def test_many_recordings_here_and_on_a_cluster(ws: Workspace, cluster: str) -> None:
    ws.write("app.py", "import sys\nprint(int(sys.argv[1]) % 2)\n")
    for number in range(4):
        ws.run("record", "-o", f"golden/{number}", "app.py", number)
    ws.write("app.py", "import sys\nprint(int(sys.argv[1]) % 3)\n")
    for flags in [], ["--scheduler", cluster]:
        results = ws.json("check", "golden", *flags, code=1)["results"]
        assert [result["status"] for result in results] == ["held", "held", "changed", "changed"]
