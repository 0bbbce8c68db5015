"""`replaytrace fork`: one fork with its verdict, or a sweep with a table of them."""

from __future__ import annotations

import argparse
import itertools
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from replaytrace.cli import common
from replaytrace.errors import ReplaytraceError

if TYPE_CHECKING:
    from replaytrace.query import Session
    from replaytrace.query.changes import ForkChange
    from replaytrace.query.results import Forked, Trace, Trial

_STYLES = {"fixed": "green", "broke": "red", "changed": "yellow", "same": "blue", "inconclusive": "magenta"}
_OUTPUT_LINES = 20
_DOUBTS = 5


class _InOrder(argparse.Action):
    """Keeps the order of these options, because a change belongs to the --at before it."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        namespace.placed = [*namespace.placed, (self.option_strings[0][2:], values)]


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    common.add_recording(parser)
    parser.set_defaults(placed=[])
    moment = parser.add_argument_group("changes at a moment (repeat --at to make changes at several)")
    for option, metavar, text in (
        ("--at", "MOMENT", common.MOMENTS),
        ("--set", "TARGET=EXPR", "assign a variable, attribute or item"),
        ("--flip", None, "take the other side of the branch on that line"),
        ("--return", "EXPR", "make that call, or the call on that line, return this without running"),
        ("--raise", "EXPR", "make it raise this instead"),
        ("--call", "NAME", "which call to replace, if the line has several"),
        ("--sweep", "TARGET=VALUES", "fork once per item of a list or range; TARGET may be `return` or `raise`"),
    ):
        nargs = None if metavar else 0
        moment.add_argument(option, metavar=metavar, help=text, action=_InOrder, nargs=nargs, dest="placed")
    whole = parser.add_argument_group("changes to the whole run")
    whole.add_argument(
        "--input", metavar="ID=EXPR", action="append", default=[], help="replace an input; `old` is its value"
    )
    whole.add_argument("--patch", metavar="FILE", action="append", help="apply a unified diff to the recorded sources")
    whole.add_argument("--edited", action="store_true", help="run the sources of the checkout that you are in")
    whole.add_argument("--root", metavar="DIR", help="for --edited: today's counterpart of the folder that it ran in")
    whole.add_argument("--data", action="store_true", help="for --edited: take edited data and settings files too")
    whole.add_argument("--schedule", metavar="SEED", help="interleave threads another way; 1..50 sweeps over seeds")
    parser.add_argument("-o", "--output", metavar="PATH", help="where to put the new recording")
    parser.add_argument("--force", action="store_true", help="replace a recording at that path")
    parser.add_argument("--live", action="store_true", help="really do what the recording cannot answer")
    parser.add_argument("--database", metavar="DSN", help="run new SQL on this PostgreSQL server, and roll it back")
    parser.add_argument("--max-steps", metavar="N", type=common.positive, help="stop this many steps after the change")
    parser.add_argument("--timeout", metavar="S", type=common.seconds, help="stop a fork after this many seconds")
    parser.add_argument("-j", "--jobs", metavar="N", type=common.positive, help="forks of a sweep to run at once")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run a sweep on this Dask cluster")
    common.add_output(parser)


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    args.at = next((value for option, value in args.placed if option == "at"), None)
    session = common.open_session(args)
    trace = session.trace
    fixed, varied = _changes(args)
    if varied:
        return _sweep(args, session, fixed, varied)
    if not fixed:
        raise ReplaytraceError(
            "Say what to change: --at MOMENT with --set, --flip, --return or --raise; "
            "or --input, --patch, --edited or --schedule."
        )
    if args.scheduler:
        raise ReplaytraceError("--scheduler is for sweeps. Add --sweep TARGET=VALUES or --schedule 1..N.")
    limits = {"max_steps": args.max_steps, "timeout": args.timeout}
    forked = session.fork(fixed, output=args.output, force=args.force, live=args.live, database=args.database, **limits)
    for text in forked.notices:
        common.notice(args, text)
    if args.json:
        common.print_json(forked.to_json())
    else:
        _print_fork(trace, forked)
    return 0


def _changes(args: argparse.Namespace) -> tuple[list[ForkChange], list[list[ForkChange]]]:
    """The changes of every fork, and for each thing swept the changes to choose from."""
    from replaytrace.query.changes import Schedule, alternatives, from_options

    groups: list[dict[str, list[Any]]] = [{}]
    for option, value in args.placed:
        if option == "at" and "at" in groups[-1]:
            groups.append({})
        groups[-1].setdefault(option, []).append(value)
    fixed = from_options(input=args.input, patch=args.patch, edited=args.edited, root=args.root, data=args.data)
    varied = []
    begins = None
    for group in groups:
        at, returns, raises, call = (_only(group, option) for option in ("at", "return", "raise", "call"))
        varied += [alternatives(text, at, call) for text in group.get("sweep", ())]
        call = None if "sweep" in group and returns is None and raises is None else call
        fixed += from_options(
            at, set=group.get("set", ()), flip="flip" in group, returns=returns, raises=raises, call=call
        )
        if list(group) == ["at"] and args.schedule is None:
            raise ReplaytraceError(
                f"Nothing is changed at {at}. Follow --at with --set, --flip, --return, --raise or --schedule; "
                "--patch, --edited and --input hold for the whole run."
            )
        begins = at if list(group) == ["at"] or begins is None else begins
    if args.schedule is not None:
        schedules: list[ForkChange] = [Schedule(seed, begins) for seed in _seeds(args.schedule)]
        if ".." in args.schedule:
            varied.append(schedules)
        else:
            fixed += schedules
    return fixed, varied


def _only(group: dict[str, list[Any]], option: str) -> Any:
    if len(group.get(option, ())) > 1:
        raise ReplaytraceError(f"--{option} is given twice for one moment. Put an --at before each.")
    return group.get(option, [None])[0]


def _seeds(text: str) -> range:
    from replaytrace.query.changes import MAX_SWEEP

    match = re.fullmatch(r"([0-9]{1,18})(?:\.\.([0-9]{1,18}))?", text)
    seeds = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
    if not 0 < len(seeds) <= MAX_SWEEP:
        raise ReplaytraceError(f"--schedule takes a whole number, or a range of them such as 1..50, not {text!r}.")
    return seeds


def _label(fork: Forked | Trial) -> str:
    return f"{fork.verdict}, with doubts" if fork.doubts else fork.verdict


def _print_fork(trace: Trace, forked: Forked) -> None:
    from replaytrace.query.results import excerpts

    out = common.console()
    for text in forked.changes:
        out.print(common.plain(text, "dim"))
    for name, text in (("stdout", forked.outcome.stdout), ("stderr", forked.outcome.stderr)):
        if lines := text.splitlines():
            hidden = f", the last {_OUTPUT_LINES} of {len(lines):,} lines" if len(lines) > _OUTPUT_LINES else ""
            out.print()
            out.print(common.plain(name + hidden, "bold"))
            for line in lines[-_OUTPUT_LINES:]:
                out.print(common.plain("  " + common.shorten(line, 1000)), soft_wrap=True)
    out.print()
    verdict = common.plain(_label(forked), f"bold {_STYLES.get(_label(forked), 'yellow')}")
    out.print(verdict + common.plain(f"  {forked.reason}", "not bold default"), soft_wrap=True)
    for doubt in forked.doubts:
        out.print(common.plain(f"Doubt: {doubt.text}", "yellow"), soft_wrap=True)
    if list(forked.processes) != [trace.process]:
        checked = ", ".join(f"{name} ({verdict})" for name, verdict in forked.processes.items())
        out.print(common.plain(f"Processes forked  {checked}"), soft_wrap=True)
    if first := forked.first_divergence:
        sides = " → ".join(excerpts(first["a"]["value"], first["b"]["value"], 70))
        where = f"{trace.short(first['file'])}:{first['line']}"
        out.print(common.plain(f"First divergence  {where}  {first['name'] or first['kind']}: {sides}"), soft_wrap=True)
    path = shlex.quote(common.short_path(forked.recording))
    out.print(common.plain(f"Saved as {path}. Compare it with `replaytrace diff {path}`.", "dim"), soft_wrap=True)


def _sweep(args: argparse.Namespace, session: Session, fixed: list[ForkChange], varied: list[list[ForkChange]]) -> int:
    import math

    from replaytrace.query.changes import MAX_SWEEP, options

    if args.live or args.output:
        raise ReplaytraceError("A sweep keeps no recording and is never live. Leave out -o and --live, or fork once.")
    if args.database is not None:
        raise ReplaytraceError(
            "The forks of a sweep would wait for each other's locks. Leave out --database, or fork once."
        )
    if math.prod(map(len, varied)) > MAX_SWEEP:
        raise ReplaytraceError(f"That sweep has more than {MAX_SWEEP:,} forks. Try fewer values.")
    choices = list(itertools.product(*varied))
    with common.progress(args, "Forking") as update:
        trials = session.using(progress=update).sweep(
            [[*fixed, *choice] for choice in choices],
            max_steps=args.max_steps,
            timeout=args.timeout,
            workers=args.jobs,
            scheduler=args.scheduler,
        )
    if all(trial.outcome is None for trial in trials):
        raise ReplaytraceError(trials[0].reason)
    if args.json:
        verdicts = Counter(trial.verdict for trial in trials)
        common.print_json({"forks": [trial.to_json() for trial in trials], "verdicts": verdicts})
    else:
        labels = [", ".join(options(session.trace, [change])[-1] for change in choice) for choice in choices]
        _print_table(labels, trials)
    return 0


def _print_table(labels: list[str], trials: Sequence[Trial]) -> None:
    from replaytrace.cli.tables import print_table
    from replaytrace.query.results import UNCHECKED

    rows = []
    # Neighbours that came out alike share a row, so that the edges stand out.
    for cells, alike in itertools.groupby(trials, key=_cells):
        members = [labels[trial.index] for trial in alike]
        label = ", ".join(members) if len(members) < 3 else f"{members[0]} … {members[-1]} ({len(members)})"
        verdict, *rest = cells
        rows.append(
            [common.plain(label), common.plain(verdict, _STYLES.get(verdict, "yellow")), *map(common.plain, rest)]
        )
    print_table(("tried", "verdict", "exit", "result"), rows)
    out = common.console()
    counts = Counter(trial.verdict for trial in trials)
    out.print()
    out.print(common.plain(f"{len(trials):,} forks: " + ", ".join(f"{n:,} {verdict}" for verdict, n in counts.items())))
    if any(trial.reason.endswith(UNCHECKED) for trial in trials):
        out.print(common.plain(UNCHECKED, "yellow"))
    for doubt in list(dict.fromkeys(doubt for trial in trials for doubt in trial.doubts))[:_DOUBTS]:
        out.print(common.plain(f"Doubt: {doubt.text}", "yellow"), soft_wrap=True)
    best = min(trials, key=lambda trial: (list(_STYLES).index(trial.verdict), len(trial.doubts)))
    out.print(common.plain(f"Keep one as a recording with: {best.command}", "dim"), soft_wrap=True)


def _cells(trial: Trial) -> tuple[str, str, str]:
    outcome = trial.outcome
    if outcome is None or outcome.stopped:
        return _label(trial), "", common.shorten(trial.reason, 100)
    last = (outcome.exception or outcome.stdout.strip().rpartition("\n")[2]).partition("\n")[0]
    return _label(trial), str(outcome.exit_code), common.shorten(last, 100)
