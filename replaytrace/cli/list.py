"""`replaytrace list`: recordings and their forks, filtered or grouped by failure."""

from __future__ import annotations

import argparse
import time

from replaytrace.cli import common
from replaytrace.query.text import count, size_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from replaytrace.query.results import Entry, Group


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.add_argument("folder", metavar="FOLDER", nargs="?", help="where the recordings are (default: .replaytrace)")
    when = "a date, a time or an age, such as 2026-03-01, '2026-03-01 14:00' or 2h"
    parser.add_argument("--since", type=common.point_in_time, metavar="WHEN", help=f"made since {when}")
    parser.add_argument("--until", type=_until, metavar="WHEN", help="made until then; a date includes its day")
    parser.add_argument("--outcome", choices=("passed", "failed", "incomplete", "running", "unreadable"))
    parser.add_argument("--exception", metavar="TEXT", help="failed with this in the exception's type or message")
    parser.add_argument("--function", metavar="NAME", help="called this function")
    parser.add_argument("--tool", metavar="NAME", help="a model called this tool")
    parser.add_argument("--tag", action="append", default=[], help="has this tag; may be repeated")
    parser.add_argument("--group", action="store_true", help="rank the failures by how often they happened")
    common.add_output(parser)


def _until(text: str) -> float:
    return common.point_in_time(f"{text} 23:59:59.999999" if len(text) == 10 and text.count("-") == 2 else text)


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    from replaytrace.query import library

    every = library.listed(args.folder)
    with common.progress(args, "Searching") as update:
        found = []
        for number, entry in enumerate(every):
            update(number, len(every))
            found += [entry] if _matches(entry, args) else []
    groups = library.group(found) if args.group else None
    if args.json:
        data: dict[str, object] = {"recordings": [entry.to_json() for entry in found]}
        if groups is not None:
            data["groups"] = [
                {
                    "signature": group.signature,
                    "count": len(group.entries),
                    "recordings": [e.path for e in group.entries],
                }
                for group in groups
            ]
        common.print_json(data)
    elif not every:
        print("There are no recordings here. Make one with `replaytrace record python app.py`.")
    elif not found or groups == []:
        print(f"None of the {count(len(every), 'recording')} {'failed' if found else 'matches'}.")
    elif groups:
        _print_groups(groups)
    else:
        _print_entries(found)
    return 0


def _matches(entry: Entry, args: argparse.Namespace) -> bool:
    from replaytrace.query.library import called, called_tool

    exception = f"{entry.failure.type}: {entry.failure.message}" if entry.failure else ""
    return (
        (args.since is None or entry.created >= args.since)
        and (args.until is None or entry.created <= args.until)
        and args.outcome in (None, entry.outcome)
        and (args.exception is None or (bool(exception) and args.exception.lower() in exception.lower()))
        and set(args.tag) <= set(entry.tags)
        and (args.function is None or called(entry, args.function))
        and (args.tool is None or called_tool(entry, args.tool))
    )


def _when(created: float) -> str:
    today = time.localtime(created)[:3] == time.localtime()[:3]
    return time.strftime("%H:%M:%S" if today else "%Y-%m-%d", time.localtime(created))


def _print_entries(found: list[Entry]) -> None:
    from replaytrace.cli.display import OUTCOME_STYLES
    from replaytrace.cli.tables import print_table
    from replaytrace.query.fork_tree import tree

    rows = []
    for guide, entry in tree(found):
        name = "└ ".rjust(len(guide)) + entry.name if guide else entry.name
        command = f"fork: {entry.verdict}" if entry.parent and entry.verdict else common.shorten(entry.command, 60)
        command += "".join(f" #{tag}" for tag in entry.tags)
        ending = "passed" if entry.outcome == "passed" else common.shorten(entry.summary, 100)
        row = (name, _when(entry.created), f"{entry.steps:,}", size_text(entry.size), command)
        rows.append([*map(common.plain, row), common.plain(ending, OUTCOME_STYLES[entry.outcome])])
    print_table(["recording", "made", "steps", "size", "command", "outcome"], rows, right=[2, 3])


def _print_groups(groups: list[Group]) -> None:
    from replaytrace.cli.tables import print_table

    rows = [[str(len(g.entries)), g.entries[0].name, _when(g.entries[0].created), g.signature] for g in groups]
    print_table(["runs", "latest", "made", "failure"], rows, right=[0])
