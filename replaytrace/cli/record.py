"""`replaytrace record`."""

from __future__ import annotations

import argparse
import os
import sys

from replaytrace import settings
from replaytrace.engine.record import NotRecordedError, Recorded, record
from replaytrace.errors import ReplaytraceError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="PATH", help="the recording's folder (default: a new one in .replaytrace/)")
    add("--force", action="store_true", help="replace the recording at PATH")
    add("-q", "--quiet", action="store_true", help="print nothing but the program's own output")
    add("--detail", choices=settings.DETAILS, help="inputs only, each block's values (the default), or each line's")
    add("--include", action="append", default=[], metavar="GLOB", help="record these library files too")
    add("--exclude", action="append", default=[], metavar="GLOB", help="do not record these files")
    add("--timeout", type=float, metavar="S", help="end the program after this many seconds")
    add("--max-size", metavar="N", help="keep only inputs once a log is this large, uncompressed (default: 4G)")
    add("--chaos", action="store_true", help="switch threads at random, to bring races out")
    add("--tag", action="append", default=[], metavar="TAG", help="a label to find the recording by")
    add("--input-function", action="append", default=[], metavar="MODULE:NAME", help="record its results as inputs")
    add("--until-failure", type=int, metavar="N", help="repeat up to N times; keep a failing and a passing run")
    add("command", nargs=argparse.REMAINDER, metavar="COMMAND...", help="such as `python app.py` or `pytest -x`")


def options(args: argparse.Namespace) -> dict[str, Any]:
    saved = settings.load()
    if args.timeout is not None and not 0 < args.timeout < float("inf"):
        raise ReplaytraceError(f"--timeout must be a positive number of seconds, not {args.timeout:g}.")
    try:
        max_size = saved.max_size if args.max_size is None else settings.parse_size(args.max_size)
    except ValueError as wanted:
        raise ReplaytraceError(f"--max-size must be {wanted}, not {args.max_size!r}.") from None
    return {
        "output": args.output,
        "force": args.force,
        "detail": args.detail or saved.detail or "blocks",
        "include": [*saved.include, *args.include],
        "exclude": [*saved.exclude, *args.exclude],
        "timeout": args.timeout or saved.timeout,
        "max_size": max_size,
        "chaos": args.chaos,
        "tags": [*saved.tags, *args.tag],
        "input_functions": [*saved.input_functions, *args.input_function],
    }


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    try:
        if args.until_failure is not None:
            from replaytrace.engine.flaky import until_failure

            return until_failure(args.until_failure, command, quiet=args.quiet, **options(args))
        recorded = record(command, **options(args))
    except NotRecordedError as error:
        return error.exit_code or 2
    if not args.quiet or recorded.problem:
        print("replaytrace:", _summary(recorded), file=sys.stderr, flush=True)
    return recorded.status if recorded.timed_out or recorded.exit_code >= 0 else _die_of(-recorded.exit_code)


def _summary(recorded: Recorded) -> str:
    near = os.path.relpath(recorded.folder)
    place = recorded.folder if near.startswith("..") else near
    kept = f"{recorded.steps:,} step{'s' * (recorded.steps != 1)}" if recorded.steps else "the inputs"
    if recorded.problem:
        return (
            f"the recording stopped early ({recorded.problem}), and the program ran on. "
            f"{place} keeps what came before: {kept}. Free some space, or name another place with -o."
        )
    text = f"recorded {kept} in {place}"
    if recorded.steps_run > recorded.steps:
        text += ", and only inputs once it reached --max-size"
    if not recorded.complete:
        text += " (incomplete: the time ran out)" if recorded.timed_out else " (incomplete: the program ended abruptly)"
    return text + (". Look at it with `replaytrace show`." if recorded.exit_code else "")


def _die_of(number: int) -> int:
    """End as the program did, so that a shell or a parent sees the same signal."""
    import resource
    import signal

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    return 128 + number
