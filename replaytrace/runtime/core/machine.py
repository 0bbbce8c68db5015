"""Tells the machine's files from the user's. A rerun reads the former from the disk, as it does libraries."""

from __future__ import annotations

import sys
from posix import readlink
from posixpath import abspath, dirname, islink, join, normpath, realpath

from replaytrace.runtime import _native
from replaytrace.runtime.core import scope

_MAX_LINKS = 40
_PREFIXES = dict.fromkeys(("/usr", "/usr/local", sys.prefix, sys.base_prefix))

SYSTEM_DATA = (
    *(f"{prefix}/{name}" for prefix in _PREFIXES for name in ("lib", "lib32", "lib64", "libexec", "share", "ssl")),
    *("/lib", "/lib32", "/lib64", "/nix/store", "/gnu/store", "/sys", "/proc/sys"),
    *(f"/proc/{name}" for name in ("cpuinfo", "meminfo", "stat", "version")),
    *(f"/proc/self/{name}" for name in ("auxv", "cgroup", "maps", "mountinfo", "stat", "statm", "status")),
    *(f"/etc/{name}" for name in ("localtime", "timezone", "zoneinfo", "os-release", "locale.alias", "fonts")),
    *(f"/etc/ssl/{name}" for name in ("certs", "cert.pem", "openssl.cnf")),
    *(f"/etc/pki/{name}" for name in ("ca-trust", "tls/certs", "tls/cert.pem", "tls/openssl.cnf")),
    *("/etc/ca-certificates", "/etc/crypto-policies", "/opt/pyca/cryptography/openssl"),
    *(f"/etc/{name}mime.types" for name in ("", "httpd/", "httpd/conf/", "apache/", "apache2/")),
    *(f"/usr/local/etc/{name}mime.types" for name in ("", "httpd/conf/")),
)
"""Files and folders of shared libraries, time zones, certificates, fonts and the like. They hold no secrets."""

C_LIBRARY_FILES = (
    *(f"/etc/{name}" for name in ("ld.so.cache", "nsswitch.conf", "passwd", "group", "services", "protocols")),
    *(f"/etc/{name}" for name in ("hosts", "host.conf", "resolv.conf", "gai.conf")),
    *("/proc", "/dev/zero", "/dev/random", "/dev/urandom"),
)
"""What the C library and the runtime read by themselves."""

_SYSTEM_FOLDERS = tuple([f"{path}/" for path in SYSTEM_DATA])


def is_system_data(path: str) -> bool:
    """Whether an absolute path lies in `SYSTEM_DATA`."""
    return f"{normpath(path)}/".startswith(_SYSTEM_FOLDERS)


def has_public_status(path: str) -> bool:
    """Whether the status of a path is a fact about the machine, though its content may not be.

    That holds for the folders above libraries and system data, and for the interpreter's, which `sysconfig` examines.
    """
    commands = _interpreter_folders()
    folder = f"{normpath(path)}/"
    return folder.startswith(commands) or any(
        root.startswith(folder) for root in (*scope.roots, *_SYSTEM_FOLDERS, *commands)
    )


def _interpreter_folders() -> tuple[str, ...]:
    """Return the folder of the interpreter, and that of each link that leads to it."""
    chain = [sys.executable]
    while islink(chain[-1]) and len(chain) < _MAX_LINKS:
        chain.append(normpath(join(dirname(chain[-1]), readlink(chain[-1]))))
    return tuple([f"{dirname(path)}/" for path in (*chain, realpath(sys.executable))])


def annotate_library(path: str) -> None:
    """Log a shared library that lies among the user's files, so that the sandbox lets a rerun load it."""
    if not (scope.is_library(normpath(path)) or is_system_data(path)):
        _native.annotate("library", {"file": abspath(path)})
