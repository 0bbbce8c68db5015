"""`replaytrace clean`: delete recordings by age or size."""

from __future__ import annotations

import argparse

from replaytrace.cli import common
from replaytrace.errors import ReplaytraceError
from replaytrace.query.text import count, size_text


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.add_argument("folder", metavar="FOLDER", nargs="?", help="where the recordings are (default: .replaytrace)")
    parser.add_argument(
        "--older-than", type=common.point_in_time, metavar="AGE", help="those older than an age (7d, 12h) or a date"
    )
    parser.add_argument("--max-size", type=_size, metavar="SIZE", help="the oldest, until the rest fit (500M, 2G)")
    parser.add_argument("--all", action="store_true", help="all of them")
    parser.add_argument("-n", "--dry-run", action="store_true", help="say what would go, and delete nothing")
    common.add_output(parser)


def _size(text: str) -> int:
    from replaytrace.settings import parse_size

    try:
        return 0 if text == "0" else parse_size(text)
    except ValueError as wanted:
        raise argparse.ArgumentTypeError(f"give {wanted}") from None


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    from replaytrace.query import library

    if args.older_than is None and args.max_size is None and not args.all:
        raise ReplaytraceError("Say what to delete: --older-than 7d, --max-size 2G or --all. Add -n to see it first.")
    found = library.listed(args.folder)
    chosen = library.to_prune(found, float("inf") if args.all else args.older_than, args.max_size)
    for entry in () if args.dry_run else chosen:
        library.delete(entry)
    freed, kept = sum(entry.size for entry in chosen), len(found) - len(chosen)
    if args.json:
        common.print_json({"removed": [e.path for e in chosen], "bytes": freed, "kept": kept, "dry_run": args.dry_run})
        return 0
    for entry in chosen if args.dry_run else ():
        print(common.printable(f"{entry.name}  {size_text(entry.size):>7}  {entry.command}"))
    verb = "Would delete" if args.dry_run else "Deleted"
    print(f"{verb} {count(len(chosen), 'recording')} ({size_text(freed)}), leaving {kept:,}.")
    return 0
