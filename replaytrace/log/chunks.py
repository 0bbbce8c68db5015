"""The chunks of a process's log, and how to read them.

`record` imports this module, so it loads nothing heavy until it must.
"""

from __future__ import annotations

import fcntl
import os
import struct

from replaytrace.errors import ReplaytraceError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

STEPS, DEFINITIONS, EVENTS, IDENTITIES, TIMES, END = range(6)
RAW, ZSTD, SHARED, DELTAS = range(4)
SHARED_SUFFIX = ".shared-"  # and a number: a file that holds the payloads of a log's SHARED chunks
ROTATING = (".newer", ".older")  # the files of the steps and times, while a run that keeps only the newest goes on
MAGIC = b"RTC1"
HEADER = struct.Struct("<4sBBxxIIQQQ")
TAIL_SLOT = struct.Struct("<QQQQQ24x")
QUEUE_AT, QUEUE_SLOTS = 8 * TAIL_SLOT.size, 32  # the tail's slots for full chunks of steps that are not in the log yet
_BY_STEP = (STEPS, TIMES)
_SMALL_LOG_BYTES = 1 << 20
MAX_STEP = 1 << 48
MAX_CHUNK_BYTES = 128 << 20
MAX_EVENT_CHUNK_BYTES = 1 << 30  # One input, such as a large reply, is never split.


