"""`replaytrace check`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections import Counter

from replaytrace import settings
from replaytrace.cli import common
from replaytrace.query import checking

STYLES = {"held": "green", "updated": "yellow", "inconclusive": "yellow"}


def configure(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.add_argument("recordings", metavar="REC", nargs="*", help="recordings, bundles or folders of them")
    parser.add_argument("--contracts", metavar="FILE", help="also test every call against these contracts")
    parser.add_argument("--contracts-only", action="store_true", help="test the recorded calls, and compare nothing")
    parser.add_argument("--update", action="store_true", help="accept changed behaviour: replace those recordings")
    parser.add_argument("--junit", metavar="FILE", help="write JUnit XML")
    parser.add_argument("--root", metavar="FOLDER", help="today's counterpart of the folder that the program ran in")
    parser.add_argument("--timeout", type=common.seconds, metavar="S", help="seconds for each replay")
    parser.add_argument(
        "-j", "--jobs", type=common.positive, metavar="N", help="replays at once (default: one for each core)"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, which must see these paths")
    common.add_output(parser)


def run(args: Namespace) -> int:
    """Run the command, and return its exit status."""
    options = checking.make_options(
        root=args.root,
        contracts=args.contracts or settings.load().contracts,
        contracts_only=args.contracts_only,
        update=args.update,
        timeout=args.timeout,
    )
    with common.progress(args, "Checking") as update:
        results = checking.check(args.recordings or ["last"], options, args.scheduler, args.jobs, update)
    if args.junit:
        checking.write_junit(results, args.junit)
    held = all(result.held for result in results)
    unused = checking.unused_contracts(results)
    if args.json:
        common.print_json({"held": held, "results": [result.to_json() for result in results], "notices": unused})
    else:
        _show(results)
    for message in unused:
        common.notice(args, message)
    return 0 if held else 1


def _show(results: list[checking.Checked]) -> None:
    console = common.console()
    for result in results:
        status = common.plain(f"{result.status:<9}", STYLES.get(result.status, "red"))
        console.print(status, common.plain(common.short_path(result.recording)), soft_wrap=True)
        if result.status != "held":
            for line in result.message, *checking.details(result):
                console.print(common.plain(f"    {line}"), soft_wrap=True)
    counts = Counter(result.status for result in results)
    summary = ", ".join(f"{number:,} {status}" for status, number in counts.items())
    calls = sum(tally.calls for result in results for tally in result.contracts)
    summary += f"; contracts tested {calls:,} times" * any(result.contracts for result in results)
    console.print(summary + ". If the change is meant, add --update." * ("changed" in counts))
