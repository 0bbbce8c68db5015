"""Runs the user's test command on a patched copy of their project. Nothing else runs outside the sandbox."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from replaytrace.assistant.messages import clip
from replaytrace.assistant.patches import Patch
from replaytrace.errors import ReplaytraceError
from replaytrace.query.patches import apply_hunks, parse_leniently
from replaytrace.temporary import temporary_folder

_SKIPPED = {".git", ".hg", ".replaytrace", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox", ".nox"}
_PROJECT_SIGNS = ("pyproject.toml", "setup.py", "setup.cfg", ".git")
TIMEOUT = 600.0


@dataclass(frozen=True)
class CommandRun:
    command: str
    passed: bool
    output: str


def project_root(cwd: str, paths: Iterable[str]) -> Path:
    """The folder to copy: the project around the recorded working folder, which must hold every patched file."""
    start = Path(cwd)
    if not start.is_dir():
        raise ReplaytraceError(f"--test needs the project, but {cwd} is gone. Record again, or leave out --test.")
    above = (folder for folder in (start, *start.parents) if folder not in (Path.home(), Path("/")))
    root = next((folder for folder in above if any((folder / sign).exists() for sign in _PROJECT_SIGNS)), start)
    for path in paths:
        if not Path(path).is_relative_to(root):
            raise ReplaytraceError(f"--test copies {root}, but {path} lies outside it. Leave out --test.")
    return root


def patched_on_disk(path: str, diff: str) -> bytes:
    """Today's file with the diff applied. It may have been edited since the recording, away from the hunks."""
    try:
        return apply_hunks(Path(path).read_bytes(), parse_leniently(diff)[0].hunks, os.path.basename(path))
    except (OSError, ReplaytraceError) as error:
        raise ReplaytraceError(f"The patch does not fit {path} as it is now: {error} Record the run again.") from None


def run_tests(command: str, patch: Patch, cwd: str, import_path: Iterable[str]) -> CommandRun:
    """Copy the project around `cwd`, apply the patch to the copy, and run a shell command there."""
    root = project_root(cwd, patch.sources)
    with temporary_folder() as scratch:
        copy = Path(scratch).resolve() / (root.name or "project")
        _copy(root, copy, Path(scratch).resolve())
        for edit in patch.edits:
            target = copy / Path(edit.old.path).relative_to(root)
            if not target.parent.resolve().is_relative_to(copy):
                raise ReplaytraceError(f"{edit.old.name} is reached through a link, so --test cannot copy it.")
            data = patched_on_disk(edit.old.path, edit.diff())
            # A link would carry the write back into the user's tree.
            target.unlink(missing_ok=True)
            target.write_bytes(data)
        # An editable install points at the original, so the copy must come first on the import path.
        folders = [*(_import_root(Path(path)) for path in patch.sources), *map(Path, import_path)]
        inside = [copy / folder.relative_to(root) for folder in folders if folder.is_relative_to(root)]
        first = dict.fromkeys(str(folder) for folder in inside if folder.resolve().is_relative_to(copy))
        path = os.pathsep.join(filter(None, [*first, os.environ.get("PYTHONPATH")]))
        return _run(command, copy / Path(cwd).relative_to(root), {**os.environ, "PYTHONPATH": path})


def _copy(root: Path, copy: Path, scratch: Path) -> None:
    copy.mkdir()
    for entry in root.iterdir():
        target = copy / entry.name
        if entry.name in _SKIPPED or entry == scratch:
            continue
        if entry.is_symlink():
            target.symlink_to(entry.readlink())
        elif entry.name == "node_modules" or _holds(entry, "pyvenv.cfg") or _holds(entry, "conda-meta"):
            target.symlink_to(entry)
        elif entry.is_dir():
            if not (_holds(entry, "meta.json") and _holds(entry, "main.log")):
                with contextlib.suppress(PermissionError):
                    _copy(entry, target, scratch)
        elif entry.is_file() and os.access(entry, os.R_OK):
            shutil.copy2(entry, target)


def _holds(folder: Path, name: str) -> bool:
    return os.path.exists(folder / name)


def _import_root(file: Path) -> Path:
    folder = file.parent
    while _holds(folder, "__init__.py") and folder != folder.parent:
        folder = folder.parent
    return folder


def _run(command: str, cwd: Path, environment: dict[str, str]) -> CommandRun:
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command,
            shell=True,
            cwd=cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        note = ""
        try:
            process.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            note = f"\n[stopped after {TIMEOUT:g} s]"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(max(output.tell() - 100_000, 0))
        text = output.read().decode(errors="replace") + note
    if process.returncode in (126, 127):
        raise ReplaytraceError(f"The test command could not be run: {text.strip()[-300:]}. Check --test.")
    return CommandRun(command, process.returncode == 0, clip(text, 3000))
