import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.conftest import Workspace

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the kernel's part of the sandbox needs Linux")

NATIVE = """
import ctypes, os, struct, sys
libc = ctypes.CDLL(None, handle=-1)  # RTLD_NEXT finds the real functions, and so goes round the recorder
path, port, pid = sys.argv[1].encode(), int(sys.argv[2]), int(sys.argv[3])
address = struct.pack("=H", 2) + struct.pack("!H4B8x", port, 127, 0, 0, 1)

def act():
    return [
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
        libc.open(path, os.O_RDONLY),
        libc.pipe((ctypes.c_int * 2)()),
        libc.kill(libc.getpid(), 0),
    ]

failed = True
assert not failed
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
        recording = ws.record_source(NATIVE, precious, server.getsockname()[1], bystander.pid, code=1)
        assert ws.json("eval", recording, "--at", "failure", "act()")["results"][0]["value"] == repr([-1] * 12 + [0, 0])
        at = f"app.py:{ws.line('app.py', 'assert not')}"
        for call in ("connect(libc.socket(2, 1, 0), address, 16)", "execl(b'/bin/true', b'true', None)"):
            forked = ws.json("fork", recording, "--at", at, "--set", f"failed=libc.{call} == 0")
            assert (forked["verdict"], "the sandbox refuses" in forked["reason"]) == ("inconclusive", True)
        assert bystander.poll() is None
        server.setblocking(False)
        datagrams.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
        with pytest.raises(BlockingIOError):
            datagrams.recv(10)
    after = precious.stat()
    assert (after.st_mode, after.st_mtime_ns, precious.read_text()) == (before.st_mode, before.st_mtime_ns, "as it was")
    assert sorted(path.name for path in ws.root.iterdir()) == [".replaytrace", "app.py", "precious.txt"]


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


# Runs a command as on a kernel without Landlock, by a seccomp filter that answers ENOSYS to landlock_create_ruleset.
OLD_KERNEL = """
import ctypes, os, struct, sys
rules = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (0x06, 0, 0, 0x50000 | 38), (0x06, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
libc, word = ctypes.CDLL(None), ctypes.c_long
assert libc.prctl(38, word(1), word(0), word(0), word(0)) == 0
assert libc.prctl(22, word(2), struct.pack("HP", len(rules), ctypes.addressof(code))) == 0
os.execv(sys.executable, [sys.executable, "-m", "replaytrace", *sys.argv[1:]])
"""


@pytest.mark.slow
def test_without_landlock_nothing_is_rerun_unless_the_user_allows_it(ws: Workspace) -> None:
    recording = ws.record_source("rate = 0\nassert rate == 1\n", code=1)
    change = ("fork", recording, "--at", "app.py:2", "--set", "rate=1")
    for command in (("replay", recording), ("eval", recording, "--at", "app.py:2", "rate"), change):
        refused = ws.python("-c", OLD_KERNEL, *command, code=2)
        assert (refused.returncode, "no Landlock" in refused.stderr, "--unconfined" in refused.stderr) == (
            2,
            True,
            True,
        )
    ranked = json.loads(ws.python("-c", OLD_KERNEL, "localize", recording, "--json").stdout)
    assert "no Landlock" in " ".join(ranked["notices"])
    assert not any(suspect["confirmed"] for suspect in ranked["suspects"])
    assert "fixed" in ws.python("-c", OLD_KERNEL, *change, "--unconfined").stdout
    ws.write("pyproject.toml", "[tool.replaytrace]\nunconfined = true\n")
    assert "not fully confined" in ws.python("-c", OLD_KERNEL, "replay", recording).stderr


def test_a_fix_may_import_libraries_and_read_the_systems_data(ws: Workspace) -> None:
    source = "def lookup():\n    return None\n\nassert lookup() is not None\n"
    recording = ws.record_source(source, code=1)
    fix = (
        "import mimetypes, numpy, ssl, zoneinfo; ssl.create_default_context(); zoneinfo.ZoneInfo('Europe/Paris'); "
        "return mimetypes.guess_type('a.png')[0]"
    )
    ws.write("app.py", source.replace("return None", fix))
    assert ws.json("fork", recording, "--edited")["verdict"] == "fixed"


def test_a_live_fork_first_lists_the_writes_that_it_may_repeat(ws: Workspace) -> None:
    source = "import os\nos.system('true early')\nfor n in [1]:\n    os.system(f'true {n}')\n"
    said = ws.run("fork", ws.record_source(source), "--at", "app.py:4", "--set", "n=2", "--live").stderr
    assert "may repeat" in said
    assert "true 1" in said
    assert "early" not in said


def test_a_huge_patch_is_refused_without_being_read(ws: Workspace) -> None:
    recording = ws.record_source("pass\n")
    os.truncate(ws.write("huge.patch", ""), 2 << 30)
    refused = ws.run("fork", recording, "--patch", "huge.patch", code=2)
    assert "is larger than 32 MB" in refused.stderr


def test_a_damaged_blob_is_not_replayed(ws: Workspace) -> None:
    recording = ws.record_source("value = 1\nassert value == 2\n", code=1)
    (blob,) = (path for path in (recording / "blobs").iterdir() if path.read_bytes().startswith(b"value = 1"))
    os.truncate(blob, 10)
    refused = ws.run("replay", recording, code=2)
    assert "is damaged" in refused.stderr
    blob.unlink()
    refused = ws.run("replay", recording, code=2)
    assert "is missing" in refused.stderr


def _workers(temporary: Path) -> list[str]:
    """The reruns whose job lies in this folder."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            command = Path(f"/proc/{pid}/cmdline").read_bytes()
        except OSError:
            continue
        if bytes(temporary) in command and b"boot.py" in command:
            found.append(pid)
    return found


def _eventually(holds) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(("change", "workers"), [(("--set", "n=-1"), 1), (("--sweep", "n=[-1, -2]", "-j", "2"), 2)])
def test_a_killed_command_leaves_nothing(ws: Workspace, change: tuple[str, ...], workers: int) -> None:
    source = "def count(n):\n    while n:\n        n -= 1\n        sum(range(200000))\n\ncount(1)\n"
    recording, temporary = ws.record_source(source), ws.root / "tmp"
    temporary.mkdir()
    command = [sys.executable, "-m", "replaytrace", "fork", recording, "--at", "count", *change]
    with subprocess.Popen(command, cwd=ws.root, env={**os.environ, "TMPDIR": str(temporary)}) as process:
        try:
            _eventually(lambda: len(_workers(temporary)) >= workers)
        finally:
            process.send_signal(signal.SIGKILL)
    _eventually(lambda: not (_workers(temporary) or [*temporary.iterdir(), *ws.root.glob(".replaytrace/2*")]))
