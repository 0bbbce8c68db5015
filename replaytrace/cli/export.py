"""`replaytrace export`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from replaytrace.cli import common
from replaytrace.pages.export import export
from replaytrace.query.exporting import FORMATS, SUFFIXES


def configure(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    common.add_recording(parser)
    parser.add_argument("--format", choices=FORMATS, help=f"may be left out if PATH ends in {', '.join(SUFFIXES)}")
    parser.add_argument("-o", "--output", metavar="PATH", required=True, help="a file; for parquet, a folder")
    parser.add_argument(
        "--at", metavar="MOMENT", help="the call to test (pytest) or to start from (mermaid), or where to open (html)"
    )
    parser.add_argument(
        "--limit", type=int, metavar="N", help="calls to draw (mermaid, perfetto) or lines to step through (html)"
    )
    parser.add_argument("--force", action="store_true", help="replace what is at PATH")
    common.add_output(parser)


def run(args: Namespace) -> int:
    """Run the command, and return its exit status."""
    session = common.open_session(args)
    trace = session.trace
    exported = export(session, args.output, args.format, at=args.at, limit=args.limit, force=args.force)
    if args.json:
        common.print_json(exported)
    else:
        for file in exported.files:
            print(common.printable(file))
    for message in exported.notices:
        common.notice(args, message)
    common.report_problems(args, trace.problems)
    return 0
