"""A result through a checkpoint equals the result from the start, and a server never gets in the way."""

import contextlib
import dataclasses
import functools
import http.server
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from pathlib import Path

import pytest

import replaytrace
from replaytrace.analysis.diff import compare
from replaytrace.engine import checks, rerun
from replaytrace.engine.changes import Edited, EditInput, Flip, Return, Set
from replaytrace.engine.checkpoints import resume, servers
from replaytrace.engine.evaluate import evaluate, exact_state
from replaytrace.engine.fork import Baseline, fork
from replaytrace.engine.luck import Replays
from replaytrace.engine.plan import Limits, Runner, make_plan
from replaytrace.log.trace import Trace
from replaytrace.wire import events
from tests.conftest import BIN
from tests.replay.test_formats import FOLDERS, on_3_13

# It has what a copy must get right: inputs, addresses, collections, a generator, an open file of the standard library,
# a thread that has ended, and enough steps to share.
PROGRAM = """
import io, random, sys, threading, time, this as library

class Node:
    def __init__(self, n):
        self.n, self.me = n, self

def numbers():
    n = 0
    while True:
        n += 1
        yield n

def price(n):
    return n * 7919 % 1000

def main():
    worker = threading.Thread(target=price, args=[1])
    worker.start()
    worker.join()
    source, counter, seen, rate = open(library.__file__, "rb", buffering=0), numbers(), [], 0
    for lap in range(12):
        total = sum([price(next(counter)) for _ in range(7000)])
        nodes = [Node(n) for n in range(900)]
        seen.append((total, id(nodes[0]), random.random(), time.time(), source.read(5)))  # lap
        if lap % 2:  # odd
            print(seen[-1])
    with open("data.txt") as file:
        print(file.read())
    print(len(seen) / rate)  # divide

main()
"""


@pytest.fixture(scope="module")
def recorded(make_ws):
    ws = make_ws()
    ws.write("data.txt", "recorded")
    return ws, ws.record_source(PROGRAM, code=1)


@pytest.fixture
def base(monkeypatch, tmp_path):
    """Give every run a server, in a folder of the test's own, and check that stopping them leaves nothing."""
    folder = tmp_path / "tmp"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("REPLAYTRACE_SERVER_AFTER", "0")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    yield folder
    servers.stop(list(servers.running(None)))
    wait_until(lambda: not processes(folder))


@pytest.fixture
def resumed(monkeypatch):
    """The step of the checkpoint from which each rerun went on; None for one that ran from the start."""
    steps = []
    real_run, real_from = rerun._run, resume._Client._run_from

    def run_from(self, checkpoint, *rest):
        if ended := real_from(self, checkpoint, *rest):
            steps.append(checkpoint.step)
        return ended

    monkeypatch.setattr(rerun, "_run", lambda *arguments: steps.append(None) or real_run(*arguments))
    monkeypatch.setattr(resume._Client, "_run_from", run_from)
    return steps


