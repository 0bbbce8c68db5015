"""Runs the `sh` blocks of every page in docs/howto, in one shell for each page, in a copy of examples/.

A command must succeed, unless its last line ends with a comment such as `# exits 1`.
"""

import re
import shutil
from pathlib import Path

import pytest

from tests.conftest import Workspace

ROOT = Path(__file__).parents[2]

# What the pages say that their commands show.
CLAIMS = {
    "crash": {"fixed": 2, "1 failed": 1, "1 passed": 1},
    "flaky-test": {"fixed": 1, "first": 1},
    "race": {"fixed": 3, "tickets_left": 1},
    "ci-gate": {"2 held": 3, "1 updated": 1},
}


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/howto/*.md")), ids=lambda path: path.stem)
def test_commands_of_a_page(ws: Workspace, page: Path) -> None:
    shutil.copytree(ROOT / "examples", ws.root / "examples", ignore=shutil.ignore_patterns(".*", "__pycache__"))
    script = "".join(re.findall(r"^```(?:sh|bash)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))
    assert "replaytrace" in script
    script = re.sub(r" +# exits (\d+)$", r" && exit 90 || test $? = \1", script, flags=re.MULTILINE)
    done = ws.command("bash", "-euxc", f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}", timeout=900)
    for text, times in CLAIMS.get(page.stem, {}).items():
        assert done.stdout.count(text) >= times, done.stdout


def test_demo(ws: Workspace) -> None:
    shutil.copytree(ROOT / "examples/invoices", ws.root / "examples/invoices", ignore=shutil.ignore_patterns(".*"))
    shown = ws.command("sh", "examples/invoices/demo.sh").stdout
    assert "ValueError" in shown
    assert "fixed" in shown
