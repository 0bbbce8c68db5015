"""One child process of the recording, and one pipe that such a child held.

Times are given as ids of the parent's inputs: `until=40` means "before the parent's input 40".
"""

from __future__ import annotations

import sys

from replaytrace.runtime.capture.files.streams import Backlog
from replaytrace.wire import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from replaytrace.runtime.capture.files.pipes import Pipe
    from replaytrace.runtime.core.journal import Input
    from replaytrace.runtime.simulate.recording import Recording

NEVER = 1 << 62


class Child:
    """A child that the parent started, or failed to start, and what the fork has done with it so far."""

    def __init__(self, recording: Recording, start: Input) -> None:
        self.recording = recording
        self.start = start
        self.command = (
            "a forked child" if start.name == processes.FORK else processes.command_text(start.name, start.key)
        )
        result = processes.started(start.result if start.ok else (0, None, ()))
        self.pid, self.given = 0 if start.name == processes.SYSTEM else result.pid, result.given
        self.pipes: list[RecordedPipe] = []
        self.files: dict[int, int] = {}
        """The open files that the child writes to: the fork's serial number for each of the parent's."""
        self.restarted = False
        self.final_wait: Input | None = None
        """The parent's wait that found the child ended."""
        self.peeking_wait: Input | None = None
        """A wait with WNOWAIT that found it ended, and left it to be waited for again."""
        self.polls: list[int] = []
        """The parent's waits that found it still running."""
        self.kills: list[Input] = []
        self.killed_by = 0
        self.reaped = False

    @property
    def started(self) -> bool:
        """Whether the fork has started this child too."""
        return self.restarted or self.start.id < self.recording.position

    @property
    def end(self) -> int:
        """The input by which the parent knew that the child had ended."""
        if self.start.name == processes.SYSTEM:
            return self.start.id
        return self.final_wait.id if self.final_wait else NEVER

    @property
    def waited_for(self) -> bool:
        """Whether the fork has collected the child's exit status."""
        return self.reaped or self.end < self.recording.position

    def accepts(self, given: tuple[str | int, ...]) -> bool:
        """Whether a start passes on the same sequence of pipes and files as the recorded one."""
        return not self.start.ok or list(map(type, self.given)) == list(map(type, given))

    def diverged(self) -> bool:
        """Whether the fork has killed the child, or has sent it something that the parent did not."""
        return bool(self.killed_by) or any(pipe.differs() for pipe in self.pipes)

    def has_received(self, until: int) -> bool:
        """Whether the fork has sent the child all the data and signals that the parent had sent by then."""
        if any(self.recording.position <= kill.id < until for kill in self.kills):
            return False
        return all(pipe.has_received(until) for pipe in self.pipes)

    def ended(self) -> bool:
        """Whether a wait for the child would return now."""
        wait = self.final_wait and (self.peeking_wait or self.final_wait)
        return self.diverged() or (wait is not None and self.has_received(wait.id))


