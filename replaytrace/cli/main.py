"""The `replaytrace` command: finds the verb, imports that verb alone, and turns errors into messages."""

from __future__ import annotations

import gc
import os
import sys

from replaytrace.errors import ReplaytraceError

TYPE_CHECKING = False
if TYPE_CHECKING:
    import argparse
    from typing import NoReturn

VERBS = {
    "record": "Run a Python program and record it",
    "list": "List recordings and their forks",
    "show": "Summarize a recording, or show the source, stack and variables at a moment",
    "history": "List every value that a variable took",
    "sql": "Query one or more recordings with a read-only SELECT",
    "replay": "Run a recording again and check that it is identical",
    "eval": "Evaluate an expression at a moment in the past",
    "fork": "Change something in the past and see what would have happened",
    "diff": "Align two runs and show where they part",
    "why": "Follow a value or the failure back to where it came from",
    "localize": "Rank suspect lines by experiment",
    "flaky": "Find what chance a failure depends on",
    "minimize": "Shrink an input to the smallest that fails the same way",
    "heap": "Show what is alive at a moment, what has grown, and what keeps it",
    "tui": "Browse recordings in the terminal",
    "dap": "Serve the Debug Adapter Protocol on stdio, for an editor",
    "diagnose": "Let a model find the cause, with every claim checked against the recording",
    "ask": "Ask a model one question about a recording",
    "mcp": "Serve the debugging tools over MCP on stdio",
    "timeline": "Show model calls, tool calls, HTTP, SQL and subprocesses in order",
    "check": "Replay recordings against today's sources",
    "stats": "Show trends over the kept recordings: tests, failures, fixes and agents",
    "export": "Write a recording as a web page, a bundle, Parquet, Perfetto, Mermaid or a test",
    "clean": "Delete recordings by age or size",
    "servers": "List or stop the replay servers that keep checkpoints of long runs",
    "completion": "Print a shell completion script",
}
_NEVER_RERUN = ("record", "list", "clean", "servers", "completion")
_BRIEF = ("show", "eval")  # They make little garbage, and looking for it would take a tenth of their time.


def main(argv: list[str] | None = None) -> int:
    """Run one command line, and return its exit status. Errors become a message and status 2."""
    arguments = sys.argv[1:] if argv is None else argv
    try:
        code = _dispatch(arguments)
        if sys.stdout is not None:
            sys.stdout.flush()
        return code
    except ReplaytraceError as error:
        return _refuse(str(error))
    except KeyboardInterrupt:
        print("replaytrace: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 141
    except OSError as error:
        return _refuse(f"{error.filename}: {error.strerror}" if error.filename else str(error))


def parser_for(verb: str) -> argparse.ArgumentParser:
    """Build the argument parser of one command."""
    import argparse

    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            import difflib

            unknown = message.removeprefix("unrecognized arguments: ").partition(" ")[0].partition("=")[0]
            close = difflib.get_close_matches(unknown, self._option_string_actions, 1) if unknown[:1] == "-" else []
            advice = f"Did you mean {close[0]}?" if close else f"See `{self.prog} --help`."
            raise ReplaytraceError(f"{message.removeprefix('argument ').rstrip('.')}. {advice}")

    parser = Parser(prog=f"replaytrace {verb}", description=VERBS[verb] + ".", allow_abbrev=False)
    module = __import__(f"replaytrace.cli.{verb}", fromlist=["run"])
    module.configure(parser)
    if verb not in _NEVER_RERUN:
        parser.add_argument("--unconfined", action="store_true", help="rerun code where the kernel cannot confine it")
    return parser


def _dispatch(arguments: list[str]) -> int:
    verb = arguments[0] if arguments else "--help"
    if verb == "help" and len(arguments) > 1:
        return _dispatch([arguments[1], "--help"])
    if verb in ("-h", "--help", "help"):
        print(_overview())
        return 0
    if verb in ("-V", "--version"):
        from importlib.metadata import version

        print("replaytrace", version("replaytrace"))
        return 0
    if verb not in VERBS:
        raise ReplaytraceError(_unknown(verb, arguments))
    if verb == "record":
        from replaytrace.cli import record

        if plain := record.parse_plainly(arguments[1:]):
            record.run_and_exit(plain)
    if verb in _BRIEF and arguments == sys.argv[1:]:
        gc.set_threshold(100_000)
    parser = parser_for(verb)
    # Options may stand between positional arguments, except where the rest of the line is another command.
    takes_rest = any(action.nargs in ("...", "A...") for action in parser._actions)
    args = (parser.parse_args if takes_rest else parser.parse_intermixed_args)(arguments[1:])
    if getattr(args, "unconfined", False):
        os.environ["REPLAYTRACE_UNCONFINED"] = "1"
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    return int(sys.modules[f"replaytrace.cli.{verb}"].run(args))


def _overview() -> str:
    verbs = "\n".join(f"  {verb:<11}{summary}" for verb, summary in VERBS.items())
    return (
        f"usage: replaytrace COMMAND ...\n\nA record-and-replay debugger for Python.\n\ncommands:\n{verbs}\n\n"
        "Start with `replaytrace record python app.py`, then `replaytrace show`.\n"
        "`replaytrace COMMAND --help` gives a command's options."
    )


def _unknown(verb: str, arguments: list[str]) -> str:
    import difflib
    import shlex

    if verb.endswith(".py") or os.path.basename(verb).startswith(("python", "pytest")):
        return f"`{verb}` is not a command. To record it, run `replaytrace record {shlex.join(arguments)}`."
    close = difflib.get_close_matches(verb, VERBS, 1)
    advice = f"Did you mean `{close[0]}`?" if close else "`replaytrace --help` lists them."
    return f"`{verb}` is not a command. {advice}"


def _refuse(message: str) -> int:
    from replaytrace.query.text import printable

    print("replaytrace:", printable(message, keep="\n"), file=sys.stderr)
    return 2
