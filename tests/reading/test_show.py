"""`show`, the output of a run, and what every command shares."""

import subprocess

import pytest

import replaytrace
from replaytrace.log.model import Annotation, Input
from replaytrace.log.output import read_output
from replaytrace.log.trace import Trace
from tests.conftest import BIN

PROGRAM = """
import heapq, sys

def average(prices, label):
    total = sum(prices)
    return total / len(prices)

def main():
    print("first")
    queue, long = [3], list(range(40))
    box = {"queue": queue}
    heapq.heappush(queue, 1)
    queue.append(9)  # mid-block
    print("warning", file=sys.stderr)
    print("second")
    average([], "[bold]x[/] \\x1b[31m")

main()
"""


@pytest.fixture(scope="module")
def failed(make_ws):
    ws = make_ws()
    return ws, ws.record_source(PROGRAM, code=1)


def test_summary(failed):
    ws, path = failed
    shown = ws.json("show", path)
    assert (shown["exit_code"], shown["complete"], shown["steps"]) == (1, True, Trace(path).steps)
    assert (shown["exception"]["type"], shown["exception"]["line"]) == ("ZeroDivisionError", 5)
    assert shown == replaytrace.open(path).show()
    assert not (path / "trace.duckdb").exists()


def test_the_summary_puts_values_beside_the_source_and_escapes_them(failed):
    ws, path = failed
    text = ws.run("show", path).stdout
    (current,) = (line for line in text.splitlines() if line.startswith("→"))
    assert "return total / len(prices)" in current and "total = 0, prices = []" in current
    assert "ZeroDivisionError: division by zero" in text and "second" in text
    assert "'[bold]x[/] \\x1b[31m'" in text and "\x1b" not in text


def test_the_failure_needs_no_replay(failed):
    ws, path = failed
    shown = ws.json("show", path, "--at", "failure")
    assert [(frame["function"], frame["line"]) for frame in shown["stack"]] == [
        ("<module>", 17),
        ("main", 15),
        ("average", 5),
    ]
    assert (shown["locals"]["total"], shown["approximate"], shown["replayed"]) == ("0", None, False)


def test_a_moment_within_a_block_is_exact_by_replay_and_approximate_without(failed):
    ws, path = failed
    at = f"app.py:{ws.line('app.py', '# mid-block')}"
    exact = ws.json("show", path, "--at", at)
    assert exact["locals"] == {"queue": "[1, 3]", "long": str(list(range(40))), "box": "{'queue': [1, 3]}"}
    assert (exact["approximate"], exact["replayed"]) == (None, True)
    logged = ws.json("show", path, "--at", at, "--no-replay")
    assert logged["approximate"] and logged["cut"] == ["long"] and logged["line"] == exact["line"]
    assert "Approximate:" in ws.run("show", path, "--at", at, "--no-replay").stdout


def test_a_recording_of_inputs_only_is_replayed_for_its_steps(ws):
    path = ws.record_source(PROGRAM, code=1, flags=["--detail", "inputs"])
    assert ws.json("show", path)["exception"]["line"] == 5
    assert ws.json("show", path, "--at", "failure")["locals"]["total"] == "0"
    assert [change["value"] for change in ws.json("history", path, "total")["changes"]] == ["0"]
    assert "inputs only" in ws.run("show", path, "--at", "failure", "--no-replay", code=2).stderr


def test_the_message_is_the_one_that_python_printed(ws):
    source = "class Declined(Exception):\n    def __str__(self):\n        return 'card declined'\nraise Declined(402)\n"
    assert Trace(ws.record_source(source, code=1)).failure.message == "card declined"


def test_an_exit_with_a_code_is_the_failure(ws):
    source = "import sys\ndef stop(code):\n    sys.exit(code)\ntry:\n    stop(1)\nexcept SystemExit:\n    stop(3)\n"
    recording = replaytrace.open(ws.record_source(source, code=3))
    assert recording.show("failure")["locals"] == {"code": "3"}
    assert [raised.handled for raised in Trace(recording.path).exceptions()] == [True, False]


@pytest.mark.slow
def test_a_test_id_is_a_moment(ws):
    ws.write(
        "test_cart.py",
        """
        import pytest

        def test_good():
            assert True

        @pytest.mark.parametrize("n", [1, 2])
        def test_total(n):
            total = n * 2
            assert total < 3
        """,
    )
    path = ws.record("-m", "pytest", "-q", "-p", "no:cacheprovider", code=1)
    assert ws.json("show", path)["failed_tests"] == ["test_cart.py::test_total[2]"]
    recording = replaytrace.open(path)
    for at in ("test_cart.py::test_total[2]", "test_cart.py::test_total", "failure"):
        shown = recording.show(at)
        assert (shown["line"], shown["locals"]) == (9, {"n": "2", "total": "4"})
    assert recording.show("test_cart.py::test_total[2]@start")["locals"] == {"n": "2"}
    assert recording.show("test_cart.py::test_good")["function"] == "test_good"
    assert "test_cart.py::test_good" in ws.run("show", path, "--at", "test_cart.py::test_god", code=2).stderr


def test_buffered_output_belongs_to_the_step_that_printed_it(ws):
    trace = Trace(ws.record_source("import os\ndef say(n):\n    print(n)\nsay(1)\nos.write(1, b'raw')\nsay(2)\n"))
    assert [(trace.location(piece.step).function, piece.text) for piece in trace.output] == [
        ("say", "1\n"),
        ("<module>", "raw"),
        ("say", "2\n"),
    ]


def test_a_killed_run_keeps_what_it_had_not_flushed(ws):
    source = "import os\nprint('out', flush=True)\nfor _ in 'a':\n    print('lost')\nos.kill(os.getpid(), 9)\n"
    path = ws.record_source(source, code=None)
    assert ws.json("sql", path, "select text, flushed from output")["rows"] == [["out\n", True], ["lost\n", False]]
    assert ws.json("show", path)["complete"] is False
    shown = ws.run("show", path).stdout
    assert "killed by SIGKILL" in shown and "Approximate: the process died" in shown


def test_output_survives_split_characters_and_prints_that_never_came_out():
    prints = [Annotation(step, step, "print", (1, text)) for step, text in enumerate(["captured\n", "é1\n", "é2\n"])]
    data = "é1\né2\n".encode()
    writes = [Input(0, 5, 5, "output.write", 1, data, True, 5), Input(1, 6, 6, "output.write", 1, data[5:], True, 3)]
    assert [(piece.step, piece.text) for piece in read_output([*prints, *writes], True)] == [(1, "é1\n"), (2, "é2\n")]


def test_source_in_another_encoding(ws):
    ws.write("app.py", b"# coding: latin-1\r\n\x0c\r\nname = '\xe9'\r\nraise ValueError(name)\r\n")
    assert "3  name = 'é'" in ws.run("show", ws.record("app.py", code=1)).stdout


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["shwo"], "Did you mean `show`?"),
        (["app.py"], "replaytrace record app.py"),
        (["show"], "no recording in .replaytrace/ yet"),
        (["show", "nowhere"], "no recording at nowhere"),
        (["show", "."], "is not a recording"),
    ],
)
def test_a_mistake_gives_one_message(ws, arguments, advice):
    done = ws.run(*arguments, code=2)
    assert advice in done.stderr and done.stderr.count("\n") == 1 and not done.stdout


@pytest.mark.slow
def test_a_closed_pipe_ends_the_command_quietly(ws):
    path = ws.record_source("for n in range(20_000):\n    pass\n")
    command = [BIN / "replaytrace", "history", path, "n", "--limit", "20000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=ws.env) as child:
        child.stdout.readline()
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)
