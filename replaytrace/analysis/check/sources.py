"""Finding today's sources, which may lie in another checkout than the one that was recorded."""

from __future__ import annotations

import os
from pathlib import Path

from replaytrace.engine.patch import DELETED_MODULE, edited_sources
from replaytrace.errors import ReplaytraceError
from replaytrace.log.trace import Trace
from replaytrace.wire.files import WRITE, path_of


def find_root(trace: Trace, start: Path | None = None) -> Path:
    """Today's counterpart of the folder that the program ran in.

    It is the folder at or above `start` that has most of the recorded files, or else the recorded folder itself.
    """
    recorded = Path(trace.meta["cwd"])
    here = start or Path.cwd()
    names = [os.path.relpath(file, recorded) for file in _project_files(trace)]
    # A run recorded in a subfolder is often checked from the top of the checkout.
    below = [here.joinpath(*recorded.parts[-count:]) for count in range(1, len(recorded.parts))]
    candidates = [recorded] if recorded.is_relative_to(here) and here != here.parent else []
    candidates += [here, *below, *here.parents, recorded]
    return max(candidates, key=lambda folder: sum(os.path.isfile(folder / name) for name in names))


def todays_sources(trace: Trace, root: Path) -> dict[str, bytes]:
    """By recorded path, the sources that differ today, and the new modules that they import."""
    recorded = trace.meta["cwd"]
    project = _project_files(trace)

    def content(path: str) -> bytes | None:
        for place in os.path.normpath(root / os.path.relpath(path, recorded)), path:
            # A file of the recorded checkout must not stand in for one that this checkout has lost.
            if os.path.isfile(place) and (place != path or not _inside(path, recorded) or root == Path(recorded)):
                return Path(place).read_bytes()
        return None

    if project and all(content(path) is None for path in project):
        raise ReplaytraceError(
            f"Today's {trace.short(project[0])} is not in {root}. "
            "Run this in your checkout, or name the folder that the program runs in with --root."
        )

    def read(path: str) -> bytes | None:
        if path in trace.sources and path not in project:
            return None
        found = content(path)
        return DELETED_MODULE if found is None and path in project else found

    return edited_sources(trace, read)


def _project_files(trace: Trace) -> list[str]:
    """The recorded sources, without those that the run made for itself or that never were files."""
    written = {path_of(each.key) for each in trace.inputs(WRITE)}
    return [path for path in trace.sources if os.path.isabs(path) and path not in written]


def _inside(path: str, folder: str) -> bool:
    return Path(path).is_relative_to(folder)
