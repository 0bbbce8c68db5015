"""What is known of the bytes of one file."""

from __future__ import annotations

from replaytrace.runtime.capture.files.handles import load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from replaytrace.runtime.core.blobs import Span

_DENSE_LIMIT = 64 << 20  # a file stretched further than this at once is kept in pieces


class Content:
    """Either the whole of a file, or its size and the pieces of it that were read or written.

    The whole may still be the name of a blob; most files of a recording are never needed by a given fork.
    """

    __slots__ = ("pieces", "size", "whole", "zero_from")

    def __init__(self, whole: bytes | bytearray | str | None, size: int | None) -> None:
        self.whole = whole
        self.size = size
        self.pieces: list[tuple[int, bytes | Span]] = []
        """Each after its offset. They are in order, and do not overlap."""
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
        found, reached, index = [], offset, self._piece_after(offset)
        while reached < end:
            start, data = self.pieces[index] if index < len(self.pieces) else (end, b"")
            if start <= reached:
                found.append(bytes(data[reached - start : end - start]))
                index += 1
            elif reached >= self.zero_from:
                found.append(bytes(min(start, end) - reached))
            else:
                # A buffered reader accepts a short read, and asks again only if it needs the rest.
                return b"".join(found) if length > 0 and reached > offset else None
            reached += len(found[-1])
        return b"".join(found)

    def write(self, offset: int, data: bytes | Span) -> None:
        """Store bytes at an offset, extending the file if need be."""
        if self.size is not None and offset > self.size:
            self.resize(offset)
        whole = self._bytes()
        if whole is None:
            self._put(offset, data)
        else:
            self.whole = whole = whole if isinstance(whole, bytearray) else bytearray(whole)
            whole[offset : offset + len(data)] = bytes(data)
        if self.size is not None:
            self.size = max(self.size, offset + len(data))

    def _put(self, offset: int, data: bytes | Span) -> None:
        end = offset + len(data)
        first, last = self._piece_after(offset), self._piece_after(end)
        before = [(start, old[: offset - start]) for start, old in self.pieces[first : first + 1] if start < offset]
        after = [(end, old[end - start :]) for start, old in self.pieces[last : last + 1] if start < end]
        self.pieces[first : last + len(after)] = [*before, (offset, data), *after]

    def _piece_after(self, offset: int) -> int:
        """Return the index of the first piece that ends after an offset. (The runtime may not import `bisect`.)"""
        low, high = 0, len(self.pieces)
        while low < high:
            middle = high - 1 if high == len(self.pieces) else (low + high) // 2  # Most files are read in order.
            start, data = self.pieces[middle]
            low, high = (low, middle) if start + len(data) > offset else (middle + 1, high)
        return low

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
