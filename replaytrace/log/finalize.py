"""Compresses a recording's logs: the steps of `main` while it runs, and the rest once a process is gone.

`record` imports this module, so it loads nothing heavy until it must. docs/format.md describes the tail's queue.
"""

from __future__ import annotations

import os
import struct
import time

from replaytrace.errors import ReplaytraceError
from replaytrace.log.chunks import (
    DEFINITIONS,
    DELTAS,
    END,
    EVENTS,
    HEADER,
    IDENTITIES,
    MAGIC,
    QUEUE_AT,
    QUEUE_SLOTS,
    RAW,
    ROTATING,
    SHARED,
    SHARED_SUFFIX,
    STEPS,
    TAIL_SLOT,
    TIMES,
    ZSTD,
    Chunk,
    Log,
    is_running,
    processes,
    scan_file,
    scan_from,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_WORD = struct.Struct("<Q")
_WANTED_AT, _QUEUED_AT, _SAFE_AT = 384, 392, 400  # fields of the tail
_CHECKSUM_AT, _TAKEN_AT = 40, 48  # fields of a slot of the queue
_LARGE_LOG_BYTES = 16 << 20
_SAMPLED_CHUNKS = 16
_TRIAL_INTERVAL = 16  # chunks
_WORTH_THREADS_BYTES = 32 << 20
_BATCH = 8  # chunks that one thread compresses at a time
_MOST_THREADS = 4


class _Compressor:
    """Turns a raw chunk into the bytes that a log holds. One serves one thread."""

    def __init__(self) -> None:
        self._zstd: Any = None
        self._codec, self._until_trial = ZSTD, 1  # The first chunk of steps is seldom like the rest.

    def pack(self, key: tuple[int, ...], data: bytes) -> bytes:
        """Return the header and the stored bytes for the raw payload of a chunk with this `Chunk.key`."""
        stream, first_step, end_step, size, checksum = key
        codec = RAW
        # Below one disk block compression saves nothing, and a short run need not pay for the import.
        if size > 4096:
            codec, data = self._steps(data) if stream == STEPS else (ZSTD, self._compress(data, ZSTD))
        return HEADER.pack(MAGIC, stream, codec, len(data), size, first_step, end_step, checksum) + data

    def pack_all(self, chunks: list[Chunk]) -> list[bytes]:
        """As `pack`, for chunks that were read from a log. Those that are not raw stay as they are."""
        return [self.pack(one.key, one.stored_bytes()) if one.codec == RAW else one.packed() for one in chunks]

    def _steps(self, data: bytes) -> tuple[int, bytes]:
        """Deltas cost time to write and to read, so they are used only where a trial shows that they save a fifth."""
        if self._until_trial:
            self._until_trial -= 1
            return self._codec, self._compress(data, self._codec)
        plain, deltas = self._compress(data, ZSTD), self._compress(data, DELTAS)
        self._codec, self._until_trial = DELTAS if len(deltas) < 0.8 * len(plain) else ZSTD, _TRIAL_INTERVAL
        return self._codec, deltas if self._codec == DELTAS else plain

    def _compress(self, data: bytes, codec: int) -> bytes:
        if self._zstd is None:
            import zstandard

            self._zstd = zstandard.ZstdCompressor(level=1)
        if codec == DELTAS:
            from replaytrace.log._decoder import to_deltas

            data = to_deltas(data)
        return self._zstd.compress(data)  # type: ignore[no-any-return]


def _pack_all(chunks: list[Chunk], compressor: _Compressor, threads: int) -> Iterator[bytes]:
    """Give the chunks as a finalized log holds them, in order. Where there is much to do, threads share it."""
    batches = [chunks[at : at + _BATCH] for at in range(0, len(chunks), _BATCH)]
    if threads == 1 or sum(chunk.size for chunk in chunks if chunk.codec == RAW) < _WORTH_THREADS_BYTES:
        for batch in batches:
            yield from compressor.pack_all(batch)
        return
    from concurrent.futures import ThreadPoolExecutor

    compressors = [_Compressor() for _ in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        for at in range(0, len(batches), threads):
            for packed in list(pool.map(_Compressor.pack_all, compressors, batches[at : at + threads])):
                yield from packed


def _is_incompressible(chunks: list[Chunk]) -> bool:
    """Whether a large log is nearly all inputs such as video or archives, so that rewriting it would save little."""
    events = [chunk for chunk in chunks if chunk.stream == EVENTS and chunk.codec == RAW]
    size = sum(chunk.stored for chunk in events)
    if size < _LARGE_LOG_BYTES:
        return False
    sample = events[:: len(events) // _SAMPLED_CHUNKS + 1]
    share = sum(map(len, _Compressor().pack_all(sample))) / sum(chunk.stored for chunk in sample)
    return share * size > 0.9 * sum(chunk.stored for chunk in chunks)


class _Spool:
    """A file for the steps of a running process that have been compressed so far."""

    def __init__(self, path: str) -> None:
        self.path, self.fd = path, os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)

    def add(self, packed: bytes) -> None:
        """Append a chunk with its header."""
        rest = memoryview(packed)
        while rest:
            rest = rest[os.write(self.fd, rest) :]


class _Queue:
    """Takes full chunks of steps straight from the tail of a running process, which then writes only their headers.

    The process never waits for that: a chunk that is not taken in time goes to the log raw.
    """

    def __init__(self, tail_path: str) -> None:
        self.fd = os.open(tail_path, os.O_RDWR)
        self._next = 0  # the number in the queue of the first chunk that has not been looked at

    def start(self) -> None:
        """Ask the process to queue its full chunks from now on."""
        os.pwrite(self.fd, _WORD.pack(1), _WANTED_AT)

    def take(self, compressor: _Compressor, spool: _Spool) -> bool:
        """Compress the next chunk, if there is one.

        The process may reuse its memory meanwhile. It has then written the chunk itself, and ignores our mark.
        """
        from replaytrace.log._decoder import checksum

        number = max(self._next, self._read_word(_SAFE_AT))
        if number >= self._read_word(_QUEUED_AT):
            return False
        self._next, slot = number + 1, QUEUE_AT + number % QUEUE_SLOTS * TAIL_SLOT.size
        offset, length, first_step, end_step, _ = TAIL_SLOT.unpack(os.pread(self.fd, TAIL_SLOT.size, slot))
        data = os.pread(self.fd, length, offset)
        if data and self._read_word(_QUEUED_AT) < number + QUEUE_SLOTS:  # Else the slot may be another chunk's by now.
            digest = checksum(data)
            spool.add(compressor.pack((STEPS, first_step, end_step, len(data), digest), data))
            os.pwrite(self.fd, _WORD.pack(digest), slot + _CHECKSUM_AT)
            os.pwrite(self.fd, _WORD.pack(number + 1), slot + _TAKEN_AT)
        return True

    def _read_word(self, offset: int) -> int:
        return int.from_bytes(os.pread(self.fd, _WORD.size, offset), "little")


class Finalizer:
    """Compresses a recording's logs. Killed at any point, it leaves each of them readable and whole.

    With `uses_queue` the spool is the log's file of shared chunks. That is not for reruns, which share their parent's.
    """

    def __init__(self, folder: str | os.PathLike[str], keep_steps: int = 0, *, uses_queue: bool = False) -> None:
        self._folder, self._keep_steps, self._uses_queue = os.fspath(folder), keep_steps, uses_queue
        self._compressor = _Compressor()
        self._spool: _Spool | None = None
        self._queue: _Queue | None = None
        self._backlog: list[Chunk] = []  # raw steps in main.log that are not in the spool
        self._scanned = 0
        self._failed = False

    def advance(self, seconds: float = 0.01) -> bool:
        """Compress the steps that the running program has added, for about this long. Tell if there were any."""
        base, deadline, found = os.path.join(self._folder, "main"), time.monotonic() + seconds, False
        try:
            while not self._failed and time.monotonic() < deadline and self._compress_next(base):
                found = True
        except OSError:
            self._failed = True  # The disk is full, or the program has ended.
        return found

    def _compress_next(self, base: str) -> bool:
        if self._queue and self._spool and self._queue.take(self._compressor, self._spool):
            return True
        if not self._backlog and os.path.exists(base + ".log") and os.path.getsize(base + ".log") > self._scanned:
            chunks, self._scanned = scan_from(base + ".log", self._scanned)
            self._backlog = [chunk for chunk in chunks[::-1] if chunk.stream == STEPS and chunk.codec == RAW]
        if not self._backlog:
            return False
        if not self._spool:
            self._spool = _Spool(f"{base}{SHARED_SUFFIX}0" if self._uses_queue else base + ".log.spool")
            if self._uses_queue:
                self._queue = _Queue(base + ".tail")
                self._queue.start()
            else:
                os.unlink(self._spool.path)
        self._spool.add(*self._compressor.pack_all([self._backlog.pop()]))
        return True

    def finish(self) -> None:
        """Finalize the log of every process that is gone. If that fails, the log stays as it is, and still opens."""
        self._backlog.clear()
        for process in processes(self._folder):
            if not is_running(self._folder, process):
                self._finalize(process, self._spool if process == "main" else None)
        if self._spool:
            os.close(self._spool.fd)
        if self._queue:
            os.close(self._queue.fd)
        self._spool = self._queue = None

    def _finalize(self, process: str, spool: _Spool | None) -> None:
        base = os.path.join(self._folder, process)
        draft = f"{base}.{os.getpid()}.tmp"
        needs_spool = True
        try:
            chunks = Log(self._folder, process).own
            needs_spool = any(chunk.codec == SHARED for chunk in chunks)
            if not self._keep_steps and not os.path.exists(base + ".tail") and _is_incompressible(chunks):
                return
            if self._keep_steps:
                oldest = max((chunk.end_step for chunk in chunks), default=0) - self._keep_steps
                chunks = [chunk for chunk in chunks if chunk.stream != STEPS or chunk.end_step > oldest]
            spooled = {chunk.key: chunk for chunk in scan_file(f"/proc/self/fd/{spool.fd}")} if spool else {}
            # Definitions and events go first, so that a copy which is cut short still explains its steps.
            order = (DEFINITIONS, EVENTS, IDENTITIES, TIMES, STEPS, END)
            chunks = sorted((spooled.get(one.key, one) for one in chunks), key=lambda one: order.index(one.stream))
            # A partial recording has no spool, and is finalized in the user's process, which must get no threads.
            threads = min(len(os.sched_getaffinity(0)), _MOST_THREADS) if spool else 1
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                file.writelines(_pack_all(chunks, self._compressor, threads))
            os.replace(draft, base + ".log")
            needs_spool = False
            for suffix in (".tail", *ROTATING):
                if os.path.exists(base + suffix):
                    os.unlink(base + suffix)
        except (OSError, ReplaytraceError):
            if os.path.exists(draft):
                os.unlink(draft)
        finally:
            if spool and self._uses_queue and not needs_spool and os.path.exists(spool.path):
                os.unlink(spool.path)
