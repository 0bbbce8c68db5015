"""Shows a rerun its libraries under their recorded paths, when this machine has them in other folders.

csrc/recorder/relocation.c turns those paths into the real ones wherever a file is read.
"""

from __future__ import annotations

import sys

from replaytrace.runtime import _native
from replaytrace.runtime.capture.files.location import encode
from replaytrace.runtime.core import linkage, scope, session

PREFIXES = ("prefix", "exec_prefix", "base_prefix", "base_exec_prefix", "_stdlib_dir", "_home", "_base_executable")


def _role(folder: str) -> str:
    name = folder.rpartition("/")[2]
    return "packages" if name.endswith("-packages") else name


def _move(path: str, moves: dict[str, str]) -> str:
    old = max([folder for folder in moves if f"{path}/".startswith(f"{folder}/")], key=len, default=None)
    return path if old is None else moves[old] + path[len(old) :]


def _rename_loaded_modules(recorded_of: dict[str, str]) -> None:
    """Give the modules that the interpreter loaded as it started the paths that they had in the recording."""
    for module in list(sys.modules.values()):
        space = getattr(module, "__dict__", {})
        places = [(space, "__file__"), (space, "__cached__")]
        places += [(getattr(space.get("__spec__"), "__dict__", {}), name) for name in ("origin", "_cached")]
        places.append((getattr(space.get("__loader__"), "__dict__", {}), "path"))
        for owner, name in places:
            if type(owner) is dict and type(owner.get(name)) is str:
                owner[name] = _move(owner[name], recorded_of)
        if type(space.get("__path__")) is list:
            space["__path__"][:] = [_move(folder, recorded_of) for folder in space["__path__"]]


def relocate(libraries: list[str]) -> bool:
    """Put this machine's library folders in place of the recorded ones. Return False if they do not correspond."""
    roots = session.start["roots"]
    if "prefixes" not in session.start or list(map(_role, roots)) != list(map(_role, libraries)):
        return False
    own = [*libraries, scope.PACKAGE.rstrip("/")]  # These stay where they are, also inside a recorded folder.
    real_of = {**dict(zip(own, own, strict=True)), **dict(zip(roots, libraries, strict=True))}
    _native.relocate_folders([(encode(old), encode(real_of[old])) for old in sorted(real_of, key=len, reverse=True)])
    linkage.on_library(lambda path: _native.relocate_calls(encode(path)))
    _rename_loaded_modules(dict(zip(libraries, roots, strict=True)))
    for name, prefix in zip(PREFIXES, session.start["prefixes"], strict=True):
        setattr(sys, name, prefix)
    return True
