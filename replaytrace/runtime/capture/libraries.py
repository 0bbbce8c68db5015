"""Chooses the shared libraries that `capture.native` serves, and loads that package only once there is one."""

from __future__ import annotations

from posixpath import normpath

from replaytrace.runtime.core import linkage, machine, scope

_STANDARD_WITH_OWN_IO = ("_ctypes.", "_dbm.", "_gdbm.")
# These are recorded above the C library: at a standard module's functions, or at their own.
_HOOKED_ABOVE = ("libsqlite3.", "libuuid.", "libreadline.", "libedit.", "libtinfo", "libncurses", "libnss_")
_HOOKED_ABOVE_BY_PATH = ("/libzmq", "/zmq/backend/", "/grpc/_cython/", "/libgrpc", "/libgpr.")

_waiting: list[str] = []
_is_serving = False


def hook_libc(path: str) -> None:
    """Serve a library's calls of the C library, from the moment at which the program first loads native code."""
    global _is_serving
    name, is_standard = linkage.file_name(path), "/lib-dynload/" in path
    if name.startswith(_HOOKED_ABOVE) or any(part in normpath(path) for part in _HOOKED_ABOVE_BY_PATH):
        return
    if is_standard and not name.startswith(_STANDARD_WITH_OWN_IO):
        return
    _waiting.append(path)
    # Until then, the system's libraries only serve standard modules, which are hooked in Python.
    if _is_serving or is_standard or not machine.is_system_data(path) or scope.is_library(path):
        from replaytrace.runtime.capture import native

        if not _is_serving:
            _is_serving = True
            native.install()
        while _waiting:
            native.redirect(_waiting.pop(0))
