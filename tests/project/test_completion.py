import shlex
import shutil

import pytest

from tests.conftest import Workspace

BASH = """
eval "$(replaytrace completion bash)"
COMP_WORDS=(replaytrace "$@") COMP_CWORD=$#
_replaytrace
printf '%s\n' "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("re", ["record", "replay"]),
        ("fork --fl", ["--flip"]),
        ("record --detail ''", ["inputs", "blocks", "lines"]),
        ("export last --format = p", ["parquet", "perfetto", "pytest"]),
        ("show --at f", ["failure"]),
        ("record python app.py --", []),
        ("export -o ''", []),
    ],
)
def test_bash(ws: Workspace, line: str, offered: list[str]) -> None:
    assert ws.command("bash", "-c", BASH, "bash", *shlex.split(line)).stdout.split() == offered


def test_recordings_are_offered(ws: Workspace) -> None:
    ws.run("record", "-o", ".replaytrace/one", "python", "-c", "pass")
    assert ws.command("bash", "-c", BASH, "bash", "diff", "last", "").stdout.split() == ["last", ".replaytrace/one"]


@pytest.mark.optional
@pytest.mark.parametrize(
    ("shell", "script"),
    [
        ("fish", "replaytrace completion fish | source; complete -C 'replaytrace record --detail l'"),
        (
            "zsh",
            'compdef() {}; compadd() { print -l ${(P)2} }; eval "$(replaytrace completion zsh)"; '
            "words=(replaytrace record --detail l); CURRENT=4; _replaytrace",
        ),
    ],
)
def test_other_shells(ws: Workspace, shell: str, script: str) -> None:
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    assert ws.command(shell, "-c", script).stdout.split() == ["lines"]


def test_a_wrong_option_gets_one_line(ws: Workspace) -> None:
    assert "unrecognized arguments" in ws.run("show", "last", "", code=2).stderr
    assert (
        ws.run("show", "--jsno", code=2).stderr == "replaytrace: unrecognized arguments: --jsno. Did you mean --json?\n"
    )
    assert ws.run("eval", "1", code=2).stderr.endswith("required: --at. See `replaytrace eval --help`.\n")
