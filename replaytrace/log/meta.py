"""A recording's `meta.json`."""

from __future__ import annotations

import os

from replaytrace.errors import ReplaytraceError
from replaytrace.wire.annotation import FORMAT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any, TypedDict

    class Meta(TypedDict, total=False):
        """The fields of meta.json, as docs/format.md describes them. A run that was killed lacks those of its end."""

        format: int
        id: str
        created: float
        command: list[str]
        cwd: str
        python: str
        executable: str
        detail: str
        tags: list[str]
        exit_code: int
        seconds: float
        timed_out: bool
        partial: bool
        keep_steps: int
        parent: str
        fork: dict[str, Any]


MAX_META_BYTES = 16 << 20

_NUMBER = (int, float)
_FIELDS: dict[str, type | tuple[type, ...]] = {
    "id": str,
    "created": _NUMBER,
    "command": list,
    "cwd": str,
    "executable": str,
    "detail": str,
    "tags": list,
    "exit_code": int,
    "keep_steps": int,
    "seconds": _NUMBER,
    "parent": str,
    "fork": dict,
}


def read_meta(folder: str | os.PathLike[str]) -> Meta:
    """Read and check meta.json. A recording in a newer format is refused."""
    import json  # not at the top, so that `record` can start the program first

    folder = os.fspath(folder)
    path = os.path.join(folder, "meta.json")
    if os.path.isdir(folder) and os.access(folder, os.X_OK) and not os.path.isfile(path):
        raise ReplaytraceError(f"{folder} is not a recording: it has no meta.json. `replaytrace list` shows yours.")
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_META_BYTES:
                raise ReplaytraceError(
                    f"{path} is damaged: it is larger than {MAX_META_BYTES >> 20} MiB. "
                    "Restore it or record the run again."
                )
            meta = json.loads(file.read(MAX_META_BYTES))
    except OSError as error:
        raise ReplaytraceError(f"Cannot read the recording {folder}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError):
        raise ReplaytraceError(f"{path} is damaged: it is not JSON. Restore it or record the run again.") from None
    if not isinstance(meta, dict) or type(meta.get("format")) is not int or meta["format"] < 1:
        raise ReplaytraceError(f"{folder} is not a recording: its meta.json names no format version.")
    if meta["format"] > FORMAT:
        raise ReplaytraceError(
            f"{folder} has format version {meta['format']}, and this replaytrace reads up to {FORMAT}. "
            "Open it with a newer replaytrace."
        )
    for name, value in meta.items():
        if value is not None and name in _FIELDS and not _fits(value, _FIELDS[name]):
            raise ReplaytraceError(f"{path} is damaged: `{name}` is not valid. Restore it or record the run again.")
    return meta  # type: ignore[return-value]  # `cast` would import typing.


def _fits(value: object, kind: type | tuple[type, ...]) -> bool:
    if not isinstance(value, kind):
        return False
    if isinstance(value, list):
        return all(isinstance(item, str) for item in value)
    return not isinstance(value, _NUMBER) or abs(value) < 1e11


def write_meta(folder: str | os.PathLike[str], meta: Mapping[str, object]) -> None:
    """Replace meta.json in one move, so that a reader never sees half of it."""
    import json

    path = os.path.join(folder, "meta.json")
    draft = f"{path}.{os.getpid()}.tmp"
    try:
        with open(draft, "w", encoding="ascii") as file:
            file.write(json.dumps({"format": FORMAT, **meta}, indent=1) + "\n")
        os.replace(draft, path)
    except OSError:
        if os.path.exists(draft):
            os.unlink(draft)
        raise
