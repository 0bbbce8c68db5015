"""Hooks `mmap`. In a rerun the program maps a scratch file that holds what the recorded file held.

A small range is stored when it is mapped. Of a large one, only the pages that the program touched are stored, when the
map ends; the kernel's page table tells which. Changes to shared memory are logged at each point where this process
communicates with another.
"""

from __future__ import annotations

from posix import O_CLOEXEC, O_CREAT, O_RDONLY, O_RDWR, close, fstat, ftruncate, getpid, pread, pwrite, sysconf, unlink
from posix import open as open_real

from replaytrace.runtime import _native, _objects
from replaytrace.runtime.capture.files import pipes
from replaytrace.runtime.capture.files.fileio import index
from replaytrace.runtime.capture.files.handles import File, open_path
from replaytrace.runtime.core import hooks, journal, session
from replaytrace.runtime.core.descriptors import release, table
from replaytrace.wire import files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Real = Callable[..., Any]

EAGER_LIMIT = 8 << 20
_SHAREABLE = ("/dev/shm/", "/proc/self/fd/")
_STRIDE = 4096
_SHARED, _WRITE = 1, 2
_PRESENT = bytes(byte >= 0x40 for byte in range(256))  # the top byte of a page's entry: present or swapped

changes: list[tuple[int, int, int, bytes]] = []
"""Writes through maps, for the simulated file system: the position among the inputs, open file, offset and bytes."""


class Map:
    """One of the program's maps. If it is shared, `seen` is its content when changes were last logged."""

    def __init__(self, number: int, target: Any, file: File | None, offset: int, writes_through: bool) -> None:
        self.number = number
        self.file = file
        self.offset = offset
        self.writes_through = writes_through
        self.lazy = False
        self.seen: bytes | None = None
        self.locate(target)

    def locate(self, target: Any) -> None:
        """Note the address and length of the `mmap` object's memory."""
        self.address, self.length = _objects.buffer_address(target), len(memoryview(target))

    def view(self) -> memoryview:
        """Return the mapped memory, without locking the `mmap` object against closing."""
        return _objects.memory(self.address, self.length)


_maps: dict[int, Map] = {}
_made = 0
_backings: dict[str, int] = {}


def _differences(old: bytes, new: bytes) -> list[tuple[int, bytes]]:
    if old == new:
        return []
    starts = range(0, len(new), _STRIDE)
    return [(at, new[at : at + _STRIDE]) for at in starts if old[at : at + _STRIDE] != new[at : at + _STRIDE]]


def _exchange(name: str) -> None:
    """Log how shared memory has changed. Changes found before a send are taken to be this process's own."""
    for item in list(_maps.values()):
        if item.seen is not None and (
            pipes.has_children or item.file is None or item.file.label.startswith(_SHAREABLE)
        ):
            _exchange_one(name, item, item.seen)


def _exchange_one(name: str, item: Map, seen: bytes) -> None:
    key = (item.number,)

    def simulate() -> Any:
        left = any(entry.key == key and entry.id >= journal.position for entry in journal.recorded(name))
        return journal.recorded_answer(name, key) if left else []

    view = item.view()
    if session.rerun:
        for at, data in journal.intercept(name, key, list, simulate):
            ours = view[at : at + len(data)]
            if name == files.MEMORY_SENT and journal.diverged and ours != seen[at : at + len(data)] and ours != data:
                journal.inconclusive("the fork puts something else in memory that it shares with a child")
            ours[:] = data
        item.seen = bytes(view)
    else:
        item.seen = now = bytes(view)
        journal.intercept(name, key, lambda: _differences(seen, now), list)


