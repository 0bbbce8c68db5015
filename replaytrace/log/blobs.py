"""Checks the files that a recording stores under their SHA-256, before a rerun uses them."""

from __future__ import annotations

import functools
import hashlib
import os
import re
from contextlib import suppress

from replaytrace.log.chunks import DamagedError


def verify_blobs(folder: str) -> None:
    """Raise if the content of any stored file does not match its name. An unchanged file is hashed once a process."""
    with suppress(FileNotFoundError), os.scandir(os.path.join(folder, "blobs")) as entries:
        for entry in entries:
            if re.fullmatch("[0-9a-f]{64}", entry.name):
                status = entry.stat()
                if not entry.is_file() or _digest(entry.path, status.st_size, status.st_mtime_ns) != entry.name:
                    raise DamagedError(entry.path, "its content does not match its name")


@functools.lru_cache(maxsize=1 << 16)
def _digest(path: str, size: int, modified: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
