"""The keeper of a replay server: it runs the pass, bounds the checkpoints' memory, and ends the server.

It runs outside the sandbox, in a process of its own or in a sweep's thread, and needs only the standard library.
"""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from typing import NamedTuple, TypedDict

from replaytrace.temporary import unfinished_folder
from replaytrace.wire import checkpoints as names

# In the server's folder. The keeper holds a lock on LOCK, clients touch USED, and a checkpoint's pipe is AT-....
LOCK, USED, ORDERS, STATE, AT = "lock", "used", "orders.json", "state.json", "at"
STOP = "stop"  # a line for the pipe `ASKS`
EVERYWHERE = 1 << 62

MAX_CHECKPOINTS = 256
MIN_GAP = 0.08  # processor seconds between checkpoints
BYTES_A_SECOND = 100 << 20  # A page that changes after a checkpoint is copied, so many changes widen the gap.


class Orders(TypedDict):
    """What a keeper is to do."""

    recording: str
    process: str
    argv: list[str]
    environ: dict[str, str]
    summarize: list[str] | None  # a command to run beside the pass, which makes searches of the steps quick
    memory: int  # bytes that the checkpoints may hold
    idle_seconds: float
    min_seconds: float  # A pass that takes less processor time than this is not worth keeping.
    owner: int | None  # a process with which the server ends


class State(TypedDict):
    """What a keeper tells its clients."""

    pid: int
    reached: int  # No more checkpoints are to be expected up to this step.
    checkpoints: int
    bytes: int  # at most what they hold


class _Checkpoint(NamedTuple):
    seconds: float
    pid: int
    path: str
    pipe: int


def main() -> None:
    """Keep the server whose folder the command line names. The lock on it is inherited."""
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        keep(sys.argv[1])


def keep(home: str) -> None:
    """Run the server in this folder until it is idle or stopped, and then remove the folder."""
    with open(os.path.join(home, ORDERS), encoding="utf-8") as file:
        orders: Orders = json.load(file)
    with suppress(_Over, OSError), unfinished_folder(home):
        keeper = _Keeper(home, orders)
        try:
            keeper.run()
        finally:
            keeper.close()


class _Over(Exception):
    """The server is to end."""


