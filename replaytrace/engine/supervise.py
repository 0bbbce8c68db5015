"""Runs the recorded program in the foreground, as if the shell had started it."""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
else:
    signal = sys.modules["_signal"]  # `signal` itself imports enum, which start-up can do without

POLL_SECONDS = 0.05
BUSY_POLL_SECONDS = 0.01  # just after there was work; the wait then doubles
_PASSED_ON = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
_AWAITED = {*_PASSED_ON, signal.SIGCHLD}


class _GroupListener:
    """A bystander in our process group that never handles a signal.

    One sent to the whole group has reached the program already. Only one that the listener lacks is ours to pass on.
    """

    def __init__(self) -> None:
        reading, self._pipe = os.pipe()
        actions = [(os.POSIX_SPAWN_DUP2, reading, 0), (os.POSIX_SPAWN_DUP2, reading, 1), (os.POSIX_SPAWN_CLOSE, 2)]
        try:
            self._pid = os.posix_spawn("/bin/cat", ["cat"], {}, file_actions=actions)
        except OSError:
            self._pid = 0
        os.close(reading)

    def saw(self, number: int) -> bool:
        try:
            with open(f"/proc/{self._pid}/status", encoding="ascii") as status:
                return any(line.startswith("ShdPnd:") and int(line[7:], 16) >> (number - 1) & 1 for line in status)
        except OSError:
            return False

    def dismiss(self) -> None:
        """End the listening process."""
        os.close(self._pipe)
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)


class Supervised:
    """Entering starts the program. Until the exit, signals that are meant for it are held for `wait` to pass on."""

    def __init__(self, argv: list[str], environ: dict[str, str]) -> None:
        self._argv, self._environ = argv, environ

    def __enter__(self) -> Supervised:
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        try:
            self._pid = os.posix_spawn(self._argv[0], self._argv, self._environ, setsigmask=self._mask)
        except BaseException:
            self.__exit__()
            raise
        self._began, self._listener = time.monotonic(), _GroupListener()
        return self

    def __exit__(self, *_: object) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def wait(self, timeout: float | None, meanwhile: Callable[[], bool]) -> tuple[int, bool, bool]:
        """The exit code, negative for a signal; whether the time ran out; and whether the user asked to stop.

        `meanwhile` does a little work, and tells whether it found any.
        """
        timed_out = interrupted = False
        pause = BUSY_POLL_SECONDS
        while not (ended := os.waitpid(self._pid, os.WNOHANG))[0]:
            arrived = signal.sigtimedwait(_AWAITED, pause)
            if arrived and arrived.si_signo in _PASSED_ON:
                interrupted |= arrived.si_signo not in (signal.SIGUSR1, signal.SIGUSR2)
                if arrived.si_pid and not self._listener.saw(arrived.si_signo):
                    os.kill(self._pid, arrived.si_signo)
                self._listener.dismiss()
                self._listener = _GroupListener()
            elif timeout and not timed_out and time.monotonic() >= self._began + timeout:
                timed_out = True
                kill_tree(self._pid)
            elif not arrived:
                pause = 0 if meanwhile() else min(max(2 * pause, BUSY_POLL_SECONDS), POLL_SECONDS)
        self._listener.dismiss()
        while signal.sigtimedwait(_PASSED_ON, 0):
            interrupted = True  # They came with the one that ended the program.
        return os.waitstatus_to_exitcode(ended[1]), timed_out, interrupted


def kill_tree(pid: int) -> None:
    children = []
    try:
        os.kill(pid, signal.SIGSTOP)
        for task in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{task}/children", encoding="ascii") as listed:
                children += listed.read().split()
    except OSError:
        pass
    for child in children:
        kill_tree(int(child))
    try:
        os.kill(pid, signal.SIGKILL)
    except ProcessLookupError:
        return