def processes(folder):
    """The live processes whose command line names the folder."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.fsencode(folder) in (entry / "cmdline").read_bytes():
                found.append(int(entry.name))
    return found


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def at(recorded, mark, hit=1):
    return f"app.py:{recorded[0].line('app.py', f'# {mark}')}@{hit}"


def everything(folder):
    """All that a recording holds, but for the times of annotations and the moments of garbage collections."""
    trace = Trace(folder)
    steps = [chunk.payload() for chunk in trace.step_log.chunks]
    inputs = [(event[1], *event[3:]) for event in trace.events() if event[0] == events.INPUT]
    notes = [(each.step, each.name, each.payload) for each in trace.annotations() if each.name != "report"]
    reports = [each.payload for each in trace.annotations("report")]
    facts = trace.definition_sums, trace.exit_code, trace.problems, trace.meta.get("fork")
    return steps, inputs, notes, reports, *facts


def answers(recorded, folder):
    trace, found = Trace(recorded[1]), []
    found.append(evaluate(trace, at(recorded, "lap", 9), "seen, next(counter), source.read(9), id(seen)"))
    found.append(evaluate(trace, at(recorded, "odd", "all"), "total, seen[-1]"))
    found.append({name: value.text for name, value in exact_state(trace, "failure").stack[-1].locals.items()})
    for number, change in enumerate(
        [
            Set(at(recorded, "lap", 11), "rate=2"),
            Flip(at(recorded, "odd", 10)),
            Return("price@80000", "5"),
        ]
    ):
        forked = fork(trace, [change], output=folder / str(number))
        found += [forked.verdict, forked.reason, forked.outcome, everything(forked.recording)]
    runner = Runner(trace, Limits())  # as `minimize` does
    found.append(everything(runner.run(make_plan(runner, [EditInput("data.txt", b"edited")]), folder / "edit").folder))
    child = Trace(folder / "0")
    again = fork(child, [Set(at(recorded, "divide"), "rate=rate*2")], output=folder / "again")
    return [*found, again.outcome, everything(again.recording)[:4]]


@pytest.mark.slow
def test_results_equal_those_from_the_start(recorded, base, resumed, monkeypatch, tmp_path):
    steps = [Trace(recorded[1]).resolve(at(recorded, "lap", lap)).step for lap in (1, 8)]
    served = answers(recorded, tmp_path / "served")
    assert None not in resumed, str(resumed)
    assert max(resumed) > steps[0]
    resumed.clear()
    monkeypatch.setenv("REPLAYTRACE_CHECKPOINT_MEMORY", "0")
    for ours, theirs in zip(served, answers(recorded, tmp_path / "afresh"), strict=True):
        assert ours == theirs
    assert set(resumed) == {None}


@pytest.mark.slow
def test_a_late_fork_stores_only_what_differs_and_stands_alone(recorded, base, tmp_path, monkeypatch):
    ws, parent = recorded[0], shutil.copytree(recorded[1], tmp_path / "all" / "parent")
    child = Path(fork(Trace(parent), [Set(at(recorded, "divide"), "rate=4")], output=tmp_path / "fork").recording)
    assert (child / "main.log").stat().st_size < (parent / "main.log").stat().st_size / 5
    assert (child / "main.shared-0").samefile(parent / "main.log")
    runs = Trace(parent), Trace(child)
    skipping = compare.diff(*runs).to_json()
    assert len(runs[0].step_log.summaries) < len(runs[0].step_log.chunks) / 2
    monkeypatch.setattr(compare, "identical_ranges", lambda a, b: [])
    assert skipping == compare.diff(*runs).to_json()

    whole = everything(child)
    ws.run("clean", parent.parent, "--all")
    wait_until(lambda: not servers.running(None))
    assert everything(child) == whole
    ws.run("export", child, "-o", bundle := tmp_path / "fork.zip", "--format", "bundle")
    assert [name for name in zipfile.ZipFile(bundle).namelist() if "shared" in name] == []
    assert ws.json("replay", bundle)["identical"]
    (child / "main.shared-0").unlink()
    assert "shares with its parent" in ws.run("show", child, "--at", "5", code=2).stderr


SHORT = """
import ctypes, mmap, os, threading
libc = ctypes.CDLL(None, handle=-1, use_errno=True)  # RTLD_NEXT goes round the recorder
def spin():
    return [n for n in range(20)]
