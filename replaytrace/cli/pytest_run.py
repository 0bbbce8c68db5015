"""What `pytest --replaytrace` turns into: records the command in the arguments, and drops the recording of a pass."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from pathlib import Path

from replaytrace.cli.main import parser_for
from replaytrace.cli.record import options
from replaytrace.errors import ReplaytraceError
from replaytrace.query.recorder import new_folder, record
from replaytrace.query.text import printable, short_path

# pytest's exit codes for a pass, a usage error and a run without tests.
NOTHING_FAILED = (0, 4, 5)


def main(variable: str, reports: str, command: list[str]) -> int:
    """Record pytest. The plugin finds the recording's path in `variable`. `reports` is a folder for pages, or ""."""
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
        if reports:
            _write_reports(folder, Path(reports))
    return recorded.status


def _write_reports(recording: str, folder: Path) -> None:
    """Write the pages. Whatever goes wrong here, the exit code stays pytest's."""
    from replaytrace.pages.export import write_test_pages
    from replaytrace.query import Session

    def tell(message: str) -> None:
        print("replaytrace:", printable(message), file=sys.stderr)

    try:
        for page in write_test_pages(Session(recording, notify=tell), folder):
            tell(f"wrote {page}")
    except (ReplaytraceError, OSError) as error:
        tell(f"no more pages were written: {error}")


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1], sys.argv[2], sys.argv[3:]))
    except ReplaytraceError as error:
        print("replaytrace:", printable(str(error), keep="\n"), file=sys.stderr)
        sys.exit(4)
