"""At every run of a `# check a b` line in programs/values, `show` gives the repr that sys.settrace sees."""

import json
from collections import Counter
from pathlib import Path

import pytest

from tests.conftest import Workspace

HERE = Path(__file__).parent


@pytest.mark.parametrize("program", sorted(HERE.glob("programs/values/*.py")), ids=lambda path: path.stem)
def test_show_is_exact(ws: Workspace, program: Path) -> None:
    ws.write(program.name, program.read_bytes())
    lines = enumerate(program.read_text(encoding="utf-8").splitlines(), 1)
    checks = {number: line.split("# check ")[1].split() for number, line in lines if "# check " in line}
    ws.python(HERE / "oracle.py", program.name, "seen.json", *{name for names in checks.values() for name in names})
    recording = ws.record(program.name)

    hits: Counter[int] = Counter()
    for line, _, wanted, _ in json.loads((ws.root / "seen.json").read_text()):
        if line in checks:
            hits[line] += 1
            shown = ws.json("show", recording, "--at", f"{program.name}:{line}@{hits[line]}")["locals"]
            assert {name: shown.get(name) for name in checks[line]} == {name: wanted[name] for name in checks[line]}
    assert set(hits) == set(checks)
