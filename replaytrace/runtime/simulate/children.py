"""How children behave in a fork that simulates.

A child that the parent also started, with the same command and environment, does what it did then. It says a thing
only once the fork has told it all that the parent had told it by that time. If it is told something else, what it
would say is not known, and the fork is inconclusive.
"""

from __future__ import annotations

import sys
from errno import ECHILD, ESRCH
from posix import P_PID, WEXITED, WNOHANG, WNOWAIT, close, dup2, get_inheritable, waitid, waitpid
from posix import pipe as real_pipe
from posix import read as real_read
from posix import write as real_write

from replaytrace.runtime import _objects
from replaytrace.runtime.capture import signals
from replaytrace.runtime.capture.files import pipes
from replaytrace.runtime.capture.files.streams import Backlog
from replaytrace.runtime.core import journal, scheduler, session
from replaytrace.runtime.core.descriptors import error, table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_STARTS = ("process.spawn", "process.fork", "process.system")
_NEVER = 1 << 62
_HARMLESS_SIGNALS = (0, 17, 18, 23, 28)  # the probe, and those that a process ignores unless it asks


class Child:
    def __init__(self, start: Any) -> None:
        self.start = start
        self.pid: int = start.result[0] if start.ok and start.name != "process.system" else 0
        self.lines: list[Line] = []
        self.files: dict[int, int] = {}
        """The open files that it writes to: the fork's number for each of the parent's."""
        self.repeated = False
        self.ending: Any = None
        """The parent's wait that found it ended."""
        self.glimpse: Any = None
        """One that did so and left it to be waited for again."""
        self.polls: list[int] = []
        self.kills: list[Any] = []
        self.killed_by = 0
        self.reaped = False

    @property
    def started(self) -> bool:
        return self.repeated or self.start.id < journal.position

    @property
    def command(self) -> str:
        key = self.start.key[0]
        return " ".join(key) if isinstance(key, tuple) else key if isinstance(key, str) else "a forked child"

    @property
    def end(self) -> int:
        """The id of the input by which the parent knew that it was over."""
        number: int = (
            self.start.id if self.start.name == "process.system" else self.ending.id if self.ending else _NEVER
        )
        return number

    def takes(self, given: tuple[Any, ...]) -> bool:
        return not self.start.ok or list(map(type, self.start.result[2])) == list(map(type, given))

    def astray(self) -> bool:
        return bool(self.killed_by) or any(line.differs() for line in self.lines)

    def told(self, until: int) -> bool:
        if any(journal.position <= kill.id < until for kill in self.kills):
            return False
        return all(line.told(until) for line in self.lines)

    def ended(self) -> bool:
        return self.astray() or (self.ending is not None and self.told((self.glimpse or self.ending).id))


