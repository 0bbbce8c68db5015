"""`replaytrace eval`: print statements added after the fact."""

from __future__ import annotations

import argparse

from replaytrace.cli import common
from replaytrace.errors import ReplaytraceError


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    common.add_recording(parser)
    parser.add_argument("expression", metavar="EXPR", help="a Python expression, as if written at that place")
    parser.add_argument("--at", metavar="MOMENT", required=True, help=f"{common.MOMENTS}; with @all, every hit")
    parser.add_argument("--if", dest="condition", metavar="EXPR", help="only where this is true")
    parser.add_argument("--up", metavar="N", type=int, default=0, help="evaluate in the Nth caller's frame")
    parser.add_argument(
        "--limit", metavar="N", type=common.positive, default=10_000, help="at most N results (default: 10000)"
    )
    parser.add_argument("--timeout", metavar="S", type=common.seconds, help="seconds for one evaluation (default: 30)")
    common.add_output(parser)


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    if args.up < 0:
        raise ReplaytraceError("--up counts callers, so it cannot be negative. Give 1 for the nearest.")
    session = common.open_session(args)
    trace = session.trace
    options = {"condition": args.condition, "frame": -1 - args.up, "timeout": args.timeout}
    results = session.eval(args.expression, args.at, limit=args.limit + 1, **options)
    truncated, results = len(results) > args.limit, results[: args.limit]
    if results and all(result.error for result in results):
        where = f"{trace.short(results[0].file)}:{results[0].line}"
        raise ReplaytraceError(f"Cannot evaluate {args.expression} at {where}: {results[0].error}")
    if truncated:
        common.notice(args, f"These are the first {args.limit:,} results. Narrow them with --if, or raise --limit.")
    elif not results:
        common.notice(args, f"The condition holds nowhere at {args.at}.")
    if args.json:
        common.print_json({"results": results, "truncated": truncated})
        return 0
    many = args.at.endswith("@all")
    widths = [max((len(str(getattr(one, name))) for one in results), default=0) for name in ("hit", "moment")]
    for result in results:
        prefix = f"@{result.hit:<{widths[0]}}  at {result.moment:<{widths[1]}}  " if many else ""
        shown = f"error: {result.error}" if result.error else result.value or ""
        lines = result.output.splitlines() + ([] if result.output and shown == "None" else shown.split("\n"))
        for number, line in enumerate(lines):
            print((" " * len(prefix) if number else prefix) + common.printable(line))
    return 0
