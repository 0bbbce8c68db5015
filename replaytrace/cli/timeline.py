"""`replaytrace timeline`: what a run said to models, tools, servers, databases and other programs."""

from __future__ import annotations

import os
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Mapping
from typing import Any, get_args

from rich.table import Table
from rich.text import Text

from replaytrace.cli import common
from replaytrace.cli.tables import print_trimmed
from replaytrace.errors import ReplaytraceError
from replaytrace.query import Session
from replaytrace.query.events import Event, Kind, details, find_event, replacement, side_by_side, tokens
from replaytrace.query.text import count

_STYLES = {"model": "magenta", "tool": "cyan", "http": "blue", "sql": "green", "redis": "green", "process": "yellow"}
_DIFFERENCES = 3


def configure(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    common.add_recording(parser)
    parser.add_argument("other", metavar="OTHER", nargs="?", help="a second recording, to set beside the first")
    parser.add_argument("--event", metavar="EVENT", help="show one in full: a number, TOOL[@N] or KIND[@N]")
    parser.add_argument("--kind", action="append", choices=get_args(Kind), help="show only these kinds")
    parser.add_argument(
        "--status", action="append", type=_status, metavar="CODE", help="show only HTTP with this status: 404, or 5xx"
    )
    parser.add_argument(
        "--replace",
        metavar="EVENT=EXPR",
        help="fork with another result for that tool call, model call or HTTP request",
    )
    parser.add_argument("--live", action="store_true", help="with --replace: really send the requests that are new")
    parser.add_argument("-o", "--output", metavar="PATH", help="with --replace: where to keep the fork")
    parser.add_argument("--force", action="store_true", help="overwrite the recording at -o")
    common.add_output(parser)


def _status(text: str) -> str:
    """An argparse type: the digits that a status must begin with."""
    if not re.fullmatch(r"[1-5](\d\d|\dx|xx)", text.lower()):
        raise ArgumentTypeError(f"give a status such as 404, or a class of them such as 5xx, not {text!r}")
    return text.lower().rstrip("x")


def run(args: Namespace) -> int:
    """Run the command, and return its exit status."""
    if (args.live or args.output) and not args.replace:
        raise ReplaytraceError("--live and -o are for a fork. Add --replace EVENT=EXPR, or leave them out.")
    if sum(option is not None for option in (args.other, args.event, args.replace)) > 1:
        raise ReplaytraceError("Give only one of a second recording, --event and --replace.")
    session = common.open_session(args)
    events = _events(args, session)
    if args.replace:
        _replace(args, session, events)
    elif args.other:
        other = session.open(args.other, args.process)
        _compare(args, session, events, other, {})
    elif args.event is not None:
        _show_event(args, *find_event(events, args.event))
    else:
        _show_with_workers(args, session, events)
    common.report_problems(args, session.trace.problems)
    return 0


def _events(args: Namespace, session: Session) -> list[Event]:
    found = session.timeline()
    for notice in found.notices:
        common.notice(args, f"{notice}.")
    return found.events


def _wanted(args: Namespace, event: Event | None) -> bool:
    if event is None or (args.kind and event.kind not in args.kind):
        return False
    return not args.status or (event.http is not None and str(event.http.status).startswith(tuple(args.status)))


def _json(args: Namespace, events: list[Event]) -> list[dict[str, Any]]:
    return [{"number": n, **event.to_json()} for n, event in enumerate(events, 1) if _wanted(args, event)]


def _cell(event: Event | None, dim: bool = False) -> Text:
    if event is None:
        return Text()
    text = Text.assemble((f"{event.kind} ", _STYLES[event.kind]), common.plain(event.title))
    if event.model and (used := tokens(event.model)):
        text += Text(f" (tokens: {used})", "dim")
    if event.outcome:
        text += Text("\n  → ") + common.plain(event.outcome, "" if event.ok else "red")
    if dim:
        text.stylize("dim")
    return text


def _show_with_workers(args: Namespace, session: Session, events: list[Event]) -> None:
    """Show the events of this process, and those of each worker that served requests for it."""
    workers = [(each, _events(args, each)) for each in session.processes()[1:] if each.trace.served]
    if args.json:
        theirs = [{**event, "process": each.process} for each, found in workers for event in _json(args, found)]
        common.print_json({"events": _json(args, events) + theirs})
        return
    shown = [(each, found) for each, found in [(session, events), *workers] if any(_wanted(args, e) for e in found)]
    for each, found in shown or [(session, events)]:
        if workers and shown:
            print(f"Process {each.process}")
        _show_all(args, each, found)
    if shown:
        which = " Name a worker with --process." if workers else ""
        common.notice(args, f"--event N shows one in full; --replace N=EXPR forks with another result for it.{which}")


def _show_all(args: Namespace, session: Session, events: list[Event]) -> None:
    shown = [(number, event) for number, event in enumerate(events, 1) if _wanted(args, event)]
    if not shown:
        what = "such events" if args.kind or args.status else "model calls, HTTP, database commands or subprocesses"
        children = " Its children have their own: see --process." if len(session.trace.processes) > 1 else ""
        print(f"This process has no {what}.{children}")
        return
    table = Table(box=None, pad_edge=False, header_style="dim", expand=True)
    for heading in ("#", "step", "at", "took"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("event", no_wrap=True, ratio=1)
    for number, event in shown:
        took = f"{event.duration_ms:,.0f} ms" if event.duration_ms >= 0.5 else ""
        table.add_row(str(number), str(max(event.step, 0)), f"{event.start_ms / 1000:.2f} s", took, _cell(event))
    print_trimmed(table)
    if calls := [event.model for _, event in shown if event.model]:
        sent, received = (sum(call.input_tokens or 0 for call in calls), sum(call.output_tokens or 0 for call in calls))
        print(f"\n{count(len(calls), 'model call')}; {sent:,} tokens in, {received:,} out.")


def _show_event(args: Namespace, number: int, event: Event) -> None:
    if args.json:
        common.print_json({"events": [{"number": number, **event.to_json()}]})
        return
    table = Table(box=None, pad_edge=False, show_header=False)
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for name, text in [("step", str(max(event.step, 0))), *details(event)]:
        table.add_row(common.plain(name), Text(common.printable(text, keep="\n")))
    print_trimmed(table)


def _replace(args: Namespace, session: Session, events: list[Event]) -> None:

    name, separator, expression = args.replace.partition("=")
    if not separator or not expression.strip():
        raise ReplaytraceError("""--replace takes an event and a value, such as --replace '2="No rooms."'.""")
    change = replacement(find_event(events, name)[1], expression)
    forked = session.fork([change], compare=False, output=args.output, force=args.force, live=args.live)
    for notice in forked.notices:
        common.notice(args, notice)
    _compare(args, session, events, session.open(forked.recording), forked.to_json())
    if not args.json:
        print(f"\nVerdict: {forked.verdict}. {common.printable(forked.explanation)}")


def _compare(args: Namespace, session: Session, left: list[Event], other: Session, extra: Mapping[str, object]) -> None:
    right = _events(args, other)
    numbers = {id(event): number for events in (left, right) for number, event in enumerate(events, 1)}
    rows = [row for row in side_by_side(left, right) if _wanted(args, row.left or row.right)]
    if args.json:
        pairs = [
            {"a": numbers.get(id(r.left)), "b": numbers.get(id(r.right)), "same": r.same, "difference": r.difference}
            for r in rows
        ]
        common.print_json({**extra, "events": _json(args, left), "other_events": _json(args, right), "rows": pairs})
        return
    table = Table(box=None, pad_edge=False, expand=True)
    table.add_column("", no_wrap=True)
    for side in (session, other):
        table.add_column("#", justify="right", no_wrap=True)
        table.add_column(common.plain(os.path.basename(side.folder)), ratio=1, overflow="fold")
    for row in rows:
        mark = " " if row.same else "≠" if row.left and row.right else "-" if row.left else "+"
        sides = [part for e in (row.left, row.right) for part in (str(numbers.get(id(e), "")), _cell(e, row.same))]
        table.add_row(Text(mark, "bold yellow"), *sides)
    print_trimmed(table)
    for row in [row for row in rows if row.difference][:_DIFFERENCES]:
        print(common.printable(f"Request {numbers[id(row.left)]} differs in {row.difference}"))
