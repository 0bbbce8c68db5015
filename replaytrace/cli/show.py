"""`replaytrace show`: a summary of a recording, or the source, stack and variables at a moment."""

from __future__ import annotations

import argparse

from replaytrace.cli import common


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_recording(parser)
    common.add_moment(parser)
    parser.add_argument(
        "--replay",
        action=argparse.BooleanOptionalAction,
        help="always or never replay for exact values (default: only where the log cannot vouch for them)",
    )
    parser.add_argument("--context", type=common.positive, default=8, metavar="N", help="lines of source (default: 8)")
    common.add_output(parser)


def run(args: argparse.Namespace) -> int:
    from replaytrace.analysis.looking import view_at
    from replaytrace.store.catalog import summarize

    trace = common.open_trace(args)
    if args.at is None and args.json:
        common.print_json(summarize(trace))
    elif args.at is None:
        from replaytrace.cli.display import print_summary

        print_summary(trace, args.recording, args.context)
    else:
        view = view_at(trace, args.at, args.replay, lambda message: common.notice(args, message))
        if args.json:
            common.print_json(view.to_json())
        else:
            from replaytrace.cli.display import print_state

            print_state(view.trace, view.state, args.context)
    common.report_problems(args, trace.problems)
    return 0
