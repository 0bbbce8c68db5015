"""Turns what the user typed after `record` into an interpreter and its arguments."""

from __future__ import annotations

import os
import sys

from replaytrace.errors import ReplaytraceError
from replaytrace.runtime.core.command import Command, interpreter_of


def which(name: str) -> str | None:
    """Find an executable by name or path, as `shutil.which` does, without the cost of importing `shutil`."""
    folders = os.environ.get("PATH", os.defpath).split(os.pathsep)  # os.get_exec_path would import warnings
    places = [name] if "/" in name else [os.path.join(folder, name) for folder in folders]
    return next((place for place in places if os.path.isfile(place) and os.access(place, os.X_OK)), None)


def _start_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(1024)


def resolve(command: list[str]) -> tuple[str, str | None, list[str]]:
    """Return the interpreter's path, the name that it is called by, and its arguments.

    For a launcher, which is any other program, return its own path, None, and its arguments.
    """
    if not command:
        raise ReplaytraceError("There is nothing to record. Give a command, as in `replaytrace record python app.py`.")
    first, rest = command[0], command[1:]
    is_script = first.endswith((".py", ".pyc", ".pyz"))
    path = first if is_script and os.path.isfile(first) else which(first)
    if path is None:
        advice = "Check the path." if is_script or "/" in first else "Activate its environment, or give its full path."
        raise ReplaytraceError(f"Cannot find {first}. {advice}")
    start = _start_of(path)
    if not is_script and os.path.basename(first).startswith(("python", "pypy")):
        called, arguments = first, rest
    elif words := interpreter_of(start) or ([sys.executable] if is_script else None):
        called, arguments = words[0], [*words[1:], path, *rest]
        if is_script and not os.access(path, os.X_OK):
            called, arguments = sys.executable, [path, *rest]
    elif start.startswith(b"#!") and b"PYENV_ROOT" in start:
        return resolve([_behind_shim(first), *rest])
    else:
        if not start.startswith((b"#!", b"\x7fELF")):  # A shell runs such a file as a script of its own.
            return "/bin/sh", None, [path, *rest]
        return path, None, rest
    executable = which(called)
    if executable is None:
        raise ReplaytraceError(f"{first} asks for {called}, which is not there. Run it as `python {first}`.")
    _check(called, Command(arguments))
    return executable, called, arguments


def _behind_shim(name: str) -> str:
    import subprocess

    found = subprocess.run(["pyenv", "which", os.path.basename(name)], capture_output=True, text=True)
    if found.returncode:
        raise ReplaytraceError(f"pyenv has no {name} in the selected Python. Give its full path.")
    return found.stdout.strip()


def _check(called: str, command: Command) -> None:
    if command.kind is None:
        raise ReplaytraceError(
            f"That starts {called} without a program, or at its prompt. Give a script, `-m MODULE` or `-c CODE`; "
            "at a prompt, use `with replaytrace.record():`."
        )
    if command.kind == "script" and command.target != "-" and not os.path.exists(command.target):
        raise ReplaytraceError(f"Cannot find {command.target}. Check the path.")
