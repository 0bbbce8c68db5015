"""Signals, garbage collection and identities: what happens at a time or place that the program does not choose."""

import pytest

from tests.runtime.helpers import round_trip


@pytest.mark.parametrize("detail", ["blocks", "inputs"])
def test_signals_arrive_at_the_same_place(ws, detail):
    _, output = round_trip(
        ws,
        """
        import math, signal, threading, time
        seen, spins = [], 0
        signal.signal(signal.SIGALRM, lambda number, frame: seen.append((spins, frame.f_code.co_name)))
        signal.setitimer(signal.ITIMER_REAL, 0.003, 0.003)
        while len(seen) < 20:
            spins += 1
            math.sqrt(spins)
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(seen)

        def give_up(number, frame):
            raise TimeoutError
        signal.signal(signal.SIGALRM, give_up)
        lock = threading.Lock()
        lock.acquire()
        for wait in (lambda: time.sleep(600), lock.acquire, signal.pause):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.2)
                wait()
            except TimeoutError:
                print("interrupted")
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            print(signal.getsignal(signal.SIGALRM) is give_up)
        """,
        "--detail",
        detail,
    )
    assert output.splitlines()[1:] == ["interrupted"] * 3 + ["True"]


def test_a_signal_still_interrupts_long_work_in_c(ws):
    ws.write(
        "app.py",
        """
        import re, signal
        def give_up(number, frame):
            raise SystemExit(7)
        signal.signal(signal.SIGALRM, give_up)
        pattern = re.compile("(a+)+$")
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        pattern.match("a" * 60 + "b")
        """,
    )
    assert ws.json("show", ws.record("app.py", code=7))["exit_code"] == 7


def test_cycles_are_collected_at_the_same_place(ws):
    _, output = round_trip(
        ws,
        """
        import gc, time
        collected = []
        class Ring:
            def __init__(self):
                self.me = self
            def __del__(self):
                collected.append(n)
        for n in range(30_000):
            Ring()
            if n % 100 == 0:
                time.time()
        print(len(set(collected)), sorted(set(collected)))
        gc.set_threshold(123)
        print(gc.get_threshold()[0])
        """,
    )
    assert int(output.split()[0]) > 5
    assert output.endswith("\n123\n")


def test_addresses_and_hashes_replay(ws):
    _, output = round_trip(
        ws,
        """
        import abc, copy, copyreg, os, threading, weakref
        class Node:
            def method(self): ...
        node = Node()
        print(hex(id(node)) in repr(node), complex in copyreg.dispatch_table, os.stat in os.supports_fd)
        print(node, node.method, [].append, lambda: 0, (n for n in ()), weakref.ref(node), threading.Lock())
        print({int, str, Node, len, print, node.method, abc.ABC}, hash(node), id(copy.deepcopy([node, node])))
        """,
    )
    assert output.startswith("True True True\n")


def test_a_fork_keeps_the_addresses_of_live_objects_apart(ws):
    recording, _ = round_trip(
        ws,
        """
        def main():
            keep = False
            kept, ids = [], []
            for _ in range(50):
                thing = object()
                ids.append(id(thing))
                kept.append(thing if keep else None)
                del thing
            print(len(set(ids)), ids == [id(thing) for thing in kept])
        main()
        """,
    )
    assert ws.json("fork", recording, "--at", "app.py:3", "--set", "keep=True")["stdout"] == "50 True\n"


def test_a_replay_that_drifts_gives_both_values(ws):
    ws.write(
        "app.py",
        """
        import ctypes
        def main():
            hidden = ctypes.CDLL(None).getpid()
            return hidden
        main()
        """,
    )
    drift = ws.json("replay", ws.record("app.py"), code=1)
    assert not drift["identical"]
    assert drift["first_divergence"]["line"] == 3
    assert drift["first_divergence"]["recorded"] != drift["first_divergence"]["replayed"]
