"""The options that name a model and limit it, for the verbs that talk to one."""

from __future__ import annotations

import argparse
import math
from typing import TYPE_CHECKING

from replaytrace.cli import common

if TYPE_CHECKING:
    from replaytrace.assistant.client import Request
    from replaytrace.assistant.options import ModelOptions


def whole(text: str) -> int:
    """Parse a whole number from 1 up, as an argparse type."""
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, not {text!r}")
    return int(text)


def amount(text: str) -> float:
    """Parse a finite number that is not negative, as an argparse type."""
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a number from 0, not {text!r}")


def add(parser: argparse.ArgumentParser, dry_run: bool = True) -> None:
    """Add the options that choose a model and limit its spending."""
    option = parser.add_argument_group("model").add_argument
    option(
        "--model", metavar="M", help="PROVIDER/NAME as litellm knows it (default: $REPLAYTRACE_MODEL, or the settings)"
    )
    option("--api-base", metavar="URL", help="the model's server")
    parser.set_defaults(dry_run=False)
    if dry_run:
        option("--dry-run", action="store_true", help="print what would be sent, and send nothing")
    option("--max-tokens", type=whole, metavar="N", help="stop after this many tokens in all (default: 600000)")
    option("--max-cost", type=amount, metavar="DOLLARS", help="stop at this cost")
    option("--context-tokens", type=whole, metavar="N", help="the budget for observations in a prompt (default: 12000)")
    option("--reply-tokens", type=whole, metavar="N", help="the longest reply (default: 4096)")
    option("--model-timeout", type=amount, metavar="S", help="how long to wait for a reply (default: 120)")
    option("--tool-calls", choices=["auto", "json"], help="`json` for a server that silently ignores native tool calls")


def chosen(args: argparse.Namespace) -> ModelOptions | None:
    """Return the model and limits that the arguments or settings give, or None if no model is named."""
    from replaytrace.assistant.options import ModelOptions, configured_model

    names = ("max_tokens", "max_cost", "context_tokens", "reply_tokens", "tool_calls")
    limits = {name: value for name in names if (value := getattr(args, name)) is not None}
    options = configured_model(args.model, args.api_base, timeout=args.model_timeout or None, **limits)
    return ModelOptions("(none named)", **limits) if options is None and args.dry_run else options


def print_requests(args: argparse.Namespace, requests: list[Request]) -> None:
    """Print the requests that --dry-run would have sent."""
    if args.json:
        common.print_json({"requests": requests})
        return
    for number, request in enumerate(requests, 1):
        print(f"=== Request {number}, to {request['model']}")
        for message in request["messages"]:
            print(f"--- {message['role']}\n{common.printable(message['content'] or '', keep='\n\t')}")
        if tools := request.get("tools"):
            print(f"--- tools\n{', '.join(tool['function']['name'] for tool in tools)}")
    common.notice(args, "Nothing was sent. Later requests would add the model's replies and its tools' masked results.")
