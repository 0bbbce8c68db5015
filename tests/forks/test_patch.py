"""Unified diffs as people really save them."""

import codecs
import os
import subprocess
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


UTIL = "".join(f"A{n} = {n}\n" for n in range(8)) + "def rate():\n    return 1\n"
NEW_UTIL = UTIL.replace("return 1", "return 2")
GONE = "gone"
EDIT = "sed -i.bak 's/return 1/return 2/' {0} && rm {0}.bak"
STAGED = "git add -A && git diff --cached"


def patched(folder: Path, script: str, cwd: str = ".") -> dict[str, str]:
    """Run a shell script in `cwd`, and apply the diff that it prints to a run that loaded the util.py there."""
    files = {"util.py": UTIL.encode()}
    for name in {"util.py", f"{cwd}/util.py"}:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(UTIL)
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    start = "git init -q && git config user.name t && git config user.email t@example.invalid && git add -A"
    command = f"{start} && git commit -qm one && cd {cwd} && {script}"
    made = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, check=False)
    assert not made.stderr
    changed = apply_patch(recorded(folder / cwd, files), made.stdout)
    return {
        os.path.relpath(path, folder): GONE if b"ModuleNotFoundError" in content else content.decode()
        for path, content in changed.items()
    }


@pytest.mark.parametrize(
    "diff",
    [
        "git diff",
        "git diff -U0",
        "git diff --color=always",
        "git diff --no-prefix",
        "git diff --src-prefix=old/ --dst-prefix=new/",
        "git -c diff.mnemonicPrefix=true diff",
        "git commit -qam '- two' && git show",
    ],
)
@pytest.mark.parametrize("cwd", [".", "svc"])
def test_an_edit_as_git_writes_it(tmp_path: Path, diff: str, cwd: str) -> None:
    assert patched(tmp_path, f"{EDIT.format('util.py')} && {diff}", cwd) == {
        os.path.normpath(f"{cwd}/util.py"): NEW_UTIL
    }


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (f"git mv util.py tools.py && {STAGED}", {"util.py": GONE, "tools.py": UTIL}),
        (f"git mv util.py é.py && {EDIT.format('é.py')} && {STAGED}", {"util.py": GONE, "é.py": NEW_UTIL}),
        (f"cp util.py copy.py && {STAGED} -C -C", {"copy.py": UTIL}),
        (f"git rm -q util.py && {STAGED}", {"util.py": GONE}),
        (f"mkdir p && : > p/__init__.py && echo x > p/m.py && {STAGED}", {"p/__init__.py": "", "p/m.py": "x\n"}),
        (f"echo x > 'a b.py' && git config diff.mnemonicPrefix true && {STAGED}", {"a b.py": "x\n"}),
        ("mkdir old new && cp util.py old && echo x > new/n.py && diff -ruN old new", {"util.py": GONE, "n.py": "x\n"}),
        (f"cp util.py fixed.py && {EDIT.format('fixed.py')} && diff -u util.py fixed.py", {"util.py": NEW_UTIL}),
        (
            "echo '(' > n.py && git add -A && git commit -qm two && echo x > n.py && git commit -qam three"
            " && git format-patch --stdout -2",
            {"n.py": "x\n"},
        ),
    ],
)
def test_files_are_added_renamed_and_deleted(tmp_path: Path, script: str, expected: dict[str, str]) -> None:
    assert patched(tmp_path, script) == expected


def test_a_new_file_lands_in_the_subfolder_of_the_recording(tmp_path: Path) -> None:
    assert patched(tmp_path, f"echo x > new.py && {STAGED}", "svc") == {"svc/new.py": "x\n"}


def test_a_diff_relative_to_the_subfolder(tmp_path: Path) -> None:
    script = f"echo y > ../util.py && echo x > new.py && {EDIT.format('util.py')} && {STAGED} --relative"
    assert patched(tmp_path, script, "svc") == {"svc/new.py": "x\n", "svc/util.py": NEW_UTIL}


@pytest.mark.parametrize("then", ["", "&& git checkout -q .."])
def test_a_patch_is_never_applied_to_a_namesake(tmp_path: Path, then: str) -> None:
    with pytest.raises(ReplaytraceError, match=r"did not load|reversed"):
        patched(tmp_path, f"{EDIT.format('../util.py')} && git diff {then}", "svc")


def test_a_rename_is_never_applied_to_a_namesake(tmp_path: Path) -> None:
    with pytest.raises(ReplaytraceError, match="did not load"):
        patched(tmp_path, f"git mv ../util.py ../tools.py && {STAGED}", "svc")


def test_a_folder_is_not_taken_for_a_prefix(tmp_path: Path) -> None:
    (tmp_path / "other").mkdir()
    (tmp_path / "other/app.py").write_text(SOURCE)
    changed = apply_patch(
        recorded(tmp_path, {"app.py": SOURCE.encode()}), "--- other/app.py\n+++ other/app.py\n" + HUNK
    )
    assert list(changed) == [f"{tmp_path}/other/app.py"]


@pytest.mark.parametrize(
    "hunks",
    [
        "@@ -1 +1 @@\n-x = 1\n+x = 2\n-y = 1\n+y = 2\n",
        "@@ -1 +1 @@\n-x = 1\n+x = 2\n@@\n-y = 1\n+y = 2\n",
        "@@ -1 +1 @@\n-x = 1\n+x = 2\n@@ -1,2 +1,2 @@\n x = 2\n-y = 1\n+y = 2\n",
    ],
)
def test_no_line_of_a_handwritten_diff_is_lost(tmp_path: Path, hunks: str) -> None:
    changed = apply_patch(recorded(tmp_path, {"app.py": b"x = 1\ny = 1\n"}), "--- app.py\n+++ app.py\n" + hunks)
    assert list(changed.values()) == [b"x = 2\ny = 2\n"]
