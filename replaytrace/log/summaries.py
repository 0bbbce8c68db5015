"""Keeps the summaries of a long log's chunks in the user's cache, so that only the first search decodes them all."""

from __future__ import annotations

import os
import struct
import time
import zlib
from contextlib import suppress

from replaytrace.log._decoder import Summary
from replaytrace.log.chunks import Chunk

MIN_CHUNKS = 64
_KEEP_SECONDS = 7 * 24 * 3600
_VERSION = 1
_HEADER = struct.Struct("<QQI")  # the chunk's offset and checksum, and the size of its compressed summary


class SummaryCache:
    """A file of summaries for each file of chunks. It goes by the inode, so a fork finds those of its parent."""

    def __init__(self) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self._folder = os.path.join(home, "replaytrace", "summaries")
        self._files: dict[str, dict[tuple[int, int], bytes]] = {}

    def get(self, chunk: Chunk, blocks: int) -> Summary | None:
        """Return a chunk's summary if it is stored. `blocks` is how many the log defines."""
        with suppress(zlib.error, ValueError):
            if packed := self._stored(chunk).get((chunk.offset, chunk.checksum)):
                return Summary.load(zlib.decompress(packed), blocks)
        return None

    def put(self, chunk: Chunk, summary: Summary) -> None:
        """Store a chunk's summary. Several processes may do so at once, as each record is appended in one write."""
        if chunk.stamp and (chunk.offset, chunk.checksum) not in self._stored(chunk):
            packed = zlib.compress(summary.dump(), 1)
            with suppress(OSError), open(self._path(chunk), "ab", buffering=0) as file:
                file.write(_HEADER.pack(chunk.offset, chunk.checksum, len(packed)) + packed)

    def _path(self, chunk: Chunk) -> str:
        return os.path.join(self._folder, f"{_VERSION}-{chunk.stamp}")

    def _stored(self, chunk: Chunk) -> dict[tuple[int, int], bytes]:
        if chunk.stamp not in self._files:
            self._files[chunk.stamp] = self._read(self._path(chunk)) if chunk.stamp else {}
        return self._files[chunk.stamp]

    def _read(self, path: str) -> dict[tuple[int, int], bytes]:
        try:
            with open(path, "rb") as file:
                data = file.read()
        except OSError:
            self._tidy()
            return {}
        found, position = {}, 0
        while position + _HEADER.size <= len(data):
            offset, checksum, size = _HEADER.unpack_from(data, position)
            position += _HEADER.size + size
            found[offset, checksum] = data[position - size : position]
        return found

    def _tidy(self) -> None:
        """Make the folder, or remove its old files."""
        with suppress(OSError):
            os.makedirs(self._folder, 0o700, exist_ok=True)
            for entry in os.scandir(self._folder):
                if entry.stat().st_mtime < time.time() - _KEEP_SECONDS:
                    os.unlink(entry.path)
