"""`replaytrace ask`: one grounded answer, and follow-up questions if wanted."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from replaytrace.cli import common, model_options
from replaytrace.errors import ReplaytraceError

if TYPE_CHECKING:
    from replaytrace.assistant.events import Event


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    common.add_recording(parser, optional=False)
    parser.add_argument("question", metavar="QUESTION")
    common.add_moment(parser)
    parser.add_argument("-i", "--interactive", action="store_true", help="then read follow-up questions, one a line")
    model_options.add(parser)
    common.add_output(parser)


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    from replaytrace.assistant.client import DryRun
    from replaytrace.assistant.conversation import Conversation
    from replaytrace.assistant.options import NO_MODEL

    if not args.question.strip():
        raise ReplaytraceError('The question is empty. Ask something, such as "Why did it fail?"')
    if args.interactive and args.json:
        raise ReplaytraceError("--json prints one answer. Leave out --interactive or --json.")
    session, options = common.open_session(args), model_options.chosen(args)
    if args.at is None:
        session = session.for_moment("failure")
    if options is None:
        raise ReplaytraceError(f"{NO_MODEL} `replaytrace why` and `replaytrace diagnose` work without one.")
    conversation = Conversation(session, options, dry_run=args.dry_run)
    try:
        _show(args, conversation.ask(args.question, args.at))
    except DryRun as stopped:
        model_options.print_requests(args, [stopped.request])
        return 0
    while args.interactive and (question := _next_question()):
        _show(args, conversation.ask(question))
    return 0


def _next_question() -> str:
    if sys.stdin.isatty():
        print("\n> ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip()


def _show(args: argparse.Namespace, events: Iterator[Event]) -> None:
    from replaytrace.assistant.events import Done, Forked, Status, Text
    from replaytrace.assistant.report import spending

    forks, midline = [], False
    for event in events:
        match event:
            case Text() if not args.json:
                print(common.printable(event.text, keep="\n\t"), end="", flush=True)
                midline = not event.text.endswith("\n")
            case Status() if not midline:
                common.notice(args, event.text)
            case Forked():
                forks.append(event)
            case Done() if args.json:
                spent = {"dropped_citations": event.dropped, "tokens": event.tokens, "cost": event.cost}
                common.print_json({"answer": event.answer, "evidence": event.citations, "forks": forks, **spent})
            case Done():
                print("\n" * midline + "\n" * bool(event.citations), end="")
                for one in event.citations:
                    place = f"{common.short_path(one.file)}:{one.line}"
                    print(common.printable(f"[{one.number}] {place}, step {one.step}: {one.summary}"))
                    print(common.printable(f"    {one.command}"))
                sys.stdout.flush()
                common.notice(args, event.caveat)
                common.notice(args, spending(None, event.tokens, event.cost, event.dropped))
