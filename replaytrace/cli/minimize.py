"""`replaytrace minimize`: shrink an input to the smallest that fails in the same way."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace

from replaytrace.cli import common
from replaytrace.query.text import count, size_text

_SHOWN_CHARACTERS = 1000


def configure(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    common.add_recording(parser)
    which = "a file, `stdin` or an input's id (default: the failing request's body, or else the largest)"
    parser.add_argument("--input", metavar="FILE_OR_ID", help=which)
    parser.add_argument("-o", "--output", metavar="FILE", help="where to write it (default: in the new recording)")
    parser.add_argument("--force", action="store_true", help="replace that file")
    parser.add_argument(
        "--budget", type=common.seconds, default=60.0, metavar="S", help="seconds to spend (default: 60)"
    )
    common.add_output(parser)


def run(args: Namespace) -> int:
    """Run the command, and return its exit status."""
    with common.progress(args, "Shrinking") as update:
        session = common.open_session(args).using(progress=update)
        found = session.minimize(args.input, output=args.output, force=args.force, budget=args.budget)
    if args.json:
        common.print_json(found.to_json())
    else:
        sizes = f"from {size_text(found.before)} to {size_text(found.after)}"
        lines = [
            f"Shrank {found.input} {sizes} in {count(found.forks, 'fork')}. It still fails with {found.failure}",
            "",
        ]
        if len(text := found.text()) <= _SHOWN_CHARACTERS:
            lines += [*(f"  {line}" for line in text.splitlines() or ["(empty)"]), ""]
        recording = shlex.quote(common.short_path(found.recording))
        lines.append(f"Wrote {common.short_path(found.path)}")
        lines.append(f"Make a test of it with: replaytrace export {recording} -o test_minimized.py")
        print(*map(common.printable, lines), sep="\n")
    for message in found.notices:
        common.notice(args, message)
    return 0
