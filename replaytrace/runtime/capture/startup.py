"""The state that a process starts with: described while recording, and restored in a rerun."""

from __future__ import annotations

import posix
import sys
from genericpath import exists
from time import tzset

from replaytrace.runtime import _native
from replaytrace.runtime.capture import program, regional, relocation, signals, system
from replaytrace.runtime.capture.files import listings, terminal
from replaytrace.runtime.core import session
from replaytrace.runtime.core.command import Command
from replaytrace.wire.annotation import FORMAT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from replaytrace.wire.annotation import Start


def _encode(text: str) -> bytes:
    return text.encode(sys.getfilesystemencoding(), "surrogateescape")


def _decode(data: bytes) -> str:
    return data.decode(sys.getfilesystemencoding(), "surrogateescape")


def _set_environment(changes: dict[str, str | None]) -> None:
    """os.environ is a view of posix.environ."""
    environ: Any = posix.environ
    for name, value in changes.items():
        if value is None:
            environ.pop(_encode(name), None)
            posix.unsetenv(name)
        else:
            environ[_encode(name)] = _encode(value)
            posix.putenv(name, value)


def describe(arguments: list[str], libraries: list[str]) -> Start:
    """Return the start annotation of a process that is being recorded."""
    job = session.job
    _set_environment(job["restore"])
    raw: Any = posix.environ
    environ = {_decode(name): _decode(value) for name, value in raw.items()}
    plan = program.plan(Command(arguments))
    return {
        **plan,
        "seed": job["seed"],
        "include": job["include"],
        "exclude": job["exclude"],
        "input_functions": job["input_functions"],
        "arguments": arguments,
        "called": job.get("called", sys.orig_argv[0]),
        "environ": environ,
        "cwd": posix.getcwd(),
        "roots": libraries,
        "prefixes": [getattr(sys, name, None) for name in relocation.PREFIXES],
        "modules": list(sys.modules),
        "hides_unicodedata": True,
        **versions(libraries),
        "executable": sys.executable,
        **regional.describe(environ),
        "format": FORMAT,
        "ticks": job["detail"] != "inputs" or job["chaos"],
        "ident": sys.modules["_thread"].get_ident(),
        "ignored_signals": signals.ignored(),
        "descriptors": {
            **terminal.describe(),
            "listings": listings.describe(plan["path"]),
            "system": system.describe(),
        },
    }


def versions(folders: list[str]) -> Start:
    """Return the versions of Python and of the packages installed in these folders."""
    installed = [
        name.removesuffix(".dist-info").rpartition("-")
        for folder in reversed(folders)
        if folder.endswith("-packages") and posix.access(folder, posix.R_OK)
        for name in posix.listdir(folder)
        if name.endswith(".dist-info")
    ]
    version = ".".join(map(str, sys.version_info[:3]))
    return {"version": version, "libraries": {name.lower(): release for name, _, release in installed}}


def restore() -> None:
    """Give a rerun the recorded environment variables, time zone and set of imported modules."""
    start = session.start
    environ: Any = posix.environ
    _set_environment(dict.fromkeys(map(_decode, environ)))
    _set_environment({name: value for name, value in start["environ"].items() if name and "=" not in name})
    regional.restore_zone()
    tzset()
    sys.executable = start["executable"]
    # Another environment's .pth files may have imported what the program had to import for itself.
    extra = sys.modules.keys() - {*start.get("modules", sys.modules), *sys.builtin_module_names}
    sys.meta_path[:] = [finder for finder in sys.meta_path if getattr(finder, "__module__", None) not in extra]
    for name in extra:
        del sys.modules[name]


def import_missing() -> None:
    """Import what only the recorded environment imported at start-up. The recording names it: sandbox first."""
    for name in session.start.get("modules", ()):
        if name not in sys.modules and name.partition(".")[0] in sys.stdlib_module_names:
            try:
                __import__(name)
            except ImportError:
                continue
    sys.path_importer_cache.clear()


def set_command_line(libraries: list[str]) -> None:
    """Make `sys.argv`, `sys.flags` and `sys.path` what the program would see without the runtime in front of it."""
    start = session.start
    sys.argv, sys.orig_argv = list(start["argv"]), [start["called"], *start["arguments"]]
    _show_flags(Command(start["arguments"]))
    sys.path[:] = _path_here(start["path"], start["roots"], libraries)
    sys.path_importer_cache.clear()


def _path_here(recorded: list[str], roots: list[str], libraries: list[str]) -> list[str]:
    """In another environment, its libraries replace the recorded ones, under the recorded paths if they can."""
    if set(libraries) <= set(roots) or relocation.relocate(libraries):
        return list(recorded)
    first = next((index for index, entry in enumerate(recorded) if entry in roots), len(recorded))
    # The import system looks for the standard library's archive, which rarely exists, and then at the folder above it.
    # That folder is no library, so the recording has it as an input, under the recorded interpreter's path.
    archive = f"/python{sys.version_info.major}{sys.version_info.minor}.zip"
    theirs = [entry for entry in roots if entry.endswith(archive)]
    if theirs:
        libraries = [theirs[0] if entry.endswith(archive) and not exists(entry) else entry for entry in libraries]
    return recorded[:first] + libraries + [entry for entry in recorded[first:] if entry not in roots]


def _show_flags(command: Command) -> None:
    """Put back the flags that `Command.start` had to drop."""
    fields = sys.flags.__match_args__
    if command.ignores_environment:
        _native.set_item(sys.flags, fields.index("ignore_environment"), 1)
    if "-I" in command.flags:
        _native.set_item(sys.flags, fields.index("isolated"), 1)
