"""Native libraries that reach the world without passing through Python, and so make a replay drift."""

from __future__ import annotations

import mmap
import os
from typing import TYPE_CHECKING

from replaytrace.engine.native import unreplayable_libraries

if TYPE_CHECKING:
    from replaytrace.log.trace import Trace

# By the top-level package of an extension module: the name under which people know it.
_KNOWN = {
    "_duckdb": "duckdb",
    "_mysql_connector": "mysql-connector",
    "_ldap": "python-ldap",
    "adbc_driver_manager": "ADBC",
    "apsw": "apsw",
    "confluent_kafka": "confluent-kafka",
    "connectorx": "connectorx",
    "curl_cffi": "curl_cffi",
    "cv2": "OpenCV",
    "cx_Oracle": "cx_Oracle",
    "duckdb": "duckdb",
    "gevent": "gevent",
    "grpc": "grpc",
    "h5py": "h5py",
    "hf_xet": "hf-xet",
    "lmdb": "lmdb",
    "mariadb": "mariadb",
    "MySQLdb": "mysqlclient",
    "netCDF4": "netCDF4",
    "polars": "polars",
    "_polars_runtime_32": "polars",
    "psutil": "psutil",
    "psycopg": "psycopg",
    "psycopg2": "psycopg2",
    "psycopg_binary": "psycopg",
    "psycopg_c": "psycopg",
    "pyarrow": "pyarrow",
    "pycares": "pycares",
    "pycurl": "pycurl",
    "pygit2": "pygit2",
    "pymssql": "pymssql",
    "pyodbc": "pyodbc",
    "uvloop": "uvloop",
    "watchfiles": "watchfiles",
    "zmq": "pyzmq",
}

# Functions that only a library which talks to the network itself would link to.
_NETWORK_SYMBOLS = (b"\0getaddrinfo\0", b"\0connect\0", b"\0curl_easy_perform\0", b"\0PQconnectdb\0")
_STRING_TABLE = 3


def native_suspects(trace: Trace) -> list[str]:
    """The native libraries that the recorded process loaded and that do their own I/O, the known ones first.

    Since format 2 the recorder sees such I/O itself. For an older recording, the libraries' names and imports must do.
    """
    if trace.start.get("format", 1) >= 2:
        return unreplayable_libraries(trace)
    known: list[str] = []
    linked: list[str] = []
    for note in trace.annotations("module"):
        package = note.payload["name"].partition(".")[0]
        if package in _KNOWN:
            known.append(_KNOWN[package])
        elif _links_to_network(note.payload["file"] or ""):
            linked.append(package)
    return list(dict.fromkeys(known + linked))


def _links_to_network(file: str) -> bool:
    # The standard library's own modules are intercepted.
    if os.path.basename(os.path.dirname(file)) == "lib-dynload" or not os.path.isfile(file):
        return False
    try:
        with open(file, "rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as image:
            names = _linked_names(image)
    except (OSError, ValueError):
        return False
    return any(symbol in names for symbol in _NETWORK_SYMBOLS)


def _linked_names(image: mmap.mmap) -> bytes:
    """The names that a 64-bit little-endian ELF file imports and exports: its string table that is loaded."""

    def number(at: int, size: int) -> int:
        return int.from_bytes(image[at : at + size], "little")

    if image[:6] != b"\x7fELF\x02\x01":
        return b""
    for index in range(number(0x3C, 2)):
        section = number(0x28, 8) + index * number(0x3A, 2)
        if number(section + 4, 4) == _STRING_TABLE and number(section + 8, 8) & 2:
            start = number(section + 0x18, 8)
            return image[start : start + number(section + 0x20, 8)]
    return b""
