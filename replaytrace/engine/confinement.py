"""Decides what the sandbox of a rerun lets through, and refuses to rerun where there can be no sandbox."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from replaytrace import settings
from replaytrace.errors import ReplaytraceError

if TYPE_CHECKING:
    from replaytrace.log.trace import Trace


def allows_unconfined() -> bool:
    """Whether the user allows reruns without the kernel's confinement. `--unconfined` sets the variable."""
    if chosen := os.environ.get("REPLAYTRACE_UNCONFINED"):
        return chosen.lower() in ("1", "true", "yes")
    return bool(settings.load().unconfined)


def refuse_if_unconfined(stop: Mapping[str, Any] | None) -> None:
    """Raise if the runtime stopped because the kernel could not confine it."""
    if stop and stop["reason"] == "unconfined":
        raise ReplaytraceError(
            f"The program was not run again: {stop['message']} and could change your files. Use Linux 5.13 or later "
            "with Landlock. Or accept the risk with --unconfined, REPLAYTRACE_UNCONFINED=1, or `unconfined = true` in "
            "[tool.replaytrace]."
        )


def readable_paths(ancestors: list[Trace], large: Iterable[str], runs_new_code: bool) -> list[str] | None:
    """Return what a rerun may read beside the machine's own files: the recording, its native code and `large` files.

    None stands for everything. Format 1 lacks the files of native libraries, so its plain replay needs the disk.
    """
    if ancestors[0].start.get("format", 1) < 2 and not runs_new_code:
        return None
    loaded = [each.payload["file"] for process in ancestors for each in process.annotations("module", "library")]
    # A folder would open all that lies below it, and a recording may come from someone else.
    libraries = [file for file in dict.fromkeys(loaded) if file and _is_shared_library(file)]
    return [ancestors[0].folder, *libraries, *large]


def _is_shared_library(path: str) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(4) == b"\x7fELF"
