"""What is new in Python 3.15: frozendict, sentinel, lazy imports and the constants that have an opcode of their own."""

import sys

import pytest

from replaytrace.query import Session

pytestmark = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")

VALUES = """\
class Options(frozendict):
    pass
def main():
    counts, table, missing = [0] * 40, frozendict(rows=[], empty=frozendict(), more=Options(x=1)), sentinel("MISSING")
    flags = {}
    if table:
        counts[-1] += 1
        flags[None] = True
        table["rows"].append(3)
    if table:
        return counts
main()
"""

LAZY = """\
import os, subprocess, sys
lazy import colorsys
print("colorsys" in sys.modules)
print(colorsys.ONE_THIRD > 0, "colorsys" in sys.modules)
os.environ.clear()
print(subprocess.run(["/usr/bin/env"], capture_output=True).stdout, os.urandom(4))
"""


def test_new_values_and_constant_keys_are_in_the_log(ws):
    ws.write("app.py", VALUES)
    recording = ws.record("app.py")
    shown = ws.json("show", recording, "--at", "app.py:11")["locals"]
    assert shown["table"] == "frozendict({'rows': [3], 'empty': frozendict(), 'more': Options({'x': 1})})"
    assert (shown["missing"], shown["flags"]) == ("MISSING", "{None: True}")
    changes = Session(recording).history("counts[39]", replay=False)
    assert [(change.line, change.value) for change in changes][-1] == (7, "1")


@pytest.mark.parametrize("options", [(), ("-X", "lazy_imports=all")])
def test_lazy_imports_stay_lazy_and_replay(ws, options):
    ws.write("app.py", LAZY)
    recording = ws.new_path()
    printed = ws.run("record", "-q", "-o", recording, sys.executable, *options, "app.py").stdout
    assert printed.startswith("False\nTrue True\nb'' ")
    assert ws.run("replay", recording).stdout == printed
