"""What the log itself holds in the cases where tracers are known to go wrong."""

import os
import pty
import signal
import subprocess
import sys

import pytest

from replaytrace.log.trace import Trace
from tests.conftest import BIN, Workspace


def values(trace: Trace, name: str) -> list[str]:
    return [change.value for change in trace.history(name)]


def test_equal_looking_values_are_changes(ws: Workspace) -> None:
    source = """
        def main():
            for value in 0, False, 0.0, -0.0, 1, True, 1.0:
                pass
            for number in range(3):
                fresh = None
                fresh = number + 0.5
        main()
    """
    trace = Trace(ws.record_source(source))
    assert values(trace, "value") == ["0", "False", "0.0", "-0.0", "1", "True", "1.0"]
    assert values(trace, "fresh") == ["None", "0.5", "None", "1.5", "None", "2.5"]


def test_change_past_the_preview_is_seen_and_marked(ws: Workspace) -> None:
    source = """
        def main():
            items = list(range(10_000))
            for _ in range(1):
                items[5000] = -1
            return items
        main()
    """
    recording = ws.record_source(source)
    made, changed = Trace(recording).history("items")
    assert (made.line, made.cut, changed.line, changed.kind, changed.cut) == (2, True, 4, "mutated", True)
    assert ws.json("eval", recording, "--at", "app.py:5", "items[5000]")["results"][0]["value"] == "-1"


def test_change_is_seen_whichever_way_the_call_goes(ws: Workspace) -> None:
    source = """
        import heapq
        class Box:
            def grow(self, *more):
                self.items += more
            def drain(self):
                while self.items:
                    yield self.items.pop()
        def own(items, item):
            pass
        def main():
            box, heap = Box(), []
            for name in "items", "spare":
                setattr(box, name, [])
            for _ in range(2):
                own(heap, 0)
                delattr(box, "spare") if _ else box.grow(*[1, 2])
            for _ in box.drain():
                pass
            for item in 5, 6:
                call = heapq.heappush
                if item:
                    call(heap, item); call = own
        main()
    """
    trace = Trace(ws.record_source(source))
    assert values(trace, "heap") == ["[]", "[5]", "[5, 6]"]
    boxes = " ".join(values(trace, "box"))
    for state in "items=[])", "items=[], spare=[])", "items=[1, 2], spare=[])", "items=[1, 2])", "items=[1])":
        assert state in boxes


HIDDEN_CHANGES = """
import collections, heapq, urllib.request
class Tally(collections.Counter):
    def subtract(self, other):
        super().subtract(other)
class Filled(list):
    def __init__(self, items):
        super().__init__(items)
class Cursor:
    at = 0
    def advance(self):
        self.at += 1
        return 7
def own(items):
    pass
def main(yes, no, library):
    own([])
    {make}
    for _ in range(1):
        {change}
    return 0
main(True, False, heapq.heapify)
"""


@pytest.mark.parametrize(
    ("make", "change", "expected"),
    [
        ("x = Tally()", "x.subtract('a')", "'a': -1"),
        ("pass", "x = Filled([4, 5])", "[4, 5]"),
        ("x = [2, 1]", "(library or own)(x)", "[1, 2]"),
        ("x = [2, 1]", "(library if yes else own)(x)", "[1, 2]"),
        ("x = [2, 1]", "(library if yes else sorted)(x)", "[1, 2]"),
        ("x = [2, 1]", "library(x or ())", "[1, 2]"),
        ("x, y = [1], []", "(x if yes else y).append(2)", "[1, 2]"),
        ("x, jobs = [2, 1], [library, own]", "jobs[0](x); del jobs[0]", "[1, 2]"),
        ("x, i, j = [0, 0], 0, 1", "x[i if yes else j] = 9", "[9, 0]"),
        ("x, c = [0, 0], Cursor()", "x[c.at % 2] += c.advance()", "[7, 0]"),
        ("x = [0, 0, 0]; at = alias = [1]", "x[at[0] * 2] = 9; alias[0] = 0", "[0, 0, 9]"),
        ("x, row = [0] * 40, [30]", "x[row[0]] = 7; row.append(1)", "[30] = 7"),
        ("x = urllib.request.Request('a:b', headers={'Content-length': '3'})", "x.data = b'x'", " headers={}"),
        (
            "x = urllib.request.Request('a:b', headers={'Content-length': '3'})",
            "setattr(x, 'data', b'x')",
            " headers={}",
        ),
    ],
)
def test_change_that_the_bytecode_half_hides_is_seen(ws: Workspace, make: str, change: str, expected: str) -> None:
    *_, last = Trace(ws.record_source(HIDDEN_CHANGES.format(make=make, change=change))).history("x")
    assert expected in f"{last.value} {last.note}"


