"""What is known of the bytes of one file."""

from __future__ import annotations

from replaytrace.runtime.capture.files.handles import load

_DENSE_LIMIT = 64 << 20  # a file stretched further than this at once is kept in pieces


class Content:
    """Either the whole of a file, or its size and the pieces of it that were read or written.

    The whole may still be the name of a blob; most files of a recording are never needed by a given fork.
    """

    __slots__ = ("pieces", "size", "whole", "zero_from")

    def __init__(self, whole: bytes | bytearray | str | None, size: int | None) -> None:
        self.whole = whole
        self.size = size
        self.pieces: list[tuple[int, bytes]] = []
        self.zero_from = 1 << 62

    def copy(self) -> Content:
        """Return a copy that later writes do not affect."""
        other = Content(bytes(self.whole) if isinstance(self.whole, bytearray) else self.whole, self.size)
        other.pieces, other.zero_from = self.pieces.copy(), self.zero_from
        return other

    def _bytes(self) -> bytes | bytearray | None:
        if isinstance(self.whole, str):
            self.whole = load(self.whole)
        return self.whole

    def read(self, offset: int, length: int) -> bytes | None:
        """Return the bytes at an offset, or None if they are unknown. A negative length reads to the end."""
        if self.size is None:
            return None
        end = self.size if length < 0 else min(self.size, offset + length)
        whole = self._bytes()
        if whole is not None:
            return bytes(whole[offset:end])
        found = bytearray(max(end - offset, 0))
        spans = [(self.zero_from, end)]
        for start, data in self.pieces:
            low, high = max(start, offset), min(start + len(data), end)
            if low < high:
                found[low - offset : high - offset] = data[low - start : high - start]
                spans.append((low, high))
        reached = offset
        for low, high in sorted(spans):
            if low <= reached:
                reached = max(reached, high)
        if reached >= end:
            return bytes(found)
        # A buffered reader accepts a short read, and asks again only if it needs the rest.
        return bytes(found[: reached - offset]) if length > 0 and reached > offset else None

    def write(self, offset: int, data: bytes) -> None:
        """Store bytes at an offset, extending the file if need be."""
        if self.size is not None and offset > self.size:
            self.resize(offset)
        whole = self._bytes()
        if whole is None:
            self.pieces.append((offset, data))
        else:
            self.whole = whole = whole if isinstance(whole, bytearray) else bytearray(whole)
            whole[offset : offset + len(data)] = data
        if self.size is not None:
            self.size = max(self.size, offset + len(data))

    def resize(self, size: int) -> None:
        """Truncate the file, or extend it with zeros."""
        whole = self._bytes() if size else b""
        if whole is not None and size - len(whole) <= _DENSE_LIMIT:
            self.whole, self.pieces = whole[:size].ljust(size, b"\0"), []
        else:
            if whole is not None:
                self.whole, self.pieces = None, [(0, bytes(whole))]
            self.pieces = [(start, data[: size - start]) for start, data in self.pieces if start < size]
            if self.size is not None:
                self.zero_from = min(self.zero_from, self.size, size)
        self.size = size

    def same_as(self, stored: bytes | str) -> bool:
        """Whether the file holds exactly those bytes, or that blob."""
        return self.whole == stored if type(self.whole) is type(stored) else self.read(0, -1) == load(stored)
