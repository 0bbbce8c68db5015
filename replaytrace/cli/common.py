"""What the verbs share: their common options, and how they print. Heavy imports wait until they are needed."""

from __future__ import annotations

import atexit
import gc
import sys

from replaytrace.query.text import printable, short_path, shorten

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import ArgumentParser, Namespace
    from collections.abc import Callable
    from typing import Any

    from rich.console import Console
    from rich.progress import Progress, TaskID
    from rich.text import Text

    from replaytrace.query import Session

MOMENTS = "a step, FILE:LINE[@N], FUNCTION[@N], a test id, `failure` or `end`"


__all__ = ["printable", "short_path", "shorten"]


def add_recording(parser: ArgumentParser, optional: bool = True) -> None:
    """Adds `args.recording` and `args.process`."""
    if optional:
        parser.add_argument("recording", metavar="REC", nargs="?", default="last", help="a recording (default: last)")
    else:
        parser.add_argument("recording", metavar="REC", help="a recording's path, or `last`")
    parser.add_argument("--process", default="main", metavar="NAME", help="a child process, such as main.1")


def add_moment(parser: ArgumentParser) -> None:
    """Adds `args.at`."""
    parser.add_argument("--at", metavar="MOMENT", help=MOMENTS)


def add_output(parser: ArgumentParser) -> None:
    """Adds `args.json` and `args.quiet`."""
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("-q", "--quiet", action="store_true", help="print no progress or notices")


def open_session(args: Namespace) -> Session:
    """Open the recording and process that the arguments name. With --at, the process is the one that holds it."""
    from replaytrace.query import Session

    session = Session(args.recording, args.process, notify=lambda message: notice(args, message))
    return session.for_moment(getattr(args, "at", None))


def positive(text: str) -> int:
    """An argparse type."""
    import argparse

    if not text.isdecimal() or not 0 < int(text) < 1 << 62:
        raise argparse.ArgumentTypeError(f"give a whole number above 0, not {text!r}")
    return int(text)


def seconds(text: str) -> float:
    """An argparse type."""
    import argparse
    import re

    if not re.fullmatch(r"[0-9]{0,8}\.?[0-9]+", text) or not 0 < float(text) < 1e9:
        raise argparse.ArgumentTypeError(f"give a number of seconds above 0, not {text!r}")
    return float(text)


def point_in_time(text: str) -> float:
    """An argparse type: a date, a date and time, or an age such as `2h`, as Unix time."""
    import argparse
    import datetime
    import re
    import time

    if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text):
        return time.time() - float(age[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}[age[2]]
    try:
        return datetime.datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(f"give an age (30m, 12h, 7d) or a date (2026-03-01), not {text!r}") from None


def notice(args: Namespace, message: str) -> None:
    """Print a message for the user on stderr, unless --quiet was given."""
    if not getattr(args, "quiet", False):
        print("replaytrace:", printable(message, keep="\n"), file=sys.stderr)


def report_problems(args: Namespace, problems: list[str]) -> None:
    """Say which parts of a recording could not be read. Call it last: damage is found while reading."""
    for problem in problems:
        notice(args, f"{problem}; only what could be read is shown.")


def print_json(data: Any) -> None:
    """Print strict JSON. Dataclasses become objects; nan, infinity and anything foreign become text."""
    import json

    from replaytrace.query.json_data import json_data

    print(json.dumps(json_data(data), allow_nan=False))


def console(stderr: bool = False) -> Console:
    """A console that never reads markup or emoji codes into what it is given. In a pipe, lines are not folded."""
    from rich.console import Console

    class PipeAware(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError

    made = PipeAware(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = max(made.width, 160)
    return made


def plain(text: str, style: str = "") -> Text:
    """The program's text, on one line, with its control characters spelled out."""
    from rich.text import Text

    return Text(printable(text), style=style)


class progress:
    """`with progress(args, "Indexing") as update: update(done, total)`.

    The bar appears on stderr, if that is a terminal, once the work has taken a moment. It leaves no trace.
    """

    def __init__(self, args: Namespace, label: str) -> None:
        import time

        self._label = label
        self._wanted = not getattr(args, "quiet", False) and sys.stderr.isatty()
        self._clock = time.monotonic
        self._due = self._clock() + 0.3
        self._shown: tuple[Progress, TaskID] | None = None

    def __enter__(self) -> Callable[[float, float], None]:
        return self._update

    def __exit__(self, *error: object) -> None:
        if self._shown:
            self._shown[0].stop()

    def _update(self, done: float, total: float) -> None:
        if not self._wanted or self._clock() < self._due:
            return
        if self._shown is None:
            from rich.progress import Progress

            bar = Progress(console=console(stderr=True), transient=True, redirect_stdout=False)
            self._shown = bar, bar.add_task(self._label)
            bar.start()
        self._shown[0].update(self._shown[1], completed=done, total=total)


def collect_seldom() -> None:
    """Spare a command that keeps many syntax trees the garbage collector's passes over them, also those at exit."""
    gc.set_threshold(2_000_000)
    atexit.register(gc.freeze)
