"""Has the OpenSSL inside `cryptography` take its random bytes from the recorder, so that keys and signatures replay.

OpenSSL's own generator mixes addresses into its seed, so recording that seed would not repeat its output. The wheels
link OpenSSL statically and export none of it, so the function that replaces the generator is found in the symbol table.
"""

from __future__ import annotations

from posix import O_CLOEXEC, O_RDONLY, RTLD_LAZY, RTLD_NOLOAD, close, pread
from posix import open as open_real

from replaytrace.runtime import _native
from replaytrace.runtime.capture.files import location
from replaytrace.runtime.core import linkage, session

_SETTER, _ANCHOR = b"RAND_set_rand_method", b"PyInit__rust"
_SYMBOL_TABLE, _SYMBOL_SIZE, _SECTION_SIZE = 2, 24, 64


def _number(data: bytes, at: int, size: int) -> int:
    return int.from_bytes(data[at : at + size], "little")


def _symbol_table(fd: int) -> tuple[bytes, bytes]:
    """Return the symbols of a 64-bit ELF file and their names. Both are empty if the file was stripped."""
    header = pread(fd, 64, 0)
    sections = pread(fd, _number(header, 0x3C, 2) * _SECTION_SIZE, _number(header, 0x28, 8))

    def content(at: int) -> bytes:
        return pread(fd, _number(sections, at + 0x20, 8), _number(sections, at + 0x18, 8))

    for at in range(0, len(sections), _SECTION_SIZE):
        if _number(sections, at + 4, 4) == _SYMBOL_TABLE:
            return content(at), content(_number(sections, at + 0x28, 4) * _SECTION_SIZE)
    return b"", b""


def _offset_of(name: bytes, symbols: bytes, names: bytes) -> int:
    """Return where a symbol lies in its library, or 0. Its name may be stored as the end of a longer one."""
    place = at = -1
    while (place := names.find(name + b"\0", place + 1)) >= 0:
        while (at := symbols.find(place.to_bytes(4, "little"), at + 1)) >= 0:
            if at % _SYMBOL_SIZE == 0:
                return _number(symbols, at + 8, 8)
    return 0


def install(path: str) -> None:
    """Replace the random generator of the OpenSSL that this extension module holds or links to."""
    look_up = linkage.function("dlsym", "p")
    library = linkage.function("dlopen", "p")(location.encode(path), RTLD_LAZY | RTLD_NOLOAD)
    fd = open_real(path, O_RDONLY | O_CLOEXEC)
    try:
        table = _symbol_table(fd)
    finally:
        close(fd)
    offset, anchor = _offset_of(_SETTER, *table), _offset_of(_ANCHOR, *table)
    setter = look_up(library, _ANCHOR) - anchor + offset if offset and anchor else look_up(library, _SETTER)
    if setter:
        linkage.function(setter, "n")(_native.openssl_generator())
    else:
        session.warn("this build of cryptography hides its OpenSSL, so a replay drifts at a new key or signature.")
