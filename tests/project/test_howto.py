"""Runs the `console` blocks of every page in docs/howto, and compares what the commands print with what the page shows.

Each page runs in one shell, in a copy of examples/. A command follows `$ `, and goes on in lines that begin with `> `.
It must succeed, unless it ends with a comment such as `# exits 1`. In its output, `...` stands for any text, and the
amount of white space does not matter. Nor do the numbers of a block that follows `<!-- numbers vary -->`.
"""

import doctest
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.conftest import Workspace

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^(<!-- numbers vary -->\n)?```console\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (.*\n(?:> .*\n)*)((?:(?!\$ ).*\n)*)", re.MULTILINE)
# A recording's id, a duration, a port and the order id of examples/shipping differ from run to run.
VOLATILE = re.compile(r"\d{8}-\d{6}-[0-9a-f]{4}|\d+\.\d+ ?s\b|(?<=127\.0\.0\.1:)\d+|(?<=for )[0-9a-f]{8}\b")


@dataclass
class Example:
    command: str
    shown: str
    numbers_vary: bool

    @property
    def exit_code(self) -> int:
        found = re.search(r"# exits (\d+)$", self.command)
        return int(found[1]) if found else 0

    def matches(self, printed: str) -> bool:
        shown = re.sub(r"^\.\.\.\n", "...", self.shown, flags=re.MULTILINE)  # It may stand for no line at all.
        texts = [VOLATILE.sub("*", text) for text in (shown, printed)]
        if self.numbers_vary:
            texts = [re.sub(r"\d+(?:, ?\d+)*", "0", text) for text in texts]
        return doctest.OutputChecker().check_output(*texts, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)


def examples(page: str) -> list[Example]:
    return [
        Example(command.replace("\n> ", "\n"), shown, bool(vary))
        for vary, block in BLOCK.findall(page)
        for command, shown in COMMAND.findall(block)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/howto/*.md")), ids=lambda path: path.stem)
def test_commands_print_what_the_page_shows(ws: Workspace, page: Path) -> None:
    shutil.copytree(ROOT / "examples", ws.root / "examples", ignore=shutil.ignore_patterns(".*", "__pycache__"))
    assert not re.search(r"^```(sh|bash|text)$", page.read_text(), re.MULTILINE), "only `console` blocks are tested"
    steps = examples(page.read_text())
    assert any("replaytrace" in step.command for step in steps)
    script = "exec 2>&1\n" + "".join(f"{step.command}printf '\\0%d\\0' $?\n" for step in steps)
    # Unbuffered, stdout and stderr come in the order that a terminal shows.
    parts = ws.command("bash", "-c", script, env={"PYTHONUNBUFFERED": "1"}, timeout=900).stdout.split("\0")
    for step, printed, code in zip(steps, parts[:-1:2], parts[1::2], strict=True):
        report = f"$ {step.command}--- the page shows\n{step.shown}--- it printed\n{printed}"
        assert int(code) == step.exit_code, report
        assert step.matches(printed), report


def test_only_what_a_page_leaves_open_may_differ() -> None:
    block = "```console\n$ a \\\n>  b  # exits 3\n2 held ... in 0.1s\n$ quiet\n```\n"
    first, quiet, loose, _ = examples(f"{block}<!-- numbers vary -->\n{block}")
    assert (first.command, first.exit_code, quiet.exit_code) == ("a \\\n b  # exits 3\n", 3, 0)
    assert first.matches("2  held\nand more in 7.25s\n")
    assert not first.matches("3 held today in 0.1s\n")
    assert loose.matches("3 held today in 0.1s\n")
    assert not loose.matches("3 changed today in 0.1s\n")
    assert not quiet.matches("a warning\n")
    gap = Example("a", "first\n...\nlast\n", False)
    assert gap.matches("first\nlast\n") and gap.matches("first\nmore\nlast\n") and not gap.matches("last\n")


@pytest.mark.slow
def test_demo(ws: Workspace) -> None:
    shutil.copytree(ROOT / "examples/invoices", ws.root / "examples/invoices", ignore=shutil.ignore_patterns(".*"))
    shown = ws.command("sh", "examples/invoices/demo.sh").stdout
    assert "ValueError" in shown
    assert "fixed" in shown