def _touched(item: Map) -> list[tuple[int, bytes]]:
    page, view = sysconf("SC_PAGE_SIZE"), item.view()
    try:
        fd = open_real("/proc/self/pagemap", O_RDONLY | O_CLOEXEC)
    except OSError:
        return [(0, bytes(view))]
    try:
        present = pread(fd, -(-item.length // page) * 8, item.address // page * 8)[7::8].translate(_PRESENT) + b"\0"
    finally:
        close(fd)
    found, end = [], 0
    while (start := present.find(1, end)) >= 0:
        end = present.find(0, start)
        found.append((start * page, bytes(view[start * page : end * page])))
    return found


def _flush(item: Map) -> None:
    if session.rerun and item.writes_through and item.file and not item.lazy:
        changes.append((journal.position, item.file.serial, item.offset, bytes(item.view())))


def _end(key: int) -> None:
    item = _maps.pop(key, None)
    if item is None:
        return
    _flush(item)
    if item.lazy:
        _objects.unguard(item.address)
        journal.intercept(
            files.MEMORY_PAGES, (item.number,), lambda: _touched(item), lambda: _recorded_pages(item.number)
        )
    path = item.file.label if item.file else ""
    if path in _backings and not any(other.file and other.file.label == path for other in _maps.values()):
        session.own_descriptors.discard(_backings[path])
        close(_backings.pop(path))


def _recorded_pages(number: int) -> Any:
    return next((entry.result for entry in journal.recorded(files.MEMORY_PAGES) if entry.key == (number,)), [])


def _backing(path: str, size: int) -> int:
    """Return the scratch file for a path. Maps of one file share it, and so see each other's writes."""
    if path not in _backings:
        name = f"{session.scratch}/.map-{getpid()}"
        _backings[path] = session.keep_descriptor(open_real(name, O_RDWR | O_CREAT | O_CLOEXEC, 0o600))
        unlink(name)
    if fstat(_backings[path]).st_size != size:
        ftruncate(_backings[path], size)
    return _backings[path]


def _missing_page() -> None:
    message = "the program touches a part of a mapped file that the recording does not hold"
    session.stop("inconclusive" if journal.diverged else "drift", message)


def _new(
    real: Real,
    cls: type,
    fileno: int,
    length: int,
    flags: int = _SHARED,
    prot: int = 3,
    access: int = 0,
    offset: int = 0,
    **options: Any,
) -> Any:
    global _made
    fileno, length, offset = index(fileno), index(length), index(offset)
    writes_through = access == 2 or (access == 0 and bool(flags & _SHARED and prot & _WRITE))
    file = table.get(fileno)

    def create(fd: int) -> Any:
        return real(cls, fd, length, flags, prot, access, offset, **options)

    if (
        fileno >= 0
        and type(file) is not File
        and (file is None or file.kind in (files.PIPE, files.STDIN, files.DEVICE))
    ):
        # It was inherited or passed over a socket. Opening it again shows what it is.
        try:
            twin = open_path(f"/proc/self/fd/{fileno}", (O_RDWR if writes_through else O_RDONLY) | O_CLOEXEC, 0)
        except OSError:
            pass
        else:
            file = table[twin]
            release(twin)
            close(twin)

    if type(file) is not File:
        if fileno >= 0 and (file is None or file.kind != "library"):
            journal.unsupported("mmap of a device")
        made = create(fileno)
        if fileno == -1 and writes_through:
            _made += 1
            _maps[id(made)] = Map(_made, made, None, 0, True)
            _share(_maps[id(made)], bytes(length))
        return made

    made = None

    def perform() -> int:
        nonlocal made
        made = create(fileno)
        return fstat(fileno).st_size

    size = file.intercept("map", (offset, length, writes_through), perform)
    first = file.label not in _backings
    if made is None:
        made = create(_backing(file.label, size))
    _made += 1
    item = _maps[id(made)] = Map(_made, made, file, offset, writes_through)
    if writes_through and file.label.startswith(_SHAREABLE) and item.length > EAGER_LIMIT:
        _share(item, bytes(item.length))
        _exchange_one(files.MEMORY_RECEIVED, item, bytes(item.length))
    elif item.length > EAGER_LIMIT:
        item.lazy = True
        if session.rerun:
            pages = _recorded_pages(item.number)
            for at, data in pages:
                pwrite(_backings[file.label], data, offset + at)
            known = [(at, len(data)) for at, data in pages]
            _objects.guard(
                item.address,
                item.length,
                known,
                access != 1 and bool(prot & _WRITE),
                (_native.call_runtime, _missing_page),
            )
    else:
        data = file.read_at(fileno, item.length, offset)
        if len(data) < item.length and journal.is_simulating():
            journal.inconclusive(f"the fork maps a part of {file.label} that the recording does not hold")
        if session.rerun and (first or not journal.is_simulating()):
            pwrite(_backings[file.label], data, offset)
        if writes_through:
            _share(item, data)
    return made


def _share(item: Map, content: bytes) -> None:
    item.seen = content
    if not pipes.after_receive:
        pipes.before_send.append(lambda: _exchange(files.MEMORY_SENT))
        pipes.after_receive.append(lambda: _exchange(files.MEMORY_RECEIVED))


def _close(real: Real, self: Any, /, *args: Any) -> Any:
    _end(id(self))
    return real(self, *args)


def _flush_method(real: Real, self: Any, /, *args: Any) -> Any:
    if id(self) in _maps:
        _flush(_maps[id(self)])
    return real(self, *args)


def _resize(real: Real, self: Any, size: int, /) -> None:
    real(self, size)
    item = _maps.get(id(self))
    if item is None:
        return
    item.locate(self)
    if item.seen is not None:
        item.seen = item.seen[:size].ljust(size, b"\0")
    if item.file:
        item.file.intercept("ftruncate", (item.offset + size,), lambda: None)


def _end_all() -> None:
    for key in list(_maps):
        _end(key)


def _split() -> None:
    """Make shared maps private after a checkpoint, so that the copy does not write to the original's memory."""
    for item in _maps.values():
        if item.writes_through and not item.lazy:
            _objects.make_private(item.address, item.length)
    _backings.clear()


def install(module: Any) -> None:
    """Hook the `mmap` type."""
    hooks.swap_all(
        module.mmap, {"__new__": _new, "close": _close, "__exit__": _close, "flush": _flush_method, "resize": _resize}
    )
    _objects.on_dealloc(module.mmap, (_native.call_runtime, _end))
    session.on_exit.append(_end_all)
    session.on_checkpoint.append(_split)
