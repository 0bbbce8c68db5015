"""`replaytrace mcp`: the tools over MCP on stdio."""

import argparse
from importlib.util import find_spec

from replaytrace.errors import ReplaytraceError
from replaytrace.mcp import clients


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.add_argument(
        "-C", "--directory", metavar="PATH", help="the project whose recordings to serve (default: here)"
    )
    parser.add_argument(
        "--database", metavar="DSN", help="run the forks' changed queries on this PostgreSQL server, and roll them back"
    )
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument(
        "--setup", nargs="?", const="all", choices=("all", *clients.CLIENTS), help="print how to connect a client"
    )
    instead.add_argument("--skill", action="store_true", help="print a skill file that tells an agent how to use it")


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    import os

    if args.directory:
        os.chdir(args.directory)
    if args.skill:
        print(clients.skill(), end="")
        return 0
    if args.setup:
        print(*map(clients.setup, clients.CLIENTS if args.setup == "all" else [args.setup]), sep="\n\n")
        return 0
    if find_spec("mcp") is None:
        raise ReplaytraceError(
            "This needs the MCP SDK. Install it with `pip install '.[ai]'` in the replaytrace checkout."
        )

    from replaytrace.mcp.server import serve

    serve(args.database)
    return 0
