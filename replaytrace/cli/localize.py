"""`replaytrace localize`: rank suspect lines by experiment, without a model."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from replaytrace.cli import common
from replaytrace.query.text import count

if TYPE_CHECKING:
    from rich.live import Live
    from rich.text import Text

    from replaytrace.query.results import Localization, Suspect, Trace

_IN_FULL = 3
_WHILE_WAITING = 5


def configure(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    common.add_recording(parser)
    common.add_moment(parser)
    parser.add_argument(
        "--budget", type=float, default=30.0, metavar="S", help="seconds to spend (default: 30; 0 runs no experiment)"
    )
    parser.add_argument("--trials", type=int, metavar="N", help="run at most N experiments (default: no limit)")
    parser.add_argument("--limit", type=int, default=10, metavar="N", help="list at most N lines (default: 10)")
    common.add_output(parser)


def run(args: Namespace) -> int:
    """Run the command, and return its exit status."""
    common.collect_seldom()
    session = common.open_session(args)
    trace = session.trace
    if args.quiet or not sys.stderr.isatty():
        found = session.localize(at=args.at, budget=args.budget, trials=args.trials, limit=args.limit)
    else:
        with _Leaders(trace) as leaders:
            found = session.using(progress=leaders.advance).localize(
                at=args.at, budget=args.budget, trials=args.trials, limit=args.limit, interim=leaders.rank
            )
    if args.json:
        common.print_json(found.to_json())
    else:
        _show(trace, found)
    common.report_problems(args, trace.problems)
    return 0


class _Leaders:
    """Shows the best suspects so far on a terminal's stderr, and leaves no trace."""

    def __init__(self, trace: Trace) -> None:
        from rich.live import Live

        self._trace = trace
        self._status = "Reading the recording"
        self._rows: list[Text] = []
        self._live: Live = Live(
            console=common.console(stderr=True), transient=True, redirect_stdout=False, get_renderable=self._draw
        )

    def __enter__(self) -> _Leaders:
        self._live.start(refresh=True)
        return self

    def __exit__(self, *error: object) -> None:
        self._live.stop()

    def advance(self, done: float, total: float) -> None:
        """Show how many experiments have run."""
        self._status = f"{done:,.0f} of at most {total:,.0f} experiments; the ranking so far:"

    def rank(self, found: Localization) -> None:
        """Show the ranking so far."""
        self._status = self._status if found.experiments else "Starting experiments; the ranking so far:"
        self._rows = [_row(self._trace, *each) for each in enumerate(found.suspects[:_WHILE_WAITING], 1)]

    def _draw(self) -> Text:
        text = common.plain("\n").join([common.plain(self._status, "dim"), *self._rows])
        text.no_wrap, text.overflow = True, "ellipsis"
        return text


def _row(trace: Trace, number: int, suspect: Suspect) -> Text:
    return (
        common.plain(f"{number:2}. {suspect.score:.2f}  ", "bold" if number == 1 else "")
        + common.plain(f"{trace.short(suspect.file)}:{suspect.line}", "cyan")
        + common.plain(f"  {common.shorten(suspect.source, 100)}")
        + common.plain("  confirmed" * suspect.confirmed, "bold green")
    )


def _show(trace: Trace, found: Localization) -> None:
    out, plain = common.console(), common.plain
    out.print(plain(common.shorten(found.failure.partition("\n")[0], 200), "bold red"))
    out.print(plain(f"{count(found.experiments, 'experiment')} in {found.seconds:.1f} s", "dim"))
    for group in found.functions:
        name = f"top level of {trace.short(group.file)}" if group.function == "<module>" else group.function
        out.print("\n", plain(name, "bold"), sep="")
        for number, suspect in enumerate(found.suspects, 1):
            if (suspect.file, suspect.function) == (group.file, group.function):
                out.print(_row(trace, number, suspect), soft_wrap=True)
                if number <= _IN_FULL:
                    _show_evidence(suspect)
    for notice in found.notices:
        out.print("\n", plain(notice, "yellow"), sep="")


def _show_evidence(suspect: Suspect) -> None:
    out, plain = common.console(), common.plain
    for evidence in suspect.evidence:
        if evidence.tried:
            out.print(plain(f"      {evidence.summary}"), soft_wrap=True)
            out.print(plain(f"        $ {evidence.command}", "dim"), soft_wrap=True)
    if seen := [evidence.summary for evidence in suspect.evidence if not evidence.tried]:
        out.print(plain(f"      {'; '.join(seen)}", "dim"), soft_wrap=True)
