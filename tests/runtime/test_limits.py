import resource
import subprocess
import sys

import pytest

import replaytrace

LOOP = """
    def main():
        total = 0
        for n in range(400_000):
            total += n * n % 1009
        print(total)
    main()
"""


def test_past_the_size_limit_only_inputs_are_kept_and_replay_reaches_later_moments(ws):
    ws.write("app.py", LOOP)
    recording = ws.new_path()
    done = ws.run("record", "-o", recording, "--max-size", "500k", sys.executable, "app.py")
    assert "only inputs once it reached --max-size" in done.stderr
    assert ws.json("replay", recording)["identical"]
    assert ws.json("show", recording, "--at", "app.py:5")["locals"]["total"] == done.stdout.strip()


def test_a_log_that_cannot_grow_does_not_harm_the_program(ws):
    ws.write("app.py", LOOP)
    recording = ws.new_path()
    done = subprocess.run(
        [sys.executable, "-m", "replaytrace", "record", "-q", "-o", recording, sys.executable, "app.py"],
        cwd=ws.root,
        env=ws.env,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
    )
    assert (done.returncode, done.stdout) == (0, ws.python("app.py").stdout)
    assert done.stderr.count("replaytrace:") == 1
    assert "stopped early" in done.stderr
    kept = replaytrace.open(recording)
    assert not kept.complete
    assert 10_000 < kept.steps < 400_000


@pytest.mark.slow
def test_ten_million_steps_leak_no_references_or_memory(ws):
    ws.write(
        "app.py",
        """
        import datetime, decimal, sys
        class Box:
            pass
        def fill(box, *values):
            box.items = [*values, {"key": values}]
            yield box
        def churn(rounds, values):
            for n in range(rounds):
                try:
                    for box in fill(Box(), *values):
                        if n % 64 == 0:
                            raise KeyError(box)
                except KeyError:
                    pass
        def measure():
            with open("/proc/self/statm") as statm:
                pages = int(statm.read().split()[1])
            return [sys.getrefcount(thing) for thing in (*values, Box, fill.__code__)], sys.getallocatedblocks(), pages
        values = ("text " * 40, 2**100 + id(Box), decimal.Decimal("1.5"), datetime.date.today(), [1.5])
        churn(50_000, values)
        before = measure()
        churn(1_300_000, values)
        after = measure()
        print(before[0] == after[0], after[1] - before[1] < 1000, (after[2] - before[2]) * 4096 < 8 << 20)
        """,
    )
    recording = ws.new_path()
    assert ws.run("record", "-q", "-o", recording, sys.executable, "app.py").stdout == "True True True\n"
    assert replaytrace.open(recording).steps > 10_000_000


def test_an_existing_recording_is_kept_without_force(ws):
    ws.write("app.py", "print(1)")
    recording = ws.record("app.py")
    assert "--force" in ws.run("record", "-o", recording, sys.executable, "-c", "pass", code=2).stderr
    assert ws.run("replay", recording).stdout == "1\n"
