"""The time of day and the random bytes that native code reads are replayed, and kept in a fork."""

from pathlib import Path

import pytest

from tests.conftest import Workspace


@pytest.mark.slow
def test_native_clocks_and_entropy_are_the_recorded_ones(ws: Workspace) -> None:
    source, recording = (Path(__file__).parent / "programs" / "ambient.py").read_text(), ws.new_path()
    printed = ws.run("record", "-o", recording, ws.write("app.py", source)).stdout
    assert ws.run("replay", recording).stdout == printed
    ws.write("app.py", source.replace("import time\n", "import time\nprint('new')\n"))
    assert ws.json("fork", recording, "--edited")["stdout"] == "new\n" + printed
