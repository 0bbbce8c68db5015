import socket
import subprocess
import sys

import pytest

from tests.conftest import Workspace
from tests.files.helpers import fork

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the kernel's part of the sandbox needs Linux")

NATIVE = """
import ctypes, os, struct, sys
libc = ctypes.CDLL(None)
act = False
if act:
    path, port, pid = sys.argv[1].encode(), int(sys.argv[2]), int(sys.argv[3])
    address = struct.pack("=H", 2) + struct.pack("!H4B8x", port, 127, 0, 0, 1)
    print(
        libc.open(path, os.O_WRONLY | os.O_TRUNC),
        libc.open(path + b".new", os.O_WRONLY | os.O_CREAT, 0o600),
        libc.truncate(path, 0),
        libc.chmod(path, 0),
        libc.utimes(path, None),
        libc.rename(path, path + b".moved"),
        libc.unlink(path),
        libc.connect(libc.socket(2, 1, 0), address, 16),
        libc.sendto(libc.socket(2, 2, 0), b"hello", 5, 0, address, 16),
        libc.kill(pid, 15),
        libc.execl(b"/bin/true", b"true", None),
    )
    print(libc.open(path, os.O_RDONLY) > 0, libc.pipe((ctypes.c_int * 2)()), libc.kill(libc.getpid(), 0))
"""


def test_native_code_cannot_reach_the_world(ws: Workspace) -> None:
    precious = ws.write("precious.txt", "as it was")
    before = precious.stat()
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.socket(type=socket.SOCK_DGRAM) as datagrams,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander,
    ):
        datagrams.bind(server.getsockname())
        recording = ws.record_source(NATIVE, precious, server.getsockname()[1], bystander.pid)
        forked = fork(ws, recording, "--at", f"app.py:{ws.line('app.py', 'if act')}", "--set", "act=True")
        assert forked["stdout"] == " ".join(["-1"] * 11) + "\nTrue 0 0\n"
        assert bystander.poll() is None
        server.setblocking(False)
        datagrams.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
        with pytest.raises(BlockingIOError):
            datagrams.recv(10)
    after = precious.stat()
    assert (after.st_mode, after.st_mtime_ns, precious.read_text()) == (before.st_mode, before.st_mtime_ns, "as it was")
    assert sorted(path.name for path in ws.root.iterdir()) == ["app.py", "precious.txt"]


def test_the_audit_hook_refuses_writes_outside_the_given_folders(ws: Workspace) -> None:
    (ws.root / "scratch").mkdir()
    source = """
import os
from replaytrace.runtime.core import sandbox
sandbox.audit([os.path.abspath("scratch")])
for name in ("scratch/in.txt", "out.txt"):
    try:
        os.close(os.open(os.path.abspath(name), os.O_WRONLY | os.O_CREAT))
    except PermissionError:
        print("refused", name)
"""
    assert ws.python("-c", source).stdout == "refused out.txt\n"