spin()
first = 1  # plain
shared = mmap.mmap(-1, 1)
spin()
second = shared[0]  # mapped
shared[0] = 7
shared.close()
done = threading.Event()
thread = threading.Thread(target=done.wait)
thread.start()
spin()
third = 3  # threaded
done.set()
thread.join()
"""


@pytest.fixture(scope="module")
def short(make_ws):
    ws = make_ws()
    return ws, ws.record_source(SHORT)


def value(trace, moment, expression):
    (answer,) = evaluate(trace, moment, expression)
    return answer.value or answer.error


def test_there_is_no_checkpoint_with_shared_memory_or_a_second_thread(short, resumed):
    trace = Trace(short[1])
    steps = [trace.resolve(at(short, mark)).step for mark in ("plain", "mapped", "threaded")]
    with resume.checkpoints_at(trace, steps):
        assert value(trace, at(short, "threaded"), "thread.is_alive()") == "True"
        assert value(trace, at(short, "mapped"), "shared[0]") == "0"
    assert resumed == [steps[0], steps[0]]


def test_a_copy_is_confined(short, base, resumed, tmp_path):
    trace, moment = Trace(short[1]), at(short, "plain")
    assert value(trace, moment, "1") == "1"
    (home,) = servers.running(None)
    for path in (tmp_path / "outside", f"{home}/work/out/main.log", f"{home}/state.json"):
        opened = f"libc.open({os.fsencode(path)!r}, {os.O_WRONLY | os.O_CREAT}, 0), ctypes.get_errno()"
        assert value(trace, moment, opened) == "(-1, 13)"
    assert None not in resumed
    # The server's filter would end this evaluation, and one from the start lets it go on.
    listen = "libc.listen(-1, 0)"
    assert value(trace, moment, f"{listen}, ctypes.get_errno()") == "(-1, 1)"
    assert fork(trace, [Set(moment, f"libc={listen}")], output=tmp_path / "fork").verdict == "inconclusive"
    assert resumed[-2] is None
    assert resumed[-1] is not None


def test_a_killed_or_stale_server_is_replaced(short, base, resumed, monkeypatch):
    trace, moment = Trace(short[1]), at(short, "threaded")

    def ask():
        assert value(trace, moment, "first + second") == "1"
        (server,) = servers.running(None).values()
        return server.pid

    keeper = ask()
    assert ask() == keeper
    os.kill(keeper, signal.SIGKILL)
    wait_until(lambda: not processes(base))
    assert (second := ask()) != keeper
    monkeypatch.setattr(servers, "_stamp", lambda path: (0,))
    assert ask() != second
    assert None not in resumed

    ((home, server),) = servers.running(None).items()
    wait_until(lambda: servers.state(home)["reached"] > trace.steps)
    for pid in processes(f"{home}/job"):
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not processes(f"{home}/job"))
    assert value(trace, moment, "first + second") == "1"
    assert ask() != server.pid
    assert resumed[-1] is not None


def test_a_server_that_is_stopped_under_a_run_costs_only_time(short, base, resumed, monkeypatch):
    real = resume._Client._await_end

    def stop_first(self, *arguments):
        servers.stop([self.home])
        return real(self, *arguments)

    monkeypatch.setattr(resume._Client, "_await_end", stop_first)
    assert value(Trace(short[1]), at(short, "threaded"), "first") == "1"
    assert resumed == [None]


def test_a_folder_that_others_can_reach_is_not_used(short, base, resumed):
    registry = base / f"replaytrace-servers-{os.geteuid()}"
    registry.mkdir()
    registry.chmod(0o777)
    assert value(Trace(short[1]), at(short, "threaded"), "first") == "1"
    assert (resumed, list(registry.iterdir())) == ([None], [])
    registry.chmod(0o700)


def test_the_commands(short, base):
    ws, path = short
    env = {"TMPDIR": str(base), "REPLAYTRACE_SERVER_AFTER": "600"}
    assert ws.run("eval", path, "--at", "end", "first", env=env).stdout == "1\n"
    assert (processes(base), ws.json("servers", env=env)["servers"]) == ([], [])
    env["REPLAYTRACE_SERVER_AFTER"] = "0"
    # This returns only once nothing holds the command's pipes.
    assert ws.run("eval", path, "--at", "end", "first", env=env, warm=False).stdout == "1\n"
    (server,) = ws.json("servers", path, env=env)["servers"]
    assert (server["recording"], server["checkpoints"] > 0) == (str(path), True)
    assert ws.run("servers", "--stop", env=env).stdout == "Stopped 1 replay server.\n"
    wait_until(lambda: not processes(base))
    bad = ws.run("eval", path, "--at", "end", "1", env={**env, "REPLAYTRACE_CHECKPOINT_MEMORY": "lots"}, code=2)
    assert "REPLAYTRACE_CHECKPOINT_MEMORY must be a size" in bad.stderr


@pytest.mark.slow
def test_it_ends_when_idle_or_with_the_test_run(short, base, monkeypatch):
    ws, path = short
    command = [str(BIN / "replaytrace"), "eval", str(path), "--at", "end", "first"]
    env = {**ws.env, "TMPDIR": str(base), "REPLAYTRACE_SERVER_AFTER": "0"}
    runner = "import os, sys, subprocess as s; os.environ['PYTEST_CURRENT_TEST'] = 't'; s.run(sys.argv[1:]); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", runner, *command], env=env, **pipes) as tests:
        assert tests.stdout.readline() == "1\n"
        assert servers.running(None)
        tests.communicate("\n")
    wait_until(lambda: not processes(base))
    monkeypatch.setenv("REPLAYTRACE_SERVER_IDLE", "1")
    assert value(Trace(path), "end", "first") == "1"
    wait_until(lambda: not processes(base))


@pytest.mark.slow
def test_the_checkpoints_stay_within_their_memory(ws, base, monkeypatch):
    source = """
        def main():
            for lap in range(40):
                data = bytes([lap]) * (12 << 20)
                for n in range(100_000):
                    pass
        main()
        """
    trace = Trace(ws.record_source(source))
    monkeypatch.setenv("REPLAYTRACE_CHECKPOINT_MEMORY", "48M")
    assert value(trace, "app.py:4@last", "data[0]") == "39"
    wait_until(lambda: servers.is_ready(trace) or not next(iter(servers.running(None).values())).checkpoints > 1)
    ((home, server),) = servers.running(None).items()
    held = [servers.keeper._memory(pid).share for pid in processes(f"{home}/job")]
    assert 0 < server.checkpoints < 4, dataclasses.asdict(server)
    assert sum(held) - max(held) <= server.bytes <= 48 << 20  # One of them is the pass.


@on_3_13
def test_a_recording_in_format_1(base, resumed, tmp_path):
    recording = replaytrace.open(shutil.copytree(FOLDERS[1] / "files", tmp_path / "files"))
    trace = Trace(recording.path)
    step = next(change.step for change in trace.history("tag")) + 1
    forked = fork(trace, [Set(step, "tag='B'")], output=tmp_path / "fork")
    assert value(Trace(forked.recording), "end", "tag") == "'B'"
    assert value(trace, "end", "tag") == "'A'"
    assert resumed[-1] is not None


LEAKY = """
class Item:
    pass

