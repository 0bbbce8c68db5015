"""Makes and fills objects of CPython's own types, so that a replayed object has the type of the recorded one."""

from collections.abc import Callable
from typing import Any

def set_member(target: object, owner: type, name: str, value: object) -> None:
    """Set a member that the C type `owner` declares, even a read-only one."""

def set_block_size(file: object, owner: type, size: int) -> None:
    """Set the block size of a FileIO, from which `open` chooses the size of its buffer."""

def swap_setter(descriptor: object, callback: tuple[Callable[..., object], object]) -> None:
    """Send stores to an attribute of a C type to `callback[0](callback[1], instance, value)`."""

def new_entry(owner: type, name: str | bytes, path: str | bytes, kind: int, inode: int) -> Any:
    """An os.DirEntry. `kind` is its `d_type`."""

def entry_status(entry: object, follow: bool, status: object = None) -> Any:
    """The status that a DirEntry has cached, or None; with `status`, cache that first."""

def on_dealloc(owner: type, callback: tuple[Callable[..., object], Callable[[int], object]]) -> None:
    """Call `callback[0](callback[1], address)` for each instance of a C type, just before it is freed."""

def forget_on_dealloc(owner: type, table: dict[int, Any]) -> None:
    """Remove the address of each instance of a C type from `table`, just before it is freed."""

def ready(fd: int, writing: bool) -> bool:
    """Whether a read, or a short write, would return at once."""

def spawn_detached(command: list[bytes], first: int, second: int, third: int) -> None:
    """Start a process that is no child of this one, with those descriptors as its 1, 3 and 4."""

def environment() -> list[bytes]:
    """The C library's `NAME=value` entries, which a child inherits. `os.putenv` changes them, and not os.environ."""

def buffer_address(target: object) -> int:
    """Return the address of a buffer's first byte."""

def zero_start(target: object, items: int) -> None:
    """Clear the first items, in C order, of a buffer."""

def write_unraisable(error: BaseException, culprit: object, message: str) -> None:
    """Report an exception that has nowhere to go, as the interpreter does. 3.14 begins with `message`."""

def read(address: int, size: int) -> bytes:
    """The bytes at an address."""

def write(address: int, data: bytes) -> int:
    """Copy bytes to an address, and return their count."""

def read_int(address: int, size: int = 4) -> int:
    """The signed integer of `size` bytes, at most eight, at an address."""

def write_int(address: int, value: int, size: int = 4) -> None:
    """Store a signed integer of `size` bytes, at most eight, at an address."""

def memory(address: int, length: int) -> memoryview:
    """A view of a map that does not count as a user of it."""

def guard(
    address: int,
    length: int,
    known: list[tuple[int, int]],
    writable: bool,
    callback: tuple[Callable[..., object], Callable[[], object]],
) -> None:
    """Call `callback[0](callback[1])`, which must not return, when a map is touched outside the known ranges."""

def unguard(address: int) -> None:
    """Remove the guard from the map at this address."""

def make_private(address: int, length: int) -> None:
    """Put a private copy in the place of a shared map."""
