"""Keeps a rerun from touching the world or reading the user's files, even from native code.

The input hooks already do nothing for real in a rerun. This is the backstop for what goes around them.
"""

from __future__ import annotations

import sys
from errno import EPERM
from posix import O_APPEND, O_CREAT, O_RDWR, O_TRUNC, O_WRONLY, _exit, write

from replaytrace.runtime import _native, _sandbox
from replaytrace.runtime.core import blobs, machine, scope, session
from replaytrace.wire import checkpoints

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SCOPES_SIGNALS = 6  # the first version of Landlock that can
_WRITING = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC | O_APPEND
_OUTSIDE = frozenset(
    ("socket.connect", "socket.bind", "socket.sendto", "socket.sendmsg", "os.exec", "os.system", "os.posix_spawn")
)


def enter() -> None:
    """Confine this process and those that it forks, for good. If the kernel cannot, stop, unless the user allows it.

    A copy of a checkpoint calls this again, which shuts it out of its server's files and processes.
    """
    folders = [folder for folder in (session.scratch, session.folder, *session.job.get("writable", ())) if folder]
    version = _sandbox.restrict_files(_encoded(folders), _encoded(_readable()))
    filtered = _sandbox.restrict_calls(version >= _SCOPES_SIGNALS, _refused if _ends_at_refusal() else None) == 0
    missing = [name for name, there in (("Landlock", version > 0), ("seccomp", filtered)) if not there]
    if missing:
        message = f"this system has no {' and no '.join(missing)}, so native code is not fully confined"
        if not session.job["unconfined"]:
            session.stop("unconfined", message)
        audit(folders)
        write(2, f"replaytrace: {message}.\n".encode())


def _ends_at_refusal() -> bool:
    return bool(session.job.get("fork") or session.job.get("served"))


def _encoded(paths: list[str]) -> list[bytes]:
    return [path.encode(sys.getfilesystemencoding(), "surrogateescape") for path in paths]


def _readable() -> list[str]:
    """Return all that the rerun may read, or an empty list if reading is not confined."""
    if session.job["readable"] is None:
        return []
    return [*session.job["readable"], *scope.roots, *machine.SYSTEM_DATA, *machine.C_LIBRARY_FILES]


def _refused(what: str) -> None:
    """End a fork at a refusal. Whatever the program did next would be a reaction to the sandbox."""
    if not session.job["fork"]:
        _native.call_runtime(_start_over)
    message = f"native code tried to {what}, which the sandbox refuses (--live allows it)"
    _native.call_runtime(session.stop, "inconclusive", message)


def _start_over() -> None:
    """Have the engine run this job from the start. A server's filter traps for the sake of its forks."""
    blobs.append_file(f"{session.folder}/{checkpoints.START_OVER}", b"")
    _exit(session.STOPPED)


def audit(folders: list[str]) -> None:
    """Refuse what Python announces. Hooked calls never get that far, so this sees only those that bypass a hook."""
    writable = tuple(folder.rstrip("/") + "/" for folder in folders)

    def check(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, mode, flags = arguments
            # With a mode it is a file object, which the hooks have given a placeholder.
            if mode is not None or not flags & _WRITING or not isinstance(path, str):
                return
            if path == "/dev/null" or (path.startswith(writable) and "/../" not in path):
                return
        elif event not in _OUTSIDE:
            return
        if _ends_at_refusal():
            _refused(f"call {event}")
        raise PermissionError(EPERM, f"{event} is not allowed in a replay or fork")

    sys.addaudithook(check)