def mean(values):
    return sum(values) / (len(values) + 1)

kept = []
for n in range(3):  # grow
    kept.append([Item() for _ in range(50)])
assert mean([2, 4]) == 3
"""


@pytest.mark.slow
def test_heap_and_localize_agree_with_the_start(ws, base, resumed, monkeypatch):
    recording = replaytrace.open(ws.record_source(LEAKY, code=1))
    # localize shares checkpoints by the recorded times. By these, an edit of `mean` is worth a checkpoint of its own.
    monkeypatch.setattr(Trace, "millis", lambda self, step: 100 * step)

    def ask():
        census = recording.heap("failure", since=f"app.py:{ws.line('app.py', '# grow')}@2")
        items = [(each.count, each.growth, each.kept_by, each.sites) for each in census.types if "Item" in each.type]
        return items, recording.localize().to_json()["suspects"][0]["line"]

    served = ask()
    assert (served[0][0][:2], served[1]) == ((150, 100), ws.line("app.py", "return sum"))
    assert resumed[0] is not None
    assert resumed[1:].count(None) < len(resumed[1:])
    monkeypatch.setenv("REPLAYTRACE_CHECKPOINT_MEMORY", "0")
    assert ask() == served


LATE = """
import http.client, os, random, sys, time

def check(n):
    assert n < 9, n

