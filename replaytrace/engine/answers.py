"""Carries what a child sent in its own fork over to the reads of the process that listens to it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from replaytrace.engine.observed import Observed, outcome_of
from replaytrace.errors import ReplaytraceError
from replaytrace.log.model import Input
from replaytrace.log.trace import Trace
from replaytrace.wire import files


class Answers:
    """The reads of one process from its pipes, with the answers of its children replaced one child at a time."""

    def __init__(self, listener: Trace) -> None:
        self._pipes: dict[str, list[Input]] = {}
        for each in listener.inputs(files.PIPE_READ):
            if each.ok and each.result:
                self._pipes.setdefault(files.path_of(each.key), []).append(each)
        self._streams = {label: b"".join(each.result for each in reads) for label, reads in self._pipes.items()}
        written = (each.result for each in listener.inputs(files.OUTPUT_CHILDREN) if each.ok)
        self._terminal = b"".join(data for parts in written for _, data in parts)
        self._replaced: dict[str, dict[int, tuple[int, bytes]]] = {}  # by pipe, then by offset: the length, the bytes

    def take(self, child: Trace, fork: Trace) -> bool:
        """Put the fork's messages in place of the child's. Return False if it differs in some other way too."""
        was, now = Observed.read(child), Observed.read(fork)
        ending = outcome_of(fork, now)
        if ending.stopped or (child.exit_code is not None and ending.exit_code != child.exit_code):
            return False
        if _other_effects(was) != _other_effects(now):
            return False
        before, after, found = _messages(was), _messages(now), []
        for label in before | after:
            for old, new in _differing(before.get(label, []), after.get(label, [])):
                holders = [
                    pipe for pipe, stream in self._streams.items() for _ in range(stream.count(old) if old else 0)
                ]
                if len(holders) == 1 and new:
                    found.append((holders[0], self._streams[holders[0]].index(old), len(old), new))
                elif holders or not old or old not in self._terminal:
                    return False
        for pipe, offset, length, new in found:
            self._replaced.setdefault(pipe, {})[offset] = length, new
        return True

    def reads(self) -> dict[int, bytes]:
        """Return the new result of each read that changes, by the id of its input."""
        changed: dict[int, bytes] = {}
        for pipe, replaced in self._replaced.items():
            reads, stream = self._pipes[pipe], self._streams[pipe]
            ends = list(accumulate(len(each.result) for each in reads))
            for offset, (length, new) in sorted(replaced.items(), reverse=True):
                stream = stream[:offset] + new + stream[offset + length :]
                first = bisect_right(ends, offset)
                ends[first:] = [
                    min(end, offset + len(new) - 1) if end < offset + length else end + len(new) - length
                    for end in ends[first:]
                ]
            for each, start, end in zip(reads, [0, *ends], ends, strict=False):
                if stream[start:end] != each.result:
                    changed[each.id] = stream[start:end]
        if not all(changed.values()):  # An empty read would mean that the pipe has ended.
            raise ReplaytraceError("A child's new answer is too short to be handed on. Fork it alone, with --process.")
        return changed


def _is_message(each: Input) -> bool:
    return each.name in (files.PIPE_WRITE, files.OUTPUT_WRITE)


def _other_effects(run: Observed) -> list[tuple[str, object]]:
    return [(each.name, each.sent) for each in run.outgoing if not _is_message(each)]


def _messages(run: Observed) -> dict[object, list[bytes]]:
    """The writes to each pipe. All that went to a standard stream counts as one."""
    sent: dict[object, list[bytes]] = {}
    for each in run.outgoing:
        if _is_message(each) and each.ok:
            sent.setdefault(each.key, []).append(each.sent[: each.result])
    return {label: [b"".join(writes)] if isinstance(label, int) else writes for label, writes in sent.items()}


def _differing(old: list[bytes], new: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
    if len(old) == len(new):
        yield from (pair for pair in zip(old, new, strict=True) if pair[0] != pair[1])
        return
    while len(old) > 1 and len(new) > 1 and (old[0] == new[0] or old[-1] == new[-1]):
        old, new = (old[1:], new[1:]) if old[0] == new[0] else (old[:-1], new[:-1])
    yield b"".join(old), b"".join(new)