class Line:
    """A pipe of the parent's that a child held."""

    def __init__(self, label: str, reads: list[Any], writes: list[Any]) -> None:
        self.label = label
        self.reads = reads
        self.writes = [write.id for write in writes]
        self.expected = b"".join([write.sent[: write.result] for write in writes])
        self.totals = [0]
        for write in writes:
            self.totals.append(self.totals[-1] + write.result)
        self.children: list[Child] = []
        self.peers: list[Line] = []
        """If no start mentions it, all such pipes. They went over a socket to children that cannot be told apart."""
        self.bound: pipes.Pipe | None = None
        self.wrong = False
        self.deaf = False
        self._backlog: Backlog | None = None
        heard = b"".join([read.result for read in reads])
        self.local = bool(heard) and self.expected.startswith(heard)

    @property
    def pipe(self) -> pipes.Pipe | None:
        if self.bound is None and (not self.children or self.children[0].start.id < journal.position):
            return pipes.by_label.get(self.label)
        return self.bound

    @property
    def backlog(self) -> Backlog:
        self._backlog = self._backlog or Backlog(self.reads)
        return self._backlog

    def differs(self) -> bool:
        pipe = self.pipe
        cut_short = pipe is not None and True not in pipe.open_ends and pipe.written < len(self.expected)
        return self.wrong or cut_short

    def told(self, until: int) -> bool:
        low, high = 0, len(self.writes)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if self.writes[middle] < until else (low, middle)
        pipe = self.pipe
        return (pipe.written if pipe else 0) >= self.totals[low]

    def _holders(self) -> list[Child]:
        return [child for child in self.children if child.started]

    def said_all(self, until: int = _NEVER) -> bool:
        """Whether all that is left to read is what the parent itself wrote, as a pool does to stop its threads."""
        written_from = self.writes[0] if self.writes else _NEVER
        left = [(number, data) for number, data in self.backlog.pieces if number < until]
        return all(number > written_from and data in self.expected for number, data in left)

    def served_pid(self) -> int | None:
        """A fork server reports on a pipe of each child's own: first the pid, and later the exit code."""
        said = [read.result for read in self.reads if read.result]
        is_report = self.peers and not self.writes and 0 < len(said) <= 2 and all(len(part) == 8 for part in said)
        return int.from_bytes(said[0], sys.byteorder) if is_report else None

    def _spoils(self, child: Child) -> bool:
        """A pool's workers share their pipes, and which of them are still there to be killed is a matter of timing."""
        if not child.astray():
            return False
        if (len(self.children) > 1 and self.reads) or self.said_all():
            return any(line.differs() for line in child.lines)
        return True

    def readable(self) -> bool:
        holders = self._holders()
        if any(self._spoils(child) for child in holders) or any(peer.differs() for peer in self.peers):
            return True
        if self.backlog.pieces:
            until = self.backlog.pieces[-1][0]
            return all(child.told(until) for child in holders) and all(peer.told(until) for peer in self.peers)
        if self.peers and not self.backlog.finished:
            return False
        pipe = self.pipe
        # The end comes when no writer is left.
        return pipe is not None and True not in pipe.open_ends and all(child.ended() for child in holders[:1])

    def read(self, size: int) -> bytes:
        if any(peer.differs() for peer in self.peers):
            journal.inconclusive("the fork tells a child something else, so its answer is not known")
        for child in self._holders():
            if self._spoils(child) and not (child.killed_by and not self.backlog.pieces):
                journal.inconclusive(f"the fork tells `{child.command}` something else, so its answer is not known")
        if self.backlog.pieces:
            _hear(self.backlog.pieces[-1][0])
        data = self.backlog.take(size)
        if data is None:
            journal.inconclusive("the fork reads further in a child's output than the recording did")
        return data

    def write(self, data: bytes) -> int:
        pipe = self.pipe
        if pipe and not self.deaf and not self.expected.startswith(data, pipe.written):
            self.wrong = True
        return len(data)


class LivePipe:
    """With --live, the fork's end of a pipe to a real child."""

    def __init__(self, pipe: pipes.Pipe) -> None:
        self.pipe = pipe
        real = real_pipe()
        for fd, end in table.items():
            if type(end) is pipes.End and end.pipe is pipe:
                dup2(real[end.writing], fd, get_inheritable(fd))
        if pipe.held:
            real_write(real[1], pipe.held)
        close(real[0])
        close(real[1])

    def _end(self, writing: bool) -> int:
        ends = [(fd, end) for fd, end in table.items() if type(end) is pipes.End]
        return next(fd for fd, end in ends if end.pipe is self.pipe and end.writing == writing)

    def readable(self) -> bool:
        return _objects.ready(self._end(False), False)

    def read(self, size: int) -> bytes:
        return real_read(self._end(False), size)

    def write(self, data: bytes) -> int:
        return real_write(self._end(True), data)


class Script:
    def __init__(self) -> None:
        entries = journal.recorded("process")
        self.children = [Child(entry) for entry in entries if entry.name in _STARTS]
        self.by_pid = {child.pid: child for child in self.children if child.pid}
        traffic: dict[str, tuple[list[Any], list[Any]]] = {}
        for entry in journal.recorded("pipe"):
            if entry.ok and entry.name in ("pipe.read", "pipe.write"):
                traffic.setdefault(entry.key[0], ([], []))[entry.name == "pipe.write"].append(entry)
        self.lines = {label: Line(label, *both) for label, both in traffic.items()}
        for child in self.children:
            for label in child.start.result[2] if child.start.ok else ():
                if isinstance(label, int):
                    continue
                line = self.lines.setdefault(label, Line(label, [], []))
                # The resource tracker is told random names, and never answers.
                line.deaf |= "multiprocessing.resource_tracker" in child.command and bool(line.writes)
                line.children.append(child)
                if not line.local and not line.deaf:
                    child.lines.append(line)
        unclaimed = [line for line in self.lines.values() if self.children and not (line.children or line.local)]
        for line in unclaimed:
            line.peers = unclaimed
        for entry in entries:
            self._note(entry)
        self.outside: dict[str, Line | LivePipe] = {}
        self.heard = -1

    def _note(self, entry: Any) -> None:
        if entry.name == "process.kill" and abs(entry.key[0]) in self.by_pid and entry.key[1]:
            self.by_pid[abs(entry.key[0])].kills.append(entry)
        elif entry.name == "process.wait" and entry.ok:
            if entry.result[0] in self.by_pid and entry.key[2] & WNOWAIT:
                self.by_pid[entry.result[0]].glimpse = entry
            elif entry.result[0] in self.by_pid:
                self.by_pid[entry.result[0]].ending = entry
            elif entry.key[1] in self.by_pid:
                self.by_pid[entry.key[1]].polls.append(entry.id)


