"""Simulates child processes in a fork, which starts no real ones unless it is run with `--live`.

A child that the parent also started, with the same command and environment, does what it did in the recording. Its
output and its exit are released only after the fork has sent the input that preceded them. If the fork sends anything
else, the child's answer is unknown, and the fork is inconclusive.
"""

from __future__ import annotations

import sys
from errno import ECHILD, ESRCH
from posix import P_PID, WEXITED, WNOHANG, WNOWAIT, close, dup2, get_inheritable, waitid, waitpid
from posix import pipe as real_pipe
from posix import read as real_read
from posix import write as real_write

from replaytrace.runtime import _objects
from replaytrace.runtime.capture.files.pipes import End, Pipe
from replaytrace.runtime.core import scheduler
from replaytrace.runtime.core.descriptors import error, table
from replaytrace.runtime.simulate.children.recorded import NEVER, Child, RecordedPipe
from replaytrace.wire import files, processes
from replaytrace.wire.processes import KillKey, Waited, WaitKey

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from replaytrace.runtime.capture.simulators import Key
    from replaytrace.runtime.core.journal import Input
    from replaytrace.runtime.simulate.recording import Recording, Wait

_HARMLESS_SIGNALS = (0, 17, 18, 23, 28)  # the test for existence, and those that a process ignores unless it asks


class LivePipe:
    """With --live, the fork's end of a pipe to a real child."""

    def __init__(self, pipe: Pipe) -> None:
        self.pipe = pipe
        real = real_pipe()
        for fd, end in self._ends():
            dup2(real[end.writing], fd, get_inheritable(fd))
        if pipe.held:
            real_write(real[1], pipe.held)
        close(real[0])
        close(real[1])

    def _ends(self) -> list[tuple[int, End]]:
        return [(fd, end) for fd, end in table.items() if type(end) is End and end.pipe is self.pipe]

    def _end(self, writing: bool) -> int:
        return next(fd for fd, end in self._ends() if end.writing == writing)

    def readable(self) -> bool:
        """Whether a read would return now."""
        return _objects.ready(self._end(False), False)

    def read(self, size: int) -> bytes:
        """Read from the real pipe."""
        return real_read(self._end(False), size)

    def write(self, data: bytes) -> int:
        """Write to the real pipe."""
        return real_write(self._end(True), data)


