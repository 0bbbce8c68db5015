"""Sets the traced process up, for a recording or a rerun, and runs the program in it."""

from __future__ import annotations

import marshal
import posix
import sys
from time import tzset

from replaytrace.runtime import _native, services
from replaytrace.runtime import capture as inputs
from replaytrace.runtime.capture import entropy, signals, sources, testruns
from replaytrace.runtime.core import blobs, descriptors, hooks, journal, monitoring, program, scope, session
from replaytrace.runtime.core.command import Command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def main() -> None:
    given = sys.argv[1]
    session.configure(marshal.loads(blobs.read_file(given) if given.startswith("/") else bytes.fromhex(given)))
    if session.job["name"] == "main" or session.rerun:
        _native.die_with_parent()
    services.install()
    _native.call_runtime(_run)


def _run() -> None:
    _native.hide_boot()
    if not sys.flags.safe_path:
        del sys.path[0]
    own_libraries = scope.library_folders()
    if session.rerun:
        _restore_process()
    session.begin_log({} if session.rerun else _describe_process(sys.argv[2:], own_libraries))
    if session.rerun:
        journal.note("environment", _versions(own_libraries))
    start = session.start
    sys.argv, sys.orig_argv = list(start["argv"]), [start["called"], *start["arguments"]]
    _show_flags(Command(start["arguments"]))
    sys.path[:] = _path_here(start["path"], start["roots"], own_libraries)
    sys.path_importer_cache.clear()
    scope.start(own_libraries + start["roots"], start["executable"])

    journal.start()
    session.on_child += [journal.start, _reach_target]
    hooks.install()
    sources.install()
    inputs.install()
    testruns.install()
    _native.swap(posix, "_exit", _exit_now)
    if session.job["chaos"]:
        _native.set_chaos(int.from_bytes(posix.urandom(8)))
    monitoring.start(session.job["detail"], start["ticks"])
    if session.rerun and not journal.live:
        from replaytrace.runtime.core import sandbox

        sandbox.enter()
    if session.rerun:
        _import_missing()
    _native.intercept()
    entropy.reseed()
    _reach_target()

    status, interrupted = program.run(start["kind"], start["target"])
    journal.note("exit", {"code": -2 if interrupted else status})
    _native.exit(status, interrupted)


def _reach_target() -> None:
    """Limits and probes are for the process that was asked for, unless a probe names one of its ancestors."""
    if not session.rerun:
        return
    is_target = not session.ancestors
    if is_target and session.job["max_steps"] is not None:
        _native.limit_steps(session.job["max_steps"])
    if is_target and session.job["fork"] and session.replaced_sources:
        journal.diverge()
    for probe in session.job["probes"]:
        if probe["process"] == session.name if "process" in probe else is_target:
            __import__(f"replaytrace.runtime.actions.{probe['module']}", fromlist=["install"]).install(probe)


def _exit_now(real: Callable[[int], None], status: int) -> None:
    if isinstance(status, int):
        journal.note("exit", {"code": status & 255})
        session.finish()
        if "forked_from" in session.start:
            _native.close_log()  # It is how such a child is meant to end.
    real(status)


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


def _describe_process(arguments: list[str], libraries: list[str]) -> dict[str, Any]:
    job = session.job
    _set_environment(job["restore"])
    environ: Any = posix.environ
    try:
        zone = posix.readlink("/etc/localtime").partition("zoneinfo/")[2]
    except OSError:
        zone = ""
    plan = program.plan(Command(arguments))
    return {
        **plan,
        **{key: job[key] for key in ("seed", "include", "exclude", "input_functions")},
        "arguments": arguments,
        "called": job.get("called", sys.orig_argv[0]),
        "environ": {_decode(name): _decode(value) for name, value in environ.items()},
        "cwd": posix.getcwd(),
        "roots": libraries,
        "modules": list(sys.modules),
        **_versions(libraries),
        "executable": sys.executable,
        "zone": zone,
        "ticks": job["detail"] != "inputs" or job["chaos"],
        "ident": sys.modules["_thread"].get_ident(),
        "ignored_signals": signals.ignored(),
        "descriptors": descriptors.describe(plan["path"]),
    }


def _versions(folders: list[str]) -> dict[str, Any]:
    installed = [
        name.removesuffix(".dist-info").rpartition("-")
        for folder in reversed(folders)
        if folder.endswith("-packages") and posix.access(folder, posix.R_OK)
        for name in posix.listdir(folder)
        if name.endswith(".dist-info")
    ]
    version = ".".join(map(str, sys.version_info[:3]))
    return {"version": version, "libraries": {name.lower(): release for name, _, release in installed}}


def _restore_process() -> None:
    start = session.start
    environ: Any = posix.environ
    _set_environment(dict.fromkeys(map(_decode, environ)))
    _set_environment({name: value for name, value in start["environ"].items() if name and "=" not in name})
    if start["zone"] and "TZ" not in start["environ"]:
        posix.putenv("TZ", start["zone"])
    tzset()
    sys.executable = start["executable"]
    # Another environment's .pth files may have imported what the program had to import for itself.
    extra = sys.modules.keys() - {*start.get("modules", sys.modules), *sys.builtin_module_names}
    sys.meta_path[:] = [finder for finder in sys.meta_path if getattr(finder, "__module__", None) not in extra]
    for name in extra:
        del sys.modules[name]


def _import_missing() -> None:
    """What only the recorded environment imported at start-up. The recording names it, so the sandbox comes first."""
    for name in session.start.get("modules", ()):
        if name not in sys.modules and name.partition(".")[0] in sys.stdlib_module_names:
            try:
                __import__(name)
            except ImportError:
                continue
    sys.path_importer_cache.clear()


def _path_here(recorded: list[str], roots: list[str], libraries: list[str]) -> list[str]:
    """In another environment, this one's libraries take the place of the recorded ones."""
    if set(libraries) <= set(roots):
        return list(recorded)
    first = next((index for index, entry in enumerate(recorded) if entry in roots), len(recorded))
    return recorded[:first] + libraries + [entry for entry in recorded[first:] if entry not in roots]


def _show_flags(command: Command) -> None:
    """Put back the flags that `Command.start` had to drop."""
    fields = sys.flags.__match_args__
    if command.ignores_environment:
        _native.set_item(sys.flags, fields.index("ignore_environment"), 1)
    if "-I" in command.flags:
        _native.set_item(sys.flags, fields.index("isolated"), 1)
