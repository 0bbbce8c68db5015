"""`replaytrace diff`: where two runs, or two calls, part."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from replaytrace.cli import common

if TYPE_CHECKING:
    from replaytrace.query.results import Diff, Trace

_STYLES = {"value": "yellow", "branch": "cyan", "input": "magenta", "outcome": "red"}


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.add_argument("first", metavar="REC", help="a recording; alone, a fork to compare with its parent")
    parser.add_argument("second", metavar="REC", nargs="?", help="the recording to compare it with")
    parser.add_argument("--calls", nargs=2, metavar="MOMENT", help="compare two calls, such as total@1 total@2")
    parser.add_argument("--process", default="main", metavar="NAME", help="a child process, such as main.1")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--limit", metavar="N", type=common.positive, default=20, help="print at most N (default: 20)")
    size.add_argument("--all", action="store_true", help="print every divergence, as --json does")
    common.add_output(parser)


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    from replaytrace.query import Session

    a, b = Session.compared(args.first, args.second, args.process, alone=bool(args.calls))
    with common.progress(args, "Aligning") as update:
        result = a.using(progress=update).diff(b, calls=args.calls and tuple(args.calls))
    for text in result.notices:
        common.notice(args, text)
    if args.json:
        common.print_json(result.to_json())
    else:
        _print(a.trace, b.trace, result, args)
    return 0 if result.same else 1


def _print(a: Trace, b: Trace, result: Diff, args: argparse.Namespace) -> None:
    from replaytrace.query.results import excerpts
    from replaytrace.query.text import count

    out = common.console()

    def say(*parts: tuple[str, str]) -> None:
        line = common.plain("")
        for text, style in parts:
            line += common.plain(text, style)
        out.print(line, soft_wrap=True)

    for name, trace, steps, call in zip("ab", (a, b), result.steps, args.calls or ("", ""), strict=True):
        say(
            (f"{name}  ", "bold"),
            (f"{common.short_path(trace.folder)} {call}".strip(), ""),
            (f"  {count(steps, 'step')}", "dim"),
        )
    if result.same:
        say((result.sameness, "bold green"))
        return
    shown = result.divergences[: None if args.all else args.limit]
    for number, each in enumerate(shown, 1):
        trace = a if (each.file, each.line) == (each.a.file, each.a.line) else b
        times = f"  {count(each.count, 'line' if each.kind == 'outcome' else 'time')}" if each.count > 1 else ""
        out.print()
        where = f"  {trace.short(each.file)}:{each.line} in {each.function}" if each.file else ""
        say(
            (f"{number}. ", "dim"),
            (each.kind, f"bold {_STYLES[each.kind]}"),
            (f" {each.name.replace('return value', 'returned')}".rstrip(), "bold"),
            (where, ""),
            (times, "dim"),
        )
        source = trace.source(each.file)
        if each.kind != "outcome" and 0 < each.line <= len(source):
            say(("   " + common.shorten(source[each.line - 1].strip(), 140), "dim"))
        width = max(len(each.a.moment), len(each.b.moment))
        values = excerpts(each.a.value, each.b.value, 240)
        for name, side, value in zip("ab", (each.a, each.b), values, strict=True):
            say((f"   {name}", "bold"), (f"  at {side.moment:<{width}}  ", "dim"), (value, ""))
        if each.kind == "branch":
            rejoins = (
                "together again at steps {} and {}".format(*each.rejoins) if each.rejoins else "they do not rejoin"
            )
            say((f"   {rejoins}", "dim"))
        for consequence in each.consequences:
            say((f"   with it, {consequence.summary}", "dim"))
    more = len(result.divergences) - len(shown)
    out.print()
    hidden = f" ({more:,} not shown; --all shows them)" if more else ""
    say((f"{count(len(result.divergences), 'divergence')}{hidden}; {count(result.matched, 'step')} matched.", "bold"))
