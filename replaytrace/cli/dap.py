"""`replaytrace dap`: the Debug Adapter Protocol on stdio."""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    """The command has no arguments: the editor's `launch` request says what to open."""


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    from replaytrace.dap.server import serve

    serve()
    return 0