total = sum([n for n in range(500)])
check(1)
size = os.stat("sized.py").st_size  # looks
total += sum([n for n in range(500)])
now, drawn = time.time(), os.urandom(2)  # chance
with open("data.txt") as file:  # reads
    print(file.read(), now, drawn, size)
connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
connection.request("GET", "/data.txt")
print(connection.getresponse().read())  # fetches
import late, sized  # loads
check(late.number())
"""
LATE_MODULE = "def number():\n    return 10\n"


@pytest.fixture(scope="module")
def late(make_ws):
    ws = make_ws()
    for name, text in {"data.txt": "recorded", "late.py": LATE_MODULE, "sized.py": "a = 1\n"}.items():
        ws.write(name, text)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=ws.root)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        return ws, ws.record_source(LATE, server.server_port, code=1)


def input_edit(name, expression):
    def change(trace):
        (*_, chosen) = (each for each in trace.inputs() if name in f"{each.name} {each.key}")
        return EditInput(f"{chosen.id}={expression}")

    return change


def source_edit(name, content):
    return lambda trace: Edited({os.path.join(trace.meta["cwd"], name): content.encode()})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "mark", "printed"),
    [
        (input_edit("clock.time", "5.0"), "chance", "recorded 5.0"),
        (input_edit("data.txt', ", "old.upper()"), "reads", "RECORDED"),
        (input_edit(".recv", "old + b' and more'"), "fetches", "recorded and more"),
        (source_edit("late.py", LATE_MODULE.replace("10", "print('new') or 8")), "loads", "new"),
        (source_edit("sized.py", "a = 12345\n"), "looks", " 10\n"),
        (source_edit("app.py", LATE.replace("< 9", "< 11") + "print('new')"), None, "new"),
    ],
    ids=["clock", "file", "reply", "late import", "seen before its import", "main script"],
)
def test_an_edit_begins_where_the_program_could_first_tell(
    late, base, resumed, monkeypatch, tmp_path, change, mark, printed
):
    trace = Trace(late[1])

    def result(name):
        resumed.clear()
        runner, baseline = Runner(trace, Limits()), Baseline(trace)
        plan, folder = make_plan(runner, [change(trace)]), str(tmp_path / name)
        sites = checks.failure_site_action(baseline.checks(plan), plan.since)
        runner.run(plan, folder, [*sites, Replays(trace, baseline.outcome).noticing()])
        steps, inputs, notes, reports, *rest = everything(folder)
        return steps, inputs, notes, sorted(reports, key=repr), *rest

    served = result("served")
    assert resumed == [mark and trace.resolve(at(late, mark)).step]
    assert printed in "".join(each.text for each in Trace(tmp_path / "served").output)
    monkeypatch.setenv("REPLAYTRACE_CHECKPOINT_MEMORY", "0")
    assert served == result("afresh")


@pytest.mark.slow
def test_trials_of_chance_begin_at_its_first_use(ws, base, resumed, monkeypatch):
    source = """
        import random
        total = sum([n for n in range(500)])
        drawn = random.random()  # draws
        raise ValueError(total, drawn)
        """
    trace = Trace(ws.record_source(source, code=1))
    replays = Replays(trace, Baseline(trace).outcome)
    assert replays.sources == {"draws"}

    def messages(seeds):
        resumed.clear()
        return [tried.message for tried in replays.vary([{}, *({"seed": n, "redraw": 1} for n in seeds)], 600)]

    first, second = messages([1, 2]), messages([2, 3])
    assert resumed == [trace.resolve(f"app.py:{ws.line('app.py', '# draws')}").step]
    assert (len(servers.running(None)), len({*first, *second})) == (1, 4)
    monkeypatch.setenv("REPLAYTRACE_CHECKPOINT_MEMORY", "0")
    assert messages([1, 2, 3]) == [*first, second[-1]]