class _Keeper:
    def __init__(self, home: str, orders: Orders) -> None:
        self._home, self._orders = home, orders
        self._parked: list[_Checkpoint] = []
        self._bytes = 0
        self._offered = 0, 0.0, 0  # the step, the processor seconds, and the process of the pass
        self._is_passing = True
        self._is_brief = False
        self._held = ExitStack()
        work = os.path.join(home, names.WORK)
        self._asks = self._hold(os.path.join(work, names.ASKS))
        self._answers = self._hold(os.path.join(home, names.ANSWERS))
        self._next = -1
        with open(os.path.join(work, names.STDERR), "ab") as errors:
            self._process = subprocess.Popen(
                orders["argv"],
                env=orders["environ"],
                cwd=os.path.join(work, names.SCRATCH),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
            )
        if orders["summarize"]:
            self._held.callback(self._held.enter_context(subprocess.Popen(orders["summarize"])).kill)

    def _hold(self, pipe: str) -> int:
        fd = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
        self._held.callback(os.close, fd)
        return fd

    def run(self) -> None:
        """Answer the pass, and raise `_Over` when the server is to end."""
        waiting = select.poll()
        waiting.register(self._asks, select.POLLIN)
        self._publish(-1)
        while self._is_wanted():
            if waiting.poll(50 if self._is_passing or self._is_brief else 500):
                for line in os.read(self._asks, 4096).decode(errors="replace").splitlines():
                    self._hear(*line.split())
            elif self._is_passing and self._has_exited():
                self._finish_pass(self._offered[1])
        raise _Over

    def _has_exited(self) -> bool:
        # It is not reaped, so that its id stays that of our process group.
        return os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def _is_wanted(self) -> bool:
        orders = self._orders
        idle = time.time() - os.stat(os.path.join(self._home, USED)).st_mtime
        return (
            idle < (0.25 if self._is_brief else orders["idle_seconds"])
            and os.path.isdir(orders["recording"])
            and (orders["owner"] is None or _is_alive(orders["owner"]))
        )

    def _hear(self, what: str = "", *words: str) -> None:
        answer = ""
        if what == "offer":
            self._offered = int(words[0]), float(words[1]), int(words[2])
            answer = self._consider(is_copyable=words[3] == "1")
        elif what == "parked":
            self._accept(*map(int, words))
        elif what == "end":
            self._finish_pass(float(words[0]))
        else:
            raise _Over
        os.write(self._answers, f"{answer}\n".encode())

    def _finish_pass(self, seconds: float) -> None:
        self._is_passing, self._is_brief = False, seconds < self._orders["min_seconds"]
        self._publish(EVERYWHERE)

    def _consider(self, is_copyable: bool) -> str:
        _, seconds, pid = self._offered
        gap = max(MIN_GAP, seconds / MAX_CHECKPOINTS)
        if is_copyable and not _shares_memory(pid):
            memory = _memory(pid)
            gap = max(gap, memory.private / BYTES_A_SECOND) if self._parked else gap
            if self._make_room(memory):
                os.mkfifo(path := os.path.join(self._home, names.NEXT), 0o600)
                self._next = os.open(path, os.O_RDWR)
                return f"1 {gap}"
        self._publish(EVERYWHERE)  # There is no telling when the next one comes, so no client should wait for it.
        return f"0 {2 * gap}"

    def _make_room(self, memory: _Memory) -> bool:
        """Drop checkpoints until one more fits. It adds the pages that the pass does not yet share with any."""
        limit = self._orders["memory"]
        if memory.whole > limit:
            return False
        if len(self._parked) >= MAX_CHECKPOINTS:
            self._drop_one()
        self._bytes += memory.private
        if self._bytes > limit:
            self._bytes = memory.share + sum(_memory(each.pid).share for each in self._parked)
            while self._parked and self._bytes > 0.8 * limit:  # well below, because measuring them all is slow
                self._drop_one()
        return True

    def _drop_one(self) -> None:
        """End the checkpoint whose neighbours are closest together."""
        times = [0.0, *(each.seconds for each in self._parked), self._offered[1]]
        dropped = self._parked.pop(min(range(len(self._parked)), key=lambda n: times[n + 2] - times[n]))
        self._bytes -= _memory(dropped.pid).private
        with suppress(FileNotFoundError):
            os.unlink(dropped.path)
        os.close(dropped.pipe)

    def _accept(self, pid: int, log_bytes: int, millis: int) -> None:
        step, seconds, original = self._offered
        draft = os.path.join(self._home, names.NEXT)
        # Threads are counted only now, because libraries such as OpenBLAS end theirs when the process forks.
        is_whole = len(os.listdir(f"/proc/{original}/task")) == 1
        if is_whole:
            path = os.path.join(self._home, f"{AT}-{step}-{log_bytes}-{millis}")
            self._parked.append(_Checkpoint(seconds, pid, path, os.open(draft, os.O_WRONLY)))
        os.close(self._next)
        self._next = -1
        os.rename(draft, path) if is_whole else os.unlink(draft)
        self._publish(step if is_whole else EVERYWHERE)

    def _publish(self, reached: int) -> None:
        state: State = {"pid": os.getpid(), "reached": reached, "checkpoints": len(self._parked), "bytes": self._bytes}
        with open(draft := os.path.join(self._home, f"{STATE}.draft"), "w", encoding="utf-8") as file:
            json.dump(state, file)
        os.replace(draft, os.path.join(self._home, STATE))

    def close(self) -> None:
        """End every process of the server. Clients learn first that no result counts any more."""
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(self._home, USED))
        for pipe in [*(each.pipe for each in self._parked), self._next]:
            if pipe >= 0:
                os.close(pipe)
        self._held.close()
        deadline = time.monotonic() + 1
        while not self._has_exited() and time.monotonic() < deadline:  # The pass reaps the checkpoints.
            time.sleep(0.002)
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


class _Memory(NamedTuple):
    """Bytes of a process, with its page tables: all that it wrote, its share of those, and what it alone holds."""

    whole: int
    share: int
    private: int


def _memory(pid: int) -> _Memory:
    sizes: dict[bytes, int] = {}
    for name in ("smaps_rollup", "status"):
        with suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
            sizes |= {words[0]: int(words[1]) << 10 for words in map(bytes.split, file) if words[-1:] == [b"kB"]}
    tables = sizes.get(b"VmPTE:", 0)
    return _Memory(*(tables + sizes.get(field, 0) for field in (b"Anonymous:", b"Pss_Anon:", b"Private_Dirty:")))


def _shares_memory(pid: int) -> bool:
    """Whether the process has a shared map, other than its log's, through which its copies could write to it."""
    with open(f"/proc/{pid}/maps", "rb") as file:
        return any(line.split()[1] in (b"rw-s", b"rwxs") and not line.endswith(b"main.tail\n") for line in file)


def _is_alive(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()[0] != b"Z"
    except OSError:
        return False
