"""Where recordings are kept, and how a name given by the user leads to one."""

from __future__ import annotations

import os
import time

from replaytrace import settings
from replaytrace.errors import ReplaytraceError
from replaytrace.log.chunks import is_running, processes
from replaytrace.log.meta import read_meta

HOME = ".replaytrace"

# The assistant's folder inside a recording, the patch there that waits for a decision, and the decisions so far.
ASSISTANT, PROPOSAL, DECISIONS = "assistant", "fix.patch", "decisions.jsonl"


def new_folder(output: str | os.PathLike[str] | None = None, force: bool = False, home: str | None = None) -> str:
    """Make an empty private folder for a recording, and give its absolute path."""
    try:
        return _new_in_home(home) if output is None else _new_at(os.path.abspath(output), force)
    except OSError as error:
        where = HOME if output is None else os.fspath(output)
        raise ReplaytraceError(f"Cannot create {where}: {error.strerror}. Name a writable place with -o.") from None


def _new_in_home(home: str | None) -> str:
    home = home or settings.load().directory or os.path.abspath(HOME)
    os.makedirs(home, mode=0o700, exist_ok=True)
    ignore = os.path.join(home, ".gitignore")
    # A folder named in the settings may hold other things, which git must go on seeing.
    if not os.path.exists(ignore) and (os.path.basename(home) == HOME or not os.listdir(home)):
        with open(ignore, "w", encoding="ascii") as file:
            file.write("*\n")
    while True:
        folder = os.path.join(home, f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}")
        try:
            os.mkdir(folder, 0o700)
        except FileExistsError:
            continue
        return folder


def _new_at(folder: str, force: bool) -> str:
    if os.path.isdir(folder) and not os.listdir(folder):
        os.chmod(folder, 0o700)
        return folder
    if os.path.lexists(folder):
        # --force must not turn a slip such as `-o src` into the loss of a source tree.
        if not is_recording(folder) or os.path.islink(folder):
            raise ReplaytraceError(f"{folder} exists and is not a recording. Name another place with -o.")
        if not force:
            raise ReplaytraceError(f"{folder} exists. Name another place with -o, or replace it with --force.")
        if any(is_running(folder, process) for process in processes(folder)):
            raise ReplaytraceError(f"{folder} is still being recorded. Wait for it, or name another place with -o.")
        import shutil

        shutil.rmtree(folder)
    os.makedirs(os.path.dirname(folder), exist_ok=True)
    os.mkdir(folder, 0o700)
    return folder


def is_recording(folder: str) -> bool:
    """Whether it is ours, and so safe to delete: other tools write a meta.json too."""
    if not os.path.isfile(os.path.join(folder, "meta.json")):
        return False
    if os.path.isfile(os.path.join(folder, "main.log")):
        return True
    try:
        return {"id", "command", "created"} <= read_meta(folder).keys()
    except ReplaytraceError:
        return False


def find_home() -> str:
    """The folder named in the settings; or else the nearest `.replaytrace`, here or above."""
    if directory := settings.load().directory:
        return directory
    folder = os.getcwd()
    while not os.path.isdir(os.path.join(folder, HOME)):
        folder, below = os.path.dirname(folder), folder
        if folder == below:
            return os.path.abspath(HOME)
    return os.path.join(folder, HOME)


def recordings_in(home: str | os.PathLike[str] | None = None) -> list[str]:
    """The recordings directly in a folder, by name."""
    home = find_home() if home is None else os.path.abspath(home)
    try:
        names = sorted(os.listdir(home))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise ReplaytraceError(f"Cannot list {home}: {error.strerror}. Name a folder that holds recordings.") from None
    return [folder for name in names if is_recording(folder := os.path.join(home, name))]


def collection(path: str) -> list[str]:
    """The recordings in a folder of them, or in the `.replaytrace` of a project; none if the path is anything else."""
    if not os.path.isdir(path) or is_recording(path):
        return []
    return recordings_in(path) or recordings_in(os.path.join(path, HOME))


def resolve(name: str | os.PathLike[str] | None = None) -> str:
    """The absolute folder for `last`, a path, a bundle, or the name of a recording in `.replaytrace`."""
    name = "last" if name is None else os.fspath(name)
    if name == "last" and not is_recording(name):
        return _last()
    if os.path.isfile(name):
        if os.path.basename(name) in ("meta.json", "main.log", "trace.duckdb"):
            return resolve(os.path.dirname(os.path.abspath(name)))
        from replaytrace.log.bundle import open_bundle

        name = os.fspath(open_bundle(name))
    elif not os.path.exists(name):
        name = _by_name(name)
    read_meta(name)
    return os.path.abspath(name)


def _last() -> str:
    """Forks do not count, so that several experiments on `last` all start from the same run."""
    found = []
    for folder in recordings_in():
        try:
            meta = read_meta(folder)
        except ReplaytraceError:
            continue
        found.append((not meta.get("parent"), meta.get("created") or 0, folder))
    if not found:
        raise ReplaytraceError(
            f"There is no recording in {HOME}/ yet. Make one with `replaytrace record python app.py`, or give a path."
        )
    return max(found)[2]


def _by_name(name: str) -> str:
    found = [
        folder
        for folder in recordings_in()
        if name and (os.path.basename(folder).startswith(name) or folder.endswith(f"-{name}"))
    ]
    if len(found) > 1:
        names = ", ".join(os.path.basename(folder) for folder in found[-5:])
        raise ReplaytraceError(f"{name} could be any of {len(found)} recordings ({names}). Give more of the name.")
    if not found:
        raise ReplaytraceError(f"There is no recording at {name}. `replaytrace list` shows the ones made here.")
    return found[0]