def test_a_store_past_the_preview_names_its_computed_index(ws: Workspace) -> None:
    source = """
        def main():
            grid, width = [0] * 100, 10
            for row in 7, -3:
                grid[(row % 9) * width + row // 2] = "here"
            grid[row + row + row + row + row + row + row + row + row] = "far"
        main()
    """
    changes = list(Trace(ws.record_source(source)).history("grid"))
    assert [(change.line, change.kind) for change in changes] == [(2, "assigned"), *[(n, "mutated") for n in (4, 4, 5)]]
    assert [change.note for change in changes][1:3] == ["[73] = 'here'", "[58] = 'here'"]


def test_a_dead_objects_address_is_not_taken_for_it(ws: Workspace) -> None:
    source = """
        def main():
            for make in list, list, dict, dict, set, list:
                value = None
                value = make()
        main()
    """
    changes = [change for change in Trace(ws.record_source(source)).history("value") if change.value != "None"]
    assert [change.value for change in changes] == ["[]", "[]", "{}", "{}", "set()", "[]"]
    assert len({change.object_id for change in changes}) == 6


def test_recording_goes_on_after_a_caught_recursion_error(ws: Workspace) -> None:
    source = """
        def dive():
            dive()
        def main():
            try:
                dive()
            except RecursionError:
                pass
            for after in range(3):
                pass
        main()
    """
    assert values(Trace(ws.record_source(source)), "after") == ["0", "1", "2"]


def test_restart_events_changes_nothing(ws: Workspace) -> None:
    source = """
        import json, sys
        def main():
            for number in range(3):
                json.dumps(number)
                sys.monitoring.restart_events()
        main()
    """
    trace = Trace(ws.record_source(source))
    assert values(trace, "number") == ["0", "1", "2"]
    assert {trace.blocks[block].code.file for block in trace.columns().block} == {str(ws.root / "app.py")}


def test_equal_code_in_two_files_stays_apart(ws: Workspace) -> None:
    for name in "one", "two":
        ws.write(f"{name}.py", "def same(x):\n    return x\n")
    trace = Trace(ws.record_source("import one, two\none.same(1), two.same(2)\n"))
    calls = [(trace.short(call.code.file), call.arguments["x"].text) for call in trace.calls(function="same")]
    assert calls == [("one.py", "1"), ("two.py", "2")]


def test_source_that_is_not_on_disk_is_recorded(ws: Workspace) -> None:
    source = """exec(compile("def render(name):\\n    return name * 2\\nrender('ab')", "page.html", "exec"))"""
    (call,) = Trace(ws.record_source(source)).calls(function="render")
    assert call.result is not None
    assert call.result.text == "'abab'"


def test_calls_exceptions_and_generators(ws: Workspace) -> None:
    source = """
        import time
        def wait(seconds, *rest, key=None):
            time.sleep(seconds)
            return "rested"
        def fail():
            raise KeyError("gone")
        def numbers():
            yield 1
        wait(*(0.1, 2), key="k")
        try:
            fail()
        except KeyError:
            pass
        try:
            numbers().throw(ValueError("unstarted"))
        except ValueError:
            pass
        started = numbers()
        next(started)
        started.close()
        fail()
    """
    trace = Trace(ws.record_source(source, code=1))
    (wait,) = trace.calls(function="wait")
    assert {name: value.text for name, value in wait.arguments.items()} == {
        "seconds": "0.1",
        "rest": "(2,)",
        "key": "'k'",
    }
    assert wait.ok
    assert wait.duration_ms >= 90
    assert [(call.ok, call.depth) for call in trace.calls(function="fail")] == [(False, 2), (False, 2)]
    raised = [(error.type, error.handled) for error in trace.exceptions() if error.type != "GeneratorExit"]
    assert raised == [("KeyError", True), ("ValueError", True), ("KeyError", False)]


def test_thread_made_in_c_is_recorded(ws: Workspace) -> None:
    source = """
        import ctypes
        def work(_):
            for number in range(3):
                pass
        libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
        callback = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(work)
        libc.pthread_create(ctypes.byref(thread), None, callback, None)
        libc.pthread_join(thread, None)
    """
    trace = Trace(ws.record_source(source))
    assert values(trace, "number") == ["0", "1", "2"]
    (call,) = trace.calls(function="work")
    assert call.thread != 0


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_child_has_its_own_log_and_the_same_settings(ws: Workspace, method: str) -> None:
    ws.write("hidden.py", "def secret():\n    return 1\n")
    source = f"""
        import multiprocessing, hidden
        def child():
            for inner in range(3):
                hidden.secret()
        if __name__ == "__main__":
            process = multiprocessing.get_context("{method}").Process(target=child)
            process.start()
            process.join()
            for outer in range(2):
                pass
    """
    recording = ws.record_source(source, flags=["--exclude", "*/hidden.py"])
    traces = [Trace(recording, process) for process in Trace(recording).processes]
    assert [call.code.function for call in traces[0].calls()] == ["<module>"]
    assert values(traces[0], "outer") == ["0", "1"]
    (child,) = [trace for trace in traces if any(code.function == "child" for code in trace.codes)]
    assert values(child, "inner") == ["0", "1", "2"]
    assert "secret" not in {code.function for code in child.codes}


