"""Records a command for a front end whose own stdin and stdout carry a protocol, such as DAP or MCP."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from replaytrace.errors import ReplaytraceError, check_cancel
from replaytrace.log.places import is_recording, new_folder


def record_apart(
    command: Sequence[str],
    *,
    options: Sequence[str] = (),
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
    on_line: Callable[[str], None],
    cancel: threading.Event,
) -> list[str]:
    """Run `replaytrace record OPTIONS COMMAND` with no input, and pass each line of output to `on_line`.

    Return the recording. With `--until-failure` there may be two, and the failing one is the first.
    """
    folder, last_line = new_folder(), [""]
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "replaytrace", "record", "-q", "-o", folder, *options, "--", *command],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="backslashreplace",
        start_new_session=True,
    ) as recorder:

        def forward() -> None:
            for last_line[0] in recorder.stdout or ():
                on_line(last_line[0].rstrip("\n"))

        reader = threading.Thread(target=forward)
        reader.start()
        while recorder.poll() is None and not cancel.wait(0.02):
            pass
        reader.join(0 if cancel.is_set() else 2)
        if reader.is_alive():  # Cancelled, or a child outlived the program and holds the pipe.
            with suppress(ProcessLookupError):
                os.killpg(recorder.pid, signal.SIGKILL)
    with suppress(OSError):
        os.rmdir(folder)  # Only if it stayed empty.
    check_cancel(cancel)
    made = [each for each in (folder, f"{folder}-passed") if is_recording(each)]
    if not made or not os.path.exists(os.path.join(made[0], "main.log")):
        raise ReplaytraceError(f"Nothing was recorded: {last_line[0].strip().removeprefix('replaytrace: ')}")
    return made
