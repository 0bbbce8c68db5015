"""`replaytrace sql`: one read-only SELECT over one or more recordings."""

from __future__ import annotations

import argparse
import os
import sys

from replaytrace.cli import common
from replaytrace.errors import ReplaytraceError

_SHOWN_ROWS = 200


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.epilog = (
        "The views are steps, changes, calls, exceptions, inputs, output, tests and recordings; "
        "`DESCRIBE calls` lists a view's columns."
    )
    parser.add_argument("recordings", metavar="REC", nargs="*", help="recordings, or folders of them (default: last)")
    parser.add_argument("query", metavar="QUERY", help="one SELECT, or - to read it from stdin")
    parser.add_argument("--all", action="store_true", help="span every recording that `list` shows")
    parser.add_argument(
        "--limit", type=common.positive, metavar="N", help=f"at most N rows (default: {_SHOWN_ROWS}; all with --json)"
    )
    parser.add_argument(
        "--timeout", type=common.seconds, default=60, metavar="S", help="give up after S seconds (default: 60)"
    )
    common.add_output(parser)


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    from replaytrace.query import library
    from replaytrace.query.controls import Controls

    if not args.recordings and (args.query == "last" or os.path.exists(args.query)):
        raise ReplaytraceError(f"Add a query: replaytrace sql {args.query} 'select * from calls'.")
    sql = sys.stdin.read().removeprefix("\ufeff") if args.query == "-" else args.query
    limit = args.limit or (None if args.json else _SHOWN_ROWS)
    with common.progress(args, "Indexing") as update:
        controls = Controls(lambda message: common.notice(args, message), update)
        found = library.sql(args.recordings, sql, controls, every=args.all, limit=limit, timeout=args.timeout)
    if args.json:
        common.print_json(found)
    else:
        from replaytrace.cli.tables import print_table

        numeric = [
            all(type(row[i]) in (int, float, type(None)) for row in found.rows) for i in range(len(found.columns))
        ]
        rows = [[common.plain("NULL", "dim") if cell is None else _text(cell) for cell in row] for row in found.rows]
        print_table(found.columns, rows, right=[i for i, is_number in enumerate(numeric) if is_number])
        if found.truncated:
            common.notice(args, f"these are the first {limit:,} rows; --limit N or --json gives more.")
    common.report_problems(args, found.problems)
    return 0


def _text(cell: object) -> str:
    return str(cell).lower() if isinstance(cell, bool) else common.short_path(str(cell))
