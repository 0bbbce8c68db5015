"""`replaytrace servers`: list or stop the replay servers that hold checkpoints of long runs."""

from __future__ import annotations

import argparse
import dataclasses
import os

from replaytrace.cli import common
from replaytrace.query.text import count, size_text


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.add_argument("recording", metavar="REC", nargs="?", help="only those of this recording (default: all)")
    parser.add_argument("--stop", action="store_true", help="stop them; the next question starts one again")
    common.add_output(parser)


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    from replaytrace.query import servers

    found = servers.stop(args.recording) if args.stop else servers.running(args.recording)
    if args.json:
        common.print_json({"servers": [dataclasses.asdict(each) for each in found], "stopped": args.stop})
    elif args.stop:
        print(f"Stopped {count(len(found), 'replay server')}.")
    elif not found:
        print("No replay server is running.")
    for each in () if args.json or args.stop else found:
        name = os.path.relpath(each.recording) + ("" if each.process == "main" else f" ({each.process})")
        state = f"idle for {each.idle_seconds:.0f} s" if each.ready else "on its first pass"
        held = f"{count(each.checkpoints, 'checkpoint')} in at most {size_text(each.bytes)}"
        print(common.printable(f"{name}  pid {each.pid}  {held}, {state}"))
    return 0
