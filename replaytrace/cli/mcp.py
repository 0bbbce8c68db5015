"""`replaytrace mcp`: the tools over MCP on stdio."""

import argparse
from importlib.util import find_spec

from replaytrace.errors import ReplaytraceError


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.add_argument(
        "-C", "--directory", metavar="PATH", help="the project whose recordings to serve (default: here)"
    )


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    import os

    if find_spec("mcp") is None:
        raise ReplaytraceError(
            "This needs the MCP SDK. Install it with `pip install '.[ai]'` in the replaytrace checkout."
        )
    if args.directory:
        os.chdir(args.directory)

    from replaytrace.mcp.server import serve

    serve()
    return 0
