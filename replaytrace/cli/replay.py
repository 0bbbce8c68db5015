"""`replaytrace replay`."""

from __future__ import annotations

import shlex
import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from replaytrace.cli import common
from replaytrace.query.text import count
from replaytrace.settings import DETAILS

if TYPE_CHECKING:
    from replaytrace.query.results import Replayed, Trace


def configure(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    common.add_recording(parser)
    parser.add_argument("--detail", choices=DETAILS, help="record the replay in this detail")
    parser.add_argument("-o", "--output", metavar="PATH", help="keep the replay as a recording")
    parser.add_argument("--force", action="store_true", help="replace the recording at PATH")
    parser.add_argument("--timeout", type=float, metavar="S", help="give up after this many seconds")
    parser.add_argument("--python", metavar="PATH", help="replay in this interpreter's environment")
    common.add_output(parser)


def run(args: Namespace) -> int:
    """Run the command, and return its exit status."""
    session = common.open_session(args)
    trace = session.trace
    options = {name: getattr(args, name) for name in ("detail", "output", "force", "timeout", "python")}
    result = session.replay(echo=not args.json, **options)
    if args.json:
        common.print_json(result)
    for difference in result.differences[:10]:
        common.notice(args, difference)
    if len(result.differences) > 10:
        common.notice(args, f"{len(result.differences) - 10} more libraries differ; --json lists them")
    if result.differences and not result.identical:
        remedy = f"`replaytrace show {shlex.quote(args.recording)} --requirements` prints the recorded packages"
        common.notice(args, f"{remedy}. Install them in a new environment, and name its Python with --python.")
    if result.identical:
        common.notice(args, _identical(result))
    elif not args.json:
        print("replaytrace:", common.printable(_drifted(trace, result), keep="\n"), file=sys.stderr)
    common.report_problems(args, trace.problems)
    return 0 if result.identical else 1


def _identical(result: Replayed) -> str:
    compared = [count(result.steps, "step")] * bool(result.steps) + [count(result.inputs, "input")]
    text = f"identical ({' and '.join(compared)})" + ("" if result.complete else ", as far as the recording goes")
    if len(result.processes) > 1:
        more = f", with {result.worker_steps:,} more steps" if result.worker_steps else ""
        text += f"; also checked {common.shorten(', '.join(result.processes[1:]), 200)}{more}"
    return text + (f"; kept in {common.short_path(result.recording)}" if result.recording else "")


def _drifted(trace: Trace, result: Replayed) -> str:
    at = result.first_divergence or {}
    place = f", {trace.short(at['file'])}:{at['line']}" if at["file"] else ""
    process = f" of process {at['process']}" if "process" in at else ""
    lines = [
        f"the replay{process} drifted at step {at['step']}{place}: {at['what']}",
        f"  recorded: {at['recorded']}",
        f"  replayed: {at['replayed']}",
    ]
    if result.exception:
        lines.append(f"  the replay hit {result.exception}")
    if result.native_libraries:
        lines.append(
            f"The likely cause is {' or '.join(result.native_libraries)}, which does its own input and output in "
            "native code. Record again with `--input-function MODULE:NAME` for the function that uses it."
        )
    elif result.native_threads and at["what"] != "stop":
        lines.append(
            "A native library had threads of its own, whose order can change unsorted rows or a sum of floats. If so, "
            "record with one thread, as by POLARS_MAX_THREADS=1 or duckdb's `SET threads = 1`."
        )
    return "\n".join(lines)
