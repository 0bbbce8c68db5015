"""Recording below a launcher, and replays and forks that follow into other processes."""

import sys

import pytest

from tests.conftest import Workspace

LOGIC = "def share(number):\n    free = 3 - number\n    return 12 // free\n"


def fork(ws, recording, new):
    ws.write("logic.py", LOGIC.replace("3 - number", new))
    return ws.json("fork", recording, "--edited")


def test_each_python_below_a_script_is_recorded(ws: Workspace):
    ws.write("logic.py", LOGIC)
    ws.write("first.py", "import os; print(os.environ.get('PYTHONPATH'), 'REPLAYTRACE_LAUNCH' in os.environ)")
    ws.write("second.py", "import logic\nassert logic.share(3) == 12")
    ws.write("run.sh", "#!/bin/sh\npython first.py\npython second.py || exit 7\n").chmod(0o755)
    recording = ws.run("record", "-o", "run", "env", "PYTHONPATH=lib", "./run.sh", code=7)
    assert recording.stdout == "lib False\n"
    summary = ws.json("show", "run")
    assert (summary["exit_code"], summary["processes"], summary["exception"]["process"]) == (
        7,
        ["main", "run2"],
        "run2",
    )
    replayed = ws.json("replay", "run")
    assert (replayed["identical"], replayed["processes"]) == (True, ["main", "run2"])
    forked = fork(ws, "run", "3 - number or 1")
    assert (forked["verdict"], forked["processes"]) == ("fixed", {"run2": "fixed"})
    pinned = ws.run("show", "run", "--requirements").stdout.splitlines()
    assert f"pytest=={pytest.__version__}" in pinned and not any(line.startswith("replaytrace") for line in pinned)


def test_a_launcher_that_starts_no_python(ws: Workspace):
    assert "started no Python" in ws.run("record", "-o", "run", "true", code=2).stderr
    assert not (ws.root / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize("pool", ["get_context('fork').Pool(2)", "ProcessPoolExecutor(1, get_context('spawn'))"])
def test_a_parent_gets_what_its_edited_workers_answer(ws: Workspace, pool):
    ws.write("logic.py", LOGIC)
    source = f"""
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context
        import logic
        if __name__ == "__main__":
            with {pool} as pool:
                found = list(pool.map(logic.share, range(5)))
            print(found)
            assert found[3] == 12
    """
    recording = ws.record_source(source, code=1)
    fixed = fork(ws, recording, "3 - number or 1")
    assert (fixed["verdict"], fixed["stdout"]) == ("fixed", "[4, 6, 12, 12, -12]\n")
    wrong = fork(ws, recording, "3 - number or 2")
    assert (wrong["verdict"], wrong["exception"]) == ("changed", "AssertionError")


def test_a_parent_that_cannot_be_given_the_new_answer_is_a_doubt(ws: Workspace):
    ws.write("logic.py", LOGIC)
    source = (
        "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'import logic; logic.share(3)'], check=True)"
    )
    forked = fork(ws, ws.record_source(source, code=1), "3 - number or 1")
    assert (forked["verdict"], [doubt["kind"] for doubt in forked["doubts"]]) == ("fixed", ["children"])


def test_parts_that_overlap_each_get_a_recording(ws: Workspace):
    source = """
        import asyncio, replaytrace

        async def handle(n):
            with replaytrace.record(f"r{n}"):
                await asyncio.sleep(0)
                return 10 // (n - 1)

        async def main():
            print(await asyncio.gather(handle(1), handle(2), return_exceptions=True))

        asyncio.run(main())
    """
    ws.write("app.py", source)
    assert ws.python("app.py").stdout.endswith(", 10]\n")
    assert ws.json("show", "r1", "--at", "failure")["locals"]["n"] == "1"
    assert ws.json("show", "r2")["outcome"] == "passed"


@pytest.mark.slow
def test_cells_are_named_by_notebook_and_number(ws: Workspace):
    pytest.importorskip("IPython")
    source = """
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance(user_ns={"__session__": "/home/sales.ipynb"})
        for cell in ["rate = 2", "def double(n):\\n    return n * rate", "double(4)"]:
            shell.run_cell(cell, store_history=True)
    """
    ws.write("kernel.py", source)
    ws.run(
        "record", "-o", "run", "--include", "<ipython-*", sys.executable, "kernel.py", env={"IPYTHONDIR": str(ws.base)}
    )
    shown = ws.run("show", "run", "--at", "sales.ipynb[2]:2").stdout
    assert "sales.ipynb[2]:2 in double" in shown and "sales.ipynb[3]:1" in shown
