"""`replaytrace diagnose`: the whole debugging loop, and the decision on its patch."""

from __future__ import annotations

import argparse
import sys
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

from replaytrace import settings
from replaytrace.cli import common, model_options
from replaytrace.cli.model_options import amount, whole
from replaytrace.errors import ReplaytraceError

if TYPE_CHECKING:
    from replaytrace.assistant.diagnose import Plan
    from replaytrace.assistant.report import Part
    from replaytrace.assistant.subject import Subject

_STYLES = {
    "heading": "bold underline",
    "item": "bold",
    "confirmed": "bold green",
    "refuted": "bold red",
    "untested": "bold yellow",
}


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    common.add_recording(parser)
    parser.add_argument(
        "--question", metavar="TEXT", default="", help="a question, bug report or traceback; - for stdin"
    )
    parser.add_argument("--budget", type=amount, default=30.0, metavar="S", help="seconds for localize (default: 30)")
    parser.add_argument(
        "--max-rounds", type=whole, metavar="N", help="rounds of hypotheses, and of patches (default: 3)"
    )
    parser.add_argument("--markdown", action="store_true", help="print the report as Markdown")
    common.add_output(parser)
    option = parser.add_argument_group("fixing").add_argument
    option("--fix", action="store_true", help="propose a verified patch and a regression test")
    option("--test", metavar="COMMAND", help="also run this on a patched copy of the project, outside the sandbox")
    option("--max-patch-lines", type=whole, metavar="N", help="lines added plus lines removed (default: 25)")
    option("--max-patch-files", type=whole, metavar="N", help="files changed (default: 1)")
    option("--allow-test-edits", action="store_true", help="let the patch change tests and assertions")
    option("--accept", action="store_true", help="apply the proposed patch to your files; with --fix, the new one")
    option("--reject", metavar="REASON", help="turn the proposed patch down; with --fix, then ask for another")
    model_options.add(parser)


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    from replaytrace.assistant import proposals, report
    from replaytrace.assistant.diagnose import diagnose, opening_requests
    from replaytrace.assistant.tools import Toolbox

    _check(args)
    toolbox = Toolbox(common.open_session(args).for_moment("failure"))
    subject = toolbox.subject()
    if not args.fix and (args.accept or args.reject):
        written = _decide(subject, args.reject)
        if args.json:
            common.print_json({"decision": "accepted" if args.accept else "rejected", "written": written})
        else:
            print(common.printable(_decided(subject, written)))
        return 0
    options, plan = model_options.chosen(args), _plan(args)
    if args.reject:
        proposals.reject(subject, args.reject)

    def status(text: str) -> None:
        common.notice(args, subject.masker.text(text))

    if args.dry_run and options:
        model_options.print_requests(args, opening_requests(toolbox, options, plan, status))
        return 0
    found = diagnose(toolbox, options, plan, status)
    if found.fix and args.accept:
        found.written = _decide(subject, None)
    shown = report.to_json(subject, found)
    proposals.keep_diagnosis(subject, report.parts(subject, shown))
    if args.json:
        common.print_json(shown)
    elif args.markdown:
        print(report.markdown(subject, shown), end="")
    else:
        _print(report.parts(subject, shown))
        if found.fix and not args.accept and sys.stdin.isatty() and sys.stdout.isatty():
            _offer(subject)
    return 0


def _check(args: argparse.Namespace) -> None:
    if args.json and args.markdown:
        raise ReplaytraceError("The report has one format. Give --json or --markdown.")
    if args.test and not args.fix:
        raise ReplaytraceError("--test verifies a patch. Add --fix.")
    if args.reject is not None and not args.reject.strip():
        raise ReplaytraceError("--reject needs a reason, which the next round is told. Give one.")
    if args.accept and args.reject and not args.fix:
        raise ReplaytraceError("A patch is accepted or rejected. Give --accept or --reject.")
    if args.dry_run and (args.accept or args.reject):
        raise ReplaytraceError("--dry-run only shows requests. Leave out --accept and --reject.")


def _plan(args: argparse.Namespace) -> Plan:
    from replaytrace.assistant.diagnose import Plan
    from replaytrace.assistant.patches import PatchLimits

    project = settings.load()
    limits = PatchLimits(
        args.max_patch_lines or project.max_patch_lines or PatchLimits.lines,
        args.max_patch_files or project.max_patch_files or PatchLimits.files,
        args.allow_test_edits,
    )
    question = sys.stdin.buffer.read().decode(errors="replace") if args.question == "-" else args.question
    return Plan(
        question, args.fix, args.test, args.max_rounds or project.max_rounds or Plan.rounds, args.budget, limits
    )


def _decide(subject: Subject, rejection: str | None) -> list[str]:
    """Gives the files that were written."""
    from replaytrace.assistant import proposals

    if rejection:
        proposals.reject(subject, rejection)
        return []
    return [common.short_path(str(path)) for path in proposals.accept(subject)]


def _decided(subject: Subject, written: list[str]) -> str:
    if written:
        return f"Accepted. Wrote {', '.join(written)}."
    return f"Rejected. `{subject.command('diagnose', '--fix')}` asks for another patch, and gives your reason."


def _offer(subject: Subject) -> None:
    try:
        answer = _typed("\nApply the patch? [y]es, [n]o, or Enter to decide later: ").lower()
        if answer in ("y", "yes", "n", "no"):
            reason = None if answer[0] == "y" else _typed("Why not? ") or "No reason was given."
            print(common.printable(_decided(subject, _decide(subject, reason))))
    except EOFError:
        print()


def _typed(prompt: str) -> str:
    # At a terminal `input` writes its prompt to stderr, which may have been sent elsewhere.
    print(prompt, end="", flush=True)
    return input().strip()


def _print(parts: Iterable[Part]) -> None:
    from rich.text import Text

    console = common.console()
    for number, (kind, raw) in enumerate(parts):
        text = common.printable(raw.replace("\r\n", "\n").rstrip("\n").expandtabs(4), keep="\n")
        if kind in _STYLES:
            console.print(Text("\n" * bool(number) + text, _STYLES[kind]))
        elif kind in ("text", "detail"):
            indent = "  " * (kind == "detail")
            hanging = indent + "  " * (text[:1] in "✓✗·")
            print(textwrap.fill(text, min(console.width, 120), initial_indent=indent, subsequent_indent=hanging))
        else:
            # Commands and listings are not folded, so that they can be copied.
            for line in text.split("\n"):
                style = {"+": "green", "-": "red", "@": "cyan"}.get(line[:1], "") if kind == "diff" else ""
                indent, style = ("    ", "dim") if kind == "command" else ("  ", style)
                console.print(Text(indent + line, style), soft_wrap=True)
