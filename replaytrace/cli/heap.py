"""`replaytrace heap`: what is alive at a moment, what has grown, and what keeps it alive."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from replaytrace.cli import common
from replaytrace.query.text import count, size_text

if TYPE_CHECKING:
    from replaytrace.query.results import Heap, Trace

_IN_FULL = 3


def configure(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    common.add_recording(parser)
    parser.add_argument("--at", metavar="MOMENT", default="end", help=f"{common.MOMENTS} (default: end)")
    parser.add_argument("--since", metavar="MOMENT", help="an earlier moment, to show what has grown since")
    parser.add_argument("--limit", type=common.positive, default=20, metavar="N", help="list N types (default: 20)")
    parser.add_argument(
        "--budget", type=common.seconds, default=120.0, metavar="S", help="seconds beyond the replay (default: 120)"
    )
    common.add_output(parser)


def run(args: Namespace) -> int:
    """Run the command, and return its exit status."""
    session = common.open_session(args)
    with common.progress(args, "Counting") as update:
        found = session.using(progress=update).heap(args.at, args.since, limit=args.limit, budget=args.budget)
    if args.json:
        common.print_json(found.to_json())
    else:
        _show(session.trace, found)
    return 0


def _show(trace: Trace, found: Heap) -> None:
    from replaytrace.cli.tables import print_table

    out, plain = common.console(), common.plain
    types = [one for one in found.types if one.bytes_growth is None or one.bytes_growth > 0]
    out.print(plain(f"{count(found.count, 'object')}, {size_text(found.bytes)}, at step {found.step:,}", "bold"))
    if not types:
        out.print(f"No type has grown since step {found.since:,}.")
        return
    rows = [[one.type, f"{one.count:,}", size_text(one.bytes)] for one in types]
    if found.since is not None:
        rows = [
            [*row, f"{one.growth:+,}", f"+{size_text(one.bytes_growth or 0)}"]
            for row, one in zip(rows, types, strict=True)
        ]
    out.print()
    print_table(["type", "count", "bytes", "growth", "in bytes"][: len(rows[0])], rows, right=range(1, 5))
    for one in types[:_IN_FULL]:
        out.print("\n", plain(one.type, "bold"), plain(f"  kept by {one.kept_by}"), sep="", soft_wrap=True)
        for site in one.sites[:3]:
            source = "".join(trace.source(site.file)[site.line - 1 : site.line]).strip()
            place = plain(f"{trace.label(site.file)}:{site.line}", "cyan")
            out.print(
                plain(f"  {site.count:,} made at"), place, plain(f" {common.shorten(source, 100)}"), soft_wrap=True
            )