class DamagedError(ReplaytraceError):
    """Part of a recording cannot be read."""

    def __init__(self, where: str, why: object) -> None:
        super().__init__(f"{where} is damaged: {why}. Restore it from a copy, or record the run again.")
        self.problem = f"{where} is damaged: {why}"


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_dev}-{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"


class _File:
    """A descriptor shared by the chunks of one log, which keeps them readable when finalizing replaces the file."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.fd = -1
        self.fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.stamp = _stamp(os.fstat(self.fd))

    def __del__(self, close=os.close) -> None:  # type: ignore[no-untyped-def]
        if self.fd >= 0:
            close(self.fd)


class Chunk:
    """The fields of a chunk's header, and the way to its payload."""

    def __init__(self, file: _File, offset: int, fields: Iterable[int], data: bytes | None = None) -> None:
        self.stream, self.codec, self.stored, self.size, self.first_step, self.end_step, self.checksum = fields
        self.offset = offset
        self.path, self._data = file.path, data or b""
        self._file = file if data is None else None
        self.stamp = file.stamp if data is None else ""
        """Identifies the file that holds the chunk, as it is now. It is empty for a chunk in the tail."""

    @property
    def where(self) -> str:
        return f"{self.path} at byte {self.offset}"

    @property
    def key(self) -> tuple[int, ...]:
        """What two chunks with the same content have in common."""
        return self.stream, self.first_step, self.end_step, self.size, self.checksum

    def link_file(self, target: str) -> bool:
        """Make a hard link to the file that holds this chunk. Return False if that cannot be done."""
        if not self.stamp:
            return False
        try:
            os.link(self.path, target)
        except OSError:
            return False
        if not (is_same := _stamp(os.lstat(target)) == self.stamp):
            os.unlink(target)  # The file has been replaced since it was opened.
        return is_same

    def packed(self) -> bytes:
        """Return the header and the stored bytes, as a log holds them."""
        fields = (self.stream, self.codec, self.stored, self.size, self.first_step, self.end_step, self.checksum)
        return HEADER.pack(MAGIC, *fields) + self.stored_bytes()

    def stored_bytes(self) -> bytes:
        """Return the payload as it is stored, perhaps compressed."""
        if self._file is None:
            return self._data
        return os.pread(self._file.fd, self.stored, self.offset + HEADER.size)

    def detach(self) -> None:
        """Read the stored bytes into memory, so that the file can be closed."""
        self._data, self._file = self.stored_bytes(), None

    def payload(self) -> bytes:
        """The raw bytes, verified."""
        from replaytrace.log._decoder import checksum, from_deltas

        data = self.stored_bytes()
        if self.codec == SHARED:
            raise DamagedError(self.where, "the file with the steps that it shares with its parent is missing")
        if self.codec != RAW:
            import zstandard

            try:
                # The frame's own claim decides how much is allocated, so it is checked first.
                if zstandard.frame_content_size(data) != self.size:
                    raise DamagedError(self.where, "a chunk has the wrong size")
                data = zstandard.ZstdDecompressor().decompress(data)
            except zstandard.ZstdError:
                raise DamagedError(self.where, "a chunk does not decompress") from None
        if self.codec == DELTAS:
            data = from_deltas(data)
        if len(data) != self.size or checksum(data) != self.checksum:
            raise DamagedError(self.where, "a chunk fails its checksum")
        return data


class Log:
    """The chunks of one process, as they were when it was opened. `own` lacks the payloads of the shared ones."""

    def __init__(self, folder: str | os.PathLike[str], process: str = "main") -> None:
        if not self._read(os.path.join(folder, process)):
            self._read(os.path.join(folder, process))

    def _read(self, base: str) -> bool:
        """Return False if the log was finalized meanwhile, and the file of its shared chunks went with it."""
        try:
            # The tail comes first: whatever leaves it meanwhile is in the log by the time that is read.
            tail = _read_tail(base + ".tail")
            rotating = _read_rotating(base)
            file = _File(base + ".log")
            self.chunks, end = _scan(file, 0)
        except OSError as error:
            raise ReplaytraceError(f"Cannot read {base}.log: {error.strerror}. Record the run again.") from None
        self.problem: str | None = None
        if end <= _SMALL_LOG_BYTES:
            # Then the descriptor need not stay open, and thousands of recordings can be.
            for chunk in self.chunks:
                chunk.detach()
        if tail is None and end < os.fstat(file.fd).st_size:
            self.problem = f"{file.path} is cut off or damaged at byte {end}"
        if rotating and not any(chunk.stream == STEPS for chunk in self.chunks):  # Else they are in the log by now.
            self.chunks[:0] = _newest(rotating + [chunk for _, chunk in tail or () if chunk.stream in _BY_STEP])
        for held, chunk in tail or ():
            is_next = sum(other.stream == chunk.stream for other in self.chunks) == held
            if is_next and not (rotating and chunk.stream in _BY_STEP):
                self.chunks.append(chunk)
        self.own = self.chunks
        if any(chunk.codec == SHARED for chunk in self.own):
            found: dict[object, Chunk] = {}
            number = 0
            while (held_there := _read_shared(f"{base}{SHARED_SUFFIX}{number}")) is not None:
                found |= {chunk.key: chunk for chunk in held_there if chunk.codec != SHARED}
                number += 1
            self.chunks = [found.get(chunk.key, chunk) if chunk.codec == SHARED else chunk for chunk in self.own]
            return number > 0 or os.fstat(file.fd).st_nlink > 0
        return True


def _read_shared(path: str) -> list[Chunk] | None:
    try:
        return scan_file(path) if os.path.isfile(path) else None
    except FileNotFoundError:
        return None


def _read_rotating(base: str) -> list[Chunk]:
    """Return the chunks of the two files, oldest first. The newer is read first, as it may become the older."""
    found: list[Chunk] = []
    for suffix in ROTATING:
        try:  # noqa: SIM105 - contextlib is one more import
            found[:0] = scan_file(base + suffix)
        except FileNotFoundError:
            pass
    return found


def _newest(chunks: list[Chunk]) -> list[Chunk]:
    """Drop what a reader saw twice while the files took turns, and the steps before a gap."""
    steps = {chunk.first_step: chunk for chunk in chunks[::-1] if chunk.stream == STEPS}
    kept: list[Chunk] = []
    for first in sorted(steps):
        if kept and kept[-1].end_step != first:
            kept.clear()
        kept.append(steps[first])
    return [*{chunk.checksum: chunk for chunk in chunks if chunk.stream == TIMES}.values(), *kept]


def scan_file(path: str) -> list[Chunk]:
    """Return the whole chunks that one file holds."""
    return _scan(_File(path), 0)[0]


def scan_from(path: str, offset: int) -> tuple[list[Chunk], int]:
    """Return the whole chunks of a growing file from `offset` on, and where they end."""
    return _scan(_File(path), offset)


def read_chunks(folder: str | os.PathLike[str], process: str = "main") -> list[Chunk]:
    """Every whole chunk in order, those still in the tail included."""
    return Log(folder, process).chunks


def processes(folder: str | os.PathLike[str]) -> list[str]:
    """The names of the logs, parents before their children."""
    names = [name.removesuffix(".log") for name in os.listdir(folder) if name.endswith(".log")]
    return sorted(names, key=lambda name: (name != "main", [(len(part), part) for part in name.split(".")]))


def is_running(folder: str | os.PathLike[str], process: str = "main") -> bool:
    """A process holds a lock on its tail for as long as it lives."""
    try:
        tail = _File(os.path.join(folder, process + ".tail"))
        fcntl.flock(tail.fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        pass
    return False


def write_failure(folder: str) -> str | None:
    """Return why the recorder stopped writing main.log, if it did. It leaves the errno after the tail's slots."""
    try:
        with open(os.path.join(folder, "main.tail"), "rb") as tail:
            slots = tail.read(TAIL_SLOT.size * (END + 1))
    except OSError:
        return None
    cause = int.from_bytes(slots[TAIL_SLOT.size * END :][:8], "little")
    if not slots or not any(slots):
        return "there was no room to start the log"
    return os.strerror(cause) if cause else None


def _plausible(chunk: Chunk) -> bool:
    limit = MAX_EVENT_CHUNK_BYTES if chunk.stream == EVENTS else MAX_CHUNK_BYTES
    if chunk.stream == STEPS and not chunk.first_step <= chunk.end_step <= MAX_STEP:
        return False
    return chunk.stream <= END and chunk.codec <= DELTAS and max(chunk.size, chunk.stored) <= limit


def _scan(file: _File, offset: int) -> tuple[list[Chunk], int]:
    """The whole chunks from `offset` on, and where they end."""
    size = os.fstat(file.fd).st_size
    chunks = []
    while offset + HEADER.size <= size:
        header = os.pread(file.fd, HEADER.size, offset)
        if len(header) < HEADER.size or not header.startswith(MAGIC):
            break
        chunk = Chunk(file, offset, HEADER.unpack(header)[1:])
        if not _plausible(chunk) or offset + HEADER.size + chunk.stored > size:
            break
        chunks.append(chunk)
        offset += HEADER.size + chunk.stored
    return chunks, offset


def _read_slots(file: _File, offset: int, count: int) -> list[tuple[int, ...]]:
    data = os.pread(file.fd, TAIL_SLOT.size * count, offset)
    return list(TAIL_SLOT.iter_unpack(data)) if len(data) == TAIL_SLOT.size * count else []


def _read_tail(path: str) -> list[tuple[int, Chunk]] | None:
    """Each open or queued chunk, after the number of chunks of its stream that come before it, in that order."""
    try:
        file = _File(path)
    except FileNotFoundError:
        return None
    slots = _read_slots(file, 0, END)
    # The queue is read second: a chunk joins it before it leaves the open slot.
    queued = _read_slots(file, QUEUE_AT, QUEUE_SLOTS)
    size = os.fstat(file.fd).st_size  # It grows before a slot says so.
    found = []
    for stream, slot in [*((STEPS, slot) for slot in queued), *enumerate(slots)]:
        offset, length, first, end, held = slot
        if not 0 < length <= MAX_CHUNK_BYTES or offset + length > size:
            continue
        from replaytrace.log._decoder import checksum, count_steps

        data = os.pread(file.fd, length, offset)
        if stream == STEPS:
            # The process may have died between publishing the length and the end step.
            count, length = count_steps(data)
            data, end = data[:length], first + count
        chunk = Chunk(file, offset, (stream, RAW, len(data), len(data), first, end, checksum(data)), data)
        if _plausible(chunk):
            found.append((held, chunk))
    return sorted(found, key=lambda pair: pair[0])
