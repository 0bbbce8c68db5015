"""Wires the runtime together, for a recording or a rerun, and runs the program.

Imports go one way: install, actions, simulate, capture, core, wire. Where a lower layer needs a higher one, it has a
`Slot` that `fill_slots` fills. Imports inside functions keep a recording from loading what only a rerun needs.
"""

from __future__ import annotations

import marshal
import posix
import sys
from posixpath import normpath

from replaytrace.runtime import _native
from replaytrace.runtime.capture import collector, entropy, program, signals, simulators, sources, threads
from replaytrace.runtime.core import (
    blobs,
    dataframes,
    hooks,
    journal,
    linkage,
    machine,
    monitoring,
    places,
    scheduler,
    scope,
    session,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# When the program loads one of these modules: which module of `capture` to load, and which function of it to call.
ON_IMPORT = {
    "_datetime": "clock:install_datetime",
    "_random": "entropy:install_random",
    "_locale": "regional:install_locale",
    "_uuid": "entropy:install_uuid",
    "_queue": "threads:install_queue",
    "ctypes": "foreign:install",
    "_socket": "network.sockets:install",
    "_ssl": "network.tls:install",
    "select": "network.polling:install",
    **dict.fromkeys(("pwd", "grp", "resource", "syslog"), "system:install"),
    **dict.fromkeys(("fcntl", "termios"), "files.control:install"),
    "_pytest.assertion.rewrite": "files.plugin_cache:install",
    "celery.app.trace": "tasks:install",
    "mmap": "files.mapping:install",
    "_posixsubprocess": "processes:install",
    **dict.fromkeys(("_multiprocessing", "_posixshmem"), "processes.semaphores:install"),
    "_sqlite3": "sqlite:install",
    **dict.fromkeys(("numpy._core._multiarray_umath", "numpy.core._multiarray_umath"), "arrays:install"),
}


# When the program loads a shared library whose path has one of these parts: the same.
ON_LIBRARY = {
    **dict.fromkeys(("/libpq.", "/libpq-"), "network.native.libpq:install"),
    **dict.fromkeys(("/psycopg2/", "/psycopg_binary/", "/psycopg_c/"), "network.native.libpq:install_driver"),
    **dict.fromkeys(("/uvloop/", "/libuv.", "/libev.", "/gevent/lib"), "network.native.loops:install"),
    "/zmq/backend/": "network.native.zeromq:install",
    "/cryptography/hazmat/bindings/_rust.": "native.openssl:install",
}


def main() -> None:
    """Read the job from the command line, and run the program under it. This never returns."""
    given = sys.argv[1]
    session.configure(marshal.loads(blobs.read_file(given) if given.startswith("/") else bytes.fromhex(given)))
    if (session.job["name"] == "main" and "launched" not in session.job) or session.rerun:
        _native.die_with_parent()
    if (request := session.job.get("debug")) and set(request["topics"]) != {"frames"}:
        _load("debug").install(request)
    prepare_recorder()
    _native.call_runtime(_run)


def prepare_recorder() -> None:
    """Give the compiled recorder the Python functions that it calls on rare occasions, never for a step."""
    services = {
        "builtins": globals()["__builtins__"],
        "library_files": scope.library_files,
        "judge": scope.is_recorded,
        "code_added": sources.code_added,
        "compiled": sources.compiled,
        "instrument": monitoring.instrument,
        "describe": dataframes.describe,
        "out_of_steps": journal.out_of_steps,
        "thread_began": threads.began,
        "signal": signals.deliver,
        "collect": collector.collect,
        "quantum": scheduler.quantum,
        "line_number": places.line_number,
        "lost": journal.lost,
        "ending": session.finish,
    }
    if (request := session.job.get("debug")) and "frames" in request["topics"]:
        services["show_frames"] = True
    _native.prepare(services, sys.monitoring.DISABLE)


def _run() -> None:
    from replaytrace.runtime.capture import startup

    _native.hide_boot()
    if not sys.flags.safe_path:
        del sys.path[0]
    libraries = scope.library_folders()
    if session.rerun:
        startup.restore()
        session.begin_log({})
        _native.annotate("environment", startup.versions(libraries))
    else:
        session.begin_log(startup.describe(sys.argv[2:], libraries))
    start = session.start
    startup.set_command_line(libraries)
    scope.start(libraries + start["roots"], start["executable"])

    journal.start()
    session.on_child += [journal.start, _start_actions]
    if session.rerun:
        fill_slots()
    _hook_inputs()
    if session.job["chaos"]:
        _native.set_chaos(int.from_bytes(posix.urandom(8)))
    monitoring.start(session.job["detail"], start["ticks"])
    if session.recorded_since(2):
        monitoring.hide_tool()
    if session.rerun and not journal.live:
        from replaytrace.runtime.core import sandbox

        sandbox.enter()
    if session.rerun:
        startup.import_missing()
    _native.intercept()
    entropy.reseed()
    _start_actions()
    program.run(start["kind"], start["target"])


def _hook_inputs() -> None:
    """Hook what is built into the interpreter now, and each module of `ON_IMPORT` when the program loads it."""
    from replaytrace.runtime.capture import clock, identities, libraries, memory, processes, system, testruns
    from replaytrace.runtime.capture.files import calls, fileio, listings, location, paths, terminal

    hooks.install()
    sources.install()
    gc = hooks.load_privately("gc")
    identities.install(gc)
    location.install(posix)
    terminal.install()
    fileio.install(sys.modules["_io"])
    for source in (calls, paths, listings, processes, system):
        source.install(posix)
    if session.rerun and (session.job["fork"] or session.job["actions"]):
        # Now, because the first need may come while the interpreter shuts down and can import nothing.
        session.on_child.append(_load("simulate.machine").become_child)
        hooks.on_import("_socket", _load_network_simulators)
        session.before_checkpoint.append(lambda: simulators.files.get().catch_up())
    collector.install(gc)
    if session.recorded_since(2):
        memory.install(gc)
    linkage.on_library(machine.annotate_library)
    for source in (clock, entropy, threads, signals, program):
        source.install()
    for trigger, target in ON_IMPORT.items():
        _hook_on_import(trigger, *target.split(":"))
    if session.recorded_since(2):
        linkage.on_library(libraries.hook_libc)
        linkage.on_library(_hook_library)
        _hook_on_import("grpc._cython.cygrpc", "network.rpc.tasks", "install")
    if session.start["input_functions"]:
        from replaytrace.runtime.capture import declared

        declared.install(session.start["input_functions"])
    testruns.install()


def _hook_on_import(trigger: str, source: str, function: str) -> None:
    hooks.on_import(trigger, lambda module: getattr(_load(f"capture.{source}"), function)(module))


def _hook_library(path: str) -> None:
    for part, target in ON_LIBRARY.items():
        if part in normpath(path):
            if target.startswith("network."):
                _native.call_program(__import__, "_socket")  # first, as its hooks load what these modules need
            source, function = target.split(":")
            getattr(_load(f"capture.{source}"), function)(path)


def _load_network_simulators(module: Any) -> None:
    _load("simulate.network.sockets")
    _load("simulate.network.messaging")


def _load(name: str) -> Any:
    """Import a module of the runtime by its name below `replaytrace.runtime`."""
    return __import__(f"replaytrace.runtime.{name}", fromlist=["__name__"])


def fill_slots() -> None:
    """Tell the capture layer of a rerun where its simulators are. Each is loaded when it is first needed."""
    _load("capture.network").simulator.fill(lambda: _load("simulate.network.sockets").for_this_fork())
    _load("capture.network").rpc_simulator.fill(lambda: _load("simulate.network.messaging").rpc())
    _load("capture.network").queue_simulator.fill(lambda: _load("simulate.network.messaging").queues())
    simulators.files.fill(lambda: _load("simulate.machine").files())
    simulators.children.fill(lambda: _load("simulate.machine").children())
    simulators.databases.fill(lambda: _load("simulate.machine").databases)


def _start_actions() -> None:
    """Apply the job's limits and actions. They are for the target process, unless an action names an ancestor."""
    if not session.rerun:
        return
    from replaytrace.runtime import actions

    is_target = not session.ancestors
    if is_target and session.job["max_steps"] is not None:
        _native.limit_steps(session.job["max_steps"])
    if is_target and session.job["fork"] and session.replaced_sources:
        journal.diverge()
    for action in session.job["actions"]:
        if action["process"] == session.name if action["module"] == "ancestor" else is_target:
            actions.start(action)
