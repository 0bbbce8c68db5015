"""Many forks from one replay."""

import shlex
import threading
from collections.abc import Callable

import pytest

from replaytrace.engine.changes import Flip, Patch, Return, Set
from replaytrace.engine.sweep import sweep
from tests.conftest import Workspace
from tests.forks.helpers import Program

SOURCE = """
    import random

    def spin(n):
        while n != 0:  # spin
            n -= 1
        return n

    print("before", flush=True)
    token, limit = random.random(), 3
    with open("log.txt", "a+") as log:
        log.write(str(limit))  # choose
        log.seek(0)
        print(log.read(), spin(limit), token, random.random())
    assert limit in (5, 6)
"""


@pytest.fixture(scope="module")
def program(make_ws: Callable[[], Workspace]) -> Program:
    return Program(make_ws(), SOURCE, code=1)


def test_the_table_and_the_command_that_keeps_one(program: Program) -> None:
    words = ("fork", program.path, "--at", program.at("choose"), "--sweep", "limit=range(-1, 8)", "--max-steps", 5000)
    forks = program.ws.json(*words)["forks"]
    expected = ["inconclusive", "changed", "changed", "changed", "same", "changed", "fixed", "fixed", "changed"]
    assert [fork["verdict"] for fork in forks] == expected
    assert forks[6]["stdout"].startswith("before\n5 0 ")
    kept = program.ws.json(*shlex.split(forks[6]["command"])[1:])
    assert (kept["verdict"], kept["stdout"]) == ("fixed", forks[6]["stdout"])
    assert "9 forks: 1 inconclusive, 5 changed, 1 same, 2 fixed" in program.ws.run(*words).stdout


@pytest.mark.slow
def test_experiments_of_different_kinds_and_moments(program: Program) -> None:
    experiments = [
        [Flip(program.at("spin", 2))],
        [Set(program.at("choose"), "limit=nothing")],
        [Return("spin", "9")],
        [Patch.read(program.patch("(), 3", "(), 6"))],
        [Set("nowhere", "limit=1")],
        [Set(program.at("choose"), "limit=5")],
    ]
    seen = []
    trials = sweep(program.trace, experiments, progress=lambda done, total: seen.append((done, total)))
    shown = [trial.outcome and trial.outcome.stdout.split()[1:3] for trial in trials]
    assert shown == [["3", "2"], None, ["3", "9"], ["6", "0"], None, ["5", "0"]]
    assert "NameError" in trials[1].reason
    assert seen[-1] == (6, 6)


def test_a_budget_returns_what_is_done(program: Program) -> None:
    stuck = [Set(program.at("choose"), "limit=any(iter(int, 1))")]
    trials = sweep(program.trace, [stuck, stuck, stuck], budget=1, workers=1)
    assert [trial.verdict for trial in trials] == ["inconclusive"] * 3
    cancel = threading.Event()
    cancel.set()
    assert sweep(program.trace, [stuck], cancel=cancel)[0].outcome is None


def test_a_moment_among_threads_is_replayed_for_each_fork(ws: Workspace) -> None:
    source = """
        import threading
        def work(n):
            print(n + 1)  # work
        thread = threading.Thread(target=work, args=(1,))
        thread.start()
        thread.join()
        print("joined")
    """
    program = Program(ws, source)
    trials = program.recording.sweep(program.at("work"), "n=[1, 5]")
    assert [(trial.verdict, trial.outcome and trial.outcome.stdout) for trial in trials] == [
        ("same", "2\njoined\n"),
        ("changed", "6\njoined\n"),
    ]


@pytest.mark.slow
def test_on_a_dask_cluster(program: Program) -> None:
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options, local_directory=str(program.ws.base)) as cluster:
        words = ("--at", program.at("choose"), "--sweep", "limit=range(2, 8)", "--scheduler", cluster.scheduler_address)
        forks = program.ws.json("fork", program.path, *words)["forks"]
    assert [fork["verdict"] for fork in forks] == ["changed", "same", "changed", "fixed", "fixed", "changed"]