_script: Script | None = None


def current() -> Script:
    global _script
    _script = _script or Script()
    return _script


def _hear(number: int) -> None:
    current().heard = max(current().heard, number)


def progress() -> int:
    """The id of the parent's latest input from a child that the fork has reached too."""
    return max(current().heard, journal.position - 1)


def caught_up(until: int) -> bool:
    """Whether the fork has started and told its children all that the parent had, by that input."""
    earlier = [child for child in current().children if child.start.id < until]
    return all(child.started and (child.astray() or child.told(until)) for child in earlier)


def all_reaped(until: int) -> bool:
    """Whether the parent had seen all its children end by that input, and the fork has seen the same."""
    return all(child.end <= min(until, progress()) for child in current().children if child.start.id < until)


def contacts() -> list[int]:
    """The ids of the inputs by which the parent heard from its children."""
    script = current()
    heard = [child.end for child in script.children if child.end != _NEVER]
    for line in script.lines.values():
        heard += [read.id for read in line.reads if line.children and not line.local and read.result]
    return sorted(heard)


def writer_of(serial: int, before: int) -> Child | None:
    """The last child that had that open file of the parent's as its output, and had ended by that input."""
    ended = [child for child in current().children if child.start.ok and child.end < before]
    return next((child for child in reversed(ended) if serial in child.start.result[2]), None)


def output_horizon(at_exit: bool) -> int:
    children = current().children
    if at_exit and all(child.started and not child.astray() for child in children):
        return _NEVER
    return progress() + 1


def outside(pipe: pipes.Pipe) -> Line | LivePipe | None:
    """What answers for the far end of a pipe, or None if both ends are the program's."""
    script = current()
    if pipe.label in script.outside:
        return script.outside[pipe.label]
    line = script.lines.get(pipe.label)
    if line is None or line.local or line.pipe is not pipe:
        return None
    # A pipe that no start mentions went to a child over a socket, or native code writes to it.
    return line if line.children or line.reads or script.children else None


def check_sources(process: str) -> None:
    for path in session.replaced_sources:
        if path in session.job["child_sources"].get(process, ()):
            journal.inconclusive(
                f"child process {process} runs {path}, which the fork has changed; fork it with --process {process}"
            )


def _changed_argument(child: Child) -> str | None:
    """A file that the command names and that the fork has made different."""
    from replaytrace.runtime.capture.files import replacements
    from replaytrace.runtime.simulate import filesystem as overlay

    changed = (*overlay.current().differing(child.start.id), *replacements.edited, *session.replaced_sources)
    words = {word.strip("'\"<>;|&()").rpartition("/")[2] for word in child.command.replace("=", " ").split()}
    return next((path for path in changed if path.rpartition("/")[2] in words), None)


