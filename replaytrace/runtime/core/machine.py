"""Tells the machine's files from the user's. A rerun reads the former from the disk, as it does libraries."""

from __future__ import annotations

import sys
from posixpath import abspath, normpath

from replaytrace.runtime import _native
from replaytrace.runtime.core import scope

_PREFIXES = dict.fromkeys(("/usr", "/usr/local", sys.prefix, sys.base_prefix))

SYSTEM_DATA = (
    *(f"{prefix}/{name}" for prefix in _PREFIXES for name in ("lib", "lib32", "lib64", "libexec", "share", "ssl")),
    *("/lib", "/lib32", "/lib64", "/nix/store", "/gnu/store", "/sys", "/proc/sys"),
    *(f"/proc/{name}" for name in ("cpuinfo", "meminfo", "stat", "version")),
    *(f"/proc/self/{name}" for name in ("auxv", "cgroup", "maps", "mountinfo", "stat", "statm", "status")),
    *(f"/etc/{name}" for name in ("localtime", "timezone", "zoneinfo", "os-release", "locale.alias", "fonts")),
    *(f"/etc/ssl/{name}" for name in ("certs", "cert.pem", "openssl.cnf")),
    *(f"/etc/pki/{name}" for name in ("ca-trust", "tls/certs", "tls/cert.pem", "tls/openssl.cnf")),
    *("/etc/ca-certificates", "/etc/crypto-policies"),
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


def annotate_library(path: str) -> None:
    """Log a shared library that lies among the user's files, so that the sandbox lets a rerun load it."""
    if not (scope.is_library(normpath(path)) or is_system_data(path)):
        _native.annotate("library", {"file": abspath(path)})
