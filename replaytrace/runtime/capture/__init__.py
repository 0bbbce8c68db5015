"""A module for each source of input, with its record, replay and fork sides together."""

from __future__ import annotations

import sys

from replaytrace.runtime import _native
from replaytrace.runtime.core import hooks, session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# When the program loads one of these modules: which of ours to load, and which function of it to call.
ON_IMPORT = {
    "_datetime": "clock:install_datetime",
    "_random": "entropy:install_random",
    "_uuid": "entropy:install_uuid",
    "_queue": "threads:install_queue",
    "ctypes": "foreign:install",
    "_socket": "network.sockets:install",
    "_ssl": "network.tls:install",
    "select": "network.polling:install",
    **dict.fromkeys(("pwd", "grp", "resource", "syslog"), "system:install"),
    **dict.fromkeys(("fcntl", "termios"), "files.control:install"),
    "_pytest.assertion.rewrite": "files.plugin_cache:install",
    "mmap": "files.mapping:install",
    "_posixsubprocess": "processes:install",
    **dict.fromkeys(("_multiprocessing", "_posixshmem"), "processes.semaphores:install"),
    "_sqlite3": "sqlite:install",
    **dict.fromkeys(("numpy._core._multiarray_umath", "numpy.core._multiarray_umath"), "arrays:install"),
}


def _watch(trigger: str, target: str) -> None:
    name, _, function = target.partition(":")

    def install_for(module: Any) -> None:
        getattr(__import__(f"replaytrace.runtime.capture.{name}", fromlist=[function]), function)(module)

    hooks.on_import(trigger, install_for)


def install() -> None:
    from replaytrace.runtime.capture import clock, collector, entropy, identities, signals, threads
    from replaytrace.runtime.core import descriptors

    gc = hooks.load_privately("gc")
    identities.install(gc)
    descriptors.install()
    collector.install(gc)
    for source in (clock, entropy, threads, signals):
        source.install()
    watch_prints()
    for trigger, target in ON_IMPORT.items():
        _watch(trigger, target)
    if session.start["input_functions"]:
        from replaytrace.runtime.capture import declared

        declared.install(session.start["input_functions"])


def watch_prints() -> None:
    _native.watch_prints(sys.stdout, sys.stderr)
    _native.swap_native(sys.modules["_io"].TextIOWrapper, "write", "print")
