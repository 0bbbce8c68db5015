"""Settings from `[tool.replaytrace]` in the nearest pyproject.toml.

`record` reads them on every start, so the TOML parser is imported only for a file that may hold our table.
"""

from __future__ import annotations

import os

from replaytrace.errors import ReplaytraceError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

DETAILS = ("inputs", "blocks", "lines")
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


class Settings:
    """The table's keys, with `_` for `-`. A key that is not set is None or empty: defaults belong to the commands."""

    file: str | None = None
    directory: str | None = None
    detail: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    timeout: float | None = None
    max_size: int | None = None
    keep_steps: int | None = None
    tags: tuple[str, ...] = ()
    input_functions: tuple[str, ...] = ()
    contracts: str | None = None
    unconfined: bool | None = None
    checkpoint_memory: int | None = None
    model: str | None = None
    api_base: str | None = None
    model_timeout: float | None = None
    max_tokens: int | None = None
    max_cost: float | None = None
    max_rounds: int | None = None
    max_patch_lines: int | None = None
    max_patch_files: int | None = None


def load(start: str | os.PathLike[str] | None = None) -> Settings:
    """Read the pyproject.toml in `start` (the current folder by default), or else the nearest one above it."""
    settings = Settings()
    found = _nearest(start)
    if found is None:
        return settings
    path, data = found
    for key, value in _table(path, data).items():
        name = key.replace("-", "_")
        if name not in _READERS:
            raise ReplaytraceError(f"{path}: [tool.replaytrace] has no setting {key!r}. {_advice(key)}")
        try:
            value = _READERS[name](value)
        except ValueError as wanted:
            raise ReplaytraceError(f"{path}: {key} in [tool.replaytrace] must be {wanted}, not {value!r}.") from None
        if name in _PATHS:
            value = os.path.normpath(os.path.join(os.path.dirname(path), os.path.expanduser(value)))
        setattr(settings, name, value)
        settings.file = path
    return settings


def parse_size(value: object) -> int:
    """Bytes from a number or a text such as `500M` or `1.5 GB`. The ValueError says what was wanted."""
    text = str(value).strip().lower().removesuffix("b").removesuffix("i")
    number = text.rstrip("kmgt")
    try:
        size = int(float(number) * _UNITS[text[len(number) :]])
    except (KeyError, ValueError, OverflowError):
        size = 0
    if size <= 0:
        raise ValueError('a size such as 1000000, "500M" or "2G"')
    return size


def parse_size_or_zero(value: object) -> int:
    """The same as `parse_size`, but 0 is allowed."""
    return 0 if str(value).strip() == "0" else parse_size(value)


def _nearest(start: str | os.PathLike[str] | None) -> tuple[str, bytes] | None:
    try:
        folder = os.path.abspath(start or ".")
    except FileNotFoundError:  # The current folder was deleted.
        return None
    while True:
        path = os.path.join(folder, "pyproject.toml")
        try:
            with open(path, "rb") as file:
                return path, file.read()
        except OSError:
            if folder == os.path.dirname(folder):
                return None
            folder = os.path.dirname(folder)


def _table(path: str, data: bytes) -> dict[str, Any]:
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    # Naming replaytrace as a dependency is common, and is no reason to parse.
    bare = text.translate(dict.fromkeys(b" \t'\""))
    if not any(sign in bare for sign in ("tool.replaytrace", "replaytrace={", "\nreplaytrace.")):
        return {}

    import tomllib

    try:
        tools = tomllib.loads(text).get("tool", {})
    except tomllib.TOMLDecodeError as error:
        raise ReplaytraceError(f"{path} is not valid TOML: {error}. Mend that line.") from None
    table = tools.get("replaytrace", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise ReplaytraceError(f"{path}: tool.replaytrace must be a table. Start it with [tool.replaytrace].")
    return table


def _advice(key: str) -> str:
    from difflib import get_close_matches

    known = [name.replace("_", "-") for name in _READERS]
    close = get_close_matches(key, known, 1)
    return f"Did you mean {close[0]!r}?" if close else f"The settings are: {', '.join(known)}."


def _text(value: object) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError("a string that is not empty")
    return value


def _texts(value: object) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise ValueError("a list of strings")
    return tuple(items)


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def _detail(value: object) -> object:
    if value not in DETAILS:
        raise ValueError(f"one of {', '.join(map(repr, DETAILS))}")
    return value


def _seconds(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < float("inf"):
        raise ValueError("a positive number of seconds")
    return float(value)


def _count(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ValueError("a positive whole number")
    return value


def _dollars(value: object) -> float:
    try:
        return _seconds(value)
    except ValueError:
        raise ValueError("a positive number of dollars") from None


_READERS: dict[str, Callable[[object], Any]] = {
    "directory": _text,
    "detail": _detail,
    "include": _texts,
    "exclude": _texts,
    "timeout": _seconds,
    "max_size": parse_size,
    "keep_steps": _count,
    "tags": _texts,
    "input_functions": _texts,
    "contracts": _text,
    "unconfined": _switch,
    "checkpoint_memory": parse_size_or_zero,
    "model": _text,
    "api_base": _text,
    "model_timeout": _seconds,
    "max_tokens": _count,
    "max_cost": _dollars,
    "max_rounds": _count,
    "max_patch_lines": _count,
    "max_patch_files": _count,
}
_PATHS = ("directory", "contracts")
