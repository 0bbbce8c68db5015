"""Times the terminal UI on a long recording: the first screen, each key, and its memory.

The installed command runs in a pseudo-terminal. A key is answered when the frame that shows its move has been written.
"""

from __future__ import annotations

import argparse
import ctypes
import fcntl
import os
import pty
import re
import select
import statistics
import struct
import subprocess
import sys
import termios
import time
from collections import defaultdict
from pathlib import Path

import harness

PROGRAM = """\
import sys


class Account:
    def __init__(self, number):
        self.number = number
        self.balance = 0
        self.recent = []

    def post(self, amount):
        if amount % 7 == 0:
            amount += 1
        self.balance += amount
        self.recent.append(amount)
        if len(self.recent) > 8:
            del self.recent[0]
        return self.balance


def settle(accounts, day):
    total = 0
    for account in accounts:
        total += account.post(day + account.number)
    return total


def main(days):
    accounts = [Account(number) for number in range(40)]
    for day in range(days):
        total = settle(accounts, day)
        try:
            share = total // (day % 50)
        except ZeroDivisionError:
            print("day", day, "total", total)
    raise ValueError(f"the books do not balance: {share}")


main(int(sys.argv[1]))
"""
SIZE = (160, 50)
FRAME_END = b"\x1b[?2026l"
FIRST_SCREEN = "▶.*quit".encode()
CLICK = "\x1b[<0;{x};{y}M\x1b[<0;{x};{y}m"
KEYS = {
    "step into": "ssssSSSS",
    "step over": "nnnNNN",
    "loop iteration": "iI",
    "hit of a line": ".,",
    "step out": "rR",
    "exception": "eE",
}
UNSET = ("COLUMNS", "LINES", "NO_COLOR", "PYTHONDONTWRITEBYTECODE")
TARGETS = {"first screen": 2000, "key": 50, "memory": 500}


class Terminal:
    def __init__(self, recording: Path, cpu: bool = False) -> None:
        self.cpu = cpu
        self.fd, child = pty.openpty()
        fcntl.ioctl(child, termios.TIOCSWINSZ, struct.pack("HHHH", SIZE[1], SIZE[0], 0, 0))
        environ = {name: value for name, value in os.environ.items() if name not in UNSET}
        environ["PYTHONPYCACHEPREFIX"] = str(recording.parent / "bytecode")
        self.process = subprocess.Popen(
            [harness.REPLAYTRACE, "tui", recording],
            stdin=child,
            stdout=child,
            stderr=child,
            cwd=recording.parent,
            env=environ | {"TERM": "xterm-256color", "COLORTERM": "truecolor"},
            start_new_session=True,
        )
        os.close(child)

    def clock(self) -> float:
        """Seconds on the wall, or of the UI's processor time."""
        if not self.cpu:
            return time.perf_counter()
        clock = ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(self.process.pid, ctypes.byref(clock))
        return time.clock_gettime(clock.value)

    def read(self, seconds: float) -> bytes:
        if not select.select([self.fd], [], [], max(seconds, 0))[0]:
            return b""
        data = os.read(self.fd, 1 << 20)
        if b"\x1b[?2026$p" in data:
            # Told that the terminal can draw whole frames, Textual marks where each one ends.
            os.write(self.fd, b"\x1b[?2026;2$y")
        return data

    def wait_for(self, pattern: bytes) -> None:
        seen, deadline = b"", time.perf_counter() + 60
        while not re.search(pattern, seen, re.DOTALL):
            seen += self.read(deadline - time.perf_counter())
            if time.perf_counter() > deadline or b"Internal error" in seen:
                raise harness.Failed(f"The screen never showed {pattern!r}. It ended with {seen[-800:]!r}")

    def rest(self, seconds: float) -> None:
        deadline = time.perf_counter() + seconds
        while (left := deadline - time.perf_counter()) > 0:
            self.read(left)

    def press(self, key: str) -> float:
        """Milliseconds until the source is drawn anew, or the status line says that there is nowhere to go."""
        began = self.clock()
        os.write(self.fd, key.encode())
        self.wait_for("(▶|This is|This line|That line|No exception).*".encode() + re.escape(FRAME_END))
        taken = self.clock() - began
        self.rest(0.08)
        return 1000 * taken

    def quit(self) -> float:
        """The peak memory, in MB, of the UI or of the largest replay that it started."""
        os.write(self.fd, b"q")
        try:
            while self.read(30):
                pass
        except OSError:
            pass
        _, status, usage = os.wait4(self.process.pid, 0)
        self.process.returncode = os.waitstatus_to_exitcode(status)
        return usage.ru_maxrss / 1024


def make_recording(folder: Path, steps: int) -> Path:
    (folder / "ledger.py").write_text(PROGRAM)
    recording = folder / "recording"
    harness.record(folder, recording, "ledger.py", 100, codes=(1,))
    harness.record(folder, recording, "ledger.py", steps * 102 // harness.count_steps(recording), codes=(1,))
    return recording


def warm_up(recording: Path) -> None:
    """Compile the bytecode that an ordinary install has. Opening a recording stores nothing in it."""
    terminal = Terminal(recording)
    try:
        terminal.wait_for(FIRST_SCREEN)
    finally:
        terminal.quit()


def measure(recording: Path, places: int, cpu: bool) -> tuple[float, dict[str, list[float]], float]:
    began = 0 if cpu else time.perf_counter()
    terminal = Terminal(recording, cpu)
    try:
        terminal.wait_for(FIRST_SCREEN)
        first = 1000 * (terminal.clock() - began)
        terminal.rest(0.2)
        times: dict[str, list[float]] = defaultdict(list)
        times["step into"] += [terminal.press("S") for _ in range(10)]
        for place in range(places):
            column = 4 + (place * 61) % (SIZE[0] - 8)
            times["click on the strip"].append(terminal.press(CLICK.format(x=column, y=SIZE[1] - 2)))
            for name, keys in KEYS.items():
                times[name] += [terminal.press(key) for key in keys]
            if place % 5 == 4:
                terminal.rest(0.8)  # A pause starts a replay, which the next key must cancel.
        return first, times, terminal.quit()
    finally:
        if terminal.process.returncode is None:
            terminal.process.kill()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000_000)
    parser.add_argument("--places", type=int, default=20, help="how many places in the run to try the keys at")
    parser.add_argument("--cpu", action="store_true", help="processor time, which a busy machine disturbs less")
    args = parser.parse_args()
    with harness.scratch() as folder:
        recording = make_recording(folder, args.steps)
        print(f"{harness.count_steps(recording):,} steps, {SIZE[0]}x{SIZE[1]}; {harness.machine()}\n")
        warm_up(recording)
        first, times, memory = measure(recording, args.places, args.cpu)
    times["all keys"] = [taken for name, each in times.items() if "click" not in name for taken in each]
    table = harness.Table("Key", "Presses", "Median, ms", "95th, ms", "Worst, ms", first_width=18)
    for name, each in times.items():
        slow = sorted(each)[len(each) * 95 // 100]
        table.row(name, len(each), f"{statistics.median(each):.0f}", f"{slow:.0f}", f"{max(each):.0f}")
    print(f"\nFirst screen {first / 1000:.2f} s; peak memory {memory:.0f} MB")
    missed = [name for name, figure in zip(TARGETS, (first, slow, memory), strict=True) if figure > TARGETS[name]]
    if missed:
        print(f"Over the target (2 s, 50 ms, 500 MB): {', '.join(missed)}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
