"""`replaytrace tui`: the browser, one recording, or two side by side."""

from __future__ import annotations

import gc
import os
import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from typing import TYPE_CHECKING

from replaytrace.cli import common
from replaytrace.errors import ReplaytraceError

if TYPE_CHECKING:
    from replaytrace.tui.app import ReplaytraceApp


def configure(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    about = "a recording, `last`, or a folder of recordings (default: browse .replaytrace)"
    parser.add_argument("recording", metavar="REC", nargs="?", help=about)
    parser.add_argument("other", metavar="REC", nargs="?", help="a second recording, to set beside the first")
    parser.add_argument("--process", default="main", metavar="NAME", help="a child process, such as main.1")
    common.add_moment(parser)
    parser.add_argument("--theme", choices=("dark", "light"), help="default: by COLORFGBG, else dark")
    about = "never replay unasked: a replay runs the recording's code, so use this on one that you do not trust"
    parser.add_argument("--no-replay", action="store_true", help=about)
    parser.add_argument("--model", help="the assistant's model, as litellm names it")
    parser.add_argument("--api-base", metavar="URL", help="the address of the model's server")


def build(args: Namespace) -> ReplaytraceApp:
    """Recordings are opened before the screen is taken over, so that a mistake reads like any other command's."""
    from replaytrace.assistant.options import configured_model
    from replaytrace.query import Session
    from replaytrace.query.library import is_recording, recordings_in
    from replaytrace.query.pair import Pair, open_pair
    from replaytrace.query.run import Run, open_run
    from replaytrace.tui.app import ReplaytraceApp

    start: Run | Pair | None = None
    home, replays = None, not args.no_replay
    if args.other is not None:
        if args.at is not None:
            raise ReplaytraceError(
                "Two recordings open at their first divergence. Leave out --at, and press `j` there."
            )
        with common.progress(args, "Aligning the runs") as update:
            first = Session(args.recording, args.process, progress=update, replays=replays)
            start = open_pair(first, first.open(args.other))
    elif (
        args.recording
        and os.path.isdir(args.recording)
        and not is_recording(args.recording)
        and recordings_in(args.recording)
    ):
        home = args.recording
    elif args.recording or args.at or args.process != "main":
        notify = partial(common.notice, args)
        session = Session(args.recording or "last", args.process, notify=notify, replays=replays)
        start = open_run(session.for_moment(args.at or "failure"), args.at)
    model = configured_model(args.model, args.api_base)
    dark = args.theme == "dark" if args.theme else os.environ.get("COLORFGBG", "").rpartition(";")[2] not in ("7", "15")
    return ReplaytraceApp(start, home=home, model=model, replays=replays, dark=dark)


def run(args: Namespace) -> int:
    """Run the command, and return its exit status."""
    app = build(args)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise ReplaytraceError("`tui` needs a terminal. In a pipe or a script, use `replaytrace show`.")
    # Workers must hand the interpreter back promptly when a key arrives.
    sys.setswitchinterval(0.001)
    # Going through all that has been imported would make each full collection a visible pause.
    gc.freeze()
    app.run()
    return app.return_code or 0