class SimulatedChildren:
    """All the children of a recording, as one fork meets them.

    `pipes` holds the fork's pipes by their labels. `changed_files(until)` lists the files that the fork has left
    different from the parent's at that input. `on_killed` is called when only the fork kills a child.
    """

    def __init__(
        self,
        recording: Recording,
        wait: Wait,
        pipes: dict[str, Pipe],
        changed_files: Callable[[int], list[str]],
        on_killed: Callable[[], None],
    ) -> None:
        self.recording, self.block, self.fork_pipes = recording, wait, pipes
        self.changed_files, self.on_killed = changed_files, on_killed
        entries = recording.recorded(processes.PROCESS)
        self.children = [Child(recording, entry) for entry in entries if entry.name in processes.STARTS]
        self.by_pid = {child.pid: child for child in self.children if child.pid}
        traffic: dict[str, tuple[list[Input], list[Input]]] = {}
        for entry in recording.recorded(files.PIPE):
            if entry.ok and entry.name in (files.PIPE_READ, files.PIPE_WRITE):
                traffic.setdefault(files.path_of(entry.key), ([], []))[entry.name == files.PIPE_WRITE].append(entry)
        self.pipes = {
            label: RecordedPipe(recording, pipes, self.reached, label, *both) for label, both in traffic.items()
        }
        for child in self.children:
            for label in child.given:
                if isinstance(label, int):
                    continue
                pipe = self.pipes.setdefault(label, RecordedPipe(recording, pipes, self.reached, label, [], []))
                # The resource tracker is sent random names, and never answers.
                pipe.ignores_input |= "multiprocessing.resource_tracker" in child.command and bool(pipe.writes)
                pipe.children.append(child)
                if not pipe.local and not pipe.ignores_input:
                    child.pipes.append(pipe)
        unclaimed = [pipe for pipe in self.pipes.values() if self.children and not (pipe.children or pipe.local)]
        for pipe in unclaimed:
            pipe.peers = unclaimed
        for entry in entries:
            self._assign(entry)
        self.far_ends: dict[str, RecordedPipe | LivePipe] = {}
        self.last_result = -1

    def _assign(self, entry: Input) -> None:
        """Attach one of the parent's kills or waits to the child that it was about."""
        if entry.name == processes.KILL:
            pid, number = KillKey(*entry.key)
            if abs(pid) in self.by_pid and number:
                self.by_pid[abs(pid)].kills.append(entry)
        elif entry.name == processes.WAIT and entry.ok:
            asked, child = WaitKey(*entry.key), self.by_pid.get(Waited(*entry.result).pid)
            if child and asked.options & WNOWAIT:
                child.peeking_wait = entry
            elif child:
                child.final_wait = entry
            elif asked.pid in self.by_pid:
                self.by_pid[asked.pid].polls.append(entry.id)

    def reached(self, input_id: int) -> None:
        """Note that the fork has been given the result of that input of the parent's."""
        self.last_result = max(self.last_result, input_id)

    def progress(self) -> int:
        """Return the parent's latest input from a child that the fork has reached too."""
        return max(self.last_result, self.recording.position - 1)

    def caught_up(self, until: int) -> bool:
        """Whether the fork has started its children, and sent them all that the parent had by that input."""
        earlier = [child for child in self.children if child.start.id < until]
        return all(child.started and (child.diverged() or child.has_received(until)) for child in earlier)

    def all_reaped(self, until: int) -> bool:
        """Whether the parent had seen all its children end by that input, and the fork has seen the same."""
        return all(child.end <= min(until, self.progress()) for child in self.children if child.start.id < until)

    def contacts(self) -> list[int]:
        """Return the inputs in which the parent got output or an exit status from a child, in order."""
        found = [child.end for child in self.children if child.end != NEVER]
        for pipe in self.pipes.values():
            found += [read.id for read in pipe.reads if pipe.children and not pipe.local and read.result]
        return sorted(found)

    def writer_of(self, serial: int, before: int) -> Child | None:
        """Return the last child that had that open file of the parent's as its output, and had ended by that input."""
        return next((child for child in reversed(self.children) if child.end < before and serial in child.given), None)

    def output(self, at_exit: bool) -> list[tuple[int, bytes]]:
        """Return all that the children have written to the terminal so far, as pairs of stream and bytes."""
        everything = at_exit and all(child.started and not child.diverged() for child in self.children)
        last = NEVER if everything else self.progress() + 1
        entries = self.recording.recorded(files.OUTPUT_CHILDREN)
        return [part for entry in entries if entry.id <= last for part in entry.result]

    def far_end(self, label: str) -> RecordedPipe | LivePipe | None:
        """Return what answers for a child's end of the fork's pipe, or None if both ends are the program's."""
        if label in self.far_ends:
            return self.far_ends[label]
        pipe = self.pipes.get(label)
        if pipe is None or pipe.local or pipe.pipe is not self.fork_pipes[label]:
            return None
        # A pipe that no start mentions went to a child over a socket, or native code writes to it.
        return pipe if pipe.children or pipe.reads or self.children else None

    def is_used_up(self, label: str) -> bool:
        """Whether the fork has read all that came through a pipe from another process, whose end was never seen."""
        pipe = self.pipes.get(label)
        return pipe is None or not (pipe.local or pipe.backlog.pieces or pipe.backlog.finished)

    def _changed_argument(self, child: Child) -> str | None:
        """Return a file that the command names and that the fork has changed."""
        words = {word.strip("'\"<>;|&()").rpartition("/")[2] for word in child.command.replace("=", " ").split()}
        return next((path for path in self.changed_files(child.start.id) if path.rpartition("/")[2] in words), None)

    def start(self, name: str, key: Key, sent: object, given: Key, live: Callable[[], int] | None) -> Any:
        """Start the recorded child that has this command and environment. With --live, `live` starts any other."""
        same_command = [c for c in self.children if (c.start.name, c.start.key) == (name, key)]
        alike = [c for c in same_command if c.start.sent == sent]
        child = next((c for c in alike if not c.started and c.accepts(given)), None)
        changed = child and self._changed_argument(child)
        if child and not changed:
            return self._restart(child, given)
        if not (self.recording.live and live):
            problem = " with other environment variables"
            if alike or not same_command:
                problem = f" on {changed}, which it has changed" if changed else ", which the recording does not hold"
            self.recording.inconclusive(f"the fork runs `{processes.command_text(name, key)}`{problem}")
        for label in given:
            if isinstance(label, str):
                self.far_ends[label] = LivePipe(self.fork_pipes[label])
        pid = live()
        if name == processes.SPAWN:
            scheduler.live_children.add(pid)
        return pid, None, given

    def _restart(self, child: Child, given: Key) -> tuple[Any, ...]:
        child.restarted = True
        pid, log, _, *rest = child.start.value()
        for ours, theirs in zip(given, child.given, strict=True):
            if isinstance(theirs, int):
                child.files[theirs] = ours
                continue
            recorded, pipe = self.pipes[theirs], self.fork_pipes[ours]
            if not recorded.local and recorded.pipe is None:
                recorded.bound, self.far_ends[ours] = pipe, recorded
                recorded.mismatched = not recorded.ignores_input and not recorded.expected.startswith(pipe.held)
        if child.start.name == processes.SYSTEM:
            self.reached(child.start.id)
        return (pid, log, given, *rest)

    def has_ended(self, pid: int) -> bool:
        """Whether a wait for that child would return now."""
        if pid in scheduler.live_children:
            return waitid(P_PID, pid, WEXITED | WNOHANG | WNOWAIT) is not None
        return pid in self.by_pid and self.by_pid[pid].ended()

    def wait(self, function: str, pid: int, options: int) -> tuple[Any, ...]:
        """Wait for a child as that function of `os` would, and return the fields of `Waited`."""
        if pid in scheduler.live_children:
            if not options & WNOHANG:
                self.block(lambda: self.has_ended(pid), None)
            ended, status = waitpid(pid, WNOHANG)
            scheduler.live_children.discard(ended)
            return ended, status, None
        running = [c for c in self.by_pid.values() if c.started and not c.waited_for and (pid <= 0 or c.pid == pid)]
        if not running:
            raise error(ECHILD)
        running.sort(key=lambda child: child.end)
        child = next((child for child in running if child.ended()), running[0])
        if options & WNOHANG:
            # The child takes as many polls to finish as it did, so that a time-out runs out as it did.
            child.polls = [number for number in child.polls if number >= self.recording.position]
            if (child.polls and not child.diverged() and child.polls.pop()) or not child.ended():
                return (0, 0, None)
        elif child.final_wait is not None:
            self.block(child.ended, None)
        recorded = child.peeking_wait if options & WNOWAIT else child.final_wait
        if child.killed_by and function != "waitid":
            child.reaped = True
            return child.pid, child.killed_by, None
        if child.diverged():
            self.recording.inconclusive(f"the fork tells `{child.command}` something else, so its outcome is not known")
        if recorded is None or (WaitKey(*recorded.key).function == "waitid") != (function == "waitid"):
            self.recording.inconclusive(
                f"the fork waits for `{child.command}`, whose outcome the recording does not hold"
            )
        child.reaped = not options & WNOWAIT
        self.reached(recorded.id)
        return tuple(recorded.result)

    def _kill_served(self, pid: int, number: int) -> bool:
        """End a fork server's child that the parent let end by itself, if no child had more output before that."""
        pipe = next((pipe for pipe in self.pipes.values() if pipe.served_pid() == pid), None)
        is_recorded = any(entry.key == (pid, number) for entry in self.recording.recorded(processes.KILL))
        if pipe is None or is_recorded or number in _HARMLESS_SIGNALS:
            return False
        if not all(peer.served_pid() or peer.drained(pipe.reads[-1].id) for peer in pipe.peers):
            return False
        pipe.backlog.pieces[:] = [(-1, (-number).to_bytes(8, sys.byteorder, signed=True))]
        return True

    def kill(self, pid: int, number: int, live: Callable[[], None]) -> None:
        """Send a signal. One that the parent did not send ends the child, unless a process ignores it by default."""
        child = self.by_pid.get(abs(pid))
        if abs(pid) in scheduler.live_children:
            return live()
        if child is None or not child.started:
            if not self._kill_served(pid, number):
                self.recording.recorded_answer(processes.KILL, (pid, number))
            return None
        if child.waited_for:
            raise error(ESRCH)
        later = [kill for kill in child.kills if kill.id >= self.recording.position]
        if repeated := next((kill for kill in later if KillKey(*kill.key).signal == number), None):
            child.kills.remove(repeated)
        elif number not in _HARMLESS_SIGNALS and not child.ended():
            child.killed_by = number
            self.on_killed()
        return None
