"""Passes what children write to a pipe on to the real stream, and keeps a copy for their parent to log.

This file is also a program. The relay is a process of its own, so that the output of a child that outlives its
parent still arrives, and so that the parent needs no thread.
"""

from posix import F_LOCK, F_ULOCK, closerange, lockf, lseek, read, sysconf, write

HEADER = 8


def entry(process: str, stream: int, data: bytes) -> bytes:
    """Frame one write for the side file: the two lengths, the stream, the process's name, and the bytes."""
    name = process.encode()
    return len(data).to_bytes(4, "little") + len(name).to_bytes(3, "little") + bytes([stream]) + name + data


def drain(pipe: int, real: int, copy: int, process: str, stream: int) -> bool:
    """Pass on what the pipe holds, and return False at its end. The parent calls this too, so as to miss nothing."""
    lseek(copy, 0, 0)
    lockf(copy, F_LOCK, 0)
    try:
        # Bounded, so that a child that never pauses cannot keep its parent here.
        for _ in range(16):
            data = read(pipe, 1 << 16)
            if not data:
                return False
            write(copy, entry(process, stream, data))
            while data:
                data = data[write(real, data) :]
    except BlockingIOError:
        pass
    finally:
        lseek(copy, 0, 0)
        lockf(copy, F_ULOCK, 0)
    return True


if __name__ == "__main__":
    import select
    import sys

    closerange(5, sysconf("SC_OPEN_MAX"))
    while select.select([4], [], []) and drain(4, 1, 3, sys.argv[1], int(sys.argv[2])):
        pass
