"""The inputs that C logs by itself must be the very ones that the handlers in Python log."""

import random
import sqlite3
from contextlib import closing

import pytest

from replaytrace.log.trace import Trace
from tests.conftest import Workspace
from tests.network.servers import make_certificate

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


TRAFFIC = """
    import asyncio, socket, ssl, sys, time

    def attempt(function, *args):
        try:
            return function(*args)
        except (OSError, TypeError, ValueError) as error:
            return type(error).__name__

    async def main():
        serving, calling = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context(cafile="cert.pem")
        serving.load_cert_chain("cert.pem", "key.pem")
        near, far = socket.socketpair()
        ends = await asyncio.gather(
            accept(near, serving), asyncio.open_connection(sock=far, ssl=calling, server_hostname="127.0.0.1")
        )
        for words in (b"greeting", b"measured", b"x" * 40_000):
            if words == b"measured":
                time.process_time()
            for (_, writer), (reader, _) in (ends, ends[::-1]):
                writer.write(words)
                print(len(await reader.readexactly(len(words))))
        for _, writer in ends:
            writer.transport.abort()

    async def accept(sock, context):
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        transport, _ = await loop.connect_accepted_socket(lambda: protocol, sock, ssl=context)
        return reader, asyncio.StreamWriter(transport, protocol, reader, loop)

    __import__(sys.argv[1]).run(main())
    near, far = socket.socketpair()
    far.setblocking(False)
    print([attempt(near.sendall, data) for data in (b"one", b"", bytearray(b"two"), "text")])
    print([attempt(far.recv, size) for size in (2, 0, -1, 9, 9)], attempt(far.send, b"back"))
    near.close()
    print(attempt(far.recv, 9), attempt(far.recv, 9), attempt(far.send, b"late"))
    far.setblocking(True)
    print(attempt(far.sendall, b"late"))
"""
LIBPQ = """
    import psycopg

    one, other = [psycopg.connect("sslmode=require", autocommit=True) for _ in range(2)]
    print(one.execute("select %s, length(%s)", ["a", "b" * 300_000]).fetchall())
    one.execute("select pg_terminate_backend(pid, 60000) from pg_stat_activity "
                "where datname = current_database() and pid <> pg_backend_pid() and backend_type = 'client backend'")
    try:
        other.execute("select 1")
    except psycopg.OperationalError:
        print("lost")
"""


def traffic(recording):
    """The inputs of the network after the mark that a program sets once its handshakes, which vary, are over."""
    found = list(Trace(recording).inputs())
    mark = next(each.id for each in found if each.name == "clock.process_time")
    return [(i.name, i.key, i.sent, i.ok, i.result) for i in found[mark:] if i.kind in ("socket", "tls")]


@pytest.mark.parametrize("loop", ["asyncio", pytest.param("uvloop", marks=pytest.mark.slow)])
def test_shortcuts_of_the_network_log_what_python_would(ws: Workspace, loop: str) -> None:
    pytest.importorskip(loop)
    make_certificate(ws.root)
    ws.write("app.py", TRAFFIC)
    quick, slow = ws.record("app.py", loop), ws.record("app.py", loop, env={"REPLAYTRACE_DEBUG": "signals"})
    assert traffic(quick) == traffic(slow)
    assert ws.run("replay", quick).stdout == ws.python("app.py", loop).stdout


@pytest.mark.slow
def test_what_the_shortcuts_of_libpq_log_is_what_a_replay_asks_for(ws: Workspace, postgres) -> None:
    recording = ws.record_source(LIBPQ, env=postgres.env)
    assert ws.run("replay", recording).stdout == "[('a', 300000)]\nlost\n"


def test_a_sendall_that_has_to_wait_is_one_input(ws: Workspace) -> None:
    source = """
        import socket, threading

        near, far = socket.socketpair()
        near.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        data = bytes(range(250)) * 800
        threading.Thread(target=lambda: print(far.makefile("rb").read(len(data)) == data)).start()
        near.sendall(data)
    """
    recording = ws.record_source(source)
    assert [each.result for each in Trace(recording).inputs("socket.send")] == [200_000]
    assert ws.run("replay", recording).stdout == "True\n"
