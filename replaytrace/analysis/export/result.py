"""The formats of `export`, and what it returns."""

from dataclasses import dataclass
from pathlib import Path

from replaytrace.errors import ReplaytraceError

FORMATS = ("bundle", "parquet", "perfetto", "mermaid", "pytest", "html")
SUFFIXES = {
    ".rtz": "bundle",
    ".zip": "bundle",
    ".json": "perfetto",
    ".mmd": "mermaid",
    ".py": "pytest",
    ".html": "html",
}


def format_of(target: Path, format: str | None, at: object, limit: int | None) -> str:
    """Return the format that was named or that the suffix implies, having checked that it takes these options."""
    format = format or SUFFIXES.get(target.suffix)
    if format not in FORMATS:
        raise ReplaytraceError(f"Say what {target} should be with --format: {', '.join(FORMATS)}.")
    if at is not None and format not in ("mermaid", "pytest", "html"):
        raise ReplaytraceError(f"A {format} export holds the whole run. Leave out --at.")
    if limit is not None and (limit < 1 or format not in ("mermaid", "perfetto", "html")):
        raise ReplaytraceError("--limit is a positive number of calls for mermaid and perfetto, or of lines for html.")
    return format


@dataclass(frozen=True)
class Exported:
    """The files that an export wrote, and what the user should know about them."""

    format: str
    files: tuple[str, ...]
    notices: tuple[str, ...]
