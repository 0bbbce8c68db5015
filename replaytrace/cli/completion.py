"""`replaytrace completion SHELL`: the script asks this command at each Tab, so it never goes out of date."""

from __future__ import annotations

import argparse
import os

from replaytrace.cli.main import VERBS, parser_for
from replaytrace.errors import ReplaytraceError
from replaytrace.query.text import short_path

# When there is nothing to offer, each shell falls back to file names.
SCRIPTS = {
    "bash": """\
_replaytrace() {
    mapfile -t COMPREPLY < <(replaytrace completion --words "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
    ((${#COMPREPLY[@]} == 0)) || mapfile -t COMPREPLY < <(printf '%q\\n' "${COMPREPLY[@]}")
}
complete -o default -F _replaytrace replaytrace""",
    "zsh": """\
_replaytrace() {
    local -a found
    found=(${(f)"$(replaytrace completion --words "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    if (( $#found )); then compadd -a found; else _files; fi
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
compdef _replaytrace replaytrace""",
    "fish": """\
function __replaytrace
    set -l current (commandline -ct)
    replaytrace completion --words (commandline -opc)[2..] "$current" 2>/dev/null
    or __fish_complete_path "$current"
end
complete -c replaytrace -f -a '(__replaytrace)'""",
}


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.add_argument("shell", nargs="?", choices=SCRIPTS, help="default: the one in $SHELL")
    parser.add_argument("--words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.epilog = (
        'Add `eval "$(replaytrace completion bash)"` to ~/.bashrc, the same with zsh to ~/.zshrc, '
        "or `replaytrace completion fish | source` to config.fish."
    )


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    if args.words is not None:
        *before, current = args.words or [""]
        found = [word for word in candidates(before, current) if word.startswith(current) and word.isprintable()]
        for word in found:
            print(word)
        return 0 if found else 1
    shell = args.shell or os.path.basename(os.environ.get("SHELL", ""))
    if shell not in SCRIPTS:
        raise ReplaytraceError(f"There is no completion for the shell in $SHELL. Name one of: {', '.join(SCRIPTS)}.")
    print(SCRIPTS[shell])
    return 0


def candidates(before: list[str], current: str) -> list[str]:
    """What may follow these words, which start with the verb."""
    if not before or before == ["help"]:
        return ["--help", "--version"] if current.startswith("-") else list(VERBS)
    if before[0] not in VERBS:
        return []
    parser = parser_for(before[0])
    options = {flag: action for action in parser._actions for flag in action.option_strings}
    positionals = [action for action in parser._actions if not action.option_strings]

    waiting = None
    for word in before[1:]:
        if word == "=" and waiting:  # bash splits `--detail=lines` in three.
            continue
        if waiting:
            waiting = None
        elif word.startswith("-"):
            waiting = options[word] if word in options and options[word].nargs != 0 else None
        elif positionals and positionals[0].nargs == argparse.REMAINDER:
            return []  # The rest is the program's own command line.
        elif positionals and positionals[0].nargs not in ("*", "+"):
            positionals.pop(0)

    if not waiting and current.startswith("-"):
        return [flag for flag, action in options.items() if action.help != argparse.SUPPRESS]
    action = waiting or next(iter(positionals), None)
    if action is None:
        return []
    if action.metavar == "MOMENT":
        return ["failure", "end"]
    if str(action.metavar).startswith("REC"):
        from replaytrace.query.library import recordings_in

        return ["last", *map(short_path, recordings_in())]
    return [str(choice) for choice in action.choices or ()]
