import pytest

from tests.runtime.helpers import round_trip

PRIMITIVES = """
    import queue, random, threading, time
    from concurrent.futures import ThreadPoolExecutor, as_completed

    log, jobs, ready = [], queue.Queue(2), threading.Condition()
    gate, barrier = threading.Semaphore(2), threading.Barrier(3)

    def worker(name):
        barrier.wait()
        while True:
            try:
                job = jobs.get(timeout=0.01)
            except queue.Empty:
                log.append((name, "idle"))
                continue
            if job is None:
                return
            with gate, ready:
                log.append((name, job, threading.get_ident()))
                ready.notify_all()

    def spin():
        while True:
            log.append("tick")
            time.sleep(0.004)

    threading.Thread(target=spin, daemon=True).start()
    workers = [threading.Thread(target=worker, args=(n,)) for n in range(3)]
    for thread in workers:
        thread.start()
    for job in [*range(20), None, None, None]:
        time.sleep(random.random() / 200)
        jobs.put(job)
    with ready:
        print(ready.wait(0.01) in (True, False), workers[0])
    for thread in workers:
        thread.join()
    with ThreadPoolExecutor(4) as pool:
        naps = [pool.submit(lambda n=n: time.sleep(random.random() / 50) or n) for n in range(12)]
        print([nap.result() for nap in as_completed(naps)])
    print(list(log))
    threading.Timer(0.02, print, ["after main"]).start()
"""


@pytest.mark.parametrize("flags", [(), ("--detail", "inputs"), ("--chaos",)])
def test_locks_queues_timeouts_and_daemons_replay(ws, flags):
    _, output = round_trip(ws, PRIMITIVES, *flags)
    assert output.endswith("after main\n")


def test_threads_that_run_only_library_code_are_preempted_and_replay(ws):
    _, output = round_trip(
        ws,
        """
        import collections, difflib, itertools, threading
        order = []
        def lines(name):
            return map(order.append, itertools.repeat(name, 300_000))
        threads = [threading.Thread(target=difflib.SequenceMatcher, args=(None, "", lines(n))) for n in "ab"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        print([(name, len(list(run))) for name, run in itertools.groupby(order)])
        """,
    )
    assert output.count("(") > 2


def test_native_work_without_the_gil_overlaps_with_other_threads(ws):
    _, output = round_trip(
        ws,
        """
        import hashlib, threading
        state, spins = ["before"], 0
        def digest():
            state[0] = "hashing"; hashlib.pbkdf2_hmac("sha256", b"a", b"b", 400_000); state[0] = "done"
        thread = threading.Thread(target=digest)
        thread.start()
        while state[0] != "done":
            spins += state[0] == "hashing"
        print(spins)
        """,
    )
    assert int(output) > 0


def test_threads_that_share_a_buffered_stream_neither_hang_nor_drift(ws):
    _, output = round_trip(
        ws,
        """
        import os, threading, time
        reading, writing = os.pipe()
        stream = open(reading, "rb")
        def read(name):
            print(name, stream.read(4), flush=True)
        threads = [threading.Thread(target=read, args=(n,)) for n in range(2)]
        for thread in threads:
            thread.start()
        for line in (b"one\\n", b"two\\n"):
            time.sleep(0.3)
            os.write(writing, line)
        os.close(writing)
        for thread in threads:
            thread.join()
        """,
    )
    assert "one" in output and "two" in output


def test_chaos_brings_out_a_race_that_is_too_short_for_the_usual_turns(ws):
    _, output = round_trip(
        ws,
        """
        import threading
        balance, start = 0, threading.Barrier(2)
        def plus_one(n):
            return n + 1
        def deposit():
            global balance
            start.wait()
            for _ in range(3000):
                balance = plus_one(balance)
        for _ in range(20):
            threads = [threading.Thread(target=deposit) for _ in range(2)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
        print(balance)
        """,
        "--chaos",
    )
    assert int(output) < 120_000


def test_an_exception_that_ends_a_thread_is_reported_and_replays(ws):
    recording, _ = round_trip(
        ws,
        """
        import threading
        thread = threading.Thread(target=lambda: 1 / 0)
        thread.start()
        thread.join()
        """,
    )
    assert ws.json("sql", recording, "select type, handled from exceptions")["rows"] == [["ZeroDivisionError", False]]


def test_a_fork_that_changes_the_threads_replays_too(ws):
    recording, _ = round_trip(ws, PRIMITIVES)
    fork = ws.json("fork", recording, "--schedule", "3")
    assert fork["stdout"].endswith("after main\n")
    assert ws.run("replay", fork["recording"]).stdout == fork["stdout"]


def test_a_waiter_that_is_cancelled_passes_its_wake_up_on(ws):
    source = """
        import ctypes, threading, time
        lock = threading.Lock()
        def work():
            try:
                with lock:
                    pass
            except TimeoutError:
                pass
        lock.acquire()
        threads = [threading.Thread(target=work, daemon=True) for _ in range(2)]
        for thread in threads:
            thread.start()
            time.sleep(0.1)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(threads[0].ident), ctypes.py_object(TimeoutError))
        lock.release()
        threads[1].join(60)
        print(threads[1].is_alive())
    """
    ws.write("app.py", source)
    assert ws.run("record", "-q", "python", "app.py").stdout == "False\n"