def test_numpy_and_pandas_values(ws: Workspace) -> None:
    source = """
        import numpy, pandas
        def main():
            grid, scalar = numpy.arange(6).reshape(2, 3), numpy.float32(1.5)
            frame = pandas.DataFrame({"price": [1, 2, 3], "name": list("abc")})
            for _ in range(1):
                grid[1, 2] = 77
        main()
    """
    trace = Trace(ws.record_source(source))
    assert ["77" in text for text in values(trace, "grid")] == [False, True]
    assert "1.5" in values(trace, "scalar")[0]
    assert all(part in values(trace, "frame")[0] for part in ("3", "price", "name"))


@pytest.mark.parametrize(
    ("ending", "flags", "code"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", [], -signal.SIGKILL),
        ("os._exit(5)", [], 5),
        ("faulthandler._sigsegv()", [], -signal.SIGSEGV),
        ("os.abort()", [], -signal.SIGABRT),
        pytest.param("time.sleep(600)", ["--timeout", 5], None, marks=pytest.mark.slow),
    ],
)
def test_abrupt_end_leaves_a_recording(ws: Workspace, ending: str, flags: list[object], code: int | None) -> None:
    source = f"""
        import faulthandler, os, resource, signal, time
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        def main():
            for number in range(200_000):
                if number == 199_999:
                    {ending}
        main()
    """
    recording = ws.record_source(source, flags=flags, code=code)
    assert ws.json("show", recording)["complete"] is False
    assert ws.json("show", recording, "--at", "end")["locals"]["number"] == "199999"
    assert ws.json("sql", recording, "select count(*) from changes where name = 'number'")["rows"] == [[200_000]]


@pytest.mark.slow
def test_timeout_ends_a_loop_that_ignores_signals(ws: Workspace) -> None:
    source = """
        import signal, time
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, signal.SIG_IGN)
        while True:
            time.sleep(0.01)
    """
    summary = ws.json("show", ws.record_source(source, flags=["--timeout", 3], code=None))
    assert summary["complete"] is False
    assert summary["steps"] > 3


def test_kill_of_the_recorder_too_leaves_a_recording(ws: Workspace) -> None:
    ws.write("app.py", "for number in range(1000):\n    pass\nprint('ready', flush=True)\ninput()\n")
    recording = ws.new_path()
    command = [BIN / "replaytrace", "record", "-o", recording, sys.executable, "app.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ws.root, env=ws.env, process_group=0, **pipes) as process:
        assert process.stdout.readline() == b"ready\n"
        os.killpg(process.pid, signal.SIGKILL)
    assert ws.json("show", recording)["complete"] is False
    assert values(Trace(recording), "number")[-1] == "999"


def test_terminal_and_ctrl_c(ws: Workspace) -> None:
    source = """
        import os, sys, time
        print(sys.stdin.isatty(), sys.stdout.isatty(), os.tcgetpgrp(0) == os.getpgrp(), input("name? "))
        try:
            print("waiting")
            time.sleep(600)
        except KeyboardInterrupt:
            time.sleep(0.3)  # A second, forwarded interrupt would arrive here.
            print("interrupted once")
            sys.exit(9)
    """
    ws.write("app.py", source)
    recording = ws.new_path()
    ours, theirs = pty.openpty()
    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", login, BIN / "replaytrace", "record", "-q", "-o", recording, "python", "app.py"]

    def read_until(text: bytes) -> bytes:
        screen = b""
        while text not in screen:
            screen += os.read(ours, 1000)
        return screen

    with subprocess.Popen(command, cwd=ws.root, env=ws.env, stdin=theirs) as process:
        os.close(theirs)
        read_until(b"name? ")
        os.write(ours, b"Ada\n")
        assert b"True True True Ada" in read_until(b"waiting")
        os.write(ours, b"\x03")
        read_until(b"interrupted once")
        assert process.wait(120) == 9
    os.close(ours)
    replayed = ws.run("replay", recording)
    assert replayed.stdout.endswith("interrupted once\n")


def test_interpreter_of_another_environment(ws: Workspace) -> None:
    ws.python("-m", "venv", "--without-pip", ws.base / "other")
    ws.write("app.py", "import importlib.util, sys\nprint(sys.prefix, importlib.util.find_spec('msgpack'))\n")
    recording = ws.new_path()
    done = ws.run("record", "-q", "-o", recording, ws.base / "other/bin/python", "app.py")
    assert done.stdout == f"{ws.base / 'other'} None\n"
    assert ws.run("replay", recording).stdout == done.stdout
