"""Facts about the machine, the user and the process, and the calls that change a user, group or priority."""

from __future__ import annotations

import posix

from replaytrace.runtime import _native
from replaytrace.runtime.core import hooks, journal, session
from replaytrace.wire import inputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Real = Callable[..., Any]

# Every recording keeps these, since a fork that takes another path often asks for one.
_ALWAYS = ("getuid", "geteuid", "getgid", "getegid", "getppid", "getpgrp", "uname", "cpu_count")
_FACTS = (
    *_ALWAYS,
    *("getgroups", "getgrouplist", "getresuid", "getresgid", "getlogin", "getpgid", "getsid", "getpriority"),
    *("getloadavg", "sysconf", "confstr", "ctermid", "nice"),
    *("sched_getparam", "sched_getscheduler", "sched_rr_get_interval"),
)
# They return nothing, so a fork can take them as done.
_SETTINGS = (
    *("setuid", "seteuid", "setreuid", "setresuid", "setgid", "setegid", "setregid", "setresgid", "setgroups"),
    *("initgroups", "setsid", "setpgid", "setpgrp", "setpriority", "sync"),
    *("sched_setaffinity", "sched_setparam", "sched_setscheduler"),
)
# After these, paths or descriptors no longer mean what the recording takes them to mean.
UNSUPPORTED = ("chroot", "setns", "unshare", "plock", "statx")

umask = 0o022


def describe() -> dict[str, Any]:
    """Return the facts that every recording keeps, whether or not the program asks for them."""
    facts = {name: hooks.freeze(getattr(posix, name)()) for name in _ALWAYS}
    facts["umask"] = posix.umask(0o077)
    posix.umask(facts["umask"])
    if hasattr(posix, "sched_getaffinity"):
        facts["sched_getaffinity"] = sorted(posix.sched_getaffinity(0))
    return facts


def _describe_argument(value: Any) -> Any:
    if isinstance(value, int):
        return int.__index__(value)
    if type(value) in (tuple, list, set):
        return tuple([_describe_argument(item) for item in value])
    return value if type(value) in (str, bytes, float, type(None)) else type(value).__name__


def _recall(name: str, key: tuple[Any, ...], perform: Callable[[], Any]) -> Any:
    if all(entry.key != key for entry in journal.recorded(f"{inputs.SYSTEM}.{name}")):
        if name in session.start["descriptors"]["system"]:
            return session.start["descriptors"]["system"][name]
        if journal.live or name in ("sysconf", "confstr", "ctermid"):  # constants of the platform
            return perform()
    return journal.recorded_answer(f"{inputs.SYSTEM}.{name}", key)


def _fact(name: str, setting: bool = False) -> Real:
    def handler(real: Real, /, *args: Any, **kwargs: Any) -> Any:
        key = _describe_argument((*args, *kwargs.values()))

        def perform() -> Any:
            result = real(*args, **kwargs)
            if name in ("getpwall", "getgrall"):
                return [hooks.freeze(entry) for entry in result]
            if name == "sched_getparam":
                return result.sched_priority
            return sorted(result) if type(result) is set else hooks.freeze(result)

        result: Any = journal.intercept(
            f"{inputs.SYSTEM}.{name}", key, perform, lambda: None if setting else _recall(name, key, perform)
        )
        if name in ("getpwall", "getgrall"):
            return [hooks.thaw(entry) for entry in result]
        if name == "sched_getparam":
            return posix.sched_param(result)
        return set(result) if name == "sched_getaffinity" else hooks.thaw(result)

    return handler


def _umask(real: Real, mask: int, /) -> int:
    global umask
    if not session.rerun or not isinstance(mask, int):
        real(mask)
    previous, umask = umask, mask & 0o777
    return previous


def _unsupported(name: str) -> Real:
    def handler(real: Real, /, *args: Any, **kwargs: Any) -> Any:
        journal.unsupported(f"os.{name}")
        return real(*args, **kwargs)

    return handler


def _hook(module: Any, facts: tuple[str, ...], settings: tuple[str, ...] = ()) -> None:
    for name in facts + settings:
        if hasattr(module, name):
            _native.swap(module, name, _fact(name, name in settings))


def install(module: Any) -> None:
    """Hook one of `posix`, `pwd`, `grp`, `resource` and `syslog`."""
    global umask
    if module.__name__ == "pwd":
        _hook(module, ("getpwuid", "getpwnam", "getpwall"))
    elif module.__name__ == "grp":
        _hook(module, ("getgrgid", "getgrnam", "getgrall"))
    elif module.__name__ == "resource":
        _hook(module, ("getrusage", "getrlimit", "prlimit"), ("setrlimit",))
    elif module.__name__ == "syslog":
        _hook(module, (), ("openlog", "syslog", "closelog"))
    else:
        umask = session.start["descriptors"]["system"]["umask"]
        _hook(module, (*_FACTS, "sched_getaffinity"), _SETTINGS)
        _native.swap(module, "umask", _umask)
        for name in UNSUPPORTED:
            if hasattr(module, name):
                _native.swap(module, name, _unsupported(name))
