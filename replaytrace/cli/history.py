"""`replaytrace history`: every value that a variable took."""

from __future__ import annotations

import argparse

from replaytrace.cli import common
from replaytrace.query.controls import Pager

TYPE_CHECKING = False
if TYPE_CHECKING:
    from replaytrace.query.results import Change, Trace

_SHOWN_ROWS = 200


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    common.add_recording(parser)
    parser.add_argument("name", metavar="NAME", help="a variable, such as total, self.items or prices['tea']")
    parser.add_argument("--function", metavar="NAME", help="only that function's variable")
    parser.add_argument("--call-id", type=int, metavar="ID", help="only that call's variable")
    parser.add_argument("--from", dest="start", metavar="MOMENT", help="only changes from that moment on")
    parser.add_argument("--to", dest="stop", metavar="MOMENT", help="only changes up to that moment")
    parser.add_argument(
        "--limit", type=common.positive, metavar="N", help=f"the first N (default: {_SHOWN_ROWS}; all with --json)"
    )
    parser.add_argument("--last", type=common.positive, metavar="N", help="the last N")
    parser.add_argument(
        "--replay",
        action=argparse.BooleanOptionalAction,
        help="always or never replay to tell apart the lines of a block (default: only for a short run)",
    )
    common.add_output(parser)


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    session = common.open_session(args)
    trace = session.trace
    limit = args.limit or (None if args.json or args.last else _SHOWN_ROWS)
    with common.progress(args, "Reading") as update:
        found = session.using(progress=update).history(
            args.name,
            function=args.function,
            call_id=args.call_id,
            start=args.start,
            stop=args.stop,
            replay=args.replay,
            last=args.last,
        )
        changes, truncated = Pager(found).page(0, limit)
    if args.json:
        common.print_json({"name": args.name, "changes": changes, "truncated": truncated})
    elif changes:
        _print(trace, changes)
        if truncated:
            common.notice(args, f"these are the first {limit:,}; see --limit, --last, --from and --function.")
    else:
        print(f"The log holds no value of {common.printable(args.name)} there.")
    common.report_problems(args, trace.problems)
    return 0


def _print(trace: Trace, changes: list[Change]) -> None:
    from replaytrace.cli.tables import print_table

    rows = []
    for change in changes:
        statement = "".join(trace.source(change.file)[max(change.line - 1, 0) : change.line]).strip()
        value = common.plain("deleted", "italic") if change.kind == "deleted" else common.plain(change.value, "cyan")
        if change.note:
            value = common.plain(change.note, "cyan").append(" in ", "dim").append_text(value)
        if change.approximate:
            value.append(f"  ({change.approximate})", "yellow")
        place = common.plain(f"{trace.label(change.file)}:{change.line}")
        code = common.plain(common.shorten(statement, 48), "dim")
        rows.append([common.plain(change.moment), place, common.plain(change.function), code, value])
    print_table(["moment", "where", "of", "code", changes[0].name], rows, right=[0])
