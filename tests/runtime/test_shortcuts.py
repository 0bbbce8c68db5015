"""The inputs that C logs by itself must be the very ones that the handlers in Python log."""

import random
import sqlite3
from contextlib import closing

from replaytrace.log.trace import Trace
from tests.conftest import Workspace

PROGRAM = """
    import os, sqlite3, threading, time

    def attempt(function, *args):
        try:
            return function(*args)
        except Exception as error:
            return repr(error)

    def files():
        for name in ("small", "large"):
            with open(name, "rb", 0) as file:
                found = [file.read(size) for size in (1, 2, 0, 256, 257, 5000, 3, 70_000, None, 4)]
                file.seek(10)
                view = memoryview(bytearray(300))
                found += [file.readinto(view), bytes(view), file.readinto(view[:9]), os.read(file.fileno(), 7)]
                found += [attempt(file.readinto, bad) for bad in (view[::2], view.toreadonly(), view[:0], 3)]
                found += [attempt(os.read, file.fileno(), -1), attempt(file.read, True), file.tell()]
            for each in (*found, attempt(file.read, 1)):
                print(hash(each) if type(each) is bytes else each)
            with open(name, encoding="latin-1") as text:
                print(sum(map(len, text)))
        fd = os.open("small", os.O_WRONLY)
        print([attempt(os.read, fd, 1) for _ in range(3)])

    def rows():
        db = sqlite3.connect("shop.db", check_same_thread=False)
        print(list(db.execute("select * from t")))
        cursor = db.execute("select * from t")
        print([cursor.fetchone() for _ in range(5)], list(db.execute("update t set a = a returning a")))
        db.rollback()
        for failing in ("select abs(a) from t", "select cast(d as text) from t"):
            print(attempt(list, db.execute(failing)))
        cursor = db.execute("select a from t")
        other = threading.Thread(target=lambda: print(cursor.fetchone()))
        other.start()
        other.join()
        for db.row_factory in (sqlite3.Row, lambda cursor, row: (time.time(), 1 / row[0])[1:], None):
            print(attempt(lambda: [tuple(row) for row in db.execute("select a, b from t")]))
        cursor, db.text_factory = db.execute("select b from t"), bytes
        print(next(cursor))
        db.text_factory = str
        db.create_function("twice", 1, lambda text: text * 2)
        print(list(db.execute("select twice(b) from t")))
        db.close()
        print(attempt(next, cursor), attempt(cursor.fetchone))

    for clock in (time.time, time.monotonic_ns, time.perf_counter, time.process_time, time.thread_time_ns):
        print(type(clock()), attempt(clock, 1))
    files()
    rows()
"""


def test_shortcuts_log_what_python_would(ws: Workspace) -> None:
    ws.write("small", random.Random(1).randbytes(20_000))
    ws.write("large", random.Random(2).randbytes(1_200_000))
    with closing(sqlite3.connect(ws.root / "shop.db")) as db, db:
        db.execute("create table t (a, b, c, d)")
        rows = [(1, "tea", 0.5, b"ok"), (0, "é" * 300, None, b"\xff" * 300), (-(1 << 63), "", -1e300, b"")]
        db.executemany("insert into t values (?, ?, ?, ?)", rows)
    ws.write("app.py", PROGRAM)
    seed = {"PYTHONHASHSEED": "1"}
    quick = ws.record("app.py", env=seed)
    slow = ws.record("app.py", env={**seed, "REPLAYTRACE_DEBUG": "signals"})  # Debugging turns the shortcuts off.

    def inputs(recording):
        found = Trace(recording).inputs("file.read", "sqlite.fetch", "clock", "output")
        return [(i.name, i.key, i.sent, i.ok, type(i.result) if i.kind == "clock" else i.result) for i in found]

    assert inputs(quick) == inputs(slow)
    assert "".join(piece.text for piece in Trace(quick).output) == ws.python("app.py", env=seed).stdout
    assert ws.json("replay", quick)["identical"]
