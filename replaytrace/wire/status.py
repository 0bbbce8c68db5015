"""A file's status as a tuple of thirteen integers, which is how the log and the simulated file system keep it."""

from __future__ import annotations

from posix import stat_result

# The fields are those of `stat_result` up to the size, the three times in nanoseconds, blksize, blocks and rdev.
MODE, INODE, OWNER, SIZE, ACCESSED, MODIFIED, CHANGED, BLOCK_SIZE, BLOCKS = 0, 1, 4, 6, 7, 8, 9, 10, 11
FORMAT, REGULAR, FOLDER, LINK, FIFO, CHARACTER = 0o170000, 0o100000, 0o040000, 0o120000, 0o010000, 0o020000

Status = tuple[int, ...]


def freeze(status: stat_result) -> Status:
    """Convert an `os.stat_result` to a `Status`."""
    times = (status.st_atime_ns, status.st_mtime_ns, status.st_ctime_ns)
    return status[:7] + times + (status.st_blksize, status.st_blocks, status.st_rdev)


def thaw(status: Status) -> stat_result:
    """Convert a `Status` to an `os.stat_result`."""
    a, a_rest = divmod(status[7], 1_000_000_000)
    m, m_rest = divmod(status[8], 1_000_000_000)
    c, c_rest = divmod(status[9], 1_000_000_000)
    return stat_result((*status[:7], a, m, c, a + 1e-9 * a_rest, m + 1e-9 * m_rest, c + 1e-9 * c_rest, *status[7:]))


def altered(status: Status, changes: dict[int, int]) -> Status:
    """Return a status with some fields changed, given by their positions."""
    return tuple([changes.get(field, value) for field, value in enumerate(status)])
