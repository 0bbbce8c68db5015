"""Passes what children write to a pipe on to the real stream, and keeps a copy for their parent to log.

This file is also a program. The relay is a process of its own, so that the output of a child that outlives its
parent still arrives, and so that the parent needs no thread.
"""

import posix

HEADER = 8
_LOCK, _UNLOCK = posix.F_LOCK, posix.F_ULOCK


def entry(process: str, stream: int, data: bytes) -> bytes:
    name = process.encode()
    return len(data).to_bytes(4, "little") + len(name).to_bytes(3, "little") + bytes([stream]) + name + data


def drain(pipe: int, real: int, copy: int, process: str, stream: int) -> bool:
    """Move what the pipe holds. The parent does so too, to be sure that nothing is still on its way."""
    posix.lseek(copy, 0, 0)
    posix.lockf(copy, _LOCK, 0)
    try:
        # Bounded, so that a child that never pauses cannot keep its parent here.
        for _ in range(16):
            data = posix.read(pipe, 1 << 16)
            if not data:
                return False
            posix.write(copy, entry(process, stream, data))
            while data:
                data = data[posix.write(real, data) :]
    except BlockingIOError:
        pass
    finally:
        posix.lseek(copy, 0, 0)
        posix.lockf(copy, _UNLOCK, 0)
    return True


if __name__ == "__main__":
    import select
    import sys

    posix.closerange(5, posix.sysconf("SC_OPEN_MAX"))
    while select.select([4], [], []) and drain(4, 1, 3, sys.argv[1], int(sys.argv[2])):
        pass
