"""Starts this Python again under the recorder, before its program has begun. Any Python 3.7 must be able to run this.

The environment variable REPLAYTRACE_LAUNCH holds the job. The recorded program sees neither it nor this folder.
"""

from __future__ import annotations

import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HERE = os.path.dirname(__file__)
RUNTIME = os.path.dirname(HERE)
VARIABLE = "REPLAYTRACE_LAUNCH"


def _claim_name(folder: str) -> str:
    """Take the first free name for a log: `main`, then `run2`, `run3` and so on."""
    number = 0
    while True:
        number += 1
        name = "main" if number == 1 else f"run{number}"
        try:
            os.close(os.open(f"{folder}/{name}.claim", os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            continue
        if not os.path.exists(f"{folder}/{name}.log"):
            return name


def _record() -> None:
    """Replace this process with a recorded one. Return if it runs no program, or cannot be recorded."""
    import _imp

    if not os.path.exists(f"{RUNTIME}/_native{_imp.extension_suffixes()[0]}"):
        version = sys.version.split()[0]
        sys.stderr.write(f"replaytrace: {sys.executable} is not recorded: replaytrace is not built for {version}.\n")
        return
    command: dict[str, Any] = {"__file__": f"{RUNTIME}/core/command.py"}
    with open(command["__file__"], "rb") as file:
        exec(file.read(), command)
    called, *arguments = sys.orig_argv
    given = command["Command"](arguments)
    if given.kind is None or os.path.basename(given.target) in ("replaytrace", os.path.basename(command["BOOT"])):
        return
    environ = dict(os.environ)
    job = marshal.loads(bytes.fromhex(environ.pop(VARIABLE)))
    paths = [path for path in environ.pop("PYTHONPATH", "").split(os.pathsep) if path != HERE]
    if paths:
        environ["PYTHONPATH"] = os.pathsep.join(paths)
    try:
        job.update(name=_claim_name(job["folder"]), called=called)
    except OSError as error:
        sys.stderr.write(f"replaytrace: {given.target} is not recorded: {job['folder']}: {error.strerror}.\n")
        return
    argv, environ = command["recording_command"](sys.executable, arguments, environ, job, os.urandom(4))
    os.execve(argv[0], argv, environ)


def _step_aside() -> None:
    """Import the `sitecustomize` that this one hides. If there is none, `site` expects the ImportError."""
    sys.path[:] = [path for path in sys.path if path != HERE]
    del sys.modules["sitecustomize"]
    __import__("sitecustomize")


if __name__ == "sitecustomize":
    if VARIABLE in os.environ:
        _record()
    _step_aside()
