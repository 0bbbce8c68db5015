"""Unified diffs as people really save them."""

import codecs
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest

from replaytrace.engine.lines import LineMap
from replaytrace.engine.patch import apply_patch
from replaytrace.errors import ReplaytraceError

SOURCE = "a = 1\n\nb = 'é'\nc = 3\n"
HUNK = "@@ -1,4 +1,4 @@\n a = 1\n\n-b = 'é'\n+b = 'à'\n c = 3\n"
FIXED = SOURCE.replace("é", "à")


def recorded(folder: Path, files: dict[str, bytes]) -> Any:
    return SimpleNamespace(
        meta={"cwd": str(folder)},
        sources={f"{folder}/{name}": name for name in files},
        blob=files.__getitem__,
        short=lambda path: path.removeprefix(f"{folder}/"),
        inputs=lambda *names: [],
    )


@pytest.mark.parametrize(
    "header",
    [
        "--- a/my café/app.py\t\n+++ b/my café/app.py\t\n",
        "--- my café/app.py\t2025-01-01 10:00:00 +0000\n+++ my café/app.py\t2025-01-01 10:00:01 +0000\n",
        'diff --git x y\nindex 1..2 100644\n--- "a/my caf\\303\\251/app.py"\n+++ "b/my caf\\303\\251/app.py"\n',
        "--- app.py.orig\n+++ app.py\n",
        "--- my café\\app.py\n+++ my café\\app.py\n",
        "--- old/my café/app.py\n+++ new/my café/app.py\n",
    ],
)
def test_paths(tmp_path: Path, header: str) -> None:
    trace = recorded(tmp_path, {"my café/app.py": SOURCE.encode()})
    assert apply_patch(trace, (header + HUNK).encode()) == {f"{tmp_path}/my café/app.py": FIXED.encode()}


@pytest.mark.parametrize("patch_encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("patch_ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("prefix", "encoding", "ending"),
    [(b"", "utf-8", "\n"), (codecs.BOM_UTF8, "utf-8", "\r\n"), (b"# coding: latin-1\n", "latin-1", "\n")],
)
def test_the_file_keeps_its_encoding_and_line_ends(
    tmp_path: Path, patch_encoding: str, patch_ending: str, prefix: bytes, encoding: str, ending: str
) -> None:
    trace = recorded(tmp_path, {"app.py": prefix + SOURCE.replace("\n", ending).encode(encoding)})
    patch = f"--- app.py\n+++ app.py\n{HUNK}".replace("\n", patch_ending).encode(patch_encoding)
    assert list(apply_patch(trace, patch).values()) == [prefix + FIXED.replace("\n", ending).encode(encoding)]


def test_wrong_counts_a_signature_and_a_new_file(tmp_path: Path) -> None:
    trace = recorded(tmp_path, {"app.py": b"x = 1\ny = 2"})
    patch = (
        "--- a/app.py\n+++ b/app.py\n@@ -7,9 +7,9 @@\n-y = 2\n\\ No newline at end of file\n+y = 3\n"
        "--- /dev/null\n+++ b/extra.py\n@@ -0,0 +1 @@\n+z = 1\n-- \n2.43.0\n"
    )
    assert apply_patch(trace, patch) == {f"{tmp_path}/app.py": b"x = 1\ny = 3\n", f"{tmp_path}/extra.py": b"z = 1\n"}


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ("just words", "not a unified diff"),
        ("--- ap.py\n+++ ap.py\n" + HUNK, "nearest recorded sources are app.py"),
        ("--- app.py\n+++ app.py\n@@ -1 +1 @@\n-a = 2\n+a = 5\n", "nearest is line 1: 'a = 1'"),
        ("--- app.py\n+++ app.py\n@@ -1 +1 @@\n-a = 2\n+a = 1\n", "reversed"),
        ("--- app.py\n+++ app.py\n@@ -1 +1 @@\n-a = 1\n+a = (\n", "not valid Python: app.py:1"),
    ],
)
def test_a_bad_patch_says_why(tmp_path: Path, patch: str, message: str) -> None:
    with pytest.raises(ReplaytraceError, match=message):
        apply_patch(recorded(tmp_path, {"app.py": SOURCE.encode()}), patch)


def test_lines_are_followed() -> None:
    lines = LineMap(["a", "b", "c", "d", "e"], ["new", "a", "  b", "C", "d"])
    assert [lines.kept(n) for n in range(1, 6)] == [2, 3, None, 5, None]
    assert [lines.follow(n) for n in range(1, 6)] == [2, 3, 4, 5, None]
    assert (lines.span(2, 3), lines.span(5, 5)) == ((3, 4), None)
