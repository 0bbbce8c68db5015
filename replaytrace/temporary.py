"""Temporary and unfinished folders that go away even if this process is killed."""

from __future__ import annotations

import atexit
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

# The shell waits for a line. If its input ends without one, this process has died. The workers of a killed command may
# write for a moment longer, hence the second attempt.
_CLEANER = 'read _ || rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }'

_until_exit = ExitStack()
atexit.register(_until_exit.close)


@contextmanager
def unfinished_folder(folder: str) -> Iterator[str]:
    """Remove the folder unless the block completes: if it raises, or if this process dies by whatever signal."""
    try:
        cleaner = subprocess.Popen(
            ["/bin/sh", "-c", _CLEANER, "replaytrace-cleaner", os.path.abspath(folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
    except OSError:  # An image without a shell can still replay.
        cleaner = None
    try:
        yield folder
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    finally:
        if cleaner:
            with suppress(OSError):
                cleaner.communicate(b"\n")


@contextmanager
def temporary_folder(prefix: str = "replaytrace-", inside: str | os.PathLike[str] | None = None) -> Iterator[str]:
    """Provide a private folder until the block ends or this process dies."""
    with unfinished_folder(tempfile.mkdtemp(prefix=prefix, dir=inside)) as folder:
        yield folder
        shutil.rmtree(folder, ignore_errors=True)


def lasting_folder() -> str:
    """Return a private folder that lasts as long as this process."""
    return _until_exit.enter_context(temporary_folder())