def start(name: str, key: tuple[Any, ...], sent: Any, given: tuple[Any, ...], live: Callable[[], int] | None) -> Any:
    script = current()
    alike = [c for c in script.children if (c.start.name, c.start.key, c.start.sent) == (name, key, sent)]
    child = next((c for c in alike if not c.started and c.takes(given)), None)
    changed = child and _changed_argument(child)
    if child and not changed:
        child.repeated = True
        result = child.start.value()
        for label, theirs in zip(given, result[2], strict=True):
            if isinstance(label, int):
                child.files[theirs] = label
                continue
            line, pipe = script.lines[theirs], pipes.by_label[label]
            if not line.local and line.pipe is None:
                line.bound, script.outside[label] = pipe, line
                line.wrong = not line.deaf and not line.expected.startswith(pipe.held)
        if name == "process.system":
            _hear(child.start.id)
        return (*result[:2], given, *result[3:])
    if not (journal.live and live):
        command = " ".join(key[0]) if name == "process.spawn" else key[0] if name == "process.system" else "os.fork()"
        if changed:
            journal.inconclusive(f"the fork runs `{command}` on {changed}, which it has changed")
        if not alike and any((c.start.name, c.start.key) == (name, key) for c in script.children):
            journal.inconclusive(f"the fork runs `{command}` with other environment variables")
        journal.inconclusive(f"the fork runs `{command}`, which the recording does not hold")
    for label in given:
        if isinstance(label, str):
            script.outside[label] = LivePipe(pipes.by_label[label])
    pid = live()
    if name == "process.spawn":
        scheduler.live_children.add(pid)
    return pid, None, given


def _waited_for(child: Child) -> bool:
    return child.reaped or (child.ending is not None and child.ending.id < journal.position)


def has_ended(pid: int) -> bool:
    script = current()
    if pid in scheduler.live_children:
        return waitid(P_PID, pid, WEXITED | WNOHANG | WNOWAIT) is not None
    return pid in script.by_pid and script.by_pid[pid].ended()


def wait(function: str, pid: int, options: int) -> tuple[Any, ...]:
    script = current()
    if pid in scheduler.live_children:
        if not options & WNOHANG:
            scheduler.wait(lambda: has_ended(pid), None)
        ended, status = waitpid(pid, WNOHANG)
        scheduler.live_children.discard(ended)
        return ended, status, None
    running = [c for c in script.by_pid.values() if c.started and not _waited_for(c) and (pid <= 0 or c.pid == pid)]
    if not running:
        raise error(ECHILD)
    running.sort(key=lambda child: child.end)
    child = next((child for child in running if child.ended()), running[0])
    if options & WNOHANG:
        # It takes as many looks to finish as it did, so that a time-out runs out as it did.
        child.polls = [number for number in child.polls if number >= journal.position]
        if (child.polls and not child.astray() and child.polls.pop()) or not child.ended():
            return (0, 0, None)
    elif child.ending is not None:
        scheduler.wait(child.ended, None)
    ending = child.glimpse if options & WNOWAIT else child.ending
    if child.killed_by and function != "waitid":
        child.reaped = True
        return child.pid, child.killed_by, None
    if child.astray():
        journal.inconclusive(f"the fork tells `{child.command}` something else, so its outcome is not known")
    if ending is None or (ending.key[0] == "waitid") != (function == "waitid"):
        journal.inconclusive(f"the fork waits for `{child.command}`, whose outcome the recording does not hold")
    child.reaped = not options & WNOWAIT
    _hear(ending.id)
    result: tuple[Any, ...] = ending.result
    return result


def _kill_served(pid: int, number: int) -> bool:
    """End a fork server's child that the parent let end by itself, if none had more to say before that."""
    line = next((line for line in current().lines.values() if line.served_pid() == pid), None)
    is_recorded = any(entry.key == (pid, number) for entry in journal.recorded("process.kill"))
    if line is None or is_recorded or number in _HARMLESS_SIGNALS:
        return False
    if not all(peer.served_pid() or peer.said_all(line.reads[-1].id) for peer in line.peers):
        return False
    line.backlog.pieces[:] = [(-1, (-number).to_bytes(8, sys.byteorder, signed=True))]
    return True


def kill(key: tuple[int, int], live: Callable[[], None]) -> Any:
    script, (pid, number) = current(), key
    child = script.by_pid.get(abs(pid))
    if abs(pid) in scheduler.live_children:
        return live()
    if child is None or not child.started:
        return None if _kill_served(pid, number) else journal.recorded_answer("process.kill", key)
    if _waited_for(child):
        raise error(ESRCH)
    repeated = next((kill for kill in child.kills if kill.id >= journal.position and kill.key[1] == number), None)
    if repeated:
        child.kills.remove(repeated)
    elif number not in _HARMLESS_SIGNALS and not child.ended():
        child.killed_by = number
        signals.child_killed()
    return None
