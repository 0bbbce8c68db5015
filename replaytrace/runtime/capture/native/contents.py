"""Stores the whole content of a file that native code uses, and in a rerun turns such content back into a file."""

from __future__ import annotations

from posix import O_CLOEXEC, O_CREAT, O_EXCL, O_RDONLY, O_WRONLY, close, fstat, getpid, pread, sendfile, write
from posix import open as open_real
from time import time_ns

from replaytrace.runtime import _native
from replaytrace.runtime.core import blobs, journal, session
from replaytrace.wire import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from replaytrace.wire.files import Stored

# As parts of --max-size: the largest file that is stored, and all that are stored together.
FILE_SHARE, TOTAL_SHARE = 32, 4
_INLINE = 4096
_SETTLED_NS = 2_000_000_000  # a file that changed more recently could change again and keep its times

_time_ns = _native.pinned(time_ns)
_known: dict[tuple[int, ...], Stored] = {}  # by the file's identity, size and times
_stored: set[str] = set()
_total = 0
_made = 0


def _pieces(fd: int, size: int) -> Iterator[bytes]:
    for offset in range(0, size, native.PIECE):
        yield pread(fd, min(native.PIECE, size - offset), offset)


def file_limit() -> int:
    """Return the size of the largest file that is stored."""
    return session.job["max_size"] // FILE_SHARE


def store(fd: int, is_readable: bool = True) -> Stored:
    """Store all that a regular file holds. Return the bytes, a blob's name, or for a large file its fingerprint."""
    global _total
    status = fstat(fd)
    size, identity = status.st_size, (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)
    if not size or identity in _known:
        return _known.get(identity, b"")
    reader = fd if is_readable else open_real(f"/proc/self/fd/{fd}", O_RDONLY | O_CLOEXEC)
    stored: Stored
    try:
        if size <= _INLINE:
            return pread(reader, size, 0)
        if size > file_limit() or _total + size > session.job["max_size"] // TOTAL_SHARE:
            stored = native.fingerprint(_pieces(reader, size), _native.checksum)
        elif (stored := blobs.put_pieces(_pieces(reader, size))) not in _stored:
            _stored.add(stored)
            _total += size
    finally:
        if reader != fd:
            close(reader)
    if _time_ns() - status.st_ctime_ns > _SETTLED_NS:
        _known[identity] = stored
    return stored


def compact(content: Stored) -> Stored:
    """Return content as the log holds it, given the bytes of any length or a blob's name."""
    return blobs.put(content) if isinstance(content, bytes) and len(content) > _INLINE else content


def is_on_disk(stored: Stored | None) -> bool:
    """Whether the content was too large to store."""
    return isinstance(stored, str) and stored.startswith(native.ON_DISK)


def source_of(stored: str, label: str) -> str:
    """Return the path at which a rerun reads a blob, or content that was left on the disk."""
    if is_on_disk(stored) and stored not in blobs.elsewhere:
        message = f"{label} was too large to store, and it is now missing or changed. A larger --max-size stores it"
        session.stop("inconclusive" if journal.diverged else "drift", message)
    return blobs.path(stored)


def own_prefix() -> str:
    """Return how the paths of this process's private copies begin. Checkpoints share one scratch folder."""
    return f"{session.scratch}/native-{getpid()}-"


def private_copy(stored: Stored, label: str) -> str:
    """Write content to a new file in a rerun's scratch folder, and return its path."""
    global _made
    _made += 1
    path = f"{own_prefix()}{_made}"
    try:
        target = open_real(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0o600)
        if isinstance(stored, bytes):
            while stored:
                stored = stored[write(target, stored) :]
        else:
            source = open_real(source_of(stored, label), O_RDONLY | O_CLOEXEC)
            while sendfile(target, source, None, 1 << 30):
                pass
            close(source)
        close(target)
    except OSError as error:
        journal.inconclusive(f"a copy of {label} could not be made in {session.scratch}: {error.strerror}")
    return path
