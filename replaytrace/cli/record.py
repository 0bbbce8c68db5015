"""`replaytrace record`."""

from __future__ import annotations

import os
import sys

from replaytrace import settings
from replaytrace.errors import ReplaytraceError
from replaytrace.query.recorder import NotRecordedError, Recorded, record, until_failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    import argparse
    from typing import Any, NoReturn

_SWITCH = {"action": "store_true", "default": False}
_LIST = {"action": "append", "default": []}
_OPTIONS: dict[str, tuple[dict[str, Any], str]] = {
    "-o --output": ({"metavar": "PATH"}, "the recording's folder (default: a new one in .replaytrace/)"),
    "--force": (_SWITCH, "replace the recording at PATH"),
    "-q --quiet": (_SWITCH, "print nothing but the program's own output"),
    "--detail": ({"choices": settings.DETAILS}, "inputs only, each block's values (the default), or each line's"),
    "--include": ({**_LIST, "metavar": "GLOB"}, "record these library files too"),
    "--exclude": ({**_LIST, "metavar": "GLOB"}, "do not record these files"),
    "--timeout": ({"type": float, "metavar": "S"}, "end the program after this many seconds"),
    "--max-size": ({"metavar": "N"}, "keep only inputs once a log is this large, uncompressed (default: 4G)"),
    "--keep-steps": ({"type": int, "metavar": "N"}, "keep every input, but only about the newest N steps"),
    "--chaos": (_SWITCH, "switch threads at random, to bring races out"),
    "--tag": ({**_LIST, "metavar": "TAG"}, "a label to find the recording by"),
    "--input-function": ({**_LIST, "metavar": "MODULE:NAME"}, "record its results as inputs"),
    "--until-failure": ({"type": int, "metavar": "N"}, "repeat up to N times; keep a failing and a passing run"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    for flags, (traits, purpose) in _OPTIONS.items():
        parser.add_argument(*flags.split(), **traits, help=purpose)
    parser.add_argument(
        "command", nargs="...", metavar="COMMAND...", help="such as `python app.py`, `pytest -x` or `make test`"
    )


def parse_plainly(arguments: list[str]) -> Any:
    """Read a well-formed command line without argparse, whose import would be a fifth of the time to start.

    Anything else gives None, and is left to argparse.
    """
    names = {flags: flags.rpartition("--")[2].replace("-", "_") for flags in _OPTIONS}
    values = {names[flags]: traits.get("default") for flags, (traits, _) in _OPTIONS.items()}
    known = {flag: (names[flags], traits) for flags, (traits, _) in _OPTIONS.items() for flag in flags.split()}
    rest = list(arguments)
    try:
        while rest[0].startswith("-"):
            name, traits = known[rest.pop(0)]
            value = traits is _SWITCH or traits.get("type", str)(rest.pop(0))
            if str(value).startswith("-") or value not in traits.get("choices", [value]):
                return None
            values[name] = [*(values[name] or ()), value] if traits.get("action") == "append" else value
    except (LookupError, ValueError):
        return None
    namespace: Any = type(sys.implementation)  # SimpleNamespace, with no import
    return namespace(**values, command=rest)


def options(args: argparse.Namespace) -> dict[str, Any]:
    """Merge the command line with the saved settings into the keyword arguments of `record`."""
    saved = settings.load()
    if args.timeout is not None and not 0 < args.timeout < float("inf"):
        raise ReplaytraceError(f"--timeout must be a positive number of seconds, not {args.timeout:g}.")
    if args.keep_steps is not None and not 0 < args.keep_steps < 10**11:
        raise ReplaytraceError(
            f"--keep-steps must be from 1 to 99999999999, not {args.keep_steps}. --detail inputs keeps no steps."
        )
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
        "keep_steps": args.keep_steps or saved.keep_steps,
        "chaos": args.chaos,
        "tags": [*saved.tags, *args.tag],
        "input_functions": [*saved.input_functions, *args.input_function],
    }


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    try:
        if args.until_failure is not None:
            return until_failure(args.until_failure, command, quiet=args.quiet, **options(args))
        recorded = record(command, **options(args))
    except NotRecordedError as error:
        return error.exit_code or 2
    if not args.quiet or recorded.problem:
        print("replaytrace:", _summary(recorded, is_last=args.output is None), file=sys.stderr, flush=True)
    return recorded.status if recorded.timed_out or recorded.exit_code >= 0 else _die_of(-recorded.exit_code)


def run_and_exit(args: argparse.Namespace) -> NoReturn:
    """Leave without tearing the interpreter down, which would be a fifth of the time that recording adds."""
    code = run(args)
    for stream in (sys.stdout, sys.stderr):
        if stream is not None:
            stream.flush()
    os._exit(code)


def _summary(recorded: Recorded, *, is_last: bool) -> str:
    near = os.path.relpath(recorded.folder)
    place = recorded.folder if near.startswith("..") else near
    kept = f"{recorded.steps:,} step{'s' * (recorded.steps != 1)}" if recorded.steps else "the inputs"
    if recorded.problem:
        return (
            f"the recording stopped early ({recorded.problem}), and the program ran on. "
            f"{place} keeps what came before: {kept}. Free some space, or name another place with -o."
        )
    if recorded.processes > 1:
        kept = f"{kept}, and {recorded.processes - 1:,} more process{'es' * (recorded.processes > 2)},"
    text = f"recorded {kept} in {place}"
    if recorded.steps_run > recorded.steps:
        text += ", and only inputs once it reached --max-size"
    if recorded.first_step:
        text += f", and kept the last {recorded.steps - recorded.first_step:,}"
    if not recorded.complete:
        text += " (incomplete: the time ran out)" if recorded.timed_out else " (incomplete: the program ended abruptly)"
    if not recorded.exit_code:
        return text
    if is_last:
        return f"{text}. Look at it with `replaytrace show`."
    import shlex

    return f"{text}. Look at it with `replaytrace show {shlex.quote(str(place))}`."


def _die_of(number: int) -> int:
    """End as the program did, so that a shell or a parent sees the same signal."""
    import resource
    import signal

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    return 128 + number
