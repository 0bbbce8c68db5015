"""Writes an export's files."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from replaytrace.errors import ReplaytraceError
from replaytrace.temporary import temporary_folder


def claim(path: Path, force: bool) -> Path:
    """Return the path if a file may be written there, and otherwise raise an error that says why not."""
    if path.is_dir():
        raise ReplaytraceError(f"{path} is a folder. Name a file with -o.")
    if os.path.lexists(path) and not (force and path.is_file()):
        raise ReplaytraceError(f"{path} exists. Name another file with -o, or replace it with --force.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise ReplaytraceError(
            f"Cannot write in {path.parent}: {error.strerror}. Name another place with -o."
        ) from None
    return path


def write_text(path: Path, lines: Iterable[str]) -> None:
    """Write lines to a file. If that fails half way, no file is left."""
    with temporary_folder(f".{path.name}.", path.parent) as folder:
        draft = Path(folder, path.name)
        with open(draft, "w", encoding="utf-8", errors="backslashreplace") as file:
            file.writelines(f"{line}\n" for line in lines)
        draft.replace(path)