class RecordedPipe:
    """What the parent read from and wrote to one pipe, and the fork's pipe that corresponds to it."""

    def __init__(
        self,
        recording: Recording,
        pipes: dict[str, Pipe],
        on_read: Callable[[int], None],
        label: str,
        reads: list[Input],
        writes: list[Input],
    ) -> None:
        self.recording, self.fork_pipes, self.on_read = recording, pipes, on_read
        self.label = label
        self.reads = reads
        self.writes = [write.id for write in writes]
        self.expected = b"".join([write.sent[: write.result] for write in writes])
        self.totals = [0]
        for write in writes:
            self.totals.append(self.totals[-1] + write.result)
        self.children: list[Child] = []
        self.peers: list[RecordedPipe] = []
        """If no start mentions this pipe, all such pipes. They went over a socket to children that look alike."""
        self.bound: Pipe | None = None
        self.mismatched = False
        self.ignores_input = False
        self._backlog: Backlog | None = None
        received = b"".join([read.result for read in reads])
        self.local = bool(received) and self.expected.startswith(received)
        """Whether the parent only read back what it wrote itself."""

    @property
    def pipe(self) -> Pipe | None:
        """The fork's pipe that stands for this one, if there is one yet."""
        if self.bound is None and (not self.children or self.children[0].start.id < self.recording.position):
            return self.fork_pipes.get(self.label)
        return self.bound

    @property
    def backlog(self) -> Backlog:
        """The recorded output that the fork has not read yet."""
        self._backlog = self._backlog or Backlog(self.reads, self.recording.position)
        return self._backlog

    def differs(self) -> bool:
        """Whether the fork has written other bytes than the parent did, or has closed the pipe after fewer."""
        pipe = self.pipe
        return self.mismatched or (pipe is not None and not pipe.has_writer and pipe.written < len(self.expected))

    def has_received(self, until: int) -> bool:
        """Whether the fork has written as much as the parent had by then."""
        low, high = 0, len(self.writes)  # `bisect` is not ours to import
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if self.writes[middle] < until else (low, middle)
        pipe = self.pipe
        return (pipe.written if pipe else 0) >= self.totals[low]

    def _holders(self) -> list[Child]:
        return [child for child in self.children if child.started]

    def drained(self, until: int = NEVER) -> bool:
        """Whether all that is left to read is what the parent itself wrote, as a pool does to stop its threads."""
        written_from = self.writes[0] if self.writes else NEVER
        left = [(number, data) for number, data in self.backlog.pieces if number < until]
        return all(number > written_from and data in self.expected for number, data in left)

    def served_pid(self) -> int | None:
        """Return the child's pid, if a fork server reports on this pipe. It sends the pid and then the exit code."""
        parts = [read.result for read in self.reads if read.result]
        is_report = self.peers and not self.writes and 0 < len(parts) <= 2 and all(len(part) == 8 for part in parts)
        return int.from_bytes(parts[0], sys.byteorder) if is_report else None

    def _invalidated_by(self, child: Child) -> bool:
        """Whether the recorded output no longer holds, because of what the fork has done to this child."""
        if not child.diverged():
            return False
        # A pool's workers share their pipes, and which of them are still there to be killed is a matter of timing.
        if (len(self.children) > 1 and self.reads) or self.drained():
            return any(pipe.differs() for pipe in child.pipes)
        return True

    def readable(self) -> bool:
        """Whether a read would return now. Output is released only once the input that preceded it has been sent."""
        holders = self._holders()
        if any(self._invalidated_by(child) for child in holders) or any(peer.differs() for peer in self.peers):
            return True
        if self.backlog.pieces:
            until = self.backlog.pieces[-1][0]
            return all(c.has_received(until) for c in holders) and all(peer.has_received(until) for peer in self.peers)
        if self.peers and not self.backlog.finished:
            return False
        pipe = self.pipe
        # The end comes when no writer is left.
        return pipe is not None and not pipe.has_writer and all(child.ended() for child in holders[:1])

    def read(self, size: int) -> bytes:
        """Return the next recorded output, or end the fork as inconclusive if that output no longer holds."""
        if any(peer.differs() for peer in self.peers):
            self.recording.inconclusive("the fork tells a child something else, so its answer is not known")
        for child in self._holders():
            if self._invalidated_by(child) and not (child.killed_by and not self.backlog.pieces):
                self.recording.inconclusive(
                    f"the fork tells `{child.command}` something else, so its answer is not known"
                )
        if self.backlog.pieces:
            self.on_read(self.backlog.pieces[-1][0])
        data = self.backlog.take(size)
        if data is None:
            self.recording.inconclusive("the fork reads further in a child's output than the recording did")
        return data

    def write(self, data: bytes) -> int:
        """Accept the fork's bytes, and note whether they are the ones that the parent wrote."""
        pipe = self.pipe
        if pipe and not self.ignores_input and not self.expected.startswith(data, pipe.written):
            self.mismatched = True
        return len(data)
