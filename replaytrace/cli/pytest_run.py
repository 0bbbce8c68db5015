"""What `pytest --replaytrace` turns into: records the command in the arguments, and drops the recording of a pass."""

from __future__ import annotations

import os
import shlex
import shutil
import sys

from replaytrace.cli.main import parser_for
from replaytrace.cli.record import options
from replaytrace.errors import ReplaytraceError
from replaytrace.query.recorder import new_folder, record
from replaytrace.query.text import printable, short_path

# pytest's exit codes for a pass, a usage error and a run without tests.
NOTHING_FAILED = (0, 4, 5)


def main(variable: str, command: list[str]) -> int:
    """The plugin finds the recording's path in the environment variable named."""
    settings = options(parser_for("record").parse_args([]))
    folder = settings["output"] = new_folder()
    os.environ[variable] = place = short_path(folder)
    recorded = record(command, **settings)
    if recorded.exit_code in NOTHING_FAILED:
        shutil.rmtree(folder)
    else:
        early = f" It stops early ({recorded.problem})." if recorded.problem else ""
        print(
            printable(f"replaytrace: kept the recording.{early} replaytrace tui {shlex.quote(place)}"), file=sys.stderr
        )
    return recorded.status


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1], sys.argv[2:]))
    except ReplaytraceError as error:
        print("replaytrace:", printable(str(error), keep="\n"), file=sys.stderr)
        sys.exit(4)
