"""`replaytrace localize`: rank suspect lines by experiment, without a model."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from replaytrace.cli import common
from replaytrace.query.text import count

if TYPE_CHECKING:
    from replaytrace.query.results import Localization, Trace

_IN_FULL = 3


def configure(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    common.add_recording(parser)
    parser.add_argument(
        "--budget", type=float, default=30.0, metavar="S", help="seconds to spend (default: 30; 0 runs no experiment)"
    )
    parser.add_argument("--trials", type=int, metavar="N", help="run at most N experiments (default: no limit)")
    parser.add_argument("--limit", type=int, default=10, metavar="N", help="list at most N lines (default: 10)")
    common.add_output(parser)


def run(args: Namespace) -> int:
    """Run the command, and return its exit status."""
    session = common.open_session(args)
    trace = session.trace
    with common.progress(args, "Experimenting") as update:
        found = session.using(progress=update).localize(budget=args.budget, trials=args.trials, limit=args.limit)
    if args.json:
        common.print_json(found.to_json())
    else:
        _show(trace, found)
    common.report_problems(args, trace.problems)
    return 0


def _show(trace: Trace, found: Localization) -> None:
    out, plain = common.console(), common.plain
    out.print(plain(common.shorten(found.failure.partition("\n")[0], 200), "bold red"))
    out.print(plain(f"{count(found.experiments, 'experiment')} in {found.seconds:.1f} s", "dim"))
    for number, suspect in enumerate(found.suspects, 1):
        if number <= _IN_FULL + 1:
            out.print()
        out.print(
            plain(f"{number:2}. {suspect.score:.2f}  ", "bold" if number == 1 else "")
            + plain(f"{trace.short(suspect.file)}:{suspect.line}", "cyan")
            + plain(f"  {common.shorten(suspect.source, 100)}")
            + plain("  confirmed" * suspect.confirmed, "bold green"),
            soft_wrap=True,
        )
        if number > _IN_FULL:
            continue
        for evidence in suspect.evidence:
            if evidence.kind not in ("slice", "contrast"):
                out.print(plain(f"      {evidence.summary}"), soft_wrap=True)
                out.print(plain(f"        $ {evidence.command}", "dim"), soft_wrap=True)
        if seen := [evidence.summary for evidence in suspect.evidence if evidence.kind in ("slice", "contrast")]:
            out.print(plain(f"      {'; '.join(seen)}", "dim"), soft_wrap=True)
    for notice in found.notices:
        out.print("\n", plain(notice, "yellow"), sep="")
