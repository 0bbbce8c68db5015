"""Sources and file contents, each stored once under its hash."""

from __future__ import annotations

import sys
from posix import (
    F_OK,
    O_APPEND,
    O_CLOEXEC,
    O_CREAT,
    O_RDONLY,
    O_TRUNC,
    O_WRONLY,
    access,
    close,
    fstat,
    getpid,
    open,
    pread,
    rename,
    stat,
    unlink,
    write,
)

from replaytrace.runtime.core import hooks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

folders: list[str] = []  # the one being written, and in a rerun the parent's
elsewhere: dict[str, str] = {}  # in a rerun: the paths of files that were too large to store, by fingerprint
on_missing: Callable[[str], object] | None = None


_hashes = hooks.load_privately("_sha2")
sha256 = _hashes.sha256 if _hashes else hooks.load_privately("_hashlib").openssl_sha256


class Span:
    """Bytes that stay in a file until `bytes()` asks for them. Slicing one reads nothing."""

    __slots__ = ("length", "path", "start")

    def __init__(self, path: str, start: int, length: int) -> None:
        self.path, self.start, self.length = path, start, length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, part: slice) -> Span:
        start, stop, _ = part.indices(self.length)
        return Span(self.path, self.start + start, max(stop - start, 0))

    def __bytes__(self) -> bytes:
        fd = open(self.path, O_RDONLY | O_CLOEXEC)
        try:
            data = pread(fd, self.length, self.start)
            while len(data) < self.length and (more := pread(fd, self.length - len(data), self.start + len(data))):
                data += more
            return data
        finally:
            close(fd)


def encode_path(path: str) -> bytes:
    """Return a path as C takes it."""
    return path.encode(sys.getfilesystemencoding(), "surrogateescape")


def put(data: bytes) -> str:
    """Store content, and return its name. If it cannot be written it is missing; the program must not suffer for it."""
    name: str = sha256(data).hexdigest()
    if not access(f"{folders[0]}/{name}", F_OK):
        _keep([data], lambda: name)
    return name


def put_pieces(pieces: Iterator[bytes]) -> str:
    """Store content that may be too large to hold in memory, as `put` does."""
    digest = sha256()
    hashed = (digest.update(piece) or piece for piece in pieces)
    _keep(hashed, digest.hexdigest)
    for _ in hashed:  # what was left when a write failed
        pass
    return str(digest.hexdigest())


def _keep(pieces: Iterable[bytes], name: Callable[[], str]) -> None:
    draft = f"{folders[0]}/draft.{getpid()}.{id(pieces)}"
    try:
        fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0o600)
        try:
            for piece in pieces:
                rest = memoryview(piece)
                while rest:
                    rest = rest[write(fd, rest) :]
        finally:
            close(fd)
        rename(draft, f"{folders[0]}/{name()}")
    except OSError:
        if access(draft, F_OK):
            unlink(draft)


def read_file(path: str) -> bytes:
    """Return the whole content of a real file."""
    fd = open(path, O_RDONLY | O_CLOEXEC)
    try:
        parts = [pread(fd, fstat(fd).st_size + 1, 0)]
        while parts[-1]:
            parts.append(pread(fd, 1 << 20, sum(map(len, parts))))
        return b"".join(parts)
    finally:
        close(fd)


def append_file(path: str, data: bytes) -> None:
    """Add to a real file in one write, so that processes do not mix their data, and keep no descriptor open."""
    fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0o600)
    write(fd, data)
    close(fd)


def path(name: str) -> str:
    """Return the path of a blob, in this recording or else in the parent's."""
    if name in elsewhere:
        return elsewhere[name]
    places = [f"{folder}/{name.rpartition('/')[2]}" for folder in folders]
    found = next((place for place in places if access(place, F_OK)), None)
    if found is None and on_missing:
        on_missing(name)
    return found or places[0]


def span(name: str) -> Span:
    """Return the content of a blob, unread."""
    return Span(found := path(name), 0, stat(found).st_size)


def get(name: str) -> bytes:
    """Return the content of a blob."""
    return read_file(path(name))
