"""`replaytrace flaky`: find by experiment what chance a failure depends on."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from replaytrace.cli import common
from replaytrace.query.flaky import facts

if TYPE_CHECKING:
    from replaytrace.query.results import Flaky, Trace


def configure(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    common.add_recording(parser)
    parser.add_argument("--test", metavar="ID", help="the test in question (default: the first that failed, or any)")
    parser.add_argument(
        "--budget", type=common.seconds, default=60.0, metavar="S", help="seconds to spend at most (default: 60)"
    )
    common.add_output(parser)


def run(args: Namespace) -> int:
    """Run the command, and return its exit status."""
    session = common.open_session(args)
    with common.progress(args, "Trying other luck") as update:
        found = session.using(progress=update).flaky(args.test, budget=args.budget)
    if args.json:
        common.print_json(found.to_json())
    else:
        _show(session.trace, found)
    for message in found.notices:
        common.notice(args, message)
    return 0


def _show(trace: Trace, found: Flaky) -> None:
    out, plain = common.console(), common.plain
    out.print(plain(found.kind, "bold"), plain(f" {found.summary}"), soft_wrap=True)
    if found.places:
        out.print()
    for place in found.places:
        where, at = plain(f"{trace.label(place.file)}:{place.line}", "cyan"), f" --at {place.moment}"
        out.print(where, plain(f" {place.what}"), *([plain(at, "dim")] if place.moment else []), soft_wrap=True)
        source = "".join(trace.source(place.file)[place.line - 1 : place.line]).strip()
        out.print(plain(f"    {common.shorten(source, 110)}"), soft_wrap=True)
    if found.interleaving:
        out.print()
        _show_columns(found)
    if lines := facts(found):
        out.print()
    for label, text in lines:
        out.print(plain(f"{label:<12}", "bold"), plain(text), soft_wrap=True)
    if found.recording not in (None, trace.folder):
        name = shlex.quote(common.short_path(found.recording or ""))
        holds = ", and has these moments" if found.moments_in == found.recording else ""
        out.print(plain(f"{'Recording':<12}", "bold"), plain(f"{name} fails in this way{holds}"), soft_wrap=True)


def _show_columns(found: Flaky) -> None:
    from rich.cells import cell_len, set_cell_size

    out, plain = common.console(), common.plain
    room = min(out.width, 120) // 2 - 2
    cells = []
    for row in found.interleaving:
        text = f"{'→' if row.collides else ' '} {row.line or '':>3}  {row.text}"
        style = "bold" if row.collides else "dim"
        cells.append((row.column, common.printable(common.shorten(text, room)), style))
    names = [common.printable(common.shorten(name, room)) for name in [*found.columns, ""][:2]]
    width = max(cell_len(text) for text in [names[0], *(cell[1] for cell in cells if not cell[0])])
    out.print(plain(f"{set_cell_size(names[0], width)} │ {names[1]}", "bold"), soft_wrap=True)
    for column, text, style in cells:
        left = plain(set_cell_size("" if column else text, width), style)
        out.print(left, "│", *([plain(text, style)] if column else []), soft_wrap=True)
