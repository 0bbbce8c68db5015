"""Converts socket addresses between C's structures and Python's values, and serves `getaddrinfo`."""

from __future__ import annotations

import _socket
import sys
from _socket import AF_INET, AF_INET6, AF_UNIX, inet_ntop, inet_pton

from replaytrace.runtime import _objects
from replaytrace.runtime.capture.network import dns
from replaytrace.runtime.core import linkage
from replaytrace.wire import network

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

ROOM = 128  # the size of a sockaddr_storage
_ADDRINFO_SIZE = 48

_getaddrinfo = _socket.getaddrinfo
_lists: dict[int, bytearray] = {}  # the results of `getaddrinfo` that have not been freed, by their addresses


def pack(size: int, *numbers: int) -> bytes:
    """Lay out non-negative integers of `size` bytes each, as C does."""
    return b"".join([number.to_bytes(size, sys.byteorder) for number in numbers])


def decode(data: bytes) -> Any:
    """Return a sockaddr as Python's sockets give it, or None if it is empty."""
    family = int.from_bytes(data[:2], sys.byteorder)
    port = int.from_bytes(data[2:4])
    if family == AF_INET:
        return inet_ntop(family, data[4:8]), port
    if family == AF_INET6:
        scope = int.from_bytes(data[24:28], sys.byteorder)
        return inet_ntop(family, data[8:24]), port, int.from_bytes(data[4:8]), scope
    if family == AF_UNIX:
        is_abstract = data[2:3] == b"\0"
        return data[2:] if is_abstract else data[2:].partition(b"\0")[0].decode(errors="surrogateescape")
    return data or None


def encode(family: int, address: Any) -> bytes:
    """Return the sockaddr of an address of this family."""
    if address is None:
        return b""
    if family in (AF_INET, AF_INET6):
        head: bytes = pack(2, family) + address[1].to_bytes(2)
        host = inet_pton(family, address[0].partition("%")[0])
        rest: bytes = host + bytes(8) if family == AF_INET else address[2].to_bytes(4) + host + pack(4, address[3])
        return head + rest
    if isinstance(address, str):
        return pack(2, family) + (address and address + "\0").encode(errors="surrogateescape")
    return pack(2, family) + address if family == AF_UNIX else bytes(address)


def fetch(real: Callable[..., int], fd: int, *rest: int) -> tuple[int, Any]:
    """Call a function that takes a descriptor and fills in an address. Return its result and that address."""
    buffer, length = bytearray(ROOM), bytearray(pack(4, ROOM))
    result = real(fd, buffer, length, *rest)
    return result, decode(bytes(buffer[: int.from_bytes(length, sys.byteorder)]))


def store(data: bytes, place: int, length_place: int) -> None:
    """Fill a buffer whose size is at `length_place`, and put the data's length there, as the kernel does."""
    if place:
        linkage.write(place, data[: linkage.read_int(length_place)])
        linkage.write_int(length_place, len(data))


def getaddrinfo(real: Callable[..., int], host: bytes | None, service: bytes | None, hints: int, place: int) -> int:
    """Serve `getaddrinfo`. The list that it makes is freed by `freeaddrinfo` below."""
    flags, family, kind, proto = [linkage.read_int(hints + 4 * n) if hints else 0 for n in range(4)]
    key = (host, service, family, kind, proto, flags)
    try:
        found = dns.look_up(network.GETADDRINFO, key, lambda: _getaddrinfo(*key))
    except _socket.gaierror as problem:
        return problem.errno or _socket.EAI_FAIL
    except OSError:
        return _socket.EAI_SYSTEM
    stride = _ADDRINFO_SIZE + ROOM + 264  # an entry, its address and its canonical name
    memory = bytearray(stride * len(found))
    first = _objects.buffer_address(memory)
    for index, (family, kind, proto, name, address) in enumerate(found):
        start, packed = first + index * stride, encode(family, address)
        address_at, name_at = start + _ADDRINFO_SIZE, start + _ADDRINFO_SIZE + ROOM
        pointers = address_at, name_at if name else 0, start + stride if index + 1 < len(found) else 0
        linkage.write(start, pack(4, flags, family, kind, proto, len(packed), 0) + pack(8, *pointers) + packed)
        linkage.write(name_at, name.encode()[:255])
    _lists[first] = memory
    linkage.write_int(place, first, 8)
    return 0


def freeaddrinfo(real: Callable[..., int], first: int) -> int | None:
    """Free a list that `getaddrinfo` above made, or pass the call on."""
    return None if _lists.pop(first, None) is None else 0
