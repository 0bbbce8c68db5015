"""Large files, changed files, and the native input and output that cannot be replayed."""

import socket

import pytest

from tests.conftest import Workspace

READER = """
    import ctypes, os
    libc, room = ctypes.CDLL(None), ctypes.create_string_buffer(4)
    libc.read(libc.open(os.path.abspath("data").encode(), os.O_RDONLY), room, 4)
    assert room.raw == b"good"
"""
CONNECTS = """
    import ctypes, socket, struct, sys
    libc = ctypes.CDLL(None)
    address = struct.pack("H", socket.AF_INET) + struct.pack(">H4B8x", int(sys.argv[1]), 127, 0, 0, 1)
    libc.connect(libc.socket(socket.AF_INET, socket.SOCK_STREAM, 0), address, 16)
"""
READS_STDIN = "import ctypes, sys\nctypes.CDLL(None).read(0, ctypes.create_string_buffer(4), 4)\n"


def forked_with_a_comment(ws: Workspace, recording) -> dict:
    ws.write("app.py", (ws.root / "app.py").read_text() + "# a comment\n")
    return ws.json("fork", recording, "--edited", code=None)


def test_a_changed_file_is_not_read(ws: Workspace) -> None:
    ws.write("data", "evil")
    recording = ws.record_source(READER, code=1)
    ws.write("data", "good")
    assert ws.json("replay", recording)["identical"]
    assert forked_with_a_comment(ws, recording)["verdict"] == "same"


def test_a_file_past_the_limit_is_used_only_while_its_hash_is_the_same(ws: Workspace) -> None:
    rest = bytes(1 << 20)
    ws.write("data", b"evil" + rest)
    recording = ws.record_source(READER, code=1, flags=["--max-size", "16M"])
    assert all(blob.stat().st_size < len(rest) for blob in (recording / "blobs").iterdir())
    assert ws.json("replay", recording)["identical"]
    ws.write("data", b"good" + rest)
    assert "data was too large to store, and it is now missing or changed" in ws.run("replay", recording, code=1).stderr
    assert forked_with_a_comment(ws, recording)["verdict"] == "inconclusive"


@pytest.mark.parametrize(("source", "what"), [(CONNECTS, "opens a network connection"), (READS_STDIN, "reads from")])
def test_what_cannot_be_replayed_is_named_at_once(ws: Workspace, source: str, what: str) -> None:
    program, recording = ws.write("app.py", source), ws.new_path()
    program.write_text(program.read_text() + "print('later', file=sys.stderr)\n")
    with socket.create_server(("127.0.0.1", 0)) as server:
        notices = ws.run("record", "-o", recording, "app.py", server.getsockname()[1], stdin="data").stderr
    assert f"ctypes {what}" in notices.partition("later")[0]
    replayed = ws.json("replay", recording, code=1)
    assert replayed["native_libraries"] == ["ctypes"]
    assert what in replayed["first_divergence"]["replayed"]
    forked = forked_with_a_comment(ws, recording)
    assert forked["verdict"] == "inconclusive" and f"ctypes {what}" in forked["reason"]


def test_an_unsupported_call_from_python_is_named_at_once(ws: Workspace) -> None:
    source = """
        import sqlite3, sys
        database = sqlite3.connect(":memory:")
        database.execute("create table t as select zeroblob(1) as b")
        database.blobopen("t", "b", 1)
        print("later", file=sys.stderr)
    """
    notices = ws.run("record", "-o", ws.new_path(), ws.write("app.py", source)).stderr
    assert "blobopen. This run can be browsed, but not replayed" in notices.partition("later")[0]


def test_a_drift_beside_a_librarys_thread_says_so(ws: Workspace) -> None:
    source = """
        import ctypes
        libc, thread, now = ctypes.CDLL(None), ctypes.c_ulong(), (ctypes.c_long * 2)()
        libc.pthread_create(ctypes.byref(thread), None, libc.sched_yield, None)
        libc.clock_gettime(1, now)
        print(*now)
    """
    assert "had threads of its own" in ws.run("replay", ws.record_source(source), code=1).stderr
