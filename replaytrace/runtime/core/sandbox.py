"""Keeps a rerun from touching the world, even from native code.

The input hooks already do nothing for real in a rerun. This is the backstop for what goes around them.
"""

from __future__ import annotations

import sys
from errno import EPERM
from posix import O_APPEND, O_CREAT, O_RDWR, O_TRUNC, O_WRONLY, write

from replaytrace.runtime import _sandbox
from replaytrace.runtime.core import session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SCOPES_SIGNALS = 6  # the first version of Landlock that can
_WRITING = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC | O_APPEND
_OUTSIDE = frozenset(
    ("socket.connect", "socket.bind", "socket.sendto", "socket.sendmsg", "os.exec", "os.system", "os.posix_spawn")
)


def enter() -> None:
    """There is no way back out, for this process or for those it forks."""
    folders = [folder for folder in (session.scratch, session.folder) if folder]
    version = _sandbox.restrict_files([f.encode(sys.getfilesystemencoding(), "surrogateescape") for f in folders])
    filtered = _sandbox.restrict_calls(version >= _SCOPES_SIGNALS) == 0
    missing = [name for name, there in (("Landlock", version > 0), ("seccomp", filtered)) if not there]
    if missing:
        audit(folders)
        notice = f"replaytrace: this system has no {' and no '.join(missing)}, so native code is not fully confined.\n"
        write(2, notice.encode())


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
        raise PermissionError(EPERM, f"{event} is not allowed in a replay or fork")

    sys.addaudithook(check)
