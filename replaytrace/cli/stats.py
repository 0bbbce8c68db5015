"""`replaytrace stats`: trends over the kept recordings, as tables or as a web page."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from replaytrace.cli import common
from replaytrace.errors import ReplaytraceError

if TYPE_CHECKING:
    from replaytrace.query.stats import Plot, Stats


def configure(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.add_argument("folder", metavar="FOLDER", nargs="?", help="where the recordings are (default: .replaytrace)")
    parser.add_argument("--by", choices=("day", "tag"), default="day", help="how to group the runs (default: day)")
    parser.add_argument("--since", type=common.point_in_time, metavar="WHEN", help="a date or an age, such as 30d")
    parser.add_argument("--tag", action="append", default=[], help="only runs with this tag; may be repeated")
    parser.add_argument("-o", "--output", metavar="FILE.html", help="write one web page, with charts")
    parser.add_argument("--force", action="store_true", help="replace that file")
    common.add_output(parser)


def run(args: Namespace) -> int:
    """Run the command, and return its exit status."""
    from replaytrace.pages.stats import stats_page
    from replaytrace.query.exporting import claim, write_text
    from replaytrace.query.stats import stats

    if args.output and not args.output.lower().endswith((".html", ".htm")):
        raise ReplaytraceError(f"-o writes a web page, so name a file such as stats.html, not {args.output}.")
    page = claim(Path(args.output), args.force) if args.output else None
    with common.progress(args, "Indexing") as update:
        found = stats(args.folder, by=args.by, since=args.since, tags=args.tag, progress=update)
    if page:
        write_text(page, [stats_page(found)])
    if args.json:
        common.print_json(found)
    elif page:
        print(common.printable(str(page)))
    else:
        _print(found)
    for message in found["notices"]:
        common.notice(args, message)
    return 0


def _print(found: Stats) -> None:
    from replaytrace.cli.tables import print_table
    from replaytrace.query.stats import tables

    shown, console = tables(found), common.console()
    if not shown:
        print("No recording matches. Make one with `replaytrace record python app.py`.")
    for table in shown:
        console.print("\n" * (table is not shown[0]) + table.title, style="bold underline")
        if table.rows:
            rows = [[cell if isinstance(cell, str) else _bars(cell) for cell in row] for row in table.rows]
            print_table(table.headings, rows, table.right)
        if table.footnote:
            console.print(table.footnote, style="dim")


def _bars(plot: Plot) -> str:
    """A blank is a period with no data, and a dot is zero."""
    return "".join(" " if h is None else "▁▂▃▄▅▆▇█"[round(h * 7)] if h else "·" for h in plot.heights)
