"""Records and replays what native libraries ask of the C library: files, the time of day, and entropy.

The linker's table of each library is patched to lead to stand-ins (csrc/linux/libc_*.c). These call the handlers of
this package, one at a time, on whichever thread made the call. Only opening, closing and the calls on paths come here.
A file is stored whole when it is opened, and a rerun opens the stored copy, so reads, writes and maps need no handler.
"""

from __future__ import annotations

from errno import EIO

from replaytrace.runtime import _native
from replaytrace.runtime.capture.files import location
from replaytrace.runtime.capture.native import ambient, opened, outside, paths
from replaytrace.runtime.core import linkage, session, unordered

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_HANDLERS: dict[str, Callable[..., int | None]] = {**paths.HANDLERS, **opened.HANDLERS, **ambient.HANDLERS}
_HANDLERS |= {"outside": outside.report, "stream": outside.report_stream}
_ON_DESCRIPTORS = ("close", "dup", "fstat", "readdir", "rewinddir")

# OpenSSL mixes addresses into its generator, so its seeds would be secrets that replay nothing.
_FILES_ONLY = ("libssl", "libcrypto")


def _serve(operation: str, arguments: tuple[Any, ...], on_native_thread: bool) -> int | None:
    """Return a call's result, or its negative errno, or None to have the real function called."""
    if on_native_thread and unordered.declared_calls and operation not in _ON_DESCRIPTORS:
        return None
    opened.on_native_thread = outside.on_native_thread = on_native_thread
    try:
        return _HANDLERS[operation](*arguments)
    except OSError as error:
        return -(error.errno or EIO)
    except Exception as error:
        problem = f"replaytrace failed to serve {operation} for {outside.caller()}: {error!r}"
        if session.rerun:
            session.stop("inconclusive", problem)
        session.warn(problem)
        return None


def _start() -> None:
    _native.serve_libc(_serve, tuple(map(location.encode, paths.machine_folders())), session.rerun)


def _finish() -> None:
    _native.stop_serving_libc()
    opened.save_all()


def install() -> None:
    """Begin to serve the libraries that `redirect` is given, and Python code on the threads that they make."""
    _start()
    session.on_log.insert(0, _start)
    session.on_exit.append(_finish)
    opened.install()
    _native.redirect_libc(b"", False)


def redirect(library: str) -> None:
    """Send a shared library's calls here."""
    _native.redirect_libc(location.encode(library), not linkage.file_name(library).startswith(_FILES_ONLY))
