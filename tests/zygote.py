"""Runs `replaytrace` commands in forks of one process that has already imported the package.

Importing takes most of a short command's time. A fork is still a process of its own, with the command's arguments,
environment, folder, standard streams and exit code, so nothing leaks from one command to the next.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# `record` must see a fresh process. The others spend their time elsewhere, or hold a terminal.
COLD_VERBS = ("record", "tui", "mcp")
_NOT_IMPORTED = {"__main__", "runtime", "tui", "mcp", "pytest_plugin"}
# An interpreter reads these variables as it starts, so a fork cannot take other values for them.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ")


def start_settings(env: dict[str, str]) -> dict[str, str]:
    """The part of an environment that a command must share with the zygote."""
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


class Zygote:
    """The tests' end of the connection. The process runs one command at a time, until the connection closes."""

    def __init__(self, env: dict[str, str]) -> None:
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, "-P", __file__, str(theirs.fileno())]
            # Python sets up its standard streams by their kind, and a command's streams are pipes.
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._process = subprocess.Popen(command, env=env, cwd="/", pass_fds=[theirs.fileno()], **pipes)

    def close(self) -> None:
        self._socket.close()
        self._process.communicate()

    def run(
        self, argv: list[str], cwd: str, env: dict[str, str], stdin: bytes, timeout: float
    ) -> tuple[int, bytes, bytes]:
        """Run one command, and return its exit code, stdout and stderr."""
        (their_in, our_in), (our_out, their_out), (our_err, their_err) = os.pipe(), os.pipe(), os.pipe()
        our_status, their_status = os.pipe()
        theirs = [their_in, their_out, their_err, their_status]
        socket.send_fds(self._socket, [json.dumps([argv, cwd, env]).encode()], theirs)
        for descriptor in theirs:
            os.close(descriptor)
        with open(our_status) as status, ThreadPoolExecutor(4) as pool:
            pid = int(status.readline())
            pool.submit(_write, our_in, stdin)
            stdout, stderr, code = pool.submit(_read, our_out), pool.submit(_read, our_err), pool.submit(status.read)
            try:
                return int(code.result(timeout)), stdout.result(timeout), stderr.result(timeout)
            except TimeoutError:
                raise subprocess.TimeoutExpired(argv, timeout) from None
            finally:
                if not code.done():
                    os.kill(pid, signal.SIGKILL)


def _read(descriptor: int) -> bytes:
    with open(descriptor, "rb") as pipe:
        return pipe.read()


def _write(descriptor: int, content: bytes) -> None:
    with contextlib.suppress(BrokenPipeError), open(descriptor, "wb") as pipe:
        pipe.write(content)


def _import_the_package() -> None:
    import replaytrace

    root = Path(replaytrace.__file__).parent
    for path in sorted(root.rglob("*.py")):
        parts = path.relative_to(root).with_suffix("").parts
        if _NOT_IMPORTED.isdisjoint(parts):
            # A broken module must fail only the commands that need it, and they will show its traceback.
            with contextlib.suppress(Exception):
                importlib.import_module(".".join(("replaytrace", *parts)).removesuffix(".__init__"))
    for name in ("duckdb", "numpy", "rich.progress", "rich.syntax", "rich.table"):
        importlib.import_module(name)
    gc.freeze()


def _serve(connection: socket.socket) -> None:
    """Fork for each request. This function returns only in a fork, which has then taken on the request's settings."""
    while True:
        request, descriptors, _, _ = socket.recv_fds(connection, 1 << 20, 4)
        if not request:
            sys.exit()
        *streams, status = descriptors
        if not (pid := os.fork()):
            break
        for descriptor in streams:
            os.close(descriptor)
        with contextlib.suppress(BrokenPipeError), open(status, "w") as report:
            print(pid, file=report, flush=True)
            print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), file=report)
    connection.close()
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
    for descriptor in descriptors:
        os.close(descriptor)
    sys.argv[:], cwd, env = json.loads(request)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)


if __name__ == "__main__":
    _import_the_package()
    _serve(socket.socket(fileno=int(sys.argv[1])))
    from replaytrace.cli.main import main

    sys.exit(main())
