"""The compiler imports `unicodedata` for some sources. A replay holds whether or not those came from a cache."""

from __future__ import annotations

import compileall

import pytest

PROGRAM = """\
import signs
import unicodedata
print(unicodedata.name(signs.sign), eval(r"'\\N{BULLET}'") == signs.sign)
"""


@pytest.mark.parametrize("source", ['sign = "\\N{BULLET}"\n', 'größe = sign = "•"\n'], ids=["escape", "identifier"])
@pytest.mark.parametrize("cached", [False, True])
def test_a_module_whose_compilation_imports_unicodedata(ws, source, cached):
    module = ws.write("signs.py", source)
    if cached:
        compileall.compile_file(module, quiet=1)
    recording = ws.record_source(PROGRAM)
    ws.write("later.txt", "The folder has changed since the recording.")
    replayed = ws.run("replay", recording)
    assert replayed.stdout == "BULLET True\n"
    assert "identical" in replayed.stderr
