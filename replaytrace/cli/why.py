"""`replaytrace why`: the chain of assignments, mutations, branches and inputs behind a value."""

from __future__ import annotations

import os
import re
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from replaytrace.cli import common
from replaytrace.query.text import count

if TYPE_CHECKING:
    from rich.text import Text

    from replaytrace.query.results import Explanation, Link, Trace

_STYLES = {"input": "magenta", "failure": "red"}
_VARIABLE = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*|\[.+\])*(?<!\.rtz)(?<!\.zip)")


def configure(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    common.add_recording(parser)
    parser.add_argument("name", metavar="NAME", nargs="?", help="a variable, attribute or item (default: the failure)")
    common.add_moment(parser)
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--limit", type=int, default=12, metavar="N", help="show at most N statements (default: 12)")
    size.add_argument("--all", action="store_true", help="show the whole slice")
    common.add_output(parser)


def run(args: Namespace) -> int:
    """Run the command, and return its exit status."""
    only = args.recording
    if args.name is None and only != "last" and _VARIABLE.fullmatch(only) and not os.path.exists(only):
        args.recording, args.name = "last", only
    common.collect_seldom()
    session = common.open_session(args)
    trace = session.trace
    found = session.why(args.name, args.at, limit=None if args.all else args.limit)
    if args.json:
        common.print_json(found.to_json())
    else:
        _show(trace, found, named=args.name is not None)
    common.report_problems(args, trace.problems)
    return 0


def _show(trace: Trace, found: Explanation, named: bool) -> None:
    from rich.table import Table
    from rich.text import Text

    from replaytrace.cli.tables import print_trimmed

    out = common.console()
    subject = f"{found.subject}{' = ' if named else ': '}{found.value}" if found.value else found.subject
    where = f"  at {trace.short(found.file)}:{found.line}, step {found.step}"
    out.print(
        common.plain(common.shorten(subject.partition("\n")[0], 200), "bold") + common.plain(where, "dim"), end="\n\n"
    )
    table = Table(box=None, show_header=False, padding=(0, 1), pad_edge=False)
    table.add_column(justify="right", style="dim", no_wrap=True)
    table.add_column(style="cyan", no_wrap=True)
    table.add_column(overflow="fold")
    previous = None
    for link in found.chain:
        place = link.step, link.file, link.line
        if place != previous:
            source = common.plain(common.shorten(link.source, 110))
            table.add_row(link.moment, common.plain(f"{trace.short(link.file)}:{link.line}"), source)
        previous = place
        if link.kind == "statement" and link.note:
            table.add_row("", "", common.plain(f"  ({link.note})", "dim"))
        elif link.kind != "statement":
            table.add_row("", "", Text("  ") + _outcome(link))
    print_trimmed(table)
    more = [f"{count(found.omitted, 'more link')} with --all."] if found.omitted else []
    if more or found.notices:
        out.print("\n", common.plain(" ".join(more + found.notices), "dim"), sep="")


def _outcome(link: Link) -> Text:
    text = common.plain(link.effect(90), _STYLES.get(link.kind, "green"))
    remarks = [link.note] * bool(link.note) + [f"one of {link.runs:,} runs"] * (link.runs > 1)
    if remarks:
        doubt = "" if link.certain else "uncertain: "
        text += common.plain(f"  ({doubt}{'; '.join(remarks)})", "dim" if link.certain else "yellow")
    return text
