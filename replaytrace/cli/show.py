"""`replaytrace show`: a summary of a recording, or the source, stack and variables at a moment."""

from __future__ import annotations

import argparse

from replaytrace.cli import common


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    common.add_recording(parser)
    common.add_moment(parser)
    parser.add_argument(
        "--replay",
        action=argparse.BooleanOptionalAction,
        help="always or never replay for exact values (default: only where the log cannot vouch for them)",
    )
    parser.add_argument("--context", type=common.positive, default=8, metavar="N", help="lines of source (default: 8)")
    parser.add_argument("--requirements", action="store_true", help="print the recorded packages for `pip install -r`")
    common.add_output(parser)


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    session = common.open_session(args)
    trace = session.trace
    if args.requirements and args.json:
        common.print_json({"requirements": session.requirements().splitlines()})
    elif args.requirements:
        print(session.requirements(), end="")
    elif args.at is None and args.json:
        common.print_json(session.summary())
    elif args.at is None:
        from replaytrace.cli.display import print_summary

        print_summary(session, args.recording, args.context)
    else:
        view = session.view(args.at, replay=args.replay)
        if args.json:
            common.print_json(view.to_json())
        else:
            from replaytrace.cli.display import print_state

            print_state(view.trace, view.state, args.context)
    common.report_problems(args, trace.problems)
    return 0
